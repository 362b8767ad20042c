"""The worker: read the history, claim the run, and send the start once."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from orchestrator.core.admit.admission import may_start
from orchestrator.core.assess.cache import Outlook
from orchestrator.core.assess.readiness import is_same_sight
from orchestrator.core.assess.verdict import Verdict
from orchestrator.core.draft import Draft, LoadNote
from orchestrator.core.loads.job_runs import source_of
from orchestrator.core.plan.graph import Graph, Node
from orchestrator.core.remote import Fault, Look, Problem, RemoteRun
from orchestrator.core.runs import endings, outside, starting
from orchestrator.core.runs.parameters import parameters_for
from orchestrator.core.state import RunStatus, Source
from orchestrator.engine.services import Services, attempt
from orchestrator.engine.store import rows
from orchestrator.engine.store.ledger import Ledger
from orchestrator.engine.workers.backlog import Backlogs
from orchestrator.errors import UserError
from orchestrator.services.base import Accepted, Load, NothingToDo, Order, Work
from orchestrator.storage.base import StorageError

_ROUNDS_MAX = 3
_LOOK_KEEPS = timedelta(minutes=2)


@dataclass(frozen=True, slots=True)
class _Sight:
    """What the worker knew before it called the service."""

    graph: Graph
    node: Node
    verdict: Verdict
    sources: dict[str, Source]
    at: datetime


class Starter:
    def __init__(self, ledger: Ledger, services: Services, backlogs: Backlogs) -> None:
        self._ledger = ledger
        self._services = services
        self._backlogs = backlogs

    def handle(self, body: str | bytes) -> None:
        """Act on a message of the refresh queue. It is only a nudge, so a repeat does nothing."""
        try:
            message = json.loads(body)
            version, key, run_id = int(message["format"]), str(message["target"]), str(message["run"])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UserError("this is not a refresh request; ask for one with POST /api/refresh") from None
        if version > rows.FORMAT:
            raise UserError(f"this refresh request is in format {version}, which a later release wrote")
        self.start(key, run_id)

    def start(self, key: str, run_id: str, handled: Collection[str] = ()) -> None:
        """`handled` has the ids of event messages that the caller has recorded and still holds."""
        for _ in range(_ROUNDS_MAX):
            with self._ledger.reading() as outlook:
                sight = self._sight(outlook, key, run_id)
            if sight is None or self._backlogs.holds(key, sight.verdict.state, sight.at, handled):
                return
            if self._round(sight, run_id):
                return

    @staticmethod
    def _sight(outlook: Outlook, key: str, run_id: str) -> _Sight | None:
        run, node = outlook.state.active.get(key), outlook.graph.nodes.get(key)
        if not (run and node and run.id == run_id and run.status is RunStatus.ADMITTED):
            return None
        sources = {edge.key: source for edge in node.edges if (source := source_of(outlook.state, edge))}
        return _Sight(outlook.graph, node, outlook.verdicts[key], sources, outlook.view.now)

    def _round(self, sight: _Sight, run_id: str) -> bool:
        """False when news came in meanwhile, and the start must be prepared again."""
        node, ledger = sight.node, self._ledger
        address, state = node.target.address, sight.verdict.state
        look = attempt(lambda: self._services.at(address).look(adoptable=True, ours=state.ours))
        order = look if isinstance(look, Problem) else self._prepare(sight, run_id)
        claimed_at = ledger.clock()

        def act(draft: Draft) -> bool | None:
            nonlocal claimed_at
            claimed_at = ledger.clock()
            return self._claim(draft, sight, run_id, None if isinstance(look, Problem) else look, order)

        claimed = ledger.transact(act)
        if claimed and isinstance(order, Order):
            service = self._services.at(address)
            reply: Accepted | Problem = Problem(Fault.UNAVAILABLE, "Storage was too slow to start it safely.")
            if ledger.clock() - claimed_at < starting.SEND_WITHIN:
                reply = attempt(lambda: service.kind.start(service.spec, order), Fault.UNCERTAIN)
            self._store(node.key, run_id, reply)
        return claimed is not None

    def _claim(
        self,
        draft: Draft,
        sight: _Sight,
        run_id: str,
        look: Look | None,
        order: Order | NothingToDo | Problem,
    ) -> bool | None:
        """True when the start is ours to send, False when there is none to send, None to prepare again."""
        ledger, key = self._ledger, sight.node.key
        now = self._sight(ledger.outlook, key, run_id)
        if now is None or key in draft.state.queue_waits:
            return False
        # A history that was read before the latest news could show a run that is too early to be ours.
        same = now.node.target == sight.node.target and is_same_sight(now.verdict, sight.verdict)
        if not same or draft.now - sight.at > _LOOK_KEEPS:
            return None
        if look:
            outside.observe(draft, key, look, lambda: ledger.verdict(draft, key))
        verdict = ledger.verdict(draft, key)
        run = verdict.state.active
        if run is None or run.id != run_id:
            return False
        if not verdict.ready or not may_start(ledger.outlook.view, now.node):
            endings.withdraw(draft, key)
            return False
        starting.claim(draft, key, verdict, look or Look(), order.memo if isinstance(order, Order) else {})
        if isinstance(order, Problem):
            endings.fail(draft, key, order)
        elif isinstance(order, NothingToDo):
            endings.succeed(draft, key, message=order.why)
        return isinstance(order, Order)

    def _prepare(self, sight: _Sight, run_id: str) -> Order | NothingToDo | Problem:
        target, state = sight.node.target, sight.verdict.state
        loads = self._loads(sight) if target.address.reads_loads else ()
        setback = state.setback
        parameters = parameters_for(target, sight.verdict)
        if isinstance(parameters, Problem):
            return parameters

        def prepare() -> Order | NothingToDo:
            work = Work(
                target=sight.node.name,
                run_id=run_id,
                day=sight.verdict.basis.late_day or sight.verdict.basis.day,
                zone=sight.graph.plan.zone,
                timeout=target.timeout,
                parameters=parameters,
                loads=loads,
                since=state.good.as_of if state.good else None,
                manual=state.wanted is not None,
                retry_of=setback.remote_id
                if setback and not (setback.final or sight.verdict.new_load)
                else None,
            )
            service = self._services.at(target.address)
            return service.kind.prepare(service.spec, work)

        return attempt(prepare)

    def _loads(self, sight: _Sight) -> tuple[Load, ...]:
        """Every load that the last good refresh did not see. The notes never change once written."""
        good, loads = sight.verdict.state.good, []
        for key, edge in {edge.key: edge for edge in sight.node.edges}.items():
            success = sight.sources[key].last_load if key in sight.sources else None
            seen = good.saw.get(key, 0) if good else 0
            if success is None or success.serial <= seen:
                continue
            address = sight.graph.nodes[key].target.address if edge.is_target else None
            last = rows.load_key(key, sight.sources[key].serial)
            found = list(self._ledger.storage.state.range(rows.load_key(key, seen + 1), rows.end_of(last)))
            notes = [rows.decode(LoadNote, row.value) for row in found]
            if all(row.key != rows.load_key(key, success.serial) for row in found):
                notes.append(LoadNote(at=success.ended_at))
            loads += [Load(edge.name, note.run_id, note.at, note.changes, address) for note in notes]
        return tuple(loads)

    def _store(self, key: str, run_id: str, reply: Accepted | Problem) -> None:
        """If this cannot be stored, the timer finds the run in the service's history."""
        if isinstance(reply, Problem) and reply.fault is Fault.UNCERTAIN:
            return

        def act(draft: Draft) -> None:
            run = draft.state.active.get(key)
            if run is None or run.id != run_id:
                return
            if isinstance(reply, Problem):
                endings.fail(draft, key, reply)
                return
            starting.accept(draft, key, reply.id or (reply.ended.id if reply.ended else None))
            if reply.ended:
                endings.end(draft, key, reply.ended)

        try:
            self._ledger.transact(act)
        except StorageError:
            self._ledger.transact(act)

    def finish(self, named: str, run_id: str, remote: RemoteRun) -> bool:
        """Take a run's end from a callback. False when that run is not under way."""

        def act(draft: Draft) -> bool:
            # The callback has the name that the target had at the start, so the run's id counts for more.
            key = next((key for key, run in draft.state.active.items() if run.id == run_id), named)
            run = draft.state.active.get(key)
            if run is None or run.id != run_id or run.status is RunStatus.ADMITTED:
                return False
            starting.accept(draft, key, run.remote_id or remote.id)
            starting.follow(draft, key, remote)
            return True

        return self._ledger.transact(act)
