"""What the engine relies on, in every kind that has a history."""

from datetime import timedelta

import pytest

from orchestrator.core.remote import Fault, RemoteStatus
from orchestrator.services.base import Context, Handle, ServiceError
from orchestrator.tools.simulator.base import Response

MAKERS = {
    "pipeline": lambda sim: sim.fabric.add_item("Load"),
    "notebook": lambda sim: sim.fabric.add_item("Load", "notebook"),
    "spark_job": lambda sim: sim.fabric.add_item("Load", "spark_job"),
    "dbt_cloud": lambda sim: sim.dbt_cloud.add_job("Load"),
    "devops": lambda sim: sim.devops.add_pipeline("Load"),
    "data_factory": lambda sim: sim.data_factory.add_pipeline("Load"),
    "synapse": lambda sim: sim.data_factory.add_pipeline("Load", place="contoso"),
    "databricks": lambda sim: sim.databricks.add_job("Load"),
}


@pytest.fixture(params=MAKERS)
def thing(request, sim):
    return MAKERS[request.param](sim)


@pytest.mark.parametrize("outcome", ["succeeded", "failed", "cancelled"])
def test_a_run_is_running_until_it_ends(thing, drive, clock, outcome):
    thing.outcome, began, target = outcome, clock(), drive(thing)
    handle = target.start()
    for _ in range(2):  # First before the service calls it started, then after.
        run = target.poll(handle)
        assert (run.status, run.started_at, run.ended_at) == (RemoteStatus.RUNNING, began, None)
        clock.advance(minutes=3)

    run = target.poll(handle)
    assert run.status == outcome
    assert (run.problem and run.problem.fault) == (Fault.FAILED if outcome == "failed" else None)
    assert outcome == "cancelled" or run.ended_at == began + timedelta(minutes=5)
    assert target.look()[handle.id].status == outcome
    assert target.verify(handle) is None


def test_cancelling_stops_the_run_and_may_be_repeated(thing, drive, clock):
    target = drive(thing)
    handle = target.start()
    clock.advance(minutes=1)
    assert target.cancel(handle) and target.cancel(handle)
    assert target.poll(handle).status is RemoteStatus.CANCELLED
    assert thing.runs[0].ended_at == clock()


@pytest.mark.parametrize(
    ("glitch", "fault", "runs"),
    [
        ("lost_reply", Fault.UNCERTAIN, 1),
        ("error_after", Fault.UNCERTAIN, 1),
        ("error_before", Fault.UNCERTAIN, 0),
        ("lost_request", Fault.UNCERTAIN, 0),
        ("no_connection", Fault.UNAVAILABLE, 0),
        ("throttled", Fault.THROTTLED, 0),
    ],
)
def test_a_start_is_sent_once_and_the_history_shows_what_came_of_it(thing, drive, sim, glitch, fault, runs):
    target = drive(thing)
    # Databricks is asked twice with one token, which names one start.
    posts = 2 if thing.service == "databricks" and fault is Fault.UNCERTAIN else 1
    sim.inject(glitch, method="POST", times=posts)
    assert target.refusal().fault is fault
    assert [call.method for call in sim.calls] == ["POST"] * posts
    assert len(sim.log) == runs
    assert [run.could_be_ours for run in target.look().values()] == [True] * runs


def test_a_scheduled_run_is_seen_and_is_not_ours(thing, drive):
    theirs = thing.refresh("scheduled")
    assert not drive(thing).look()[theirs.id].could_be_ours


def test_a_run_that_the_service_does_not_show_is_none(thing, drive):
    assert drive(thing).poll(Handle("999")) is None


@pytest.mark.parametrize("body", ["<html>", {}, {"value": [7], "data": [7]}, {"value": [{}], "data": [{}]}])
def test_an_unreadable_history_is_not_taken_for_an_empty_one(thing, drive, sim, body):
    if thing.service == "databricks" and body == {}:  # That is how it writes an empty list.
        body = {"runs": [{}]}
    sim.inject(Response(200, body))
    with pytest.raises(ServiceError) as caught:
        drive(thing).look()
    assert caught.value.problem.fault is Fault.UNAVAILABLE


def test_two_targets_may_run_one_thing_only_with_different_parameters(thing, load):
    first = thing.keys | {"parameters": {"git_branch": "a"}}
    plan = load(first, Other=thing.keys | {"manual": True, "parameters": {"git_branch": "b"}})
    assert plan.targets["Load"].address.ref == plan.targets["Other"].address.ref
    with pytest.raises(Exception, match="with the same parameters"):
        load(first, Other=first | {"manual": True})


def test_it_works_over_real_http(thing, drive, sim, clock):
    target = drive(thing)
    with sim.serve() as server:
        target.kind = type(target.kind)(Context(sim.env(server.url) | sim.dbt_cloud.env, clock))
        handle = target.start()
        assert target.cancel(handle)
        assert target.look()[handle.id].status is RemoteStatus.CANCELLED
