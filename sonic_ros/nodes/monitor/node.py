"""The monitor process: all logging, recording and standard ROS outputs, kept out of the control loop."""

import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.serialization import deserialize_message

from sonic_ros.errors import InputError
from sonic_ros.msg import Status, Tick
from sonic_ros.nodes.monitor.outputs.diagnostics import DiagnosticsOutput
from sonic_ros.nodes.monitor.outputs.robot import RobotOutputs
from sonic_ros.nodes.monitor.recorder import Recorder
from sonic_ros.nodes.monitor.tick_inputs import MAX_QUEUED_TICK_COUNT
from sonic_ros.nodes.monitor.zmq_output import ZmqOutput
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.recording.disk import WARNING_PREFIX
from sonic_ros.text import escape_text

_SHUTDOWN_DELAY = 0.4  # s after the stop request, to receive the controller's final status
_EXIT_STATUS_TIMEOUT = 3.0  # s for a driving controller to report it; `ros2 launch` escalates after 5 s
_TICK_QOS = QoSProfile(depth=MAX_QUEUED_TICK_COUNT)
_MAX_BACKLOG_COUNT = 10  # a tick is late if more newer ticks than this are queued


class StatusLogger:
    """Logs status changes on behalf of the controller, whose loop must never block on a terminal."""

    def __init__(self, node: Node, stop_event: threading.Event) -> None:
        self._logger = node.get_logger()
        self._last_status = Status()
        self._stop_event = stop_event
        node.create_subscription(Status, "sonic/status", self._log_status, LATCHED_QOS)

    def _log_status(self, status: Any) -> None:
        previous_status = self._last_status
        self._last_status = status
        if self._stop_event.is_set() and status.fault in ("", "shutdown"):
            return
        if status.fault not in ("", previous_status.fault):
            self._logger.error(f"Damping: {escape_text(status.cause)}. Call sonic/reset to leave it.")
        elif (status.state, status.source) != (previous_status.state, previous_status.source):
            source_suffix = "" if status.source == "none" else f", with source {status.source}"
            self._logger.info(escape_text(f"The controller is {status.state}{source_suffix}"))
        logged_prefixes = {warning.partition(":")[0] for warning in previous_status.warnings}
        for warning in status.warnings:
            # The recorder logs its own warnings.
            if warning.partition(":")[0] not in logged_prefixes and not warning.startswith(WARNING_PREFIX):
                self._logger.warning(escape_text(warning))
        if status.notice not in ("", previous_status.notice):
            self._logger.warning(f"Rejected: {escape_text(status.notice)}", throttle_duration_sec=1.0)


class Monitor:
    """The `monitor` node. Passes each `sonic/tick` to the flight recorder and to every output."""

    def __init__(self, runtime: Runtime) -> None:
        options = runtime.options
        settings = runtime.settings
        node = runtime.create_node("monitor", settings, ["monitor"])
        self._node = node
        self._status_logger = StatusLogger(node, runtime.stop_event)
        self._tick_subscription = PolledSubscription(node, Tick, "sonic/tick", _TICK_QOS, raw=True)
        self._recorder = Recorder(runtime, node, settings)
        self._failed_outputs: set[str] = set()
        self._diagnostics_output: DiagnosticsOutput | None = None
        self._robot_outputs: RobotOutputs | None = None
        self._zmq_output: ZmqOutput | None = None
        with self._isolate_errors("/diagnostics"):
            self._diagnostics_output = DiagnosticsOutput(node, options, settings, self._recorder)
        with self._isolate_errors("The robot's topics"):
            self._robot_outputs = RobotOutputs(node, options, settings.monitor)
        with self._isolate_errors("The ZMQ output"):
            self._zmq_output = ZmqOutput(runtime, node, settings)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)

    @contextmanager
    def _isolate_errors(self, output_name: str) -> Iterator[None]:
        """Suppress an output's exceptions and log the first, so the other outputs and the recorder continue."""
        try:
            yield
        except Exception as error:
            if output_name not in self._failed_outputs:
                self._failed_outputs.add(output_name)
                lines = [str(error)] if isinstance(error, InputError) else traceback.format_exc().split("\n")
                cause = "\n".join(map(escape_text, lines))
                self._node.get_logger().error(f"{output_name} failed: {cause}")

    def _handle_tick(self, serialized_tick: bytes, *, is_late: bool) -> None:
        tick = deserialize_message(serialized_tick, Tick)
        snapshot = None
        if self._robot_outputs:
            with self._isolate_errors("The robot's topics"):
                snapshot = self._robot_outputs.update_estimate(tick)
        self._recorder.add_tick(tick, serialized_tick, snapshot)
        if self._robot_outputs and snapshot:
            with self._isolate_errors("The robot's topics"):
                self._robot_outputs.publish_snapshot(snapshot, is_late=is_late)
        if self._diagnostics_output:
            with self._isolate_errors("/diagnostics"):
                self._diagnostics_output.handle_tick(tick)
        if self._zmq_output:
            with self._isolate_errors("The ZMQ output"):
                self._zmq_output.handle_tick(tick)

    def spin_once(self) -> None:
        """Wait up to 20 ms for a tick, process all queued ticks, and run at most one ROS callback."""
        self._tick_subscription.wait_for_message(0.02)
        serialized_ticks = list(self._tick_subscription.take_messages())
        for index, serialized_tick in enumerate(serialized_ticks):
            backlog_count = len(serialized_ticks) - index - 1
            with self._isolate_errors("Reading sonic/tick"):
                self._handle_tick(serialized_tick, is_late=backlog_count > _MAX_BACKLOG_COUNT)
        with self._isolate_errors("The recorder"):
            self._recorder.poll_events()
        if self._diagnostics_output and not serialized_ticks:
            with self._isolate_errors("/diagnostics"):
                self._diagnostics_output.check_tick_timeout()
        with self._isolate_errors("A callback of the monitor"):
            self._executor.spin_once(timeout_sec=0.0)

    def _get_shutdown_timeout(self) -> float:
        return _EXIT_STATUS_TIMEOUT if self._recorder.is_awaiting_exit_status else _SHUTDOWN_DELAY

    def wait_for_exit_status(self) -> None:
        """Keep receiving until the controller has reported its final status, or has timed out."""
        start_time = time.monotonic()
        while time.monotonic() - start_time < self._get_shutdown_timeout():
            self.spin_once()

    def close(self) -> None:
        """Complete the recordings, and close the ZMQ socket."""
        self._recorder.close()
        if self._zmq_output:
            self._zmq_output.close()


def main(runtime: Runtime) -> None:
    """Run the monitor until the process is asked to stop."""
    monitor = Monitor(runtime)
    try:
        while not runtime.stop_event.is_set():
            monitor.spin_once()
        monitor.wait_for_exit_status()
    finally:
        monitor.close()
