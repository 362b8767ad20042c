"""Each target, and whether the results meet it. A row whose parts have not run says so."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from bench.night import Night
from bench.peers.night import SMALL_NIGHT

Results = Mapping[str, Any]
Finding = tuple[str, bool]  # What was measured, in words, and whether that meets the target.

NIGHTS = {"recorded": "recorded night", "nights": "generated nights"}
MORE_NIGHTS = {"more-nights": "further nights"}
OURS = "refreshctl"
RIVALS = {
    "airflow-default": "Airflow, default",
    "airflow-tuned": "Airflow, tuned",
    "dagster-default": "Dagster, default",
    "dagster-tuned": "Dagster, tuned",
}
_COLD_STARTS = {"queue": "queue function", "timer": "timer function", "source": "queue function, from source"}


class NoSampleError(LookupError):
    """The part ran, but what was to be timed never happened in it."""


@dataclass(frozen=True)
class Row:
    measure: str
    target: str
    find: Callable[[Results], Finding]

    def cells(self, results: Results) -> list[str]:
        try:
            text, met = self.find(results)
        except LookupError:
            return [self.measure, self.target, "not measured", ""]
        return [self.measure, self.target, text, "met" if met else "**missed**"]


def night_rows(parts: Mapping[str, str]) -> Iterator[Row]:
    for measure, target, find in (
        ("Mean wait", "30% below the loop's", _below_loop),
        ("Mean wait", "within 6% of the limit", _near_limit),
        ("Last report", "never later than the loop's", _last_report),
        ("Hand-over in a full pool", "median 6 s", _hand_over),
        ("Power BI calls", "a fifth of default Dagster's, at no longer a hand-over", _calls),
    ):
        yield from (Row(f"{measure}, {label}", target, partial(find, part)) for part, label in parts.items())


def forecast_row(part: str, label: str) -> Row:
    return Row(f"Forecast, {label}", "90% of reports within 5 min", partial(_forecast, part))


def rows() -> Iterator[Row]:
    yield from night_rows(NIGHTS)
    yield Row("Broken promises", "0", _promises)
    yield forecast_row("nights", NIGHTS["nights"])
    yield Row("Event to POST, SQLite", "median below 100 ms", partial(_latency, "sqlite", 100))
    yield Row("Event to POST, Azurite", "median below 500 ms", partial(_latency, "azurite", 500))
    yield Row("Event to POST, small night", "a tenth of the best tuned peer's", _against_peers)
    yield Row("Storage calls of an idle tick", "at most 3", _idle_calls)
    for name in ("event", "busy_tick", "idle_tick"):
        measure = f"One {name.replace('_', ' ')} at 10,000 targets"
        yield Row(measure, "at most 3 times its cost at 100", partial(_growth, name))
    yield Row("Memory at 10,000 targets", "below 250 MB", _memory)
    yield Row("1,000 events at once, Azurite, four processes", "none lost, decided within 30 s", _burst)
    for name, label in _COLD_STARTS.items():
        yield Row(f"Cold start, {label}", "at most 1.5 times the imports", partial(_cold_start, name))
    yield Row("Today page at 1,000 targets", "median below 300 ms", _page)
    levels = "Service levels over 90 days at 1,000 targets"
    yield Row(levels, "median below 1 s", _service_levels)
    yield Row(f"{levels}, first read", "below 1 s", _first_service_levels)
    yield from saving_rows(whole_nights=True)
    yield Row("Reports fresh on failing nights", "all that read no broken table", _failing_nights)
    yield Row("One event of 5,000 tables, 1,000 targets", "within 2 s of CPU", _large_event)
    for small in (500, 5_000):
        measure = f"One event, from {small:,} to {10 * small:,} tables"
        yield Row(measure, "at most 12 times the CPU", partial(_ten_times_the_tables, small))


def saving_rows(*, whole_nights: bool) -> Iterator[Row]:
    """`whole_nights` counts the nights on which every refresh by `reads` is whole."""
    nights = "" if whole_nights else ", between whole refreshes"
    for measure, way, key, least in (
        ("Mean staleness, changed tables only", "changed", "staleness_minutes", 0.25),
        ("Mean staleness with `early` too", "early", "staleness_minutes", 0.85),
        ("Refresh work, changed tables only", "changed", "work_minutes", 0.23),
    ):
        find = partial(_saving, way, key, least, whole_nights)
        yield Row(measure + nights, f"{least:.0%} less than by whole job", find)


def _saving(way: str, key: str, least: float, whole_nights: bool, results: Results) -> Finding:
    estate = results["estate"]
    nights = [night for night, whole in enumerate(estate[way]["all_whole"]) if whole_nights or not whole]
    if not nights:
        raise NoSampleError
    ours, before = (fmean(estate[one][key][night] for night in nights) for one in (way, "whole"))
    saved = 1 - ours / before
    return (
        f"{saved:.1%} less ({ours:.1f} min against {before:.1f}, over {len(nights)} nights)",
        saved >= least,
    )


def _failing_nights(results: Results) -> Finding:
    estate = results["estate"]
    whole, changed, early = (estate[way]["fresh_on_failing_nights"] for way in ("whole", "changed", "early"))
    if not whole:
        raise NoSampleError
    by_table, with_early, by_job = (" and ".join(map(str, one)) for one in (changed, early, whole))
    text = f"{by_table} ({with_early} with `early`; {by_job} by whole job)"
    return text, changed == early == estate["unharmed"]


def _large_event(results: Results) -> Finding:
    seconds = results["large-event"]["5000"]
    return f"{seconds:.2f} s", seconds <= 2


def _ten_times_the_tables(small: int, results: Results) -> Finding:
    less, more = (results["large-event"][str(size)] for size in (small, 10 * small))
    return f"{more / less:.1f} times ({more:.2f} s against {less:.2f})", more <= 12 * less


def _waits(part: str, other: str, results: Results) -> tuple[float, str]:
    ours, theirs = (results[part][who]["mean_wait_seconds"] / 60 for who in ("ours", other))
    excess = ours / theirs - 1
    return (
        excess,
        f"{abs(excess):.1%} {'above' if excess > 0 else 'below'} ({ours:.1f} min against {theirs:.1f})",
    )


def _below_loop(part: str, results: Results) -> Finding:
    excess, text = _waits(part, "loop", results)
    return text, excess <= -0.3


def _near_limit(part: str, results: Results) -> Finding:
    excess, text = _waits(part, "limit", results)
    return text, excess <= 0.06


def _last_report(part: str, results: Results) -> Finding:
    nights = results[part]
    ends = nights["ours"]["last_report_seconds"], nights["loop"]["last_report_seconds"]
    triples = list(zip(*ends, nights["earliest_end_seconds"], strict=True))
    late = [(ours - loop, loop < earliest) for ours, loop, earliest in triples if ours > loop]
    if not late:
        return f"at least {min(loop - ours for ours, loop, _ in triples) / 60:.1f} min earlier", True
    text = f"later on {len(late)} of {len(triples)}, by up to {max(late)[0] / 60:.1f} min"
    if cheated := sum(impossible for _, impossible in late):
        text += f"; on {cheated} of those, no order that keeps the caps could match the loop"
    return text, False


def _hand_over(part: str, results: Results) -> Finding:
    if (seconds := results[part]["ours"]["hand_over_seconds"]) is None:
        raise NoSampleError
    return f"{seconds:.2f} s", seconds <= 6


def _median(figures: Mapping[str, Any], name: str) -> float:
    if figures[name]["median"] is None:
        raise NoSampleError
    return float(figures[name]["median"])


def dagster_calls(dagster: Mapping[str, Any], small: Night, refreshes: int, seconds: float) -> float:
    """Worked out, not played: a poll at its measured interval, and its measured other calls a refresh."""
    interval = dagster["poll_interval_seconds"]
    if not interval:
        raise NoSampleError
    polls = sum(model.seconds for model in small.models) / len(small.models) / interval
    return float(refreshes * (dagster["calls_per_refresh"] - polls) + seconds / interval)


def _calls(part: str, results: Results) -> Finding:
    nights, dagster = results[part], results["dagster-default"]
    ours = nights["ours"]["powerbi_calls"] / nights["nights"]
    theirs = dagster_calls(dagster, SMALL_NIGHT, nights["refreshes"], nights["refresh_seconds"])
    theirs /= nights["nights"]
    _hand_over(part, results)
    quick, slow = nights["ours"]["hand_over_seconds"], _median(dagster, "hand_over_seconds")
    text = f"{ours / theirs:.1%} ({ours:,.0f} a night against {theirs:,.0f}, worked out)"
    return f"{text}; hand-over {quick:.1f} s against {slow:.1f}", ours <= theirs / 5 and quick <= slow


def _promises(results: Results) -> Finding:
    def small(name: str) -> int:
        return sum(results[name]["broken_promises"].values())

    nights = [results["nights"], *([results["recorded"]] if "recorded" in results else [])]
    ours, loop = (sum(part[who]["broken_promises"] for part in nights) for who in ("ours", "loop"))
    others = [f"{label} {small(name)}" for name, label in RIVALS.items() if name in results]
    count = sum(part["nights"] for part in nights)
    text = f"{ours} in {count} nights (the loop {loop}); {small(OURS)} on the small night"
    return text + (f" ({'; '.join(others)})" if others else ""), ours + small(OURS) == 0


def _forecast(part: str, results: Results) -> Finding:
    near, made = results[part]["forecasts_near"], results[part]["forecasts"]
    return f"{near / made:.1%} of {made}", near >= 0.9 * made


def _latency(storage: str, most: float, results: Results) -> Finding:
    taken = results["latency"][storage]
    return f"{taken['median_ms']:.0f} ms (slowest {taken['max_ms']:.0f})", taken["median_ms"] < most


def _against_peers(results: Results) -> Finding:
    ours = _median(results[OURS], "event_to_post_seconds")
    tuned = [name for name in RIVALS if name.endswith("tuned")]
    best, name = min((_median(results[name], "event_to_post_seconds"), name) for name in tuned)
    return f"{1000 * ours:,.0f} ms against {1000 * best:,.0f} ({RIVALS[name]})", ours <= best / 10


def _idle_calls(results: Results) -> Finding:
    small, large = (results["scale"][size]["idle_tick"]["calls_max"] for size in ("100", "10000"))
    return f"at most {small} at 100 targets, and {large} at 10,000", max(small, large) <= 3


def _growth(name: str, results: Results) -> Finding:
    small, large = (results["scale"][size][name] for size in ("100", "10000"))
    calls, cpu = large["calls"] / small["calls"], large["cpu_ms"] / small["cpu_ms"]
    return f"{calls:.1f} times the calls, {cpu:.1f} times the CPU", max(calls, cpu) <= 3


def _memory(results: Results) -> Finding:
    working, applying = (results["scale"]["10000"][name] for name in ("forecasting_mb", "applying_mb"))
    return f"{working:.0f} MB at work, {applying:.0f} MB to apply the plan", max(working, applying) < 250


def _burst(results: Results) -> Finding:
    burst = results["burst"]
    text = f"{burst['lost']} lost, {burst['resent']} sent again, {burst['over_cap']} over the cap"
    text += f"; {burst['decided_seconds']:.1f} s"
    return text, not burst["lost"] and not burst["over_cap"] and burst["decided_seconds"] <= 30


def _cold_start(name: str, results: Results) -> Finding:
    ours, bare = results["cold-start"][name], results["cold-start"]["imports"]
    wall, cpu = ours["wall_ms"] / bare["wall_ms"], ours["cpu_ms"] / bare["cpu_ms"]
    text = f"{wall:.2f} times ({ours['wall_ms']:,} ms against {bare['wall_ms']:,}); {cpu:.2f} times the CPU"
    return text, max(wall, cpu) <= 1.5


def _service_levels(results: Results) -> Finding:
    levels = results["service-levels"]
    text = f"API {levels['api_ms']:,} ms, page {levels['page_ms']:,} ms, with {levels['misses']:,} misses"
    return text, max(levels["api_ms"], levels["page_ms"]) < 1000


def _first_service_levels(results: Results) -> Finding:
    first = results["service-levels"]["first_ms"]
    return f"{first / 1000:.1f} s, in which it stores each day's summary", first < 1000


def _page(results: Results) -> Finding:
    page = results["page"]
    return f"{page['median_ms']:.0f} ms (slowest {page['max_ms']:.0f})", page["median_ms"] < 300
