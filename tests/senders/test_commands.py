import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from orchestrator.cli.main import main
from orchestrator.cli.remote import Remote
from orchestrator.client import Client
from orchestrator.errors import ConflictError, NotFoundError, UserError
from tests.senders.receiver import KEY


def refreshctl(*arguments, **options):
    return CliRunner().invoke(main, arguments, catch_exceptions=False, **options)


def test_report_sends_its_options_and_who_sent_them(api, monkeypatch):
    monkeypatch.setenv("LOGNAME", "José M")
    result = refreshctl("report", "[DWH] a/b", "OK", "--run-id=7", "--partition=2026", "--parameter=q=a=b")
    assert result.output == "Reported [DWH] a/b as succeeded.\n"
    [event] = api.events
    assert (event.run_id, event.changes.partitions[0].partition, event.parameters) == (
        "7",
        "2026",
        {"q": "a=b"},
    )
    assert api.headers[0]["X-Actor"] == "Jos%C3%A9%20M"


def test_report_sends_a_large_file_and_says_when_it_counted_for_nothing(api, tmp_path):
    file = tmp_path / "run_results.json"
    results = [{"status": "success", "compiled_code": "select 1 " * 50_000}]
    for command in ("generate", "run"):
        file.write_text(json.dumps({"metadata": {}, "results": results, "args": {"which": command}}))
        output = refreshctl("report", "--file", str(file), "--job", "dbt & co").output
        assert ("Ignored: the dbt command 'generate'" in output) == (command == "generate")
    assert api.story == [("dbt & co", "succeeded")]
    assert int(api.headers[-1]["Content-Length"]) < 10_000


def test_json_prints_the_reply(api):
    assert json.loads(refreshctl("report", "Load", "failed", "--json").output)["accepted"] == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["Load"], "give JOB and STATUS"),
        (["Load", "fine"], "cannot be 'fine'"),
        (["Load", "ok", "--ended-at", "3 am"], "`ended_at`"),
        (["Load", "ok", "--key", "other"], "wrong key (give a key with --key"),
        (["--file", "-", "--run-id", "1"], "only --job"),
    ],
)
def test_report_explains_its_refusals(api, arguments, words):
    result = refreshctl("report", *arguments)
    assert result.exit_code and words in result.output and not api.events


@pytest.mark.parametrize(("status", "error"), [(404, NotFoundError), (409, ConflictError), (503, UserError)])
def test_other_commands_get_one_attempt_and_a_typed_error(api, status, error):
    api.faults = [status]
    with pytest.raises(error):
        Remote(Client()).get("/api/runs", name=None)
    assert len(api.headers) == 1


def test_entra_signs_in_once_for_a_start_and_an_end(api, monkeypatch):
    scopes = []

    def get_token(scope):
        scopes.append(scope)
        return SimpleNamespace(token=KEY, expires_on=time.time() + 3600)

    monkeypatch.setattr("azure.identity.AzureCliCredential", lambda: SimpleNamespace(get_token=get_token))
    monkeypatch.delenv("ORCHESTRATOR_KEY")
    refreshctl("run", "Load", "--entra", "api://app/.default", "--", sys.executable, "-c", "")
    assert (len(api.events), scopes) == (2, ["api://app/.default"])


@pytest.mark.parametrize(
    ("command", "code", "status"),
    [
        ([sys.executable, "-c", "", "--key", "hunter2"], 0, "succeeded"),
        ([sys.executable, "-c", "exit(3)", "hunter2"], 3, "failed"),
        (["no-such-program-here"], 127, "failed"),
    ],
)
def test_run_reports_and_exits_as_the_command_did(api, command, code, status):
    assert refreshctl("run", "Load", "--", *command).exit_code == code
    assert api.story == [("Load", "started"), ("Load", status)]
    assert "hunter2" not in api.events[1].message


@pytest.mark.parametrize("option", ["--key=other", "--url=not a url"])
def test_run_goes_ahead_when_it_cannot_report(api, tmp_path, option, caplog):
    made = tmp_path / "made"
    result = refreshctl("run", "Load", option, "--", sys.executable, "-c", f"open({str(made)!r}, 'w')")
    assert (result.exit_code, made.exists()) == (0, True)
    assert "Could not report" in caplog.text


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send SIGTERM")
def test_a_command_that_was_told_to_stop_is_cancelled_even_if_it_exits_cleanly(api):
    load = "import signal, time; signal.signal(15, lambda *_: exit(0)); print(flush=True); time.sleep(30)"
    command = [sys.executable, "-m", "orchestrator", "run", "Load", "--", sys.executable, "-c", load]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as wrapper:
        wrapper.stdout.readline()
        wrapper.send_signal(signal.SIGTERM)
        assert wrapper.wait(20) == 0
    assert api.story == [("Load", "started"), ("Load", "cancelled")]


def test_report_and_run_send_parts_and_tables(api):
    copy = ["--run-id=7", "--part=0", "--parts=2", "--partial"]
    refreshctl("report", "Load", "failed", *copy, "--table=a", "--failed-table=b")
    refreshctl("run", "Load", "--table=c", "--", sys.executable, "-c", "raise SystemExit(3)")
    reported, started, ended = api.events
    assert (reported.part, reported.parts, reported.partial, started.tables) == ("0", 2, True, None)
    statuses = {table.name: table.status for table in (*reported.tables, *ended.tables)}
    assert statuses == {"a": "succeeded", "b": "failed", "c": "failed"}
    assert "needs the --run-id" in refreshctl("report", "Load", "started", "--part=0").output
