import pytest
from click.testing import CliRunner

from orchestrator.cli.main import main
from orchestrator.errors import UserError
from orchestrator.planning.discovery import survey
from orchestrator.planning.loader import load_plan
from orchestrator.services.powerbi.catalog import Catalog
from orchestrator.tools.plan_files.sample_plan import starter_plan
from orchestrator.tools.simulator.world import Simulator

GATEWAY = "99999999-0000-4000-8000-000000000000"


def sql(server):
    details = {"server": server, "database": "dwh"}
    return {"datasourceType": "Sql", "connectionDetails": details, "gatewayId": GATEWAY}


@pytest.fixture
def world():
    world = Simulator()
    powerbi = world.powerbi
    sales, board = powerbi.add_workspace("Sales", dedicated=True), powerbi.add_workspace("Board")
    web = {
        "datasourceType": "Web",
        "connectionDetails": {"url": "https://u:hunter2@files.example/a?sig=hunter2"},
    }
    raw = powerbi.add_dataflow("Raw", sales, sources=[sql("SQL1")])
    clean = powerbi.add_dataflow("Orders", sales, upstream=[raw])
    powerbi.add_model("Orders", sales, upstream=[clean], schedule={"enabled": True, "times": ["06:00"]})
    powerbi.add_model("Orders", board, upstream=[clean], sources=[sql("sql1")])
    powerbi.add_model("${HOME}: {{item}}\nx", board, sources=[sql("sql2"), web])
    powerbi.add_model("Live", board, refreshable=False)
    return world


def starter(world, *only):
    return starter_plan(survey(Catalog(world.context()), only))


def test_the_starter_plan_is_valid_and_follows_lineage_and_sources(world):
    made = starter(world)
    loaded = load_plan(made.text, env={})
    targets, gateway = loaded.plan.targets, f"gateway {GATEWAY}"
    assert {name: ([one.name for one in t.after], t.manual, t.pools) for name, t in targets.items()} == {
        "$ {HOME}: { {item}} x": ([], True, (gateway,)),
        "Live": ([], True, ()),
        "Orders (Board)": (["Orders (dataflow)"], False, (gateway, "sql1/dwh")),
        "Orders (dataflow)": (["Raw"], False, ()),
        "Raw": ([], True, (gateway, "sql1/dwh")),
        "Orders (Sales)": (["Orders (dataflow)"], False, ()),
    }
    assert all(target.shadow for target in targets.values()) and loaded.warnings == ()
    assert made.notes[0].startswith('"Live": Power BI does not list it as refreshable.')
    assert made.notes[1].startswith('"Orders (Sales)": its own refresh schedule is still on (06:00')
    assert "WARNING: its own refresh schedule" in made.text and "hunter2" not in made.text
    assert {call.method for call in world.calls} == {"GET"}


def test_one_workspace_says_which_dataflows_lie_outside_it(world):
    made = starter(world, "board")
    assert load_plan(made.text, env={}).plan.targets["Orders"].manual
    assert "which is not in this plan" in made.notes[-1]
    with pytest.raises(UserError, match='did you mean "Board"'):
        starter(world, "Bord")


def test_a_failed_read_is_noted_and_throttling_stops_the_survey(world):
    world.inject("error_before", path="/datasources", times=99)
    made = starter(world)
    assert len(load_plan(made.text, env={}).plan.targets) == 6
    assert sum("could not read the data sources" in note for note in made.notes) == 6
    world.inject("throttled", path="/refreshSchedule", times=99)
    with pytest.raises(UserError, match="--workspace"):
        starter(world)


def test_discover_prints_a_plan_that_passes_check(world):
    with world.serve() as server:
        found = CliRunner().invoke(main, ["discover", "--timezone", "Asia/Tokyo"], env=world.env(server.url))
    assert "Sales (dedicated capacity, 3 items)\n  dataflow        Orders\n" in found.stderr
    checked = CliRunner().invoke(main, ["plan", "check", "--strict", "-"], input=found.stdout)
    assert checked.output == "The plan is valid: 6 targets, 0 jobs, 2 pools.\n"
