"""All the simulated services behind one address, with one clock, one log and one source of faults."""

import heapq
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property
from importlib import import_module
from itertools import count
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import httpx

from orchestrator.clock import Clock, system_clock
from orchestrator.services.base import Context
from orchestrator.tools.simulator.base import Refusal, Request, Response, Service, SimRun
from orchestrator.tools.simulator.sql_endpoints import SqlEndpoints

if TYPE_CHECKING:
    from orchestrator.tools.simulator.powerbi import PowerBI
    from orchestrator.tools.simulator.server import SimServer

# Each is an attribute of the simulator, a module of this package, and the first part of its URLs.
SERVICES = {
    "powerbi": "PowerBI",
    "fabric": "Fabric",
    "dbt_cloud": "DbtCloud",
    "devops": "DevOps",
    "data_factory": "DataFactory",
    "databricks": "Databricks",
    "webhook": "Webhooks",
    "destinations": "Destinations",
}
SETTINGS = {
    "powerbi": "POWERBI",
    "fabric": "FABRIC",
    "dbt_cloud": "DBT",
    "devops": "DEVOPS",
    "destinations": "GRAPH",
    "data_factory": "DATA_FACTORY",
}
# The path for each setting of a service whose workspaces have hosts of their own.
_PATHS = {"DATABRICKS": "databricks/{host}", "SYNAPSE": "data_factory/synapse/{workspace}"}
IN_PROCESS_URL = "http://127.0.0.1"
CALLS_KEPT = 10_000


class Glitch(StrEnum):
    THROTTLED = "throttled"  # 429, with Retry-After.
    ERROR_BEFORE = "error_before"  # 503, and nothing happened.
    ERROR_AFTER = "error_after"  # 500, though it took effect.
    LOST_REQUEST = "lost_request"  # No reply, and nothing happened.
    LOST_REPLY = "lost_reply"  # No reply, though it took effect.
    NO_CONNECTION = "no_connection"  # Over HTTP, where we are already connected, a lost request.
    EXPIRED_TOKEN = "expired_token"
    HANG = "hang"  # The connection stays open and silent, and nothing happened.
    DRIP = "drip"  # The reply's headers come a byte at a time and never end, though it took effect.


class Hung(httpx.ReadTimeout):
    """In process, a call that hangs fails at once. Whoever owns the clock lets its time-out pass."""


@dataclass(slots=True)
class _Injection:
    fault: Glitch | Response
    service: str | None
    method: str | None
    path: str
    times: int


