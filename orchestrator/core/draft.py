"""One commit in the making: the rows changed so far, and what must be stored or sent with them."""

import sys
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from orchestrator.core.alerting.alert import Alert
from orchestrator.core.history import Activity, RunRecord, record_id
from orchestrator.core.loads.events import Changes
from orchestrator.core.plan.graph import Graph
from orchestrator.core.plan.names import key_of
from orchestrator.core.state import Outgoing, RowId, Section, State, TargetState


@dataclass(frozen=True, slots=True, kw_only=True)
class LoadNote:
    """What one success changed, for the targets that refresh only that."""

    at: datetime
    run_id: str | None = None
    changes: Changes | None = None


class Draft:
    """Changes show in `state` at once; `discard` takes them back."""

    def __init__(self, graph: Graph, state: State, now: datetime, rows_max: int = sys.maxsize) -> None:
        self.graph = graph
        self.state = state
        self.now = now
        self.rows_max = rows_max
        self.before: dict[RowId, Any] = {}
        self.records: dict[str, RunRecord] = {}
        self.activities: dict[str, Activity] = {}
        self.loads: dict[tuple[str, int], LoadNote] = {}
        self.event_ids: set[str] = set()
        self.partial = False  # More news follows at once, so the decision waits for the next commit.

    @property
    def rows(self) -> int:
        # A record is stored twice: by name and by time.
        others = len(self.activities) + len(self.loads) + len(self.event_ids)
        return len(self.before) + 2 * len(self.records) + others

    def has_room(self, rows: int) -> bool:
        """An empty draft always has room, so that work goes on however small `rows_max` is."""
        return not self.rows or self.rows + rows <= self.rows_max

    def put(self, section: Section, key: str, value: Any) -> None:
        old = self.state.get(section, key)
        if value != old:
            self.before.setdefault((section, key), old)
            self.state.put(section, key, value)

    def target(self, key: str) -> TargetState:
        return self.state.targets.get(key) or TargetState(name=self.graph.nodes[key].name)

    def record(self, record: RunRecord) -> None:
        key = record.key or self.graph.key(record.name)
        self.records[record.id] = replace(record, key=None if key == key_of(record.name) else key)

    def log(self, action: str, subject: str, by: str | None = None, detail: str = "") -> None:
        entry = record_id(self.now, action, subject, by, detail)
        self.activities[entry] = Activity(
            id=entry, at=self.now, action=action, subject=subject, by=by, detail=detail
        )

    def alert(self, alert: Alert) -> None:
        self.put("outbox", alert.id, Outgoing(alert=alert))
        self.log(f"alert:{alert.event}", alert.subject, detail=alert.title)

    def discard(self) -> None:
        for (section, key), old in self.before.items():
            self.state.put(section, key, old)
        self.before = {}
