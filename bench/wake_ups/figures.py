"""The wake-ups as the performance page shows them. A result lists the starts that waited for 0, 1, 2..."""

from collections.abc import Iterator
from functools import partial

from bench.rows import Finding, Results, Row

PART = "wake-ups"
HEADINGS = ["", "Wake-ups after an event", "In a hand-over", "Starts behind queued events", "Mean wait, min"]
_LABELS = {
    "awake": "Always awake",
    "queue": "Events on the queue",
    "http": "Events over HTTP",
    "crowded": "Crowded nights",
    "slow": "Slow service",
}
_ON_THE_QUEUE = ("queue", "crowded", "slow")


def rows() -> Iterator[Row]:
    for measure, target, path, most in (
        ("Wake-ups from an event on the queue to its POST", "at most 1", "events", 1),
        ("Wake-ups in a hand-over", "none", "hand_overs", 0),
    ):
        yield Row(f"{measure}, modelled host", target, partial(_most, path, most), "start")
    yield Row("Mean wait, modelled host", "none", _mean_wait, "night")


def _most(path: str, allowed: int, results: Results) -> Finding:
    counts = [results[PART][way][path] for way in _ON_THE_QUEUE]
    most, over = max(map(len, counts)) - 1, sum(sum(starts[allowed + 1 :]) for starts in counts)
    text = f"at most {most}" if most else "none"
    return text + (f"; {over:,} starts had too many" if over else ""), not over, sum(map(sum, counts))


def _mean_wait(results: Results) -> Finding:
    awake, queue, http = (results[PART][way]["mean_wait_seconds"] / 60 for way in ("awake", "queue", "http"))
    text = f"{queue:.1f} min against {awake:.1f} always awake; {http:.1f} with events over HTTP"
    return text, None, results[PART]["queue"]["nights"]


def lines(results: Results) -> Iterator[list[str]]:
    for way, label in _LABELS.items() if PART in results else ():
        one = results[PART][way]
        wait = f"{one['mean_wait_seconds'] / 60:.1f}" if one["mean_wait_seconds"] else ""
        yield [label, _starts(one["events"]), _starts(one["hand_overs"]), f"{one['awaited_events']:,}", wait]


def _starts(by_wake_ups: list[int]) -> str:
    found = [(wake_ups, starts) for wake_ups, starts in enumerate(by_wake_ups) if starts]
    return "; ".join(f"{wake_ups or 'none'} for {starts:,} starts" for wake_ups, starts in reversed(found))
