import pytest
from click.testing import CliRunner

from orchestrator.cli.main import main
from orchestrator.tools.serve import Server
from tests.web.helpers import client_of, morning


@pytest.fixture
def world():
    return morning()


@pytest.fixture
def api(world):
    """As `serve` with no key. Every reply is checked against the OpenAPI document."""
    return client_of(world, local=True)


@pytest.fixture
def refreshctl(world):
    """The real commands, over HTTP, against a second instance on the world's storage and clock."""
    with Server(world.storage, world.env, world.clock, world.sim.transport()).start(workers=False) as server:

        def run(*arguments, fails=False, **options):
            env = {"ORCHESTRATOR_URL": server.url, "LOGNAME": "ana"}
            result = CliRunner().invoke(
                main, list(map(str, arguments)), env=env, catch_exceptions=False, **options
            )
            assert bool(result.exit_code) == fails, result.output
            world.app.pump.drain()
            return result.stderr if fails else result.stdout

        run.url = server.url
        yield run
