"""Keep to the number of calls that a service allows in a minute.

Starts have a share that polls never touch. It is counted from the stored state, so all instances share it.
The timer's questions have the rest, and only one instance ticks at a time.
"""

from collections import defaultdict, deque
from datetime import datetime, timedelta
from math import ceil

from orchestrator.core.assess.verdict import Snapshot
from orchestrator.core.state import RunStatus
from orchestrator.services.kinds import calls_a_minute

MINUTE = timedelta(minutes=1)
_STARTS_SHARE = 0.6
_CALLS_PER_START = 3  # The request, and a read of the history by each of two workers.


def starts_a_minute(service: str) -> int | None:
    limit = calls_a_minute(service)
    return None if limit is None else round(limit * _STARTS_SHARE) // _CALLS_PER_START


def has_room_to_start(snapshot: Snapshot, service: str) -> bool:
    limit = starts_a_minute(service)
    if limit is None:
        return True
    recent = 0
    for key, state in snapshot.state.targets.items():
        run, node = state.active, snapshot.graph.nodes.get(key)
        at = run.since if run and run.status is RunStatus.STARTING else state.started_at
        if at and abs(snapshot.now - at) < MINUTE and node and not node.is_twin:
            recent += node.target.address.service == service
    return recent < limit


class PollBudget:
    def __init__(self, tick: timedelta) -> None:
        self._tick = tick
        self._spent: dict[str, deque[datetime]] = defaultdict(deque)

    def take(self, service: str, now: datetime) -> bool:
        """Count one question, if there is room. A minute's share is spread over its ticks."""
        limit = calls_a_minute(service)
        if limit is None:
            return True
        share, spent = limit - round(limit * _STARTS_SHARE), self._spent[service]
        while spent and abs(now - spent[0]) >= MINUTE:
            spent.popleft()
        if len(spent) >= share or spent.count(now) >= ceil(share * (self._tick / MINUTE)):
            return False
        spent.append(now)
        return True
