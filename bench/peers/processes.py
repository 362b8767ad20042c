"""A peer's own environment, and its processes. POSIX only, as Airflow is."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import httpx
from uv import find_uv_bin

from bench.night import Night

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "peers"
PYTHON = "3.11"  # The one that the pins were resolved for.
READY_SECONDS = 300
STOP_SECONDS = 4


class PeerError(Exception):
    """The peer could not be run, so nothing may be claimed about it."""


def environment(peer: str) -> Path:
    """Install the pinned packages, unless they are there, and return the folder of their programs."""
    folder, pins = CACHE / peer, HERE / "pins" / f"{peer}.txt"
    installed = folder / "installed.txt"
    if not (installed.exists() and installed.read_bytes() == pins.read_bytes()):
        print(f"Installing {peer} in {folder}", file=sys.stderr)
        for arguments in (
            ["venv", "--allow-existing", "--python", PYTHON, str(folder)],
            ["pip", "sync", "--compile-bytecode", "--python", str(folder), str(pins)],
        ):
            if subprocess.run([find_uv_bin(), "--quiet", *arguments], check=False).returncode:
                raise PeerError(f"{peer} could not be installed")
        shutil.copy(pins, installed)
    return folder / "bin"


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


class Processes:
    """Programs of one peer. They inherit no setting of ours, so no credential and no proxy."""

    def __init__(self, programs: Path, folder: Path, settings: Mapping[str, str]) -> None:
        self._programs, self._folder = programs, folder
        self._started: dict[str, subprocess.Popen[bytes]] = {}
        self._refused = folder / "refused.log"
        self._env = {
            "PATH": f"{programs}{os.pathsep}{os.defpath}",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            "PYTHONPATH": str(HERE / "loopback"),
            "PEER_REFUSED_LOG": str(self._refused),
            **settings,
        }

    def start(self, name: str, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        with (self._folder / f"{name}.log").open("wb") as log:
            self._started[name] = subprocess.Popen(
                [self._programs / program, *arguments],
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self._started[name]

    def run(self, name: str, program: str, *arguments: str) -> None:
        if self.start(name, program, *arguments).wait(READY_SECONDS):
            raise PeerError(f"{name} failed; see {self._folder / name}.log")
        del self._started[name]

    def wait_until(self, what: str, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + READY_SECONDS
        while time.monotonic() < deadline:
            self._check()
            with suppress(httpx.HTTPError):
                if ready():
                    return
            time.sleep(1)
        raise PeerError(f"waited {READY_SECONDS} s for {what}; see the logs in {self._folder}")

    def stop(self) -> None:
        """Raises if a process had died or had tried to leave the machine: the figures would mislead."""
        try:
            self._check()
        finally:
            for ending in (signal.SIGTERM, signal.SIGKILL):
                for process in self._started.values():
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, ending)
                deadline = time.monotonic() + STOP_SECONDS
                for process in self._started.values():
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(max(0, deadline - time.monotonic()))
            self._started.clear()

    def _check(self) -> None:
        if self._refused.exists():
            raise PeerError(f"the peer asked for an address outside loopback; see {self._refused}")
        for name, process in self._started.items():
            if process.poll() is not None:
                raise PeerError(f"{name} has stopped; see {self._folder / name}.log")


def night_setting(night: Night, *, tuned: bool, powerbi_url: str) -> dict[str, str]:
    """How a peer's definitions, which run in its own environment, learn about the night."""
    return {"PEER_NIGHT": json.dumps(asdict(night) | {"tuned": tuned, "powerbi_url": powerbi_url})}
