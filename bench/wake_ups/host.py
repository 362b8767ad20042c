"""The modelled host. It calls the real functions of function_app.py, on a virtual clock."""

import gc
import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

import azure.functions as func
from azure.functions.queue import QueueMessage

from bench import rig
from orchestrator.app import App
from orchestrator.storage.base import EVENTS_QUEUE, REFRESH_QUEUE, Message, Storage
from orchestrator.tools.simulator.faults.scheduler import Scheduler
from orchestrator.tools.simulator.world import Simulator

SLEEPS_AFTER = timedelta(seconds=30)
WAKES_IN = timedelta(seconds=30)
EVENTS, STARTS, TIMER, HTTP = "on_job_event", "start_refresh", "poll_refreshes", "http"
_FIRST_POLL_SECONDS = 0.1  # The wait doubles after each empty poll, up to `maxPollingInterval`.
_DELETE_SECONDS = 0.1  # So the invocations of one batch each find the others' messages still on the queue.
_HIDDEN_FOR = timedelta(minutes=10)
_KEY = "the-key-of-a-modelled-host"


@dataclass(eq=False)
class Instance:
    """A new process: its own copy of function_app.py, and its own engine."""

    group: str
    app: App
    functions: dict[str, Callable[..., Any]]
    woke_at: datetime
    used_at: datetime
    invocations: int = 0


class Host:
    """Each group of functions has one instance or none. With `sleeps` off, each always has one."""

    def __init__(
        self, storage: Storage, simulator: Simulator, scheduler: Scheduler, *, sleeps: bool = True
    ) -> None:
        self.on_wake: Callable[[Instance], None] = lambda instance: None
        self._storage, self._simulator, self._scheduler = storage, simulator, scheduler
        self._clock, self._sleeps = scheduler.clock, sleeps
        self._instances: dict[str, Instance] = {}
        self._waking_until: dict[str, datetime] = {}
        queues = json.loads((rig.ROOT / "host.json").read_text(encoding="utf-8"))["extensions"]["queues"]
        hours, minutes, seconds = map(int, queues["maxPollingInterval"].split(":"))
        self._longest_poll_seconds = timedelta(hours=hours, minutes=minutes, seconds=seconds).total_seconds()
        self._batch_size: int = queues["batchSize"]

    def run_until(self, is_over: Callable[[App], bool]) -> None:
        """`is_over` is shown the timer's engine after each tick."""
        over = False

        def tick() -> None:
            nonlocal over
            period = self._instances[TIMER].app.settings.tick.total_seconds()
            while not over:
                self._invoke(TIMER, TIMER, timer=None)
                over = is_over(self._instances[TIMER].app)
                self._scheduler.sleep(period - self._clock().timestamp() % period)

        for group in (TIMER,) if self._sleeps else (TIMER, EVENTS, STARTS, HTTP):
            self._start(group)
        self._scheduler.spawn(self._clock(), tick)
        for group, queue in ((EVENTS, EVENTS_QUEUE), (STARTS, REFRESH_QUEUE)):
            self._scheduler.spawn(self._clock(), partial(self._listen, group, queue, lambda: over))
        self._scheduler.run()

    def post_event(self, body: bytes) -> Instance:
        """Inside a task. Returns the instance that answered."""
        headers = {"x-api-key": _KEY, "content-length": str(len(body))}
        request = func.HttpRequest("POST", "https://bi.example/api/events", headers=headers, body=body)
        if (reply := self._invoke(HTTP, "post_event", req=request)).status_code >= 300:
            raise RuntimeError(f"an event was refused: {reply.get_body().decode()}")
        return self._instances[HTTP]

    def _listen(self, group: str, name: str, is_over: Callable[[], bool]) -> None:
        queue, pause = self._storage.queue(name), _FIRST_POLL_SECONDS

        def deliver(message: Message) -> None:
            given = QueueMessage(id=message.id, body=message.body, insertion_time=message.inserted_at)
            self._invoke(group, group, message=given)
            self._scheduler.sleep(_DELETE_SECONDS)
            queue.delete(message)

        while not is_over():
            pause = min(2 * pause, self._longest_poll_seconds)
            if queue.backlog():
                self._wake(group)
                for message in queue.receive(self._batch_size, _HIDDEN_FOR):
                    self._scheduler.spawn(self._clock(), partial(deliver, message))
                    pause = _FIRST_POLL_SECONDS
            self._scheduler.sleep(pause)

    def _invoke(self, group: str, function: str, **arguments: object) -> Any:
        instance = self._wake(group)
        instance.invocations += 1
        result = instance.functions[function](**arguments)
        instance.invocations -= 1
        instance.used_at = self._clock()
        return result

    def _wake(self, group: str) -> Instance:
        """Wait until the group has an instance. Callers that come meanwhile share the one wake-up."""
        if not self._is_awake(group):
            until = self._waking_until.setdefault(group, self._clock() + WAKES_IN)
            self._scheduler.sleep((until - self._clock()).total_seconds())
            if self._waking_until.pop(group, None):
                self._start(group)
        return self._instances[group]

    def _is_awake(self, group: str) -> bool:
        if (instance := self._instances.get(group)) is None:
            return False
        return not self._sleeps or instance.invocations > 0 or self._clock() < instance.used_at + SLEEPS_AFTER

    def _start(self, group: str) -> None:
        app = rig.engine(self._storage, self._simulator, ORCHESTRATOR_ADMIN_KEY=_KEY)
        self._instances[group] = Instance(group, app, _functions_on(app), self._clock(), self._clock())
        self.on_wake(self._instances[group])


def _functions_on(app: App) -> dict[str, Callable[..., Any]]:
    """Load function_app.py anew, and give it this engine in place of one on Azure's storage."""
    spec = spec_from_file_location("function_app", rig.ROOT / "function_app.py")
    assert spec and spec.loader
    module, thresholds = module_from_spec(spec), gc.get_threshold()
    spec.loader.exec_module(module)
    gc.set_threshold(*thresholds)  # It sets them for a process of its own.
    vars(module)["_engine"] = lambda: app
    return {one.get_function_name(): one.get_user_function() for one in module.app.get_functions()}
