"""Texts too long for a row, stored under the hash of their content. They are never changed."""

from orchestrator.core.history import digest
from orchestrator.engine.store import rows
from orchestrator.storage.base import VALUE_BYTES_MAX, StorageError, Table, Write

_CHUNK = VALUE_BYTES_MAX // 4 - 10  # Characters, each of up to four bytes.


def save(table: Table, text: str) -> str:
    name = digest(text)
    for number, start in enumerate(range(0, len(text) + 1, _CHUNK)):
        table.commit(
            [Write(f"{rows.PLANS}{name}.{number:04d}", rows.versioned(text[start : start + _CHUNK]))]
        )
    return name


def load(table: Table, name: str) -> str:
    prefix = f"{rows.PLANS}{name}."
    text = "".join(rows.checked(row.value) for row in table.range(prefix, rows.end_of(prefix)))
    if digest(text) != name:
        raise StorageError(f"the stored plan {name} is incomplete")
    return text
