"""The API says what the engine did."""

from datetime import timedelta

from orchestrator.web.app import create_app
from tests.support.world import World


def test_a_reply_says_when_less_was_done_than_asked():
    world = World().pool("dwh", 1, jobs="Load")
    world.model("Sales", after="Load")
    client = create_app(world.succeeded("Load").app, local=True).test_client()

    def post(path, **body):
        reply = client.post(f"/api/{path}", json=body).json
        return reply["as_asked"], reply["message"].partition(",")[0]

    assert post("cancel", target="Sales") == (False, "Sales cannot be cancelled")
    assert post("pause", pool="dwh") == (True, "Paused pool dwh. Runs under way go on.")
    assert post("pause", all=True)[0]
    assert post("resume", all=True) == (False, "Resumed everything. But pool dwh is still paused.")
    assert post("resume", pool="dwh") == (True, "Resumed pool dwh.")
    assert post("resume", target="Sales") == (False, "There was no pause on Sales itself.")
    assert post("unhold", job="Load") == (False, "Load has no hold now")


def test_an_operators_workspace_matches_by_name_or_id_unless_two_share_the_name():
    key = "o" * 32
    world = World(ORCHESTRATOR_OPERATOR_KEY=key, ORCHESTRATOR_OPERATOR_KEY_WORKSPACES="reports")
    world.model("Sales", after="Load")
    world.add(world.sim.powerbi.add_model("Pay", world.sim.powerbi.add_workspace("People")), after="Load")
    client = create_app(world.app).test_client()

    def pause(name):
        return client.post("/api/pause", json={"target": name}, headers={"x-api-key": key}).status_code

    assert world.plan["targets"]["Sales"]["workspace"] == world.workspace.id
    assert (pause("Sales"), pause("Pay")) == (200, 403)
    world.sim.powerbi.add_workspace("Reports")
    world.after(minutes=2)
    assert pause("Sales") == 403


def test_a_forecast_from_before_a_failure_does_not_promise_a_time_before_the_retry():
    world = World()
    world.model("Sales", after="Load", outcome="failed", usual_duration="5m")
    world.model("Stock", after="Load", outcome="credentials", usual_duration="5m")
    old = world.succeeded("Load").app.forecaster.current()
    sales, stock = world.after(minutes=6).app.views.overview(old).targets

    assert sales.expected_at >= sales.verdict.reason.until + timedelta(minutes=5)
    assert "stock" in old.targets
    assert stock.expected_at is None
