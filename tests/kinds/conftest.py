import json
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pytest

from orchestrator.planning.loader import load_plan
from orchestrator.services.base import Handle, ServiceError, Work
from orchestrator.services.kinds import kind_class
from orchestrator.tools.simulator.clock import VirtualClock
from orchestrator.tools.simulator.world import Simulator


class Driver:
    """One target, driven through its verbs as the engine would."""

    def __init__(self, context, keys):
        name = keys.pop("kind")
        self.kind = kind_class(name)(context)
        self.address = self.kind.spec.model_validate(keys).address(name)
        self.spec = self.kind.spec.model_validate(self.address.spec)

    def prepare(self, run_id="run-1", **work):
        day, zone = date(2026, 3, 2), ZoneInfo("Europe/Madrid")
        return self.kind.prepare(self.spec, Work("Load", run_id, day, zone, timedelta(hours=1), **work))

    def start(self, run_id="run-1", **work):
        self.order = self.prepare(run_id, **work)
        self.accepted = self.kind.start(self.spec, self.order)
        return Handle(self.accepted.id, self.order.memo)

    def refusal(self, **work):
        with pytest.raises(ServiceError) as caught:
            self.start(**work)
        return caught.value.problem

    def look(self):
        return {run.id: run for run in self.kind.look(self.spec).runs}

    def poll(self, handle):
        return self.kind.poll(self.spec, handle)

    def cancel(self, handle):
        return self.kind.cancel(self.spec, handle)

    def verify(self, handle):
        return self.kind.verify(self.spec, handle)


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def sim(clock):
    return Simulator(clock)


@pytest.fixture
def drive(sim):
    def drive(thing, env=None, **keys):
        settings = sim.dbt_cloud.env | sim.devops.env | sim.databricks.env | sim.webhook.env | (env or {})
        return Driver(sim.context(**settings), thing.keys | keys)

    return drive


@pytest.fixture
def load():
    """Load a plan whose target "Load" has these keys."""

    def load(keys, **more):
        sales = {"workspace": "Finance", "name": "Sales", "manual": True}
        targets = {"Sales": sales, "Load": {"manual": True, **keys}, **more}
        return load_plan(json.dumps({"targets": targets}), env={}).plan

    return load
