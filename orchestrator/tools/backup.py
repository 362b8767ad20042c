"""Copy a store's plan, state and history to a file while it runs, and from the file into an empty store.

The file is JSON Lines, gzipped if its name ends in `.gz`: a header, then `[table, key, value]` for each
row exactly as it is stored, then the number of rows and the SHA-256 of all the lines before.
"""

import gzip
import hashlib
import json
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from orchestrator.core.history import Activity, RunRecord
from orchestrator.core.plan.environment import check_environment
from orchestrator.core.plan.types import Plan
from orchestrator.core.state import SECTIONS
from orchestrator.engine.store import overflow, rows
from orchestrator.engine.store.journal import Journal, StoredPlan
from orchestrator.errors import ConflictError, UserError
from orchestrator.storage import limits
from orchestrator.storage.base import (
    COMMIT_BYTES_MAX,
    COMMIT_ROWS_MAX,
    VALUE_BYTES_MAX,
    Expect,
    Storage,
    Table,
    Write,
    WriteConflictError,
)

FORMAT = 1
PRODUCT = "powerbi-refresh-orchestrator"
QUIET_FOR = timedelta(minutes=4)  # Longer than the gap between heartbeats at the slowest timer in Azure.
_LINE_BYTES_MAX = 8 * VALUE_BYTES_MAX  # JSON spells a byte in up to six.
_FIRST, _LAST = "-", "~~"  # Around every key.
_RESTORING = "restoring "

Line = tuple[str, str, str]  # The table, the key and the value.


@dataclass(frozen=True, slots=True)
class Summary:
    taken_at: datetime
    revision: int | None
    rows: int
    sha256: str


