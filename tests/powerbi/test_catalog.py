from orchestrator.services.powerbi import catalog as powerbi_catalog
from orchestrator.services.powerbi.catalog import Catalog, Link
from tests.support.powerbi import problem_of


def source(server):
    return {"datasourceType": "Sql", "connectionDetails": {"server": server, "database": "dwh"}}


def test_workspaces_are_read_page_by_page(sim, monkeypatch):
    monkeypatch.setattr(powerbi_catalog, "PAGE_SIZE", 2)
    for number in range(5):
        sim.powerbi.add_workspace(f"W{number}", dedicated=number == 4)
    found = Catalog(sim.context()).workspaces()
    assert [(one.name, one.dedicated) for one in found] == [(f"W{n}", n == 4) for n in range(5)]
    assert len(sim.calls) == 3


def test_lineage_and_sources(sim):
    first, second = sim.powerbi.add_workspace("1"), sim.powerbi.add_workspace("2")
    flow = sim.powerbi.add_dataflow("A", first, sources=[source("sql01")])
    model = sim.powerbi.add_model("M", second, upstream=[flow])
    catalog = Catalog(sim.context())
    assert catalog.model_lineage(second.id) == [Link(model.id, flow.id, first.id)]
    assert catalog.data_sources(catalog.dataflows(first.id)[0])[0].details["server"] == "sql01"


def test_only_the_owner_may_turn_a_schedule_off(sim):
    workspace = sim.powerbi.add_workspace("W")
    sim.powerbi.add_model("Ours", workspace, schedule={"enabled": True, "times": ["06:00"]})
    sim.powerbi.add_model("Theirs", workspace, schedule={"enabled": True}, owner="bi@example.com")
    sim.powerbi.add_model("Live", workspace, refreshable=False)
    catalog = Catalog(sim.context())
    ours, theirs, live = catalog.models(workspace.id)
    catalog.set_schedule(ours, False)
    assert (catalog.schedule(ours).enabled, catalog.schedule(ours).times) == (False, ("06:00",))
    assert "Only its owner, bi@example.com, may" in problem_of(catalog.set_schedule, theirs, False).message
    assert catalog.schedule(theirs).enabled
    assert (live.refreshable, catalog.schedule(live)) == (False, None)


def test_the_signs_of_direct_lake(sim):
    workspace = sim.powerbi.add_workspace("W", dedicated=True)
    sim.powerbi.add_model("Framed", workspace).refresh("framing")
    sim.powerbi.add_model("Lake", workspace, sources=[source("x.datawarehouse.fabric.microsoft.com")])
    sim.powerbi.add_model("Import", workspace, sources=[source("sql01")])
    catalog = Catalog(sim.context())
    assert [catalog.direct_lake(one) for one in catalog.models(workspace.id)] == [
        "automatic",
        "possible",
        "no",
    ]
