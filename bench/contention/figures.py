"""What the performance page says of pools under contention."""

from collections.abc import Iterator
from statistics import fmean, median

from bench.contention.measure import SHOWN
from bench.rows import Finding, Results, Row

WITHIN = 1.1


def rows() -> Iterator[Row]:
    target = "the last report within 10% of the best fixed limit's, for 90%"
    yield Row("A tuned limit after 7 nights", target, _tuned, "source")
    yield Row("Forecast, with contention", "", _forecast, "night")
    yield Row("Forecast of the last report with `--limit`", "", _other_limits, "night")


def _last_reports(results: Results) -> dict[str, list[int]]:
    """For each way to set the limit, by source."""
    fixed = results["fixed-limits"]["last_report_seconds"]
    return {
        "Tuned": [one["last_report_seconds"] for one in results["tuned-limit"]["sources"]],
        **{f"Fixed at {limit}": [one[str(limit)] for one in fixed] for limit in SHOWN},
        "The best fixed limit": [min(one.values()) for one in fixed],
    }


def _ratios(results: Results, way: str) -> list[float]:
    lasts = _last_reports(results)
    return [own / best for own, best in zip(lasts[way], lasts["The best fixed limit"], strict=True)]


def _share_near(results: Results, way: str) -> float:
    return fmean(ratio <= WITHIN for ratio in _ratios(results, way))


def _tuned(results: Results) -> Finding:
    sources, share = results["tuned-limit"]["sources"], _share_near(results, "Tuned")
    over = sum(one["over_limit"] for one in sources)
    return f"for {share:.1%}; {over} nights over their limit", share >= 0.9 and not over, len(sources)


def _forecast(results: Results) -> Finding:
    sources = results["tuned-limit"]["sources"]
    reports = sum(one["reports"] for one in sources)
    learned, unaware = (sum(one["forecasts_near"][way] for one in sources) / reports for way in (0, 1))
    return f"{learned:.1%} of {reports:,} within 5 min ({unaware:.1%} by usual durations)", None, len(sources)


def _other_limits(results: Results) -> Finding:
    sources, lasts = results["tuned-limit"]["sources"], _last_reports(results)
    errors = []
    for place, limit in enumerate(SHOWN):
        pairs = zip(sources, lasts[f"Fixed at {limit}"], strict=True)
        error = median(abs(one["last_forecast_seconds"][place] / last - 1) for one, last in pairs)
        errors.append(f"{error:.1%} at {limit}")
    return f"median error {', '.join(errors)}", None, len(sources)


def comparison(results: Results) -> tuple[list[str], list[list[str]]]:
    heads = ["Limit", "Last report, min", "Within 10% of the best", "Worst source, times the best"]
    if not {"fixed-limits", "tuned-limit"} <= results.keys():
        return heads, []
    return heads, [
        [
            way,
            f"{fmean(lasts) / 60:.1f}",
            f"{_share_near(results, way):.1%}",
            f"{max(_ratios(results, way)):.2f}",
        ]
        for way, lasts in _last_reports(results).items()
    ]
