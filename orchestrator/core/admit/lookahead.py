"""Improve an order by playing the queue forward over usual durations. Whole seconds, so ties are exact."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

Pools = tuple[str, ...]

# These bound the work of one decision. A longer queue keeps its order until it has shrunk.
QUEUE_MAX = 60
_POOL_SETS_MAX = 6
_MOVES = 3
_TRIED_AT_EACH_END = 6
# A smaller gain is within what durations vary by. Chasing it would only make the night harder to forecast.
_GAIN_SECONDS_MIN = 600


class Waiting(NamedTuple):
    key: str
    pools: Pools
    seconds: int
    behind: int  # Seconds of work that can only follow it.
    peers: Hashable | None  # Neighbours with the same value may change places. With None, it stays put.


class Running(NamedTuple):
    seconds_left: int
    pools: Pools


def is_short(queue: Collection[Pools]) -> bool:
    return len(queue) <= QUEUE_MAX and len(set(queue)) <= _POOL_SETS_MAX


def improved(queue: list[Waiting], running: Sequence[Running], limits: Mapping[str, int]) -> list[Waiting]:
    """Among the peers whose turn it is, move to the front the one that lowers `cost` most, a few times."""
    free = dict(limits)
    for run in running:
        for pool in run.pools:
            free[pool] -= 1
    movable = (one for one in queue if one.pools and one.peers is not None)
    turn = next((one.peers for one in movable if _fits(one.pools, free)), None)
    places = [place for place, one in enumerate(queue) if one.peers == turn and one.pools]
    if turn is None or len(places) < 2:
        return queue
    front, tried = places[0], sorted({*places[1:_TRIED_AT_EACH_END], *places[1:][-_TRIED_AT_EACH_END:]})
    least = cost(queue, running, free)
    for _ in range(_MOVES):
        before, least = queue, least - _GAIN_SECONDS_MIN
        for place in tried:
            trial = list(before)
            trial.insert(front, trial.pop(place))
            if (its_cost := cost(trial, running, free)) < least:
                queue, least = trial, its_cost
        if queue is before:
            break
    return queue


def cost(queue: Sequence[Waiting], running: Iterable[Running], free: Mapping[str, int]) -> int:
    """The sum of the waits, plus the time to the last end, if each free place goes to the first that fits."""
    free, ends = dict(free), list[tuple[int, Pools]](running)
    heapify(ends)
    lines: dict[Pools, list[int]] = defaultdict(list)
    for place in reversed(range(len(queue))):
        lines[queue[place].pools].append(place)
    now, waits, last = 0, 0, max(ends, default=(0, ()))[0]
    while lines:
        if heads := [line[-1] for pools, line in lines.items() if _fits(pools, free)]:
            _, pools, seconds, behind, _ = queue[min(heads)]
            lines[pools].pop()
            if not lines[pools]:
                del lines[pools]
            for pool in pools:
                free[pool] -= 1
            waits, last = waits + now, max(last, now + seconds + behind)
            heappush(ends, (now + seconds, pools))
        elif ends:
            now = ends[0][0]
            while ends and ends[0][0] == now:
                for pool in heappop(ends)[1]:
                    free[pool] += 1
        else:
            break  # The rest wait for a pool whose limit is 0 at this hour.
    return waits + last


def _fits(pools: Pools, free: Mapping[str, int]) -> bool:
    return not pools or min(map(free.__getitem__, pools)) > 0
