"""Rows and times as the commands print them."""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import click
from rich.cells import cell_len

from orchestrator.core.formatting import length, printable

_COLOURS = {
    **dict.fromkeys(("fresh", "succeeded"), "green"),
    **dict.fromkeys(("running", "queued"), "cyan"),
    **dict.fromkeys(("outdated", "paused", "cancelled"), "yellow"),
    **dict.fromkeys(("failed", "lost"), "red"),
}
_WIDEST = 48  # A longer name pushes its own row out, and not every other.
_NARROWEST_TEXT = 30


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """In a pipe, one whole line a row, for grep. On a terminal the last column wraps."""
    lines = [list(headings), *([_one_line(cell) for cell in row] for row in rows)]
    widths = [min(max(cell_len(line[i]) for line in lines), _WIDEST) for i in range(len(headings) - 1)]
    indent = sum(widths) + 2 * len(widths)
    room = shutil.get_terminal_size().columns - indent - 1 if sys.stdout.isatty() else 0
    for number, (*cells, last) in enumerate(lines):
        if room >= _NARROWEST_TEXT:
            last = ("\n" + " " * indent).join(textwrap.wrap(last, room))
        line = "".join(map(_padded, cells, widths, headings)) + last
        click.secho(line.rstrip(), bold=number == 0 or None)


def _padded(cell: str, width: int, heading: str) -> str:
    colour = _COLOURS.get(cell) if heading in ("State", "Status") else None
    return (click.style(cell, fg=colour) if colour else cell) + " " * (max(width - cell_len(cell), 0) + 2)


def _one_line(cell: object) -> str:
    """Names and messages come from outside, and must not be able to steer the terminal."""
    return "" if cell is None else printable(str(cell))


def local(at: str | None, timezone: str, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return f"{datetime.fromisoformat(at).astimezone(ZoneInfo(timezone)):{pattern}}" if at else ""


def took(seconds: float | None) -> str:
    return "" if seconds is None else length(timedelta(seconds=seconds))
