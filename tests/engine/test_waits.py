"""What a run's record says that it waited for, and the cause of a late run."""

from dataclasses import replace
from datetime import timedelta

from orchestrator.core.runs import trail
from orchestrator.engine.lateness import RunIndex, why_late
from tests.support.world import World


def last(world, name):
    return world.app.history.runs(name).items[0]


def waits(world, name):
    return [(w.code, w.name, f"{w.since:%H:%M}", f"{w.until:%H:%M}") for w in last(world, name).waits]


def blame(world, name):
    late = why_late(last(world, name), RunIndex(world.app.history.all_runs()))
    return late.root.text, {(one.code, one.name): round(minutes) for one, minutes in late.minutes.items()}


def test_each_wait_in_turn_is_recorded_across_restarts(premium):
    world = premium
    world.pool("dwh", 1).model("Long", after=["Load"], pools=["dwh"], minutes=200, timeout="5h")
    world.model("Sales", after=["Load", "Rates"], pools=["dwh"], not_before="03:00", deadline="04:00")
    world.at("01:00").succeeded("Load").at("02:00").restart().succeeded("Rates").at("03:30", every=600)
    world.do("pause", target="Sales")
    world.at("04:00", every=600).restart().do("resume", target="Sales")
    world.at("04:30")

    assert waits(world, "Sales") == [
        ("awaiting_inputs", "Rates", "00:00", "02:00"),
        ("not_before", "Sales", "02:00", "03:00"),
        ("pool_full", "dwh", "03:00", "03:30"),
        ("paused", "Sales", "03:30", "04:00"),
        ("pool_full", "dwh", "04:00", "04:20"),
    ]
    assert blame(world, "Sales") == (
        "The not_before setting of Sales",
        {("pool_full", "dwh"): 20, ("running", "Sales"): 5},
    )


def test_a_retry_has_the_failed_try_and_its_cooldown(world):
    world.model("Sales", after=["Load"], outcome=["failed", "succeeded"], deadline="01:10")
    world.at("01:00").succeeded("Load").at("03:00")

    second, first = world.app.history.runs("Sales").items
    assert [wait.code for wait in first.waits] == ["awaiting_inputs"]
    assert [wait.code for wait in second.waits] == ["awaiting_inputs", "failed_try", "cooling_down"]
    assert (second.waits[1].since, second.waits[2].until) == (first.started_at, second.started_at)
    assert first.lateness is None
    assert blame(world, "Sales")[0] == "The cooldown of Sales"


def test_a_spoiled_try_is_not_called_failed(world):
    world.model("Sales", after=["Load"], minutes=10)
    world.at("01:00").succeeded("Load").load("Load", "01:05", "01:30").at("02:00")
    assert [wait[0] for wait in waits(world, "Sales")] == [
        "awaiting_inputs",
        "spoiled_try",
        "awaiting_inputs",
    ]


def test_lateness_is_followed_through_the_runs_upstream(world):
    world.model("Base", after=["Load"], minutes=10)
    world.model("Top", after=["Base"], deadline="06:00")
    world.do("pause", target="Base")
    world.at("02:00").succeeded("Load").at("07:00").do("resume", target="Base")
    world.at("07:30")

    assert waits(world, "Base")[0] == ("awaiting_inputs", "Load", "00:00", "02:00")
    assert blame(world, "Top") == (
        "A pause of Base",
        {("paused", "Base"): 60, ("running", "Base"): 10, ("running", "Top"): 5},
    )


def test_a_late_load_is_the_root_and_a_second_refresh_has_no_deadline(world):
    world.model("Sales", after=["Load"], deadline="06:00")
    world.at("07:00").succeeded("Load").at("07:30")
    assert blame(world, "Sales") == (
        "Load was late",
        {("awaiting_inputs", "Load"): 60, ("running", "Sales"): 5},
    )
    world.at("09:00").succeeded("Load").at("09:30")
    assert last(world, "Sales").deadline is None
    assert waits(world, "Sales") == [("awaiting_inputs", "Load", "07:05", "09:00")]


def test_a_deadline_that_has_passed_outlives_an_edit(world):
    world.model("Sales", after=["Load"], deadline="02:00", not_before="03:00")
    world.at("01:00").succeeded("Load").at("02:30").plan["targets"]["Sales"]["deadline"] = "09:00"
    world.apply().at("04:00")
    assert last(world, "Sales").lateness == timedelta(minutes=65)


def test_an_optional_input_and_a_schedule_are_named(world):
    world.model("Sales", after=["Load", {"name": "Rates", "optional": "03:00"}])
    world.model("Timed", schedule="0 2 * * *")
    world.at("01:00").succeeded("Load").at("03:30")
    assert waits(world, "Sales") == [("awaiting_inputs", "Rates", "00:00", "03:00")]
    assert waits(world, "Timed") == [("scheduled", "Timed", "00:00", "02:00")]


def test_time_in_which_the_timer_was_down_is_not_blamed_on_a_setting(world):
    world.model("Sales", after=["Load"], not_before="02:00")
    world.model("Timed", schedule="0 2 * * *")
    world.at("01:00").succeeded("Load").clock.set(world.time("04:00"))
    world.tick().at("04:30")
    assert (
        waits(world, "Sales")[-1] == waits(world, "Timed")[-1] == ("starting", "The queue", "02:00", "04:00")
    )


def test_many_waits_are_merged_with_no_time_lost(world):
    world.model("Sales", after=["Load"], not_before="09:00")
    world.at("01:00").succeeded("Load")
    for _ in range(20):
        world.after(minutes=10).do("pause", target="Sales")
        world.after(minutes=1).do("resume", target="Sales")
    world.at("09:30")

    kept = last(world, "Sales").waits
    assert len(kept) <= trail.WAITS_KEPT
    assert sum((wait.until - wait.since for wait in kept), timedelta()) == timedelta(hours=9)
    assert waits(world, "Sales")[0] == ("awaiting_inputs", "Load", "00:00", "01:00")


def test_a_record_without_waits_gets_no_guess(world):
    world.model("Sales", after=["Load"], deadline="06:00")
    world.at("07:00").succeeded("Load").at("07:30")
    late = why_late(replace(last(world, "Sales"), waits=None), RunIndex([]))
    assert late.root.text == "Not recorded"


def test_the_notes_cost_no_commit_on_a_night_of_inputs_and_pools(monkeypatch):
    def commits():
        world = World(ORCHESTRATOR_LOOK_TICKS="0").pool("all", 2).pool("a", 1).pool("b", 1)
        for number in range(8):
            world.model(f"R{number}", after=["Load", "Rates"], pools=["ab"[number % 2], "all"], minutes=4)
        world.load("Rates", "00:30", "00:40").load("Load", "01:00", "02:00").at("02:30")
        assert len(world.starts) == 8
        return world.app.ledger.sequence

    with_notes = commits()
    monkeypatch.setattr(trail, "noted", lambda snapshot, node, verdict, blocked=None: verdict.state)
    assert with_notes == commits()