class Simulator:
    powerbi: "PowerBI"

    def __init__(self, clock: Clock = system_clock, skew: timedelta = timedelta()) -> None:
        self.clock = clock
        self.skew = skew  # How far the times in replies are ahead of true time.
        self.retry_after = 30
        self.chaos: Callable[[Request], Glitch | Response | None] | None = None  # Asked at every call.
        self.calls: deque[Request] = deque(maxlen=CALLS_KEPT)
        self.call_counts: Counter[str] = Counter()  # By service.
        self.lock = threading.RLock()
        self._log: list[SimRun] = []
        self._injections: list[_Injection] = []
        self._agenda: list[tuple[datetime, int, Callable[[], object]]] = []
        self._acting_at: datetime | None = None
        self._numbers = count(1)

    def __getattr__(self, name: str) -> Any:
        if name not in SERVICES:
            raise AttributeError(name)
        with self.lock:
            if name not in self.__dict__:
                module = import_module(f"orchestrator.tools.simulator.{name}")
                self.__dict__[name] = getattr(module, SERVICES[name])(self)
            return self.__dict__[name]

    @cached_property
    def sql_endpoints(self) -> SqlEndpoints:
        return SqlEndpoints(self.fabric)

    def now(self) -> datetime:
        """True time."""
        return self._acting_at or self.clock()

    def shown(self, moment: datetime) -> datetime:
        """A true time as the services' own clock tells it."""
        return moment + self.skew

    def number(self) -> int:
        return next(self._numbers)

    def guid(self) -> str:
        """Unique here, and the same at every replay."""
        number = self.number()
        return f"{number * 2654435761 % 2**32:08x}-0000-4000-8000-{number:012x}"

    @property
    def log(self) -> list[SimRun]:
        """Every run of every service, in the order they began."""
        self.catch_up()
        return self._log

    def runs(self, thing: str) -> list[SimRun]:
        """The log of one thing, by its id or its name."""
        return [run for run in self.log if thing in (run.thing, run.name)]

    def record(self, run: SimRun) -> SimRun:
        self._log.append(run)
        return run

    def at(self, moment: datetime, action: Callable[[], object]) -> None:
        """Have someone else act at a time. The action sees that time as `now()`, however late we notice."""
        with self.lock:
            heapq.heappush(self._agenda, (moment, self.number(), action))

    def catch_up(self) -> None:
        with self.lock:
            while self._agenda and self._acting_at is None and self._agenda[0][0] <= self.clock():
                self._acting_at, _, action = heapq.heappop(self._agenda)
                try:
                    action()
                finally:
                    self._acting_at = None

    def inject(
        self,
        fault: Glitch | Response | str,
        *,
        service: str | None = None,
        method: str | None = None,
        path: str = "",
        times: int = 1,
    ) -> None:
        """Spoil the next calls that match; `path` is any part of theirs. A Response is sent as it is."""
        fault = fault if isinstance(fault, Response) else Glitch(fault)
        with self.lock:
            self._injections.append(_Injection(fault, service, method, path, times))

    def env(self, url: str = IN_PROCESS_URL) -> dict[str, str]:
        """The settings that point the orchestrator here."""
        paths = {setting: name for name, setting in SETTINGS.items()} | _PATHS
        return {f"ORCHESTRATOR_{setting}_URL": f"{url}/{path}" for setting, path in paths.items()}

    def transport(self) -> httpx.BaseTransport:
        return _InProcess(self)

    def context(self, **env: str) -> Context:
        """What a kind needs to reach this simulator in process."""
        return Context({**self.env(), **env}, self.clock, self.transport())

    def serve(self, port: int = 0) -> "SimServer":
        """Listen on 127.0.0.1 until the result, which has a `url`, is closed or its `with` block ends."""
        from orchestrator.tools.simulator.server import SimServer

        return SimServer(self, port)

    def answer(
        self, method: str, origin: str, target: str, headers: Mapping[str, str], content: bytes
    ) -> Response | Glitch:
        """The reply to one request, or the glitch that left it without one."""
        path, _, query = target.partition("?")
        name, _, rest = path[1:].partition("/")
        if name not in SERVICES:
            return Response(404, {"message": f"The simulator's paths begin with one of {list(SERVICES)}."})
        with self.lock:
            self.catch_up()
            values = dict(parse_qsl(query)) if query else {}
            base_url = f"{origin}/{name}"
            request = Request(name, method, f"/{rest}", values, headers, content, base_url, self.now())
            self.calls.append(request)
            self.call_counts[name] += 1
            reply = self._reply(getattr(self, name), request, self._fault(request))
            if isinstance(reply, Response):
                request.status = reply.status
            return reply

    def _fault(self, request: Request) -> Glitch | Response | None:
        for index, wanted in enumerate(self._injections):
            if (
                wanted.service in (None, request.service)
                and wanted.method in (None, request.method)
                and wanted.path in request.path
            ):
                wanted.times -= 1
                if wanted.times <= 0:
                    del self._injections[index]
                return wanted.fault
        return self.chaos(request) if self.chaos else None

    def _reply(
        self, service: Service, request: Request, fault: Glitch | Response | None
    ) -> Response | Glitch:
        match fault:
            case Response() | Glitch.LOST_REQUEST | Glitch.NO_CONNECTION | Glitch.HANG:
                return fault
            case Glitch.THROTTLED:
                message = f"You have exceeded the amount of requests. Retry in {self.retry_after} seconds."
                return Response(429, {"message": message}, {"Retry-After": str(self.retry_after)})
            case Glitch.ERROR_BEFORE:
                return Response(503, "<html><body>Service Unavailable</body></html>")
            case Glitch.EXPIRED_TOKEN:
                return service.expired_token()
        try:
            response = service.handle(request)
        except Refusal as refusal:
            response = refusal.response
        if fault is Glitch.ERROR_AFTER:
            return Response(500, {"message": "An error has occurred."})
        return fault or response


class _InProcess(httpx.BaseTransport):
    def __init__(self, world: Simulator) -> None:
        self._world = world

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        headers = {name.decode().lower(): value.decode() for name, value in request.headers.raw}
        origin = f"{url.scheme}://{headers['host']}"
        reply = self._world.answer(request.method, origin, url.raw_path.decode(), headers, request.read())
        if reply is Glitch.NO_CONNECTION:
            raise httpx.ConnectError("simulated")
        if reply in (Glitch.HANG, Glitch.DRIP):
            raise Hung("simulated")
        if isinstance(reply, Glitch):
            raise httpx.ReadTimeout("simulated")
        reply_headers, content = reply.encoded()
        return httpx.Response(reply.status, headers=reply_headers, stream=httpx.ByteStream(content))
