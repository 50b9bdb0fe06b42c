"""Runs the processes of `sonic COMMAND`, which needs neither launch nor launch_ros."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from sonic_ros.launching.external_nodes import find_executable
from sonic_ros.launching.options import LAUNCHER_PID_VARIABLE, Options
from sonic_ros.launching.options_file import remove_options_file, write_options_file
from sonic_ros.launching.process import SHUTDOWN_TIMEOUT, Process, combine_exit_statuses
from sonic_ros.launching.signals import get_stop_signals
from sonic_ros.parameters.ros_arguments import PARAMETER_FILE_FLAG, ROS_ARGS_FLAG

_POLL_PERIOD = 0.05  # s


def build_command(process: Process, options: Options, options_path: Path) -> list[str]:
    """Return the command line of `process`. Our processes read the namespace and ROS arguments in `options_path`."""
    if not process.is_external:
        module_name = f"sonic_ros.nodes.{process.name}"
        return [sys.executable, "-m", module_name, ROS_ARGS_FLAG, PARAMETER_FILE_FLAG, str(options_path)]
    return [
        find_executable(process.package) or process.package,
        *process.arguments,
        ROS_ARGS_FLAG,
        *process.ros_arguments,
        *("-r", f"__ns:={process.namespace}"),
        *options.ros_arguments,
        *(PARAMETER_FILE_FLAG, process.parameter_file),
    ]


def _terminate_children(children: Sequence["subprocess.Popen[bytes]"]) -> None:
    for child in children:
        child.send_signal(signal.SIGTERM)
    deadline = time.monotonic() + SHUTDOWN_TIMEOUT
    for child in children:
        try:
            child.wait(max(0.0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


def _start_process(process: Process, command: list[str]) -> "subprocess.Popen[bytes]":
    # On a terminal, a log line first erases the simulator's status line.
    erase_line = "\033[K" if sys.stderr.isatty() else ""
    environment = {"RCUTILS_CONSOLE_OUTPUT_FORMAT": erase_line + "[{severity}] {message}"} | os.environ
    environment |= process.environment | {LAUNCHER_PID_VARIABLE: str(os.getpid())}
    # In separate sessions, the terminal's Ctrl-Z cannot suspend the controller together with its watchdog.
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, start_new_session=True)


def _wait_for_stop(children: dict["subprocess.Popen[bytes]", Process], received_signals: list[int]) -> None:
    running_processes = dict(children)
    while not received_signals:
        time.sleep(_POLL_PERIOD)
        exited_processes = [
            running_processes.pop(child) for child in list(running_processes) if child.poll() is not None
        ]
        if any(process.is_essential for process in exited_processes):
            return
        for process in exited_processes:
            print(f"sonic: {process.format_exit_notice()}", file=sys.stderr)


def supervise_processes(processes: Sequence[Process], options: Options) -> int:
    """Run `processes` until a stop signal arrives or an essential process exits, and return the exit status."""
    received_signals: list[int] = []
    for stop_signal in get_stop_signals():
        signal.signal(stop_signal, lambda signal_number, _: received_signals.append(signal_number))
    options_path = write_options_file(options)
    children = {}
    try:
        for process in processes:
            children[_start_process(process, build_command(process, options, options_path))] = process
        _wait_for_stop(children, received_signals)
    finally:
        _terminate_children(list(children))
        remove_options_file(options_path)
    return combine_exit_statuses(
        child.returncode for child, process in children.items() if process.is_essential
    )
