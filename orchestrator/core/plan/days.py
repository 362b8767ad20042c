"""Sets of days: weekdays, dates, and rules such as "working day 3". A named calendar is one of these."""

import re
from calendar import monthrange
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple

from orchestrator.core.plan.names import key_of, near_miss

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY = timedelta(days=1)
DATES_MAX = 5000
_SEARCHED_DAYS = 1500  # Any rule that can hold at all does so within four years.
_REAL_YEARS = range(1971, 3000)  # People write 9999-12-31 for "never", and a day cannot be added to that.
_ORDINALS = {"first": 1, "second": 2, "third": 3, "fourth": 4, "fifth": 5, "last": -1}
_RULE = re.compile(r"(?:(\d{1,3})(?:st|nd|rd|th) |([a-z]+) )??((?:working|business) )?day(?: (-?\d{1,3}))?")
_DATE = re.compile(r"\d{4}-?\d\d-?\d\d(?:[t ]00:00.*)?")  # Python would also take a week for its Monday.
_RANGE = re.compile(r"\s+to\s+|\s*\.\.\s*")


class MonthDay(NamedTuple):
    """The nth day of each month, or with a negative n the nth from its end. 0 is every working day."""

    number: int
    working: bool

    def __str__(self) -> str:
        word = "working day" if self.working else "day"
        return {0: "working days", -1: f"last {word}"}.get(self.number, f"{word} {self.number}")


@dataclass(frozen=True, slots=True)
class DaySet:
    weekdays: frozenset[int] = frozenset()
    dates: frozenset[date] = frozenset()
    rules: frozenset[MonthDay] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.weekdays or self.dates or self.rules)

    def __or__(self, other: "DaySet") -> "DaySet":
        return DaySet(self.weekdays | other.weekdays, self.dates | other.dates, self.rules | other.rules)

    def __str__(self) -> str:
        return ",".join(self.terms())

    def terms(self) -> list[str]:
        weekdays = (WEEKDAYS[day] for day in sorted(self.weekdays))
        return [*weekdays, *map(str, sorted(self.rules)), *map(str, sorted(self.dates))]

    @property
    def ends_on(self) -> date | None:
        """The last date of a set that is only a list of dates."""
        return None if self.weekdays or self.rules else max(self.dates, default=None)

    def includes(self, day: date, holidays: "DaySet | None" = None) -> bool:
        """Working days are Monday to Friday, less `holidays`."""
        if day.weekday() in self.weekdays or day in self.dates:
            return True
        return any(day in _days_of(rule, day.year, day.month, holidays or None) for rule in self.rules)


NO_DAYS = DaySet()
EVERY_DAY = DaySet(frozenset(range(7)))


@lru_cache(maxsize=1024)
def _days_of(rule: MonthDay, year: int, month: int, holidays: DaySet | None) -> list[date]:
    days = [date(year, month, number + 1) for number in range(monthrange(year, month)[1])]
    if rule.working:
        days = [day for day in days if day.weekday() < 5 and not (holidays and holidays.includes(day))]
    return (
        days[rule.number - (rule.number > 0) :][:1]
        if 0 < abs(rule.number) <= len(days)
        else days * (not rule.number)
    )


@lru_cache(maxsize=4096)
def nearest(
    days: DaySet, day: date, step: int, holidays: DaySet, *, skip_holidays: bool = False
) -> date | None:
    """The first day of the set from `day` on, or with a `step` of -1 the last one up to it."""
    candidates: Iterable[date] = (day + step * DAY * count for count in range(_SEARCHED_DAYS))
    if days.ends_on:
        dates = sorted((one for one in days.dates if one.year in _REAL_YEARS), reverse=step < 0)
        candidates = (one for one in dates if (one - day).days * step >= 0)
    wanted = (one for one in candidates if not (skip_holidays and holidays.includes(one)))
    return next((one for one in wanted if days.includes(one, holidays)), None)


def parse_days(value: object, calendars: Mapping[str, DaySet] | None = None) -> DaySet:
    """`calendars` are the plan's named ones, by their keys."""
    if isinstance(value, DaySet):
        return value
    calendars = calendars or {}
    weekdays, dates, rules = set[int](), set[date](), set[MonthDay]()
    for entry in value if isinstance(value, list | tuple) else [value]:
        text = str(entry)
        for term in [text] if key_of(text) in calendars else text.split(","):
            found = calendars.get(key_of(term)) or _term(term, calendars)
            weekdays |= found.weekdays
            dates |= found.dates
            rules |= found.rules
            if len(dates) > DATES_MAX:
                raise ValueError(f"it holds more than the limit of {DATES_MAX:,} dates")
    return DaySet(frozenset(weekdays), frozenset(dates), frozenset(rules))


def _term(written: str, calendars: Mapping[str, DaySet]) -> DaySet:
    text = " ".join(written.lower().split()).removeprefix("the ").removesuffix(" of the month")
    if text == "daily":
        return EVERY_DAY
    if text in ("working days", "business days"):
        return DaySet(rules=frozenset([MonthDay(0, working=True)]))
    if rule := _rule(text):
        return DaySet(rules=frozenset([rule]))
    if text[:1].isdigit():
        return DaySet(dates=_dates(text))
    first, dash, last = text.partition("-")
    start, end = _weekday(first), _weekday(last if dash else first)
    if start is None or end is None:
        guess = near_miss(text, calendars)
        hint = f"did you mean {guess!r}?" if guess else 'write mon-fri, 2027-01-29 or "last working day"'
        raise ValueError(f"{written.strip()[:80]!r} is not a weekday, a date, a rule or a calendar; {hint}")
    return DaySet(frozenset((start + step) % 7 for step in range((end - start) % 7 + 1)))


def _weekday(word: str) -> int | None:
    word = word.strip()
    return next((n for n, name in enumerate(_DAY_NAMES) if len(word) >= 3 and name.startswith(word)), None)


def _rule(text: str) -> MonthDay | None:
    match = _RULE.fullmatch(text)
    if not match or bool(match[1] or match[2]) == bool(match[4]) or (match[2] and match[2] not in _ORDINALS):
        return None
    number, most = _ORDINALS.get(match[2]) or int(match[1] or match[4]), 23 if match[3] else 31
    if not 0 < abs(number) <= most:
        raise ValueError(f"no month has a {text!r}; count from 1 to {most}, or back from -1")
    return MonthDay(number, working=bool(match[3]))


def _dates(text: str) -> frozenset[date]:
    first, *others = map(_date, _RANGE.split(text, maxsplit=1))
    count = ((others[0] if others else first) - first).days + 1
    if not 0 < count <= DATES_MAX:
        raise ValueError(f"{text[:80]!r} must end after it begins, and hold at most {DATES_MAX:,} dates")
    return frozenset(first + DAY * number for number in range(count))


def _date(text: str) -> date:
    """Only the ISO order is read, since 01/02/2027 could be either of two dates."""
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        moment = None
    if moment is None or moment.time() != time() or not _DATE.fullmatch(text):
        raise ValueError(f"takes a date such as 2026-12-25, not {text[:80]!r}")
    return moment.date()
