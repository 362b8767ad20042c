"""Targets that take several places of a pool."""

from datetime import timedelta
from random import Random

import pytest

from orchestrator.errors import UserError
from tests.support.board import Visitor


def add(world, name, weight=1, minutes=10, known=True, **keys):
    keys = {"after": name.lower() + " load", "pools": "p", "weight": {"p": weight}} | keys
    return world.model(name, minutes=minutes, **keys, **({"usual_duration": f"{minutes}m"} if known else {}))


def load(world, *names):
    for name in names:
        world.succeeded(name.lower() + " load")
    return world


def pool(world):
    return world.app.views.overview().pools[0]


def test_a_run_takes_its_weight_and_people_see_that(world):
    world.pool("p", 5)
    for name, weight in {"Big": 3, "Next": 3, "Small": 1}.items():
        add(world, name, weight)
    load(world.at("01:00"), "Big", "Next", "Small")
    assert world.why("Next") == "Waiting for 3 places in pool p (4 of 5 in use)."
    assert (pool(world).used, pool(world).running, world.view("Next").weight) == (
        4,
        ("Big", "Small"),
        {"p": 3},
    )
    ana = Visitor(world)
    assert "4 of 5" in ana.open("/").text and "(3 places)" in ana.open("/target", name="Next").text
    assert f"{world.app.forecaster.current().targets['next'].starts_at:%H:%M}" == "01:10"
    assert f"{world.app.forecaster.current({'p': 7}).targets['next'].starts_at:%H:%M}" == "01:00"
    with pytest.raises(UserError, match="'Big' takes 3 places"):
        world.app.forecaster.current({"p": 2})
    assert world.at("02:00").times("Next") == ["01:10"]


