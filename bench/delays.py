"""How long an orchestrator took to start, to hand a place over, and between its polls."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from typing import Any

from bench.record import Record


def waits(record: Record, left_out: set[int]) -> list[float]:
    """From the end of its last input to each start, but for the refreshes with these numbers."""
    return [
        refresh.start
        - max(run.end for run in record.job_runs if run.job in after and run.end <= refresh.start)
        for number, refresh in enumerate(record.refreshes)
        if number not in left_out
        for after in [record.models[refresh.model].after]
    ]


def latencies(record: Record) -> list[float | None]:
    """From each load that found a free place and no queue in its models' pools to the first POST."""
    delays = []
    for run in record.job_runs:
        waiting = record.waiting(run.end)
        readied = [model for model in waiting if record.inputs_done(model, run.end) == run.end]
        pools = {pool for model in readied for pool in model.pools}
        queue = any(pools.intersection(model.pools) for model in waiting if model not in readied)
        if readied and not queue and all(record.free(pool, run.end) > 0 for pool in pools):
            delays.append(record.delay_to_start(run.end, readied))
    return delays


def hand_overs(record: Record) -> list[float | None]:
    """From the end of each refresh whose place a waiting model needed to the start that took it."""
    delays = []
    for refresh in record.refreshes:
        left, waiting = record.models[refresh.model].pools, record.waiting(refresh.end)
        free = {pool: record.free(pool, refresh.end) for pool in record.night.caps}  # Left by others before.
        takers = [model for model in waiting if all(free[pool] + (pool in left) > 0 for pool in model.pools)]
        for pool in left:
            if 0 <= free[pool] < sum(pool in model.pools for model in takers):
                members = [model for model in record.night.models if pool in model.pools]
                delays.append(record.delay_to_start(refresh.end, members, skip=free[pool]))
    return delays


def poll_interval(record: Record) -> float | None:
    """The median gap between two reads of a model's state, the first of them during its refresh."""
    gaps = []
    for refresh in record.refreshes:
        calls = [call for call in record.calls if call.model == refresh.model and call.at >= refresh.start]
        gaps += [
            second.at - first.at
            for first, second in pairwise(calls)
            # Airflow reads twice in a row when it begins to watch.
            if first.method == second.method == "GET" and first.at < min(refresh.end, second.at - 0.25)
        ]
    return round(median(gaps), 3) if gaps else None


def summary(values: Sequence[float | None]) -> dict[str, Any]:
    samples = [round(value, 3) for value in values if value is not None]
    return {"median": round(median(samples), 3) if samples else None, "samples": samples}
