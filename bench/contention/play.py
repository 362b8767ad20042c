"""The real engine, night after night, on one company's source."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from bench import rig
from bench.contention.company import LATER_JOB, MAIN_JOB, Company
from bench.night import WORKSPACE, model_id
from orchestrator.storage.memory import MemoryStorage
from orchestrator.tools.simulator.clock import VirtualClock
from orchestrator.tools.simulator.source import Source
from orchestrator.tools.simulator.world import Simulator

FIRST_LOAD_ENDS = datetime(2026, 3, 2, 4, tzinfo=UTC)
_HOURS_MAX = 18


@dataclass(frozen=True)
class Played:
    limit: int
    most_at_once: int
    last_report: float  # Seconds after the main job's end.
    ends: dict[str, datetime]  # By model.


class Installation:
    """The timer ticks throughout each night's refreshes, and once before them."""

    def __init__(self, company: Company, limit: int | dict[str, int]) -> None:
        self._company, self._clock = company, VirtualClock(FIRST_LOAD_ENDS - timedelta(hours=1))
        self._simulator = Simulator(self._clock)
        source = Source(company.saturates_at, company.serial)
        workspace = self._simulator.powerbi.add_workspace("Night", WORKSPACE, dedicated=True)
        self._models = [
            self._simulator.powerbi.add_model(model.name, workspace, model_id(number), source=source)
            for number, model in enumerate(company.models)
        ]
        self.app = rig.engine(MemoryStorage(self._clock), self._simulator)
        rig.apply(self.app, company.plan(limit, source.stretch(limit) if isinstance(limit, int) else None))

    def load(self, night: int) -> None:
        """Go on to the end of that night's main job. The limit is chosen, and nothing has started."""
        self._night, self._began = night, FIRST_LOAD_ENDS + timedelta(days=night)
        for simulated, model in zip(self._models, self._company.models, strict=True):
            simulated.duration = timedelta(seconds=model.seconds[night])
        self._clock.set(self._began - timedelta(minutes=30))
        self.app.timer.tick()
        self._report(LATER_JOB, "started")
        self._clock.set(self._began)
        self._report(MAIN_JOB, "succeeded")

    def refresh(self) -> Played:
        app, cache, earlier = self.app, self.app.ledger.cache, len(self._simulator.log)
        limit = app.views.overview().pools[0].limit
        later: datetime | None = self._began + timedelta(seconds=self._company.later_by[self._night])
        while later or cache.state.active or cache.ready:
            if later and self._clock() >= later:
                later = None
                self._report(LATER_JOB, "succeeded")
            app.pump.drain()
            self._clock.set(self._clock() + app.settings.tick)
            app.timer.tick()
            if self._clock() > self._began + timedelta(hours=_HOURS_MAX):
                raise RuntimeError("a night did not end")
        runs = self._simulator.log[earlier:]
        if len(runs) != len(self._models):
            raise RuntimeError(f"{len(self._models)} models had {len(runs)} refreshes")
        most = max(sum(other.started_at <= run.started_at < other.ended_at for other in runs) for run in runs)
        ends = {run.name: run.ended_at for run in runs}
        return Played(limit, most, (max(ends.values()) - self._began).total_seconds(), ends)

    def _report(self, job: str, status: str) -> None:
        rig.enqueue(self.app, job, status, str(self._night))
        self.app.pump.job_events()
