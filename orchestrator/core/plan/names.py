"""Names of jobs, targets and pools."""

import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated

from pydantic import AfterValidator

NAME_LENGTH_MAX = 400


def key_of(name: str) -> str:
    """The form in which names are compared: case, outer spaces and Unicode composition do not count."""
    # A no-break space, as pasted from a web page or a spreadsheet, looks like any other.
    return unicodedata.normalize("NFC", name.replace("\xa0", " ").strip().casefold())


def checked_name(name: str) -> str:
    name = name.strip()
    if not name:
        raise ValueError("a name cannot be empty")
    if len(name) > NAME_LENGTH_MAX:
        raise ValueError(f"a name holds at most {NAME_LENGTH_MAX} characters, not {len(name)}")
    if not name.isprintable() and any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
        raise ValueError(f"a name cannot hold control characters: {name!r}")
    return name


def near_miss(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` was probably meant to be."""
    by_key = {key_of(other): other for other in known}
    close = get_close_matches(key_of(name), by_key, n=1, cutoff=0.8)
    return by_key[close[0]] if close else None


Name = Annotated[str, AfterValidator(checked_name)]
