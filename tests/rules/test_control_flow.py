"""Conditions on inputs, schedules and the rules of time."""

import pytest

from orchestrator.errors import UserError

BRANCHES = ("success", "failure", "completion", "skip")


def branches(world, name):
    for when in BRANCHES:
        world.model(when, after={"name": name, "when": when})


@pytest.mark.parametrize(
    ("status", "taken"),
    [("succeeded", "success"), ("failed", "failure"), ("cancelled", "failure"), ("skipped", "skip")],
)
def test_each_end_of_a_job_takes_its_branch(world, status, taken):
    branches(world, "dwh")
    world.report("dwh", status).at("01:00")
    assert sorted(name for _, name in world.starts) == sorted(["completion", taken])
    assert [event for event, _ in world.at("12:00").alerts] == ["job_failed"] * (taken == "failure")


def test_a_targets_failure_means_after_its_last_retry(world):
    world.model("Load", after="dwh", outcome="failed", attempts=2)
    branches(world, "Load")
    world.succeeded("dwh").at("01:00")
    assert (world.times("failure"), world.times("completion")) == (["00:25"], ["00:25"])
    assert world.why("success") == "Waiting for Load (failed at 00:25)."


def test_a_failure_branch_is_not_taken_when_the_retry_succeeds(world):
    world.model("Load", after="dwh", outcome=["failed", "succeeded"])
    world.model("Repair", after={"name": "Load", "when": "failure"})
    world.model("Tidy", after={"name": "Repair", "when": "completion"})
    world.succeeded("dwh").at("01:00")
    assert world.why("Repair") == "Not needed: it runs only after a failure of Load."
    assert (world.times("Repair"), world.times("Tidy")) == ([], ["00:25"])


def test_a_failure_branch_runs_once_for_each_failure_and_not_again_the_next_day(world):
    world.model("Repair", after={"name": "dwh", "when": "failure"})
    world.failed("dwh").at("01:00").failed("dwh").at("01:10").on("tue", "01:00").succeeded("dwh").at("02:00")
    assert world.times("Repair") == ["00:00", "01:00"]


def test_any_of_needs_one_member_and_none_running(world):
    world.model("Sales", after=[{"any_of": ["full", "delta"]}, "crm"])
    world.failed("full").succeeded("crm").at("01:00").succeeded("delta").at("02:00")
    world.started("full").succeeded("crm").at("03:00").succeeded("full").at("04:00")
    assert (world.times("Sales"), world.state("Sales")) == (["01:00", "03:00"], "fresh")


def test_max_age_serves_a_weekly_load(world):
    world.model("Sales", after=["dwh", {"name": "budget", "max_age": "2d"}])
    world.succeeded("budget").on("tue", "01:00").succeeded("dwh").at("01:10")
    assert world.state("Sales") == "fresh"
    assert "budget (last seen on 2 March" in world.on("wed", "01:00").succeeded("dwh").why("Sales")
    assert len(world.starts) == 1


def test_an_optional_input_is_awaited_until_its_cut_off(world):
    world.model("Sales", after=["dwh", {"name": "Web analytics", "optional": "05:00"}])
    assert "optional, until 05:00" in world.at("01:00").succeeded("dwh").why("Sales")
    assert world.at("05:30").why("Sales").startswith("Fresh, without Web analytics:")
    assert world.succeeded("Web analytics").at("06:00").why("Sales").startswith("Fresh:")
    assert world.times("Sales") == ["05:00", "05:30"]


def test_an_optional_target_that_keeps_failing_is_left_behind_at_the_cut_off(world):
    world.model("Web", after="dwh", outcome="failed")
    world.model("Sales", after=["dwh", {"name": "Web", "optional": "02:00"}])
    assert world.succeeded("dwh").at("03:00").times("Sales") == ["02:00"]
    assert world.why("Sales").startswith("Fresh, without Web:")


def test_a_required_input_that_lands_late_is_not_held_for_an_optional_one(world):
    world.model("Sales", after=["dwh", {"name": "web", "optional": "05:00"}])
    assert world.skip_to("09:00").succeeded("dwh").starts == [("09:00", "Sales")]


@pytest.mark.parametrize(("passes", "taken"), [("succeeded", "success"), ("skipped", "skip")])
def test_a_deactivated_target_passes_without_running(world, passes, taken):
    world.model("Off", after="dwh", deactivated=passes)
    branches(world, "Off")
    world.at("01:00").succeeded("dwh").at("12:00")
    assert sorted(world.starts) == [("01:00", "completion"), ("01:00", taken)]
    reason = f"Deactivated in the plan: it is not run, and counts as {passes}."
    assert (world.why("Off"), world.alerts) == (reason, [])
    assert world.state(taken) == "fresh"


def test_a_target_that_is_switched_on_again_is_not_fresh_by_its_pass(world):
    off = world.model("Off", after="dwh", deactivated="succeeded")
    assert world.succeeded("dwh").at("01:00").target("Off", **off.keys, after="dwh").times("Off") == ["01:00"]


