"""Each file in examples/senders, run as far as it can be without its own service."""

import json
import re
import runpy
import shutil
import subprocess
import uuid
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.client import Client, ClientError
from tests.senders.receiver import KEY

SNIPPETS = Path(__file__).parents[2] / "examples" / "senders"
ODD_NAME = '[DWH] Logística "a&b"'


def shell(program, *arguments):
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=60)


def filled(template, values):
    """Stand in for the service's expressions. One that the test does not know is a KeyError."""
    return re.sub(r"@\{((?:[^{}]|\{\w+\})*)\}", lambda match: values[match[1]], template).encode()


def test_curl(api):
    if not shutil.which("sh") or not shutil.which("curl"):
        pytest.skip("sh and curl are not both on PATH")
    api.faults = [503]
    assert shell("sh", SNIPPETS / "report.sh", ODD_NAME, "succeeded").returncode == 0
    assert (len(api.deliveries), api.story) == (2, [(ODD_NAME, "succeeded")])
    refused = shell("sh", SNIPPETS / "report.sh", "Load", "fine")
    assert refused.returncode and "`status` cannot be" in refused.stdout
    assert shell("sh", SNIPPETS / "report.sh", "Load", "started", 'a"b\\c', 0, 3).returncode == 0
    assert (api.events[1].run_id, api.events[1].part, api.events[1].parts) == ('a"b\\c', "0", 3)


