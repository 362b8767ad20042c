"""One commit in the making: the rows changed so far, and what must be stored or sent with them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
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


class DraftFullError(Exception):
    """A step did not fit and was taken back. Commit the draft, and take the step again in a new one."""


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
        self._undo: list[tuple[Section, str, Any]] = []

    @property
    def rows(self) -> int:
        # A record is stored twice: by name and by time.
        others = len(self.activities) + len(self.loads) + len(self.event_ids)
        return len(self.before) + 2 * len(self.records) + others

    @contextmanager
    def step(self) -> Iterator[None]:
        """Keep the changes of the block together. If they overfill the draft, take them back and raise.

        The first step always stays, so that work goes on however small `rows_max` is.
        """
        if not self.rows or self.rows_max == sys.maxsize:
            yield
            return
        mark = len(self._undo)
        saved = self.before.copy(), self.records.copy(), self.activities.copy(), self.loads.copy()
        event_ids = self.event_ids.copy()
        yield
        if self.rows > self.rows_max:
            self._undo_to(mark)
            self.before, self.records, self.activities, self.loads = saved
            self.event_ids = event_ids
            raise DraftFullError

    def put(self, section: Section, key: str, value: Any) -> None:
        old = self.state.get(section, key)
        if value != old:
            self.before.setdefault((section, key), old)
            self._undo.append((section, key, old))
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
        self._undo_to(0)
        self.before = {}

    def _undo_to(self, mark: int) -> None:
        while len(self._undo) > mark:
            self.state.put(*self._undo.pop())
