"""Events that repeat, arrive out of order or carry odd times."""

from datetime import timedelta
from itertools import permutations

import pytest


def test_names_match_whatever_their_case_and_outer_spaces(world):
    world.model("Sales", after="[DWH] Final")
    assert world.report("  [dwh] FINAL ", "OK").starts == [("00:00", "Sales")]


@pytest.mark.parametrize(
    "fields", [{"id": "e1"}, {"run_id": "7"}, {"ended_at": "2026-03-02T01:00:00Z"}], ids=str
)
def test_a_repeated_event_is_one_load(world, fields):
    world.model("Sales", after="dwh")
    world.at("01:00").succeeded("dwh", **fields).at("01:02").restart().succeeded("dwh", **fields)
    assert (world.at("02:00").times("Sales"), world.state("Sales")) == (["01:00"], "fresh")


def test_a_message_sent_straight_to_the_queue_takes_the_queues_time(world):
    world.model("Sales", after="dwh")
    sent = world.at("01:00").clock()
    world.storage.queue("job-events").send('{"job": "dwh", "status": "ok"}')
    world.clock.advance(timedelta(minutes=20))
    assert world.at("02:00").view("Sales").data_as_of == sent


@pytest.mark.parametrize("order", list(permutations(range(4))), ids=lambda order: "".join(map(str, order)))
def test_runs_are_ordered_by_their_own_times_whatever_the_order_of_arrival(world, order):
    world.model("Sales", after="dwh", not_before="04:00")
    events = [
        ("started", {"run_id": "1", "started_at": world.time("01:00")}),
        ("failed", {"run_id": "1", "ended_at": world.time("01:30")}),
        ("started", {"run_id": "2", "started_at": world.time("02:00")}),
        ("succeeded", {"run_id": "2", "ended_at": world.time("02:30")}),
    ]
    world.skip_to("03:00")
    for index in order:
        world.report("dwh", events[index][0], **events[index][1])
    assert world.skip_to("04:00").starts == [("04:00", "Sales")]
    assert [run.status for run in world.app.history.runs("dwh").items] == ["succeeded", "failed"]


def test_a_success_that_arrives_after_a_later_failure_starts_nothing(world):
    world.model("Sales", after="dwh")
    first, second = world.time("01:00"), world.time("02:00")
    world.at("03:00").failed("dwh", ended_at=second).succeeded("dwh", ended_at=first).at("04:00")
    assert (world.starts, world.why("Sales")) == ([], "Waiting for dwh (failed at 02:00).")


def test_a_runs_end_beats_its_start_even_with_no_times(world):
    world.model("Sales", after="dwh")
    world.at("01:00").succeeded("dwh", run_id="7").at("01:01").started("dwh", run_id="7").at("02:00")
    assert (world.times("Sales"), world.state("Sales")) == (["01:00"], "fresh")


def test_the_end_of_an_earlier_run_does_not_end_a_later_one(world):
    world.model("Sales", after="dwh")
    world.at("01:00").started("dwh", run_id="1").at("01:10").started("dwh", run_id="2")
    assert world.at("01:20").succeeded("dwh", run_id="1").at("01:40").starts == []
    assert world.succeeded("dwh", run_id="2").starts == [("01:40", "Sales")]


def test_a_run_id_that_is_used_again_is_a_new_run_when_the_events_have_times(world):
    world.model("Sales", after="dwh")
    for day in ("mon", "tue"):
        world.on(day, "01:00").started("dwh", run_id="nightly", started_at=world.clock())
        assert "dwh (running since 01:00)" in world.why("Sales")
        world.at("01:30").succeeded("dwh", run_id="nightly", ended_at=world.clock())
    assert world.times("Sales") == ["01:30", "01:30"]


def test_a_retry_under_the_same_run_id_counts(world):
    world.model("Sales", after="dwh")
    world.at("01:00").started("dwh", run_id="7").at("01:10").failed("dwh", run_id="7")
    world.at("01:11").started("dwh", run_id="7", started_at=world.clock())
    assert "running" in world.why("Sales")
    assert world.at("01:13").succeeded("dwh", run_id="7").starts == [("01:13", "Sales")]


def test_a_future_time_is_clamped_to_the_time_received_with_a_warning(world):
    world.model("Sales", after="dwh")
    world.at("01:00").succeeded("dwh", ended_at="2026-03-05T09:00:00Z").at("02:00").succeeded("dwh")
    assert world.times("Sales") == ["01:00", "02:00"]
    first = world.app.history.runs("dwh").items[-1]
    assert f"{first.ended_at:%d %H:%M}" == "02 01:00"
    assert "future" in repr(first)


@pytest.mark.parametrize("minutes", [-10, 10])
def test_our_own_refresh_is_judged_by_what_it_saw_not_by_the_services_clock(world, minutes):
    world.sim.skew = timedelta(minutes=minutes)
    world.model("Sales", after="dwh")
    assert world.load("dwh", "00:30", "01:00").at("01:20").state("Sales") == "fresh"
    assert world.at("01:21").succeeded("dwh").at("03:00").times("Sales") == ["01:00", "01:21"]


def test_a_start_and_its_end_in_one_instant_are_one_run(world):
    world.model("Sales", after="dwh")
    world.at("01:00").send("dwh", "started").succeeded("dwh").at("02:00")
    assert (world.times("Sales"), world.state("Sales")) == (["01:00"], "fresh")


def test_a_job_reported_before_it_was_in_the_plan_counts(world):
    world.model("Other", manual=True)
    world.at("01:00").succeeded("dwh").at("02:00").model("Sales", after="dwh")
    assert world.starts == [("02:00", "Sales")]


def test_an_event_cannot_make_a_target_fresh(world):
    world.model("Sales", after="dwh")
    world.model("Behind", after="Sales")
    assert world.at("01:00").succeeded("Sales").at("02:00").starts == []
    assert world.state("Sales") == "waiting"


def late(world, status):
    """Stamp an event now. The result delivers it."""
    queue = world.send("dwh", status).storage.queue("job-events")
    (message,) = queue.receive(1, timedelta(seconds=1))
    queue.delete(message)
    return lambda: queue.send(message.body)


def test_a_start_that_the_queue_delivers_after_its_end_changes_nothing(world):
    world.model("Sales", after="dwh")
    deliver = late(world.at("00:30"), "started")
    world.at("01:00").succeeded("dwh").at("01:02")
    deliver()
    assert (world.at("02:00").times("Sales"), world.state("Sales")) == (["01:00"], "fresh")


def test_such_a_start_can_still_show_that_a_refresh_was_spoiled(world):
    world.model("Sales", minutes=10, after="dwh", cadence="daily")
    deliver = late(world.at("01:00").succeeded("dwh").at("01:05"), "started")
    world.at("01:30").succeeded("dwh").at("01:40")
    deliver()
    assert world.tick().times("Sales") == ["01:00", "01:40"]


def test_a_skipped_run_does_not_end_one_that_is_still_going(world):
    world.model("Sales", after=["dwh", "crm"])
    world.succeeded("dwh").at("01:00").started("dwh", run_id="1")
    world.at("01:10").report("dwh", "skipped", run_id="2").succeeded("crm")
    assert (world.starts, world.why("Sales")) == ([], "Waiting for dwh (running since 01:00).")
    assert world.at("01:30").succeeded("dwh", run_id="1").starts == [("01:30", "Sales")]
