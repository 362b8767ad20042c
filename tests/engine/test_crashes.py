"""Killed before and after every call of a run's life, a new process carries on and repeats nothing."""

from contextlib import closing, suppress
from datetime import timedelta

from orchestrator.storage.azure import AzureStorage
from orchestrator.storage.sqlite import SqliteStorage
from orchestrator.tools.simulator.clock import VirtualClock
from tests.support.faults import Killed, Mortal
from tests.support.world import MONDAY, World


def live(world, dies_at=None):
    """One load and its refresh, then recovery. Returns the steps of the process that was to die."""
    mortal, sent, before = Mortal(world, dies_at), False, len(world.posts)
    survivor, world.app = world.app, mortal.app
    load = {"run_id": str(before), "ended_at": world.clock()}
    with suppress(Killed):
        world.send("dwh", "succeeded", **load)
        sent = True
        world.app.pump.drain()
        world.clock.advance(timedelta(minutes=2))
        world.tick()
    mortal.give_back()
    where = f"killed at step {dies_at}, {mortal.steps[-1]}"
    world.app = survivor
    world.restart()
    if not sent:  # The sender had no answer, so it sends again.
        world.send("dwh", "succeeded", **load)
    world.app.pump.drain()
    for _ in range(6):
        if world.state("Sales") == "fresh":
            break
        world.clock.advance(timedelta(minutes=4))
        world.tick()
    view = world.view("Sales")
    assert (view.state, view.data_as_of) == ("fresh", load["ended_at"]), where
    assert len(world.posts) == before + 1, where
    world.clock.advance(timedelta(minutes=3))
    return mortal.steps


def kill_everywhere(storage, stride=1):
    world = World(storage=storage, dedicated=True, ORCHESTRATOR_LOOK_TICKS="0")
    world.apply(day_starts="00:00").model("Sales", minutes=1, after="dwh")
    live(world)
    steps = live(world)
    assert {"after POST", "after commit", "after send", "after receive", "after delete"} <= set(steps)
    for place in sorted({*range(0, len(steps), stride), len(steps) - 1}):
        assert live(world, place)[place] == steps[place]
    refreshes = len(world.sim.log)
    assert len(list(world.app.history.all_runs("dwh"))) == refreshes
    assert [run.status for run in world.app.history.all_runs("Sales")] == ["succeeded"] * refreshes
    assert (world.alerts, world.app.poison.list()) == ([], [])


def test_on_sqlite(tmp_path):
    with closing(SqliteStorage(tmp_path, VirtualClock(MONDAY))) as storage:
        kill_everywhere(storage)


def test_on_azurite(azurite):
    with closing(AzureStorage.from_connection_string(azurite)) as storage:
        # To die after one call leaves the same rows and messages as to die before the next.
        kill_everywhere(storage, stride=2)
