"""Times, durations and lists as people read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

_NEAR = timedelta(hours=12)


@dataclass(frozen=True, slots=True)
class TimeFormat:
    zone: ZoneInfo
    now: datetime

    def time(self, at: datetime) -> str:
        """`03:12` when it is near, `1 March 03:12` this year, `12 September 2025 01:20` otherwise."""
        there, here = at.astimezone(self.zone), self.now.astimezone(self.zone)
        if there.date() == here.date() or abs(at - self.now) < _NEAR:
            return f"{there:%H:%M}"
        year = "" if there.year == here.year else f" {there.year}"
        return f"{there.day} {there:%B}{year} {there:%H:%M}"

    def at(self, at: datetime) -> str:
        said = self.time(at)
        return f"on {said}" if " " in said else f"at {said}"

    def in_both(self, at: datetime, zone: ZoneInfo) -> str:
        """A time that the plan gives in `zone`: `06:00 Asia/Singapore (23:00 Europe/Copenhagen)`."""
        if zone.key == self.zone.key:
            return self.time(at)
        return f"{TimeFormat(zone, self.now).time(at)} {zone.key} ({self.time(at)} {self.zone.key})"


def length(duration: timedelta) -> str:
    seconds = round(duration.total_seconds())
    if seconds < 90:
        return f"{seconds} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min".removeprefix("0 h ").removesuffix(" 0 min")


def listing(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(text: str) -> str:
    text = text.strip()
    return text if not text or text[-1] in ".!?" else f"{text}."


def printable(text: str) -> str:
    """The text with a space for each line break or control character, so that it stays on one line."""
    return "".join(c if c.isprintable() else " " for c in text)


def percent(share: float) -> str:
    """Only a whole share reads as 100%."""
    return f"{min(share, 0.999):.1%}".replace(".0%", "%") if share < 1 else "100%"
