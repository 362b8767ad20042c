from dataclasses import replace

from bench.contention import figures, measure
from bench.contention.company import generated


def test_a_small_company_is_played_both_ways_and_judged(monkeypatch):
    company = replace(generated(1000), saturates_at=2, later_by=[60] * 8)
    company = replace(company, models=[one for one in company.models if one.usual < 150][:8])
    monkeypatch.setattr(measure, "generated", lambda _: company)

    results = {"fixed-limits": measure.fixed([0]), "tuned-limit": measure.tuned([0])}

    (lasts,), (tuned,) = results["fixed-limits"]["last_report_seconds"], results["tuned-limit"]["sources"]
    assert lasts["2"] < lasts["8"]
    assert tuned["limits"][:2] == [2, 4]
    verdict = next(figures.rows())
    assert verdict.cells(results)[-1] == "met"
    tuned["last_report_seconds"] = 1.2 * min(lasts.values())
    assert verdict.cells(results)[-1] == "**missed**"
