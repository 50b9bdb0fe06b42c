"""Supervises the processes of one launch file through launch's events, as `supervisor` does for `sonic`."""

import signal
from collections.abc import Mapping
from typing import Any

import launch.logging
from launch.actions import EmitEvent, RegisterEventHandler, Shutdown
from launch.event_handlers import OnProcessExit, OnProcessStart, OnShutdown
from launch.events import matches_action
from launch.events.process import ShutdownProcess, SignalProcess

from sonic_ros.launching.process import PACKAGE_NAME, Process, combine_exit_statuses


def get_logger() -> Any:
    """Return the logger for messages of the launch description."""
    return launch.logging.get_logger(PACKAGE_NAME)


class ProcessGroup:
    """Stops all processes when an essential one exits, and forwards Ctrl-C to those in their own sessions.

    Args:
        command: The subcommand, for messages.
        processes: The process of each action.
        shutdown_on_exit: Shut down the whole launch once the processes have exited.
    """

    def __init__(self, command: str, processes: Mapping[Any, Process], *, shutdown_on_exit: bool) -> None:
        self._command = command
        self._processes = processes
        self._shutdown_on_exit = shutdown_on_exit
        self._running_actions: list[Any] = []
        self._essential_statuses: list[int] = []
        self._is_interrupted = False

    def list_entities(self) -> list[Any]:
        """Return the event handlers, followed by the actions."""
        handlers = [OnShutdown(on_shutdown=self._handle_shutdown)]
        for action in self._processes:
            handlers.append(OnProcessStart(target_action=action, on_start=self._handle_start))
            handlers.append(OnProcessExit(target_action=action, on_exit=self._handle_exit))
        return [*map(RegisterEventHandler, handlers), *self._processes]

    def _interrupt_actions(self, actions: list[Any]) -> list[Any]:
        return [
            EmitEvent(
                event=SignalProcess(signal_number=signal.SIGINT, process_matcher=matches_action(action))
            )
            for action in actions
            if not self._processes[action].is_external
        ]

    def _handle_shutdown(self, event: Any, context: Any) -> list[Any]:
        # On Ctrl-C, launch sends no SIGINT: it assumes that the terminal has sent one to every child.
        if self._is_interrupted or not event.due_to_sigint or context.noninteractive:
            return []
        self._is_interrupted = True
        return self._interrupt_actions(self._running_actions)

    def _handle_start(self, event: Any, context: Any) -> list[Any]:
        self._running_actions.append(event.action)
        return self._interrupt_actions([event.action]) if self._is_interrupted else []

    def _handle_exit(self, event: Any, context: Any) -> list[Any]:
        self._running_actions.remove(event.action)
        process = self._processes[event.action]
        if context.is_shutdown:
            return []
        if process.is_essential:
            self._essential_statuses.append(event.returncode)
        if not self._essential_statuses:
            get_logger().warning(process.format_exit_notice())
            return []
        if self._running_actions:
            return [EmitEvent(event=ShutdownProcess(process_matcher=self._processes.__contains__))]
        return self._report_exit()

    def _report_exit(self) -> list[Any]:
        exit_status = combine_exit_statuses(self._essential_statuses)
        message = f"sonic {self._command} exited with status {exit_status}"
        if not self._shutdown_on_exit:
            log_message = get_logger().error if exit_status else get_logger().info
            log_message(message)
            return []
        if exit_status:
            raise RuntimeError(message)  # `ros2 launch` exits with a non-zero status only after an exception
        return [Shutdown(reason=message)]
