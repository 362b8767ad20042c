"""function_app.py's own handlers, on Azurite and the simulator over HTTP. `Host` stands in for Azure's."""

import base64
import json
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import azure.functions as func
import pytest
from azure.functions.http import HttpResponseConverter
from azure.functions.queue import QueueMessage

from orchestrator import telemetry
from orchestrator.storage.azure import AzureStorage
from orchestrator.tools.simulator.world import Simulator
from tests.support.serve import plan_text, until

ROOT = Path(__file__).parents[2]
ADMIN = {"x-api-key": "the-admin-key"}


class Host:
    def __init__(self, storage):
        self.storage = storage
        functions = runpy.run_path(str(ROOT / "function_app.py"))["app"].get_functions()
        functions.sort(key=lambda function: function.get_function_name())
        self.triggers = {f.get_function_name(): f.get_trigger().get_dict_repr() for f in functions}
        self.handlers = {f.get_function_name(): f.get_user_function() for f in functions}

    def match(self, method, path):
        """The first by name whose route and methods fit."""
        return next(
            name
            for name, trigger in self.triggers.items()
            if trigger.get("route") in (path[1:], "{*path}")
            if method in map(str, trigger.get("methods") or [method])
        )

    def http(self, method, address, body=b"", headers=ADMIN):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        request = func.HttpRequest(method, f"https://bi.example{address}", headers=headers, body=data)
        return self.handlers[self.match(method, urlsplit(address).path)](req=request)

    def json(self, *args, **options):
        reply = self.http(*args, **options)
        assert reply.status_code == 200, reply.get_body()
        return json.loads(reply.get_body())

    def turn(self):
        """One tick, and each queue's messages side by side."""
        self.handlers["poll_refreshes"](timer=None)
        for name, trigger in self.triggers.items():
            if "queueName" in trigger:
                queue = self.storage.queue(trigger["queueName"])
                found = queue.receive(16, timedelta(seconds=30))
                given = [QueueMessage(id=m.id, body=m.body, insertion_time=m.inserted_at) for m in found]
                with ThreadPoolExecutor(4) as threads:
                    list(threads.map(self.handlers[name], given))
                for message in found:
                    queue.delete(message)

    def run_until(self, **states):
        def reached():
            self.turn()
            return states.items() <= {t["name"]: t["state"] for t in targets()}.items()

        def targets():
            return self.json("GET", "/api/targets")["targets"]

        until(reached, targets)


@pytest.fixture
def sim():
    return Simulator()


