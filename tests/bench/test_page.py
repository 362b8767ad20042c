"""The verdicts on the performance page, and the table that each stands in."""

from bench import tables, targets
from bench.rows import Row

LAST_REPORT = "Last report, further nights"


def ending(*seconds):
    """Nights on which the loop ends after 600 s, and we end after these."""
    ends = {"ours": {"last_report_seconds": seconds}, "loop": {"last_report_seconds": [600] * len(seconds)}}
    return {"more-nights": {**ends, "earliest_end_seconds": [0] * len(seconds)}}


def cells(measure, results):
    return next(row for row in targets.rows() if row.measure == measure).cells(results)


def test_a_verdict_follows_the_figures():
    assert cells(LAST_REPORT, ending(60, 600))[-2:] == ["2 nights", "met"]
    assert cells(LAST_REPORT, ending(601))[-2:] == ["1 night", "**missed**"]
    assert cells(LAST_REPORT, {})[-3:] == ["not measured", "", ""]


def test_a_figure_with_no_target_gets_no_verdict():
    row = Row("Wait", "none", lambda _: ("3 min", None, 1200), "night")
    assert row.cells({}) == ["Wait", "none", "3 min", "1,200 nights", ""]


def test_a_row_is_a_headline_from_twenty_samples_and_keeps_its_verdict_below_that():
    def missed_in(results):
        return ["**missed**" in table(results) for table in (tables.targets, tables.small_samples)]

    assert missed_in(ending(*[601] * 20)) == [True, False]
    assert missed_in(ending(*[601] * 19)) == [False, True]


def beside_peers(seconds=0.6, calls=5, samples=20, stale=()):
    def played(seconds, calls, samples=20, stale=()):
        hand_overs = {"median": seconds, "samples": [seconds] * samples}
        return {"hand_over_seconds": hand_overs, "calls_per_refresh": calls, "left_stale": stale}

    peers = {"airflow-tuned": played(3, 7), "dagster-tuned": played(4, 6, samples)}
    results = {"peers": peers | {"refreshctl": played(seconds, calls, stale=stale)}}
    return cells("Hand-over with a 1 s tick, beside the peers", results)[-2:]


def test_we_must_be_ahead_of_both_peers_with_no_more_calls_than_either():
    assert beside_peers(calls=6) == ["20 hand-overs", "met"]
    for worse in ({"seconds": 3}, {"calls": 6.01}, {"stale": ["sales"]}):
        assert beside_peers(**worse)[-1] == "**missed**"


def test_a_comparison_rests_on_the_player_with_the_fewest_samples():
    assert beside_peers(samples=7)[0] == "7 hand-overs"
