"""Take a service's error apart: its codes, its message, its table and its own words."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.parsing.text import masked

MESSAGE_LENGTH_MAX = 600
_READ_MAX = 8000
_DEPTH_MAX = 12
_CODE_KEYS = ("errorcode", "code")
_TEXT_KEYS = ("errordescription", "message")
_TEXT_DETAILS = ("Message", "_Label")  # The other details name servers and paths.
_JSON_START = re.compile(r'\{\s*"')
_PAIR = re.compile(r'"(\w+)"\s*:\s*"([^"]*)')
_TABLE = re.compile(r"(?:^|\s)Table: (.*)", re.DOTALL)
# Users' names and data stand in privacy tags, in quotes, or after "Key =". An apostrophe ends no quote.
_USERS_TEXT = re.compile(
    r"<(oii|pii|pi|euii|ii)>.*?(?:</\1>|$)|(?<!\w)'.*?(?:'(?!\w)|$)|\".*?(?:\"|$)"
    r"|\b(?:Key|Value|Detail) = .*|(?<=Operation on target ).*?(?= failed|$)",
    re.DOTALL,
)
# A pipeline or a capacity gives the code of the cause inside its message, in these places.
_INNER_CODE = re.compile(r"(?:errorCode: |error code |Error: \[|failed: )([A-Z][A-Za-z]{11,60})\b")
_NOTEBOOK_SESSION = re.compile(r"Failed to create Livy session[^']{0,60}Error: \[(\w+)\]")


@dataclass(frozen=True, slots=True)
class ErrorText:
    codes: tuple[str, ...] = ()  # The outermost comes first.
    message: str = ""  # For people; it holds no JSON.
    table: str = ""
    words: str = ""  # The message without users' names and data. Rules read only this and the codes.

    @property
    def code(self) -> str:
        return self.codes[-1] if self.codes else ""

    @property
    def said(self) -> str:
        return f"{self.message} Table: {self.table}".strip() if self.table else self.message


def take_apart(*errors: object) -> ErrorText:
    """The first message is the cause; later ones mostly say that the transaction was cancelled."""
    parts = [part for error in errors for part in _parts(error, 0)]
    texts = [text for is_code, text in parts if not is_code and text.strip()]
    table = next((found[1] for text in texts if (found := _TABLE.search(text))), "")
    message = next(filter(None, (_TABLE.sub("", text).strip() for text in texts)), "")
    words = re.sub(r"</?ccon>", "", _USERS_TEXT.sub("_", message))
    codes = [plain(text, 100) for is_code, text in parts if is_code]
    codes += _INNER_CODE.findall(words) + _NOTEBOOK_SESSION.findall(message)
    return ErrorText(tuple(dict.fromkeys(codes)), plain(message), plain(table, 100), " ".join(words.split()))


def without_json(message: object) -> str:
    """A message as it is, or the words and the code of any JSON in it. Pass the result to `plain`."""
    parts = list(_parts(message, 0))
    said = next((text.strip() for is_code, text in parts if not is_code and text.strip()), "")
    code = next((text for is_code, text in reversed(parts) if is_code), "")
    return f"{said} ({code})" if said and code else said or code


def plain(text: object, limit: int = MESSAGE_LENGTH_MAX) -> str:
    """A service's words on one bounded line, without privacy tags, a URL's query or a plain secret."""
    line = re.sub(r"</?(?:oii|pii|pi|ccon|euii|ii)>", "", str(text)[: limit * 4], flags=re.IGNORECASE)
    line = re.sub(r"(https?://[^\s?]+)\?[^\s'\"]+", r"\1", line)
    line = masked("".join(c for c in " ".join(line.split()) if c.isprintable()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def _parts(error: object, depth: int) -> Iterator[tuple[bool, str]]:
    """Each code (True) and each text (False). JSON may stand in a string, with words around it."""
    if depth > _DEPTH_MAX:
        return
    if isinstance(error, str):
        yield from _parts_of_text(error[:_READ_MAX], depth)
    elif isinstance(error, list):
        for entry in error[:30]:
            yield from _parts(entry, depth + 1)
    elif isinstance(error, dict):
        fields = {str(key).lower(): value for key, value in error.items()}
        if isinstance(detail := fields.get("detail"), dict):
            if str(fields.get("code", "Message")).endswith(_TEXT_DETAILS):
                yield from _parts(detail.get("value"), depth + 1)
            return
        yield from ((True, str(fields[key])) for key in _CODE_KEYS if fields.get(key))
        for key in (*_TEXT_KEYS, "error", "pbi.error", "details", "moredetails"):
            yield from _parts(fields.get(key), depth + 1)


def _parts_of_text(text: str, depth: int) -> Iterator[tuple[bool, str]]:
    found = _JSON_START.search(text)
    if not found:
        yield False, text
        return
    before = text[: found.start()]
    try:
        inner, end = json.JSONDecoder().raw_decode(text, found.start())
    except (ValueError, RecursionError):  # The service cuts long errors short.
        pairs = _PAIR.findall(text.replace('\\"', '"'))
        inner, end = [{key: value} for key, value in pairs if key.lower() in _CODE_KEYS][:2], len(text)
    if before.count("'") % 2 or re.search(r'(?:"|ii>)$', before):  # The JSON is a user's quoted value.
        yield False, f"{before}…{text[end:]}"
        return
    yield from _parts(inner, depth + 1)
    yield False, before + _JSON_START.split(text[end:])[0]
