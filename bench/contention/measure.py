"""Play each company's last night under fixed limits, and all its nights under a tuned one."""

from collections.abc import Iterable
from typing import Any

from bench.contention.company import NIGHTS, POOL, Company, generated
from bench.contention.play import Installation, Played
from bench.nights.measure import FORECAST_WITHIN
from orchestrator.core.forecast import Forecast, forecast

SEEDS = range(1, 201)  # Develop on others: the rule was developed on seeds from 1,000 up.
LOWEST, HIGHEST = 2, 16
SHOWN = (2, 4, 8)
_NEAR = 2


def fixed(seeds: Iterable[int] = SEEDS) -> dict[str, Any]:
    return {"last_report_seconds": [_fixed(generated(seed)) for seed in seeds]}


def _fixed(company: Company) -> dict[str, int]:
    """By limit. Every limit near the best one is played, beginning from where the source saturates."""
    lasts: dict[int, int] = {}
    wanted = {*SHOWN, round(company.saturates_at)}
    while wanted := wanted - lasts.keys():
        for limit in wanted:
            installation = Installation(company, limit)
            installation.load(NIGHTS - 1)
            lasts[limit] = round(installation.refresh().last_report)
        best = min(lasts, key=lasts.__getitem__)
        wanted = set(range(max(LOWEST, best - _NEAR), min(HIGHEST, best + _NEAR) + 1))
    return {str(limit): lasts[limit] for limit in sorted(lasts)}


def tuned(seeds: Iterable[int] = SEEDS) -> dict[str, Any]:
    return {"sources": [_tuned(generated(seed)) for seed in seeds]}


def _tuned(company: Company) -> dict[str, Any]:
    installation, nights = Installation(company, {"min": LOWEST, "max": HIGHEST}), []
    for night in range(NIGHTS - 1):
        installation.load(night)
        nights.append(installation.refresh())
    installation.load(NIGHTS - 1)
    app = installation.app
    learned, others = app.forecaster.current(), [app.forecaster.current({POOL: limit}) for limit in SHOWN]
    unaware = forecast(app.ledger.cache.graph, app.ledger.cache.state.copy(), learned.made_at)
    nights.append(last := installation.refresh())
    return {
        "limits": [night.limit for night in nights],
        "over_limit": sum(night.most_at_once > night.limit for night in nights),
        "last_report_seconds": round(last.last_report),
        "reports": len(last.ends),
        "forecasts_near": [_near(one, last) for one in (learned, unaware)],
        "last_forecast_seconds": [_last(one) for one in others],
    }


def _near(made: Forecast, night: Played) -> int:
    errors = (one.ends_at - night.ends[key] for key, one in made.targets.items())
    return sum(abs(error.total_seconds()) <= FORECAST_WITHIN for error in errors)


def _last(made: Forecast) -> int:
    return round((max(one.ends_at for one in made.targets.values()) - made.made_at).total_seconds())
