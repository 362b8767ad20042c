"""Receipts for requests that must take effect once, whichever instances their copies reach."""

import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from orchestrator.engine.store import rows
from orchestrator.errors import ConflictError
from orchestrator.storage.base import Expect, StorageError, Table, Write, WriteConflictError

KEPT = timedelta(hours=1)  # At least.
_LOOKS, _LOOK_EVERY_SECONDS = 300, 0.2  # A copy waits a minute for the first request to end.
_SWEPT_AT_ONCE = 20


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    location: str = ""
    body: str = ""


@dataclass(frozen=True, slots=True)
class _Receipt:
    at: datetime
    holder: str
    reply: Reply | None = None  # None while the first request is being handled.


def reply_of(table: Table, digest: str) -> Reply | None:
    row = table.get(rows.RECEIPTS + digest)
    return rows.decode(_Receipt, row.value).reply if row else None


class Receipt:
    """One request's row in the side table. `digest` is the same for every copy of the request."""

    def __init__(self, table: Table, digest: str, now: datetime) -> None:
        self._table, self._key = table, rows.RECEIPTS + digest
        self._ours = _Receipt(now, uuid.uuid4().hex)

    def claim(self) -> Reply | None:
        """None when this copy is the one to act. Otherwise the reply that the first copy got."""
        for _ in range(_LOOKS):
            row = self._table.get(self._key)
            if row is None:
                with suppress(WriteConflictError):
                    self._table.commit([Write(self._key, rows.encode(self._ours), Expect.ABSENT)])
                    return None
                continue
            found = rows.decode(_Receipt, row.value)
            if found.reply or found.holder == self._ours.holder:
                return found.reply
            time.sleep(_LOOK_EVERY_SECONDS)
        raise ConflictError("this form was sent already and has had no answer; see Activity for what it did")

    def settle(self, reply: Reply | None) -> None:
        """Keep the reply for copies; with None, let them act. It never raises: the work is done."""
        with suppress(StorageError):
            value = rows.encode(replace(self._ours, reply=reply)) if reply else None
            self._table.commit([Write(self._key, value)])
            self._sweep()

    def _sweep(self) -> None:
        """Delete the old ones among a few rows. Keys are hashes, so in time each row is among them."""
        after = list(self._table.range(self._key, rows.end_of(rows.RECEIPTS), _SWEPT_AT_ONCE))
        before = self._table.range(rows.RECEIPTS, self._key, _SWEPT_AT_ONCE)
        oldest = self._ours.at - KEPT
        if old := [row for row in (*before, *after) if rows.decode(_Receipt, row.value).at < oldest]:
            self._table.commit([Write(row.key, None, row.etag) for row in old])
