"""What knowing each report's tables saves on an estate, and what an event with many tables costs."""

import gc
import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import fmean, median
from typing import Any

from bench import rig
from bench.night import WORKSPACE, model_id
from orchestrator.app import App
from orchestrator.core.assess.verdict import Status
from orchestrator.intake.reading import read_request
from orchestrator.storage.memory import MemoryStorage
from orchestrator.tools.simulator.clock import VirtualClock
from orchestrator.tools.simulator.world import Simulator

Document = dict[str, Any]

WAYS = ("whole", "changed", "early")
ROUNDS = {500: 21, 5_000: 21, 50_000: 3}  # By the tables in the event. A round of the largest takes seconds.
TARGETS = 1_000
_JOB = "warehouse"
_FIRST_NIGHT = datetime(2026, 1, 5, 1, tzinfo=UTC)
_NIGHT_MAX = timedelta(hours=12)


def estate(path: Path) -> dict[str, Any]:
    """The file has a `cap`, `models` with their tables' sources and seconds, and `nights`."""
    document = json.loads(path.read_text(encoding="utf-8"))
    return {way: play(document, way) for way in WAYS} | {"unharmed": list(_unharmed(document))}


def _unharmed(document: Document) -> Iterator[int]:
    """For each failing night, how many models read no table that failed or was skipped."""
    for night in document["nights"]:
        if _status(night) == "failed":
            yield sum(
                all(
                    night["tables"][one["reads"]]["status"] == "succeeded" for one in model["tables"].values()
                )
                for model in document["models"].values()
            )


def play(document: Document, way: str) -> dict[str, Any]:
    """Every night in turn, on one engine. Minutes are given for each night on which no table fails."""
    reads = {
        name: {table: [one["reads"]] for table, one in model["tables"].items()}
        for name, model in document["models"].items()
    }
    clock, simulator, app = _stage(reads, way, document["cap"])
    good, failing, whole = [], [], []
    for number, night in enumerate(document["nights"]):
        clock.set(_FIRST_NIGHT + timedelta(days=number))
        before = len(simulator.log)
        played = _play_night(app, clock, simulator, document["models"], _events(night, str(number), way))
        if _status(night) == "failed":
            failing.append(len(played[0]))
        elif len(played[0]) == len(reads):
            good.append(played)
            whole.append(sum(run.whole for run in simulator.log[before:]) == len(reads))
        else:
            raise RuntimeError(f"only {len(played[0])} reports became fresh on night {number + 1}")
    app.close()
    return {
        "staleness_minutes": [round(fmean(stale) / 60, 2) for stale, _ in good],
        "work_minutes": [round(work / 60, 2) for _, work in good],
        "all_whole": whole,
        "fresh_on_failing_nights": failing,
    }


def _stage(reads: dict[str, dict[str, list[str]]], way: str, cap: int) -> tuple[VirtualClock, Simulator, App]:
    clock = VirtualClock(_FIRST_NIGHT - timedelta(minutes=1))
    simulator = Simulator(clock)
    workspace = simulator.powerbi.add_workspace("Estate", WORKSPACE, dedicated=True)
    targets: Document = {}
    for number, (name, tables) in enumerate(reads.items()):
        simulator.powerbi.add_model(name, workspace, model_id(number), tables={one: [one] for one in tables})
        targets[name] = {"workspace": WORKSPACE, "id": model_id(number), "pools": ["all"], "after": [_JOB]}
        if way != "whole":
            sources = sorted({source for feeds in tables.values() for source in feeds})
            after = {"name": _JOB, "tables": sources, "early": way == "early"}
            targets[name] |= {"after": [after], "reads": tables}
    app = rig.engine(MemoryStorage(clock), simulator)
    rig.apply(app, {"pools": {"all": {"limit": cap}}, "targets": targets})
    return clock, simulator, app


def _status(night: Document) -> str:
    return "failed" if any(one["status"] == "failed" for one in night["tables"].values()) else "succeeded"


