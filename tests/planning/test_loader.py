from datetime import date, time, timedelta

import pytest

from orchestrator.core.plan.types import Plan
from orchestrator.errors import TooLargeError
from orchestrator.planning.loader import PlanError, load_plan, load_plan_file
from tests.support.plan_files import WORKSPACE, guid, model

PLAN = f"""\
# Ventas España 📈
timezone: Europe/Madrid
day_starts: 22:30
defaults: {{cooldown: [15m, 4h], attempts: 2}}
jobs:
  "[DWH] Final": {{days: mon-fri, expected_by: 04:30}}
  no:
pools:
  dwh: {{limit: 4, jobs: ["[DWH] Final"]}}
targets:
  2024:
    workspace: {WORKSPACE}
    id: {guid(1)}
    after: ["[DWH] Final", no, 007, 1.10]
    attempts: 5
    parameters: {{year: 2024, code: "2024", zip: 08001, at: 23:00, country: NO, full: true}}
"""


def load(text, **env):
    return load_plan(text, env=env)


def problems(text, **env):
    with pytest.raises(PlanError) as raised:
        load(text, **env)
    return [problem.describe("p").removeprefix("p, line ") for problem in raised.value.problems]


@pytest.mark.parametrize("top", ["defaults: {tags: [%s]}", "holidays: [%s]"])
def test_what_every_entry_inherits_counts_towards_the_limit(top, monkeypatch):
    monkeypatch.setattr("orchestrator.planning.document.EXPANDED_SIZE_MAX", 50_000)
    top %= ",".join(f"{year}-01-01" for year in range(2000, 2100))
    each = "\ntargets:\n  T{{item}}: {workspace: W, name: 'M{{item}}', after: 'j{{item}}', for_each: %s}"
    assert len(load(top + each % list(range(5))).plan.targets) == 5
    with pytest.raises(TooLargeError, match="count once for each entry"):
        load(top + each % list(range(50)))


def test_values_mean_what_was_written_whatever_yaml_1_1_says():
    plan = load(PLAN).plan
    target = plan.targets["2024"]
    assert (plan.day_starts, list(plan.jobs)) == (time(22, 30), ["[DWH] Final", "no"])
    assert [one.name for one in target.after] == ["[DWH] Final", "no", "007", "1.10"]
    assert target.parameters == {
        "year": 2024,
        "code": "2024",
        "zip": "08001",
        "at": "23:00",
        "country": "NO",
        "full": True,
    }
    assert (target.attempts, target.cooldown[1]) == (5, timedelta(hours=4))
    assert target.address.kind == "semantic_model"
    assert Plan.model_validate_json(plan.model_dump_json()) == plan


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_plan_saved_on_windows(encoding):
    assert load(PLAN.replace("\n", "\r\n").encode(encoding)) == load(PLAN)


def test_a_plan_that_is_not_unicode_says_how_it_was_read():
    text = PLAN.encode("ascii", "ignore").decode() + "# Almacén\n"
    assert load(text.encode()).warnings == load(text.encode("utf-32-be")).warnings == load(text).warnings
    line = text.count("\n")
    assert load(text.encode("cp1252")).text == text
    for data, at in ((text.encode("cp1252"), line), (text.encode() + b"# caf\xe9\n", line + 1)):
        assert any(f"(read as cp1252), line {at}: not UTF-8" in warning for warning in load(data).warnings)
    with pytest.raises(PlanError, match=r'\(read as cp1252\), line 1: "AlmacÃ©n": unknown key'):
        load("Almacén: 1\n".encode() + b"# caf\xe9\n")


def test_the_revision_line_is_read_and_not_stored():
    loaded = load("# revision: 7\n" + PLAN)
    assert (loaded.revision, loaded.text) == (7, PLAN)