def test_a_schedule_keeps_to_its_days_and_dates(world):
    world.model("Sales", schedule={"cron": "30 6 * * mon-fri", "start": "2026-03-05", "end": "2026-03-09"})
    assert world.why("Sales") == "Scheduled to run on 5 March 06:30."
    world.on("sun").on("wed")
    assert [f"{run.started_at:%a %H:%M}" for run in world.sim.log] == ["Thu 06:30", "Fri 06:30", "Mon 06:30"]


def test_a_schedule_owes_nothing_from_before_it_was_added_and_one_run_after_downtime(premium):
    premium.at("00:30").model("Sales", schedule="0 * * * *")
    premium.clock.set(premium.time("05:30"))
    assert premium.restart().tick().at("06:30").times("Sales") == ["05:30", "06:00"]


@pytest.mark.parametrize(("lands", "starts"), [("01:00", "06:00"), ("07:00", "07:00")])
def test_a_schedule_with_inputs_needs_both(world, lands, starts):
    world.model("Sales", schedule="0 6 * * *", after="dwh")
    assert world.at(lands).succeeded("dwh").at("08:00").times("Sales") == [starts]
    assert world.succeeded("dwh").at("10:00").state("Sales") == "outdated"


def test_a_schedule_does_not_run_on_yesterdays_inputs(world):
    world.model("Sales", schedule="0 6 * * *", after="dwh")
    world.at("01:00").succeeded("dwh").on("tue", "09:00")
    assert (len(world.starts), world.state("Sales")) == (1, "waiting")


def test_a_blackout_holds_loads_and_requests_but_not_a_forced_one(world):
    for name in ("Loaded", "Asked", "Forced"):
        world.model(name, blackout="mon-fri 00:30-02:00", after="dwh", manual=name != "Loaded")
    world.at("01:00").succeeded("dwh").do("refresh", "Asked")
    world.do("refresh", "Forced", force=True)
    assert sorted(world.at("03:00").starts) == [("01:00", "Forced"), ("02:00", "Asked"), ("02:00", "Loaded")]


def test_min_interval_spaces_starts(world):
    world.model("Sales", after="dwh", min_interval="1h")
    for at in ("00:00", "00:20", "00:40", "02:30"):
        world.at(at).succeeded("dwh")
    assert world.times("Sales") == ["00:00", "01:00", "02:30"]


def test_a_missed_deadline_alerts_once_and_blames_the_root(world):
    for name in "AB":
        world.model(name, after="dwh", deadline="07:00")
    assert world.at("06:59").alerts == []
    assert world.at("09:00").alerts == [("deadline_missed", "dwh")]


def test_a_deadline_that_was_met_is_not_missed_by_a_later_load(world):
    world.model("Sales", after="dwh", deadline="07:00")
    world.at("01:00").succeeded("dwh").load("dwh", "09:00", "09:30").at("10:00")
    assert (len(world.starts), world.alerts) == (2, [])


def test_a_request_on_part_of_the_days_inputs_does_not_use_up_a_daily_refresh(world):
    world.model("Sales", after=["dwh", "crm"], cadence="daily")
    world.succeeded("dwh").succeeded("crm").on("tue", "01:00").succeeded("dwh").do("refresh", "Sales")
    assert world.at("02:00").state("Sales") != "fresh"
    assert world.succeeded("crm").times("Sales") == ["00:00", "01:00", "02:00"]


def test_forced_requests_during_a_load_do_not_stop_the_refresh_after_it(world):
    world.model("Sales", after="dwh")
    world.started("dwh")
    for at in ("00:10", "00:30"):
        world.at(at).do("refresh", "Sales", force=True)
    assert world.at("01:00").succeeded("dwh").at("01:30").state("Sales") == "fresh"


def test_a_job_that_becomes_a_target_still_makes_its_dependants_due(world):
    world.model("Sales", after="dbt")
    for at in ("01:00", "02:00", "03:00"):
        world.load("dbt", at, at.replace(":00", ":10"))
    world.on("tue").add(world.sim.dbt_cloud.add_job("dbt"), schedule="0 1 * * *")
    world.at("02:00")
    assert world.sim.runs("Sales")[-1].started_at >= world.sim.runs("dbt")[0].ended_at


def test_a_target_that_becomes_a_job_still_makes_its_dependants_due(world):
    world.add(world.sim.dbt_cloud.add_job("dbt"), schedule="0 1-3 * * *")
    world.model("Sales", after="dbt")
    del world.at("04:00").on("tue").plan["targets"]["dbt"]
    assert world.apply().at("00:30").succeeded("dbt").times("Sales")[-1] == "00:30"


def test_an_optional_input_that_is_running_is_awaited_past_its_cut_off(world):
    world.model("Sales", after=["dwh", {"name": "web", "optional": "01:00"}])
    assert world.succeeded("dwh").load("web", "00:50", "01:20").starts == [("01:20", "Sales")]


