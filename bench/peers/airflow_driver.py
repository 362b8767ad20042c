"""Apache Airflow 3 with its Power BI operator, unpatched: a connection points it at loopback."""

import json
import secrets
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx

from bench.night import Night
from bench.peers.night import POOL
from bench.peers.processes import HERE, Processes, environment, free_port, night_setting
from bench.peers.sign_in import SignIn

_OPERATOR = "airflow.providers.microsoft.azure.operators.powerbi"
TUNING = {
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.1",
    "CORE__PARALLELISM": "4",  # It starts this many workers.
    "CORE__LAZY_LOAD_PLUGINS": "False",
    "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "600",  # Parsing again would take CPU from the tasks.
}


class Airflow:
    def __init__(self, *, tuned: bool) -> None:
        self._tuned, self._cleanup = tuned, ExitStack()

    def start(self, night: Night, powerbi_url: str, folder: Path) -> None:
        programs, port, sign_in = environment("airflow"), free_port(), SignIn(folder)
        self._cleanup.callback(sign_in.close)
        (folder / "dags").mkdir()
        shutil.copy(HERE / "definitions" / "airflow_dags.py", folder / "dags")
        if self._tuned:  # Each task is a fork of the scheduler, and would import the provider anew.
            (folder / "plugins").mkdir()
            (folder / "plugins" / "preload.py").write_text(f"import {_OPERATOR}\n")
        config = {
            "API__HOST": "127.0.0.1",
            "API__PORT": str(port),
            "API__BASE_URL": f"http://127.0.0.1:{port}",
            "API_AUTH__JWT_SECRET": secrets.token_hex(32),
            "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
            "CORE__HOSTNAME_CALLABLE": "socket.gethostname",  # The default asks DNS.
            "CORE__LOAD_EXAMPLES": "False",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        }
        tasks_port = free_port()
        if self._tuned:
            config |= TUNING | {
                "CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{tasks_port}/execution/",
                "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{folder / 'airflow.db'}?timeout=30",
            }
        settings = {
            "AIRFLOW_HOME": str(folder),
            "AIRFLOW_CONN_POWERBI_DEFAULT": _connection(powerbi_url, sign_in),
            **{f"AIRFLOW__{key}": value for key, value in config.items()},
            **night_setting(night, tuned=self._tuned, powerbi_url=powerbi_url),
        }
        processes = Processes(programs, folder, settings)
        self._cleanup.callback(processes.stop)
        self._client = self._cleanup.enter_context(
            httpx.Client(base_url=config["API__BASE_URL"], timeout=60, trust_env=False)
        )
        processes.run("migrate", "airflow", "db", "migrate")
        if self._tuned:  # On SQLite, one server for both stalls when a job's report meets a task's write.
            processes.start("api-server", "airflow", "api-server", "--apps", "core")
            processes.start(
                "tasks-api", "airflow", "api-server", "--apps", "execution", "-p", str(tasks_port)
            )
        else:
            processes.start("api-server", "airflow", "api-server")
        processes.start("dag-processor", "airflow", "dag-processor")
        for name in ("scheduler", "triggerer"):  # Their log servers would listen on every interface.
            processes.start(name, "airflow", name, "--skip-serve-logs")
        processes.wait_until("Airflow's components", self._healthy)
        if self._tuned:
            health = f"http://127.0.0.1:{tasks_port}/execution/health"
            processes.wait_until("the tasks' server", lambda: self._client.get(health).is_success)
        token = self._client.get("/auth/token").raise_for_status().json()["access_token"]
        self._client.headers["Authorization"] = f"Bearer {token}"
        self._call(
            "POST", "pools", {"name": POOL, "slots": night.caps[POOL], "include_deferred": self._tuned}
        )
        processes.wait_until("the DAGs", lambda: len(self._call("GET", "dags")["dags"]) == len(night.models))
        self._assets = {asset["name"]: asset["id"] for asset in self._call("GET", "assets")["assets"]}
        for job in night.jobs:
            self._call("POST", "variables", {"key": job, "value": "running"})

    def job_started(self, job: str, run_id: str) -> None:
        self._set_state(job, "running")

    def job_succeeded(self, job: str, run_id: str) -> None:
        self._set_state(job, run_id)
        self._call("POST", "assets/events", {"asset_id": self._assets[job]})

    def stop(self) -> None:
        self._cleanup.close()

    def _set_state(self, job: str, state: str) -> None:
        if self._tuned:
            self._call("PATCH", f"variables/{job}", {"key": job, "value": state})

    def _healthy(self) -> bool:
        health = self._call("GET", "monitor/health")
        return all(
            health[part]["status"] == "healthy" for part in ("scheduler", "triggerer", "dag_processor")
        )

    def _call(self, method: str, path: str, body: object = None) -> Any:
        return self._client.request(method, f"/api/v2/{path}", json=body).raise_for_status().json()


def _connection(powerbi_url: str, sign_in: SignIn) -> str:
    extra = {
        "tenant_id": "local",
        "base_url": f"{powerbi_url}/v1.0",
        "authority": sign_in.url,
        "verify": str(sign_in.certificate),
        "allowed_hosts": "127.0.0.1",
        "disable_instance_discovery": True,
    }
    return json.dumps({"conn_type": "powerbi", "login": "bench", "password": "not-a-secret", "extra": extra})
