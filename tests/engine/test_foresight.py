"""The forecast, and shadow mode."""

from datetime import timedelta

import pytest

from orchestrator.core import forecast as forecasting
from orchestrator.engine.shadow import gains
from orchestrator.errors import ConflictError

LENGTHS = {"A": 20, "B": 10, "C": 10, "D": 5}


def company(world, **keys):
    world.pool("dwh", 2, jobs="dwh")
    for name, minutes in LENGTHS.items():
        world.model(name, minutes=minutes, after="dwh", usual_duration=f"{minutes}m", **keys)
    world.model("Behind", after="A", usual_duration="5m", **keys)
    return world


def last_end(forecast):
    return max(expected.ends_at for expected in forecast.targets.values())


def test_the_forecast_matches_the_night_and_changes_nothing(world):
    sequence = company(world).succeeded("dwh").app.ledger.sequence
    forecast = world.app.forecaster.current()
    assert (world.app.ledger.sequence, len(world.starts)) == (sequence, 2)
    expected = {name: world.app.views.target(name, forecast).expected_at for name in world.models}
    assert len(world.at("01:00").sim.log) == 5
    for run in world.sim.log:
        assert abs(expected[run.name] - run.ended_at) < timedelta(minutes=1), run.name


def test_it_says_what_more_places_would_buy(world):
    forecaster = company(world).job("dwh", expected_by="01:00").app.forecaster
    assert f"{last_end(forecaster.current({'dwh': 1})):%H:%M}" >= "01:45"
    assert f"{last_end(forecaster.current({'dwh': 4})):%H:%M}" == "01:25"


def test_a_long_queue_is_forecast_in_fewer_decisions_and_never_earlier(world, monkeypatch):
    world.pool("dwh", 20, jobs="dwh")
    for number in range(100):
        world.model(f"Model {number}", after="dwh", usual_duration=f"{120 + 3 * number}s")
    world.succeeded("dwh")
    decide, decisions = forecasting.decide, []
    monkeypatch.setattr(forecasting, "decide", lambda *args, **keys: decisions.append(decide(*args, **keys)))

    def made(busy_per_second):
        monkeypatch.setattr(forecasting, "BUSY_PER_SECOND", busy_per_second)
        decisions.clear()
        return world.app.forecaster.current({"dwh": 20}), len(decisions)

    (exact, many), (coarse, few) = made(1000), made(2)
    assert few < many * 0.6 and len(coarse.targets) == len(exact.targets) == 100
    assert timedelta() <= last_end(coarse) - last_end(exact) < timedelta(minutes=2)


def test_it_promises_nothing_behind_a_failed_job(world):
    assert company(world).job("dwh", expected_by="01:00").failed("dwh").app.forecaster.current().targets == {}


def test_it_counts_a_cooldown(world):
    world.model("Sales", after="dwh", outcome="failed", cooldown="1h")
    assert f"{last_end(world.succeeded('dwh').at('00:10').app.forecaster.current()):%H:%M}" == "01:10"


def test_shadow_mode_starts_nothing_and_follows_the_real_night(world, premium):
    (real,) = company(premium).succeeded("dwh").at("01:00").sim.runs("Behind")
    company(world, shadow=True).succeeded("dwh").at("00:30").skip_to("12:00")
    assert (world.posts, world.alerts) == ([], [])
    assert f"would have been fresh at {real.ended_at:%H:%M}" in world.why("Behind")
    with pytest.raises(ConflictError, match="shadow"):
        world.do("refresh", "A")


def test_shadow_mode_tells_how_much_earlier_a_report_would_have_been(world):
    sales = world.model("Sales", after="dwh", shadow=True)
    world.sim.at(world.time("03:00"), sales.refresh)
    assert world.at("01:00").succeeded("dwh").at("04:00").state("Sales") == "fresh"
    assert [gain.earlier for gain in gains(world.app.history.all_runs())] == [timedelta(hours=2)]


def test_leaving_shadow_mode_starts_what_was_only_shadowed(world):
    sales = world.model("Sales", after="dwh", shadow=True)
    world.succeeded("dwh").at("01:00").target("Sales", **sales.keys, after="dwh")
    assert world.starts == [("01:00", "Sales")]


def test_a_shadow_run_takes_no_real_place(world):
    world.pool("one", 1, jobs="dwh")
    world.model("Shadowed", after="dwh", shadow=True, priority=1)
    world.model("Real", after="dwh")
    assert world.succeeded("dwh").starts == [("00:00", "Real")]
