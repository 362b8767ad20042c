"""The loop, the limit and the verdicts, on nights small enough to check by eye."""

from datetime import UTC, datetime
from itertools import permutations

import pytest

from bench.judge import judge
from bench.night import JobRun, Model, Night, model_id
from bench.nights import limit, loop, ours, sources

CAPS = {"dwh": 1, "erp": 1}


def case(*models, **ends):
    """Each model is its name, minutes, priority and inputs; each job ends at the minute given."""
    made = tuple(
        Model(name, model_id(number), minutes * 60, after, priority, tuple(j for j in CAPS if j in after))
        for number, (name, minutes, priority, *inputs) in enumerate(models)
        for after in [tuple(inputs)]
    )
    runs = tuple(JobRun(job, 0, end * 60) for job, end in ends.items())
    return sources.Case("tiny", Night(made, runs, CAPS, 7200), datetime(2026, 3, 2, tzinfo=UTC), ())


def starts(record):
    return [(refresh.model, round(refresh.start / 60, 1)) for refresh in record.refreshes]


def over_cap(record):
    return judge(record, 7200)["broken_promises"]["over_cap"]


def test_the_loop_goes_by_priority_then_table_order_every_three_minutes():
    record = loop.play(case(("long", 7, 2, "dwh"), ("short", 1, 2, "dwh"), ("top", 4, 1, "dwh"), dwh=1))
    assert starts(record) == [("top", 3), ("long", 9), ("short", 18)]
    figures = judge(record, 7200)
    assert (figures["mean_wait_seconds"], figures["last_report_seconds"]) == (9 * 60, 19 * 60)
    assert (figures["hand_over_seconds"]["samples"], figures["powerbi_calls"]) == ([120, 120], 3 + 6)
    assert over_cap(record) == 0


def test_the_loop_counts_a_model_against_its_first_source_only():
    night = case(("both", 5, 1, "dwh", "erp"), ("one", 5, 1, "erp"), dwh=1, erp=1)
    assert (over_cap(loop.play(night)), over_cap(limit.play(night, 20))) == (1, 0)


def test_the_loop_lets_a_newly_ready_model_push_a_running_one_out():
    night = case(("low", 20, 2, "dwh"), ("top", 5, 1, "dwh", "crm"), dwh=1, crm=5)
    assert (starts(loop.play(night)), over_cap(loop.play(night))) == ([("low", 3), ("top", 6)], 1)


def test_the_limit_keeps_to_priorities_and_loses_no_time():
    night = case(("long", 7, 2, "dwh"), ("short", 1, 2, "dwh"), ("top", 4, 1, "dwh"), dwh=1)
    assert starts(limit.play(night, 50)) == [("top", 1), ("short", 5), ("long", 6)]
    assert limit.earliest_end(night.night) == 13 * 60


def test_the_search_beats_shortest_first_and_matches_trying_every_order():
    models = [("both", 4, 1, "dwh", "erp"), *((f"{j}{n}", 5 + n, 1, j) for j in CAPS for n in range(2))]
    night = case(*models, dwh=1, erp=1).night

    def waited(order):
        return round(sum(at for at, _ in limit.starts(order, night)))

    shortest, found = limit.best_order(night, 0), limit.best_order(night, 300)
    assert waited(found) == min(map(waited, permutations(shortest))) < waited(shortest)


def test_the_engine_hands_over_within_a_tick():
    played = ours.play(case(("a", 2.05, 1, "dwh"), ("b", 2, 2, "dwh"), dwh=1))
    figures = judge(played.record, 7200)
    assert (figures["hand_over_seconds"]["samples"], figures["left_stale"]) == ([7], [])
    # With no history, each is taken to need 5 minutes.
    assert played.forecast_errors == pytest.approx([306 - 123, 612 - 250], abs=0.01)


def test_the_recorded_night_is_read_whole(shared):
    recorded = sources.from_folder(shared / "night", {"[DWH] Final": 4, "[ODS] FINANCE": 2})
    assert len(recorded.night.models) == 60
    assert max(run.ended_at for run in recorded.history) < recorded.began
