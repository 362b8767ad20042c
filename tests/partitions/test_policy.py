from datetime import date, timedelta
from itertools import pairwise
from random import Random

import pytest

from orchestrator.services.powerbi.partitions.policy import Grain, Period, Policy, period_named


def names(today, archive, refresh, **more):
    layout = Policy(archive=archive, refresh=refresh, **more).layout(date.fromisoformat(today))
    years = (
        Period(date(year, 1, 1), Grain.YEAR) for year in range(layout.start.year - 1, layout.end.year + 2)
    )
    return [partition.name for year in years for partition in layout.covering(year)]


def test_the_example_in_microsofts_documentation():
    assert names("2021-02-02", "3 years", "1 day") == [
        *("2018", "2019", "2020"),
        *("2021Q101", "2021Q10201", "2021Q10202"),
    ]


@pytest.mark.parametrize(
    ("today", "newest"),
    [
        ("2021-04-01", ["2020", "2021Q1", "2021Q20401"]),
        ("2021-06-01", ["2021Q1", "2021Q204", "2021Q205", "2021Q20601"]),
        ("2022-01-01", ["2020", "2021", "2022Q10101"]),
    ],
)
def test_closed_periods_merge(today, newest):
    assert names(today, "3 years", "1 day")[-len(newest) :] == newest


def test_the_oldest_year_expires_on_new_years_day():
    assert names("2021-12-31", "3 years", "1 day")[0] == "2018"
    assert names("2022-01-01", "3 years", "1 day")[0] == "2019"


def test_a_month_stays_in_days_while_one_of_them_is_in_the_refresh_window():
    assert "2021Q10101" in names("2021-02-02", "1 year", "3 days")
    assert "2021Q101" in names("2021-02-03", "1 year", "3 days")


def test_an_archive_in_months_never_merges_into_quarters():
    assert names("2021-05-10", "4 months", "1 month") == [
        *("2021Q101", "2021Q102", "2021Q103", "2021Q204", "2021Q205")
    ]


def test_complete_periods_leave_today_out():
    assert names("2021-02-02", "3 years", "1 day", complete_periods=True)[-1] == "2021Q10201"


def test_a_policy_that_is_no_longer_applied_keeps_its_partitions():
    assert names("2026-03-02", "2 years", "1 year", applied_on="2021-06-01") == ["2019", "2020", "2021"]


def test_partitions_tile_the_archive_and_their_names_read_back():
    random = Random(5)
    for _ in range(150):
        fine, coarse = sorted(random.choices(list(Grain), k=2))
        refresh, archive = f"{random.randint(1, 9)} {fine.name}", f"{random.randint(9, 30)} {coarse.name}"
        today = date(2023, 1, 1) + timedelta(random.randrange(800))
        periods = [period_named(name) for name in names(str(today), archive, refresh)]
        assert all(first.end == second.start for first, second in pairwise(periods))
        assert periods[-1] == Period.around(today, fine)


@pytest.mark.parametrize("name", ["2021Q5", "2021Q0", "2021Q104", "2021Q10230", "2021-13", "21", "0000", "x"])
def test_names_of_no_period(name):
    assert period_named(name) is None


@pytest.mark.parametrize(
    ("archive", "refresh", "said"),
    [
        ("5 weeks", "1 day", "not a number of days"),
        ("0 years", "1 day", "not a number of days"),
        ("9999 years", "1 day", "longer than 120 years"),
        ("24 months", "1 year", "must fit inside"),
        ("1 year", "400 days", "must fit inside"),
    ],
)
def test_bad_policies(archive, refresh, said):
    with pytest.raises(ValueError, match=said):
        Policy(archive=archive, refresh=refresh)
