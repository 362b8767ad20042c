import pytest

from orchestrator.storage.azure import AzureStorage
from orchestrator.tools.simulator.world import Simulator
from tests.support.functions_host import ADMIN_KEY, Host, LocalWorker


@pytest.fixture
def sim():
    return Simulator()


@pytest.fixture
def host(azurite, sim, monkeypatch):
    with sim.serve() as server:
        settings = {
            **sim.env(server.url),
            "AzureWebJobsStorage": azurite,
            "ORCHESTRATOR_TICK_SECONDS": "0.02",
            "ORCHESTRATOR_ADMIN_KEY": ADMIN_KEY,
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        yield Host(LocalWorker(), AzureStorage.from_connection_string(azurite))
