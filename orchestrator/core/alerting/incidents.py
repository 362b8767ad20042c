"""Turn troubles into alerts: one for each cause and owner, and a notice when it is over."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from orchestrator.core.alerting.alert import Alert, AlertEvent
from orchestrator.core.assess.cache import Outlook
from orchestrator.core.assess.verdict import Cause, Trouble
from orchestrator.core.draft import Draft
from orchestrator.core.formatting import Voice, counted, listing, sentence
from orchestrator.core.history import record_id
from orchestrator.core.loads.events import JobStatus
from orchestrator.core.plan.graph import Node
from orchestrator.core.plan.names import key_of
from orchestrator.core.state import Concern

ROWS_PER_CAUSE = 8
TARGETS_NAMED = 20
_ROWS_PER_ALERT = 3
_DEADLINE = "deadline"
_NO_OWNER = ""  # Stands for whoever hears of the targets that have no owner.
_SYMPTOMS = (AlertEvent.STUCK, AlertEvent.DEADLINE_MISSED)  # They tell of a wait, and not of its cause.
# These still explain a wait when their trouble has lapsed, as it does at the turn of the day.
_STAND_UNTIL_RECOVERY = (
    AlertEvent.JOB_FAILED,
    AlertEvent.JOB_OVERDUE,
    AlertEvent.JOB_HUNG,
    AlertEvent.POOL_TRIPPED,
    AlertEvent.CAPACITY_PAUSED,
)
_TITLES = {
    AlertEvent.REFRESH_FAILED: "{name} failed, and will not be retried",
    AlertEvent.REFRESH_LOST: "The run of {name} is lost",
    AlertEvent.REFRESH_TIMEOUT: "{name} has run past its timeout",
    AlertEvent.SPOILED: "{name} was spoiled twice in a row",
    AlertEvent.QUOTA: "{name} has used its daily quota",
    AlertEvent.CAPACITY_PAUSED: "The capacity is paused",
    AlertEvent.POOL_TRIPPED: "Pool {name} is paused after like failures",
    AlertEvent.STUCK: "{name} has held up work for too long",
    AlertEvent.DEADLINE_MISSED: "A deadline was missed because of {name}",
}


def settle(draft: Draft, outlook: Outlook) -> None:
    """Alert for new troubles and close the causes that are over, as far as the draft has room."""
    outlook.blame_queued()
    for cause_id in sorted(outlook.unsettled):
        if not draft.has_room(ROWS_PER_CAUSE):
            return
        concern = draft.state.concerns.get(cause_id)
        by_key = outlook.troubles.get(cause_id)
        if by_key and not _raise(draft, outlook, cause_id, by_key):
            return
        if not by_key and concern and _is_over(outlook, cause_id, concern):
            _close(draft, outlook, cause_id, concern)
        outlook.unsettled.discard(cause_id)


def _raise(draft: Draft, outlook: Outlook, cause_id: str, by_key: dict[str, tuple[Trouble, ...]]) -> bool:
    """Tell whoever has yet to hear of these troubles. False if the draft had no room for all of it."""
    found: dict[AlertEvent, dict[str, Trouble]] = defaultdict(dict)
    for key in sorted(by_key):
        for trouble in by_key[key]:
            found[trouble.event][key] = trouble
    stuck = list(found.get(AlertEvent.STUCK, ()))
    missed = {
        key: trouble
        for key, trouble in found.get(AlertEvent.DEADLINE_MISSED, {}).items()
        if not _is_told_of_deadline(draft, key, trouble)
    }
    for event in sorted(found, key=lambda event: event is AlertEvent.STUCK):
        troubles = missed if event is AlertEvent.DEADLINE_MISSED else found[event]
        if not troubles:
            continue
        if not draft.has_room(_ROWS_PER_ALERT):
            return False
        trouble = max(troubles.values(), key=lambda one: one.occasion)
        concern = draft.state.concerns.get(cause_id) or Concern(name=trouble.cause.name, at=draft.now)
        told = _told(concern, event) if concern.raised.get(event) == trouble.occasion else set()
        # "Stuck" is the alert of last resort: one that still stands for the same cause has said more.
        standing = (*found, *_STAND_UNTIL_RECOVERY) if event is AlertEvent.STUCK else ()
        heard = told.union(*(_told(concern, other) for other in standing))
        keys = [*troubles, *(() if event in _SYMPTOMS else stuck)]
        if event in _SYMPTOMS and all(_audience(outlook.graph.nodes[key]) <= heard for key in keys):
            continue
        if news := _alert(draft, outlook, trouble, keys, heard):
            alert, audience = news
            draft.alert(alert)
            concern = replace(
                concern,
                raised={**concern.raised, event: trouble.occasion},
                owners=tuple(dict.fromkeys([*concern.owners, *alert.owners])),
                told={other: tuple(sorted(_told(concern, other))) for other in concern.raised}
                | {event: tuple(sorted(told | audience))},
            )
            draft.put("concerns", cause_id, concern)
    # A target's deadline is told once. As late reports catch up their root cause moves, and that is no news.
    for key, trouble in sorted(missed.items(), key=lambda item: item[1].occasion):
        if not draft.has_room(1):
            return False
        draft.put("notices", f"{_DEADLINE}:{key}", trouble.occasion)
    return True


def _is_told_of_deadline(draft: Draft, key: str, trouble: Trouble) -> bool:
    """The first release kept one notice for all targets: the latest deadline that it had told."""
    notices = draft.state.notices
    return notices.get(f"{_DEADLINE}:{key}") == trouble.occasion or trouble.occasion <= notices.get(
        _DEADLINE, ""
    )


def _told(concern: Concern, event: AlertEvent) -> set[str]:
    if event not in concern.raised:
        return set()
    return set(concern.told.get(event) or (_NO_OWNER, *map(key_of, concern.owners)))


def _audience(node: Node) -> set[str]:
    return set(map(key_of, node.target.owners)) or {_NO_OWNER}


def held_up(outlook: Outlook, trouble: Trouble, keys: Iterable[str] = ()) -> list[Node]:
    """The targets that are not fresh because of this trouble's cause."""
    graph, cause = outlook.graph, trouble.cause
    nodes = {key: graph.nodes[key] for key in keys if key in graph.nodes}
    own = set(nodes)
    if cause.type == "pool":
        tripped = trouble.event is AlertEvent.POOL_TRIPPED
        members = (node for node in graph.targets() if cause.key in node.pools)
        nodes |= {node.key: node for node in members if tripped or node.key in outlook.ready}
    elif cause.type in ("job", "target"):
        nodes |= {node.key: node for node in graph.downstream(cause.key)}
    return [node for key, node in nodes.items() if key in own or not outlook.verdicts[key].fresh]


