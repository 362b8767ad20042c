"""Usual durations, and the order that they give."""

import pytest

from orchestrator.core.loads.job_runs import typical


def three(world, lengths=(15, 18, 36), **longest):
    world.pool("dwh", 2, jobs="dwh")
    for minutes, keys in zip(lengths, ({}, {}, longest), strict=True):
        world.model(f"{minutes} min", minutes=minutes, after="dwh", usual_duration=f"{minutes}m", **keys)
    return world


def last_to_start(world):
    return world.at("01:00").succeeded("dwh").at("02:00").starts[-1]


def test_a_run_that_ends_soon_after_the_others_is_not_moved_up(world):
    assert last_to_start(three(world, (5, 6, 12))) == ("01:05", "12 min")


@pytest.mark.parametrize(
    ("seconds", "expected"), [([90, 100, 125], 105), ([90, 100, 125, 3000], 105), ([10, 1000], 505), ([0], 0)]
)
def test_a_usual_duration_is_the_mean_without_the_odd_nights(seconds, expected):
    assert typical(seconds) == expected


def test_a_long_run_does_not_pass_a_higher_priority(world):
    assert last_to_start(three(world, priority=999)) == ("01:15", "36 min")


def test_the_shortest_runs_go_first(world):
    assert last_to_start(three(world)) == ("01:15", "36 min")
