"""Pools whose history shows that another limit would serve them better."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from orchestrator.core.formatting import length
from orchestrator.core.history import RunRecord
from orchestrator.core.plan.graph import Graph, PoolNode
from orchestrator.core.plan.types import LimitRange
from orchestrator.core.tuning.contention import FLAT, learn
from orchestrator.core.tuning.nights import Night, nights_of, since_last_change
from orchestrator.core.tuning.replay import Replay
from orchestrator.core.tuning.rule import failure_ceiling, step_down, step_up
from orchestrator.core.tuning.wording import on_day, slowing
from orchestrator.diagnostics.hygiene.findings import AuditCheck, AuditFinding

NIGHTS_MIN = 3
AT_STAKE_MIN = timedelta(minutes=5)
AT_STAKE_MIN_UNKNOWN = timedelta(minutes=15)  # Where the gain is only the most that it could be.


def better_limits(graph: Graph, records: Iterable[RunRecord], now: datetime) -> Iterator[AuditFinding]:
    for key, nights in nights_of(graph, records, list(map(graph.pool_key, graph.plan.pools)), now).items():
        ceiling = failure_ceiling(nights, graph.calendar.day_of(now))
        nights = since_last_change(nights)
        if len(nights) >= NIGHTS_MIN and (found := _advice(graph.pools[key], nights, failing=bool(ceiling))):
            yield AuditFinding(AuditCheck.LIMIT, graph.pools[key].name, *found, "pool")


def _advice(pool: PoolNode, nights: Sequence[Night], *, failing: bool) -> tuple[str, str] | None:
    given, seen = pool.pool.limit, learn(nights)
    replay, heaviest = Replay(nights, seen.curve), max(run.weight for night in nights for run in night.runs)
    reach = seen.highest if failing else step_up(seen.highest)
    # A curve that is followed far below the loads that were seen promises too much.
    floor = max(heaviest, 1 if seen.curve == FLAT else step_down(seen.lowest))
    best = replay.best(floor, max(reach, floor))
    limit = given.nearest(best) if isinstance(given, LimitRange) else given
    if pool.pool.limit_during and replay.night.peak != limit:
        return None  # A window's limit held, and not this one.
    if isinstance(given, LimitRange) and not (seen.known and seen.highest >= limit):
        return None  # It is still finding out.
    if not replay.gains(limit, best):
        return None
    before, after = replay.under(limit), replay.under(best)
    last, mean = (timedelta(seconds=gain) for gain in (before.busy - after.busy, before.mean - after.mean))
    if min(last, mean) < timedelta() or max(last, mean) < (
        AT_STAKE_MIN if seen.known else AT_STAKE_MIN_UNKNOWN
    ):
        return None
    up_to = "" if seen.known else "up to "
    message = (
        f"With a limit of {best} in place of {limit}, its last report {on_day(replay.night.day)} "
        f"would have come {up_to or 'about '}{length(last)} earlier, "
        f"and the average one {up_to}{length(mean)} earlier. {slowing(seen, max(best, seen.highest))}"
    )
    if seen.known and best > seen.highest:
        message += f" It has never run more than {seen.highest} at once, so that is an estimate."
    if seen.curve != FLAT and best < seen.lowest:
        message += f" It has seldom run fewer than {seen.lowest} at once, so that is an estimate."
    allowed = ", if its source and its capacity allow it" if best > limit else ""
    if isinstance(given, LimitRange):
        return message, f"Set its `{'max' if best > limit else 'min'}` to {best}{allowed}."
    bounds = f"`limit: {{min: {min(best, step_down(limit))}, max: {max(best, limit)}}}`"
    if not seen.known:
        return message, f"Let it find out with {bounds}{allowed}."
    return message, f"Set its limit to {best}{allowed}, or let it find its own with {bounds}."
