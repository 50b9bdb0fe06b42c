"""Ends a simulation when a client that was started for it could command a real robot.

The simulation's DDS is confined to this host, but its clients' is not. A process has only one DDS configuration, so
a child process, `announcement_listener`, listens with the clients'.
"""

import json
import os
import socket
import subprocess
import sys
import threading

from sonic_ros.errors import CheckError
from sonic_ros.launching.options import LISTENER_NAMESPACES_VARIABLE
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.text import escape_text

_POLL_PERIOD = 0.02  # s


class RealControllerCheck:
    """Starts the listener, and ends `runtime` with a `CheckError` if it finds a real controller or exits."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._discovery_finished = threading.Event()
        environment = {
            **os.environ,
            **runtime.options.listener_environment,
            LISTENER_NAMESPACES_VARIABLE: " ".join(runtime.options.command_namespaces),
        }
        self._connection, listener_connection = socket.socketpair()
        with listener_connection:
            self._listener = subprocess.Popen(
                [sys.executable, "-m", "sonic_ros.nodes.support.announcement_listener"],
                env={name: value for name, value in environment.items() if value is not None},
                stdin=listener_connection.fileno(),
            )
        runtime.start_thread(self._read_reports)

    def _read_reports(self) -> None:
        for line in self._connection.makefile(encoding="utf-8"):
            report = json.loads(line)
            if report is None:
                self._discovery_finished.set()
                continue
            action = "Stopping the simulation" if self._discovery_finished.is_set() else "Not starting"
            raise CheckError(
                f"{action}: a real controller runs on the host {escape_text(report['host'])} in the namespace "
                f"{report['namespace']}, so a client meant for this simulation would move that robot. Stop such "
                "clients, and give the simulation another namespace with namespace:=NAME (--namespace NAME), "
                "and remap none of its inputs to the controller's."
            )
        exit_status = self._listener.wait()
        # A service manager signals the listener and this process together.
        if not self._runtime.stop_event.wait(1.0):
            raise CheckError(
                f"The process that listens for real controllers exited with status {exit_status}, so a client meant "
                "for this simulation could move a real robot unnoticed. Check this terminal's DDS settings."
            )

    def wait_for_discovery(self) -> bool:
        """Block until discovery ends without a real controller. Return False if the process must stop instead."""
        while not self._runtime.stop_event.is_set():
            if self._discovery_finished.wait(_POLL_PERIOD):
                return True
        return False
