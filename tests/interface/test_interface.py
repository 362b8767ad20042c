"""Nothing of release 0.1.0 is gone. `released.txt` holds what `offered` gave at commit ad537ba."""

import ast
import importlib.util
import pkgutil
import re
import sys
from pathlib import Path

import pytest

from orchestrator.core.draft import LoadNote
from orchestrator.core.history import Activity, RunRecord
from orchestrator.core.reasons import Reason
from orchestrator.core.state import SECTIONS
from orchestrator.diagnostics.hygiene.auditor import Answer
from orchestrator.engine.poison import PoisonMessage
from orchestrator.engine.store.journal import StoredPlan
from orchestrator.engine.store.rows import Head
from orchestrator.errors import UserError
from orchestrator.services.kinds import KINDS
from tests.interface.offered import offered

HERE = Path(__file__).parent
RELEASED = (HERE / "released.txt").read_text(encoding="utf-8").splitlines()
PAGE = (HERE.parents[1] / "docs/interface.md").read_text(encoding="utf-8")
CODES = [reason.code for reason in Reason.__subclasses__()]
STORED = {
    **SECTIONS,
    "head": Head,
    "run": RunRecord,
    "activity": Activity,
    "load": LoadNote,
    "poison": PoisonMessage,
    "audit": Answer,
    "plan": StoredPlan,
}


@pytest.fixture(scope="module")
def lines():
    names = [line.split()[1] for line in RELEASED if re.fullmatch(r"python [\w.]+", line)]
    return offered(CODES, STORED, names)


def test_nothing_that_was_released_is_gone(lines):
    assert [line for line in RELEASED if line not in lines] == []


def test_the_page_names_each_command_function_and_reason_code(lines):
    listed = re.findall(r"^(?:command refreshctl|function|reason_code) (\w[\w-]*)$", "\n".join(lines), re.M)
    assert listed
    assert [name for name in listed if f"`{name}`" not in PAGE] == []


def test_no_two_reasons_share_a_code():
    assert len(set(CODES)) == len(CODES)


def test_a_kind_written_for_the_release_runs_a_target(world, monkeypatch):
    spec = importlib.util.spec_from_file_location("orchestrator.services.own", HERE / "released_kind.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    monkeypatch.setitem(KINDS, "printer", "own:Printer")

    world.target("Labels", kind="printer", tray="A", after="load")
    world.succeeded("load", partitions=["2026Q1"]).after(minutes=10)

    assert module.STARTED == [("A", ["2026Q1"])]
    assert world.state("Labels") == "fresh"
    with pytest.raises(UserError, match="a printer needs an input"):
        world.target("Idle", kind="printer", tray="B", manual=True)


def test_the_outside_scripts_still_import(shared):
    scripts = sorted((shared / "cases/scripts").glob("*.py"))
    nodes = [node for script in scripts for node in ast.walk(ast.parse(script.read_bytes()))]
    ours = [
        one
        for one in nodes
        if isinstance(one, ast.ImportFrom) and one.module.startswith(("orchestrator", "tests"))
    ]
    assert ours
    for node in ours:
        for alias in node.names:
            assert pkgutil.resolve_name(f"{node.module}.{alias.name}")
