from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.core.remote import Fault, RemoteStatus
from orchestrator.errors import UserError
from orchestrator.services.base import ServiceError
from orchestrator.services.fabric.jobs import DATAFLOW, FabricItemRef, FabricJobs
from orchestrator.tools.simulator.base import Response

PARAMETERS = {"region": "EMEA", "year": 2026, "full": True}


@pytest.mark.parametrize(
    ("item_type", "data"),
    [
        ("pipeline", {"parameters": PARAMETERS}),
        ("spark_job", {"commandLineArguments": "--region EMEA --year 2026 --full true"}),
        (
            "notebook",
            {
                "parameters": {
                    "region": {"value": "EMEA", "type": "string"},
                    "year": {"value": 2026, "type": "int"},
                    "full": {"value": True, "type": "bool"},
                }
            },
        ),
    ],
)
def test_each_type_takes_parameters_in_its_own_shape(sim, drive, item_type, data):
    item = sim.fabric.add_item("Load", item_type)
    drive(item).start(parameters=PARAMETERS)
    assert item.runs[0].request == {"executionData": data}


@pytest.mark.parametrize("value", ["EMEA --drop all", "--drop", "", 'a"b'])
def test_a_value_cannot_add_arguments_to_a_spark_job(sim, drive, load, value):
    item = sim.fabric.add_item("Load", "spark_job")
    assert drive(item).refusal(parameters={"region": value}).fault is Fault.PERMANENT
    assert not sim.calls
    with pytest.raises(UserError, match="must be one word"):
        load(item.keys | {"parameters": {"region": value}})


def test_a_deduped_run_is_busy_and_not_a_success(sim, drive):
    item = sim.fabric.add_item("Load")
    theirs, target = item.refresh(), drive(item)
    run = target.poll(target.start())
    assert (run.status, run.problem.fault) == (RemoteStatus.FAILED, Fault.BUSY)
    assert sim.log == [theirs]


def test_a_location_without_an_id_leaves_the_run_to_be_found_in_the_list(sim, drive):
    sim.fabric.location_has_id = False
    item = sim.fabric.add_item("Load")
    target = drive(item)
    assert target.start().id is None
    assert list(target.look()) == [item.runs[0].id]


def test_every_page_is_read_and_other_job_types_are_left_out(sim, drive, clock):
    sim.fabric.page_size = 3
    item = sim.fabric.add_item("Load", "notebook", duration=1)
    wanted = set()
    for _ in range(5):
        item.start("portal", job_type="RunNotebookInteractive")
        wanted.add(item.refresh().id)
        clock.advance(minutes=1)
    assert set(drive(item).look()) == wanted


def test_a_list_that_never_ends_is_an_error(sim, drive):
    sim.inject(Response(200, {"value": [], "continuationToken": "again"}), times=100)
    with pytest.raises(ServiceError, match="did not end"):
        drive(sim.fabric.add_item("Load")).look()


def test_a_notebook_that_a_pipeline_ran_is_seen_but_is_not_ours(sim, drive):
    item = sim.fabric.add_item("Load", "notebook")
    theirs = item.start("portal", job_type="PipelineRunNotebook")
    assert not drive(item).look()[theirs.id].could_be_ours


def test_others_runs_are_never_whole_since_their_parameters_are_hidden(sim, drive):
    item = sim.fabric.add_item("Load")
    theirs = item.refresh()
    assert not drive(item).look()[theirs.id].whole


def test_times_are_utc_and_a_new_status_is_not_an_end(sim, drive):
    target = drive(sim.fabric.add_item("Load"))
    handle = target.start()
    sim.inject(Response(200, {"status": "Suspended", "startTimeUtc": "2026-04-22T06:35:00.7812154"}))
    run = target.poll(handle)
    assert run.status is RemoteStatus.RUNNING
    assert run.started_at == datetime(2026, 4, 22, 6, 35, 0, 781215, tzinfo=UTC)


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("TooManyRequestsForJobs", Fault.THROTTLED),
        ("InsufficientPrivileges", Fault.PERMANENT),
        ("PrincipalTypeNotSupported", Fault.PERMANENT),
        ("CapacityNotActive", Fault.CAPACITY_PAUSED),
    ],
)
@pytest.mark.parametrize("status", [400, 404, 409])
def test_refusals_are_known_by_code_whatever_their_status(sim, drive, code, fault, status):
    sim.inject(Response(status, {"errorCode": code, "message": "No."}, {"Retry-After": "90"}))
    problem = drive(sim.fabric.add_item("Load")).refusal()
    assert (problem.fault, problem.code) == (fault, code)
    assert problem.retry_after == (timedelta(seconds=90) if fault is Fault.THROTTLED else None)


def test_the_wrong_type_or_id_is_permanent(sim, drive):
    item = sim.fabric.add_item("Load", "notebook")
    assert "right type" in drive(item, type="pipeline").refusal().advice
    assert drive(item, id=sim.guid()).refusal().code == "ItemNotFound"


def test_a_gen2_dataflow_that_refuses_a_service_principal_says_so(sim):
    dataflow = sim.fabric.add_item("Staging", "dataflow")
    jobs, item = FabricJobs(sim.context()), FabricItemRef(dataflow.workspace, dataflow.id, DATAFLOW)
    jobs.start(item)
    (run,) = jobs.runs(item)  # Started as Execute, and listed as Refresh.
    assert run.problem.fault is Fault.PERMANENT
    assert "service principal" in run.problem.message


def test_that_refusal_is_also_found_inside_a_pipelines_message(sim, drive):
    target = drive(sim.fabric.add_item("Load"))
    handle = target.start()
    reason = {"errorCode": "Failed", "message": "Activity Dataflow1 failed: SPNBasedRefreshNotAllowed"}
    sim.inject(Response(200, {"status": "Failed", "failureReason": reason}))
    assert target.poll(handle).problem.fault is Fault.PERMANENT
