"""The file that Power BI gives for one refresh of a dataflow: a row for each entity or partition."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from orchestrator.errors import TooLargeError, UserError
from orchestrator.parsing.dates import DATE_ORDERS, AmbiguousDateError, DateOrder, DateReader, date_reader
from orchestrator.parsing.sheets import Row, header_key, read_table

REQUIRED = {"Entity name": ("Table name", "Entity", "Table"), "Duration": ()}
OPTIONAL = {
    "Requested on": (),
    "Dataflow name": (),
    "Dataflow refresh status": (),
    "Partition name": ("Partition",),
    "Refresh status": ("Status",),
    "Start time": (),
    "End time": (),
    "Rows processed": (),
    "Bytes processed": (),
    "Max commit (KB)": ("Max commit",),
    "Processor Time": (),
    "Wait time": (),
    "Compute engine": (),
    "Error": ("Error message",),
}
ROWS_MAX = 100_000
LONGEST_REFRESH = timedelta(days=2)  # Premium stops one after 24 hours.
_TIMES = ("Requested on", "Start time", "End time")
_ABSENT = ("", "na", "n/a", "#n/a", "-")
_DURATION = re.compile(r"(?:(\d{1,3})\.)?(\d{1,4}):([0-5]\d):([0-5]\d(?:[.,]\d{1,9})?)")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\u2019\u202f])\d{3}(?:\1\d{3}){0,5}(?:(?!\1)[.,]0+)?")
_PLAIN_NUMBER = re.compile(r"\d{1,18}(?:[.,]\d{1,15})?(?:[eE]\+?[01]?\d)?")


@dataclass(frozen=True, slots=True)
class Step:
    """One row. None stands for a figure that Power BI did not give."""

    entity: str
    partition: str | None
    status: str
    started_at: datetime | None
    ended_at: datetime | None
    duration: timedelta | None
    rows: int | None
    bytes: int | None
    max_commit_kb: int | None
    processor_time: timedelta | None
    wait_time: timedelta | None
    engine: str | None
    error: str | None

    @property
    def has_premium_figures(self) -> bool:
        figures = (self.partition, self.engine, self.rows, self.max_commit_kb, self.processor_time)
        return any(figures) or bool(self.wait_time)


@dataclass(frozen=True, slots=True)
class DataflowRefresh:
    dataflow: str
    requested_on: str  # As written, when nothing shows whether its day or its month comes first.
    status: str
    steps: tuple[Step, ...]

    @property
    def premium(self) -> bool:
        return any(step.has_premium_figures for step in self.steps)

    @property
    def elapsed(self) -> timedelta | None:
        """From the first start to the last end."""
        starts = [step.started_at for step in self.steps if step.started_at]
        ends = [step.ended_at for step in self.steps if step.ended_at]
        return max(ends) - min(starts) if starts and ends else None


def read_history(path: Path, order: DateOrder | None = None) -> list[DataflowRefresh]:
    """The refreshes in a file, in its order. A download holds one; people paste several together."""
    table = read_table(path, REQUIRED, OPTIONAL, free_text="Error")
    if not table.rows:
        raise UserError(f"{table.source}: there are no rows below the header")
    if len(table.rows) > ROWS_MAX:
        raise TooLargeError(f"{table.source}: more than the limit of {ROWS_MAX:,} rows; analyze it in parts")
    try:
        return _refreshes(table.rows, date_reader(table.rows, *_TIMES, order=order), sure=True)
    except AmbiguousDateError:
        # One refresh has one or two dates, so they are often ambiguous. Only differences are needed, and
        # the wrong order shows itself: past midnight it puts a month between a start and its end.
        failure: UserError | None = None
        for guess in DATE_ORDERS:
            try:
                refreshes = _refreshes(table.rows, DateReader(guess), sure=False)
            except UserError as error:
                failure = error
                continue
            if all((refresh.elapsed or timedelta()) < LONGEST_REFRESH for refresh in refreshes):
                return refreshes
        if failure:
            raise failure from None
        raise


def _refreshes(rows: Sequence[Row], dates: DateReader, *, sure: bool) -> list[DataflowRefresh]:
    groups: dict[tuple[str, datetime | None], list[Row]] = {}
    for row in rows:
        dataflow = " ".join(row["Dataflow name"].split())
        groups.setdefault((dataflow, _moment(row, "Requested on", dates)), []).append(row)
    return [
        DataflowRefresh(
            dataflow,
            f"{requested:%Y-%m-%d %H:%M:%S}"
            if requested and sure
            else _given(group[0], "Requested on") or "",
            header_key(group[0]["Dataflow refresh status"]).capitalize(),
            tuple(_step(row, dates) for row in group),
        )
        for (dataflow, requested), group in groups.items()
    ]


def _step(row: Row, dates: DateReader) -> Step:
    if not row["Entity name"]:
        raise row.error("Entity name", "it is empty; if this is a row of totals, delete it")
    start, end = _moment(row, "Start time", dates), _moment(row, "End time", dates)
    duration = _duration(row, "Duration")
    if start and end and duration is None:
        if end < start:
            raise row.error("End time", f"{row['End time']!r} is before the start, {row['Start time']!r}")
        duration = end - start
    engine = _given(row, "Compute engine")
    return Step(
        entity=" ".join(row["Entity name"].split()),
        partition=_given(row, "Partition name"),
        status=header_key(row["Refresh status"]).capitalize(),
        started_at=start,
        # The duration holds when the clocks change during a refresh, and when Excel drops the seconds.
        ended_at=start + duration if start and duration is not None else end,
        duration=duration,
        rows=_count(row, "Rows processed"),
        bytes=_count(row, "Bytes processed"),
        max_commit_kb=_count(row, "Max commit (KB)"),
        processor_time=_duration(row, "Processor Time"),
        wait_time=_duration(row, "Wait time"),
        engine="Cached + Folded"
        if engine and header_key(engine) == "cachedfolded"
        else engine and engine.title(),
        error=_given(row, "Error"),
    )


def _given(row: Row, column: str) -> str | None:
    return None if row[column].lower() in _ABSENT else " ".join(row[column].split())


def _moment(row: Row, column: str, dates: DateReader) -> datetime | None:
    moment = dates(row, column) if _given(row, column) else None
    if moment and moment.tzinfo and column != "Requested on":
        moment = moment.astimezone(UTC)
    return moment and moment.replace(tzinfo=None)


def _duration(row: Row, column: str) -> timedelta | None:
    if (text := _given(row, column)) is None:
        return None
    if match := _DURATION.fullmatch(text):
        days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in match.groups("0"))
        return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    if re.fullmatch(r"\d\d:\d\d[.,]\d", text):
        raise row.error(
            column, f"{text!r} has lost its hours, as when Excel saves it; download the file again"
        )
    raise row.error(column, f"{text[:80]!r} is not a duration; write it as HH:MM:SS")


def _count(row: Row, column: str) -> int | None:
    """These are whole numbers, so 1.234 and 1,234 both mean a thousand and more."""
    if (text := _given(row, column)) is None:
        return None
    if match := _GROUPED.fullmatch(text):
        return int(re.split(r"[.,]", text.replace(match[1], ""))[0])
    if _PLAIN_NUMBER.fullmatch(text):
        return round(float(text.replace(",", ".")))
    raise row.error(column, f"{text[:80]!r} is not a number")
