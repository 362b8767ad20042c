import hmac
import json
from datetime import UTC, datetime

import pytest

from orchestrator.errors import UserError
from orchestrator.intake.reading import SignatureError, dbt_signature_ok, options_handshake, read_message
from tests.intake.helpers import DONE, NOW, one, read

SECRET = {"ORCHESTRATOR_DBT_WEBHOOK_SECRET": "s3"}
TIME = "2026-03-02T03:00:00.123456789Z"


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("databricks-job-success", [("nightly_load", "succeeded")]),
        ("databricks-task-success", [("nightly_load.extract", "succeeded")]),
        ("dbt-cloud-started", [("Daily Job (dbt build)", "started")]),
        ("dbt-cloud-completed", [("Daily Job (dbt build)", "succeeded")]),
        ("dbt-cloud-errored", [("dbt Vault", "failed")]),
        ("dbt-run-results-v2-error", [("dbt", "failed")]),
        ("dbt-run-results-v4-success", [("dbt", "succeeded")]),
        ("dbt-run-results-v6-success", [("dbt", "succeeded")]),
        ("eventgrid-blob-created", [("test-container", "succeeded")]),
        ("eventgrid-blob-created-cloudevents", [("landing", "succeeded")]),
        ("eventgrid-blob-createfile", []),
        ("eventgrid-validation", []),
        ("fabric-job-succeeded", [("myitem", "succeeded")]),
        ("openlineage-airflow-dag-start", [("BQ", "started")]),
        ("openlineage-airflow-dag-complete", [("BQ", "succeeded")]),
        ("openlineage-airflow-task-complete", [("BQ.upload", "succeeded")]),
        ("openlineage-spark-application-complete", [("shakespeare_on_spark", "succeeded")]),
    ],
)
def test_published_samples(shared, sample, expected):
    body = (shared / "public" / "events" / f"{sample}.json").read_bytes()
    job = "dbt" if "run-results" in sample else None
    events = read(body, job=job).events
    assert [(event.job, event.status) for event in events] == expected
    assert read(body, job=job).events == events
    if job is None:
        assert read_message(body, message_id="m", inserted_at=NOW).events == events


def dbt_cloud(kind, **data):
    return {
        "eventType": f"job.run.{kind}",
        "timestamp": TIME,
        "data": {"jobName": "dbt", "runId": "5", **data},
    }


def signed(payload, secret=b"s3"):
    body = json.dumps(payload).encode()
    return body, {"Authorization": hmac.new(secret, body, "sha256").hexdigest()}


def test_dbt_clouds_completed_can_be_a_failure_and_then_repeats_its_errored():
    completed = one(dbt_cloud("completed", runStatusCode=20, runFinishedAt="2026-03-02T03:00:09Z"))
    assert (completed.status, completed.id) == ("failed", one(dbt_cloud("errored")).id)
    assert one(dbt_cloud("completed", runStatus="Success")).status == "succeeded"
    with pytest.raises(UserError, match="is not an ending"):
        read(dbt_cloud("completed", runStatusCode=3))


def test_a_right_signature_admits_dbt_clouds_events_and_no_others():
    body, headers = signed(dbt_cloud("started"))
    assert dbt_signature_ok(body, headers, SECRET)
    assert one(body, headers=headers, env=SECRET).status == "started"
    for other in (DONE, [], [dbt_cloud("started"), DONE]):
        assert not dbt_signature_ok(*signed(other), SECRET)
    assert not dbt_signature_ok(*signed(dbt_cloud("started"), b""), {})


@pytest.mark.parametrize("headers", [{}, {"authorization": "é"}, signed(dbt_cloud("started"), b"other")[1]])
def test_a_wrong_signature_is_refused_for_dbt_cloud_only(headers):
    body, _ = signed(dbt_cloud("started"))
    assert not dbt_signature_ok(body, headers, SECRET)
    with pytest.raises(SignatureError):
        read(body, headers=headers, env=SECRET)
    assert one(DONE, headers=headers, env=SECRET).job == "Load"


def run_results(*results, **args):
    return {
        "metadata": {"invocation_id": "i", "generated_at": "2026-03-02T03:00:00Z"},
        "results": [
            {"unique_id": f"{kind}.shop.x", "status": status} for kind, status in map(_split, results)
        ],
        "elapsed_time": "60.0",
        "args": {"which": "build", **args},
    }


def _split(result):
    return result.split(" ", 1)


