"""The watchdog process: damps the robot when the heartbeat of the controller that drives it times out."""

import contextlib
import math
import socket
import threading
import time

from unitree_hg import msg as unitree_msg

from sonic_ros.msg import Heartbeat, Watchdog
from sonic_ros.nodes.components.lowcmd_writer.lowcmd_graph import has_robot_subscriber
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.priority import prevent_priority_inversion
from sonic_ros.nodes.support.process import Runtime, run_process
from sonic_ros.nodes.support.qos import PUBLISHER_QOS, make_best_effort_qos
from sonic_ros.parameters.overrides import ROBOT_WATCHDOG_NODE_NAME, WATCHDOG_NODE_NAME
from sonic_ros.robot.serialization import LowCmd
from sonic_ros.safety.heartbeat_monitor import POLL_PERIOD, WATCHDOG_DAMPING, HeartbeatMonitor
from sonic_ros.safety.repeater import REPEAT_PERIOD
from sonic_ros.text import escape_text

_REPORT_PERIOD = 0.2  # s
_SHUTDOWN_DELAY = 3.0  # s after a stop request for which a driving controller is still monitored
_SHUTDOWN_DAMPING_TIMEOUT = 1.0  # s after `_SHUTDOWN_DELAY` for which damping may continue


class WatchdogNode:
    """Monitors `sonic/heartbeat`, publishes damping on `lowcmd`, and reports on `sonic/watchdog`."""

    def __init__(self, runtime: Runtime) -> None:
        options = runtime.options
        self._runtime = runtime
        self._host_name = escape_text(socket.gethostname())
        accepts_simulation = options.is_simulated or options.robot_prefix == "sim"
        self._monitor = HeartbeatMonitor(runtime.settings.guards, accepts_simulation=accepts_simulation)
        node = runtime.create_node(
            ROBOT_WATCHDOG_NODE_NAME if options.command == "watchdog" else WATCHDOG_NODE_NAME
        )
        self.node = node
        lowcmd_topic = options.get_robot_topic("lowcmd")
        self._heartbeat_subscription = PolledSubscription(
            node, Heartbeat, "sonic/heartbeat", make_best_effort_qos(8)
        )
        self._lowcmd_subscription = PolledSubscription(
            node, unitree_msg.LowCmd, lowcmd_topic, make_best_effort_qos(8), raw=True
        )
        self._lowcmd_publisher = node.create_publisher(unitree_msg.LowCmd, lowcmd_topic, PUBLISHER_QOS)
        self._report_publisher = node.create_publisher(Watchdog, "sonic/watchdog", PUBLISHER_QOS)
        self._sent_lowcmd = LowCmd()
        self._received_lowcmd = LowCmd()
        self._last_report_time = -math.inf
        self._shutdown_deadline = math.inf
        self._logged_instance = 0

    def _should_exit(self, now: float) -> bool:
        if now >= self._shutdown_deadline + _SHUTDOWN_DAMPING_TIMEOUT:
            return True
        if not self._runtime.stop_event.is_set() or self._monitor.needs_fast_polling(now):
            return False
        return not self._monitor.monitored_instance or now > self._shutdown_deadline

    def _receive_messages(self, now: float) -> None:
        monitor = self._monitor
        for heartbeat in self._heartbeat_subscription.take_messages():
            monitor.record_heartbeat(now, heartbeat.instance, heartbeat.driving, heartbeat.mode_machine)
        if monitor.needs_fast_polling(now):
            for serialized in self._lowcmd_subscription.take_messages():
                if self._received_lowcmd.deserialize(serialized) and self._received_lowcmd.kp.any():
                    monitor.record_target(now)

    def _publish_report(self, now: float, is_damping: bool) -> None:
        tripped_instance = self._monitor.tripped_instance
        if (is_damping and tripped_instance) or now - self._last_report_time > _REPORT_PERIOD:
            self._last_report_time = now
            # An idle watchdog reports only while the robot subscribes to lowcmd.
            if is_damping or tripped_instance or has_robot_subscriber(self.node, self._runtime.options):
                self._report_publisher.publish(Watchdog(host=self._host_name, tripped=tripped_instance))

    def _log_new_trip(self) -> None:
        if self._monitor.tripped_instance == self._logged_instance:
            return
        self._logged_instance = self._monitor.tripped_instance
        if self._logged_instance:
            with contextlib.suppress(OSError):
                print("The controller's heartbeat timed out, and the watchdog has damped the robot.")

    def run(self) -> None:
        """Monitor until a stop is requested and no controller drives the robot, or the shutdown delay ends."""
        monitor = self._monitor
        stop_event = self._runtime.stop_event
        now = time.monotonic()
        while not self._should_exit(now):
            timeout = REPEAT_PERIOD if monitor.needs_fast_polling(now) else POLL_PERIOD
            self._heartbeat_subscription.wait_for_message(timeout)
            now = time.monotonic()
            self._receive_messages(now)
            is_damping = monitor.should_damp(now, shutting_down=stop_event.is_set())
            if is_damping:
                self._lowcmd_publisher.publish(
                    self._sent_lowcmd.encode_command(WATCHDOG_DAMPING, monitor.mode_machine)
                )
            self._publish_report(now, is_damping)
            if stop_event.is_set():
                self._shutdown_deadline = min(self._shutdown_deadline, now + _SHUTDOWN_DELAY)
            if not is_damping:  # a blocked terminal must not delay the damping
                self._log_new_trip()


def main(runtime: Runtime) -> None:
    """Run the watchdog with real-time priority."""
    watchdog = WatchdogNode(runtime)
    runtime.start_executor(watchdog.node)
    runtime.enable_realtime_scheduling(threading.current_thread())
    prevent_priority_inversion(runtime.stop_event)
    watchdog.run()


if __name__ == "__main__":
    run_process(main)
