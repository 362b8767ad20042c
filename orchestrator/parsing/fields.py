"""Typed reads from a JSON object, forgiving about spelling and exact about where a value is wrong."""

import re
from datetime import UTC, date, datetime
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from orchestrator.errors import TooLargeError, UserError
from orchestrator.parsing.limits import TEXT_LENGTH_MAX
from orchestrator.parsing.text import quoted

_SEPARATORS = re.compile(r"[\s_-]+")
_ISO_TIME = re.compile(r"\d{4}-?\d\d-?\d\d[T ]\d\d:?\d\d")
_EPOCH = re.compile(r"(\d{10}(?:\.\d+)?)|(\d{13})|/DATE\((\d{13})(?:[+-]\d{4})?\)/")
_YEARS = range(1971, 3000)


def plain(word: str) -> str:
    """The form in which keys and status words are compared: `runId`, `Run ID` and `run_id` are one."""
    return _SEPARATORS.sub("", word).lower()


@lru_cache(maxsize=256)  # A list of events repeats the same extra keys in each.
def closest(written: str, spellings: tuple[str, ...]) -> str | None:
    """The key that `written` may be a slip for."""
    close = get_close_matches(written, spellings, n=1, cutoff=0.8)
    swapped = (spelling for spelling in spellings if sorted(spelling) == sorted(written))
    return close[0] if close else next(swapped, None)


def is_absent(value: object) -> bool:
    """Templates fill in an empty string where they have no value."""
    return value is None or (isinstance(value, str) and not value.strip())


def as_text(value: object, place: str, length_max: int = TEXT_LENGTH_MAX) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise UserError(f"`{place}` must be text or a whole number, not {quoted(value)}")
    text = str(value).strip()
    if len(text) > length_max:
        raise TooLargeError(f"`{place}` holds at most {length_max} characters, not {len(text)}")
    if re.search("[\x00\ud800-\udfff]", text):
        raise UserError(f"`{place}` holds a character that is not text: {quoted(text)}")
    return text


def _dashed(text: str) -> str:
    """With the year first, slashes leave no doubt about day and month."""
    return re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text)


def as_time(value: object, place: str) -> datetime | None:
    text = re.sub(r" ?(UTC|GMT)$", "Z", _dashed(str(value).strip().upper()[:64]))
    if text.startswith("0001-01-01"):  # What .NET writes for a time that was never set.
        return None
    if epoch := _EPOCH.fullmatch(text):
        seconds = float(epoch[1]) if epoch[1] else int(epoch[2] or epoch[3]) / 1000
        return datetime.fromtimestamp(seconds, UTC)
    try:
        moment = datetime.fromisoformat(re.sub(r" (?=[+-]\d\d)", "", text)) if _ISO_TIME.match(text) else None
    except ValueError:
        moment = None
    if moment is None or moment.year not in _YEARS:
        raise UserError(f"`{place}`: {quoted(value)} is not a time; write it as 2026-03-02T03:42:10+01:00")
    return moment


class Fields:
    """One JSON object. `path` is how errors name it."""

    def __init__(self, value: object, path: str = "") -> None:
        if not isinstance(value, dict):
            raise UserError(f"`{path}` must be an object, not {quoted(value)}")
        self.raw: dict[str, Any] = value
        self._path = path
        self._values = {plain(key): item for key, item in value.items() if not is_absent(item)}

    def place(self, key: str) -> str:
        return f"{self._path}.{key}" if self._path else key

    def get(self, key: str) -> Any:
        return self._values.get(plain(key))

    def __contains__(self, key: str) -> bool:
        return plain(key) in self._values

    def child(self, key: str) -> "Fields":
        return Fields(self._values.get(plain(key), {}), self.place(key))

    def text(self, key: str, length_max: int = TEXT_LENGTH_MAX) -> str | None:
        return as_text(self.get(key), self.place(key), length_max) if key in self else None

    def required(self, key: str, length_max: int = TEXT_LENGTH_MAX) -> str:
        text = self.text(key, length_max)
        if text is None:
            raise UserError(f"`{self.place(key)}` is missing")
        return text

    def time(self, key: str) -> datetime | None:
        return as_time(self.get(key), self.place(key)) if key in self else None

    def utc_time(self, key: str) -> datetime | None:
        """A time that a service wrote: without an offset it is UTC, not the plan's zone."""
        moment = self.time(key)
        return moment.replace(tzinfo=UTC) if moment and moment.tzinfo is None else moment

    def day(self, key: str) -> date | None:
        if key not in self:
            return None
        try:
            day = datetime.fromisoformat(_dashed(self.required(key))).date()
        except ValueError:
            day = None
        if day is None or day.year not in _YEARS:
            raise UserError(
                f"`{self.place(key)}`: {quoted(self.get(key))} is not a date; write it as 2026-03-02"
            )
        return day
