"""A step that does not fit in a commit is taken back whole, and taken again in the next commit."""

import pytest

from orchestrator.core.draft import Draft, DraftFullError
from orchestrator.core.plan.graph import Graph
from orchestrator.core.plan.types import Plan
from orchestrator.core.state import State


def test_a_step_that_overfills_the_draft_leaves_no_trace(world):
    draft = Draft(Graph(Plan()), State(), world.clock(), rows_max=2)
    with draft.step():
        draft.put("notices", "kept", "first")
    with pytest.raises(DraftFullError), draft.step():
        draft.put("notices", "kept", "second")
        draft.put("notices", "other", "second")
        draft.log("pause", "Sales")
        draft.event_ids.add("event")
    assert (draft.state.notices, draft.rows) == ({"kept": "first"}, 1)
    draft.discard()
    assert draft.state.notices == {}


def test_steps_of_any_size_fill_each_commit_and_are_stored_once(world):
    world.model("Sales", after="dwh")
    ledger = world.app.ledger
    ledger.transact(lambda draft: None)

    def step(draft, size):
        draft.put("notices", "sizes", f"{draft.state.notices.get('sizes', '')}{size} ")
        for number in range(size):
            draft.log("note", f"{size}.{number}")
        return size

    before = ledger.sequence
    assert ledger.transact_each([60, 37, 1, 90, 40], step) == [60, 37, 1, 90, 40]
    assert ledger.sequence == before + 3
    assert ledger.cache.state.notices["sizes"] == "60 37 1 90 40 "
