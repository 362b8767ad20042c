"""Successes that load nothing, and how much of a job an OpenLineage event speaks for."""

import json

import pytest

from tests.intake.helpers import one, read

TIME = "2026-03-02T03:00:00Z"


def file_event(name, length, kind="Storage.BlobCreated"):
    return {
        "type": f"Microsoft.{kind}",
        "time": TIME,
        "subject": f"/blobServices/default/containers/landing/blobs/in.csv/{name}",
        "data": {"api": "PutBlob", "contentLength": length},
    }


def fabric_event(kind, job_type, status):
    data = {"itemName": "Work", "jobInstanceId": "j", "jobType": job_type, "jobStatus": status}
    return {"type": f"Microsoft.Fabric.JobEvents.{kind}", "time": TIME, "data": data}


def lineage(kind, outputs=(), run_id="r", **facets):
    run = {"runId": run_id, "facets": facets}
    return {"eventType": kind, "eventTime": TIME, "job": {"name": "dag"}, "run": run, "outputs": outputs}


def copy_of_task(kind, index, version="2.1.0"):
    producer = f"https://github.com/apache/airflow/tree/providers-openlineage/{version}"
    airflow = {"_producer": producer, "taskInstance": {"map_index": index}}
    return one(lineage(kind, run_id=f"copy {index}", airflow=airflow, parent={"run": {"runId": "dag run"}}))


@pytest.mark.parametrize("name", ["a.csv", "A.PARQUET", "a.csv.gz", "a.xlsx", "a.json", "bookings.txt"])
@pytest.mark.parametrize(("kind", "empty"), [("Storage.BlobCreated", 0), ("Fabric.OneLake.FileCreated", "0")])
def test_a_data_file_counts_once_it_is_filled(name, kind, empty):
    reading = read([file_event(name, empty, kind), file_event(name, 900, kind)], job="Files")
    assert len(reading.events) == 1 and "is empty" in reading.ignored[0]


@pytest.mark.parametrize("name", ["_SUCCESS", "csv", "a.csv.done", "load.flag", "sales_ready.txt"])
def test_any_other_empty_file_is_a_marker(name):
    assert one(file_event(name, 0)).status == "succeeded"


@pytest.mark.parametrize(
    "name", ["_started_4711", "_temporary/0/part-0.parquet", "_temporary", "a.csv.TMP", "a.xlsx.filepart"]
)
@pytest.mark.parametrize("length", [0, 900])
def test_a_file_of_a_write_that_is_under_way_is_no_load(name, length):
    reading = read(file_event(name, length), job="Files")
    assert not reading.events and "still under way" in reading.ignored[0]


@pytest.mark.parametrize(
    "name", ["_committed_4711", "staff_temporary/a.csv", "_started_1.csv", "sensor.temp"]
)
def test_a_file_that_is_only_named_like_one_counts(name):
    assert one(file_event(name, 900)).status == "succeeded"


@pytest.mark.parametrize("job_type", ["Publish", "RunNotebookInteractive", "TableMaintenance", "LivySession"])
def test_a_fabric_job_that_loads_nothing_neither_starts_nor_fails_nor_succeeds(job_type):
    steps = [("ItemJobCreated", "NotStarted"), ("ItemJobFailed", "Failed"), ("ItemJobSucceeded", "Completed")]
    reading = read([fabric_event(kind, job_type, status) for kind, status in steps])
    assert not reading.events and job_type in reading.ignored[0]


def test_the_shared_fabric_job_types(shared):
    for case in json.loads((shared / "cases" / "inputs" / "fabric-job-types.json").read_text("utf-8")):
        event = fabric_event("ItemJobSucceeded", case["data"]["jobType"], "Completed")
        assert len(read(event).events) == case["refreshes"]


def test_a_fabric_job_of_a_new_type_is_a_load():
    assert one(fabric_event("ItemJobSucceeded", "CopyJob", "Completed")).status == "succeeded"


def test_only_a_completed_run_has_written_its_outputs():
    link = {"symlinks": {"identifiers": [{"type": "TABLE", "name": "marts.orders"}]}}
    outputs = [{"name": "wh.marts.sales"}, {"name": "/warehouse/9f2c", "facets": link}]
    assert [table.name for table in one(lineage("COMPLETE", outputs)).tables] == [
        "wh.marts.sales",
        "marts.orders",
    ]
    assert [one(lineage(kind, outputs)).tables for kind in ("START", "FAIL", "ABORT")] == [None] * 3


@pytest.mark.parametrize("outputs", [[], None, "a", [{"name": "a"}, {}], [{"name": "x" * 401}]])
def test_outputs_that_cannot_all_be_named_speak_for_every_table(outputs):
    assert one(lineage("COMPLETE", outputs)).tables is None


@pytest.mark.parametrize(
    ("states", "status"),
    [
        (["skipped", "skipped"], "skipped"),
        (["success", "skipped"], "succeeded"),
        (["upstream_failed"], "failed"),
    ],
)
def test_a_dag_is_judged_by_its_tasks(states, status):
    tasks = {f"task {number}": state for number, state in enumerate(states)}
    event = one(lineage("COMPLETE", airflowState={"tasksState": tasks}))
    assert (event.status, event.partial) == (status, False)


def test_the_copies_of_a_mapped_task_are_parts_of_the_dags_run():
    copies = [copy_of_task("START", 0), copy_of_task("FAIL", 1), copy_of_task("START", None)]
    assert [(e.run_id, e.part) for e in copies] == [("dag run", "0"), ("dag run", "1"), ("copy None", None)]
    assert copy_of_task("START", 0, version="1.9.1").run_id == "copy 0"
