"""Play each night three ways, and keep the judge's figures."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

from bench import rig
from bench.judge import judge
from bench.nights import limit, loop, ours, sources
from bench.nights.stage import Stage
from bench.record import Record
from orchestrator.storage.memory import MemoryStorage

SEEDS = range(1, 21)  # Tune on others: the order was tuned on seeds from 1,000 up.
MORE_SEEDS = range(21, 221)
FORECAST_WITHIN = 300
FORECAST_SIZES = (1000, 10_000)


def generated(seeds: range = SEEDS) -> dict[str, Any]:
    return _summary([sources.generated(seed) for seed in seeds])


def recorded(folder: Path, limits: Mapping[str, int]) -> dict[str, Any]:
    return _summary([sources.from_folder(folder, limits)])


def _summary(cases: Sequence[sources.Case]) -> dict[str, Any]:
    played = [ours.play(case) for case in cases]
    errors = [error for one in played for error in one.forecast_errors]
    return {
        "nights": len(cases),
        "refreshes": sum(len(case.night.models) for case in cases),
        "refresh_seconds": round(sum(model.seconds for case in cases for model in case.night.models)),
        "earliest_end_seconds": [round(limit.earliest_end(c.night) - c.warehouse_done) for c in cases],
        "forecasts": len(errors),
        "forecasts_near": sum(error is not None and abs(error) <= FORECAST_WITHIN for error in errors),
        "ours": _figures(cases, [one.record for one in played]),
        "loop": _figures(cases, [loop.play(case) for case in cases]),
        "limit": _figures(cases, [limit.play(case) for case in cases]),
    }


def _figures(cases: Sequence[sources.Case], records: Sequence[Record]) -> dict[str, Any]:
    scores = [judge(record, record.night.seconds_max) for record in records]
    if stale := [name for score in scores for name in score["left_stale"]]:
        raise RuntimeError(f"a night ended with stale reports, so its waits would flatter: {stale}")
    hand_overs = [seconds for score in scores for seconds in score["hand_over_seconds"]["samples"]]
    return {
        "mean_wait_seconds": round(fmean(score["mean_wait_seconds"] for score in scores), 1),
        "last_report_seconds": [
            round(score["last_report_seconds"] - case.warehouse_done)
            for case, score in zip(cases, scores, strict=True)
        ],
        "hand_over_seconds": round(median(hand_overs), 2) if hand_overs else None,
        "powerbi_calls": sum(score["powerbi_calls"] for score in scores),
        "broken_promises": sum(sum(score["broken_promises"].values()) for score in scores),
    }


def forecast_speed() -> dict[str, Any]:
    return {"sizes": [_forecast_speed(size) for size in FORECAST_SIZES]}


def _forecast_speed(targets: int) -> dict[str, Any]:
    """A whole night ahead, with caps that grow with the plan: it fits in a day, and queues are long."""
    case = sources.generated(SEEDS[0], targets)
    night = replace(case.night, caps={pool: targets // 100 * cap for pool, cap in case.night.caps.items()})
    stage = Stage(night, case.began)
    app = rig.engine(MemoryStorage(stage.clock), stage.simulator)
    rig.apply(app, night.plan())
    app.history.load(case.history)
    began = time.process_time()
    forecast = app.forecaster.current()
    return {"targets": len(forecast.targets), "cpu_seconds": round(time.process_time() - began, 2)}
