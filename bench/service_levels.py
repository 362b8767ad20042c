"""Service levels over 90 days at 1,000 targets, from `refreshctl serve` on SQLite."""

import time
from contextlib import closing
from datetime import timedelta
from statistics import median
from typing import Any

from bench import estate, rig, served
from orchestrator.app import open_storage
from orchestrator.tools.simulator.clock import VirtualClock
from orchestrator.tools.simulator.world import Simulator

TARGETS, DAYS, READS = 1000, 90, 21
# From the day's start. The last reports of each group miss it, every day.
DEADLINE = timedelta(hours=estate.LOAD_HOUR + 1, minutes=24)


def measure() -> dict[str, Any]:
    """The first read stores the days' summaries, and is timed apart."""
    start = estate.day_start()
    plan = estate.plan(TARGETS) | {"defaults": {"deadline": f"{start + DEADLINE:%H:%M}"}}
    simulator = Simulator(VirtualClock(start - timedelta(days=DAYS)))
    with rig.scratch() as folder:
        with closing(open_storage(folder=folder)) as storage:
            rig.apply(rig.engine(storage, simulator), plan)
        estate.store_year(folder, TARGETS)
        with (
            served.powerbi(estate.night(TARGETS)) as (_, url),
            rig.serving(["--data", str(folder)], url) as client,
        ):

            def milliseconds(path: str) -> int:
                began = time.perf_counter()
                client.get(path, params={"days": DAYS}, timeout=300).raise_for_status()
                return round(1000 * (time.perf_counter() - began))

            first = milliseconds("/api/service-levels")
            api = [milliseconds("/api/service-levels") for _ in range(READS)]
            page = [milliseconds("/service-levels") for _ in range(READS)]
            levels = client.get("/api/service-levels", params={"days": DAYS}).json()
    deadlines, misses = levels["overall"]["days"], len(levels["misses"])
    if deadlines != TARGETS * (DAYS - 1) or not 0 < misses < deadlines:
        raise RuntimeError(f"the reply has {deadlines} deadlines and {misses} misses")
    return {
        "first_ms": first,
        "api_ms": median(api),
        "page_ms": median(page),
        "misses": misses,
        "samples": READS,
    }
