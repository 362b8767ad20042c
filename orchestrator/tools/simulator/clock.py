"""A clock that moves only when told to."""

from datetime import UTC, datetime, timedelta


class VirtualClock:
    def __init__(self, start: datetime = datetime(2026, 3, 2, tzinfo=UTC)) -> None:
        self.set(start)

    def __call__(self) -> datetime:
        return self._now

    def set(self, moment: datetime) -> datetime:
        if moment.tzinfo is None:
            raise ValueError("the clock needs a time with an offset")
        self._now = moment.astimezone(UTC)
        return self._now

    def advance(self, by: timedelta | float = 0, **parts: float) -> datetime:
        """Move on by a timedelta, by seconds, or by parts such as `minutes=5`."""
        self._now += (by if isinstance(by, timedelta) else timedelta(seconds=by)) + timedelta(**parts)
        return self._now
