"""The headline results as bars, in an SVG that reads on a light or a dark page."""

from collections.abc import Iterator
from statistics import fmean

from bench.rows import HEADLINE_SAMPLES_MIN, Results
from bench.tables import PLAYERS
from bench.targets import OURS, TUNED

Bars = dict[str, float]

PANEL, LABEL, BAR, LINE, MARGIN = 420, 120, 220, 24, 20
_STYLE = """text{font:13px system-ui,sans-serif;fill:#24292f}.title{font-weight:600}
.page{fill:#fff}.ours{fill:#1769c2}.other{fill:#aab2bc}
@media(prefers-color-scheme:dark){
text{fill:#e6edf3}.page{fill:#0d1117}.ours{fill:#58a6ff}.other{fill:#57606a}}"""


def _panels(results: Results) -> Iterator[tuple[str, Bars]]:
    if nights := results.get("more-nights"):
        played, over = {label: nights[who] for who, label in PLAYERS.items()}, f"{nights['nights']} nights"
        waits = {label: one["mean_wait_seconds"] / 60 for label, one in played.items()}
        ends = {label: fmean(one["last_report_seconds"]) / 60 for label, one in played.items()}
        yield f"Mean wait in minutes, {over}", waits
        yield f"Minutes to the last report, mean of {over}", ends
    if peers := results.get("peers"):
        played = {label: peers[name] for name, label in TUNED.items()}
        delays = {label: one["hand_over_seconds"] for label, one in played.items()}
        if all(len(one["samples"]) >= HEADLINE_SAMPLES_MIN for one in delays.values()):
            medians = {label: one["median"] for label, one in delays.items()}
            calls = {label: one["calls_per_refresh"] for label, one in played.items()}
            yield "Hand-over in seconds, each polling every second", medians
            yield "Calls a refresh, on the same night", calls


def _panel(title: str, bars: Bars, left: int, top: int) -> Iterator[str]:
    yield f'<text class="title" x="{left}" y="{top + 14}">{title}</text>'
    longest = max(bars.values()) or 1
    for place, (label, value) in enumerate(bars.items(), 1):
        y, width = top + place * LINE, max(round(BAR * value / longest), 2)
        kind, shown = "ours" if label == OURS else "other", f"{value:.{2 if value < 1 else 1}f}"
        yield f'<text x="{left}" y="{y + 14}">{label}</text>'
        yield f'<rect class="{kind}" x="{left + LABEL}" y="{y + 1}" width="{width}" height="17" rx="2"/>'
        yield f'<text x="{left + LABEL + width + 6}" y="{y + 14}">{shown}</text>'


def svg(results: Results) -> str:
    panels, shapes, top = list(_panels(results)), [], MARGIN
    for start in range(0, len(panels), 2):
        pair = panels[start : start + 2]
        for column, (title, bars) in enumerate(pair):
            shapes += _panel(title, bars, MARGIN + column * PANEL, top)
        top += (1 + max(len(bars) for _, bars in pair)) * LINE + MARGIN
    width = 2 * PANEL
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {top}" width="{width}">',
            "<title>Waits and delays beside the peers. Shorter is better.</title>",
            f"<style>{_STYLE}</style>",
            f'<rect class="page" width="{width}" height="{top}"/>',
            *shapes,
            "</svg>\n",
        ]
    )
