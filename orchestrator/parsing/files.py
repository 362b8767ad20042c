"""A user's file as bytes or text, within a size limit."""

import json
from pathlib import Path

from orchestrator.errors import TooLargeError, UserError

MEGABYTE = 1024 * 1024


def read_bytes(path: Path, size_max: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(size_max + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > size_max:
        raise TooLargeError(f"{path}: larger than the limit of {size_max // MEGABYTE} MB")
    return data


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark; else what Windows calls ANSI."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