def test_every_problem_comes_with_its_line_and_key():
    text = PLAN.replace("timezone", "timezon").replace("limit: 4", "limit: four")
    text = text.replace("attempts: 5", "atempts: 5\n    deadline: 7am") + model(
        "B", 2, "after: x, pools: dhw"
    )
    assert problems(text) == [
        '2: timezon: unknown key; did you mean "timezone"?',
        "9: pools.dwh.limit: takes a whole number, not 'four'",
        '15: targets."2024".atempts: unknown key; did you mean "attempts"?',
        '16: targets."2024".deadline: \'7am\' is not a time of day; write it as "04:30"',
        '18: targets.B.pools: "dhw" is not in `pools`',
    ]


@pytest.mark.parametrize(
    ("targets", "problem"),
    [
        (model("A", 1, "after: [[DWH] Final]"), "2: not valid YAML: put a name with brackets in quotes"),
        (model("A", 1, "after: [[DWH]]"), "2: targets.A.after[0]: takes keys with values; put a name"),
        (model("A", 1, "after: \u201cLoad\u201d"), "curly quotes"),
        (model("A", 1, "after: ${JOB}"), "in quotes"),
        ("\tA: {}\n", "2: not valid YAML: YAML takes spaces"),
        ("\xa0\xa0A: {}\n", "2: the invisible character"),
        ("  A: \x00\n", "2: the invisible character"),
        ("  A: !!python/object:os.system {}\n", "no YAML tags"),
        ("  A: &a [*a]\n", "no anchor &a"),
        ("  - A\n", "1: targets: takes keys with values"),
        ("---\njobs: {}\n", "second YAML document"),
        (model("A", 1) + model("A", 2), "3: A: repeats the key on line 2"),
        (model("A", 1) + model('" a"', 2), "the same name as on line 2"),
        (model("A", 1) + model("B", 1, "after: X, parameters: {a: 1}"), 'is the same model as "A" (line 2)'),
        (model("A", 1, "priority: 1"), "needs `after`"),
        (model("A", 1, "after: "), "targets.A.after: needs a value"),
        (model("A", 1, "after: X, kind: data_flow"), 'did you mean "dataflow"?'),
        (
            model("A", 1, "after: [{name: X, maxage: 1d}]"),
            'after[0].maxage: unknown key; did you mean "max_age"',
        ),
        (model("A", 1, "after: X, parameters: {a: [1]}"), "targets.A.parameters.a: takes text"),
        (model("A", 1, "after: X, cooldown: soon"), "targets.A.cooldown: 'soon' is not a duration"),
        (model("A", 1, "after: X, exclusive_with: B"), '"B" is not in `targets`'),
        (model("A", 1) + "jobs: {Load: {waits_for: B}}", 'jobs.Load.waits_for: "B" is not in `targets`'),
        (model("A", 1) + "jobs: {Load: {waits_for: A}}", 'cycle: "A" waits for "Load" waits for "A"'),
        (model("A", 1) + "jobs: {a: {}}", "3: jobs.a: is also a target (line 2)"),
        (model("A", 1) + model("B", 2) + "defaults: {pools: x}", '4: defaults.pools: "x" is not in'),
        (model("A", 1) + "alerts: {digest: noon}", "3: alerts.digest: 'noon' is not a time"),
        (model("A", 1, "after: a"), 'a cycle: "A" waits for "A"'),
        (
            model("A", 1, "after: B") + model("B", 2, "after: C") + model("C", 3, "after: {any_of: [A, X]}"),
            '2: targets.A.after: a cycle: "A" waits for "B" waits for "C" waits for "A"',
        ),
        (model("A", 1, "removed: true") + model("B", 2, "after: A"), '"A" is removed, so this would wait'),
        (model("A", 1, 'after: "${JOB}"'), "2: ${JOB} has no value"),
        (model("A", 1, 'after: "${JOB"'), "write a variable as"),
        (model('"${A}"', 1), "in values only"),
        (model("A", 1, "after: X, for_each: [1]"), "the name needs {{item}}"),
        (model('"A {{item}}"', 1), "there is no `for_each`"),
        (model('"A {{item.yaer}}"', 1, "after: X, for_each: [{year: 1}]"), 'has no column "yaer"'),
        (model('"A {{item}}"', 1, "after: X, for_each: years.csv"), "only beside a plan file"),
    ],
)
def test_one_mistake_is_one_problem(targets, problem):
    (found,) = problems("targets:\n" + targets)
    assert problem in found