@pytest.fixture
def host(azurite, sim, monkeypatch):
    with sim.serve() as server:
        settings = {
            **sim.env(server.url),
            "AzureWebJobsStorage": azurite,
            "ORCHESTRATOR_TICK_SECONDS": "0.02",
            "ORCHESTRATOR_ADMIN_KEY": "the-admin-key",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        yield Host(AzureStorage.from_connection_string(azurite))


def test_a_night(host, sim):
    workspace = sim.powerbi.add_workspace("Reports")
    after = {
        "Sales": ["DWH"],
        "Stock": ["DWH"],
        "Logística": ["DWH"],
        "Ledger": ["DWH", "ODS"],
        "Board": ["Sales"],
    }
    targets = {}
    for name, inputs in after.items():
        outcome = ["failed", "succeeded"] if name == "Stock" else "succeeded"
        model = sim.powerbi.add_model(name, workspace, duration=timedelta(seconds=0.3), outcome=outcome)
        targets[name] = {**model.keys, "after": inputs, "cooldown": "0.2s"}
    host.json(
        "POST",
        "/api/plan",
        {"text": plan_text(pools={"dwh": {"limit": 2, "jobs": ["DWH"]}}, targets=targets)},
    )

    host.json("POST", "/api/events", [{"job": job, "status": "started"} for job in ("DWH", "ODS")])
    host.turn()
    assert sim.log == [] and host.json("GET", "/api/health", headers={}) == {"status": "ok"}
    done = json.dumps(
        {"job": "dwh", "status": "OK", "run_id": "1", "ended_at": datetime.now(UTC).isoformat()}
    )
    for body in (done, base64.b64encode(done.encode()).decode()):
        host.storage.queue("job-events").send(body)
    host.run_until(Sales="fresh", Stock="fresh", Logística="fresh", Board="fresh", Ledger="waiting")
    late = datetime.now(UTC)
    host.json("POST", "/api/events?job=ODS", {"status": "succeeded"})
    host.run_until(Ledger="fresh")

    assert sorted(run.name for run in sim.log) == sorted([*after, "Stock"])
    assert (
        sim.runs("Ledger")[0].started_at >= late
        and sim.runs("Board")[0].started_at >= sim.runs("Sales")[0].ended_at
    )
    pooled = [run for run in sim.log if run.name != "Board"]
    assert max(sum(o.started_at <= run.started_at < o.ended_at for o in pooled) for run in pooled) <= 2
    assert [run["status"] for run in host.json("GET", "/api/runs?name=Stock")["runs"]] == [
        "succeeded",
        "failed",
    ]
    assert host.json("POST", "/api/refresh", {"target": "logística"})["by"] == "admin key"
    host.run_until(Logística="fresh")
    assert len(host.json("GET", "/api/runs?name=Log%C3%ADstica")["runs"]) == len(sim.runs("Logística")) == 2
    assert "Logística" in host.http("GET", "/").get_body().decode()


def test_poison_is_tried_once_more_and_then_kept(host):
    host.storage.queue("job-events-poison").send('{"job": "Load", "status": "succeeded"}')
    for queue in ("job-events", "job-events-poison", "refresh-requests-poison"):
        host.storage.queue(queue).send("noise")
    host.turn()
    kept = sorted(message["queue"] for message in host.json("GET", "/api/poison")["messages"])
    assert kept == ["job-events", "job-events", "refresh-requests"]
    assert [run["name"] for run in host.json("GET", "/api/runs")["runs"]] == ["Load"]


def test_refusals_and_cookies_reach_the_host_as_replies(host):
    assert host.http("GET", "/api/targets", headers={"Host": "127.0.0.1"}).status_code == 401
    assert host.http("GET", "/api/health").status_code == 503  # No tick yet.
    form = {"Content-Type": "application/x-www-form-urlencoded", "Origin": "https://bi.example"}
    reply = host.http("POST", "/sign-in", b"key=the-admin-key&name=I%C3%B1aki", form)
    [cookie] = HttpResponseConverter.encode(reply, expected_type=None).value["cookies"]
    session = cookie["orchestrator_session"]
    assert session["secure"] and session["httponly"]
    signed_in = {"Cookie": f"{session.key}={session.value}"}
    assert host.json("POST", "/api/pause", {"all": True}, signed_in)["by"] == "Iñaki (admin key)"


def test_the_catch_all_hides_no_named_function(host):
    routes = [
        "POST /api/events",
        "OPTIONS /api/events",
        "POST /api/refresh",
        "GET /api/targets",
        "GET /api/health",
    ]
    names = [host.match(*route.split()) for route in (*routes, "GET /", "GET /api/events")]
    assert names == ["post_event", "post_event", "manual_refresh", "status", "health", "web", "web"]


def test_a_burst_at_cold_start_builds_one_app(host, monkeypatch):
    built = []
    monkeypatch.setattr(telemetry, "attach", built.append)
    with ThreadPoolExecutor(8) as threads:
        replies = list(
            threads.map(lambda _: host.http("GET", "/api/pools", headers={}).status_code, range(8))
        )
    assert len(built) == 1 and set(replies) == {401}


COLD_START = """
import sys
sockets = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sockets.append(event))
import function_app
from azure.functions import QueueMessage
handlers = {f.get_function_name(): f.get_user_function() for f in function_app.app.get_functions()}
assert not sockets
handlers["on_job_event"](QueueMessage(id="1", body='{"job": "Load", "status": "ok"}'))
handlers["poll_refreshes"](None)
assert sockets
heavy = {"flask", "yaml", "click", "rich", "openpyxl", "orchestrator.web", "orchestrator.tools.simulator"}
print(sorted(heavy & sys.modules.keys()))
"""


@pytest.mark.usefixtures("host")
def test_importing_calls_nothing_and_the_queue_and_timer_load_no_web_code():
    done = subprocess.run(
        [sys.executable, "-c", COLD_START], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert done.stdout.strip() == "[]", done.stderr
