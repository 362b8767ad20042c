"""dbt Core's run_results.json."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from orchestrator.core.loads.events import JobStatus, TableReport, TableStatus
from orchestrator.core.plan.names import checked_name
from orchestrator.errors import UserError
from orchestrator.intake.dialects.dbt_command import LOADING_COMMANDS, selection_of, subcommand
from orchestrator.intake.report import Ignored, Report
from orchestrator.parsing.fields import Fields
from orchestrator.parsing.text import quoted

_BAD = {"error", "fail", "runtime error", "partial success"}
_UNCHANGED = {"no-op", "reused"}
_STATUSES = {"success", "pass", "warn", "skipped", *_UNCHANGED, *_BAD}
_TESTS = ("test", "unit_test")
_NOT_TABLES = (*_TESTS, "operation", "exposure", "saved_query", "function", "analysis")
_ELAPSED_SECONDS_MAX = 366 * 86400


@dataclass(frozen=True, slots=True)
class _Node:
    """One entry of `results`."""

    id: str
    status: str
    message: str
    is_table: bool
    name: str | None  # The table's name, where the entry gives one.


def is_run_results(payload: Fields) -> bool:
    return "results" in payload and "metadata" in payload


def read_run_results(payload: Fields) -> Report | Ignored:
    metadata, args = payload.child("metadata"), payload.child("args")
    command = args.required("which")
    if command not in LOADING_COMMANDS:
        return Ignored(f"the dbt command {quoted(command)} loads nothing; send the file of a run or a build")
    if args.get("empty") is True:
        return Ignored("dbt ran with --empty, which loads no rows")
    if args.get("sample"):
        return Ignored("dbt ran with --sample, which loads nothing but a sample")
    # A retry repeats the `which` and the selection of the run before it. Only its command line tells.
    # Called from Python, dbt records its caller's instead, and a retry passes for a repeat of that run.
    typed = subcommand(str(args.get("invocation_command") or f"dbt {command}").split())
    retry = typed == "retry"
    report = _outcome(_nodes(payload.get("results")), retry=retry)
    ended_at = metadata.utc_time("generated_at")
    return replace(
        report,
        fallback_job=metadata.child("env").text("ORCHESTRATOR_JOB"),
        run_id=metadata.text("invocation_id"),
        started_at=metadata.utc_time("invocation_started_at") or _start(ended_at, payload),
        ended_at=ended_at,
        selection=selection_of(command, args.raw),
        retry=retry,
        partial=retry,
    )


def _start(ended_at: datetime | None, payload: Fields) -> datetime | None:
    try:
        elapsed = float(str(payload.get("elapsed_time")))
    except ValueError:
        return None
    if ended_at and 0 <= elapsed < _ELAPSED_SECONDS_MAX:
        return ended_at - timedelta(seconds=elapsed)
    return None


def _nodes(results: object) -> list[_Node]:
    if not isinstance(results, list):
        raise UserError(f"`results` must be a list, not {quoted(results)}")
    return [_node(Fields(entry, f"results[{index}]")) for index, entry in enumerate(results)]


def _node(result: Fields) -> _Node:
    status, node_id = result.required("status").lower(), result.text("unique_id") or ""
    if status not in _STATUSES:
        raise UserError(f"`{result.place('status')}`: {quoted(status)} is not a dbt status")
    kind, _, rest = node_id.partition(".")
    is_ephemeral = kind == "model" and result.raw.get("relation_name", "") is None
    is_table = kind not in _NOT_TABLES and not is_ephemeral
    name = None
    if is_table:
        # Seeds, and all nodes in old files, have no relation: model.shop.orders.v2 is built as orders_v2.
        name = result.text("relation_name") or rest.partition(".")[2].replace(".", "_")
    try:
        name = checked_name(name) if name else None
    except ValueError as error:
        raise UserError(f"`{result.place('relation_name')}`: {error}") from None
    return _Node(node_id, status, str(result.get("message") or status), is_table, name)


def _outcome(nodes: list[_Node], *, retry: bool) -> Report:
    counts = Counter(node.status for node in nodes)
    summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
    tables = _tables(nodes)
    if failed := [node for node in nodes if node.status in _BAD]:
        return Report(
            job=None,
            status=JobStatus.FAILED,
            message=f"{summary}. {failed[0].id}: {failed[0].message}",
            tables=tables,
            other_failure=any(node.name is None for node in failed),
        )
    # Hooks and tests pass even when the selector matched no model.
    built = any(node.is_table and node.status not in ("skipped", "no-op") for node in nodes)
    retested = retry and any(
        node.id.partition(".")[0] in _TESTS for node in nodes if node.status != "skipped"
    )
    if built or retested:
        return Report(job=None, status=JobStatus.SUCCEEDED, message=summary, tables=tables)
    message = f"dbt built nothing ({summary or 'nothing was selected'})"
    return Report(job=None, status=JobStatus.SKIPPED, message=message)


def _tables(nodes: list[_Node]) -> tuple[TableReport, ...] | None:
    if any(node.is_table and not node.name for node in nodes):
        return None
    return tuple(
        TableReport(name=node.name, status=_table_status(node.status), changed=node.status not in _UNCHANGED)
        for node in nodes
        if node.name
    )


def _table_status(status: str) -> TableStatus:
    if status in _BAD:
        return TableStatus.FAILED
    return TableStatus.SKIPPED if status == "skipped" else TableStatus.SUCCEEDED
