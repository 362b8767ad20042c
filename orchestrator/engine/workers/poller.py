"""Choose which runs to poll on this tick, and which idle targets to check."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from orchestrator.core.admit.admission import throttled_until
from orchestrator.core.assess.cache import VerdictCache
from orchestrator.core.plan.graph import Graph, Node
from orchestrator.core.runs.polling import TICKS_APART_MAX, awaited_pools, ticks_apart
from orchestrator.core.state import RunStatus
from orchestrator.engine.workers.questions import CheckIdle, FindRun, PollRun, Question
from orchestrator.services.base import Handle
from orchestrator.settings import Settings

POLLS_PER_TICK_MAX = 200
SHADOW_LOOK_TICKS = 18  # A shadowed target that is due is read this often, one target a tick.
_CANDIDATES_MAX = 16  # A tick searches this many targets for one that is idle.


@dataclass
class _Asked:
    polled_at: datetime
    cancelled_at: datetime | None = None


class Poller:
    """The poller remembers only when it asked, so a new process polls every run once and goes on."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._asked: dict[str, _Asked] = {}
        self._graph: Graph | None = None
        self._round: list[Node] = []
        self._shadowed: list[Node] = []
        self._cursor = 0
        self._looked_at: datetime | None = None
        self._shadow_looked_at: dict[str, datetime] = {}

    def _has_passed(self, since: datetime, ticks: int, now: datetime) -> bool:
        # A timer fires a little early or late, and a clock can be set back.
        return abs(now - since) >= self._settings.tick * (ticks - 0.5)

    def questions(self, cache: VerdictCache) -> list[Question]:
        return [*self._polls(cache), *self._looks(cache)]

    def _polls(self, cache: VerdictCache) -> Iterator[Question]:
        now, active = cache.snapshot.now, cache.state.active
        pools = awaited_pools(cache) if active else set()
        self._asked = {run.id: self._asked.get(run.id) or _Asked(run.since) for run in active.values()}
        due = [
            (self._asked[run.id].polled_at, key)
            for key, run in active.items()
            if run.status is not RunStatus.ADMITTED and run.origin != "shadow"
            if run.remote_id or run.accepted or run.send_by is None or self._has_passed(run.since, 2, now)
            if not throttled_until(cache.snapshot, run.address.service)
            if self._has_passed(
                self._asked[run.id].polled_at, ticks_apart(cache, key, run, self._settings.tick, pools), now
            )
        ]
        for _, key in sorted(due)[:POLLS_PER_TICK_MAX]:
            run = active[key]
            asked = self._asked[run.id]
            asked.polled_at = now
            if run.remote_id is None:
                yield FindRun(key, run.address, run, now)
                continue
            late = run.origin == "ours" and run.is_overdue(now)
            again = asked.cancelled_at is None or self._has_passed(asked.cancelled_at, TICKS_APART_MAX, now)
            cancel = bool((late or run.cancel_by) and again)
            if cancel:
                asked.cancelled_at = now
            state = cache.state.targets[key]
            earlier = state.good.remote_id if state.good else None
            disowned = state.deferral.remote_id if state.deferral else None
            handle = Handle(run.remote_id, run.memo, run.found, earlier, disowned)
            yield PollRun(key, run.address, run, handle, cancel)

    def _looks(self, cache: VerdictCache) -> Iterator[Question]:
        """Check at most two idle targets a tick, whatever the size of the plan."""
        now, every = cache.snapshot.now, self._settings.look_ticks
        if cache.graph is not self._graph:
            self._graph = cache.graph
            self._round = [node for node in cache.graph.targets() if node.target.address.has_history]
            self._shadowed = [node for node in self._round if node.watch_only]
            self._cursor = int(now.timestamp() / self._settings.tick.total_seconds()) // max(every, 1)
        due = self._looked_at is None or self._has_passed(self._looked_at, every, now)
        if every and self._round and due:
            self._looked_at = now
            for _ in range(min(len(self._round), _CANDIDATES_MAX)):
                self._cursor += 1
                if question := self._look_at(cache, self._round[self._cursor % len(self._round)]):
                    yield question
                    break
        never = now - timedelta(days=1)
        waiting = (node for node in self._shadowed if cache.verdicts[node.key].due)
        node = min(waiting, key=lambda node: self._shadow_looked_at.get(node.key, never), default=None)
        if node and self._has_passed(self._shadow_looked_at.get(node.key, never), SHADOW_LOOK_TICKS, now):
            self._shadow_looked_at[node.key] = now
            if question := self._look_at(cache, node):
                yield question

    def _look_at(self, cache: VerdictCache, node: Node) -> Question | None:
        verdict, address = cache.verdicts[node.key], node.target.address
        throttled = throttled_until(cache.snapshot, address.service)
        if verdict.state.active or node.target.deactivated or throttled:
            return None
        return CheckIdle(node.key, address, verdict.state, verdict.due and verdict.landed_at is not None)
