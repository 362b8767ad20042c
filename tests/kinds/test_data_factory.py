import httpx
import pytest

from orchestrator.errors import UserError
from orchestrator.services.base import Context, Handle, ServiceError
from orchestrator.tools.simulator.base import Response
from orchestrator.tools.simulator.data_factory import FACTORY
from tests.support.world import World


@pytest.fixture
def pipeline(sim):
    return sim.data_factory.add_pipeline("Load all", outcome=["failed", "succeeded"])


@pytest.mark.parametrize(
    ("place", "newer_load", "recovers"),
    [(FACTORY, False, True), (FACTORY, True, False), ("dwh", False, False)],
)
def test_a_retry_is_a_recovery_run_only_in_a_factory_and_on_the_same_load(place, newer_load, recovers):
    world = World()
    work = world.sim.data_factory.add_pipeline("Work", place=place, outcome=["failed", "succeeded"])
    world.add(work, after="dwh", parameters={"full": True})
    world.succeeded("dwh").at("00:10")
    if newer_load:
        world.succeeded("dwh")
    assert (world.at("00:40").state("Work"), len(work.runs)) == ("fresh", 2)
    assert bool(work.groups) is recovers
    assert [call.query.get("startFromFailure") for call in world.sim.calls].count("true") == recovers


@pytest.mark.parametrize("change", ["parameters", "rerun"])
def test_a_failed_run_that_is_out_of_date_is_not_recovered(pipeline, drive, clock, change):
    target = drive(pipeline)
    failed = target.start(parameters={"region": "EMEA"})
    clock.advance(minutes=6)
    assert "recovers" in target.prepare(parameters={"region": "EMEA"}, retry_of=failed.id).memo
    if change == "rerun":
        pipeline.recover(pipeline.runs[0])
    region = "APAC" if change == "parameters" else "EMEA"
    assert "recovers" not in target.prepare(parameters={"region": region}, retry_of=failed.id).memo


def test_a_refused_recovery_is_no_permanent_failure(pipeline, drive, sim, clock):
    target = drive(pipeline)
    failed = target.start()
    clock.advance(minutes=6)
    sim.inject(Response(400, {"error": {"code": "BadRequest"}}), method="POST")
    assert target.refusal(retry_of=failed.id).code == "RetryRefused"


def test_someones_recovery_run_is_neither_adopted_nor_taken_for_ours(pipeline, drive, clock):
    target, first = drive(pipeline), pipeline.refresh()
    clock.advance(minutes=6)
    rerun = pipeline.recover(first)
    assert {run.id: run.whole for run in target.look().values()} == {first.id: True, rerun.id: False}
    assert target.verify(Handle(rerun.id, target.prepare().memo, found=True)).code == "NotOurRun"


def test_the_history_has_every_page_of_this_pipeline_only(pipeline, drive, sim):
    sim.data_factory.page_size = 2
    sim.data_factory.add_pipeline("Other").refresh()
    ours = {pipeline.refresh().id for _ in range(5)}
    assert drive(pipeline).look().keys() == ours


def test_a_misspelt_pipeline_is_not_one_that_never_ran(pipeline, drive):
    assert drive(pipeline).look() == {}
    with pytest.raises(ServiceError, match="Not found"):
        drive(pipeline, pipeline="Lod all").look()


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"factory": FACTORY, "synapse": "dwh"},
        {"factory": "contoso"},
        {"factory": f"{FACTORY}/../x"},
        {"synapse": "example.com/"},
    ],
)
def test_a_place_that_is_not_one_factory_or_workspace_is_refused(load, keys):
    with pytest.raises(UserError, match=r"factory|synapse"):
        load({"kind": "data_factory", "pipeline": "Load", **keys})


@pytest.mark.parametrize(
    ("cloud", "place", "url"),
    [
        ("public", FACTORY, f"https://management.azure.com{FACTORY}"),
        ("china", FACTORY, f"https://management.chinacloudapi.cn{FACTORY}"),
        ("public", "dwh", "https://dwh.dev.azuresynapse.net"),
    ],
)
def test_a_start_goes_to_the_published_route(sim, drive, clock, cloud, place, url):
    sent = []

    def answer(request):
        sent.append(str(request.url).partition("?")[0])
        return httpx.Response(200, json={"runId": "1"})

    target = drive(sim.data_factory.add_pipeline("Load all", place=place))
    target.kind = type(target.kind)(
        Context({"ORCHESTRATOR_CLOUD": cloud}, clock, httpx.MockTransport(answer))
    )
    target.start()
    assert sent == [f"{url}/pipelines/Load%20all/createRun"]


def test_a_watched_failure_holds_the_report_until_someone_reruns_it():
    world = World()
    etl = world.sim.data_factory.add_pipeline("etl", outcome=["failed", "succeeded"])
    world.plan["jobs"]["etl"] = {"watch": etl.keys}
    world.model("Sales", after="etl")
    run = etl.refresh()
    assert world.at("00:30").times("Sales") == []
    etl.recover(run)
    assert (len(world.at("01:00").times("Sales")), world.state("Sales")) == (1, "fresh")
    assert [run.by for run in etl.runs] == ["scheduled", "portal"]
