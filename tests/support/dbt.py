"""Real dbt with DuckDB, installed into .cache/ on first use. Run as a module, this only installs it."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

ROOT = Path(__file__).resolve().parents[2]
LOCK = ROOT / "requirements-dbt.lock"
NO_TELEMETRY = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}


def install():
    """Return the folder that holds the `dbt` program, installing it once however many processes ask."""
    version = hashlib.sha256(LOCK.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = (ROOT / ".cache").resolve() / f"dbt-{version}"
    folder.parent.mkdir(exist_ok=True)
    done = folder / "installed"
    with FileLock(f"{folder}.lock"):
        if not done.exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", folder], check=True)
            command = [find_uv_bin(), "pip", "install", "--quiet", "--python", folder, "-r", LOCK]
            command.append("--compile-bytecode")  # Otherwise each start of dbt may take twice as long.
            subprocess.run(command, env={"UV_SYSTEM_CERTS": "1", **os.environ}, check=True)
            done.touch()
    return folder / ("Scripts" if os.name == "nt" else "bin")


if __name__ == "__main__":
    install()
