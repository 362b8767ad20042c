"""A night as every benchmark describes it. Times are seconds into the night."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from orchestrator.tools.simulator.world import Simulator

WORKSPACE = "11111111-1111-4111-8111-111111111111"


@dataclass(frozen=True)
class Model:
    name: str
    id: str
    seconds: float
    after: tuple[str, ...]
    priority: int  # Low goes first.
    pools: tuple[str, ...] = ()


@dataclass(frozen=True)
class JobRun:
    job: str
    start: float
    end: float


@dataclass(frozen=True)
class Night:
    models: tuple[Model, ...]
    job_runs: tuple[JobRun, ...]
    caps: Mapping[str, int]  # By pool.
    seconds_max: float
    workspace: str = WORKSPACE

    @property
    def jobs(self) -> list[str]:
        return sorted({run.job for run in self.job_runs})

    def reports(self) -> list[tuple[float, int, str]]:
        """When each job run, by its number, is reported as started and as succeeded."""
        starts = [(run.start, number, "started") for number, run in enumerate(self.job_runs)]
        return sorted(starts + [(run.end, number, "succeeded") for number, run in enumerate(self.job_runs)])

    def plan(self) -> dict[str, object]:
        """Our own plan for it, with nothing tuned."""
        return {
            "pools": {name: {"limit": cap} for name, cap in self.caps.items()},
            "targets": {
                model.name: {
                    "workspace": self.workspace,
                    "id": model.id,
                    "after": model.after,
                    "priority": model.priority,
                    "pools": model.pools,
                }
                for model in self.models
            },
        }

    def add_to(self, simulator: Simulator) -> None:
        workspace = simulator.powerbi.add_workspace("Night", self.workspace, dedicated=True)
        for model in self.models:
            duration = timedelta(seconds=model.seconds)
            simulator.powerbi.add_model(model.name, workspace, model.id, duration=duration)


def model_id(number: int) -> str:
    return f"22222222-2222-4222-8222-{number:012}"
