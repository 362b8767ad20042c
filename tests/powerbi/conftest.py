import pytest

from orchestrator.tools.simulator.clock import VirtualClock
from orchestrator.tools.simulator.world import Simulator


@pytest.fixture
def sim():
    return Simulator(VirtualClock())
