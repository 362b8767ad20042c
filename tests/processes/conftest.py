from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.tools.simulator.world import Simulator


class MovableClock:
    """Real time, as the processes have it, until a test moves it on."""

    ahead = timedelta()

    def __call__(self):
        return datetime.now(UTC) + self.ahead


@pytest.fixture
def sim():
    """`sim.settings` points a process at it, and `sim.target(...)` adds a model and gives its plan entry."""
    sim = Simulator(MovableClock())
    workspace = sim.powerbi.add_workspace("Reports", dedicated=True)

    def target(name, seconds, **keys):
        return {**sim.powerbi.add_model(name, workspace, duration=timedelta(seconds=seconds)).keys, **keys}

    with sim.serve() as server:
        sim.settings, sim.target = sim.env(server.url), target
        yield sim
