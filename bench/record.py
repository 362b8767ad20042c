"""What the simulator saw of a night, and who was running or waiting at any time of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from bench.night import JobRun, Model, Night
from orchestrator.tools.simulator.world import Simulator


@dataclass(frozen=True)
class Refresh:
    model: str
    start: float
    end: float


@dataclass(frozen=True)
class Call:
    at: float
    method: str
    model: str | None
    status: int | None


@dataclass(frozen=True)
class Record:
    """What happened, in seconds into the night. A job's times are those at which they were reported."""

    night: Night
    job_runs: Sequence[JobRun]
    refreshes: Sequence[Refresh]  # In the order they began.
    calls: Sequence[Call]

    @classmethod
    def of(cls, night: Night, job_runs: Sequence[JobRun], simulator: Simulator, began: datetime) -> "Record":
        """What the simulator saw of the night's own models."""
        names = {model.id: model.name for model in night.models}

        def seconds(moment: datetime) -> float:
            return (moment - began).total_seconds()

        with simulator.lock:
            if len(simulator.calls) < simulator.call_counts.total():
                raise RuntimeError("the simulator has dropped its oldest calls, so they cannot be counted")
            refreshes = [
                Refresh(run.name, seconds(run.started_at), seconds(run.ended_at))
                for run in simulator.log
                if run.thing in names
            ]
            calls = [
                Call(seconds(call.at), call.method, _named_in(call.path, names), call.status)
                for call in simulator.calls
                if _named_in(call.path, names) or ("/datasets/" not in call.path and call.at >= began)
            ]
        return cls(night, job_runs, refreshes, calls)

    @cached_property
    def models(self) -> dict[str, Model]:
        return {model.name: model for model in self.night.models}

    def inputs_done(self, model: Model, at: float) -> float | None:
        """When its last input ended; None while one has not loaded, or is running."""
        runs = [run for run in self.job_runs if run.job in model.after]
        loaded = {run.job for run in runs if run.end <= at}
        if loaded != set(model.after) or any(run.start <= at < run.end for run in runs):
            return None
        return max(run.end for run in runs if run.end <= at)

    def due(self, model: Model, at: float) -> bool:
        done = self.inputs_done(model, at)
        return done is not None and not any(
            refresh.model == model.name and done <= refresh.start < at for refresh in self.refreshes
        )

    def running(self, at: float) -> list[str]:
        """Just before `at`."""
        return [refresh.model for refresh in self.refreshes if refresh.start < at <= refresh.end]

    def free(self, pool: str, at: float) -> int:
        """Places, just before `at`."""
        return self.night.caps[pool] - sum(pool in self.models[name].pools for name in self.running(at))

    def waiting(self, at: float) -> list[Model]:
        running = self.running(at)
        return [model for model in self.night.models if model.name not in running and self.due(model, at)]

    def delay_to_start(self, at: float, models: Sequence[Model], skip: int = 0) -> float | None:
        """Until the next start but `skip` of one of these; None if there is none, or a rerun held it back."""
        names = {model.name for model in models}
        starts = [one.start for one in self.refreshes if one.start >= at and one.model in names][skip:]
        if not starts:
            return None
        rerun = {run.job for run in self.job_runs if at < run.start < starts[0]}
        ready = [model for model in self.waiting(at) if model.name in names and rerun.isdisjoint(model.after)]
        return starts[0] - at if len(ready) > skip else None


def _named_in(path: str, names: dict[str, str]) -> str | None:
    return next((names[part] for part in path.split("/") if part in names), None)
