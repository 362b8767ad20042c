"""`decide`: the one pass that starts work. Events, polls, people and the clock all feed it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from orchestrator.core.admit.order import waiting_since
from orchestrator.core.alerting import incidents
from orchestrator.core.assess.cache import VerdictCache
from orchestrator.core.assess.readiness import PASSED
from orchestrator.core.draft import Draft
from orchestrator.core.history import RunRecord, digest, record_id
from orchestrator.core.loads.events import JobStatus
from orchestrator.core.loads.job_runs import expected_duration
from orchestrator.core.loads.recording import give_up_runs
from orchestrator.core.plan.graph import TWIN, Node
from orchestrator.core.remote import RemoteHistory, RemoteRun, RemoteStatus
from orchestrator.core.runs import endings
from orchestrator.core.runs.lifecycle import published, with_good
from orchestrator.core.runs.starting import accept, claim
from orchestrator.core.state import LastRefresh, QueueWait, Run, RunStatus

_ROWS_PER_STEP = 5


@dataclass(frozen=True, slots=True)
class Decision:
    admitted: tuple[tuple[str, str], ...]  # The key and run id of each run that a worker should start.
    unfinished: bool  # The draft ran out of room: commit it and decide again.


def decide(
    draft: Draft,
    cache: VerdictCache,
    *,
    projected_hand_over: timedelta | None = None,
    queue_wait: Callable[[], QueueWait | None] = lambda: None,
) -> Decision:
    """Add to the draft all that follows from its state. No I/O and no clock: `draft.now` is the time.

    The forecast gives `projected_hand_over`: every run then succeeds after its usual time plus that delay.
    `queue_wait` gives the wait for the events now queued, if any is. Only an admission or a pass asks for it.
    """
    admitted: list[tuple[str, str]] = []
    for key in list(draft.state.queue_waits) if projected_hand_over is not None else ():
        draft.put("targets", key, replace(draft.state.targets[key], queue_wait=None))
    while True:
        has_room = _end_assumed_runs(draft, projected_hand_over)
        cache.update(draft.now)
        if not has_room:
            return Decision(tuple(admitted), unfinished=True)
        if cache.with_dead_runs:
            if not draft.has_room(_ROWS_PER_STEP):
                return Decision(tuple(admitted), unfinished=True)
            give_up_runs(draft, min(cache.with_dead_runs))
            continue
        pending = sorted(cache.to_pass_or_withdraw, key=draft.graph.rank.__getitem__)
        pending += [key for key, run in draft.state.active.items() if _is_orphan(draft, key, run)]
        if pending:
            # One at a time, since each can change the verdicts of those behind it.
            if not draft.has_room(_ROWS_PER_STEP):
                return Decision(tuple(admitted), unfinished=True)
            _pass_or_withdraw(draft, cache, pending[0], queue_wait)
            continue
        if not cache.admission.admitted:
            break
        for node in cache.admission.admitted:
            if not draft.has_room(_ROWS_PER_STEP):
                return Decision(tuple(admitted), unfinished=True)
            run = _admit(draft, cache, node)
            if node.is_twin or projected_hand_over is not None:
                claim(
                    draft,
                    node.key,
                    replace(cache.verdicts[node.key], state=draft.target(node.key)),
                    RemoteHistory(),
                    {},
                )
                accept(draft, node.key, run.id)
            else:
                draft.put("targets", node.key, replace(draft.target(node.key), queue_wait=queue_wait()))
                admitted.append((node.key, run.id))
        _note_overtaken(draft, cache)
    incidents.settle(draft, cache)
    for key in sorted(cache.unsaved):
        if not draft.has_room(1):
            return Decision(tuple(admitted), unfinished=True)
        draft.put("targets", key, cache.verdicts[key].state)
    return Decision(tuple(admitted), unfinished=bool(cache.unsettled))


def assumed_ends(draft: Draft, projected_hand_over: timedelta | None) -> dict[str, datetime]:
    """When each shadow run or projected run is taken to end."""
    nodes = draft.graph.nodes
    return {
        key: run.since + expected_duration(draft.state, nodes[key]) + (projected_hand_over or timedelta())
        for key, run in draft.state.active.items()
        if key in nodes
        and run.status is RunStatus.RUNNING
        and (nodes[key].is_twin or projected_hand_over is not None)
    }


def _end_assumed_runs(draft: Draft, projected_hand_over: timedelta | None) -> bool:
    """End those whose time has come. False if the draft had no room for all."""
    for key, at in assumed_ends(draft, projected_hand_over).items():
        if at <= draft.now:
            if not draft.has_room(_ROWS_PER_STEP):
                return False
            run, took = draft.state.active[key], expected_duration(draft.state, draft.graph.nodes[key])
            endings.succeed(draft, key, RemoteRun(run.id, RemoteStatus.SUCCEEDED, at - took, at))
    return True


def _is_orphan(draft: Draft, key: str, run: Run) -> bool:
    """A run of a target that has left the plan is followed to its end, unless it was never real."""
    return key not in draft.graph.nodes and (run.status is RunStatus.ADMITTED or key.startswith(TWIN))


def _admit(draft: Draft, cache: VerdictCache, node: Node) -> Run:
    verdict = cache.verdicts[node.key]
    run = Run(
        id=digest(
            node.key, draft.now.isoformat(), verdict.state.serial, verdict.state.deferral, verdict.basis.saw
        ),
        status=RunStatus.ADMITTED,
        origin="shadow" if node.is_twin else "ours",
        address=node.target.address,
        pools=node.pools,
        basis=verdict.basis,
        since=draft.now,
        ready_at=waiting_since(verdict, draft.now),
    )
    draft.put("targets", node.key, replace(verdict.state, name=node.name, active=run))
    return run


def _note_overtaken(draft: Draft, cache: VerdictCache) -> None:
    """First in line first. Those that the draft has no room for are noted when they are next overtaken."""
    for key in cache.admission.overtaken:
        if not draft.has_room(1):
            return
        state, name = cache.verdicts[key].state, draft.graph.nodes[key].name
        draft.put("targets", key, replace(state, name=name, overtaken_at=draft.now))


def _pass_or_withdraw(
    draft: Draft, cache: VerdictCache, key: str, queue_wait: Callable[[], QueueWait | None]
) -> None:
    run = draft.state.active.get(key)
    if run is None:
        state = cache.verdicts[key].state
        if state.queue_wait is None and (wait := queue_wait()):
            draft.put("targets", key, replace(state, queue_wait=wait))
        else:
            _pass(draft, cache, key)
    elif key not in draft.graph.nodes:
        draft.put("targets", key, replace(draft.state.targets[key], active=None, queue_wait=None))
    else:
        endings.withdraw(draft, key)


def _pass(draft: Draft, cache: VerdictCache, key: str) -> None:
    """End a deactivated target, or a branch that was not taken, without a run."""
    verdict, node, now = cache.verdicts[key], draft.graph.nodes[key], draft.now
    assert verdict.passes is not None
    state, basis = replace(verdict.state, queue_wait=None), verdict.basis
    if verdict.due or state.wanted:
        good = LastRefresh(ref=PASSED + node.target.address.ref, basis=basis, began_at=now, ended_at=now)
        state, why = (
            replace(with_good(state, good), request=None),
            f"Deactivated; passed as {verdict.passes}.",
        )
    else:
        state, why = replace(state, passed=basis.saw), "Its branch was not taken."
        basis = replace(basis, day=verdict.today)
    draft.put(
        "targets", key, published(draft, key, state, JobStatus(verdict.passes), basis, now, message=why)
    )
    if not node.is_twin:
        draft.record(
            RunRecord(
                id=record_id(now, key, state.serial),
                name=node.name,
                type="target",
                status="skipped",
                started_at=now,
                ended_at=now,
                message=why,
                origin="ours",
                day=basis.day,
            )
        )
