"""A job with its old name in `aliases` is the same job."""

import pytest

from orchestrator.planning.diff import describe_changes
from orchestrator.planning.loader import PlanError, load_plan
from tests.support.world import World

TARGET = "targets:\n  A: {workspace: w, name: A, after: old}\n"


@pytest.fixture
def world():
    world = World(dedicated=True)
    world.model("A", after="old", minutes=10)
    return world.at("01:00")


def name_job(world, name, *aliases, after=None):
    world.plan["jobs"] = {name: {"aliases": list(aliases)}}
    world.plan["targets"]["A"]["after"] = after or name
    return world.apply()


def history(world, name):
    return [(run.name, f"{run.started_at or run.ended_at:%H:%M}") for run in world.app.history.all_runs(name)]


@pytest.mark.parametrize("after", ["new", "old"])
@pytest.mark.parametrize("at", ["01:05", "02:00"])
def test_a_rename_repeats_nothing_and_both_names_report(world, at, after):
    name_job(world.succeeded("old").at(at), "new", "old", after=after).restart().at("03:00")
    assert (len(world.times("A")), world.state("A"), world.alerts) == (1, "fresh", [])
    world.succeeded("new").at("04:00").succeeded("OLD").at("05:00")
    assert len(world.times("A")) == 3
    assert history(world, "old") == history(world, "new") == [("new", f"0{h}:00") for h in (4, 3, 1)]


@pytest.mark.parametrize("ends_as", ["new", "old"])
def test_an_open_run_ends_under_either_name(world, ends_as):
    name_job(world.started("old").at("01:30"), "new", "old").succeeded(ends_as).at("02:00")
    assert (history(world, "new"), world.state("A")) == ([("new", "01:00")], "fresh")


def test_the_state_outlives_the_alias_and_the_old_name_is_free(world):
    name_job(name_job(world.succeeded("old").at("02:00"), "new", "old"), "new").succeeded("old").at("03:00")
    assert (len(world.times("A")), world.state("A")) == (1, "fresh")
    assert (history(world, "new"), history(world, "old")) == ([("new", "01:00")], [("old", "02:00")])
    name_job(world, "newer", "new").at("04:00")
    assert (len(world.times("A")), history(world, "newer")) == (1, [("newer", "01:00")])


def test_a_rollback_keeps_the_state(world):
    world.succeeded("old").at("02:00")
    first = world.app.plans.current()[0].revision
    name_job(world, "new", "old").succeeded("new").at("03:00").app.plans.rollback(first, by="ana")
    assert (len(world.at("04:00").times("A")), world.state("A"), len(history(world, "old"))) == (
        2,
        "fresh",
        2,
    )


@pytest.mark.parametrize(("first", "last", "refreshes"), [("old", "new", 2), ("new", "old", 1)])
def test_with_state_under_both_names_the_latest_load_is_refreshed_once(world, first, last, refreshes):
    name_job(world.succeeded(first).at("02:00").succeeded(last).at("03:00"), "new", "old").at("04:00")
    assert (len(world.times("A")), world.state("A")) == (refreshes, "fresh")
    assert [job.name for job in world.app.views.jobs(10)[0]] == ["new"]
    name_job(world, "new", "old", "older")
    page = world.app.history.runs("new", limit=1)
    assert len(world.app.history.runs("new", limit=1, cursor=page.next).items) == 1
    assert history(world, "new") == [("new", "02:00"), ("new", "01:00")]


def test_a_pool_and_a_command_take_an_alias(world):
    world.pool("p", 1, jobs=["old"]).model("B", after="new", minutes=10)
    name_job(world, "new", "old").app.operations.mark("old", by="ana")
    assert (len(world.at("02:00").starts), world.most_at_once("A", "B")) == (2, 1)


def test_an_alias_is_no_second_job_and_the_diff_says_rename():
    old = load_plan("holidays: [2027-01-01]\n" + TARGET, env={})
    new = load_plan("holidays: [2027-01-01]\njobs: {new: {aliases: old}}\n" + TARGET, env={})
    assert (list(new.plan.jobs), new.warnings) == (["new"], ())
    assert describe_changes(old.plan, new.plan)[0] == 'rename job "old" to "new"'


@pytest.mark.parametrize(
    ("jobs", "said"),
    [
        ("{new: {aliases: a}}", '"a" is the name of a target'),
        ("{new: {aliases: old}, OLD: {}}", '"old" is the name of the job "OLD"'),
        ("{new: {aliases: old}, other: {aliases: Old}}", '"Old" is an alias of the job "new"'),
        ("{new: {aliases: old, waits_for: A}}", "a cycle"),
    ],
)
def test_a_clash_is_an_error(jobs, said):
    with pytest.raises(PlanError, match=said):
        load_plan(f"jobs: {jobs}\n{TARGET}", env={})
