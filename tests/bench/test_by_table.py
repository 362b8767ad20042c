"""The benchmark of table inputs, on an estate small enough to work out by hand."""

import pytest

from bench import by_table


def model(seconds):
    tables = {name: {"reads": f"marts.{name}", "seconds": one} for name, one in seconds.items()}
    return {"overhead_seconds": 60, "tables": tables}


def night(stock, *, changed):
    tables = {
        "marts.sales": {"status": "succeeded", "ended_after_seconds": 60, "changed": True},
        "marts.stock": {"status": stock, "ended_after_seconds": 120, "changed": changed},
    }
    return {"seconds": 600, "tables": tables}


ESTATE = {
    "cap": 2,
    "models": {"Sales": model({"sales": 60}), "Both": model({"sales": 60, "stock": 120})},
    "nights": [
        night("succeeded", changed=True),
        night("succeeded", changed=False),
        night("failed", changed=False),
    ],
}


@pytest.mark.parametrize(
    ("way", "staleness", "work", "fresh"),
    [("whole", [3, 3], [6, 6], 0), ("changed", [3, 2], [6, 4], 1), ("early", [0, 0], [6, 4], 1)],
)
def test_an_estate_is_measured_in_each_way(way, staleness, work, fresh):
    played = by_table.play(ESTATE, way)
    # An end is seen only at the next poll.
    assert all(
        0 <= ours - least < 1 for ours, least in zip(played["staleness_minutes"], staleness, strict=True)
    )
    assert (played["work_minutes"], played["fresh_on_failing_nights"]) == (work, [fresh])
    assert played["all_whole"] == [True, way == "whole"]
