"""The search that improves the order of a short queue."""

import random

import pytest

from orchestrator.core.admit import lookahead
from orchestrator.core.admit.lookahead import Running, Waiting, cost, improved
from orchestrator.core.loads.job_runs import typical


def three(world, lengths=(15, 18, 36), **longest):
    """In two places, the longest can go first at no cost to the mean wait, and the night ends sooner."""
    world.pool("dwh", 2, jobs="dwh")
    for minutes, keys in zip(lengths, ({}, {}, longest), strict=True):
        world.model(f"{minutes} min", minutes=minutes, after="dwh", usual_duration=f"{minutes}m", **keys)
    return world


def last_to_start(world):
    return world.at("01:00").succeeded("dwh").at("02:00").starts[-1]


def test_a_longer_run_goes_first_when_that_costs_the_others_nothing(world):
    assert last_to_start(three(world)) == ("01:15", "18 min")


def test_a_small_gain_leaves_the_order_alone(world):
    assert last_to_start(three(world, (5, 6, 12))) == ("01:05", "12 min")


@pytest.mark.parametrize(
    ("seconds", "expected"), [([90, 100, 125], 105), ([90, 100, 125, 3000], 105), ([10, 1000], 505), ([0], 0)]
)
def test_a_usual_duration_is_the_mean_without_the_odd_nights(seconds, expected):
    assert typical(seconds) == expected


def test_it_does_not_pass_a_higher_priority_to_do_so(world):
    assert last_to_start(three(world, priority=999)) == ("01:15", "36 min")


def test_a_long_queue_is_not_searched(world, monkeypatch):
    monkeypatch.setattr(lookahead, "QUEUE_MAX", 2)
    assert last_to_start(three(world)) == ("01:15", "36 min")


def test_the_cost_is_the_waits_plus_the_last_end_with_the_work_behind_it():
    queue = [Waiting("both", ("a", "b"), 10, 0, 1), Waiting("a", ("a",), 40, 100, 1)]
    # `a` starts at once, and `both` when `a` ends, at 40.
    assert cost(queue, [Running(30, ("b",))], {"a": 1, "b": 0}) == 40 + 140


def test_a_closed_pool_and_one_over_its_limit_start_nothing_early():
    queue = [Waiting("closed", ("a",), 10, 0, 1), Waiting("over", ("b",), 10, 0, 1)]
    assert cost(queue, [Running(20, ("b",)), Running(30, ("b",))], {"a": 0, "b": -1}) == 30 + 40


def test_only_peers_change_places_and_never_for_the_worse():
    chance, changed = random.Random(1), 0
    for _ in range(300):
        limits = {pool: chance.randint(0, 3) for pool in "abc"}
        running = [
            Running(chance.randint(1, 7200), (chance.choice("abc"),)) for _ in range(chance.randint(0, 3))
        ]
        groups = [peers for peers in (None, 1, None, 2) for _ in range(chance.randint(0, 8))]
        queue = [
            Waiting(
                str(key),
                tuple(chance.sample("abc", chance.randint(0, 2))),
                chance.randint(0, 10800),
                0,
                peers,
            )
            for key, peers in enumerate(groups)
        ]
        free = {pool: limit - sum(pool in run.pools for run in running) for pool, limit in limits.items()}
        better = improved(queue, running, limits)
        assert sorted(one.key for one in better) == sorted(one.key for one in queue)
        assert [one.peers for one in better] == groups
        assert [one for one in better if one.peers is None] == [one for one in queue if one.peers is None]
        assert better == queue or cost(better, running, free) < cost(queue, running, free)
        changed += better != queue
    assert changed > 50
