import gzip
import json
from base64 import b64encode

import pytest

from orchestrator.errors import UserError
from orchestrator.intake.dialects.dbt_command import options_of, selection_of
from orchestrator.intake.reading import read_message, to_messages
from orchestrator.storage.limits import MESSAGE_BYTES_MAX
from tests.intake.helpers import DONE, NOW, one, read
from tests.support.run_results import large_project, node, results


def event(*nodes, **args):
    return one(results(*nodes, **args), job="dbt")


def tables(found):
    return {table.name.replace('"', ""): table.status for table in found.tables}


def test_every_relation_is_named_whatever_its_status_and_nothing_else_is():
    found = event(
        node("seed.countries"),
        node("snapshot.prices"),
        node("model.returns", "error"),
        node("model.margin", "skipped"),
        node("model.ephemeral", "skipped", relation_name=None),
        node("test.stored", "pass", relation_name='"wh"."audit"."stored"'),
        node("exposure.board", "no-op"),
        node("operation.hook"),
        {"unique_id": "model.shop.old.v2", "status": "success"},
    )
    assert tables(found) == {
        "countries": "succeeded",
        "wh.marts.prices": "succeeded",
        "wh.marts.returns": "failed",
        "wh.marts.margin": "skipped",
        "old_v2": "succeeded",
    }
    assert (found.status, found.selection) == ("failed", "")
    assert not (found.other_failure or found.partial or found.retry)


@pytest.mark.parametrize(
    "other",
    [node("test.t", "fail"), node("operation.h", "error"), node("model.e", "error", relation_name=None)],
)
def test_a_failure_that_is_no_table_is_marked(other):
    found = event(node("model.sales"), other)
    assert (found.status, found.other_failure, len(found.tables)) == ("failed", True, 1)


def test_a_name_that_cannot_be_one_is_refused_with_its_place():
    with pytest.raises(UserError, match=r"results\[0\].relation_name"):
        event(node("model.a", relation_name="x" * 401))


@pytest.mark.parametrize(
    ("typed", "retry"),
    [
        ("dbt retry", True),
        ("dbt --no-use-colors --log-path build retry --threads 2", True),
        ("dbt build --select retry", False),
        ("dbt --log-path retry build", False),
        ("dbt tasks run warehouse build", False),  # dbt was called from Python, inside Airflow.
    ],
)
def test_a_retry_is_told_by_its_command_line(typed, retry):
    found = event(node("model.a"), typed=typed)
    assert (found.retry, found.partial, found.selection) == (retry, retry, "")


def test_a_retry_of_tests_alone_succeeds_with_no_tables():
    found = event(node("test.t", "pass"), typed="dbt retry")
    assert (found.status, found.tables) == ("succeeded", ())
    assert event(typed="dbt retry").status == event(node("test.t", "pass")).status == "skipped"


def test_runs_that_load_nothing():
    assert (
        event(node("exposure.a", "no-op"), node("model.b", "no-op"), node("function.f")).status == "skipped"
    )
    assert not event(node("model.a", "reused")).tables[0].changed
    sampled = read(results(node("model.a"), sample={"start": "2026-03-01", "end": "2026-03-02"}), job="dbt")
    assert not sampled.events and "--sample" in sampled.ignored[0]


SELECTIONS = [
    ("build --defer --state prod", {"state": "prod"}),
    ("run", {"which": "run"}),
    ("seed", {"which": "seed"}),
    ("build -s b -s a --threads 4", {"select": ["a", "b"]}),
    ("build --exclude a b", {"exclude": ["a", "b"]}),
    ("run --models=a", {"which": "run", "select": ["a"]}),
    ("build --selector nightly", {"selector": "nightly"}),
    ("build --resource-type model", {"resource_types": ["model"]}),
    ("build --exclude-resource-type model", {"exclude_resource_types": ["model"]}),
    ("build -s state:modified --state ./prod/", {"select": ["state:modified"], "state": "prod"}),
    ("build -s state:modified --state test", {"select": ["state:modified"], "state": "test"}),
]


def test_selections_differ_and_the_command_line_gives_the_same_as_the_file():
    from_files = [event(node("model.a"), **args).selection for _, args in SELECTIONS]
    typed = [line.split() for line, _ in SELECTIONS]
    assert [selection_of(words[0], options_of(words, {})) for words in typed] == from_files
    assert from_files[0] == "" and len(set(from_files)) == len(SELECTIONS)
    assert not event(node("model.a"), select=["a"]).partial


def test_5000_models_travel_as_parts_of_one_run():
    payload = large_project(failing={2500})
    pieces = read(payload, job="dbt").events
    messages = to_messages(pieces)
    assert max(map(len, messages)) <= MESSAGE_BYTES_MAX
    assert (
        sum((read_message(text, message_id="m", inserted_at=NOW).events for text in messages), ()) == pieces
    )
    assert [t.name for piece in pieces for t in piece.tables] == [
        r["relation_name"] for r in payload["results"]
    ]
    assert {(piece.run_id, piece.parts, piece.selection) for piece in pieces} == {("i-1", len(pieces), "")}
    assert len({piece.id for piece in pieces}) == len({piece.part for piece in pieces}) == len(pieces)
    [failed] = [piece for piece in pieces if piece.status != "succeeded"]
    assert tables(failed)["wh.marts.fct_orders_by_region_2500"] == "failed"


def test_a_zipped_file_on_the_queue_is_split_alike():
    payload = large_project(2000)
    payload["metadata"]["env"] = {"ORCHESTRATOR_JOB": "dbt"}
    message = b64encode(gzip.compress(json.dumps(payload).encode()))
    assert len(message) <= MESSAGE_BYTES_MAX
    pieces = read_message(message, message_id="m", inserted_at=NOW).events
    assert len(pieces) > 1 and pieces == read(payload).events


MANY = [f"marts.table_{number}" for number in range(5000)]


def test_a_split_loses_neither_a_failure_that_names_no_table_nor_the_changes():
    payload = large_project()
    payload["results"].append(node("test.t", "fail"))
    first, *rest = read(payload, job="dbt").events
    assert (first.status, first.other_failure) == ("failed", True)
    assert {(piece.status, piece.other_failure) for piece in rest} == {("succeeded", False)}

    first, *rest = read({**DONE, "status": "failed", "tables": MANY, "files": ["a.csv"]}).events
    assert (first.status, first.changes.files[0].path) == ("failed", "a.csv")
    assert first.run_id and {(piece.run_id, piece.changes) for piece in rest} == {(first.run_id, None)}


def test_a_start_is_split_without_parts_and_a_part_is_not_split():
    pieces = read({**DONE, "status": "started", "run_id": "1", "tables": MANY}).events
    assert len(pieces) > 1 and {(piece.status, piece.parts) for piece in pieces} == {("started", None)}
    (part,) = read({**DONE, "part": "a", "tables": [*MANY, {"name": "x", "status": "failed"}]}).events
    assert (part.part, part.tables, part.status) == ("a", None, "failed")


def test_files_of_real_runs(shared):
    failed, other = (
        one((shared / "cases/inputs" / f"dbt-{name}.json").read_bytes(), job="dbt")
        for name in ("one-model-failed", "select-one-other")
    )
    broken = {name.split(".")[-1] for name, status in tables(failed).items() if status != "succeeded"}
    assert broken == {"fct_returns", "fct_margin"}
    assert failed.selection == "" and other.selection and len(other.tables) == 1
