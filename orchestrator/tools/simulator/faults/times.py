"""The checker's own reading of a plan's durations, weekdays, windows and schedules."""

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from orchestrator.tools.simulator.faults.evidence import Document

DAY = timedelta(days=1)
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def duration(text: str) -> timedelta:
    """Such as `1h30m`."""
    parts = re.findall(r"([\d.]+)([dhms])", text)
    return timedelta(seconds=sum(float(count) * _SECONDS[unit] for count, unit in parts))


def is_among(days: str, day: date) -> bool:
    """`days` is such as `mon-fri` or `mon,sat`."""
    spans = [[_WEEKDAYS.index(word) for word in part.split("-")] for part in days.split(",")]
    return any(span[0] <= day.weekday() <= span[-1] for span in spans)


def is_inside(window: str, here: datetime) -> bool:
    """A window that passes midnight belongs to the weekday on which it opens."""
    days, _, hours = window.rpartition(" ")
    opens, closes = map(time.fromisoformat, hours.split("-"))
    opened_on = here.date() if opens <= here.time() else here.date() - DAY
    inside = (opens <= here.time()) + (here.time() < closes) >= 1 + (opens < closes)
    return inside and is_among(days or "mon-sun", opened_on)


def time_on(day: date, clock: time, day_starts: time, zone: ZoneInfo) -> datetime:
    """When the wall clock shows a time during a business day, which is named after most of its hours."""
    opening = day - DAY if day_starts >= time(12) else day
    return datetime.combine(opening if clock >= day_starts else opening + DAY, clock, zone).astimezone(UTC)


def day_of(at: datetime, day_starts: time, zone: ZoneInfo) -> date:
    day = at.astimezone(zone).date() + DAY
    while at < time_on(day, day_starts, day_starts, zone):
        day -= DAY
    return day


def last_working_day(job: Document, day: date) -> date:
    """The latest day, up to this one, on which a job is meant to run."""
    while not is_among(job.get("days", "mon-sun"), day) or day.isoformat() in job.get("holidays", ()):
        day -= DAY
    return day


def fires_between(cron: str, after: datetime, before: datetime, zone: ZoneInfo) -> bool:
    fires = (fire.astimezone(UTC) for fire in CronSim(cron, after.astimezone(zone)))
    first = next((fire for fire in fires if fire > after), None)
    return first is not None and first <= before