@pytest.mark.skipif(not shutil.which("pwsh"), reason="PowerShell (pwsh) is not on PATH")
def test_powershell(api, monkeypatch):
    monkeypatch.setenv("POWERSHELL_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("POWERSHELL_UPDATECHECK", "Off")
    script = ["-NoProfile", "-File", SNIPPETS / "Send-JobEvent.ps1", "-Job", ODD_NAME, "-Status", "succeeded"]
    api.faults = [503]
    scope = ["-Part", 0, "-Parts", 2, "-Tables", "a, b", "-FailedTables", "c", "-Partial"]
    sent = shell("pwsh", *script, *scope)
    assert (sent.returncode, sent.stderr) == (0, "")
    assert (len(api.deliveries), api.story) == (2, [(ODD_NAME, "succeeded")])
    [event] = api.events
    assert (event.part, event.parts, event.partial) == ("0", 2, True)
    assert {t.name: t.status for t in event.tables} == {"a": "succeeded", "b": "succeeded", "c": "failed"}
    refused = shell("pwsh", *script, "-Key", "other")
    assert refused.returncode == 1 and "wrong key" in refused.stderr and len(api.headers) == 3


def test_python(api):
    runpy.run_path(str(SNIPPETS / "python_job.py"))
    assert api.story == [("[DWH] Sales", "started"), ("[DWH] Sales", "succeeded")]
    assert api.events[1].changes.partitions[0].rows == 18_204


def test_data_factory_bodies_stay_repeats_when_the_activity_retries(api):
    pipeline = json.loads((SNIPPETS / "data-factory-pipeline.json").read_text())
    for activity in pipeline["properties"]["activities"]:
        for second in (10, 40) if activity["name"].startswith("Report") else ():
            values = {
                "pipeline().Pipeline": "Load warehouse",
                "pipeline().RunId": "2f1c",
                "pipeline().TriggerTime": "2026-03-02T01:00:00.1234567Z",
                "utcNow()": f"2026-03-02T02:00:{second}.7654321Z",
            }
            assert not Client().send(filled(activity["typeProperties"]["body"]["value"], values))["ignored"]
    assert api.story == [("Load warehouse", status) for status in ("started", "succeeded", "failed")]


def test_power_automate_body(api):
    values = {
        "workflow()?['run']?['name']": "0858",
        "triggerBody()?['{FullPath}']": "Shared Documents/Budget 2026.xlsx",
        "triggerBody()?['Created']": "2026-01-05T09:00:00Z",
        "triggerBody()?['Modified']": "2026-03-02T09:00:00Z",
    }
    for _ in range(2):
        Client().send(filled((SNIPPETS / "power-automate-body.json").read_text(), values))
    [event] = api.events
    [file] = event.changes.files
    assert (file.path, file.modified_at.month) == ("Shared Documents/Budget 2026.xlsx", 3)


def test_airflow_callbacks_tell_a_cleared_run_from_a_repeat(api):
    snippet = runpy.run_path(str(SNIPPETS / "airflow_callbacks.py"))
    start = datetime(2026, 3, 2, 1, tzinfo=UTC)
    context = {
        "run_id": "scheduled__2026-03-02",
        "dag_run": SimpleNamespace(dag_id="dwh", start_date=start),
        "ti": SimpleNamespace(dag_id="dwh", task_id="load", start_date=start),
        "exception": OSError("disk full"),
    }
    for outcome in ("failure", "success"):
        snippet["dag_started"](context)
        snippet["TASK_CALLBACKS"][f"on_{outcome}_callback"](context)
        snippet["DAG_CALLBACKS"][f"on_{outcome}_callback"](context)
    assert [status for job, status in api.story if job == "dwh"] == [
        "started",
        "failed",
        "started",
        "succeeded",
    ]
    assert [event.message for event in api.events if event.job == "dwh.load"] == ["disk full", ""]


def test_airflow_callbacks_count_a_mapped_tasks_copies_and_report_those_that_never_ran(api):
    callbacks = runpy.run_path(str(SNIPPETS / "airflow_callbacks.py"))["TASK_CALLBACKS"]
    states = {"load_0": "skipped", "load_1": "running", "load_2": "upstream_failed", "load_3": "removed"}
    task = SimpleNamespace(dag_id="dwh", task_id="load", map_index=1, start_date=None)
    callbacks["on_execute_callback"]({"run_id": "7", "ti": task, "expanded_ti_count": 3})
    task.get_task_states = lambda dag_id, task_ids, run_ids: {"7": states}
    callbacks["on_success_callback"]({"run_id": "7", "ti": task})
    assert [(event.part, event.parts, event.status) for event in api.events] == [
        ("1", 3, "started"),
        ("0", 3, "skipped"),
        ("2", 3, "failed"),
        ("1", 3, "succeeded"),
    ]


def test_airflow_callbacks_keep_a_cleared_run_open_while_a_cleared_copy_waits(api):
    callbacks = runpy.run_path(str(SNIPPETS / "airflow_callbacks.py"))["TASK_CALLBACKS"]
    states = {"load_0": "success", "load_1": "success", "load_2": "scheduled"}
    task = SimpleNamespace(dag_id="dwh", task_id="load", map_index=1, start_date=None, max_tries=2)
    task.task, task.get_task_states = SimpleNamespace(retries=1), lambda *_, **__: {"7": states}
    callbacks["on_success_callback"]({"run_id": "7", "ti": task})
    assert [(event.part, event.parts, event.status) for event in api.events] == [
        ("2", None, "started"),
        ("1", None, "succeeded"),
    ]


def test_fabric_relay_passes_events_on_and_retries_only_what_can_mend(api, monkeypatch):
    [function] = runpy.run_path(str(SNIPPETS / "fabric_relay.py"))["app"].get_functions()

    def relay(kind, **fields):
        body = json.dumps({"type": f"Microsoft.Fabric.{kind}", "time": "2026-03-02T02:00:00Z", **fields})
        function.get_user_function()(SimpleNamespace(get_body=body.encode))

    relay(
        "JobEvents.ItemJobSucceeded", data={"itemName": "nb", "jobInstanceId": "j", "jobStatus": "Completed"}
    )
    relay("OneLake.FileCreated", subject="/Files/in/a.csv", data={"api": "FlushWithClose"})
    relay("JobEvents.ItemJobSucceeded", data={})
    assert api.story == [("nb", "succeeded"), ("OneLake files", "succeeded")]
    assert api.events[1].changes.files[0].path == "Files/in/a.csv"
    monkeypatch.setenv("ORCHESTRATOR_KEY", "other")
    with pytest.raises(ClientError):
        relay("OneLake.FileCreated", subject="/Files/in/b.csv", data={})


def test_the_real_openlineage_client(api, tmp_path, monkeypatch):
    from openlineage.client import OpenLineageClient
    from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
    from openlineage.client.facet_v2 import error_message_run

    config = (SNIPPETS / "openlineage.yml").read_text()
    config = config.replace("https://YOUR-APP.azurewebsites.net", api.url).replace("YOUR-EVENTS-KEY", KEY)
    assert api.url in config
    (tmp_path / "openlineage.yml").write_text(config)
    monkeypatch.setenv("OPENLINEAGE_CONFIG", str(tmp_path / "openlineage.yml"))
    client, run_id = OpenLineageClient(), str(uuid.uuid4())
    error = {"errorMessage": error_message_run.ErrorMessageRunFacet("no disk", "python")}
    for state, facets in ((RunState.START, {}), (RunState.RUNNING, {}), (RunState.FAIL, error)):
        now = datetime.now(UTC).isoformat()
        client.emit(RunEvent(eventType=state, eventTime=now, run=Run(run_id, facets), job=Job("etl", "dwh")))
    assert api.story == [("dwh", "started"), ("dwh", "failed")]
    assert (api.events[1].run_id, api.events[1].message) == (run_id, "no disk")
    assert api.headers[0]["Content-Encoding"] == "gzip"
