"""What the forecast and hygiene make of a source that slows."""

from datetime import timedelta

import pytest

from orchestrator.core.forecast import forecast as core_forecast
from orchestrator.diagnostics.hygiene.auditor import Auditor
from tests.support.board import Visitor


def forecast(world, limit):
    return Visitor(world).get("/api/forecast", limit=f"dwh={limit}").json


def advice(world):
    return [
        f"{one.message} {one.advice}" for one in Auditor(world.app).audit().findings if one.check == "limit"
    ]


def test_a_forecast_with_another_limit_allows_for_the_slowing(company):
    world = company(2, saturates_at=3).nights_at(2, 4, 8).pool("dwh", 2, jobs="Load")
    world.clock.set(world.time("03:00"))
    world.send("Load", "succeeded").app.pump.job_events()
    expected = max(one.ends_at for one in world.app.forecaster.current({"dwh": 8}).targets.values())
    seen, beyond = forecast(world, 8), forecast(world, 12)

    world.pool("dwh", 8, jobs="Load").at("05:00")

    assert abs(max(run.ended_at for run in world.sim.log) - expected) < timedelta(minutes=1)
    assert seen["ends_at"] > seen["ends_at_without_limits"]  # More at once ends the night later.
    assert (seen["beyond_history"], beyond["beyond_history"]) == ([], ["dwh"])
    assert "A limit of 12 is beyond what was seen, which was 2 to 8 at once." in beyond["assumptions"][0]
    assert "times as long at 8 at once" in beyond["assumptions"][0]  # The evidence is only what was seen.


def test_a_forecast_says_why_it_leaves_out_the_nights_before_a_slow_one(company):
    world = company(8).nights_at(8)
    world.night(slower=2)
    (said,) = forecast(world, 4)["assumptions"]
    assert "as long as usual on 3 March, so only later nights count. There has been none yet." in said


def test_a_forecast_says_so_when_the_history_cannot_tell(company):
    (said,) = forecast(company(2).nights_at(2, 2).loaded(), 6)["assumptions"]
    assert "cannot show whether the source slows" in said
    assert "beyond what was seen" in said
    assert "assumes that refreshes take as long as usual" in said


def test_the_plain_forecast_follows_a_tuned_limit(company):
    world = company({"min": 2, "max": 10}, saturates_at=3)
    world.nights(3)
    learned, cache = world.loaded().app.forecaster.current(), world.app.ledger.cache
    by_usual_durations = core_forecast(cache.graph, cache.state.copy(), world.clock())
    world.at("05:00")

    def mean_error(made):
        errors = (run.ended_at - made.targets[run.name.lower()].ends_at for run in world.sim.log[-12:])
        return sum(map(abs, errors), timedelta()) / 12

    assert mean_error(learned) < min(timedelta(minutes=1), mean_error(by_usual_durations) / 2)


@pytest.mark.parametrize(
    ("saturates_at", "limits", "words"),
    [
        (2, (2, 4, 12), ["a limit of 2 in place of 12", "times as long at 12", "Set its limit to 2,"]),
        (50, (6, 4, 2), ["in place of 2", "never run more than 6", "if its source and its capacity allow"]),
    ],
)
def test_hygiene_advises_a_better_limit_with_the_evidence_and_the_minutes(
    company, saturates_at, limits, words
):
    world = company(2, saturates_at).nights_at(*limits)
    (said,) = advice(world)
    assert [one for one in [*words, "min earlier", "36 runs in 3 nights"] if one not in said] == []
    assert "Pools that another limit would serve better" in Visitor(world).open("/hygiene").text


def test_hygiene_goes_one_step_below_the_loads_that_were_seen_and_calls_it_an_estimate(company):
    (said,) = advice(company(8, saturates_at=2).nights_at(8, 8, 8, 8))
    assert "a limit of 4 in place of 8" in said
    assert "seldom run fewer than 6 at once, so that is an estimate" in said


def test_hygiene_leaves_a_good_limit_alone(company):
    assert advice(company(2, saturates_at=4).nights_at(2, 8, 4)) == []


def test_hygiene_suggests_tuning_when_a_long_queue_has_only_met_one_limit(company):
    (said,) = advice(company(1).nights_at(1, 1, 1))
    assert "would have come up to" in said
    assert "Let it find out with `limit: {min: 1, max: 3}`" in said
