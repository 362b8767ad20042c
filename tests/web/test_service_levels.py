"""Service levels from the API, `refreshctl` and the board."""

import pytest

from tests.support.board import Visitor
from tests.support.world import World


@pytest.fixture
def world():
    world = World().pool("dwh", 1, jobs=["<b>Load"])
    world.model("Sales", after=["<b>Load"], deadline="06:00", owners=["finance"])
    return world.at("01:00").succeeded("<b>Load").on("tue", "07:00").succeeded("<b>Load").at("07:30")


def test_all_three_tell_the_same_miss(world, api, refreshctl):
    reply = api.get("/api/service-levels?days=7").json
    assert reply["owners"] == [{"name": "finance", "days": 2, "on_time": 1, "share": 0.5}]
    assert [(miss["day"], miss["minutes_late"]) for miss in reply["misses"]] == [("2026-03-03", 65)]
    for text in (refreshctl("service-levels"), Visitor(world).open("/service-levels").text):
        assert "50% on time" in text and "<b>Load was late" in text and "pool dwh" in text
    assert "0 of 1 deadline met" in refreshctl("service-levels", "--days", 1)


@pytest.mark.parametrize("days", ["0", "401", "-1", "week"])
def test_a_bad_number_of_days_is_refused(world, api, days):
    assert api.get(f"/api/service-levels?days={days}").status_code == 400
    assert "days" in Visitor(world).open("/service-levels", 400, days=days).text


def test_an_empty_install_says_so():
    assert "No deadline has come" in Visitor(World()).open("/service-levels").text
