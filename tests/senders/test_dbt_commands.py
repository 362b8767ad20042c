"""`refreshctl run` and `report` with a stand-in for dbt. test_real_dbt.py runs the real one."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
from click.testing import CliRunner

from orchestrator.cli.main import main
from orchestrator.intake.dialects.dbt_command import selection_of
from orchestrator.intake.reading import read_message
from orchestrator.parsing.limits import BODY_BYTES_MAX
from orchestrator.storage.limits import MESSAGE_BYTES_MAX
from tests.support.run_results import large_project, node, results

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-in is a shell script")

FILE = Path("target/run_results.json")
GOOD, BROKEN = results(node("model.a")), results(node("model.a", "error"), node("test.t", "fail"))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FILE.parent.mkdir()


def refreshctl(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def run(*words, writes=None, then="exit 0", options=()):
    Path("next.json").write_text(json.dumps(writes))
    Path("dbt").write_text(f"#!/bin/sh\n{f'cp next.json {FILE}' if writes else ''}\n{then}\n")
    Path("dbt").chmod(0o755)
    return refreshctl("run", "dbt", *options, "--", "./dbt", *words)


def leave(payload):
    FILE.write_text(json.dumps(payload))
    os.utime(FILE, (0, 0))


def test_the_end_has_the_starts_run_id_the_options_and_the_tables(api):
    assert run("build", writes=BROKEN, then="exit 1", options=["--business-date=2026-03-01"]).exit_code == 1
    start, end = api.events
    assert (end.run_id, str(end.business_date)) == (start.run_id, "2026-03-01")
    assert (end.status, end.selection, end.other_failure) == ("failed", "", True)
    assert [table.status for table in end.tables] == ["failed"]


@pytest.mark.parametrize(
    ("writes", "then", "status"),
    [
        (GOOD, "exit 2", "cancelled"),
        (GOOD, "kill -9 $$", "cancelled"),
        (GOOD, "exit 1", "failed"),
        (GOOD, f"echo '{{' > {FILE}; exit 2", "failed"),
        (None, "exit 2", "failed"),
        (None, "kill -9 $$", "failed"),
    ],
)
def test_a_run_that_did_not_finish_names_no_tables(api, writes, then, status):
    leave(results(node("model.a"), select=["earlier"]))
    run("build", writes=writes, then=then)
    assert (api.events[-1].status, api.events[-1].tables, api.events[-1].selection) == (status, None, "")


def test_a_crash_takes_its_selection_from_the_command_line_or_from_the_run_that_it_retries(api):
    leave(results(node("model.a", "error"), select=["a"]))
    run("run", then="exit 2")
    assert api.events[-1].selection == selection_of("run", {})
    run("retry", then="exit 2")
    assert (api.events[-1].selection, api.events[-1].retry) == (
        selection_of("build", {"select": ["a"]}),
        True,
    )


def test_a_retry_of_tests_arrives_with_no_tables(api):
    run("retry", writes=results(node("test.t", "pass"), typed="dbt retry"))
    end = api.events[-1]
    assert (end.status, end.tables, end.retry, end.partial) == ("succeeded", (), True, True)


def test_an_empty_run_is_ended_as_skipped_and_other_commands_go_by_their_exit_status(api):
    run("build", "--empty", writes=results(node("model.a"), empty=True))
    run("test", "-s", "build", writes=results(node("test.t", "pass"), which="test"))
    assert [status for _, status in api.story] == ["started", "skipped", "started", "succeeded"]


def test_a_success_without_a_new_file_warns_and_fails_if_the_file_was_named(api):
    leave(BROKEN)
    assert "see --dbt-results" in run("build", "-s", "a").output
    assert (api.events[-1].status, api.events[-1].tables) == ("succeeded", None) and api.events[-1].selection
    run(options=["--dbt-results", str(FILE)])
    assert (api.events[-1].status, api.events[-1].message) == ("failed", f"dbt did not write {FILE}")


def report(*options):
    return refreshctl("report", "--file", str(FILE), "--job", "dbt", *options)


@pytest.mark.parametrize(
    ("payload", "code", "status", "selection"),
    [
        (GOOD, 0, "succeeded", ""),
        (BROKEN, 1, "failed", ""),
        (BROKEN, 0, "failed", ""),
        (GOOD, 1, "failed", None),
        (GOOD, 2, "cancelled", None),
        (GOOD, 137, "cancelled", None),
        (None, 2, "failed", None),
    ],
)
def test_report_takes_the_exit_status(api, payload, code, status, selection):
    if payload:
        leave(payload)
    assert report("--exit-status", str(code), "--run-id", "7").output == f"Reported dbt as {status}.\n"
    [event] = api.events
    assert (event.status, event.run_id, event.selection) == (status, "7", selection)
    assert (event.tables is None) == (selection is None)


def test_report_refuses_a_missing_file_unless_dbt_failed(api):
    for options in ([], ["--exit-status", "0"]):
        result = report(*options)
        assert result.exit_code and "No such file" in result.output and not api.events


def test_a_file_past_the_limit_on_a_body_goes_over_http_and_straight_to_the_queue(api):
    leave(large_project(failing={7}, sql="select 1 " * 400))
    assert FILE.stat().st_size > BODY_BYTES_MAX
    messages = report("--exit-status", "1", "--for-queue").output.splitlines()
    assert not api.events and max(map(len, messages)) <= MESSAGE_BYTES_MAX
    now = datetime.now(UTC)
    queued = [read_message(text, message_id="m", inserted_at=now).events[0] for text in messages]
    report("--exit-status", "1")
    assert sum(len(event.tables) for event in queued) == 5000
    said = {"status", "run_id", "part", "parts", "tables", "selection"}
    assert [e.model_dump(include=said) for e in queued] == [e.model_dump(include=said) for e in api.events]