def _subjects_owners(outlook: Outlook, cause: Cause) -> tuple[str, ...]:
    """The owners of a job, or of a run whose target has left the plan."""
    if cause.type == "job":
        return outlook.graph.jobs[cause.key].job.owners
    run = outlook.state.active.get(cause.key)
    return run.owners if run and cause.type == "target" and cause.key not in outlook.graph.nodes else ()


def _alert(
    draft: Draft, outlook: Outlook, trouble: Trouble, keys: list[str], heard: set[str]
) -> tuple[Alert, set[str]] | None:
    """The alert for those who have not heard, and their keys. None when there is nobody to tell."""
    cause = trouble.cause
    nodes = [node for node in held_up(outlook, trouble, keys) if not _audience(node) <= heard]
    named = [*(owner for node in nodes for owner in node.target.owners), *_subjects_owners(outlook, cause)]
    owners = tuple(dict.fromkeys(owner for owner in named if key_of(owner) not in heard))
    if heard and not (nodes or owners):
        return None
    audience = set(map(key_of, owners)).union(*map(_audience, nodes)) or {_NO_OWNER}
    title, lines = _words(draft, outlook, trouble, nodes)
    waiting = [node.name for node in nodes if node.key != cause.key or cause.type != "target"]
    if waiting:
        lines.append(f"It holds up {counted(len(waiting), 'report')}: {listing(waiting, 5)}.")
    alert = Alert(
        id=record_id(draft.now, cause.id, trouble.event, trouble.occasion, *sorted(heard)),
        event=trouble.event,
        at=draft.now,
        subject=cause.name,
        title=title,
        text="\n".join(filter(None, lines)),
        targets=tuple(node.name for node in nodes[:TARGETS_NAMED]),
        target_count=len(nodes),
        owners=owners,
    )
    return alert, audience


def _words(draft: Draft, outlook: Outlook, trouble: Trouble, nodes: list[Node]) -> tuple[str, list[str]]:
    """An alert's title, and the lines that explain it."""
    cause, event = trouble.cause, trouble.event
    say = Voice(draft.graph.plan.zone, draft.now)
    if event not in _TITLES:
        latest = draft.state.jobs[cause.key].latest if event is AlertEvent.JOB_FAILED else None
        title = outlook.job_verdicts[cause.key].text(say) or cause.name
        return title, [sentence(latest.message)] if latest else []
    title = _TITLES[event].format(name=cause.name).replace("because of The ", "because of the ")
    if event is AlertEvent.POOL_TRIPPED:
        trip = draft.state.pools[cause.key].trip
        return title, [sentence(trip.problem.message), sentence(trip.problem.advice)] if trip else []
    if cause.type == "target" and event not in _SYMPTOMS:
        if cause.key not in draft.graph.nodes:
            advice = "Check that it is not running, then release it."
            return title, [f"{cause.name} has left the plan, but its run keeps its places. {advice}"]
        nodes = [draft.graph.nodes[cause.key]]
    return title, [f"{nodes[0].name}: {outlook.verdict(nodes[0].key).reason.text(say)}"]


def _is_over(outlook: Outlook, cause_id: str, concern: Concern) -> bool:
    """A trouble also goes away when a retry begins or the day turns. That is not yet a recovery."""
    kind, _, key = cause_id.partition(":")
    if kind == "job" and key in outlook.graph.jobs:
        job = outlook.state.jobs.get(key)
        if job is None or job.latest is None or job.open_span:
            return False
        return job.latest.status is JobStatus.SUCCEEDED and job.latest.recorded_at >= concern.at
    if kind == "target" and key in outlook.verdicts:
        state = outlook.verdicts[key].state
        since = bool(state.success and state.success.recorded_at >= concern.at)
        return not state.active and (since or not (state.setback or outlook.verdicts[key].due))
    if kind == "pool":
        return not outlook.is_late_in(key)
    return not (kind == "target" and key in outlook.state.active)


def _close(draft: Draft, outlook: Outlook, cause_id: str, concern: Concern) -> None:
    draft.put("concerns", cause_id, None)
    kind, _, key = cause_id.partition(":")
    gone = kind in ("job", "target") and key not in outlook.graph.jobs and key not in outlook.graph.nodes
    draft.alert(
        Alert(
            id=record_id(draft.now, cause_id, "recovered"),
            event=AlertEvent.RECOVERED,
            at=draft.now,
            subject=concern.name,
            title=f"{concern.name} {'has left the plan' if gone else 'has recovered'}",
            owners=concern.owners,
            recovers=tuple(concern.raised),
        )
    )
