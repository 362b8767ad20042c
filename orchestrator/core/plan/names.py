"""Names of jobs, targets and pools."""

import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nlargest
from typing import Annotated

from pydantic import AfterValidator

NAME_LENGTH_MAX = 400
_COMPARED_MAX = 10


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
    key = key_of(name)
    pairs = {key[start : start + 2] for start in range(len(key) - 1)}

    def likeness(other: str) -> float:
        return sum(map(other.__contains__, pairs)) / (len(key) + len(other) + 1)

    # difflib is slow, so it sees only the names that share the most pairs of letters with this one.
    close = get_close_matches(key, nlargest(_COMPARED_MAX, by_key, key=likeness), n=1, cutoff=0.8)
    return by_key[close[0]] if close else None


Name = Annotated[str, AfterValidator(checked_name)]
