"""How durations, times of day, weekdays and windows are written in a plan."""

import re
from dataclasses import dataclass
from datetime import time, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, PlainSerializer, PlainValidator, WithJsonSchema

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
EVERY_DAY = frozenset(range(7))
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,9}(?:\.\d+)?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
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


def _weekday(word: str) -> int:
    word = word.strip().lower()
    for number, name in enumerate(_DAY_NAMES):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise ValueError(f"{word!r} is not a weekday; write days as mon-fri or mon,wed,sat")


def parse_days(value: Any) -> frozenset[int]:
    if isinstance(value, frozenset):
        return value
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if text.strip().lower() == "daily":
        return EVERY_DAY
    days: set[int] = set()
    for part in text.split(","):
        first, _, last = part.partition("-")
        start, end = _weekday(first), _weekday(last or first)
        days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return frozenset(days)


def spell_days(days: frozenset[int]) -> str:
    return ",".join(WEEKDAYS[day] for day in sorted(days))


@dataclass(frozen=True, slots=True)
class Hours:
    """A stretch of local time on some weekdays. One that passes midnight belongs to the day it opens."""

    opens: time
    closes: time
    days: frozenset[int] = EVERY_DAY

    def __str__(self) -> str:
        days = "" if self.days == EVERY_DAY else f"{spell_days(self.days)} "
        return f"{days}{spell_time(self.opens)}-{spell_time(self.closes)}"


def parse_hours(value: object) -> Hours:
    if isinstance(value, Hours):
        return value
    match = re.fullmatch(r"([^\d]*)([\d:]+)\s*-\s*([\d:]+)", str(value).strip())
    if not match:
        raise ValueError(f'{value!r} is not a window; write it as "08:00-18:00" or "mon-fri 08:00-18:00"')
    closes = time() if match[3] == "24:00" else parse_time(match[3])
    return Hours(parse_time(match[2]), closes, parse_days(match[1]) if match[1] else EVERY_DAY)


def _text(*examples: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "examples": list(examples)})


Duration = Annotated[
    timedelta, PlainValidator(parse_duration), PlainSerializer(spell_duration), _text("90s", "5m", "4h")
]
PositiveDuration = Annotated[Duration, AfterValidator(_above_zero)]
TimeOfDay = Annotated[time, PlainValidator(parse_time), PlainSerializer(spell_time), _text("04:30")]
Days = Annotated[
    frozenset[int],
    PlainValidator(parse_days),
    PlainSerializer(spell_days),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}, "examples": ["mon-fri"]}),
]
Window = Annotated[Hours, PlainValidator(parse_hours), PlainSerializer(str), _text("mon-fri 08:00-18:00")]
