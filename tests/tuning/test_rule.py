"""The rule alone, on nights that are made up for it."""

import random
from datetime import date, timedelta

import pytest

from orchestrator.core.plan.types import LimitRange
from orchestrator.core.tuning.contention import FLAT, Curve, learn
from orchestrator.core.tuning.nights import Night, PoolRun, last_change
from orchestrator.core.tuning.replay import Replay
from orchestrator.core.tuning.rule import choose

FIRST = date(2026, 3, 2)
SATURATES_AT_5 = Curve(0.05, 0.038)


def night(number, limit, curve=FLAT, *, slower=1.0, targets=24, failed=0, weight=1):
    """Targets of 5 minutes alone, all ready at once, in waves as wide as the limit."""
    chance, runs, began = random.Random(number), [], 0.0
    for first in range(0, targets, limit // weight):
        wave = range(first, min(first + limit // weight, targets))
        takes = 300 * slower * curve.stretch(len(wave) * weight)
        runs += [
            PoolRun(
                f"t{one}",
                weight,
                0,
                began,
                began + takes * chance.uniform(0.95, 1),
                "failed" if one < failed else "succeeded",
            )
            for one in wave
        ]
        began += takes
    return Night(FIRST + timedelta(days=number), runs)


def chosen(nights, low=2, high=12, days_later=1):
    return choose(LimitRange(min=low, max=high), nights, nights[-1].day + timedelta(days=days_later)).limit


def test_the_curve_is_found_from_nights_at_different_limits():
    seen = learn([night(number, limit, SATURATES_AT_5) for number, limit in enumerate([2, 4, 8])])
    assert (seen.known, seen.lowest, seen.highest) == (True, 2, 8)
    for load in (4, 6, 8):
        found, true = (curve.stretch(load) / curve.stretch(2) for curve in (seen.curve, SATURATES_AT_5))
        assert found == pytest.approx(true, rel=0.05)


def test_nights_at_one_limit_show_nothing_and_a_steady_source_shows_no_slowing():
    same = learn([night(number, 4, SATURATES_AT_5) for number in range(7)])
    steady = learn([night(number, limit) for number, limit in enumerate([2, 4, 8])])
    assert (same.known, same.curve, steady.known, steady.curve) == (False, FLAT, True, FLAT)


def test_the_lower_of_two_limits_that_do_about_as_well_is_chosen():
    replay = Replay([night(0, 4, Curve(0.5, 0.0005), targets=120)], Curve(0.5, 0.0005))
    best = replay.best(2, 20)
    assert best < 16
    assert replay.under(20).cost < replay.under(best).cost < 1.02 * replay.under(20).cost


def test_a_replay_at_the_nights_own_limit_takes_as_long_as_the_night_did():
    played = night(0, 6, SATURATES_AT_5, weight=2)
    took = max(run.ended for run in played.runs)
    assert Replay([played], SATURATES_AT_5).under(6).busy == pytest.approx(took, rel=0.03)


def test_a_pool_that_never_queues_stays_low():
    assert chosen([night(number, 2, targets=2) for number in range(5)]) == 2


def test_a_quiet_weekend_does_not_lower_the_limit_even_if_it_fails():
    week = [night(number, limit) for number, limit in enumerate([4, 8, 12])]
    assert chosen([*week, night(3, 12, targets=2), night(4, 12, targets=3, failed=3)]) == 12


def test_a_weekly_slow_night_counts_as_a_change_only_once():
    nights = [night(number, 4, slower=2 if number % 7 == 3 else 1) for number in range(18)]
    assert last_change(nights).night.day == FIRST + timedelta(days=3)


def test_failures_bar_their_load_for_a_week_and_for_longer_when_they_return():
    nights = [night(0, 4), night(1, 6), night(2, 9, failed=4)]
    assert [chosen(nights, days_later=days) for days in (1, 7, 8)] == [6, 6, 12]
    nights.append(night(10, 9, failed=4))
    assert [chosen(nights, days_later=days) for days in (14, 15)] == [6, 12]


def test_targets_that_always_fail_do_not_lower_the_limit():
    assert chosen([night(0, 4, failed=4), night(1, 6, failed=4)]) == 9


def test_the_limit_keeps_within_its_bounds_and_rises_by_one_step_at_most():
    chance = random.Random(17)
    for _ in range(40):
        low, curve = chance.randint(1, 6), Curve(chance.uniform(0, 0.3), chance.choice([0, 0.01, 0.2]))
        high = low + chance.randint(0, 14)
        nights = [
            night(
                number,
                chance.randint(1, 12),
                curve,
                slower=chance.uniform(0.5, 2),
                targets=chance.randint(1, 14),
                failed=chance.choice([0, 0, 4]),
            )
            for number in range(chance.randint(1, 5))
        ]
        peak = max(one.peak for one in nights)
        assert low <= chosen(nights, low, high) <= max(low, min(high, peak + max(2, peak // 2)))


def test_a_heavy_run_alone_does_not_count_as_the_pool_having_tried_that_limit():
    first = night(0, 2)
    alone = PoolRun("heavy", 12, 0, 5000, 5300, "succeeded")
    assert chosen([Night(first.day, [*first.runs, alone])], high=20) == 4


def test_a_step_up_makes_room_for_one_more_of_equally_heavy_runs():
    assert chosen([night(0, 5, weight=5)], high=20) == 10


def test_an_imported_night_does_not_hide_the_queue_of_a_later_one():
    past = night(0, 4, slower=1.1)
    imported = Night(past.day, [run._replace(ready=run.began) for run in past.runs])
    assert chosen([imported, night(1, 4)]) == 6
