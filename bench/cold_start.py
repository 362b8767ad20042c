"""A new Python process up to the end of its first invocation, against the bare import of its packages."""

import json
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

from bench import estate, rig
from orchestrator.app import App
from orchestrator.storage.azure import AzureStorage
from orchestrator.tools.simulator.world import Simulator
from tests.support.azurite import Azurite

TARGETS = 100
ROUNDS = 10  # On one store, which has as many jobs. The very first fills the file cache and is not counted.
BATCHES = 3
PACKAGES = "azure.functions, azure.data.tables, azure.storage.queue, azure.identity, httpx, pydantic"
# Azurite takes a key, but in Azure the managed identity needs azure.identity, so that is imported too.
_APP = "import azure.identity, azure.functions as func, function_app\n"
_QUEUE = (
    _APP
    + "function_app.on_job_event.build().get_user_function()(func.QueueMessage(id={id!r}, body={body!r}))"
)
_TIMER = _APP + "function_app.poll_refreshes.build().get_user_function()(None)"
# The last is `queue` without our bytecode, as it is deployed.
_CASES = ("imports", "queue", "timer", "source")
Samples = dict[str, list[tuple[float, float]]]  # Wall and CPU seconds.


def measure() -> dict[str, Any]:
    simulator = Simulator()
    estate.night(TARGETS).add_to(simulator)
    samples: Samples = {name: [] for name in _CASES}
    with Azurite() as azurite, simulator.serve() as server, rig.scratch() as folder:
        shutil.copy(rig.ROOT / "function_app.py", folder)
        no_bytecode = shutil.ignore_patterns("__pycache__")
        shutil.copytree(rig.ROOT / "orchestrator", folder / "orchestrator", ignore=no_bytecode)
        url = simulator.env(server.url)["ORCHESTRATOR_POWERBI_URL"]
        for _ in range(BATCHES):
            for name, taken in _batch(azurite, url, folder).items():
                samples[name] += taken
    return {
        name: {
            "wall_ms": round(1000 * median(wall for wall, _ in taken[1:])),
            "cpu_ms": round(1000 * median(cpu for _, cpu in taken[1:])),
            "samples": len(taken) - 1,
        }
        for name, taken in samples.items()
    }


def _batch(azurite: Azurite, url: str, uncompiled: Path) -> Samples:
    samples: Samples = {name: [] for name in _CASES}
    accounts = {name: azurite.new_account() for name in samples}
    storages = {name: AzureStorage.from_connection_string(accounts[name]) for name in _CASES[1:]}
    for storage in storages.values():
        estate.store(storage, TARGETS)
    for number in range(ROUNDS):
        event = json.dumps({"job": estate.job(number), "status": "succeeded"})
        queue = _QUEUE.format(id=str(number), body=event)
        scripts = {"imports": f"import {PACKAGES}", "queue": queue, "timer": _TIMER, "source": queue}
        for name, script in scripts.items():
            env = rig.child_env(url, AzureWebJobsStorage=accounts[name])
            if name == "source":
                samples[name].append(_run(script, env | {"PYTHONDONTWRITEBYTECODE": "1"}, uncompiled))
            else:
                samples[name].append(_run(script, env, rig.ROOT))
    admitted = {_admitted(storages[name]) for name in ("queue", "source")}
    if admitted != {ROUNDS * estate.CAP} or not App(storages["timer"], {}).timer.health().ticking:
        raise RuntimeError("the functions did not do the work that was to be measured")
    return samples


def _admitted(storage: AzureStorage) -> int:
    with App(storage, {}).ledger.reading() as cache:
        return len(cache.state.active)


def _run(script: str, env: dict[str, str], folder: Path) -> tuple[float, float]:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, used = time.perf_counter(), cpu()
    # An instance does not exit after its first invocation, so the interpreter's clean-up is skipped.
    subprocess.run(
        [sys.executable, "-c", f"{script}\nimport os; os._exit(0)"], cwd=folder, env=env, check=True
    )
    return time.perf_counter() - began, cpu() - used