@pytest.mark.parametrize(
    ("results", "status"),
    [
        (["model success", "model skipped", "test warn"], "succeeded"),
        (["model success", "test fail"], "failed"),
        (["model partial success"], "failed"),
        (["operation success", "test pass"], "skipped"),
        ([], "skipped"),
    ],
)
def test_run_results_are_judged_by_their_nodes(results, status):
    event = one(run_results(*results), job="dbt")
    assert (event.status, event.started_at) == (status, datetime(2026, 3, 2, 2, 59, tzinfo=UTC))


@pytest.mark.parametrize("args", [{"which": "generate"}, {"which": "compile"}, {"empty": True}])
def test_dbt_commands_that_load_nothing_are_ignored(args):
    reading = read(run_results("model success", **args), job="dbt")
    assert not reading.events and "loads no" in reading.ignored[0]


def test_run_results_need_a_name_from_the_query_or_from_dbts_environment():
    payload = run_results("model success")
    with pytest.raises(UserError, match=r"\?job=NAME"):
        read(payload)
    payload["metadata"]["env"] = {"ORCHESTRATOR_JOB": "dbt nightly"}
    assert one(payload).job == "dbt nightly"


def test_databricks_endings_and_warnings():
    payload = {"run": {"run_id": 9}, "job": {"name": "lake"}}
    assert one({**payload, "event_type": "jobs.on_failure"}).status == "failed"
    assert one({**payload, "event_type": "jobs.on_success", "task": {"task_key": "a"}}).job == "lake.a"
    assert not read({**payload, "event_type": "jobs.on_duration_warning_threshold_exceeded"}).events


@pytest.mark.parametrize(
    ("kind", "word", "statuses"),
    [
        ("ItemJobCreated", "NotStarted", ["started"]),
        ("JobEvents.ItemJobStatusChanged", "Completed", ["succeeded"]),
        ("JobEvents.ItemJobStatusChanged", "Deduped", ["skipped"]),
        ("JobEvents.ItemJobFailed", "Cancelled", ["cancelled"]),
        ("JobEvents.ItemJobFailed", "InProgress", ["failed"]),
        ("JobEvents.ItemJobSucceeded", "Failed", ["failed"]),
    ],
)
def test_fabric_jobs_are_judged_by_their_status_and_timed_in_utc(kind, word, statuses):
    data = {"itemName": "nb", "jobInstanceId": "j", "jobStatus": word, "jobStartTime": "2026-03-02T02:00:00"}
    events = read({"type": f"Microsoft.Fabric.{kind}", "time": TIME, "data": data}).events
    start = datetime(2026, 3, 2, 2, tzinfo=UTC)
    assert [(event.status, event.started_at) for event in events] == [(s, start) for s in statuses]


def blob(kind, api):
    subject = "/blobServices/default/containers/landing/blobs/in/Sales 2019.csv"
    return {
        "eventType": f"Microsoft.Storage.{kind}",
        "eventTime": TIME,
        "subject": subject,
        "data": {"api": api},
    }


def test_a_file_counts_once_it_is_whole():
    batch = [blob("BlobCreated", "SftpCreate"), blob("BlobDeleted", ""), blob("BlobRenamed", "RenameFile")]
    assert len(read(batch).ignored) == 2
    assert (one(batch).job, one(batch, job="Files").job) == ("landing", "Files")
    assert [file.path for file in one(batch).changes.files] == ["landing/in/Sales 2019.csv"]


def test_both_handshakes():
    validation = {
        "eventType": "Microsoft.EventGrid.SubscriptionValidationEvent",
        "data": {"validationCode": "c"},
    }
    assert read([validation]).reply == {"validationResponse": "c"}
    reply = options_handshake({"WebHook-Request-Origin": "eventgrid.azure.net"})
    assert reply["WebHook-Allowed-Origin"] == "eventgrid.azure.net"
    assert options_handshake({}) is options_handshake({"webhook-request-origin": "a\r\nb: c"}) is None


def lineage(kind, **facets):
    return {
        "eventType": kind,
        "eventTime": TIME,
        "job": {"name": "dag"},
        "run": {"runId": "r", "facets": facets},
    }


def test_a_dag_that_completed_over_a_failed_task_has_failed():
    event = one(lineage("COMPLETE", airflowState={"tasksState": {"load": "failed", "tidy": "success"}}))
    assert event.status == "failed" and event.message.endswith("failed: load")


def test_lineage_that_is_no_start_or_end_is_ignored():
    no_run = [{"eventTime": TIME, "job": {"name": "a"}}, {"eventTime": TIME, "dataset": {"name": "a"}}]
    assert read([lineage("RUNNING"), lineage("OTHER"), lineage(None), *no_run]).events == ()
