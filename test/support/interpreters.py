"""The secondary Python environments that `make test` builds inside the main one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.paths import ROOT

# The ROS wheels set the first two at start-up. Inherited, any of these would load this environment's libraries.
_PREFIX_VARIABLES = ("LD_LIBRARY_PATH", "_ROS_WHEELS_BOOTSTRAP_COMPLETE", "AMENT_PREFIX_PATH", "PYTHONPATH")


def get_legacy_python() -> Path:
    """Return Python 3.10 with this package, pytest, Unitree's SDK and the TensorRT 10 bindings."""
    return _get_python("legacy")


def get_kilted_python() -> Path:
    """Return a Python with ROS Kilted (Fast DDS 3). Of our interfaces, only `unitree_hg` is built there."""
    return _get_python("kilted")


def get_secondary_environ(**overrides: str) -> dict[str, str]:
    """Return the `env` for a subprocess of a secondary interpreter; it imports this checkout's source.

    Args:
        overrides: Variables to set in addition.
    """
    inherited_variables = {name: value for name, value in os.environ.items() if name not in _PREFIX_VARIABLES}
    return inherited_variables | {"PYTHONPATH": str(ROOT)} | overrides


def start_sdk_robot(log_file: Path) -> subprocess.Popen:
    """Start Unitree's SDK as the robot, on `lo` and domain 0. The caller must kill the process.

    Call this only from a test decorated with `run_in_network_namespace`.

    Args:
        log_file: Receives the process's stdout and stderr.
    """
    command = [get_legacy_python(), ROOT / "test/support/sdk_robot.py"]
    with log_file.open("w") as log:
        return subprocess.Popen(command, env=get_secondary_environ(), stdout=log, stderr=log)


def _get_python(name: str) -> Path:
    directory = Path(sys.prefix) / name
    if not (directory / "installed").exists():
        pytest.fail(f"{directory} is not built; run `make test-tools VENV={sys.prefix}`", pytrace=False)
    return directory / "bin/python"
