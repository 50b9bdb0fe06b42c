"""Obtains a validated plan from `plan_export`. This module may import only the standard library."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sonic_ros.errors import InputError
from sonic_ros.launching.interpreter import find_interpreter
from sonic_ros.launching.process import Process

_INTERRUPTED_STATUSES = (-signal.SIGINT, 128 + signal.SIGINT)


class LaunchPlan(NamedTuple):
    """The processes to start, and their options file, which the caller removes."""

    processes: list[Process]
    options_path: Path


def request_plan(
    command: str, arguments: Mapping[str, str], ros_arguments: Sequence[str]
) -> LaunchPlan | None:
    """Validate a launch under the interpreter that has our dependencies. Return None if Ctrl-C interrupts that.

    Args:
        command: sim, real, host or watchdog.
        arguments: The text of each launch argument of `command`.
        ros_arguments: The ROS arguments that every process will receive.

    Raises:
        InputError: The input is invalid, or the interpreter lacks a dependency.
    """
    interpreter = find_interpreter()
    request = {"command": command, "arguments": dict(arguments), "ros_arguments": list(ros_arguments)}
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, encoding="utf-8") as response_file:
        try:
            child = subprocess.Popen(
                [interpreter, "-m", "sonic_ros.launching.plan_export", str(write_descriptor)],
                stdin=subprocess.PIPE,
                pass_fds=[write_descriptor],
            )
        finally:
            os.close(write_descriptor)
        with child:
            assert child.stdin
            child.stdin.write(json.dumps(request).encode())
            child.stdin.close()
            response_text = response_file.read()
    if child.returncode in _INTERRUPTED_STATUSES:
        return None
    if child.returncode:
        raise InputError(
            f"Validating the launch under {interpreter} failed with status {child.returncode}. If a module is "
            "missing, activate the virtual environment that has sonic_ros's dependencies; see docs/install.md."
        )
    response = json.loads(response_text)
    if "error" in response:
        raise InputError(response["error"])
    return LaunchPlan([Process(**fields) for fields in response["processes"]], Path(response["options_file"]))
