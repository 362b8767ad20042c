"""How durations, times of day, days, windows and zones are written in a plan."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, PlainSerializer, PlainValidator, ValidationInfo, WithJsonSchema

from orchestrator.core.plan.days import DAY, EVERY_DAY, DaySet, parse_days
from orchestrator.core.plan.names import key_of

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,9}(?:\.\d+)?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
_WINDOW = re.compile(r"(?<![\d:])(\d{1,2}:[\d:]{2,5})\s{0,9}-\s{0,9}(\d{1,2}:[\d:]{2,5})$")
_DURATION_MAX = timedelta(days=3660)


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    text = str(value).strip().lower()
    if text == "0":
        return timedelta()
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{value!r} is not a duration; write it as 90s, 5m, 4h, 2d or 1h30m")
    seconds = sum(float(n) * _UNITS[unit[0]] for n, unit in re.findall(_PART, text))
    if seconds > _DURATION_MAX.total_seconds():
        raise ValueError(f"{value!r} is longer than ten years")
    return timedelta(seconds=seconds)


def _above_zero(value: timedelta) -> timedelta:
    if not value:
        raise ValueError('it cannot be 0, which would mean "at once"; for no limit to speak of, write 3650d')
    return value


def spell_duration(value: timedelta) -> str:
    left, parts = value.total_seconds(), []
    for unit, size in _UNITS.items():
        count, left = (round(left, 3), 0) if size == 1 else divmod(left, size)
        if count:
            parts.append(f"{count:g}{unit}")
    return "".join(parts) or "0s"


def parse_time(value: object) -> time:
    if isinstance(value, time):
        return value
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", str(value).strip())
    if not match:
        raise ValueError(f'{value!r} is not a time of day; write it as "04:30"')
    return time(int(match[1]), int(match[2]), int(match[3] or 0))


def spell_time(value: time) -> str:
    return value.isoformat("seconds" if value.second else "minutes")


def calendars_of(info: ValidationInfo) -> Mapping[str, DaySet]:
    """The plan's named calendars. A stored plan has their days in place of their names."""
    found: Mapping[str, DaySet] = (info.context or {}).get("calendars", {})
    return found


def _holidays(value: object, info: ValidationInfo) -> DaySet:
    return parse_days(value, calendars_of(info))


def _days(value: object, info: ValidationInfo) -> DaySet:
    if days := parse_days(value, calendars_of(info)):
        return days
    raise ValueError("needs at least one day")


@dataclass(frozen=True, slots=True)
class Hours:
    """A stretch of local time on some days. One that passes midnight belongs to the day it opens."""

    opens: time
    closes: time
    days: DaySet = EVERY_DAY

    @property
    def length(self) -> timedelta:
        opens, closes = (datetime.combine(date.min, at) for at in (self.opens, self.closes))
        return (closes - opens) % DAY or DAY

    def __str__(self) -> str:
        days = "" if self.days == EVERY_DAY else f"{self.days} "
        return f"{days}{spell_time(self.opens)}-{spell_time(self.closes)}"


def _hours(value: object, info: ValidationInfo) -> Hours:
    if isinstance(value, Hours):
        return value
    match = _WINDOW.search(text := str(value).strip())
    if not match:
        raise ValueError(f'{value!r} is not a window; write it as "08:00-18:00" or "mon-fri 08:00-18:00"')
    days = text[: match.start()].strip()
    closes = time() if match[2] == "24:00" else parse_time(match[2])
    return Hours(parse_time(match[1]), closes, _days(days, info) if days else EVERY_DAY)


def _hours_or_days(value: object, info: ValidationInfo) -> Hours | DaySet:
    text = str(value).strip()
    is_window = _WINDOW.search(text) or re.search(r":\d|(?<![\d-])\d\d?\s*-\s*\d\d?$", text)
    return _hours(value, info) if is_window and key_of(text) not in calendars_of(info) else _days(value, info)


def zone_named(name: str) -> str:
    """The IANA name of a zone, which may be given by its Windows name."""
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        from tzlocal.windows_tz import win_tz  # Only a plan with a Windows name loads it.

        if found := next((zone for known, zone in win_tz.items() if key_of(known) == key_of(name)), None):
            return found
    raise ValueError(f"{name[:80]!r} is not a time zone; use an IANA name such as Europe/Madrid")


def _text(*examples: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "examples": list(examples)})


Duration = Annotated[
    timedelta, PlainValidator(parse_duration), PlainSerializer(spell_duration), _text("90s", "5m", "4h")
]
PositiveDuration = Annotated[Duration, AfterValidator(_above_zero)]
TimeOfDay = Annotated[time, PlainValidator(parse_time), PlainSerializer(spell_time), _text("04:30")]
_DAYS_SCHEMA = WithJsonSchema(
    {"type": ["string", "array"], "items": {"type": "string"}, "examples": ["mon-fri", "last working day"]}
)
Days = Annotated[DaySet, PlainValidator(_days), PlainSerializer(str), _DAYS_SCHEMA]
Holidays = Annotated[DaySet, PlainValidator(_holidays), PlainSerializer(DaySet.terms), _DAYS_SCHEMA]
Window = Annotated[Hours, PlainValidator(_hours), PlainSerializer(str), _text("mon-fri 08:00-18:00")]
# Days with no hours are whole business days.
Blackout = Annotated[
    Hours | DaySet, PlainValidator(_hours_or_days), PlainSerializer(str), _text("08:00-18:00", "2026-12-31")
]
Zone = Annotated[str, AfterValidator(zone_named)]
