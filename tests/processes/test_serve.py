"""`refreshctl serve` as its users run it."""

import os
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from click.testing import CliRunner
from waitress.trigger import trigger

from orchestrator.app import App
from orchestrator.cli.main import main
from orchestrator.clock import system_clock
from orchestrator.errors import UserError
from orchestrator.planning.loader import load_plan
from orchestrator.storage.base import EVENTS_QUEUE, StorageError
from orchestrator.storage.memory import MemoryStorage
from orchestrator.storage.sqlite import FILE_NAME, SqliteStorage
from orchestrator.tools.serve import Server, workers
from orchestrator.tools.serve.plan_file import store_plan_file
from orchestrator.tools.serve.server import check_host
from tests.support.serve import Serve, plan_text, until

DONE = {"job": "Load", "status": "succeeded", "run_id": "1"}
NEVER = {"ORCHESTRATOR_TICK_SECONDS": "3600"}


def test_it_posts_without_a_tick_and_after_sigkill_repeats_nothing(sim, tmp_path):
    targets = {name: sim.target(name, 0.2, after=["Load"]) for name in ("Sales", "Stock")}
    (tmp_path / "plan.yaml").write_text(
        plan_text(pools={"p": {"limit": 1, "jobs": ["Load"]}}, targets=targets)
    )
    arguments = tmp_path, "--plan", tmp_path / "plan.yaml", "--data", tmp_path / "data"
    with Serve(*arguments, **sim.settings, **NEVER) as first:
        first.post("/api/events", DONE)
        until(lambda: sim.log, lambda: first.output)
    with Serve(*arguments, **sim.settings, ORCHESTRATOR_TICK_SECONDS="0.05") as second:
        second.post("/api/events", DONE)
        until(lambda: set(second.states().values()) == {"fresh"}, second.states)
        assert [run.name for run in sim.log] == ["Sales", "Stock"]
        assert second.get("/api/plan")["revision"] == 1 and second.get("/api/health") == {"status": "ok"}
        if sys.platform != "win32":  # There, `terminate` is a kill.
            second.process.terminate()
            assert second.process.wait(30) == 0 and "Traceback" not in second.output


def serving(sim, storage, *names):
    server = Server(storage, {**sim.settings, **NEVER})
    targets = {name: sim.target(name, 60, after=["Load"]) for name in names}
    store_plan_file(server.app.plans, load_plan(plan_text(targets=targets), env={}))
    return server


def post(server):
    return httpx.post(f"{server.url}/api/events", json=DONE, trust_env=False, verify=False)


def test_its_own_messages_wake_workers_that_start_side_by_side(sim, monkeypatch):
    monkeypatch.setattr(workers, "POLL_SECONDS", 3600)
    together, answer = threading.Barrier(3, timeout=30), sim.answer

    def meet(method, *others):
        if method == "POST":
            together.wait()
        return answer(method, *others)

    monkeypatch.setattr(sim, "answer", meet)
    with serving(sim, MemoryStorage(system_clock), "A", "B", "C") as server:
        post(server)
        until(lambda: len(sim.log) == 3)


def test_it_outlives_an_outage_and_finds_the_messages_of_others(sim, monkeypatch, caplog):
    monkeypatch.setattr(workers, "POLL_SECONDS", 0.01)
    storage, calls = MemoryStorage(system_clock), []
    queue = storage.queue(EVENTS_QUEUE)

    def down(*_):
        calls.append(1)
        raise StorageError("no answer")

    with serving(sim, storage, "Sales") as server:
        with monkeypatch.context() as outage:
            outage.setattr(queue, "receive", down)
            outage.setattr(queue, "send", down)
            assert post(server).status_code == 503
            until(lambda: len(calls) > 5)
        queue.send('{"job": "Load", "status": "ok"}')
        until(lambda: sim.log)
    assert caplog.text.count("is waiting for storage") == 1


def plan(limit):
    return load_plan(f"pools: {{p: {{limit: {limit}}}}}", env={})