class _Snapshot:
    """The state as of one commit. History is read afterwards, and what later commits added is left out."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        journal = Journal(storage)
        journal.sync()
        self.head, self._state = journal.head, journal.cache.state
        if not self.head.sequence:
            raise UserError("The store is empty, so there is nothing to back up. Is it the right one?")
        sources = {**self._state.jobs, **self._state.targets}
        last_loads = (rows.load_key(key, source.serial) for key, source in sources.items())
        self._last_loads = {key.rpartition(".")[0]: key for key in last_loads}

    def lines(self) -> Iterator[Line]:
        table = self._storage.state
        yield "state", rows.HEAD, rows.encode(self.head)
        # By the last change, an instance that has seen the empty store learns that it must load afresh.
        if change := table.get(rows.change_key(self.head.sequence)):
            yield "state", change.key, change.value
        for section in SECTIONS:
            for key, value in sorted(getattr(self._state, section).items()):
                row_key, line = rows.state_key(section, key), rows.state_line(section, key, value)
                if overflow.too_long([line]):
                    line, pieces = overflow.split(line, row_key, self.head.sequence)
                    yield from (("state", piece.key, piece.value or "") for piece in pieces)
                yield "state", row_key, rows.versioned(line)
        for key, value in _all_but(
            table, rows.HEAD, rows.CHANGES, rows.STATE, rows.RUNS_BY_NAME, rows.OVERFLOW
        ):
            yield from (("state", kept, value) for kept in self._keys_for(key, value))
        for key, value in _all_but(self._storage.side, rows.HEARTBEAT, rows.RECEIPTS, rows.REFUSAL):
            yield "side", key, value

    def _keys_for(self, key: str, value: str) -> tuple[str, ...]:
        later = False
        if key.startswith(rows.RUNS_BY_TIME):
            record = rows.decode(RunRecord, value)
            later = record.started_at is not None and self._is_later(record.started_at)
            return () if later else rows.record_keys(record)
        if key.startswith(rows.SEEN):  # Kept without its effect, an event could never be sent again.
            later = self._is_later(rows.decode(datetime, value))
        elif key.startswith(rows.ACTIVITY):
            later = self._is_later(rows.decode(Activity, value).at)
        elif key.startswith(rows.LOADS):
            later = key > self._last_loads.get(key.rpartition(".")[0], "")
        elif key.startswith(rows.REVISIONS):
            later = key > rows.revision_key(self.head.revision.revision if self.head.revision else 0)
        return () if later else (key,)

    def _is_later(self, at: datetime) -> bool:
        assert self.head.at is not None
        if at < self.head.at:
            return False
        following = self._storage.state.get(rows.change_key(self.head.sequence + 1))
        if following is None:
            return False
        # Two commits can share a time, and then the row may be of either.
        return at > self.head.at or rows.decode_change(following.value)[0].at == at


def _all_but(table: Table, *prefixes: str) -> Iterator[tuple[str, str]]:
    ordered = sorted(prefixes)
    for start, stop in zip([_FIRST, *map(rows.end_of, ordered)], [*ordered, _LAST], strict=True):
        yield from ((row.key, row.value) for row in table.range(start, stop))


def backup(storage: Storage, path: Path, now: datetime) -> Summary:
    """The file appears only once it is whole. The store is only read."""
    snapshot = _Snapshot(storage)
    revision = snapshot.head.revision.revision if snapshot.head.revision else None
    header = {"backup": PRODUCT, "format": FORMAT, "taken_at": now.isoformat(), "revision": revision}
    checksum, count = hashlib.sha256(), -1
    with _using(path), tempfile.TemporaryDirectory(prefix=".backup-", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        with gzip.open(partial, "wb", 6) if path.suffix == ".gz" else partial.open("wb") as file:
            for entry in chain([header], snapshot.lines()):
                line = json.dumps(entry).encode()
                checksum.update(line)
                file.write(line + b"\n")
                count += 1
            file.write(json.dumps({"rows": count, "sha256": checksum.hexdigest()}).encode() + b"\n")
        partial.chmod(0o600)
        partial.replace(path)
    return Summary(now, revision, count, checksum.hexdigest())


@contextmanager
def _using(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{path} is cut short or damaged.") from None
    except OSError as error:
        raise UserError(f"Cannot use {path}: {error.strerror or error}") from None


class _Reader:
    """One pass over a file. `summary` is set once its end has been reached and found sound."""

    summary: Summary

    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[Line]:
        path, checksum, count = self._path, hashlib.sha256(), 0
        entries = self._entries()
        line, header = next(entries, (b"", None))
        if not (isinstance(header, dict) and header.get("backup") == PRODUCT):
            raise UserError(f"{path} is not a backup made by `refreshctl backup`.")
        if header.get("format") != FORMAT:
            raise UserError(
                f"{path} is in format {header.get('format')}, and this release reads {FORMAT}: upgrade it."
            )
        checksum.update(line)
        for line, entry in entries:
            if isinstance(entry, dict):
                if entry != {"rows": count, "sha256": checksum.hexdigest()} or next(entries, None):
                    raise UserError(f"{path} does not match its checksum: it was changed or damaged.")
                taken_at = datetime.fromisoformat(header["taken_at"])
                self.summary = Summary(taken_at, header["revision"], count, entry["sha256"])
                return
            checksum.update(line)
            count += 1
            yield self._row(entry, count + 1)
        raise UserError(f"{path} is cut short: it ends after {count:,} rows, with no checksum.")

    def _entries(self) -> Iterator[tuple[bytes, Any]]:
        with _using(self._path), ExitStack() as stack:
            raw = stack.enter_context(self._path.open("rb"))
            file = stack.enter_context(gzip.open(raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            while line := file.readline(_LINE_BYTES_MAX):
                # Git and editors change line ends and add a mark, and neither counts as damage.
                if line := line.removeprefix(b"\xef\xbb\xbf").strip():
                    try:
                        yield line, json.loads(line)
                    except (ValueError, RecursionError):
                        yield line, None

    def _row(self, entry: Any, number: int) -> Line:
        match entry:
            case ["state" | "side" as table, str(key), str(value)] if value[:1].isdigit():
                rows.checked(value)
                try:
                    limits.check_writes([Write(key, value)])
                except ValueError:
                    pass
                else:
                    return table, key, value
        raise UserError(f"{self._path} is cut short or damaged at line {number:,}.")


def verify(path: Path) -> Summary:
    """Read the whole file, and raise unless this release could restore it."""
    return _verified(path)[0]


def _verified(path: Path) -> tuple[Summary, dict[str, str]]:
    """With the head and the last change, which make the other rows count."""
    reader = _Reader(path)
    opening = {
        key: value
        for table, key, value in reader
        if table == "state" and (key == rows.HEAD or key.startswith(rows.CHANGES))
    }
    if rows.HEAD not in opening:
        raise UserError(f"{path} holds no state.")
    return reader.summary, opening


def restore(storage: Storage, path: Path, now: datetime, environment: str = "") -> Summary:
    """Nothing is written until the file has been checked. After an interruption, call it again."""
    summary, opening = _verified(path)
    if environment and (revision := rows.decode(rows.Head, opening[rows.HEAD]).revision):
        check_environment(_plan_in(path, revision.plan), environment, f"the plan in {path}")
    head = storage.state.get(rows.HEAD)
    if head and head.value == opening[rows.HEAD]:  # An earlier call got to the end.
        return summary
    # No instance can read this head, so none acts on half a store.
    marker = _RESTORING + summary.sha256
    if head and head.value == marker:
        etag = head.etag
    else:
        _check_vacant(storage, head.value if head else None, now)
        etag = _commit_heads(storage, [Write(rows.HEAD, marker, Expect.ABSENT)])
    reader = _Reader(path)
    for name, lines in groupby(reader, key=lambda line: line[0]):
        table = storage.state if name == "state" else storage.side
        writes = (Write(key, value) for _, key, value in lines if name == "side" or key not in opening)
        for batch in _batches(writes):
            table.commit(batch)
    if reader.summary != summary:
        raise UserError(f"{path} changed while it was being restored.")
    last = [
        Write(key, value, etag if key == rows.HEAD else Expect.ANYTHING) for key, value in opening.items()
    ]
    _commit_heads(storage, last)
    return summary


def _plan_in(path: Path, name: str) -> Plan:
    prefix = f"{rows.PLANS}{name}."
    found = (value for table, key, value in _Reader(path) if table == "side" and key.startswith(prefix))
    return StoredPlan.model_validate_json("".join(map(rows.checked, found))).plan


def _check_vacant(storage: Storage, head: str | None, now: datetime) -> None:
    if head and head.startswith(_RESTORING):
        raise ConflictError(
            "The store holds an unfinished restore of another backup. Run that restore again, or begin "
            "with an empty store."
        )
    beat = storage.side.get(rows.HEARTBEAT)
    if beat and (quiet := now - rows.decode(datetime, beat.value)) < QUIET_FOR:
        raise ConflictError(
            f"The store is in use: its timer ticked {max(quiet.total_seconds(), 0):.0f} s ago. Stop the app "
            f"and wait {QUIET_FOR.seconds // 60} minutes. Nothing was changed."
        )
    if next(storage.state.range(_FIRST, _LAST, 1), None):
        raise ConflictError(
            "The store is not empty, and a restore never overwrites. Use a new folder, or in Azure delete "
            "the two tables. Nothing was changed."
        )


def _commit_heads(storage: Storage, writes: list[Write]) -> str:
    try:
        return storage.state.commit(writes)[rows.HEAD]
    except WriteConflictError:
        raise ConflictError("Something else wrote to the store meanwhile. Stop it, and try again.") from None


def _batches(writes: Iterable[Write]) -> Iterator[list[Write]]:
    batch: list[Write] = []
    size = 0
    for write in writes:
        length = len(limits.to_bytes(write.value or ""))
        if len(batch) == COMMIT_ROWS_MAX or size + length > COMMIT_BYTES_MAX:
            yield batch
            batch, size = [], 0
        batch.append(write)
        size += length
    if batch:
        yield batch
