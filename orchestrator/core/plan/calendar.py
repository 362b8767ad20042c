"""Business days, local times of day, windows and cron, in the plan's zone. Every result is in UTC."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from itertools import chain, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim

from orchestrator.core.plan.notation import Hours
from orchestrator.core.plan.types import JobRules, Schedule

DAY = timedelta(days=1)
SECOND = timedelta(seconds=1)
# A load that ends in the last moments of a day is heard of in the next, and is still owed its refresh.
BOUNDARY_GRACE = timedelta(minutes=15)
_CHANGE = timedelta(hours=2)  # No clock change moves the clock further.
SKEW = timedelta(minutes=2)  # How far a sender's, the service's and our clock may differ.


@lru_cache(maxsize=4096)
def local(zone: ZoneInfo, on: date, at: time) -> datetime:
    """A time that a clock change repeats is its first showing; one that it skips moves on by the gap."""
    return datetime.combine(on, at, zone).astimezone(UTC)


def to_utc(at: datetime, zone: ZoneInfo, near: datetime) -> datetime:
    """Read a time without an offset in `zone`. In the repeated hour, take the last reading before `near`."""
    if at.tzinfo:
        return at.astimezone(UTC)
    first, second = (at.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return second if first < second <= near + SKEW else first


class Calendar:
    """A day is named after the date that holds most of it: from 23:00 on Sunday it is Monday."""

    def __init__(self, zone: ZoneInfo, day_starts: time) -> None:
        self.zone = zone
        self.day_starts = day_starts
        self._lead = DAY if day_starts >= time(12) else timedelta()

    def start(self, day: date) -> datetime:
        return local(self.zone, day - self._lead, self.day_starts)

    def end(self, day: date) -> datetime:
        return self.start(day + DAY)

    def day_of(self, at: datetime) -> date:
        # Compared as instants, so that the day never steps back in the hour that a clock change repeats.
        day = at.astimezone(self.zone).date() + self._lead
        return day if at >= self.start(day) else day - DAY

    def at(self, day: date, clock: time) -> datetime:
        """When the wall clock shows this time during the business day."""
        opening = day - self._lead
        return local(self.zone, opening if clock >= self.day_starts else opening + DAY, clock)

    def window(self, hours: Hours, now: datetime) -> tuple[datetime, datetime]:
        """The opening and closing of the window that holds `now`, or else of the next one."""
        on = now.astimezone(self.zone).date() - DAY
        while True:
            closes = local(self.zone, on if hours.closes > hours.opens else on + DAY, hours.closes)
            if on.weekday() in hours.days and closes > now:
                return local(self.zone, on, hours.opens), closes
            on += DAY

    def last_fire(self, schedule: Schedule, now: datetime) -> datetime | None:
        if schedule.end:
            now = min(now, local(self.zone, schedule.end + DAY, time()) - SECOND)
        fire = _fire_before(schedule.cron, self.zone, now.replace(second=1, microsecond=0))
        if fire and schedule.start and fire < local(self.zone, schedule.start, time()):
            return None
        return fire

    def next_fire(self, schedule: Schedule, now: datetime) -> datetime | None:
        if schedule.start:
            now = max(now, local(self.zone, schedule.start, time()) - SECOND)
        fire = _fire_after(schedule.cron, self.zone, now.replace(second=1, microsecond=0))
        if fire and schedule.end and fire >= local(self.zone, schedule.end + DAY, time()):
            return None
        return fire


def _fires_after(cron: str, zone: ZoneInfo, at: datetime) -> Iterator[datetime]:
    # In a repeated hour the library goes by the wall clock, and can answer with a time before `at`.
    fires = (fire.astimezone(UTC) for fire in CronSim(cron, at.astimezone(zone)))
    return (fire for fire in fires if fire > at)


@lru_cache(maxsize=1024)
def _fire_after(cron: str, zone: ZoneInfo, at: datetime) -> datetime | None:
    return next(_fires_after(cron, zone, at), None)


@lru_cache(maxsize=1024)
def _fire_before(cron: str, zone: ZoneInfo, at: datetime) -> datetime | None:
    # Around a clock change the library's two directions disagree, so there only going forwards counts.
    backwards = CronSim(cron, at.astimezone(zone), reverse=True)
    for near in chain([at], (fire.astimezone(UTC) for fire in backwards)):
        if (near - _CHANGE).astimezone(zone).utcoffset() != (near + _CHANGE).astimezone(zone).utcoffset():
            if past := list(takewhile(lambda fire: fire < at, _fires_after(cron, zone, near - _CHANGE))):
                return past[-1]
        elif near < at:
            return near
    return None


def is_expected(job: JobRules, day: date) -> bool:
    return day.weekday() in job.days and day not in job.holidays


def last_expected(job: JobRules, day: date) -> date:
    """The latest day, up to this one, on which the job is meant to run."""
    while not is_expected(job, day):
        day -= DAY
    return day
