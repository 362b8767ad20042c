"""Whether a target's weights can ever fit the limits of its pools."""

from collections.abc import Mapping

from orchestrator.core.formatting import listing
from orchestrator.core.plan.notation import Hours
from orchestrator.core.plan.types import Pool

# A set of the week's minutes is an integer with a bit for each, from Monday 00:00.
_DAY = 24 * 60
_WEEK = 7 * _DAY
_ALL_WEEK = (1 << _WEEK) - 1


class Room:
    """When each pool has room for a weight. Many targets ask the same, so the answers are kept."""

    def __init__(self, pools: Mapping[str, Pool]) -> None:
        self._pools = pools
        self._known: dict[tuple[str, int], int] = {}

    def why_never(self, weights: Mapping[str, int]) -> tuple[str, str] | None:
        """The pool to blame and the problem, if these weights, by pool name, never fit all at once."""
        together = _ALL_WEEK
        for name, weight in weights.items():
            pool = self._pools[name]
            if (name, weight) not in self._known:
                self._known[name, weight] = _minutes_with_room(pool, weight)
            together &= self._known[name, weight]
            if self._known[name, weight]:
                continue
            most = max([pool.highest_limit, *pool.limit_during.values()])
            if weight > most:
                return name, f'{weight} can never fit: the pool "{name}" allows at most {most}'
            return name, f'{weight} can never fit: at every hour a window holds the pool "{name}" below that'
        if together:
            return None
        names = [name for name, weight in weights.items() if self._known[name, weight] != _ALL_WEEK]
        quoted = listing([f'"{name}"' for name in names])
        return names[0], f"can never fit: the pools {quoted} never have room for it at the same hour"


def _minutes_with_room(pool: Pool, weight: int) -> int:
    """A window on dates or on days of the month may fall on any weekday, and may as well not."""
    room, too_low = _ALL_WEEK if weight <= pool.highest_limit else 0, 0
    for hours, limit in pool.limit_during.items():
        weekdays = hours.days.weekdays
        if limit < weight:
            too_low |= _minutes(hours, weekdays)
        else:
            room |= _minutes(hours, frozenset(range(7)) if hours.days.dates or hours.days.rules else weekdays)
    return room & ~too_low


def _minutes(hours: Hours, weekdays: frozenset[int]) -> int:
    opens, length = hours.opens.hour * 60 + hours.opens.minute, int(hours.length.total_seconds()) // 60
    on_monday = ((1 << length) - 1) << opens
    minutes = sum(on_monday << day * _DAY for day in weekdays)
    return (minutes | minutes >> _WEEK) & _ALL_WEEK  # Sunday's window may end on Monday.
