import random
from datetime import timedelta

import pytest

from orchestrator.tools.simulator.source import Source
from tests.support.world import World


class Company(World):
    """Twelve models of 2 to 4 minutes in the pool dwh, whose source slows under load."""

    def __init__(self, limit, saturates_at=4):
        super().__init__(dedicated=True, ORCHESTRATOR_LOOK_TICKS="0")
        self.source, self.chance = Source(saturates_at), random.Random(1)
        self.minutes = {f"Model {number:02}": 2 + number / 6 for number in range(12)}
        self.plan["pools"]["dwh"] = {"limit": limit, "jobs": "Load"}
        for name in self.minutes:
            self.models[name] = self.sim.powerbi.add_model(name, self.workspace, source=self.source)
            self.plan["targets"][name] = self.models[name].keys | {"after": "Load", "cooldown": "5m"}
        self.apply()

    @property
    def dwh(self):
        return self.app.views.overview().pools[0]

    def loaded(self, slower=1.0):
        """Go to the end of the next night's load."""
        for name, model in self.models.items():
            model.duration = timedelta(minutes=self.minutes[name] * slower * self.chance.uniform(0.95, 1.05))
        self.clock.set(self.time("03:00"))
        return self.tick().succeeded("Load")

    def night(self, slower=1.0):
        """Play the next night, and return its limit."""
        self.loaded(slower).at("09:00")
        return self.dwh.limit

    def nights(self, count):
        return [self.night() for _ in range(count)]

    def nights_at(self, *limits):
        for limit in limits:
            self.pool("dwh", limit, jobs="Load").night()
        return self


@pytest.fixture
def company():
    return Company