@pytest.mark.parametrize("text", ["", "# nothing\n", "just words", "- a\n"])
def test_what_is_no_plan_is_refused(text):
    assert "needs at least `targets:`" in problems(text)[0]


@pytest.mark.parametrize(
    "text",
    [
        "#" * 9_000_000,
        "x-a: " + "[" * 5000,
        "x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)),
        "x-0: &a0 x\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
        f'jobs: {{"J{{{{item}}}}": {{for_each: {list(range(99))}, removed: true, x: {"x" * 200_000}}}}}',
    ],
    ids=["size", "nesting", "nesting by aliases", "aliases", "for_each"],
)
def test_a_plan_past_a_limit_is_refused(text):
    with pytest.raises(TooLargeError, match="limit"):
        load(text)


@pytest.mark.parametrize(
    "value", ["x\nshadow: true", "a, b]", "# 📈", "${OTHER}", "$${", "null", "\x85\"'\\"]
)
def test_a_variable_is_a_value_and_never_yaml(value):
    text = (
        PLAN
        + "    description: &d ${TEXT}  # why\n    priority: ${RANK:-7}\n    owners: >-\n      ${WHO}\n\n"
    )
    loaded = load(text + "x-copy: *d\n", TEXT=value, WHO="bi")
    target = loaded.plan.targets["2024"]
    assert (target.description, target.priority, target.owners, target.shadow) == (value, 7, ("bi",), False)
    assert loaded.text.startswith(PLAN) and "  # why\n" in loaded.text
    assert load(loaded.text) == loaded


@pytest.mark.parametrize("name", ["ORCHESTRATOR_SECRET_URL", "orchestrator_admin_key", "AZURE_CLIENT_SECRET"])
def test_a_secret_is_never_copied_into_the_plan(name):
    (found,) = problems(PLAN + f"    description: ${{{name}}}\n", **{name: "hunter2"})
    assert "would store a secret" in found and "hunter2" not in found


@pytest.mark.parametrize(
    "items",
    [
        f'[{{region: "Añ: 1", year: 2024, model id: {guid(1)}}}, '
        f"{{region: Sur, year: 2025, model id: {guid(2)}}}]",
        "r.csv",
    ],
)
def test_for_each_expands_a_list_or_a_table_and_the_text_stands_alone(tmp_path, items):
    (tmp_path / "r.csv").write_text(
        f"Region;Year;Model_ID\nAñ: 1;2024;{guid(1)}\nSur;2025;{guid(2)}", "cp1252"
    )
    (tmp_path / "plan.yaml").write_text(
        f"""targets:
  "Sales {{{{item.region}}}}":
    for_each: {items}  # kept
    workspace: {WORKSPACE}
    id: "{{{{ item.model id }}}}"
    after: Load {{{{item.year}}}}
    parameters: {{year: "{{{{item.year}}}}", day: "{{{{day}}}}"}}
""",
        "utf-8",
    )
    loaded = load_plan_file(tmp_path / "plan.yaml", {})
    assert list(loaded.plan.targets) == ["Sales Añ: 1", "Sales Sur"]
    south = loaded.plan.targets["Sales Sur"]
    assert (south.after[0].name, south.parameters) == ("Load 2025", {"year": 2025, "day": "{{day}}"})
    assert "# kept" in loaded.text and load(loaded.text) == loaded


def test_a_blank_description_or_tags_is_no_mistake():
    assert load(PLAN + "    description:\n    tags:\n").plan == load(PLAN).plan


def test_a_backup_keeps_clear_of_its_model_whatever_else_it_names():
    keys = "kind: devops_pipeline, organization: o, project: p, pipeline: 7, after: A"
    text = f"targets:\n  Copy: {{{keys}, backup_of: A, exclusive_with: B}}\n" + model("A", 1) + model("B", 2)
    assert load(text).plan.targets["Copy"].exclusive_with == ("A", "B")
    assert "only on request" in problems(text.replace("backup_of", "restore_of"))[0]


