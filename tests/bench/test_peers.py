"""The peers' night, played by our own engine on a virtual clock."""

from datetime import UTC, datetime

from bench.judge import judge
from bench.nights import ours
from bench.nights.sources import Case
from bench.peers import serve_driver
from bench.peers.night import BUSY_NIGHT
from bench.rows import HEADLINE_SAMPLES_MIN

BEGAN = datetime(2026, 3, 2, tzinfo=UTC)


def test_the_busy_night_gives_enough_samples_and_history_saves_calls():
    case = Case("busy", BUSY_NIGHT, BEGAN, tuple(serve_driver.history(BUSY_NIGHT, BEGAN)))
    figures = judge(ours.play(case, **serve_driver.SETTINGS).record, BUSY_NIGHT.seconds_max)
    for delay in ("hand_over_seconds", "event_to_post_seconds"):
        assert len(figures[delay]["samples"]) >= HEADLINE_SAMPLES_MIN
    assert figures["hand_over_seconds"]["median"] < 1
    assert (sum(figures["broken_promises"].values()), figures["left_stale"]) == (0, [])
    assert figures["powerbi_calls"] < serve_driver.first_night_calls(BUSY_NIGHT)
