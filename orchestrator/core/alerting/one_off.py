"""Builds an alert that is sent once, and that no recovery notice follows."""

from collections.abc import Sequence

from orchestrator.core.alerting.alert import TARGETS_NAMED, Alert, AlertEvent
from orchestrator.core.draft import Draft
from orchestrator.core.history import record_id
from orchestrator.core.plan.graph import Node


def alert_once(
    draft: Draft,
    event: AlertEvent,
    subject: str,
    title: str,
    text: str,
    nodes: Sequence[Node],
    *,
    occasion: tuple[str, ...] = (),
) -> None:
    """Alert the owners of `nodes`.

    The id comes from the time and `occasion`, which is by default the event and the subject.
    """
    draft.alert(
        Alert(
            id=record_id(draft.now, *(occasion or (event, subject))),
            event=event,
            at=draft.now,
            subject=subject,
            title=title,
            text=text,
            targets=tuple(node.name for node in nodes[:TARGETS_NAMED]),
            target_count=len(nodes),
            owners=tuple(dict.fromkeys(owner for node in nodes for owner in node.target.owners)),
        )
    )
