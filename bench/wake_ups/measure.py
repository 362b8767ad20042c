"""The part `wake-ups`: play each night in five ways, and keep the figures."""

import multiprocessing
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean
from typing import Any

from bench.judge import judge
from bench.nights.measure import MORE_SEEDS
from bench.wake_ups import play

SEEDS = MORE_SEEDS[:20]
WAYS: dict[str, Callable[[int], play.Played]] = {
    "awake": lambda seed: play.play(play.plain(seed), sleeps=False),
    "queue": lambda seed: play.play(play.plain(seed)),
    "http": lambda seed: play.play(play.plain(seed), over_http=True),
    "crowded": lambda seed: play.play(play.crowded(seed)),
    "slow": lambda seed: play.play(play.slow(seed)),
}
_JUDGED = ("awake", "queue", "http")  # The judge knows no chain and no failure.


def measure(seeds: Sequence[int] = SEEDS) -> dict[str, Any]:
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as processes:
        return {way: _summary(list(processes.map(partial(night, way), seeds))) for way in WAYS}


def night(way: str, seed: int) -> dict[str, Any]:
    """`events` and `hand_overs` have the number of wake-ups that each start waited for."""
    played = WAYS[way](seed)
    score = judge(played.record, played.record.night.seconds_max) if way in _JUDGED else None
    if score and (score["left_stale"] or any(score["broken_promises"].values())):
        raise RuntimeError(f"seed {seed} broke a promise, so its waits would flatter")
    return {
        "events": [path.wake_ups for path in played.paths if path.after_event],
        "hand_overs": [path.wake_ups for path in played.paths if not path.after_event],
        "awaited_events": sum(path.awaited_events for path in played.paths),
        "mean_wait_seconds": score["mean_wait_seconds"] if score else None,
    }


def _summary(nights: Sequence[dict[str, Any]]) -> dict[str, Any]:
    def starts_by_wake_ups(path: str) -> list[int]:
        counts = Counter(wake_ups for one in nights for wake_ups in one[path])
        return [counts[wake_ups] for wake_ups in range(max(counts) + 1)]

    waits = [one["mean_wait_seconds"] for one in nights]
    return {
        "nights": len(nights),
        "events": starts_by_wake_ups("events"),
        "hand_overs": starts_by_wake_ups("hand_overs"),
        "awaited_events": sum(one["awaited_events"] for one in nights),
        "mean_wait_seconds": None if None in waits else round(fmean(waits), 1),
    }
