"""Publishes the controller's heartbeat, and tracks the watchdogs, the battery and any second controller."""

import contextlib
import time

from rclpy.node import Node
from unitree_hg.msg import BmsState

from sonic_ros.launching.options import Options
from sonic_ros.msg import Heartbeat, Watchdog
from sonic_ros.nodes.gateway.client import BoundedSubscription
from sonic_ros.nodes.gateway.protocol import TopicSpec
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import DISCOVERY_TIME, PUBLISHER_QOS, make_best_effort_qos
from sonic_ros.pipeline.stages.lowcmd_writer import LowCmdWriterStage
from sonic_ros.safety.heartbeat_monitor import create_instance_id
from sonic_ros.safety.pause import STALL_GUARD
from sonic_ros.safety.state_machine import State

OTHER_CONTROLLER_MESSAGE = (
    "another controller is running in this namespace; stop it, or give this one its own with namespace:=NAME"
)
_PEER_TIMEOUT = 1.0  # s after its last message for which a peer counts as present
_MAX_HOST_NAME_LENGTH = 255  # characters, as in DNS
_MAX_WATCHDOG_COUNT = 16
_DESERIALIZATION_ERRORS = (RuntimeError, ValueError)  # raised by taking a malformed message


class PeerMonitor:
    """Exchanges heartbeats and reports with the other processes in the controller's namespace.

    Attributes:
        battery_percent: The battery's last reported state of charge, or None before its first message.
    """

    def __init__(self, node: Node, options: Options, stage: LowCmdWriterStage) -> None:
        self._stage = stage
        self.battery_percent: float | None = None
        # `robot_prefix` can connect the built-in simulator's controller to a real robot.
        is_simulation = options.external_simulator or (options.is_simulated and not options.robot_prefix)
        self._heartbeat = Heartbeat(instance=create_instance_id(is_simulation=is_simulation))
        self._heartbeat_subscription = PolledSubscription(
            node, Heartbeat, "sonic/heartbeat", make_best_effort_qos(8)
        )
        self._heartbeat_publisher = node.create_publisher(Heartbeat, "sonic/heartbeat", PUBLISHER_QOS)
        self._watchdog_subscription = BoundedSubscription(
            node, TopicSpec("sonic/watchdog", (Watchdog,), depth=8)
        )
        self._battery_subscription = PolledSubscription(
            node, BmsState, options.get_robot_topic("lf/bmsstate"), make_best_effort_qos()
        )
        self._watchdog_report_times: dict[str, float] = {}  # by host name
        self._other_heartbeat_time = -_PEER_TIMEOUT
        self._creation_time = time.monotonic()

    def _receive_heartbeats(self) -> None:
        with contextlib.suppress(*_DESERIALIZATION_ERRORS):
            for heartbeat in self._heartbeat_subscription.take_messages():
                if heartbeat.instance != self._heartbeat.instance:
                    self._other_heartbeat_time = time.monotonic()

    def wait_for_discovery(self) -> None:
        """Block until DDS has had time to discover another controller, and update `has_other_controller`."""
        time.sleep(max(0.0, self._creation_time + DISCOVERY_TIME - time.monotonic()))
        self._receive_heartbeats()

    @property
    def has_other_controller(self) -> bool:
        """Whether another controller's heartbeat was received recently."""
        return time.monotonic() - self._other_heartbeat_time < _PEER_TIMEOUT

    def format_watchdog_hosts(self) -> str:
        """Return the comma-separated host names of the watchdogs that have reported recently."""
        now = time.monotonic()
        return ", ".join(
            host_name
            for host_name, report_time in sorted(self._watchdog_report_times.items())
            if now - report_time < _PEER_TIMEOUT
        )

    def publish_heartbeat(self) -> None:
        """Publish whether the controller is driving or damping the robot."""
        machine_state = self._stage.machine.state
        robot_state = self._stage.robot_state
        heartbeat = self._heartbeat
        heartbeat.damping = machine_state is State.DAMPING
        heartbeat.driving = not heartbeat.damping and machine_state is not State.WAITING
        heartbeat.mode_machine = robot_state.mode_machine if robot_state else 0
        self._heartbeat_publisher.publish(heartbeat)

    def poll(self) -> None:
        """Take the peers' messages, and damp the controller if a watchdog has tripped on it."""
        if self._stage.machine.state is State.WAITING:
            self._receive_heartbeats()
        self._watchdog_subscription.gateway.poll()
        for report in self._watchdog_subscription.take_messages():
            self._handle_report(report)
        with contextlib.suppress(*_DESERIALIZATION_ERRORS):
            battery_state = self._battery_subscription.take_message()
            if battery_state:
                self.battery_percent = float(battery_state.soc)

    def _handle_report(self, report: Watchdog) -> None:
        host_name = report.host[:_MAX_HOST_NAME_LENGTH]
        report_times = self._watchdog_report_times
        report_times[host_name] = time.monotonic()
        if len(report_times) > _MAX_WATCHDOG_COUNT:
            del report_times[min(report_times, key=report_times.__getitem__)]
        if report.tripped == self._heartbeat.instance and self._heartbeat.driving:
            self._stage.damp(
                f"the watchdog on {host_name} stopped receiving the controller's heartbeat", STALL_GUARD
            )
