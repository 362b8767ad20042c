"""An export's file name, subject and text. What fills a `{{name}}` stays text."""

import re
from collections.abc import Callable, Mapping

from orchestrator.core.plan.types import Scalar
from orchestrator.services.transport.values import PLACEHOLDER, as_text

_LINE_MAX = 200


def filled(template: str, values: Mapping[str, Scalar], clean: Callable[[str], str] = str) -> str:
    return PLACEHOLDER.sub(lambda found: clean(as_text(values.get(found[1], found[0]))), template)


def one_line(text: str) -> str:
    return "".join(c for c in " ".join(text.split()) if c.isprintable())[:_LINE_MAX]


def _file_safe(text: str) -> str:
    return re.sub(r'[\\/:*?"<>|]', "_", one_line(text))


def file_name(template: str, values: Mapping[str, Scalar], extension: str, *, folders: bool) -> str:
    """Only a `/` in the plan's own template makes a folder."""
    name = filled(re.sub(rf"(?i)\.{extension}$", "", template), values, _file_safe)
    parts = (_file_safe(part).strip(". ") for part in (name.split("/") if folders else [name]))
    return f"{'/'.join(filter(None, parts)) or 'export'}.{extension}"
