"""Parts, tables and partial runs in our own event."""

import pytest

from tests.intake.helpers import DONE, one, own, read

RUN = {"run_id": "7", "ended_at": "2026-03-02T03:00:00Z"}


def tables_of(event):
    return event.tables and [(table.name, table.status, table.changed) for table in event.tables]


def test_tables_are_names_or_objects():
    tables = ["a", {"Name": "b", "changed": "false"}, {"name": "c", "status": "Error"}, "[dbo].[Order Lines]"]
    assert not read({**DONE, "tables": tables}).ignored
    assert tables_of(own(tables=tables)) == [
        ("a", "succeeded", True),
        ("b", "succeeded", False),
        ("c", "failed", True),
        ("[dbo].[Order Lines]", "succeeded", True),
    ]
    assert tables_of(own(tables="a")) == [("a", "succeeded", True)]


def test_an_empty_list_speaks_for_all_tables_unless_the_run_is_partial():
    assert (own(tables=[]).tables, own(tables=[], partial=True).tables) == (None, ())


def test_parts_and_table_reports_of_one_run_are_no_repeats_of_each_other():
    scopes = [{}, {"part": 0}, {"part": 1}, {"tables": ["a"]}, {"tables": ["b"]}, {"partial": True}]
    assert len({own(**RUN, **scope).id for scope in scopes}) == len(scopes)
    assert own(**RUN, part=0, tables=["a", "b"]).id == own(**RUN, part="0", tables=["b", "a"]).id
    assert (own(part=0, parts="3").part, own(part=0, parts="3").parts) == ("0", 3)


@pytest.mark.parametrize(
    "extra",
    [
        {"tables": 12},
        {"tables": "orders, customers"},
        {"tables": {"orders": 1200, "failed": 0}},
        {"tables": ["orders", None]},
        {"tables": [{"name": "orders", "status": "merged"}]},
        {"tables": ["x" * 401]},
        {"table": "orders"},
        {"part": {"of": 3}},
        {"parts": ["a", "b"]},
        {"parts": 3},
        {"party": "ACME"},
    ],
)
def test_a_senders_own_key_of_a_like_name_is_noted_and_changes_nothing(extra):
    reading = read({**DONE, **RUN, **extra})
    assert reading.ignored and reading.events == (own(**RUN),)


@pytest.mark.parametrize(
    "extra",
    [
        {"tables": {"orders": "failed"}},
        {"tables": {"failed": ["orders"]}},
        {"tables": [{"status": "failed"}]},
        {"tables": '[{"name": "orders", "status": "failed"}]'},
        {"tabels": [{"name": "orders", "status": "failed"}]},
    ],
)
def test_a_failure_that_fits_no_table_fails_the_run(extra):
    event = own(**extra)
    assert (event.status, event.other_failure) == ("failed", True)


def test_a_failed_table_is_kept_beside_an_entry_that_cannot_be_read():
    event = own(status="failed", tables=[{"name": "a", "status": "failed"}, 7])
    assert (tables_of(event), event.other_failure) == ([("a", "failed", True)], True)


@pytest.mark.parametrize(
    "extra",
    [{"partial": "True"}, {"partial": "two tables"}, {"is_partial": True}, {"partial": 0, "Partial": 1}],
)
def test_a_run_that_may_be_partial_is_never_taken_as_whole(extra):
    assert one({**DONE, **extra}).partial and not own(partial="false").partial