def test_a_weekly_target_keeps_a_daily_one_behind_it_fresh(world):
    world.model("Weekly", schedule="0 1 * * mon")
    world.model("Sales", after=["Weekly", "dwh"])
    world.at("02:00").on("wed", "02:00").succeeded("dwh").at("02:30")
    assert (world.times("Sales"), world.state("Sales")) == (["02:00"], "fresh")


def test_a_new_input_makes_a_fresh_target_wait_for_it(world):
    sales = world.model("Sales", after="dwh")
    world.succeeded("dwh").at("01:00").target("Sales", **sales.keys, after=["dwh", "crm"])
    assert world.why("Sales") == "Waiting for crm (never seen)."
    assert world.succeeded("crm").times("Sales") == ["00:00", "01:00"]


def test_a_request_goes_past_not_before_settle_and_min_interval(world):
    world.model("Sales", after="dwh", not_before="06:00", settle="2h", min_interval="3h")
    for at in ("00:10", "00:30"):
        world.at(at).succeeded("dwh").do("refresh", "Sales")
    assert world.times("Sales") == ["00:10", "00:30"]


def test_min_interval_does_not_hold_a_retry(world):
    world.model("Sales", after="dwh", min_interval="3h", outcome=["failed", "succeeded"])
    assert world.succeeded("dwh").at("00:30").times("Sales") == ["00:00", "00:20"]


def test_a_schedule_fires_on_a_holiday(world):
    world.model("Sales", schedule="0 1 * * *")
    assert world.apply(holidays=["2026-03-02"]).at("01:10").times("Sales") == ["01:00"]


def test_a_forced_request_keeps_to_pauses_holds_and_the_quota(world):
    for name, job in {"Paused": "crm", "Held": "dwh", "Spent": "crm"}.items():
        world.model(name, after=job)
    for _ in range(8):
        world.models["Spent"].refresh()
        world.after(minutes=6)
    world.do("pause", target="Paused")
    world.do("hold", "dwh")
    for name in world.models:
        world.do("refresh", name, force=True)
    assert world.at("01:30").posts == []
    assert [world.view(name).reason_code for name in world.models] == ["paused", "held", "quota_spent"]


def test_a_request_waits_for_an_input_whose_last_run_failed(world):
    world.model("Sales", after="dwh")
    world.succeeded("dwh").at("01:00").failed("dwh").do("refresh", "Sales")
    assert "can be forced" in world.at("02:00").why("Sales")
    assert len(world.starts) == 1


def test_two_targets_that_exclude_the_same_one_take_turns_too(world):
    world.model("Sales", manual=True)
    for name in "AB":
        world.model(name, after="dwh", exclusive_with="Sales")
    assert world.succeeded("dwh").at("00:20").starts == [("00:00", "A"), ("00:05", "B")]


def test_whatever_a_failure_blocks_says_so_down_the_chain(world):
    world.model("A", after="dwh", outcome="failed", attempts=2)
    world.model("B", after="A")
    world.model("C", after="B")
    world.failed("dwh")
    assert world.why("C") == "Waiting for B (held up by dwh, which failed at 00:00)."
    world.at("01:00").succeeded("dwh").at("01:10")
    assert world.why("B") == "Waiting for A (failed at 01:05; it will be retried)."
    world.at("02:00")
    assert world.why("B") == "Waiting for A (failed at 01:25)."
    assert world.why("C") == "Waiting for B (held up by A, which failed at 01:25)."


def test_a_failure_branch_promises_no_retry_of_a_target_that_gave_up_yesterday(world):
    world.model("Load", after="dwh", outcome="failed", attempts=1)
    world.model("Repair", after={"name": "Load", "when": "failure"})
    world.succeeded("dwh").at("01:00").after(days=1)
    assert world.why("Repair") == "Waiting for Load (not refreshed yet)."


def test_a_request_that_fails_is_not_hidden_behind_the_refresh_before_it(world):
    world.model("Export", manual=True, outcome=["succeeded", "failed"], attempts=1)
    world.do("refresh", "Export")
    assert world.at("00:10").state("Export") == "fresh"
    world.do("refresh", "Export")
    assert (world.at("00:20").state("Export"), world.alerts) == ("failed", [("refresh_failed", "Export")])


def test_a_refresh_forced_past_a_failed_input_starts_nothing_behind_it_even_with_overlap_allowed(world):
    world.model("A", after="dwh", overlap="allow")
    world.model("B", after="A")
    world.failed("dwh").do("refresh", "A", force=True)
    assert world.at("01:00").starts == [("00:00", "A")]


def test_a_schedule_may_end_in_the_year_9999(world):
    world.model("Sales", schedule={"cron": "0 1 * * *", "start": "0001-01-01", "end": "9999-12-31"})
    assert world.at("02:00").times("Sales") == ["01:00"]


@pytest.mark.parametrize("key", ["timeout", "max_wait"])
def test_a_limit_of_zero_is_refused_rather_than_read_as_at_once(world, key):
    with pytest.raises(UserError, match=f"{key}.*cannot be 0"):
        world.model("Sales", after="dwh", **{key: "0s"})
