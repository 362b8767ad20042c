"""Shadow mode's report: how much earlier each report would have been fresh."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from orchestrator.core.history import RunRecord


@dataclass(frozen=True, slots=True)
class Gain:
    name: str
    day: date
    would_be_fresh_at: datetime
    was_fresh_at: datetime | None  # None when no refresh that counts has been seen for that day.
    earlier: timedelta | None


def gains(records: Iterable[RunRecord]) -> list[Gain]:
    """For each target and day, its first shadow run beside its first real one. Newest day first."""
    first: dict[tuple[str, str, date], datetime] = {}
    for record in records:
        if record.status == "succeeded" and not record.spoiled_by and record.day and record.ended_at:
            place = record.origin, record.name, record.day
            first[place] = min(record.ended_at, first.get(place, record.ended_at))
    found = [
        Gain(name, day, at, real := first.get(("adopted", name, day)), real - at if real else None)
        for (origin, name, day), at in first.items()
        if origin == "shadow"
    ]
    return sorted(found, key=lambda gain: (-gain.day.toordinal(), gain.name))
