"""Where a refresh spent its time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from orchestrator.tools.analysis.history import DataflowRefresh, Step


@dataclass(frozen=True, slots=True)
class Entity:
    name: str
    steps: tuple[Step, ...]
    time: timedelta | None  # Partitions that ran side by side count once.

    @property
    def status(self) -> str:
        statuses = [step.status for step in self.steps]
        return next((word for word in ("Failed", "Cancelled", "Completed") if word in statuses), statuses[0])

    @property
    def rows(self) -> int | None:
        counts = [step.rows for step in self.steps if step.rows is not None]
        return sum(counts) if counts else None

    @property
    def max_commit_kb(self) -> int | None:
        return max((s.max_commit_kb for s in self.steps if s.max_commit_kb is not None), default=None)

    @property
    def engine(self) -> str | None:
        return ", ".join(sorted({step.engine for step in self.steps if step.engine})) or None


def entities(refresh: DataflowRefresh) -> list[Entity]:
    """The slowest first."""
    groups: dict[str, list[Step]] = {}
    for step in slowest_first(refresh.steps):
        groups.setdefault(step.entity, []).append(step)
    found = [Entity(name, tuple(steps), _time(steps)) for name, steps in groups.items()]
    return sorted(found, key=lambda entity: (-(entity.time or timedelta()), entity.name))


def slowest_first(steps: Iterable[Step]) -> list[Step]:
    return sorted(
        steps, key=lambda step: (-(step.duration or timedelta()), step.entity, step.partition or "")
    )


def _time(steps: Sequence[Step]) -> timedelta | None:
    timed = [(step.started_at, step.duration) for step in steps if step.duration is not None]
    total = sum((duration for start, duration in timed if start is None), timedelta())
    reached = datetime.min
    for start, end in sorted((start, start + duration) for start, duration in timed if start):
        total += max(end - max(start, reached), timedelta())
        reached = max(reached, end)
    return total if timed else None