def test_an_unchanged_file_leaves_later_edits_alone_and_a_changed_one_says_what_it_replaced():
    plans = App(MemoryStorage(system_clock), {}).plans

    def restart(limit):
        return store_plan_file(plans, plan(limit)), plans.current()[1].pools["p"].limit

    assert restart(1) == restart(1) == ("The plan is at revision 1.", 1)
    for limit in (2, 3):
        plans.apply(plan(limit).plan, plan(limit).text, by="Iker", base=None, source="board")
    for file in (1, 2):  # The first file, and an export that has since been edited again.
        said, limit = restart(file)
        assert limit == 3 and "left aside" in said
    said, limit = restart(4)
    assert limit == 4 and "`refreshctl plan rollback 3`" in said
    assert restart(1) == ("The plan is at revision 5.", 1)


def test_instances_that_start_together_store_the_file_once():
    storage, together = MemoryStorage(system_clock), threading.Barrier(4, timeout=30)

    def start(_):
        plans = App(storage, {}).plans
        apply = plans.apply

        def race(*args, **options):
            plans.apply = apply
            together.wait()
            return apply(*args, **options)

        plans.apply = race
        return store_plan_file(plans, plan(1))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(start, range(4))) == {"The plan is at revision 1."}


def refusal(*arguments, **env):
    result = CliRunner().invoke(main, ["serve", *map(str, arguments)], env=env, catch_exceptions=False)
    assert result.exit_code
    return result.stderr


def test_what_stops_it_from_starting_is_said_plainly(tmp_path):
    data, file = tmp_path / "data", tmp_path / "plan.yaml"
    assert "--data DIR" in refusal()
    assert "cannot be read" in refusal("--plan", file, "--data", data)
    file.write_text("pools:\n  p: {limit: 0}")
    assert "line 2: pools.p.limit" in refusal("--plan", file, "--data", data)
    assert not data.exists()
    assert "connection string cannot be read" in refusal("--storage", "nonsense")
    assert "TICK_SECONDS must be" in refusal("--data", data, "--port", 0, ORCHESTRATOR_TICK_SECONDS="soon")
    assert "POWERBI_URL must start" in refusal("--data", data, ORCHESTRATOR_POWERBI_URL="127.0.0.1:1")
    assert "not a known cloud" in refusal("--data", data, ORCHESTRATOR_CLOUD="pubilc")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is in use" in refusal("--data", data, "--port", port)


def test_a_store_that_it_cannot_write_to_is_refused_at_the_start(tmp_path, monkeypatch):
    SqliteStorage(tmp_path).close()
    file = tmp_path / FILE_NAME
    monkeypatch.setattr(os, "access", lambda *asked: asked != (file, os.W_OK))  # No mode stops root.
    monkeypatch.setattr(Server, "wait", lambda *_, **__: pytest.fail("It started."))
    assert f"Cannot write to {file}" in refusal("--data", tmp_path, "--port", 0)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "bi.example"])
def test_it_listens_beyond_loopback_only_with_a_key(host, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It tried to listen."))
    assert "no key is set" in refusal("--data", tmp_path, "--host", host)
    with pytest.raises(UserError, match="no key is set"):
        Server(MemoryStorage(system_clock), {"ORCHESTRATOR_ADMIN_KEY": "@Microsoft.KeyVault(x)"}, host=host)
    check_host(host, {"ORCHESTRATOR_ADMIN_KEY": "a-long-random-text"})


def test_the_data_option_wins_over_the_storage_setting(tmp_path):
    with Serve(tmp_path, "--data", tmp_path / "data", ORCHESTRATOR_STORAGE="nonsense") as serve:
        assert serve.states() == {} and (tmp_path / "data" / FILE_NAME).exists()


def test_it_is_healthy_from_its_first_answer(monkeypatch):
    server = Server(MemoryStorage(system_clock), NEVER)
    tick = server.app.timer.tick
    monkeypatch.setattr(workers, "FIRST_TICK_SECONDS", 60)
    monkeypatch.setattr(server.app.timer, "tick", lambda: (time.sleep(0.3), tick()))
    with server:
        assert httpx.get(f"{server.url}/api/health", trust_env=False, verify=False).status_code == 200


def test_it_stops_cleanly_when_a_client_wakes_it_at_that_very_moment(monkeypatch):
    server = Server(MemoryStorage(system_clock), NEVER).start(workers=False)
    loop = next(thread for thread in threading.enumerate() if thread.name == "http")
    wake = trigger._physical_pull

    def overtaken(self):
        wake(self)
        loop.join(30)
        wake(self)

    monkeypatch.setattr(trigger, "_physical_pull", overtaken)
    server.stop()
    assert not loop.is_alive()
    with pytest.raises(httpx.ConnectError):
        post(server)
