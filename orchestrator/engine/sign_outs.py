"""Browser sessions that were signed out. Each is stored until its cookie would have expired anyway."""

from contextlib import suppress
from datetime import datetime, timedelta

from orchestrator.core.history import digest
from orchestrator.engine.store import rows
from orchestrator.storage.base import COMMIT_ROWS_MAX, Table, Write, WriteConflictError

_MARGIN = timedelta(days=1)  # For an instance whose clock is behind.


class SignOuts:
    def __init__(self, table: Table) -> None:
        self._table = table

    def has(self, session_id: str, until: datetime) -> bool:
        return self._table.get(_key(until) + digest(session_id)) is not None

    def add(self, session_id: str, until: datetime, now: datetime) -> None:
        self._table.commit([Write(_key(until) + digest(session_id), rows.encode(now))])
        if expired := list(self._table.range(rows.SIGN_OUTS, _key(now - _MARGIN), COMMIT_ROWS_MAX)):
            with suppress(WriteConflictError):  # Another instance was first.
                self._table.commit([Write(row.key, None) for row in expired])


def _key(until: datetime) -> str:
    return f"{rows.SIGN_OUTS}{int(until.timestamp()):012d}."
