import pytest

from orchestrator.core.remote import Fault, RemoteStatus
from orchestrator.services.base import Handle, Load, NothingToDo, Order
from orchestrator.services.powerbi.dataflow import Dataflow
from tests.support.powerbi import HOUR, Driver, problem_of


def chain(sim, dedicated=True, same_workspace=True, **keys):
    workspace = sim.powerbi.add_workspace("W", dedicated=dedicated)
    other = workspace if same_workspace else sim.powerbi.add_workspace("X", dedicated=dedicated)
    a = sim.powerbi.add_dataflow("A", workspace)
    b = sim.powerbi.add_dataflow("B", other, upstream=[a])
    return Driver(sim, a, Dataflow), Driver(sim, b, Dataflow, **keys)


def test_a_cascade_is_neither_whole_nor_ours_but_the_refresh_right_after_it_is(sim):
    a, b = chain(sim)
    a.start()
    sim.clock.set(sim.log[0].ended_at)
    b.start()
    sim.clock.advance(HOUR)
    _, cascade, own = sim.log
    assert {run.id: (run.whole, run.could_be_ours) for run in b.look().runs} == {
        cascade.id: (False, False),
        own.id: (True, True),
    }
    assert not Driver(sim, b.item, Dataflow).poll(Handle(cascade.id)).whole


def test_a_linked_dataflows_failure_fails_its_source(sim):
    a, b = chain(sim)
    b.item.outcome = "failed"
    a.start()
    sim.clock.advance(HOUR)
    assert a.look().runs[0].problem.fault is Fault.FAILED


@pytest.mark.parametrize(
    ("setup", "other_loads", "manual", "expected"),
    [
        ({}, (), False, NothingToDo),
        ({}, (), True, Order),
        ({}, (Load("ETL"),), False, Order),
        ({"dedicated": False}, (), False, Order),
        ({"same_workspace": False}, (), False, Order),
    ],
)
def test_linked_only_is_skipped_only_when_a_cascade_covered_it(sim, setup, other_loads, manual, expected):
    a, b = chain(sim, linked_only=True, **setup)
    assert isinstance(b.prepare(loads=(Load("A", address=a.address), *other_loads), manual=manual), expected)


def test_linked_only_is_not_covered_by_a_neighbour_that_it_does_not_link_to(sim):
    a, b = chain(sim, linked_only=True)
    neighbour = Driver(sim, sim.powerbi.add_dataflow("C", a.item.workspace), Dataflow)
    assert isinstance(b.prepare(loads=(Load("C", address=neighbour.address),)), Order)


def test_a_transaction_is_cancelled_by_its_awkward_id(sim):
    a, _ = chain(sim)
    a.start()
    handle = Handle(a.look().runs[0].id)
    assert set(":@$") <= set(handle.id)
    assert a.cancel(handle) and not a.cancel(Handle("other"))
    assert [run.outcome for run in sim.log] == ["cancelled", "cancelled"]
    assert a.poll(handle).status is RemoteStatus.CANCELLED


def test_the_limits_of_shared_capacity(sim):
    a, _ = chain(sim, dedicated=False)
    a.item.duration = [4 * HOUR, HOUR]
    for _ in range(8):
        a.start()
        sim.clock.set(sim.log[-1].ended_at)
    look = a.look()
    assert look.daily_quota == 8
    assert "a dataflow after 3" in look.runs[-1].problem.advice
    assert problem_of(a.start).fault is Fault.QUOTA


def gen2(sim, keys=None, **traits):
    item = sim.fabric.add_item("G", "dataflow", **traits)
    url = f"https://app.fabric.microsoft.com/groups/{item.workspace}/dataflows-gen2/{item.id}"
    return Driver(sim, item, Dataflow, workspace=None, url=url, **(keys or {}))


def test_gen2_runs_as_a_fabric_job(sim):
    flow = gen2(sim, {"public_parameters": {"Region": "{{region}}"}}, refuses_principal=False)
    handle = flow.start(parameters={"region": "north"})
    sim.clock.advance(HOUR)
    assert flow.poll(handle).status is RemoteStatus.SUCCEEDED
    assert sim.log[0].request["executionData"]["parameters"][0]["value"] == "north"
    assert (flow.address.service, sim.call_counts["powerbi"]) == ("fabric", 0)


def test_gen2_says_plainly_when_it_refuses_a_service_principal(sim):
    flow = gen2(sim)
    handle = flow.start()
    sim.clock.advance(HOUR)
    problem = flow.poll(handle).problem
    assert problem.fault is Fault.PERMANENT and "service principal" in problem.message
