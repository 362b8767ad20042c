"""State that is too long for a row. It is stored in chunks, and its row holds only their name.

The chunks are written before the commit and never changed, so the commit alone makes them count.
"""

from orchestrator.core.history import digest
from orchestrator.engine.store import chunks, rows
from orchestrator.storage.base import VALUE_BYTES_MAX, Table, Write
from orchestrator.storage.limits import to_bytes

LINES_BYTES_MAX = VALUE_BYTES_MAX - 50_000  # A change row holds the head as well.
_MARK = "\t\t"  # Stands between a line's key and its chunks' name. JSON holds no raw tab.


def size(line: str) -> int:
    return len(to_bytes(line)) + 1


def too_long(lines: list[str]) -> list[int]:
    """Which lines must overflow, longest first, for all of them to fit in one row."""
    sizes = list(map(size, lines))
    excess, found = sum(sizes) - LINES_BYTES_MAX, []
    for index in sorted(range(len(lines)), key=sizes.__getitem__, reverse=True):
        if excess <= 0:
            break
        found.append(index)
        excess -= sizes[index] - len(lines[index].rpartition("\t")[0])
    return found


def split(line: str, row_key: str, sequence: int) -> tuple[str, list[Write]]:
    """The short line that stands for this one in a commit of that sequence number, and the chunks."""
    name = f"{rows.overflow_key(sequence)}.{row_key}.{digest(line)}"
    return line.rpartition("\t")[0] + _MARK + name, chunks.split(name, line)


def whole(table: Table, line: str) -> str:
    """The line itself, or the one that it stands for. Raises IncompleteError once that has been swept."""
    _, mark, name = line.partition(_MARK)
    return chunks.join(table, name) if mark else line


def is_in_use(table: Table, chunk_key: str) -> bool:
    name = chunk_key.rpartition(".")[0]
    row = table.get(name.split(".", 2)[2].rpartition(".")[0])
    return row is not None and row.value.endswith(_MARK + name)
