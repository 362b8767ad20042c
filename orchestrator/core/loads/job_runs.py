"""Recent runs: how many are kept, how long they usually take, and which of them spoil a refresh."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from statistics import fmean, median

from orchestrator.core.loads.events import JobStatus
from orchestrator.core.plan.graph import Edge, Node
from orchestrator.core.state import Marks, Source, Span, State

SPANS_KEPT = 8
SKIPS_KEPT = 3
DURATIONS_KEPT = 9
DURATION_ASSUMED = timedelta(minutes=5)
_NEAR = 0.3  # As a share of the median.


def kept(spans: Iterable[Span]) -> tuple[Span, ...]:
    """The newest ended runs by their own times, and then every open one. No skip displaces a real run."""
    ordered = sorted(spans, key=lambda span: (span.ended_at is None, span.ended_at or span.began_at))
    skipped = [span.id for span in ordered if span.status is JobStatus.SKIPPED]
    ran = [span.id for span in ordered if span.ended_at and span.status is not JobStatus.SKIPPED]
    dropped = {*skipped[:-SKIPS_KEPT], *ran[:-SPANS_KEPT]}
    return tuple(span for span in ordered if span.id not in dropped)


def overlaps(span: Span, began_at: datetime, ended_at: datetime) -> bool:
    """Whether the run may have changed data during this time."""
    over = span.ended_at is not None and span.ended_at <= began_at
    return not over and span.began_at < ended_at and span.status is not JobStatus.SKIPPED


def with_duration(source: Source, started_at: datetime | None, ended_at: datetime) -> tuple[float, ...]:
    if started_at is None or ended_at < started_at:
        return source.durations
    return (*source.durations, round((ended_at - started_at).total_seconds(), 1))[-DURATIONS_KEPT:]


def usual(source: Source | None) -> timedelta | None:
    return _usual(source.durations) if source and source.durations else None


@lru_cache(maxsize=16384)  # The order asks for every queued target's, at every decision.
def _usual(durations: tuple[float, ...]) -> timedelta:
    return timedelta(seconds=typical(durations))


def typical(seconds: Sequence[float], reach: float | None = None) -> float:
    """The mean of those near the median: steadier than the median, and not moved by one bad night."""
    middle = median(seconds)
    reach = middle * _NEAR if reach is None else reach
    return fmean([one for one in seconds if abs(one - middle) <= reach] or [middle])


def known_duration(state: State, node: Node) -> timedelta | None:
    seen = usual(state.targets.get(node.real_key))
    return node.target.usual_duration if seen is None else seen


def expected_duration(state: State, node: Node) -> timedelta:
    known = known_duration(state, node)
    return DURATION_ASSUMED if known is None else known


def source_of(state: State, edge: Edge) -> Source | None:
    return state.targets.get(edge.key) if edge.is_target else state.jobs.get(edge.key)


def spoiler(state: State, node: Node, saw: Marks, began_at: datetime, ended_at: datetime) -> str | None:
    """The input with a run, unknown at `saw`, that left its data unsound while the refresh read it."""
    if node.target.overlap == "allow":
        return None
    for edge in node.edges:
        source = source_of(state, edge)
        mark = saw.get(edge.key)
        if source is None or mark is None or source.serial <= mark:
            continue
        unmended = (one for one in source.failures or () if one.serial > mark and one.at < ended_at)
        if _needs_sound_data(node, edge) and any(unmended):
            return edge.name
        seen = (s.ended_at for s in source.recent if s.serial <= mark and s.status is JobStatus.SUCCEEDED)
        seen_until = max(filter(None, seen), default=None)
        for span in source.recent:
            if span.serial <= mark or span.status is JobStatus.SKIPPED or span.began_at >= ended_at:
                continue
            if span.ended_at and seen_until and span.ended_at <= seen_until:
                continue  # Late news of a run that was over before the success which the refresh saw.
            if span.ended_at is None or overlaps(span, began_at, ended_at):
                return edge.name
            if _needs_sound_data(node, edge) and _left_half_loaded(source, span.ended_at, began_at):
                return edge.name
    return None


def _needs_sound_data(node: Node, edge: Edge) -> bool:
    return edge.rule.when == "success" and not edge.rule.optional and (edge,) in node.groups


def _left_half_loaded(source: Source, ended_at: datetime, until: datetime) -> bool:
    """Whether no success came between the end of a run (which may itself be one) and `until`."""
    ends = [span.ended_at for span in source.recent if span.status is JobStatus.SUCCEEDED]
    return not any(end and ended_at <= end <= until for end in ends)