def trickle(world, minutes, *, known=True, **keys):
    """A run of 10 minutes comes every 3, so a pool of 4 is never empty. `Big` needs all of it from 01:04."""
    world.pool("p", 4)
    add(world, "Big", 4, minutes=12, known=known, priority=5)
    for number in range(8):
        add(world, f"A{number}", known=known, **keys)
    start = world.at("01:00").clock()
    for number in range(minutes // 3):
        load(world.at(start + timedelta(minutes=3 * number), every=60), f"A{number % 8}")
        if number == 1:
            load(world.at("01:04", every=60), "Big")
    return world


@pytest.mark.parametrize("known", [True, False], ids=["usual durations", "first night"])
@pytest.mark.parametrize("priority", [5, 9], ids=["equal", "lower"])
def test_light_targets_overtake_a_heavy_one_only_for_a_while(premium, priority, known):
    # It is first overtaken at 01:06. After 15 minutes more, the runs under way need 10 at most.
    (started,) = trickle(premium, 45, known=known, priority=priority).times("Big")
    assert "01:21" <= started <= "01:32"


def test_light_targets_of_a_higher_priority_go_first_for_three_hours(premium):
    (started,) = trickle(premium, 220, priority=1).times("Big")
    assert "04:04" <= started <= "04:16"


def keeping(world, limit, weight, running):
    """From 01:00 places are kept for `Big`. `running` has the weight and minutes of each run in its way."""
    world.pool("p", limit, overtake="0s")
    add(world, "Big", weight, priority=1)
    names = [add(world, f"In the way {number}", *run).name for number, run in enumerate(running)]
    return load(world.at("01:00"), *names, "Big")


def test_kept_places_are_lent_only_to_runs_that_end_in_time(world):
    keeping(world, 4, 4, [(1, 30)])
    add(world, "Short", minutes=20)
    add(world, "Long", minutes=35)
    load(world, "Short", "Long")
    assert world.why("Long") == "The free places in pool p are kept for Big, which needs 4."
    assert world.at("02:00").starts[1:] == [("01:00", "Short"), ("01:30", "Big"), ("01:40", "Long")]


def test_loans_do_not_put_a_heavy_target_off(premium):
    keeping(premium, 8, 8, [(1, 15)])
    names = [add(premium, f"A{number}").name for number in range(20)]
    for name in names:
        load(premium.after(minutes=1), name)
    assert premium.times("Big") == ["01:15"]


@pytest.mark.parametrize("known", [True, False])
def test_a_place_that_the_heavy_target_will_not_need_is_not_kept(world, known):
    keeping(world, 5, 4, [(3, 30, known)])
    for name in ("Long", "Longer"):
        add(world, name, minutes=50)
    load(world, "Long", "Longer")
    assert world.at("02:00").starts[1:] == [("01:00", "Long"), ("01:30", "Big"), ("01:40", "Longer")]


def test_a_hung_run_does_not_idle_the_whole_pool(world):
    world.pool("p", 4, overtake="0s")
    world.model("Hung", minutes=90, after="hung load", pools="p", usual_duration="10m")
    add(world, "Big", 4, priority=1)
    add(world, "Light", minutes=12)
    load(world.at("01:00"), "Hung", "Big", "Light").at("02:40", every=60)
    assert world.times("Light") == ["01:25"]
    assert "02:30" <= world.times("Big")[0] <= "02:32"


def test_a_lost_run_holds_its_weight_and_no_places_are_kept_behind_it(world):
    world.pool("p", 4, overtake="0s")
    lost = add(world, "Lost", 2, minutes=600, known=False)
    add(world, "Big", 3, priority=1)
    for name in "ABC":
        add(world, name, known=False)
    load(world.at("01:00"), "Lost").at("01:01")
    lost.runs.clear()
    load(world.at("01:30"), "Big", *"ABC")
    assert world.view("Lost").lost and world.starts[1:] == [("01:30", "A"), ("01:30", "B")]
    world.at("02:00").do("release", "Lost")
    assert world.times("Big") == ["02:00"]


def test_one_that_fits_only_at_night_says_so_and_holds_nobody_up(world):
    world.pool("p", 2, overtake="0s", limit_during={"03:00-06:00": 5})
    add(world, "Big", 4, priority=1)
    add(world, "Small")
    load(world.at("01:00"), "Big", "Small")
    assert world.why("Big") == "It needs 4 places in pool p, which has only 2 at this time of day."
    assert world.at("04:00").starts == [("01:00", "Small"), ("03:00", "Big")]


def test_one_that_outweighs_todays_tuned_limit_runs_alone(world):
    world.pool("p", {"min": 2, "max": 8}, overtake="0s")
    add(world, "Big", 8, priority=1)
    add(world, "First")
    add(world, "Last")
    load(world.at("01:00"), "First", "Big").at("01:02")
    assert pool(world).limit == 2
    assert world.why("Big") == "Waiting to run alone in pool p: it needs 8 places, and today's limit is 2."
    load(world, "Last").at("01:12")
    assert world.why("Last") == "Waiting for a place in pool p (8 in use, and its limit is 2)."
    assert world.at("02:00").starts == [("01:00", "First"), ("01:10", "Big"), ("01:20", "Last")]


def test_a_window_of_a_tuned_pool_does_not_stretch(world):
    world.pool("p", {"min": 2, "max": 8}, limit_during={"00:00-03:00": 4})
    add(world, "Big", 5)
    assert "has only 4 at this time of day" in load(world, "Big").why("Big")
    assert world.at("04:00").times("Big") == ["03:00"]


@pytest.mark.parametrize(("before", "after"), [(3, 1), (1, 3)])
def test_a_run_holds_the_greater_weight_when_that_is_edited(world, before, after):
    world.pool("p", 3)
    add(world, "Big", before)
    add(world, "Small")
    load(world.at("01:00"), "Big").plan["targets"]["Big"]["weight"] = {"p": after}
    load(world.apply().restart(), "Small")
    assert world.at("02:00").times("Small") == ["01:10"]


def test_a_run_keeps_its_weight_when_its_pool_is_renamed_or_its_target_removed(world):
    world.pool("p", 3)
    add(world, "Big", 3)
    add(world, "Small")
    load(world.at("01:00"), "Big", "Small").plan["pools"] = {"q": {"limit": 3}}
    for target in world.plan["targets"].values():
        target |= {"pools": "q", "weight": {}}
    assert world.apply().why("Small") == "Waiting for a place in pool q (3 of 3 in use)."
    del world.plan["targets"]["Big"]
    assert world.apply().at("02:00").times("Small") == ["01:10"]


def test_someone_elses_refresh_takes_the_weight_too(watchful):
    watchful.pool("p", 3)
    big = add(watchful, "Big", 3, minutes=50)
    add(watchful, "Small")
    watchful.at("01:00")
    big.refresh("portal")
    load(watchful.at("01:30"), "Small")
    assert watchful.why("Small") == "Waiting for a place in pool p (3 of 3 in use)."


def test_the_claim_checks_the_weights_again(world):
    world.pool("p", 4)
    add(world, "First", 2)
    add(world, "Second", 2)
    load(world.at("01:00"), "First")
    world.app.operations.refresh("Second", by="ana", force=True)  # It is admitted, and no worker has run.
    assert (pool(world).used, world.times("Second")) == (4, [])
    world.plan["targets"]["Second"]["weight"] = {"p": 3}
    assert world.apply().at("02:00").times("Second") == ["01:10"]


def test_a_batch_waits_for_its_weight_and_holds_it(premium):
    premium.pool("p", 3)
    add(premium, "Big", 3).tables = {"Sales": ["2020"]}
    add(premium, "Small")
    load(premium, "Big")
    load(premium.at("01:00"), "Small").app.backfills.refresh_part(
        "Big", by="ana", partitions=[("Sales", "2020")]
    )
    assert "Waiting for 3 places" in str(premium.app.backfills.progress())
    assert premium.at("01:12").times("Big") == ["00:00", "01:10"] and pool(premium).used == 3


def test_a_batch_does_not_yield_to_a_heavy_target_that_waits_for_the_night(premium):
    premium.pool("p", 2, limit_during={"22:00-23:00": 5})
    add(premium, "Big", 4)
    add(premium, "Small").tables = {"Sales": ["2020"]}
    load(premium, "Big", "Small").at("01:00")
    premium.app.backfills.refresh_part("Small", by="ana", partitions=[("Sales", "2020")])
    assert premium.tick().times("Small") == ["00:00", "01:00"]


def test_shadow_runs_take_their_weights_in_their_own_pool(world):
    world.pool("p", 4)
    for name in "AB":
        add(world, name, 3, shadow=True)
    add(world, "Real", 4)
    load(world.at("01:00"), "A", "B", "Real").at("02:00")
    shadows = [run for run in world.app.history.runs(limit=50).items if run.origin == "shadow"]
    assert sorted(f"{run.started_at:%H:%M}" for run in shadows) == ["01:00", "01:10"]
    assert world.starts == [("01:00", "Real")]


def test_the_form_keeps_a_weight_and_refuses_a_limit_below_it(world):
    world.pool("p", 4)
    add(world, "Big", 3)
    ana = Visitor(world)
    ana.press(ana.open("/manage/edit", name="Big"), "Save", priority="2")
    assert (world.view("Big").priority, world.view("Big").weight) == (2, {"p": 3})
    refused = ana.press(ana.open("/manage/edit", section="pools", name="p"), "Save", 400, limit="2")
    assert "can never fit" in refused.text and pool(world).limit == 4


@pytest.mark.parametrize("seed", range(8))
def test_no_pool_is_ever_over_its_limit_and_every_target_runs(premium, seed):
    rng, world = Random(seed), premium
    limits = {name: rng.randint(2, 8) for name in "pq"}
    for name, limit in limits.items():
        world.pool(
            name, rng.choice([limit, {"min": 2, "max": limit}]), overtake=rng.choice(["0s", "5m", "15m"])
        )
    weights = {}
    for name in "ABCDEFGHIJKL":
        pools = rng.sample("pq", rng.randint(1, 2))
        weights[name] = {one: rng.choice([1, rng.randint(1, limits[one])]) for one in pools}
        keys = {"pools": pools, "weight": weights[name], "priority": rng.randint(1, 3)}
        keys |= rng.choice([{}, {"usual_duration": f"{rng.randint(1, 12)}m"}])
        world.model(name, minutes=rng.randint(1, 9), after=f"{name} load", **keys)
    for name in rng.sample([*weights, *weights], 24):
        load(world.at(world.clock() + timedelta(minutes=rng.choice([0, 0, 1, 4])), every=60), name)
    log = world.at("05:00", every=120).sim.log
    for one, limit in limits.items():
        at_starts = ([o for o in log if o.started_at <= run.started_at < o.ended_at] for run in log)
        assert max(sum(weights[o.name].get(one, 0) for o in runs) for runs in at_starts) <= limit
    assert {world.state(name) for name in weights} == {"fresh"}
