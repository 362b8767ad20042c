"""A plan of any size, with the state that earlier nights leave: groups of one job, one pool and ten targets.

The engine plays the earlier nights of one group, and its rows are copied under each other group's names.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from bench import rig
from bench.night import Model, Night, model_id
from bench.nights.stage import Stage
from orchestrator.core.history import RunRecord, countdown
from orchestrator.core.loads.job_runs import DURATIONS_KEPT
from orchestrator.engine.store import rows
from orchestrator.storage.base import COMMIT_ROWS_MAX, Storage, Write
from orchestrator.storage.memory import MemoryStorage
from orchestrator.storage.sqlite import FILE_NAME
from orchestrator.tools.simulator.clock import VirtualClock
from orchestrator.tools.simulator.world import Simulator

GROUP = 10
CAP = 2
YEAR = 365
LOAD_HOUR = 9  # Of the business day: when each job usually starts.


def job(group: int) -> str:
    return f"{_name(group)} load"


def _name(group: int) -> str:
    return f"group{group:04}"


def _id_stem(group: int) -> str:
    return model_id(group * 100)[:-2]


def night(targets: int) -> Night:
    models = [
        Model(
            f"{_name(group)} report {n}", model_id(group * 100 + n), 125 + 37 * n, (job(group),), n % 3, pool
        )
        for group in range(targets // GROUP)
        for pool in [(_name(group),)]
        for n in range(GROUP)
    ]
    return Night(tuple(models), (), {_name(group): CAP for group in range(targets // GROUP)}, 0)


@dataclass(frozen=True)
class _Past:
    state: list[str]  # The first group's rows.
    records: list[RunRecord]  # Of its last night.


@cache
def day_start() -> datetime:
    """The business day begins at this very hour, so that at any time of day no job is yet overdue."""
    return datetime.now(UTC).replace(minute=0, second=0, microsecond=0)


def plan(targets: int) -> dict[str, object]:
    return {"day_starts": f"{day_start():%H:%M}", **night(targets).plan()}


@cache
def _past() -> _Past:
    stage = Stage(night(GROUP), day_start() - timedelta(days=DURATIONS_KEPT))
    app = rig.engine(MemoryStorage(stage.clock), stage.simulator)
    rig.apply(app, plan(GROUP))
    for day in range(DURATIONS_KEPT):
        for hour, status in enumerate(["started", "succeeded"], LOAD_HOUR):
            stage.go_to((day * 24 + hour) * 3600)
            rig.enqueue(app, job(0), status, f"night {day}")
            app.pump.drain()
        while app.ledger.cache.state.active:
            stage.clock.advance(app.settings.tick)
            app.timer.tick()
            app.pump.drain()
    stored = app.storage.state.range(rows.STATE, rows.end_of(rows.STATE))
    return _Past([rows.checked(row.value) for row in stored], app.history.runs(limit=GROUP + 1).items)


def _renamed(text: str, group: int) -> str:
    return text.replace(_name(0), _name(group)).replace(_id_stem(0), _id_stem(group))


def store(storage: Storage, targets: int) -> None:
    lines = [_renamed(line, group) for group in range(targets // GROUP) for line in _past().state]
    writes = [Write(rows.state_key(*rows.read_state_line(line)[:2]), rows.versioned(line)) for line in lines]
    clock = VirtualClock(day_start() - timedelta(days=DURATIONS_KEPT))
    rig.apply(rig.engine(storage, Simulator(clock)), plan(targets))
    for start in range(0, len(writes), COMMIT_ROWS_MAX):
        storage.state.commit(writes[start : start + COMMIT_ROWS_MAX])


def store_year(folder: Path, targets: int) -> int:
    """A run a day of every job and target. Straight into SQLite: commits of 100 rows would take too long."""
    with closing(sqlite3.connect(folder / FILE_NAME)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        with db:
            stored = db.executemany("INSERT INTO state VALUES (?, 'bench', ?)", _year(targets)).rowcount
        db.execute("PRAGMA journal_mode = WAL")
    return stored // 2


def _year(targets: int) -> Iterator[tuple[str, bytes]]:
    """Each run under both its keys, near enough in the order of keys for the index to be built quickly."""
    groups, first, blank = range(targets // GROUP), _name(0).encode(), b"0" * 24
    years = [[_days_before(record, days) for days in range(YEAR)] for record in _past().records]
    tails = [[f"{group:012x}{number:012x}" for number in range(len(years))] for group in groups]
    texts = [[(run.id[:-24], rows.encode(run).encode()) for run in year] for year in years]

    def row(prefix: str, group: int, number: int, day: int) -> tuple[str, bytes]:
        (head, text), tail = texts[number][day], tails[group][number]
        return prefix + head + tail, text.replace(blank, tail.encode()).replace(first, b"group%04d" % group)

    for group in groups:
        for number, year in enumerate(years):
            prefix = rows.runs_of(_renamed(year[0].name, group))
            yield from (row(prefix, group, number, day) for day in range(YEAR))
    for day in range(YEAR):
        for number in range(len(years)):
            yield from (row(rows.RUNS_BY_TIME, group, number, day) for group in groups)


def _days_before(record: RunRecord, days: int) -> RunRecord:
    assert record.started_at and record.ended_at and record.day
    back = timedelta(days=days)
    return replace(
        record,
        id=f"{countdown(record.started_at - back)}.{'0' * 24}",
        started_at=record.started_at - back,
        ended_at=record.ended_at - back,
        ready_at=record.ready_at and record.ready_at - back,
        day=record.day - back,
    )
