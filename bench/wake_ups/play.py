"""Play one night on the modelled host."""

import json
import random
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from bench import rig
from bench.night import JobRun, Model, model_id
from bench.nights import sources
from bench.nights.stage import Stage
from bench.record import Record
from bench.wake_ups.host import Host
from bench.wake_ups.paths import Path, Paths, Sent
from orchestrator.app import App
from orchestrator.core.assess.verdict import Status
from orchestrator.storage.base import EVENTS_QUEUE
from orchestrator.storage.memory import MemoryStorage
from orchestrator.tools.simulator.base import Request
from orchestrator.tools.simulator.faults.scheduler import Scheduler

CROWD = 40
CHATTER_SECONDS = 120
SLOW_READ_SECONDS = 6


@dataclass(frozen=True)
class Scene:
    case: sources.Case
    failing: tuple[Model, ...] = ()  # The first refresh of each fails.
    read_seconds: float = 0  # How long Power BI takes to give a model's history.


@dataclass(frozen=True)
class Played:
    record: Record
    paths: list[Path]


def plain(seed: int) -> Scene:
    return Scene(sources.generated(seed))


def crowded(seed: int) -> Scene:
    """A small generated night, with all that can keep the invocation that admits a run from starting it.

    Its loads without a cap end within seconds of the warehouse's, and make a crowd of further models ready.
    Some models have a chain behind them, some fail once, and another job keeps sending events.
    """
    case, chance = sources.generated(seed, models=30), random.Random(seed)
    night, done = case.night, case.warehouse_done
    loads = [
        run if run.job in night.caps else replace(run, start=done - 600, end=done + chance.uniform(0, 5))
        for run in night.job_runs
    ]
    other = (done + chance.uniform(0, 30 * CHATTER_SECONDS) for _ in range(15))
    loads += [JobRun("other", at, at + chance.uniform(1, CHATTER_SECONDS)) for at in sorted(other)]
    models = list(night.models)

    def add(after: str) -> str:
        name = f"further model {len(models)}"
        models.append(Model(name, model_id(len(models)), chance.uniform(60, 300), (after,), 2))
        return name

    for _ in range(CROWD):
        add("source 1")
    for model in chance.sample(night.models, 5):
        add(add(model.name))
    night = replace(night, models=tuple(models), job_runs=tuple(loads))
    history = tuple(run for run in case.history if not run.name.startswith("source"))  # Or they are overdue.
    return Scene(replace(case, night=night, history=history), failing=tuple(chance.sample(models, 5)))


def slow(seed: int) -> Scene:
    """Five of a generated night's models. They run one at a time, since calls have no threads here."""
    case = sources.generated(seed)
    models = [model for model in case.night.models if model.after == ("warehouse",)][:5]
    load = JobRun("warehouse", 0, case.warehouse_done % 600)
    night = replace(case.night, models=tuple(models), job_runs=(load,), caps={"warehouse": 1})
    history = tuple(run for run in case.history if run.name != load.job)
    return Scene(replace(case, night=night, history=history), read_seconds=SLOW_READ_SECONDS)


def play(scene: Scene, *, sleeps: bool = True, over_http: bool = False) -> Played:
    case, night = scene.case, scene.case.night
    stage = Stage(night, case.began)
    storage, scheduler, paths = MemoryStorage(stage.clock), Scheduler(stage.clock), Paths()
    app = rig.engine(storage, stage.simulator)
    rig.apply(app, night.plan())
    app.history.load(case.history)
    host = Host(storage, stage.simulator, scheduler, sleeps=sleeps)
    host.on_wake = paths.watch
    _set_faults(scene, stage, scheduler)

    def report(number: int, status: str) -> None:
        job, at = night.job_runs[number].job, stage.clock()
        body = json.dumps({"job": job, "status": status, "run_id": str(number)})
        if over_http:
            paths.sent[job] = Sent(at, host.post_event(body.encode()))
        else:
            storage.queue(EVENTS_QUEUE).send(body)
            paths.sent[job] = Sent(at, None)

    def is_over(timer: App) -> bool:
        if stage.clock() > case.began + timedelta(seconds=night.seconds_max):
            raise RuntimeError(f"the night of {case.name} ended with stale reports")
        with timer.ledger.reading(catch_up=False) as cache:
            return all(verdict.status is Status.FRESH for verdict in cache.verdicts.values())

    for at, number, status in night.reports():
        # The clock counts microseconds, and must not round down.
        scheduler.spawn(case.began + timedelta(seconds=max(at, 0) + 1e-6), partial(report, number, status))
    host.run_until(is_over)
    if len(paths.started) != len(stage.simulator.log):
        raise RuntimeError(f"in the night of {case.name}, a start was not followed from its cause")
    return Played(stage.record(), paths.started)


def _set_faults(scene: Scene, stage: Stage, scheduler: Scheduler) -> None:
    simulator = stage.simulator
    models = simulator.powerbi.workspaces[scene.case.night.workspace].models
    to_fail = {model.id for model in scene.failing}

    def at_each_call(request: Request) -> None:
        model_path, _, last = request.path.rpartition("/")
        model = models.get(model_path.rpartition("/")[2])
        if model and last == "refreshes" and request.method == "POST":
            model.outcome = "failed" if model.id in to_fail else "succeeded"
            to_fail.discard(model.id)
        elif model and last == "refreshes" and scene.read_seconds:
            scheduler.sleep(scene.read_seconds)

    simulator.chaos = at_each_call
