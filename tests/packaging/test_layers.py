import subprocess
import sysconfig
from pathlib import Path


def test_each_folder_imports_only_what_its_layer_allows():
    command = [Path(sysconfig.get_path("scripts"), "lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout + result.stderr
