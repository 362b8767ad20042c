"""A form's edit works on each way of writing a plan."""

import pytest

from orchestrator.planning.setting_edits import set_value, value_at

ROUTE, CHANNEL = ("alerts", "routes", 0), ("alerts", "channels", "bi")
SLACK = {"type": "slack", "url": "B"}


@pytest.mark.parametrize(
    ("text", "path", "value"),
    [
        ("", CHANNEL, SLACK),
        ("alerts:\n", CHANNEL, SLACK),
        ("alerts: {}\n", CHANNEL, SLACK),
        ("alerts:\n  channels:\n    bi:\n      type: slack\n      url: A\n", CHANNEL, SLACK),
        ("alerts:\n  channels:\n    bi: {type: slack, url: A}\n", CHANNEL, None),
        ("alerts:\n  routes: [{to: a}]\n", ("alerts", "routes", 1), {"to": "b"}),
        ("alerts:\n  routes: {to: a}\n", ("alerts", "routes", 1), {"to": "b"}),
        ("alerts:\n  routes:\n  - to: a\n    owners: x\n", ("alerts", "routes", 1), {"to": "b"}),
        ("alerts:\n  routes:\n  - owners: x\n    to: a\n", ROUTE, {"to": "a"}),
        ("alerts:\n  digest: '07:00'\n  routes:\n  - to: a\n", ROUTE, None),
        ("holidays:\n  - 2027-01-01\ntimezone: UTC\n", ("holidays",), ["2027-01-01", "2027-05-01"]),
        (
            "holidays:\n  - 2027-01-01  # New Year\n  - 2027-03-01\n",
            ("holidays",),
            ["2027-01-01", "2027-05-01"],
        ),
        ("timezone: UTC\n", ("timezone",), None),
    ],
)
def test_a_value_is_set_and_comments_stay(text, path, value):
    text = f"# Ours\n{text}"

    edited = set_value(text, path, value)

    assert value_at(edited, path) == value
    assert edited.count("#") == text.count("#")
