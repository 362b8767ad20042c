"""The process's copy of the state, kept up to date from the change rows, and the one commit."""

import uuid
from dataclasses import replace
from datetime import datetime

from orchestrator.core.assess.cache import VerdictCache
from orchestrator.core.draft import Draft
from orchestrator.core.plan.graph import Graph
from orchestrator.core.plan.inheritance import Inheritance
from orchestrator.core.plan.types import Model, Plan
from orchestrator.core.state import State
from orchestrator.engine.store import chunks, rows
from orchestrator.engine.store.rows import Head, Revision
from orchestrator.storage.base import Expect, Storage, StorageError, Write, WriteConflictError

_SENDS_MAX = 3


class OvertakenError(WriteConflictError):
    """The conflict was over the head, and not over some other row's condition."""


class StoredPlan(Model):
    plan: Plan
    added: dict[str, datetime] = {}
    lineage: Inheritance = Inheritance()


class Journal:
    """Not safe between threads: the ledger holds a lock around it."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.head = Head()
        self.cache = VerdictCache(Graph(Plan()), State())
        self._etag: str | Expect | None = None  # The head's, when we know it.
        self._warm = False
        self._planned: Revision | None = None  # The revision that `outlook` was built on.

    def sync(self) -> None:
        """One range query when warm."""
        if not (self._warm and self._replay()):
            self._warm = False
            self._load()
            if not self._replay():
                raise StorageError("the store's change log has a gap")
            self._warm = True
        revision = self.head.revision
        if revision and revision != self._planned:
            stored = StoredPlan.model_validate_json(chunks.load(self._storage.side, revision.plan))
            self.cache = VerdictCache(Graph(stored.plan, stored.added, stored.lineage), self.cache.state)
            self._planned = revision

    def _load(self) -> None:
        """A scan is no snapshot, so the head is read first and the changes since are replayed over it."""
        table, state = self._storage.state, State()
        row = table.get(rows.HEAD)
        self.head = rows.decode(Head, row.value) if row else Head()
        self._etag = row.etag if row else Expect.ABSENT
        for stored in table.range(rows.STATE, rows.end_of(rows.STATE)) if row else ():
            state.put(*rows.read_state_line(rows.checked(stored.value)))
        self.cache, self._planned = VerdictCache(Graph(Plan()), state), None

    def _replay(self) -> bool:
        """False when the changes that we lack have been swept away."""
        start = rows.change_key(self.head.sequence + 1)
        for row in self._storage.state.range(start, rows.end_of(rows.CHANGES)):
            head, lines = rows.decode_change(row.value)
            if head.sequence != self.head.sequence + 1:
                return False
            for change in [rows.read_state_line(line) for line in lines]:
                self.cache.state.put(*change)
            self.head, self._etag = head, None
        return True

    def commit(self, draft: Draft, revision: Revision | None = None) -> None:
        """Store the draft, or raise. A conflict means that it certainly was not stored."""
        head = Head(
            sequence=self.head.sequence + 1,
            at=draft.now,
            token=uuid.uuid4().hex,
            revision=revision or self.head.revision,
        )
        writes = [Write(rows.HEAD, rows.encode(head), self._head_etag()), *self._writes(draft, head)]
        if revision:
            writes.append(Write(rows.revision_key(revision.revision), rows.encode(revision)))
        self._etag = None
        self._etag = self._send(writes, head)
        self.head = head

    def _head_etag(self) -> str | Expect:
        if self._etag is None:
            row = self._storage.state.get(rows.HEAD)
            stored = rows.decode(Head, row.value) if row else Head()
            if replace(stored, at=None) != replace(self.head, at=None):
                # A head that is behind ours belongs to a store that was restored or replaced.
                self._warm = stored.sequence > self.head.sequence
                raise OvertakenError("another instance has committed")
            self._etag = row.etag if row else Expect.ABSENT
        return self._etag

    def _writes(self, draft: Draft, head: Head) -> list[Write]:
        writes, lines = [], []
        for (section, key), old in draft.before.items():
            value = draft.state.get(section, key)
            if value is not None or old is not None:
                lines.append(rows.state_line(section, key, value))
                stored = None if value is None else rows.versioned(lines[-1])
                writes.append(Write(rows.state_key(section, key), stored))
        writes.append(Write(rows.change_key(head.sequence), rows.encode_change(head, lines)))
        for record in draft.records.values():
            text = rows.encode(record)
            writes += [Write(key, text) for key in rows.record_keys(record)]
        writes += [Write(rows.ACTIVITY + key, rows.encode(entry)) for key, entry in draft.activities.items()]
        writes += [Write(rows.load_key(*place), rows.encode(note)) for place, note in draft.loads.items()]
        # The condition finds a repeated event at no cost to those that are new.
        writes += [
            Write(rows.seen_key(one), rows.encode(draft.now), Expect.ABSENT) for one in draft.event_ids
        ]
        return writes

    def _send(self, writes: list[Write], head: Head) -> str | None:
        """After any error, look for our token: a write that succeeded can still report a conflict.

        A write that timed out may yet land. So the same one is sent again, and only one of them can.
        """
        table, sends = self._storage.state, 0
        while True:
            sends += 1
            try:
                return table.commit(writes)[rows.HEAD]
            except StorageError as error:
                row = table.get(rows.change_key(head.sequence))
                if row and rows.decode_change(row.value)[0].token == head.token:
                    return None
                if row:
                    raise OvertakenError("another instance has committed") from None
                if isinstance(error, WriteConflictError) or sends == _SENDS_MAX:
                    raise
