"""The `viewer` node: assembles the page, and updates it while a browser shows it."""

import socket
import threading
import time
from collections.abc import Callable
from typing import Any

import viser
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from simulation_interfaces.msg import SimulationState

from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.launching.sensor_options import parse_sensors
from sonic_ros.launching.world_options import get_world_config
from sonic_ros.monitoring.health import get_name_prefix
from sonic_ros.msg import Capabilities, Status
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import LATCHED_QOS
from sonic_ros.nodes.viewer.command_client import WATCH_ONLY_REASON, CommandClient
from sonic_ros.nodes.viewer.driver import Driver
from sonic_ros.nodes.viewer.event_queue import EventQueue
from sonic_ros.nodes.viewer.health_view import HealthView
from sonic_ros.nodes.viewer.pose_view import PoseView
from sonic_ros.nodes.viewer.robot_controls import RobotControls
from sonic_ros.nodes.viewer.sensor_view import SensorView
from sonic_ros.nodes.viewer.simulation_controls import SimulationControls
from sonic_ros.nodes.viewer.wrist_targets import WristTargets
from sonic_ros.reference.command_arbiter import NO_SOURCE
from sonic_ros.reference.stream_gate import BLOCKED_WARNING_PREFIX
from sonic_ros.safety.state_machine import State
from sonic_ros.sim.world import build_world_spec
from sonic_ros.viewer.browser.server import PageServer
from sonic_ros.viewer.browser.status_panel import (
    AlertLevel,
    StatusPanel,
    add_status_tab,
    format_alert,
    format_panel,
)
from sonic_ros.viewer.browser.world_display import WorldDisplay

_FRAME_PERIOD = 0.05  # s; the CPU time is proportional to the rate
_IDLE_PERIOD = 0.5  # s, while no page is visible
_SPINS_PER_FRAME = 4  # while a command is outstanding; each runs one callback


def _is_stop_reported(previous_status: Any, status: Any) -> bool:
    """Return whether the policy has just stopped, or a halt from anywhere has just blocked a stream.

    A held key must then be released. Otherwise the stop command after a network delay would unblock its stream.
    """
    new_warnings = set(status.warnings) - set(previous_status.warnings)
    is_halted = status.source == NO_SOURCE and any(
        warning.startswith(BLOCKED_WARNING_PREFIX) for warning in new_warnings
    )
    return bool(is_halted or previous_status.state == State.ACTIVE.value != status.state)


