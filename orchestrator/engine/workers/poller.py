"""Ask the services about runs under way, idle targets and watched jobs, and take in the answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from orchestrator.core.admit.admission import throttled_until
from orchestrator.core.assess.cache import VerdictCache
from orchestrator.core.draft import Draft
from orchestrator.core.plan.graph import Graph, Node
from orchestrator.core.plan.types import Address
from orchestrator.core.remote import Fault, Problem, RemoteHistory, RemoteRun, RemoteStatus
from orchestrator.core.runs import endings, outside, retry, starting
from orchestrator.core.runs.polling import TICKS_APART_MAX, awaited_pools, ticks_apart
from orchestrator.core.state import Run, RunStatus, TargetState
from orchestrator.engine.services import Services, attempt
from orchestrator.engine.store.ledger import Ledger
from orchestrator.services.base import Handle
from orchestrator.settings import Settings

POLLS_PER_TICK_MAX = 200
SHADOW_LOOK_TICKS = 18  # A shadowed target that is due is read this often, one target a tick.
_CANDIDATES_MAX = 16  # Looked over for one that is idle.

Answer = Callable[[Draft], None]  # What a service said, ready to be taken into a draft.
Question = Callable[[], Answer | None]  # Asked with no lock held.


@dataclass
class _Asked:
    polled_at: datetime
    cancelled_at: datetime | None = None


def heed(address: Address, problem: Problem) -> Answer | None:
    """A failed read changes nothing, unless it tells us to stop calling."""
    if problem.fault is not Fault.THROTTLED:
        return None

    def answer(draft: Draft) -> None:
        until = retry.deferral(TargetState(name=""), problem, draft.now).until
        endings.throttle(draft, address.service, until)

    return answer


class Poller:
    """What it remembers only spaces its calls: a new process polls every run once and goes on."""

    def __init__(self, ledger: Ledger, services: Services, settings: Settings) -> None:
        self._ledger = ledger
        self._services = services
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
                yield partial(self._recover, key, run, now)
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
            yield partial(self._poll, key, run, handle, cancel=cancel)

    def _recover(self, key: str, run: Run, read_at: datetime) -> Answer | None:
        address = run.address
        history = (
            attempt(lambda: self._services.at(address).history()) if address.has_history else RemoteHistory()
        )
        if isinstance(history, Problem):
            return heed(run.address, history)

        def answer(draft: Draft) -> None:
            current = draft.state.active.get(key)
            if current and current.id == run.id and current.remote_id is None:
                starting.recover(draft, key, history, read_at)

        return answer

    def _poll(self, key: str, run: Run, handle: Handle, *, cancel: bool) -> Answer | None:
        service = partial(self._services.at, run.address)
        reply = attempt(lambda: service().poll(handle, ours=run.origin == "ours"))
        if isinstance(reply, Problem) and reply.fault is not Fault.PERMANENT:
            return heed(run.address, reply)
        # A run that we may no longer read has vanished, as far as we can tell.
        remote: RemoteRun | None = None if isinstance(reply, Problem) else reply
        running = remote is not None and remote.status is RemoteStatus.RUNNING
        unstoppable = cancel and running and attempt(lambda: service().cancel(handle)) is False
        silent = running and not run.address.has_history

        def answer(draft: Draft) -> None:
            current = draft.state.active.get(key)
            if not (current and current.id == run.id and current.remote_id == run.remote_id):
                return
            if current.origin == "outside":
                outside.follow(draft, key, remote, lambda: self._ledger.verdict(draft, key))
            elif silent and (unstoppable or current.status is RunStatus.LOST):
                starting.lose(draft, key)  # Nothing can stop it, and nothing will ever show that it has.
            else:
                starting.follow(draft, key, remote)

        return answer

    def _looks(self, cache: VerdictCache) -> Iterator[Question]:
        """At most two calls a tick, whatever the size of the plan."""
        now, every = cache.snapshot.now, self._settings.look_ticks
        if cache.graph is not self._graph:
            self._graph = cache.graph
            self._round = [node for node in cache.graph.targets() if node.target.address.has_history]
            self._shadowed = [node for node in self._round if node.watch_only]
            self._cursor = int(now.timestamp() / self._settings.tick.total_seconds()) // max(every, 1)
        if (
            every
            and self._round
            and (self._looked_at is None or self._has_passed(self._looked_at, every, now))
        ):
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
        if (
            verdict.state.active
            or node.target.deactivated
            or throttled_until(cache.snapshot, address.service)
        ):
            return None
        state, adoptable = verdict.state, verdict.due and verdict.landed_at is not None

        def question() -> Answer | None:
            history = attempt(lambda: self._services.at(address).look(adoptable=adoptable, ours=state.ours))
            if isinstance(history, Problem):
                return heed(address, history)

            def answer(draft: Draft) -> None:
                current = draft.graph.nodes.get(node.key)
                if current is None or current.target.address != address:
                    return
                # If a run of ours came and went meanwhile, this history is out of date.
                now = draft.target(node.key)
                if now.active is None and now.serial == state.serial:
                    outside.observe(draft, node.key, history, lambda: self._ledger.verdict(draft, node.key))

            return answer

        return question
