"""Where the watcher stopped: one small JSON file."""

import os
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ValidationError

from orchestrator.errors import UserError


class OpenRun(BaseModel):
    """A job, or a step of Agent's, that was reported as started."""

    local_start: datetime
    started_at: AwareDatetime
    history_id: int = 0  # Agent's newest history row when it was first seen. Its outcome comes after.
    missed: int = 0


class Cursor(BaseModel):
    format: Literal[1] = 1
    source: str
    read_at: AwareDatetime | None = None
    sent: set[str] = set()  # The rows of the last reading, which overlaps the next.
    history_after: int | None = None
    open_runs: dict[str, OpenRun] = {}
    targets: set[str] | None = None  # Names whose rows are refreshes. None until the API has been asked.
    written_at: AwareDatetime | None = None
    written: set[str] = set()


def load_cursor(path: Path, source: str) -> Cursor:
    try:
        cursor = Cursor.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return Cursor(source=source)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError:
        raise UserError(
            f"{path} is not a cursor that this release can read; delete it to start again from --lookback"
        ) from None
    if cursor.source != source:
        raise UserError(f"{path} is the cursor for {cursor.source}; give {source} its own with --cursor")
    return cursor


def save_cursor(path: Path, cursor: Cursor) -> None:
    """A crash or a power cut leaves the old file or the new one, never half of either."""
    draft = path.with_name(f"{path.name}.new")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(cursor.model_dump_json().encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
