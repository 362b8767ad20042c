"""A slice of the seeded nights, and proof that the checker catches a break of each promise."""

import ast
import os
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from orchestrator.cli.main import main
from orchestrator.core import concerns, endings, inputs, readiness, starting
from orchestrator.engine import journal
from orchestrator.simulator.faults import checker
from orchestrator.simulator.faults.night import play
from orchestrator.simulator.faults.story import story
from orchestrator.storage.base import Expect

NIGHTS = 400 if os.environ.get("CI") else 80
SLICE = 20


@pytest.mark.parametrize("first", range(0, NIGHTS, SLICE))
def test_no_promise_is_broken(first):
    results = [play(seed) for seed in range(first, first + SLICE)]
    assert [f"refreshctl simulate --seed {one.seed}: {one.broken[0]}" for one in results if one.broken] == []
    assert all(
        sum(one.counts[what] for one in results) for what in ("starts", "crash", "lost_reply", "alerts")
    )


def test_verdicts_are_made_anew_when_an_alert_restarts_a_wait():
    assert play(108217).broken == []


def test_a_seed_replays_exactly():
    assert story(play(7).evidence) == story(play(7).evidence)


def test_the_command_tells_one_night_in_full():
    result = CliRunner().invoke(main, ["simulate", "--seed", "1"])
    assert result.exit_code == 0
    assert "claimed at step" in result.output


def start_while_an_input_runs(patch):
    patch.setattr(inputs.Inputs, "_running", lambda self, one: None)


def forget_the_places_in_use(patch):
    patch.setattr("orchestrator.core.admission.pools_held", lambda view, key, run: set())


def post_again_after_a_lost_reply(patch):
    patch.setattr(starting, "find", lambda run, look, known: None)


def never_spoil_a_refresh(patch):
    for module in (endings, readiness):
        patch.setattr(module, "spoiler", lambda *args: None)


def never_alert(patch):
    patch.setattr(concerns, "settle", lambda draft, outlook: outlook.unsettled.clear())


def commit_without_the_etag(patch):
    patch.setattr(journal.Journal, "_head_etag", lambda self: Expect.ANYTHING)


def call_a_failure_a_success(patch):
    end = endings.end
    succeeded = endings.RemoteStatus.SUCCEEDED
    patch.setattr(
        endings, "end", lambda draft, key, remote: end(draft, key, replace(remote, status=succeeded))
    )


def never_send_a_nudge_again(patch):
    patch.setattr("orchestrator.engine.timer.NUDGE_TICKS", timedelta(days=9) // timedelta(seconds=1))


@pytest.mark.parametrize(
    ("sabotage", "finding"),
    [
        (start_while_an_input_runs, "early"),
        (forget_the_places_in_use, "over a cap"),
        (post_again_after_a_lost_reply, "twice"),
        (commit_without_the_etag, "twice"),
        (never_spoil_a_refresh, "falsely fresh"),
        (call_a_failure_a_success, "falsely fresh"),
        (never_alert, "silently stuck"),
        (never_send_a_nudge_again, "silently stuck"),
    ],
)
def test_the_checker_catches_a_broken_engine(monkeypatch, sabotage, finding):
    sabotage(monkeypatch)
    assert any(line.startswith(finding) for seed in range(200) for line in play(seed).broken)


def test_the_checker_shares_no_code_with_the_engine():
    folder = Path(checker.__file__).parent
    for name in ("checker.py", "facts.py", "evidence.py", "from_log.py", "times.py"):
        nodes = ast.walk(ast.parse((folder / name).read_text(encoding="utf-8")))
        modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        ours = {module for module in modules if module.startswith("orchestrator")}
        assert ours
        assert all(module.startswith("orchestrator.simulator.") for module in ours)
