"""The wait for events that were queued before a target became ready.

`decide` stores a mark of the queue with each admission or pass. This module ends the wait once the
messages up to that mark are gone.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache, partial

from orchestrator.core.draft import Draft
from orchestrator.core.state import QueueWait, RunStatus, TargetState
from orchestrator.engine.store.ledger import Ledger
from orchestrator.storage.base import EVENTS_QUEUE, Backlog, StorageError

log = logging.getLogger("orchestrator")

# How long a message of unknown age is taken for an earlier one. The Functions host hides a dead instance's
# messages for 10 minutes; `serve` has given a message all its tries within half a minute.
DOUBT_IN_FUNCTIONS = timedelta(minutes=11)
DOUBT_IN_SERVE = timedelta(minutes=1)
OUTAGE = timedelta(minutes=2)  # A mark that nobody has checked for this long is taken again.
_STORE_EVERY = timedelta(seconds=20)  # A check that changes nothing is stored no more often.

Ask = Callable[[int | None], Backlog | None]


class Backlogs:
    def __init__(self, ledger: Ledger, tick: timedelta) -> None:
        self._ledger = ledger
        self._outage = max(OUTAGE, tick * 3)
        self._doubt = DOUBT_IN_FUNCTIONS
        self._serving_since: datetime | None = None

    def begin_serving(self) -> None:
        """`serve` has started, which ends an outage however short it was."""
        self._doubt, self._serving_since = DOUBT_IN_SERVE, self._ledger.clock()

    def holds(self, key: str, state: TargetState, now: datetime, handled: Collection[str] = ()) -> bool:
        """Whether an admitted run must still wait. The common case makes no call."""
        assert state.active is not None
        wait = state.queue_wait or QueueWait(looked_at=state.active.since, over=True)
        if wait.over and not self._is_stale(wait, now):
            return False
        after = self._check(wait, now, cache(partial(self._ask, handled)))
        if after != wait:
            self._store({key: (state.queue_wait, after)})
        return not after.over

    def review(self, handled: Collection[str] = ()) -> None:
        """Look at every open wait, and ask a worker to start each run whose wait is over."""
        ledger = self._ledger
        with ledger.reading(catch_up=False) as verdict_cache:
            now, waits = verdict_cache.snapshot.now, dict(verdict_cache.state.queue_waits)
        ask = cache(partial(self._ask, handled))
        try:
            checks = {key: (wait, self._check(wait, now, ask)) for key, wait in sorted(waits.items())}
            ledger.nudge(self._store({key: pair for key, pair in checks.items() if pair[0] != pair[1]}))
        except StorageError as error:
            log.warning("the wait for queued events was left to the next tick: %s", error)

    def _ask(self, handled: Collection[str], mark: int | None) -> Backlog | None:
        return self._ledger.storage.queue(EVENTS_QUEUE).backlog(mark, handled)

    def _is_stale(self, wait: QueueWait, now: datetime) -> bool:
        restarted = self._serving_since is not None and wait.looked_at < self._serving_since <= now
        return restarted or abs(now - wait.looked_at) > self._outage

    def _check(self, wait: QueueWait, now: datetime, ask: Ask) -> QueueWait:
        if wait.mark is None or self._is_stale(wait, now):
            found = ask(None)
            return QueueWait(looked_at=now, mark=found.mark if found else None, over=not found)
        found = ask(wait.mark)
        doubted_since = None if found and found.certain else wait.doubted_since or now
        if found is None or (doubted_since and now - doubted_since >= self._doubt):
            return QueueWait(looked_at=now, over=True)
        if doubted_since == wait.doubted_since and now - wait.looked_at < _STORE_EVERY:
            return wait
        return replace(wait, looked_at=now, doubted_since=doubted_since)

    def _store(self, changes: dict[str, tuple[QueueWait | None, QueueWait]]) -> list[tuple[str, str]]:
        """Replace each wait that is still as it was read. Returns the runs that may start."""

        def store(draft: Draft, key: str) -> tuple[str, str] | None:
            (before, after), state = changes[key], draft.state.targets.get(key)
            if state and state.queue_wait == before:
                draft.put("targets", key, replace(state, queue_wait=after))
                if after.over and state.active and state.active.status is RunStatus.ADMITTED:
                    return key, state.active.id
            return None

        return [run for run in self._ledger.transact_each(list(changes), store) if run]
