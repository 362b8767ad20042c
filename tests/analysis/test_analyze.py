import csv
import json
from pathlib import Path

import openpyxl
import pytest
from click.testing import CliRunner

from orchestrator.cli.main import main

EXAMPLE = Path(__file__).parents[2] / "examples" / "dataflow-history.csv"
ROWS = list(csv.reader(EXAMPLE.read_text().splitlines()))
PRO = dict.fromkeys(ROWS[0], "NA") | {
    "Requested on": "2026-03-17 04:00:00",
    "Dataflow name": "Staging",
    "Dataflow refresh status": "Completed",
    "Entity name": "Orders",
    "Refresh status": "Completed",
    "Start time": "2026-03-17 04:00:00",
    "Duration": "00:01:00",
}
PREMIUM = PRO | {"Partition name": "FullRefreshPolicyPartition", "Compute engine": "Folded"}


def run(path, *options):
    return CliRunner().invoke(main, ["analyze", str(path), *options])


def read(path):
    result = run(path, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.output)["refreshes"]


@pytest.fixture
def save(tmp_path):
    def save(*rows):
        with (tmp_path / "history.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([ROWS[0], *(row.values() for row in rows)])
        return tmp_path / "history.csv"

    return save


def test_the_example_is_ranked_and_advised():
    (refresh,) = read(EXAMPLE)
    assert refresh["seconds"] == 55 * 60
    assert [(entity["entity"], entity["seconds"]) for entity in refresh["entities"]] == [
        ("Order lines", 3160),
        ("Customers", 870),
        ("Web visits", 500),  # Its two partitions ran side by side.
        ("Sales by region", 140),
        ("Calendar", 12),
        ("Exchange rates", None),
    ]
    assert [step["seconds"] for step in refresh["partitions"]] == [3160, 870, 500, 190, 140, 12, None]
    assert [(advice["entity"], advice["rule"]) for advice in refresh["advice"]] == [
        ("Order lines", "engine_unused"),
        ("Order lines", "high_memory"),
        ("Order lines", "full_refresh"),
        ("Customers", "long_wait"),
        ("Web visits", "engine_cached_only"),
    ]


@pytest.mark.parametrize(
    ("row", "rules"),
    [
        (PRO | {"Duration": "01:29:59"}, []),
        (PRO | {"Duration": "01:30:00"}, ["pro_entity_timeout"]),
        (PRO | {"Duration": "02:00:01", "Refresh status": "Failed"}, ["failed", "pro_entity_timeout"]),
        (PRO | {"Duration": "04:00:00"}, []),
        (PRO | {"Refresh status": "FAILED."}, ["failed"]),
        (PREMIUM | {"Duration": "01:55:00"}, []),
        (PREMIUM | {"Duration": "00:08:00", "Wait time": "00:02:00"}, ["long_wait"]),
        (PREMIUM | {"Duration": "00:08:01", "Wait time": "00:02:00"}, []),
        (PREMIUM | {"Duration": "00:02:00", "Wait time": "00:01:59"}, []),
        (PREMIUM | {"Duration": "00:05:00", "Compute engine": "NA"}, ["engine_unused"]),
        (PREMIUM | {"Duration": "00:05:00", "Compute engine": "NA", "Wait time": "00:00:01"}, []),
        (PREMIUM | {"Duration": "00:05:00", "Compute engine": "cached"}, ["engine_cached_only"]),
        (PREMIUM | {"Duration": "00:50:00", "Compute engine": "Cached+folded"}, []),
        (PREMIUM | {"Duration": "00:10:00", "Compute engine": "NA"}, ["engine_unused", "full_refresh"]),
        (
            PREMIUM | {"Duration": "00:10:00", "Compute engine": "NA", "Rows processed": "9"},
            ["engine_unused"],
        ),
        (PREMIUM | {"Max commit (KB)": "1048576"}, ["high_memory"]),
        (PREMIUM | {"Max commit (KB)": "1048575"}, []),
    ],
)
def test_advice_is_given_only_past_its_threshold(save, row, rules):
    assert [advice["rule"] for advice in read(save(row))[0]["advice"]] == rules


def test_entities_in_a_row_can_bring_a_pro_dataflow_near_its_timeout(save):
    later = {"Entity name": "Returns", "Start time": "2026-03-17 05:20:00"}
    path = save(PRO | {"Duration": "01:20:00"}, PRO | later | {"Duration": "01:10:00"})
    assert "The refresh took 2h30m, 83% of the 3h that Pro allows." in run(path).output


@pytest.mark.parametrize(("first", "second"), [("03/04/2026", "04/04/2026"), ("4/3/2026", "4/4/2026")])
def test_ambiguous_dates_across_midnight_give_the_true_length_and_are_not_respelled(save, first, second):
    asked = PRO | {"Requested on": f"{first} 23:50"}
    path = save(asked | {"Start time": f"{first} 23:50"}, asked | {"Start time": f"{second} 00:10"})
    (refresh,) = read(path)
    assert (refresh["seconds"], refresh["requested_on"]) == (21 * 60, f"{first} 23:50")


def test_refreshes_pasted_together_stay_apart(save):
    next_day = {"Requested on": "2026-03-18 04:00:00", "Start time": "2026-03-18 04:00:00"}
    assert [refresh["seconds"] for refresh in read(save(PRO, PRO | next_day))] == [60, 60]


@pytest.mark.parametrize(
    "text", ["1,234,000", "1.234.000", "1 234 000", "1234000.0", "1,234E+06", "1,234,000.00"]
)
def test_counts_as_spreadsheets_write_them(save, text):
    assert read(save(PREMIUM | {"Rows processed": text}))[0]["entities"][0]["rows"] == 1_234_000


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        ({"Duration": "0:01:02.500"}, 62.5),
        ({"Duration": "1.00:00:01"}, 86401),
        ({"Duration": "", "End time": "2026-03-17 04:02:00"}, 120),
    ],
)
def test_durations(save, cells, seconds):
    assert read(save(PRO | cells))[0]["entities"][0]["seconds"] == seconds


def test_a_workbook_and_a_windows_file_read_like_the_download(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Refresh history"], [], *ROWS]:
        book.active.append([int(cell) if cell.isdecimal() else cell for cell in row])
    book.save(tmp_path / "history.xlsx")
    (tmp_path / "history.csv").write_text("\n".join(map(";".join, ROWS)), "utf-16", newline="\r\n")
    assert read(tmp_path / "history.xlsx") == read(tmp_path / "history.csv") == read(EXAMPLE)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"Duration": "52:40.1"}, "line 2, column \"Duration\": '52:40.1' has lost its hours"),
        ({"Wait time": "soon"}, "'soon' is not a duration"),
        ({"Rows processed": "many"}, "'many' is not a number"),
        ({"Entity name": ""}, "row of totals"),
        ({"Duration": "NA", "End time": "2026-03-17 03:00:00"}, "before the start"),
    ],
)
def test_a_bad_cell_is_named(save, cells, message):
    result = run(save(PRO | cells))
    assert result.exit_code == 1
    assert message in result.output


def test_a_file_without_rows_is_refused(save):
    assert "no rows" in run(save()).output


def test_names_stay_text_in_the_terminal(save):
    name = "[/b] :smile: [red]"
    output = run(save(PRO | {"Entity name": name, "Refresh status": "Failed", "Error": name})).output
    assert output.count(name) == 3


def test_a_history_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("orchestrator.tools.analysis.history.ROWS_MAX", 2)
    result = run(EXAMPLE)
    assert (result.exit_code != 0, "the limit of 2 rows" in result.output) == (True, True)