def _events(night: Document, run_id: str, way: str) -> list[tuple[float, Document]]:
    """By the seconds into the night. Only `early` needs each table to be reported as it is built."""
    started = {"job": _JOB, "run_id": run_id, "status": "started"}
    tables = [
        (one["ended_after_seconds"], {"name": name, "status": one["status"], "changed": one["changed"]})
        for name, one in night["tables"].items()
    ]
    built = [
        (at, started | {"id": f"{run_id} {table['name']}", "tables": [table]})
        for at, table in tables
        if way == "early" and table["status"] == "succeeded"
    ]
    ended = started | {"status": _status(night), "tables": [table for _, table in tables]}
    return sorted([(0, started), *built, (night["seconds"], ended)], key=lambda one: one[0])


def _send(app: App, body: bytes) -> None:
    app.events.enqueue(read_request(body, headers={}, job=None, received_at=app.clock(), env={}).events)
    app.pump.drain()


def _play_night(
    app: App,
    clock: VirtualClock,
    simulator: Simulator,
    models: Document,
    events: list[tuple[float, Document]],
) -> tuple[list[float], float]:
    """The staleness of each report that ends fresh, and the refresh work, both in seconds."""
    began, first = clock(), len(simulator.log)
    load_end, timed = began + timedelta(seconds=events[-1][0]), first
    fresh_since: dict[str, datetime] = {}

    def observe() -> None:
        nonlocal timed, fresh_since
        for run in simulator.log[timed:]:  # How long a refresh takes depends on the tables that it names.
            model = models[run.name]
            named = [one["table"] for one in (run.request or {}).get("objects", ())] or model["tables"]
            seconds = model["overhead_seconds"] + sum(model["tables"][name]["seconds"] for name in named)
            run.ended_at = run.started_at + timedelta(seconds=seconds)
        timed = len(simulator.log)
        verdicts = app.ledger.cache.verdicts.items()
        fresh_since = {
            key: fresh_since.get(key, clock()) for key, one in verdicts if one.status is Status.FRESH
        }

    tick = began
    while tick < began + _NIGHT_MAX and (events or app.ledger.cache.state.active or app.ledger.cache.ready):
        while events and (at := began + timedelta(seconds=events[0][0])) <= tick:
            clock.set(at)
            _send(app, json.dumps(events.pop(0)[1]).encode())
            observe()
        clock.set(tick)
        app.timer.tick()
        app.pump.drain()
        observe()
        tick += app.settings.tick
    keys = [node.key for node in app.ledger.cache.graph.targets() if node.key in fresh_since]
    work = sum((run.ended_at - run.started_at).total_seconds() for run in simulator.log[first:])
    return [max((fresh_since[key] - load_end).total_seconds(), 0) for key in keys], work


def large_event() -> dict[str, Any]:
    return {
        str(size): {"seconds": round(median(event_cpu(size) for _ in range(rounds)), 3), "samples": rounds}
        for size, rounds in ROUNDS.items()
    }


def event_cpu(tables: int, targets: int = TARGETS) -> float:
    """Seconds of CPU from the request's bytes until every target is queued or running. Each reads five."""
    names = [f"marts.table_{number:05}" for number in range(tables)]
    reads = {
        f"Report {number}": {f"Table {one}": [names[(5 * number + one) % tables]] for one in range(5)}
        for number in range(targets)
    }
    _, simulator, app = _stage(reads, "changed", cap=4)
    app.timer.tick()
    listed = [{"name": name, "status": "succeeded"} for name in names]
    body = json.dumps({"job": _JOB, "status": "succeeded", "run_id": "1", "tables": listed}).encode()
    gc.collect()
    began = time.process_time()
    _send(app, body)
    taken, cache = time.process_time() - began, app.ledger.cache
    if not simulator.log or len({*cache.ready, *cache.state.active}) != targets:
        raise RuntimeError(f"an event of {tables:,} tables did not make every target ready")
    app.close()
    return taken
