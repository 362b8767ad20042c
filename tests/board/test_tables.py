import pytest

from orchestrator.diagnostics.hygiene.auditor import Auditor
from orchestrator.web.app import create_app

ODD = "<b>returns</b>"


@pytest.fixture
def shop(world):
    after = {"name": "dbt", "tables": ["marts.sales", ODD]}
    reads = {"Orders": ["sales", ODD], "Targets": "v_targets", "Calendar": "always"}
    world.model("Margin", after=after, reads=reads)
    world.model("Refunds", after={"name": "dbt", "tables": ODD})
    return world.failed("dbt", tables=["wh.marts.sales", {"name": ODD, "status": "failed"}])


def rows(section):
    return [row.text for row in section.find("tbody").all("tr")]


def test_a_report_shows_its_tables_and_a_table_its_reports(shop, ana):
    page = ana.open("/target", name="Margin")
    tables = page.find(id="tables")
    assert [row.split()[0] for row in rows(tables)] == ["marts.sales", ODD, "v_targets"]
    assert [badge.text for badge in tables.all("span") if "badge" in badge.attrs["class"]] == [
        "Succeeded",
        "Failed",
        "Never",
    ]
    assert "also loads Calendar" in tables.text and "has ever reported v_targets" in page.text
    readers = ana.open("/table", job="dbt", name=ODD).find(id="readers")
    assert [link.text for link in readers.all("a")] == ["Margin", "Refunds"]
    assert rows(ana.open("/job", name="dbt").find(id="tables"))[0].startswith(ODD)
    ana.open("/table", 404, job="dbt", name="nothing")


def test_why_and_hygiene_warn_of_a_source_that_nobody_reports(shop):
    why = create_app(shop.app, local=True).test_client().get("/api/why?name=Margin").json
    assert (why["tables"][0]["name"], why["tables"][0]["feeds"]) == ("marts.sales", ["Orders"])
    (finding,) = [one for one in Auditor(shop.app).audit().findings if one.check == "tables"]
    assert why["warnings"] == [finding.message]
