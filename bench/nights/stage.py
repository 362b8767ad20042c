"""The simulator on a virtual clock, set up for one night."""

from datetime import datetime, timedelta

import httpx

from bench.night import Model, Night
from bench.record import Record
from orchestrator.tools.simulator.clock import VirtualClock
from orchestrator.tools.simulator.world import Simulator


class Stage:
    def __init__(self, night: Night, began: datetime) -> None:
        self.night, self.began = night, began
        self.clock = VirtualClock(began)
        self.simulator = Simulator(self.clock)
        night.add_to(self.simulator)
        self._client = httpx.Client(
            transport=self.simulator.transport(),
            base_url=f"{self.simulator.env()['ORCHESTRATOR_POWERBI_URL']}/v1.0/myorg/groups/{night.workspace}",
            headers={"Authorization": "Bearer local"},
            trust_env=False,
        )

    def go_to(self, seconds: float) -> None:
        self.clock.set(self.began + timedelta(seconds=seconds))

    def refresh(self, model: Model) -> None:
        self._client.post(f"datasets/{model.id}/refreshes").raise_for_status()

    def is_running(self, model: Model) -> bool:
        """By the top row of its history, as a hand-built flow asks."""
        reply = self._client.get(f"datasets/{model.id}/refreshes", params={"$top": 1})
        return bool(reply.raise_for_status().json()["value"][0]["status"] == "Unknown")

    def record(self) -> Record:
        return Record.of(self.night, self.night.job_runs, self.simulator, self.began)
