"""Dates as local tools write them. Whether the day or the month comes first is read from the whole column."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from orchestrator.errors import UserError
from orchestrator.parsing.sheets import Row, header_key

DateOrder = Literal["dmy", "mdy"]
DATE_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy")

# How each month begins in English, Spanish, French, German, Italian, Portuguese and Dutch.
_MONTHS = (
    ("jan", "ene", "gen"),
    ("feb", "fev"),
    ("mar", "mrz", "maa", "mrt"),
    ("apr", "abr", "avr"),
    ("may", "mai", "mag", "mei"),
    ("jun", "juin", "giu"),
    ("jul", "juil", "lug"),
    ("aug", "ago", "aou"),
    ("sep", "set"),
    ("oct", "okt", "ott", "out"),
    ("nov",),
    ("dec", "dic", "dez"),
)
_CLOCK = re.compile(
    r"(?:,?\s{1,3}|T)(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,:](\d{1,9}))?)?"
    r"\s?(?:([ap])\.?\s?m\.?)?\s?(Z|UTC|[+-]\d\d:?\d\d)?$",
    re.IGNORECASE,
)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|((?:19|20)\d\d)(\d\d)(\d\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_WORD = r"(?P<month>[^\W\d]{3,})\.?"
_DAY_THEN_WORD = re.compile(rf"(?P<day>\d\d?)\.?[-/ ]+(?:de )?{_WORD}[-/, ]+(?:de )?(?P<year>\d{{4}}|\d\d)")
_WORD_THEN_DAY = re.compile(rf"{_WORD} +(?P<day>\d\d?),? +(?P<year>\d{{4}})")
_SERIAL = re.compile(r"[3-7]\d{4}(?:[.,]\d+)?")  # Excel's count of days, from 1982 to 2119.
_SERIAL_ZERO = datetime(1899, 12, 30)
_MINUTES_ONLY = re.compile(r"\d\d:\d\d[.,]\d")


class AmbiguousDateError(UserError):
    """Nothing in the column shows whether the day or the month comes first."""


@dataclass(frozen=True, slots=True)
class DateReader:
    order: DateOrder

    def __call__(self, row: Row, column: str) -> datetime | None:
        """None for a blank. The result has a zone only if the text has an offset."""
        text = row[column]
        if not text:
            return None
        try:
            return parse_date(text, self.order)
        except ValueError:
            raise row.error(column, _not_a_date(text, self.order)) from None

    def reads(self, text: str) -> bool:
        try:
            parse_date(text, self.order)
        except ValueError:
            return False
        return True


def date_reader(rows: Iterable[Row], *columns: str, order: DateOrder | None = None) -> DateReader:
    """A reader for columns that share one spelling. `order` is the user's `--date-order`."""
    if order:
        return DateReader(order)
    proof: dict[DateOrder, tuple[Row, str]] = {}
    doubt: tuple[Row, str] | None = None
    for row in rows:
        for column in columns:
            if not (match := _YEAR_LAST.match(row[column])):
                continue
            first, second = int(match[1]), int(match[3])
            if second > 12 >= first:
                proof.setdefault("mdy", (row, column))
            elif first > 12 >= second or match[2] == ".":  # No locale writes month.day.year.
                proof.setdefault("dmy", (row, column))
            elif first != second:
                doubt = doubt or (row, column)
    if len(proof) > 1:
        (row, column), (other, its_column) = proof["mdy"], proof["dmy"]
        raise row.error(
            column,
            f"{row[column]!r} has the month first, but {other[its_column]!r} on line {other.line} has the "
            "day first; export the table again with dates such as 2026-03-31",
        )
    if doubt and not proof:
        row, column = doubt
        problem = (
            f"{row[column]!r} could have the day or the month first, and no other row settles it; "
            "pass --date-order dmy or --date-order mdy"
        )
        raise AmbiguousDateError(str(row.error(column, problem)))
    return DateReader(next(iter(proof), "dmy"))


def parse_date(text: str, order: DateOrder) -> datetime:
    """Raise ValueError unless the text is a date, with or without a time."""
    if len(text) > 60:
        raise ValueError(text)
    if _SERIAL.fullmatch(text):
        return _SERIAL_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    clock = _CLOCK.search(text)
    year, month, day = _date_parts(text[: clock.start()].strip() if clock else text, order)
    year += 2000 if year < 100 else 0
    if not 1900 <= year < 9999:
        raise ValueError(text)
    if not clock:
        return datetime(year, month, day)
    hour, minute, second, fraction, half, offset = clock.groups("")
    hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
    zone = datetime.strptime(offset.upper().replace("UTC", "Z"), "%z").tzinfo if offset else None
    return datetime(year, month, day, hours, int(minute), int(second or 0), int(f"{fraction:0<6.6}"), zone)


def _date_parts(text: str, order: DateOrder) -> tuple[int, int, int]:
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day = (int(part) for part in match.groups() if part)
        return year, month, day
    if match := _YEAR_LAST.fullmatch(text):
        first, second, year = int(match[1]), int(match[3]), int(match[4])
        return (year, second, first) if order == "dmy" else (year, first, second)
    if match := _DAY_THEN_WORD.fullmatch(text) or _WORD_THEN_DAY.fullmatch(text):
        for month, starts in enumerate(_MONTHS, 1):
            if header_key(match["month"]).startswith(starts):
                return int(match["year"]), month, int(match["day"])
    raise ValueError(text)


def _not_a_date(text: str, order: DateOrder) -> str:
    if _MINUTES_ONLY.fullmatch(text):
        return f"{text!r} has lost its date, as when Excel saves a SQL Server export; export the table again"
    if _YEAR_LAST.match(text):
        return f"{text!r} is not a date with the {'day' if order == 'dmy' else 'month'} first"
    return f"{text[:80]!r} is not a date; write it as 2026-03-31 04:30:00"
