"""One kind of target facing one simulated Power BI item, without the engine."""

from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pytest

from orchestrator.services.base import Handle, ServiceError, Work
from orchestrator.services.powerbi.dataflow import Dataflow
from orchestrator.services.powerbi.semantic_model import SemanticModel

MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)


class Driver:
    def __init__(self, sim, item, kind=SemanticModel, **keys):
        self.sim, self.item = sim, item
        self.kind = kind(sim.context())
        self.address = kind.spec.model_validate(keys if "workspace" in keys else item.keys | keys).address(
            "dataflow" if kind is Dataflow else "semantic_model"
        )
        self.spec = kind.spec.model_validate(self.address.spec)  # As the engine reads it from storage.

    def look(self):
        return self.kind.look(self.spec)

    def prepare(self, timeout=5 * HOUR, **work):
        return self.kind.prepare(
            self.spec, Work("T", "r1", date(2026, 3, 2), ZoneInfo("UTC"), timeout, **work)
        )

    def start(self, **work):
        order = self.prepare(**work)
        return Handle(self.kind.start(self.spec, order).id, order.memo)

    def poll(self, handle):
        return self.kind.poll(self.spec, handle)

    def cancel(self, handle):
        return self.kind.cancel(self.spec, handle)

    def finish(self, **work):
        """Start it, let it end, and give the run as polled."""
        self.handle = self.start(**work)
        self.sim.clock.set(self.item.runs[-1].ended_at)
        return self.poll(self.handle)

    def verify(self):
        return self.kind.verify(self.spec, self.handle)


def model(sim, dedicated=False, keys=None, **traits):
    workspace = sim.powerbi.add_workspace("Sales", dedicated=dedicated)
    return Driver(sim, sim.powerbi.add_model("Orders", workspace, **traits), **(keys or {}))


def problem_of(call, *args, **options):
    with pytest.raises(ServiceError) as caught:
        call(*args, **options)
    return caught.value.problem
