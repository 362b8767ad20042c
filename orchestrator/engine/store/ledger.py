"""Catch up, change, decide, commit; on a conflict, all of it again."""

import json
import logging
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache, partial
from typing import TypeVar

from orchestrator.clock import Clock
from orchestrator.core import rewind
from orchestrator.core.assess.cache import VerdictCache
from orchestrator.core.assess.verdict import Verdict
from orchestrator.core.decide import Decision, decide
from orchestrator.core.draft import Draft
from orchestrator.core.plan.calendar import SKEW
from orchestrator.core.state import QueueWait
from orchestrator.engine.store import rows
from orchestrator.engine.store.journal import Journal, OvertakenError
from orchestrator.engine.store.rows import Revision
from orchestrator.errors import TooLargeError
from orchestrator.storage.base import (
    COMMIT_ROWS_MAX,
    EVENTS_QUEUE,
    REFRESH_QUEUE,
    Storage,
    StorageError,
    WriteConflictError,
)

log = logging.getLogger("orchestrator")

ROWS_MAX = COMMIT_ROWS_MAX - 2  # Beside the head and the change row.
CONFLICTS_MAX = 100

_UNDECIDED = Decision((), unfinished=False)

T = TypeVar("T")
Listener = Callable[[Draft, VerdictCache], None]


class Ledger:
    def __init__(self, storage: Storage, clock: Clock) -> None:
        self.storage = storage
        self.clock = clock
        self.listeners: list[Listener] = []  # Told of each commit of this process, under its lock.
        self._journal = Journal(storage)
        self._lock = threading.RLock()

    @property
    def cache(self) -> VerdictCache:
        """For use inside `reading` or `transact`. Outside them only its graph is safe, and may be old."""
        return self._journal.cache

    @property
    def revision(self) -> Revision | None:
        return self._journal.head.revision

    @property
    def sequence(self) -> int:
        return self._journal.head.sequence

    def _catch_up(self) -> datetime:
        self._journal.sync()
        now = self.clock()
        # Our time never runs behind the last commit's, unless one of the two clocks is wrong.
        ahead = (at for at in (self._journal.head.at, self.cache.now) if at and at <= now + SKEW)
        now = max([now, *ahead])
        self.cache.update(now)
        return now

    def _catch_up_to_write(self) -> datetime:
        """Also mends what a clock that was fast has stored, before anything is decided on it."""
        while True:
            now = self._catch_up()
            draft = Draft(self.cache.graph, self.cache.state, now, ROWS_MAX)
            if not rewind.is_needed(draft, self._journal.head.at):
                return now
            try:
                rewind.rewind(draft, self._journal.head.at)
                self._journal.commit(draft)
            except BaseException as error:
                draft.discard()
                if not isinstance(error, WriteConflictError):
                    raise

    @contextmanager
    def reading(self, *, catch_up: bool = True) -> Iterator[VerdictCache]:
        """The current verdicts. It holds the process's lock: copy what you need, and call no service."""
        with self._lock:
            if catch_up or self.cache.now is None:
                self._catch_up()
            else:
                self.cache.update(self.cache.now)
            yield self.cache

    def verdict(self, draft: Draft, key: str) -> Verdict:
        """Inside `transact`: the target's verdict on the draft as it now stands."""
        self.cache.update(draft.now)
        return self.cache.verdicts[key]

    def transact(
        self,
        act: Callable[[Draft], T],
        *,
        on_refusal: Callable[[Draft], None] | None = None,
        handled: Collection[str] = (),
    ) -> T:
        """Commit what `act` changes together with all that follows from it. `act` may be called again.

        `on_refusal` is told when the commit failed on a row's own condition: an event seen before.
        `handled` has the ids of the queue messages that `act` records, so that no start waits for them.
        """
        result, decision = self._commit(act, on_refusal, handled)
        self.nudge(decision.admitted)
        try:
            while decision.unfinished:
                decision = self._commit(lambda draft: None, None, handled)[1]
                self.nudge(decision.admitted)
        except StorageError as error:
            # The caller's own change is stored. The rest follows from the state, so the timer will do it.
            log.warning("a decision was left to the next tick: %s", error)
        return result

    def _commit(
        self, act: Callable[[Draft], T], on_refusal: Callable[[Draft], None] | None, handled: Collection[str]
    ) -> tuple[T, Decision]:
        rows_max = ROWS_MAX
        with self._lock:
            for _ in range(CONFLICTS_MAX):
                now = self._catch_up_to_write()
                verdict_cache = self.cache
                draft = Draft(verdict_cache.graph, verdict_cache.state, now, rows_max)
                wait = cache(partial(self._queue_wait, now, handled))
                try:
                    result = act(draft)
                    decision = _UNDECIDED if draft.partial else decide(draft, verdict_cache, queue_wait=wait)
                    if draft.rows:
                        self._journal.commit(draft)
                except WriteConflictError as conflict:
                    draft.discard()
                    if on_refusal and not isinstance(conflict, OvertakenError):
                        on_refusal(draft)
                except TooLargeError:
                    draft.discard()
                    if rows_max == 1:
                        raise
                    rows_max = max(rows_max // 4, 1)
                except BaseException:
                    draft.discard()
                    raise
                else:
                    self._tell(draft)
                    return result, decision
        raise StorageError(f"gave up after {CONFLICTS_MAX} conflicts with other instances")

    def _queue_wait(self, now: datetime, handled: Collection[str]) -> QueueWait | None:
        try:
            backlog = self.storage.queue(EVENTS_QUEUE).backlog(None, handled)
        except StorageError:
            return QueueWait(looked_at=now)  # The next look takes the mark.
        return QueueWait(looked_at=now, mark=backlog.mark) if backlog else None

    def revise(self, act: Callable[[Draft], Revision]) -> Revision:
        """Commit a new revision of the plan, then decide on it."""
        with self._lock:
            for _ in range(CONFLICTS_MAX):
                now = self._catch_up_to_write()
                draft = Draft(self.cache.graph, self.cache.state, now, ROWS_MAX)
                revision = act(draft)
                try:
                    self._journal.commit(draft, revision)
                except WriteConflictError:
                    continue
                self._tell(draft)
                break
            else:
                raise StorageError(f"gave up after {CONFLICTS_MAX} conflicts with other instances")
        self.transact(lambda draft: None)
        return revision

    def _tell(self, draft: Draft) -> None:
        for listener in self.listeners if draft.rows else ():
            try:
                self.cache.update(draft.now)
                listener(draft, self.cache)
            except Exception:
                log.exception("a listener failed")

    def nudge(self, runs: tuple[tuple[str, str], ...]) -> None:
        """Ask a worker to start each run. The timer asks again for any that is not claimed."""
        try:
            for key, run_id in runs:
                body = json.dumps({"format": rows.FORMAT, "target": key, "run": run_id})
                self.storage.queue(REFRESH_QUEUE).send(body)
        except StorageError as error:
            log.warning("a refresh request was left to the timer: %s", error)
