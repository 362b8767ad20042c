"""An edit of the plan drops no work that is owed, and repeats none that is done."""

from datetime import timedelta

import pytest

from tests.support.world import World


@pytest.fixture
def world():
    return World(dedicated=True)


def edit(world, *, called="Sales", timezone="UTC", day_starts="23:00", **keys):
    world.plan["targets"][called] = world.plan["targets"].pop("Sales") | keys
    return world.apply(timezone=timezone, day_starts=day_starts)


EDITS = [
    {"deadline": "12:00"},
    {"schedule": "0 5 * * *"},
    {"schedule": "30 6 * * *"},
    {"schedule": "0 6 * * sun"},
    {"timezone": "Europe/Madrid"},
    {"timezone": "Atlantic/Cape_Verde"},
    {"timezone": "America/Los_Angeles"},
    {"day_starts": "06:45"},
    {"called": "Revenue"},
]


@pytest.mark.parametrize("change", EDITS, ids=str)
def test_an_owed_call_is_kept(world, change):
    world.model("Sales", schedule="0 6 * * *", blackout="05:00-09:00")
    edit(world.at("07:30"), blackout=[], **change).apply().restart()
    assert world.at("11:00").times("Sales") == ["07:30"]


@pytest.mark.parametrize("change", EDITS, ids=str)
def test_a_served_call_is_not_repeated(world, change):
    world.model("Sales", schedule="0 6 * * *")
    assert edit(world.at("07:30"), **change).at("11:00").times("Sales") == ["06:00"]


@pytest.mark.parametrize("change", [{"schedule": "0 5 * * *"}, {"timezone": "Europe/Madrid"}], ids=str)
def test_todays_call_moved_into_the_past_runs_at_once(world, change):
    world.model("Sales", schedule="0 6 * * *")
    assert edit(world.at("05:30"), **change).at("11:00").times("Sales") == ["05:30"]


def test_a_call_that_waits_for_its_input_outlives_two_edits(world):
    world.model("Sales", schedule="0 6 * * *", after="dwh")
    edit(edit(world.at("07:00"), schedule="0 5 * * *"), schedule="0 4 * * *", deadline="09:00")
    assert world.at("08:00").succeeded("dwh").times("Sales") == ["08:00"]


@pytest.mark.parametrize(("schedule", "starts"), [("0 0 * * *", "03:00"), ("0 6 * * *", "06:00")])
def test_a_first_schedule_keeps_the_load_that_waits(world, schedule, starts):
    world.model("Sales", after="dwh", blackout="00:30-03:00")
    edit(world.at("01:00").succeeded("dwh").at("02:00"), schedule=schedule)
    assert world.at("11:00").times("Sales") == [starts]


def test_a_removal_that_is_undone_keeps_the_call(world):
    world.model("Sales", schedule="0 6 * * *", after="dwh")
    keys = world.at("07:00").plan["targets"].pop("Sales")
    assert world.apply().at("08:00").target("Sales", **keys).succeeded("dwh").times("Sales") == ["08:00"]


def test_a_new_deadline_counts_from_the_edit(world):
    world.model("Sales", after="dwh")
    assert edit(world.at("07:00"), deadline="06:00").at("08:00").alerts == []
    assert edit(world, deadline="09:00").at("10:00").alerts == [("deadline_missed", "dwh")]


@pytest.mark.parametrize("change", [{"day_starts": "12:00"}, {"timezone": "Pacific/Auckland"}], ids=str)
def test_a_load_is_refreshed_once_though_the_edit_turns_the_day(world, change):
    world.model("Sales", after="dwh")
    world.model("Done", after="dwh")
    world.do("pause", target="Sales")
    edit(world.at("11:00").succeeded("dwh").at("13:00"), **change).do("resume", target="Sales")
    assert world.at("15:00").starts == [("11:00", "Done"), ("13:00", "Sales")]


@pytest.mark.parametrize("keys", [{"schedule": "30 23 * * *"}, {}], ids=str)
def test_a_daily_target_loses_no_night_when_days_are_named_anew(world, keys):
    world.model("Sales", after="dwh", cadence="daily", **keys)
    edit(world.at("23:30").succeeded("dwh").at("10:00"), day_starts="00:00")
    assert world.at("23:30").succeeded("dwh").at("23:50").times("Sales") == ["23:30", "23:30"]


@pytest.mark.parametrize(("loads", "starts"), [("00:30", ["01:00"]), ("01:30", ["01:00", "02:00"])])
def test_a_new_input_is_news_only_if_it_loaded_after_the_refresh_began(world, loads, starts):
    world.model("Sales", after="dwh")
    for at, job in sorted([(loads, "erp"), ("01:00", "dwh")]):
        world.at(at).succeeded(job)
    edit(world.at("02:00"), after=["dwh", "erp"]).at("03:00")
    assert (world.times("Sales"), world.state("Sales")) == (starts, "fresh")


@pytest.mark.parametrize("is_new", [True, False])
def test_an_edit_by_a_fast_clock_counts_from_the_true_time(world, is_new):
    if not is_new:
        world.model("Sales", schedule="0 5 * * sun", after="dwh")
    true = world.at("01:00").clock()
    world.clock.set(true + timedelta(days=30))
    world.job("erp", expected_by="07:00")
    if is_new:
        world.model("Sales", schedule="0 6 1,2 * *", after="dwh")
    else:
        edit(world, schedule="0 6 1,2 * *")
    revision = world.app.plans.current()[0].revision
    world.clock.set(true)
    world.restart().at("02:00").succeeded("dwh").at("08:00")
    assert (world.times("Sales"), ("job_overdue", "erp") in world.alerts) == (["06:00"], True)
    assert world.app.plans.current()[0].revision == revision
