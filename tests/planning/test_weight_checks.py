"""Weights that a plan refuses, and those that it keeps."""

import pytest

from orchestrator.core.plan.graph import Graph
from orchestrator.planning.loader import PlanError, load_plan
from orchestrator.planning.renaming import rename_entry
from tests.support.plan_files import model


def plan(keys, pool="{limit: 4}", other="{limit: 9}", top=""):
    targets = model("Big", 1, f"after: Load, {keys}") + model("Small", 2, "after: Load, pools: other")
    return f"pools:\n  f64: {pool}\n  other: {other}\ntargets:\n{targets}{top}"


def weights(text):
    return {node.name: node.weights for node in Graph(load_plan(text, env={}).plan).targets()}


def problem(text):
    with pytest.raises(PlanError) as error:
        load_plan(text, env={})
    assert len(error.value.problems) == 1
    return str(error.value)


@pytest.mark.parametrize(
    ("weight", "words"),
    [
        ("{f64: 5}", '5 can never fit: the pool "f64" allows at most 4'),
        ("{other: 2}", 'not in the pool "other"'),
        ("{f46: 2}", '"f46" is not in `pools`'),
        ("{f64: 0}", "greater than or equal to 1"),
        ("{f64: -2}", "greater than or equal to 1"),
        ("{f64: 1.5}", "whole number"),
        ("{f64: true}", "whole number"),
        ("{f64: }", "needs a value"),
        ("{f64: 2, F64: 3}", "twice"),
        ("3", "a whole number for each pool"),
    ],
)
def test_a_bad_weight_is_an_error_that_names_its_place(weight, words):
    said = problem(plan(f"pools: f64, weight: {weight}"))
    assert words in said and "line 5" in said and "Big" in said and "weight" in said


def test_a_weight_may_be_for_a_pool_that_an_input_brings_in_any_case():
    text = plan("weight: {F64: 4}", "{limit: 4, jobs: Old}", top="jobs: {Load: {aliases: Old}}")
    assert weights(text) == {"Big": {"f64": 4}, "Small": {}}


@pytest.mark.parametrize(
    ("windows", "fits"),
    [
        ('{"22:00-06:00": 6}', True),
        ('{"2027-01-29 22:00-06:00": 6}', True),
        ('{"sun 22:00-06:00": 6, "sun 20:00-24:00": 1}', True),
        ('{"22:00-06:00": 5}', False),
        ('{"sun 23:00-02:00": 6, "22:00-06:00": 1}', False),
    ],
)
def test_a_weight_must_fit_at_some_hour(windows, fits):
    text = plan("pools: f64, weight: {f64: 6}", f"{{limit: 4, limit_during: {windows}}}")
    if fits:
        assert weights(text)["Big"] == {"f64": 6}
    else:
        assert "6 can never fit" in problem(text)


def test_the_weights_must_fit_all_their_pools_at_one_hour():
    night, day = (f'{{limit: 1, limit_during: {{"{hours}": 4}}}}' for hours in ("20:00-08:00", "08:00-20:00"))
    text = plan("pools: [f64, other], weight: {f64: 2, other: 2}", night, day)
    assert "never have room for it at the same hour" in problem(text)


def test_a_default_weight_is_for_the_targets_in_its_pool():
    assert weights(plan("pools: f64", top="defaults: {weight: {f64: 3}}")) == {"Big": {"f64": 3}, "Small": {}}
    assert weights(plan("pools: f64, weight: {f64: 1}", top="defaults: {weight: {f64: 7}}"))["Big"] == {}
    assert "see `defaults`" in problem(plan("pools: f64", top="defaults: {weight: {f64: 7}}"))
    assert "line 7" in problem(plan("pools: f64", top="defaults: {weight: {f46: 2}}"))


def test_a_removed_pool_takes_its_weights_with_it():
    text = plan("pools: f64, weight: {f64: 3}", "{limit: 1, removed: true}")
    assert weights(text)["Big"] == {}


def test_renaming_a_pool_follows_its_weights():
    text = plan('pools: f64, weight: {"F64": 3}', top="defaults:\n  weight:\n    f64: 2\n    other: 2\n")
    renamed = rename_entry(text, "pools", "f64", "big, one")
    assert weights(renamed) == {"Big": {"big, one": 3}, "Small": {"other": 2}}


def test_a_weight_must_be_within_the_max_of_a_tuned_limit():
    tuned = "{limit: {min: 2, max: 8}}"
    assert weights(plan("pools: f64, weight: {f64: 8}", tuned))["Big"] == {"f64": 8}
    assert "allows at most 8" in problem(plan("pools: f64, weight: {f64: 9}", tuned))
