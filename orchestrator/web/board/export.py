"""History as a CSV file for Excel, and as a paged feed for Power BI."""

import csv
import io
import unicodedata
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice

from flask import jsonify, make_response, request
from werkzeug.wrappers import Response

from orchestrator.core.formatting import printable
from orchestrator.core.history import RunRecord
from orchestrator.engine.history import PAGE_MAX
from orchestrator.engine.lateness import RunIndex, upstream_of, why_late
from orchestrator.errors import TooLargeError, UserError
from orchestrator.web.access import engine, needs
from orchestrator.web.board.page import blueprint, graph, number
from orchestrator.web.callers import Right

DAYS_DEFAULT, DAYS_MAX = 30, 3650
CSV_ROWS_MAX = 100_000  # Azure holds a whole reply in memory.
Cell = str | int | None


def _since() -> datetime:
    days = number("days", DAYS_DEFAULT)
    if not 1 <= days <= DAYS_MAX:
        raise UserError(f"`days` must be from 1 to {DAYS_MAX}")
    return engine().clock() - timedelta(days=days)


def _seconds(start: datetime | None, end: datetime | None) -> int | None:
    return max(0, round((end - start).total_seconds())) if start and end else None


def _time(at: datetime | None, zone: tzinfo) -> str | None:
    """With no offset, which neither Excel nor a Power BI model can hold."""
    return f"{at.astimezone(zone):%Y-%m-%d %H:%M:%S}" if at else None


def _row(run: RunRecord, zone: tzinfo, upstream: RunIndex) -> dict[str, Cell]:
    late = why_late(run, upstream)
    return {
        "day": run.day.isoformat() if run.day else None,
        "name": run.name,
        "type": run.type,
        "status": run.status,
        "origin": run.origin,
        "ready_at": _time(run.ready_at, zone),
        "started_at": _time(run.started_at, zone),
        "ended_at": _time(run.ended_at, zone),
        "started_at_utc": _time(run.started_at, UTC),
        "waited_seconds": _seconds(run.ready_at, run.started_at),
        "duration_seconds": _seconds(run.started_at, run.ended_at),
        "pools": ", ".join(run.pools),
        "spoiled_by": run.spoiled_by,
        "by": run.by,
        "message": run.message,
        "id": f"run-{run.id}",
        "deadline": _time(run.deadline, zone),
        "late_seconds": None if run.lateness is None else round(run.lateness.total_seconds()),
        "cause": late.root.text if late else None,
        "cause_code": late.root.code if late else None,
        "cause_name": late.root.name if late else None,
    }


def _rows(runs: list[RunRecord], zone: tzinfo) -> list[dict[str, Cell]]:
    upstream = upstream_of(runs, engine().history)
    return [_row(run, zone, upstream) for run in runs]


def _as_text(cell: Cell) -> Cell:
    """Keep Excel from running a cell as a formula, even where it splits our line at semicolons."""
    if not isinstance(cell, str):
        return cell
    return ";".join(f"'{part}" if _is_formula(part) else part for part in printable(cell).split(";"))


def _is_formula(text: str) -> bool:
    return unicodedata.normalize("NFKC", text).lstrip(' "').startswith(("=", "+", "-", "@"))


@blueprint.get("/export/runs.csv")
@needs(Right.VIEW)
def runs_csv() -> Response:
    zone = graph().plan.zone
    runs = engine().history.all_runs(request.args.get("name") or None, since=_since())
    text = io.StringIO()
    text.write("\ufeff")  # Without it, Excel reads the file in the local code page.
    writer = csv.writer(text)
    writer.writerow(_row(RunRecord(id="", name="", type="job", status=""), zone, RunIndex(())))
    allowed = islice(runs, CSV_ROWS_MAX)
    while some := list(islice(allowed, PAGE_MAX)):
        writer.writerows(map(_as_text, row.values()) for row in _rows(some, zone))
    if next(runs, None):
        raise TooLargeError(f"that is more than {CSV_ROWS_MAX:,} runs; ask for fewer `days`, or use the feed")
    headers = {
        "Content-Type": "text/csv; charset=utf-8",
        "Content-Disposition": "attachment; filename=runs.csv",
    }
    return make_response(text.getvalue(), headers)


@blueprint.get("/export/runs.json")
@needs(Right.VIEW)
def runs_feed() -> Response:
    plan, name, cursor = graph().plan, request.args.get("name") or None, request.args.get("cursor")
    runs = engine().history.runs(name, limit=PAGE_MAX, cursor=cursor, since=_since())
    return jsonify(runs=_rows(runs.items, plan.zone), next=runs.next, timezone=plan.timezone)