class Viewer:
    """Serves the page on `listener`. Only the thread that calls `run` uses ROS."""

    def __init__(self, runtime: Runtime, listener: socket.socket) -> None:
        options = runtime.options
        self._has_simulator = options.has_builtin_simulator
        # It needs no ROS time, and `/clock` would keep it busy without a page.
        self._node = Node(
            "viewer",
            cli_args=runtime.node_arguments,
            use_global_arguments=False,
            start_parameter_services=False,
            parameter_overrides=[Parameter("use_sim_time", value=False)],
        )
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._node)
        self._status_subscription = PolledSubscription(self._node, Status, "sonic/status", LATCHED_QOS)
        self._status_topic = self._node.resolve_topic_name("sonic/status")
        self._status = Status()
        self._capabilities = PolledSubscription(self._node, Capabilities, "sonic/capabilities", LATCHED_QOS)
        self._commands = CommandClient(
            self._node,
            is_control_allowed=options.is_simulated or options.viewer_control,
            has_simulator=self._has_simulator,
        )
        self._events = EventQueue()
        self._controls: RobotControls | None = None
        model = build_world_spec(get_world_config(options), has_visuals=True).compile()
        robot_name = "Simulated G1" if options.is_simulated else "Real G1"
        self._server = PageServer(listener, f"{robot_name} {options.absolute_namespace.rstrip('/')}")
        self._server.inputs.space_callback = lambda: self._events.add_handler(self._halt_robot)
        self._server.inputs.visibility_callback = self._events.interrupt_wait
        self._display = WorldDisplay(self._server, model)
        frame_prefix = runtime.settings.monitor.get_frame_prefix(options.namespace)
        self._pose_view = PoseView(self._node, self._display, frame_prefix, self._has_simulator)
        self._add_panels(runtime)

    def _add_panels(self, runtime: Runtime) -> None:
        options = runtime.options
        gui = self._server.gui
        with add_status_tab(gui):
            self._status_panel = StatusPanel(gui)
        halt_button = gui.add_button("Halt", color="orange", icon=viser.Icon.HAND_STOP)
        self._events.connect(halt_button.on_click, lambda *_: self._halt_robot())
        tabs = gui.add_tab_group()
        with tabs.add_tab("Control"):
            self._add_controls(runtime)
        with tabs.add_tab("Health"):
            name_prefix = get_name_prefix(options.namespace)
            self._health_view = HealthView(self._node, gui, name_prefix, runtime.settings.guards)
        with tabs.add_tab("View"):
            self._follow_checkbox = gui.add_checkbox("Follow the robot", True)
            self._reference_checkbox = gui.add_checkbox("Reference", True)
            sensors = parse_sensors(options) if self._has_simulator else None
            self._sensor_view = SensorView(self._node, gui, self._display, self._pose_view, sensors)

    def _add_controls(self, runtime: Runtime) -> None:
        gui = self._server.gui
        if not self._commands.is_control_allowed:
            gui.add_html(format_panel(format_alert(f"On a real robot, {WATCH_ONLY_REASON}.", "info")))
            return
        driver = Driver(self._node, self._commands, runtime.settings.cmd_vel)
        wrist_targets = WristTargets(self._server.scene, self._display, self._commands)
        self._controls = RobotControls(gui, self._events, self._commands, driver, wrist_targets)
        if self._has_simulator:
            SimulationControls(gui, self._events, self._commands)

    def _halt_robot(self) -> None:
        self._commands.call_service("sonic/halt")
        if self._controls:
            self._controls.cancel_streams()

    def _run_command(self, handler: Callable[[], None]) -> None:
        self._commands.error = ""
        try:
            handler()
        except (CommandRejectedError, InputError) as error:
            self._commands.error = f"Rejected: {error}"

    def _receive_status(self) -> None:
        previous_status = self._status
        self._status = self._status_subscription.take_message() or self._status
        if self._controls and _is_stop_reported(previous_status, self._status):
            self._controls.cancel_streams()
        capabilities = self._capabilities.take_message()
        if capabilities and self._controls:
            self._controls.set_capabilities(capabilities)
            self._server.inputs.accepts_driving = capabilities.accepts_velocity or bool(
                capabilities.planner_modes
            )

    def _update_commands(self, is_visible: bool) -> None:
        axes = self._server.inputs.get_axes()
        if self._controls:
            if not is_visible:
                self._controls.cancel_streams()
            self._controls.update(axes)
        elif axes and any(axes):
            self._run_command(self._commands.require_control)
        for _ in range(_SPINS_PER_FRAME if self._commands.is_busy else 0):
            self._executor.spin_once(timeout_sec=0.0)
        self._commands.poll_calls()

    def _show_status(self) -> None:
        alerts: list[tuple[str, AlertLevel]] = []
        if self._pose_view.simulation_state not in (None, SimulationState.STATE_PLAYING):
            alerts.append(("The simulation is paused.", "info"))
        if self._pose_view.is_stale:
            alerts.append(("The robot's pose is not arriving, so this page is not up to date.", "warning"))
        if self._commands.error:
            alerts.append((self._commands.error, "error"))
        if self._status.state and self._node.count_publishers(self._status_topic):
            self._status_panel.show_status(self._status, alerts)
        else:
            self._status_panel.show_state("no controller", {}, alerts)

    def _update_views(self, is_visible: bool) -> None:
        shows_reference = self._reference_checkbox.value and self._status.state == State.ACTIVE.value
        self._pose_view.set_enabled(is_visible, shows_reference=shows_reference)
        self._sensor_view.set_enabled(is_visible)
        self._health_view.set_enabled(is_visible)
        self._display.follows_robot = self._follow_checkbox.value
        with self._server.atomic():
            for view in (self._pose_view, self._sensor_view, self._health_view):
                view.update()
            self._show_status()

    def _update_page(self) -> float:
        """Exchange one frame's messages, and return the time until the next frame in s."""
        is_visible = self._server.inputs.has_visible_page
        self._receive_status()
        self._update_commands(is_visible)
        self._update_views(is_visible)
        is_stopping = self._controls is not None and self._controls.is_stopping
        return _FRAME_PERIOD if is_visible or is_stopping or self._commands.is_busy else _IDLE_PERIOD

    def run(self, stop_event: threading.Event) -> None:
        """Update the page and run its commands, until `stop_event` is set."""
        try:
            while not stop_event.is_set():
                deadline = time.monotonic()
                deadline += self._update_page()
                for handler in self._events.iter_handlers(deadline):
                    self._run_command(handler)
        finally:
            self._node.destroy_node()