def test_one_pipeline_may_be_listed_twice_only_with_other_parameters():
    keys = "kind: devops_pipeline, organization: o, project: p, pipeline: 7, manual: true"
    text = f"targets:\n  A: {{{keys}, parameters: {{n: 1}}}}\n  B: {{{keys}, parameters: {{n: 2}}}}\n"
    assert len(load(text).plan.targets) == 2
    assert "with the same parameters" in problems(text.replace("n: 2", "n: 1"))[0]


def test_a_job_can_be_watched_in_a_service_that_has_history():
    text = "targets:\n" + model("A", 1) + "jobs:\n  Load:\n    watch: "
    job = load(text + f"{{kind: dataflow, workspace: {WORKSPACE}, id: {guid(2)}}}").plan.jobs["Load"]
    assert (job.watch.kind, job.watch.spec["id"]) == ("dataflow", guid(2))
    assert "no history to watch" in problems(text + "{kind: webhook, url: 'https://example.com'}")[0]


def test_anchors_and_merges():
    text = f"x-base: &base {{workspace: {WORKSPACE}, after: Load, priority: 1}}\ntargets:\n"
    plan = load(text + f"  A: {{priority: 2, <<: *base, id: {guid(1)}}}\n").plan
    assert (plan.targets["A"].priority, plan.targets["A"].after[0].name) == (2, "Load")


def test_shadow_and_holidays_reach_everything():
    top = "shadow: true\nholidays: 2026-12-25\njobs: {Listed: {holidays: [2026-01-06]}}\ntargets:\n"
    loaded = load(top + model("A", 1, "after: [Listed, Load]") + model("B", 2, "after: A, shadow: false"))
    assert [target.shadow for target in loaded.plan.targets.values()] == [True, True]
    assert {name: tuple(sorted(job.holidays.dates)) for name, job in loaded.plan.jobs.items()} == {
        "Listed": (date(2026, 1, 6), date(2026, 12, 25)),
        "Load": (date(2026, 12, 25),),
    }
    assert "move that into `defaults`" in loaded.warnings[0]


def test_what_is_removed_leaves_the_plan_and_the_lists_that_name_it():
    text = "pools: {p: {limit: 1, removed: yes}}\ntargets:\n" + model("Old", 1, "removed: true")
    loaded = load(text + model("New", 1, "after: X, pools: p, exclusive_with: Old, removed: false"))
    (target,) = loaded.plan.targets.values()
    assert (loaded.plan.pools, target.pools, target.exclusive_with, len(loaded.warnings)) == ({}, (), (), 2)


def test_near_misses_are_pointed_out_and_honest_neighbours_are_not():
    inputs = '"[DWH] Fnal", "[ODS] CRM", "[ODS] HR", Load 1, Load 2, Stock lod'
    text = (
        'jobs: {"[DWH] Final":, "[ODS] CRM":, Load 1:}\npools: {p: {limit: 1, jobs: Stock loads}}\ntargets:\n'
    )
    text += model("A", 1, f"after: [{inputs}]") + model("B", 2, "after: Stock load")
    warnings = load(
        text.replace(":,", ": {},").replace(":}", ": {}}") + model("C", 3, "after: Stock load")
    ).warnings
    assert [warning.split(": ", 2)[2].partition(";")[0] for warning in warnings] == [
        'no target waits for "Stock loads"',
        '"[DWH] Fnal" is close to "[DWH] Final"',
        '"Stock lod" is close to "Stock load"',
        '"Stock load" is close to "Stock loads"',
        '"Stock load" is close to "Stock loads"',
    ]


@pytest.mark.parametrize("spoiled", [WORKSPACE[1:], WORKSPACE[:-1] + "O", WORKSPACE.replace("-", "")])
def test_a_guid_that_was_copied_badly_is_pointed_out(spoiled):
    text = "targets:\n  Sales:\n    workspace: {}\n    id: sales-by-region-and-month\n    manual: true"
    (warning,) = load(text.format(spoiled)).warnings
    assert "line 3: targets.Sales.workspace" in warning and "not a whole GUID" in warning
    assert not load(text.format(WORKSPACE)).warnings
