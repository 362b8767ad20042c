"""Play a night to one driver after another, on the real clock."""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from bench.judge import judge, stale
from bench.night import JobRun, Model, Night
from bench.peers.airflow_driver import Airflow
from bench.peers.dagster_driver import Dagster
from bench.peers.night import BUSY_NIGHT, POOL, SMALL_NIGHT, Driver
from bench.peers.processes import CACHE, PeerError
from bench.peers.serve_driver import Serve, first_night_calls
from bench.record import Record
from orchestrator.tools.simulator.world import Simulator

TUNED: dict[str, Callable[[], Driver]] = {
    "refreshctl": Serve,
    "airflow-tuned": lambda: Airflow(tuned=True),
    "dagster-tuned": lambda: Dagster(tuned=True),
}
DEFAULTS: dict[str, Callable[[], Driver]] = {
    "airflow-default": lambda: Airflow(tuned=False),
    "dagster-default": lambda: Dagster(tuned=False),
}
LINGER_SECONDS = 8  # After the last report, to catch a needless further refresh.
# A real installation has been up for days, so each first refreshes one model that is not judged.
WARM_UP = Model("warm_up_model", "33333333-3333-4333-8333-333333333333", 1, ("warm_up",), 1, (POOL,))


def tuned() -> dict[str, Any]:
    """All three poll every second, and play the busy night one after another."""
    played = {name: play(BUSY_NIGHT, make(), _empty_folder(name), 6) for name, make in TUNED.items()}
    return played | {"first_night_calls": first_night_calls(BUSY_NIGHT)}


def default(name: str) -> dict[str, Any]:
    return play(SMALL_NIGHT, DEFAULTS[name](), _empty_folder(name), 15)


def _empty_folder(name: str) -> Path:
    folder = CACHE / "runs" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def play(night: Night, driver: Driver, folder: Path, settle_seconds: float) -> dict[str, Any]:
    """`settle_seconds` lets the driver's poller give back the warm-up's place before the night begins."""
    warm_up = JobRun(WARM_UP.after[0], 0, 0)
    deployed = replace(night, models=(*night.models, WARM_UP), job_runs=(*night.job_runs, warm_up))
    simulator = Simulator()
    deployed.add_to(simulator)
    with simulator.serve() as server:
        try:
            driver.start(deployed, simulator.env(server.url)["ORCHESTRATOR_POWERBI_URL"], folder)
            _warm_up(driver, simulator, night.seconds_max)
            time.sleep(settle_seconds)
            stage = _Stage(night, simulator, simulator.now())
            job_runs = stage.report_jobs(driver)
            while stage.now() < night.seconds_max and stale(stage.record(job_runs), stage.now()):
                time.sleep(1)
            stage.sleep_until(min(stage.now() + LINGER_SECONDS, night.seconds_max))
            return judge(stage.record(job_runs), stage.now())
        finally:
            driver.stop()


def _warm_up(driver: Driver, simulator: Simulator, seconds_max: float) -> None:
    driver.job_started(WARM_UP.after[0], "warm-up")
    driver.job_succeeded(WARM_UP.after[0], "warm-up")
    deadline = time.monotonic() + seconds_max
    while not simulator.runs(WARM_UP.id):
        if time.monotonic() > deadline:
            raise PeerError("it did not refresh even the warm-up model")
        time.sleep(0.5)


class _Stage:
    def __init__(self, night: Night, simulator: Simulator, began: datetime) -> None:
        self._night, self._simulator, self._began = night, simulator, began

    def now(self) -> float:
        return (self._simulator.now() - self._began).total_seconds()

    def sleep_until(self, moment: float) -> None:
        time.sleep(max(0, moment - self.now()))

    def report_jobs(self, driver: Driver) -> list[JobRun]:
        """Return the runs with the times at which each report was begun."""
        runs = list(self._night.job_runs)
        for moment, number, status in self._night.reports():
            self.sleep_until(moment)
            run = runs[number]
            if status == "started":
                runs[number] = replace(run, start=self.now())
                driver.job_started(run.job, f"run-{number}")
            else:
                runs[number] = replace(run, end=self.now())
                driver.job_succeeded(run.job, f"run-{number}")
        return runs

    def record(self, job_runs: list[JobRun]) -> Record:
        return Record.of(self._night, job_runs, self._simulator, self._began)
