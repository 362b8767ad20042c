"""Take an event to a fresh report through the deployment package, as Azure would run it.

    python -m tests.packaging.deployed PYTHON_3_13

The package is what .funcignore lets through, and its environment holds requirements.txt alone. Every
invocation is a new process, since Azure gives each function its own instances. This script stands in for
the host: it reads the queues and picks the function, so routing and retries are not tested.
"""

import base64
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from orchestrator.clock import system_clock
from orchestrator.storage.azure import AzureStorage
from orchestrator.tools.simulator.server import SimServer
from orchestrator.tools.simulator.world import Simulator
from tests.support.azurite import Azurite

ROOT = Path(__file__).resolve().parents[2]
RUNTIME = "azure-functions-runtime==1.3.0"
KEY = "0" * 36
HEAVY = {"flask", "yaml", "click", "rich", "openpyxl", "opentelemetry", "orchestrator.tools.simulator"}


def package_files(scratch):
    listing = ["git", f"--git-dir={scratch / 'git'}", "--work-tree=.", "ls-files", "--others", "-z"]
    subprocess.run(["git", "init", "--quiet", "--bare", scratch / "git"], check=True)
    names = subprocess.check_output([*listing, "--exclude-from=.funcignore"], cwd=ROOT, text=True)
    return [name for name in names.split("\0") if name]


def build(scratch, python):
    for name in package_files(scratch):
        (scratch / "app" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, scratch / "app" / name)
    subprocess.run(["uv", "venv", "--quiet", "--python", python, "env"], cwd=scratch, check=True)
    # Without its dependencies, so that the worker cannot supply what requirements.txt forgot.
    for packages in (["-r", "app/requirements.txt"], ["--no-deps", RUNTIME]):
        subprocess.run(
            ["uv", "pip", "install", "--quiet", "--python", "env", *packages], cwd=scratch, check=True
        )


class Host:
    def __init__(self, scratch, settings, storage):
        self._command = [
            scratch / "env/bin/python",
            "-I",
            Path(__file__).with_name("instance.py"),
            scratch / "app",
        ]
        self._options = {"cwd": scratch, "env": {"PATH": os.defpath, **settings}, "text": True}
        self._storage = storage
        self.triggers = self._run(None)
        self.unused = set(self.triggers)

    def _run(self, call):
        return json.loads(subprocess.check_output(self._command, input=json.dumps(call), **self._options))

    def invoke(self, function, data, **metadata):
        self.unused.discard(function)
        outcome = self._run({"function": function, "data": data, "metadata": metadata})
        heavy = HEAVY & set(outcome["modules"])
        assert "http" in data or not heavy, f"{function} loads {heavy} at every cold start"
        print(f"{function}: {outcome.get('status', 'done')}")
        return outcome

    def http(self, function, method, path, body=None):
        text = json.dumps(body) if body else ""
        call = {
            "method": method,
            "url": f"https://127.0.0.1{path}",
            "headers": {"x-api-key": KEY},
            "body": text,
        }
        outcome = self.invoke(function, {"http": call})
        assert outcome["status"] == 200, outcome["body"]
        return outcome["body"]

    def deliver(self, function, body=None):
        """Hand a function the one message on the queue that its binding names."""
        queue = self._storage.queue(self.triggers[function]["queueName"])
        if body:
            queue.send(body)
        [message] = queue.receive(32, timedelta(minutes=10))
        self.invoke(
            function, {"string": message.body}, Id=message.id, InsertionTime=message.inserted_at.isoformat()
        )
        queue.delete(message)

    def tick(self):
        self.invoke("poll_refreshes", {"json": json.dumps({"IsPastDue": False})})


def play(host, simulator):
    workspace = simulator.powerbi.add_workspace("Reports")
    model = simulator.powerbi.add_model("Sales", workspace, duration=timedelta(milliseconds=100))
    plan = {"timezone": "Europe/Madrid", "targets": {"Sales": {**model.keys, "after": "load"}}}
    host.http("web", "POST", "/api/plan", {"text": json.dumps(plan), "base_revision": 0})
    host.http("post_event", "POST", "/api/events", {"job": "load", "status": "started"})
    host.deliver("on_job_event")
    host.deliver("on_job_event", base64.b64encode(b'{"job": "load", "status": "OK"}').decode())
    host.deliver("start_refresh")
    host.tick()
    [target] = json.loads(host.http("status", "GET", "/api/targets"))["targets"]
    assert (target["state"], len(model.runs)) == ("fresh", 1), target
    host.http("health", "GET", "/api/health")
    assert "Sales" in host.http("web", "GET", "/")
    host.http("manual_refresh", "POST", "/api/refresh", {"target": "Sales"})
    host.deliver("on_poison_event", "not json")
    host.deliver("on_poison_refresh", "not json")
    findings = json.loads(host.http("web", "POST", "/api/doctor"))["findings"]
    assert not [one for one in findings if one["result"] == "failed"], findings
    assert any(one["detail"].startswith("2 messages could not be handled") for one in findings), findings
    assert not host.unused, f"never invoked: {host.unused}"


def main(python):
    simulator = Simulator(system_clock)
    with tempfile.TemporaryDirectory() as folder, Azurite(1) as azurite, SimServer(simulator) as service:
        build(Path(folder), python)
        connection = azurite.new_account()
        example = json.loads((ROOT / "local.settings.example.json").read_text())["Values"]
        own = {"AzureWebJobsStorage": connection, "ORCHESTRATOR_ADMIN_KEY": KEY, **simulator.env(service.url)}
        own["ORCHESTRATOR_TICK_SECONDS"] = "0.05"  # So that the first tick polls.
        with closing(AzureStorage.from_connection_string(connection)) as storage:
            play(Host(Path(folder), example | own, storage), simulator)


if __name__ == "__main__":
    main(sys.argv[1])
