"""Each sender, from its payload to a refresh that the simulator saw start."""

import base64
import hmac
import json

import pytest
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import Job, Run, RunEvent, RunState
from openlineage.client.transport.http import HttpConfig, HttpTransport

from orchestrator.storage.base import EVENTS_QUEUE
from orchestrator.tools.serve import Server
from tests.support.world import World
from tests.web.helpers import KEYS, client_of, key

AT = "2026-03-01T23:59:00Z"
BLOB = {"subject": "/blobServices/default/containers/load/blobs/a.csv", "data": {"api": "PutBlob"}, "id": "1"}
CREATED = "Microsoft.Storage.BlobCreated"
PAYLOADS = {
    "own": {"job": "Load", "status": "OK"},
    "dbt-cloud": {
        "eventType": "job.run.completed",
        "timestamp": AT,
        "data": {"jobName": "Load", "runId": "5", "runStatus": "Success", "runStatusCode": 10},
    },
    "dbt-run-results": {
        "metadata": {"invocation_id": "i", "generated_at": AT, "env": {"ORCHESTRATOR_JOB": "Load"}},
        "results": [{"unique_id": "model.shop.orders", "status": "success"}],
        "elapsed_time": 6.0,
        "args": {"which": "build"},
    },
    "databricks": {
        "event_type": "jobs.on_success",
        "run": {"run_id": "9"},
        "job": {"job_id": "1", "name": "Load"},
    },
    "fabric": {
        "type": "Microsoft.Fabric.JobEvents.ItemJobSucceeded",
        "time": AT,
        "data": {"itemName": "Load", "jobInstanceId": "j", "jobStatus": "Completed"},
    },
    "eventgrid": [{"eventType": CREATED, "eventTime": AT, **BLOB}],
    "eventgrid-cloudevents": {"specversion": "1.0", "type": CREATED, "time": AT, **BLOB},
    "openlineage": {"eventType": "COMPLETE", "eventTime": AT, "job": {"name": "Load"}, "run": {"runId": "r"}},
}
WAYS = ["route", "queue", "base64"]


def deliver(world, sender, body, way, **query):
    """On the route, each signs in the only way that it can."""
    client = client_of(world, **KEYS, ORCHESTRATOR_DBT_WEBHOOK_SECRET="s3")
    if way != "route":
        world.storage.queue(EVENTS_QUEUE).send((base64.b64encode(body) if way == "base64" else body).decode())
    elif sender.startswith("dbt-cloud"):
        client.post(
            "/api/events", data=body, headers={"Authorization": hmac.new(b"s3", body, "sha256").hexdigest()}
        )
    elif sender.startswith("databricks"):
        client.post("/api/events", data=body, auth=("databricks", "the-events-key"))
    elif sender.startswith("eventgrid"):
        client.post("/api/events?key=the-events-key", data=body)
    elif sender.startswith("openlineage"):
        client.post("/api/v1/lineage", data=body, headers={"Authorization": "Bearer the-events-key"})
    else:
        client.post("/api/events", data=body, headers=key("events"), query_string=query)
    world.tick()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("sender", PAYLOADS)
def test_a_payload_starts_a_refresh(sender, way):
    world = World()
    world.model("Sales", after=["Load"])
    deliver(world, sender, json.dumps(PAYLOADS[sender]).encode(), way)
    assert world.starts == [("00:00", "Sales")]


@pytest.mark.parametrize("way", WAYS[:2])
@pytest.mark.parametrize(
    ("sample", "job", "starts"),
    [
        ("dbt-cloud-completed", "Daily Job (dbt build)", 1),
        ("dbt-cloud-errored", "dbt Vault", 0),
        ("dbt-run-results-v6-success", "dbt", 1),
        ("dbt-run-results-v2-error", "dbt", 0),
        ("databricks-job-success", "nightly_load", 1),
        ("databricks-task-success", "nightly_load", 0),
        ("fabric-job-succeeded", "myitem", 1),
        ("eventgrid-blob-created", "test-container", 1),
        ("eventgrid-blob-created-cloudevents", "landing", 1),
        ("eventgrid-blob-createfile", "my-file-system", 0),
        ("openlineage-airflow-dag-complete", "BQ", 1),
        ("openlineage-airflow-task-complete", "BQ", 0),
    ],
)
def test_a_published_sample_starts_a_refresh_only_if_its_load_is_done(shared, sample, job, starts, way):
    body = (shared / "public" / "events" / f"{sample}.json").read_bytes()
    if "run-results" in sample and way == "queue":  # A queue has no `?job=`.
        results = json.loads(body)
        results["metadata"]["env"] = {"ORCHESTRATOR_JOB": job}
        body = json.dumps(results).encode()
    world = World()
    world.model("Sales", after=[{"name": job, "max_age": "3650d"}])  # The samples are years old.
    deliver(world, sample, body, way, job=job)
    assert len(world.starts) == starts and world.app.poison.list() == []


def test_the_real_openlineage_client_starts_a_refresh():
    world = World(**KEYS)
    world.model("Sales", after=["Load"])
    with Server(world.storage, world.env, world.clock, world.sim.transport()).start(workers=False) as server:
        auth = {"type": "api_key", "apiKey": "the-events-key"}
        config = HttpConfig.from_dict({"url": server.url, "auth": auth, "compression": "gzip"})
        run = Run("0190a5c0-0000-7000-8000-000000000001")
        event = RunEvent(
            eventType=RunState.COMPLETE, eventTime=AT, run=run, job=Job("etl", "Load"), producer="t:t"
        )
        OpenLineageClient(transport=HttpTransport(config)).emit(event)
        assert world.tick().starts == [("00:00", "Sales")]
