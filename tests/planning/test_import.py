import csv
import re
from datetime import UTC, datetime, timedelta

import openpyxl
import pytest

from orchestrator.errors import UserError
from orchestrator.planning.loader import load_plan
from orchestrator.tools.table_import.importing import import_tables, parse_limits
from tests.support.plan_files import WORKSPACE, guid, write_tables


@pytest.fixture
def tables(tmp_path):
    return write_tables(tmp_path)


def append(path, line):
    with path.open("a", encoding="utf-8") as file:
        file.write(line + "\n")


def respell_dates(path, spelling):
    path.write_text(re.sub(r"(\d{4})-(\d\d)-(\d\d) ", spelling, path.read_text("utf-8")), "utf-8")


def test_the_plan_does_what_the_tables_did(tables):
    imported = import_tables(tables, limits={"[dwh] LOAD": 4}, timezone="Europe/Madrid")
    loaded = load_plan(imported.text, env={})
    sales, pack, legacy = loaded.plan.targets.values()
    assert list(loaded.plan.targets) == ["Ventas España", "Pack", "Legacy"]
    assert (sales.cadence, sales.cooldown, sales.priority) == ("daily", (timedelta(hours=4),), 2)
    assert sales.usual_duration == timedelta(minutes=6)
    assert [one.name for one in pack.after] == ["Ventas España", "[dwh] load"]
    assert [one.name for one in legacy.after] == ["[ODS] Host"]
    assert [(pool.limit, pool.jobs) for pool in loaded.plan.pools.values()] == [(4, ("[DWH] Load",))]
    assert (loaded.plan.timezone, loaded.warnings, sales.shadow) == ("Europe/Madrid", (), False)


def test_the_report_says_when_nothing_caps_the_refreshes(tables):
    assert any("no pool" in note and "--limit" in note for note in import_tables(tables).notes)
    assert not any("no pool" in note for note in import_tables(tables, limits={"[DWH] Load": 2}).notes)


def test_history_is_in_utc_and_holds_each_run_once(tables):
    history = import_tables(tables, timezone="Europe/Madrid").history
    assert len(history) == 14
    assert history[0].started_at == datetime(2025, 9, 11, 23, tzinfo=UTC)
    assert [run.message for run in history if run.status == "failed"] == ["No answer, gave up"]


def test_a_run_into_the_repeated_hour_keeps_its_length(tables):
    append(tables / "Executions.csv", "Autumn,2025-10-26 02:50,2025-10-26 02:10,OK,")
    run = import_tables(tables, timezone="Europe/Madrid").history[1]
    assert run.ended_at - run.started_at == timedelta(minutes=20)


def test_not_before_is_suggested_and_never_set(tables):
    imported = import_tables(tables)
    assert re.findall(r'# not_before: "(.*)"', imported.text) == ["06:00", "10:00"]
    assert {target.not_before for target in load_plan(imported.text, env={}).plan.targets.values()} == {None}


def test_no_suggestion_when_the_flow_once_started_promptly(tables):
    append(tables / "Executions.csv", "Ventas España,2026-03-12 03:01,2026-03-12 03:05,OK,")
    assert '"06:00"' not in import_tables(tables).text


def test_the_report_says_what_was_left_out_and_why(tables):
    append(tables / "Preceding Jobs.csv", "99,[DWH] Load\n1,[DWH] Lod\n3,Gone")
    append(tables / "Datasets.csv", f"Twin,{WORKSPACE},{guid(1)},1,5,\nAlone,{WORKSPACE},{guid(6)},1,6,")
    append(tables / "Executions.csv", "Pack,2026-03-14 10:00,NULL,NULL,\nPack,2026-03-01,2026-03-02,Hm,")
    imported = import_tables(tables)
    report = "\n".join(imported.notes)
    for words in (
        'Left out "Gone" (Datasets.csv, line 5): removed on 2025-06-30',
        "Preceding Jobs.csv, line 7: no dataset has the refresh id '99'",
        '"[DWH] Lod" was never seen to run. It is kept, so "Ventas España" will wait for it; did you mean',
        '"[ODS] Host" was last seen on 2025-09-12',
        '"Gone" is a removed model',
        'No model waits for the job "Archive"',
        'it is the same model as "Ventas España"',
        '"Alone" has no preceding job',
        "not ended: Executions.csv, line 16",
        "unknown result 'Hm': Executions.csv, line 17",
        "Times were read as UTC",
    ):
        assert words in report
    assert list(load_plan(imported.text, env={}).plan.targets) == ["Ventas España", "Pack", "Legacy", "Alone"]


def test_a_workbook_imports_like_the_folder(tables):
    expected = import_tables(tables)
    book = openpyxl.Workbook()
    for number, path in enumerate(sorted(tables.iterdir())):
        tab = book.create_sheet(f"Query{number}")
        for row in csv.reader(path.read_text("utf-8").splitlines()):
            tab.append([datetime.fromisoformat(cell) if cell.endswith(".000") else cell for cell in row])
    book.save(tables / "export.xlsx")
    imported = import_tables(tables / "export.xlsx")
    assert (imported.text, imported.history) == (expected.text, expected.history)


@pytest.mark.parametrize("spelling", [r"\3/\2/\1 ", r"\2/\3/\1 "])
def test_jobs_with_ambiguous_dates_are_settled_by_finding_them_in_executions(tables, spelling):
    expected = import_tables(tables).history
    for path in tables.iterdir():
        respell_dates(path, spelling)
    assert import_tables(tables).history == expected
    (tables / "Executions.csv").unlink()
    with pytest.raises(UserError, match=r"Jobs\.csv, line 2.*--date-order"):
        import_tables(tables)
    assert len(import_tables(tables, date_order="dmy").history) == 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (f"New,{WORKSPACE},1234,1,9,", "line 6, column \"dataset id\": '1234' is not a GUID"),
        (f"New,{WORKSPACE},{guid(9)},high,9,", "not a whole number"),
        (f"New,{WORKSPACE},{guid(9)},1,1.0,", "is also on line 2"),
        (f"PACK,{WORKSPACE},{guid(9)},1,9,", "is also on line 3"),
        (f"New,{WORKSPACE},{guid(9)},1,9,no", "leave it empty for a model in use"),
        (f",{WORKSPACE},{guid(9)},1,9,", "a name cannot be empty"),
    ],
)
def test_a_bad_dataset_stops_the_import(tables, row, message):
    append(tables / "Datasets.csv", row)
    with pytest.raises(UserError, match=message):
        import_tables(tables)


def test_bad_options_and_missing_tables(tables):
    assert parse_limits([" a=b = 4"]) == {"a=b": 4}
    with pytest.raises(UserError, match="above zero"):
        parse_limits(["Load=0"])
    with pytest.raises(UserError, match=r'did you mean "\[DWH\] Load"'):
        import_tables(tables, limits={"[DWH] Lod": 2})
    with pytest.raises(UserError, match="not a time zone"):
        import_tables(tables, timezone="Madrid")
    (tables / "Preceding Jobs.csv").unlink()
    with pytest.raises(UserError, match='no table "Preceding Jobs"'):
        import_tables(tables)


def test_the_outside_night(shared):
    imported = import_tables(shared / "night", limits={"[DWH] Final": 4, "[ODS] FINANCE": 2})
    loaded = load_plan(imported.text, env={})
    assert (len(loaded.plan.targets), len(imported.history), loaded.warnings) == (61, 477, ())
    assert "[PBI] Legacy ERP" in loaded.plan.targets
