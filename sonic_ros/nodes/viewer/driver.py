"""Converts the page's keys and joystick to `cmd_vel`, or to `sonic/locomotion` in a selected planner mode."""

import math
import time
from typing import Any

from geometry_msgs.msg import Twist, TwistStamped, Vector3
from rclpy.node import Node

from sonic_ros.msg import Locomotion, PlanRequest
from sonic_ros.nodes.viewer.command_client import CommandClient
from sonic_ros.nodes.viewer.subscriptions import OnDemandSubscription
from sonic_ros.planning.modes import MODES, Mode, get_mode_number
from sonic_ros.planning.velocity import VelocitySettings
from sonic_ros.robot.rotations import wrap_angle
from sonic_ros.viewer.browser.input_channel import DriveAxes

_STOP_DURATION = 0.3  # s for which the stop command is repeated, since the subscriber is best effort
_MAX_TURN_STEP = 0.1  # s of turning in one update
_MAX_FACING_LEAD = 0.6  # rad by which the facing may lead the planner's, which a pause or a rejection holds


def _create_direction(angle: float) -> Any:
    return Vector3(x=math.cos(angle), y=math.sin(angle))


class Driver:
    """Publishes only while the operator drives or holds a pose, and briefly afterwards.

    Args:
        node: The node that owns the subscription.
        commands: Creates the publishers.
        settings: The `cmd_vel.*` parameters at launch.

    Attributes:
        mode: The selected planner mode, or None to let the speed select the gait.
        speed_fraction: The fraction of the limits, or of the mode's speed range, at full deflection.
        height: The pelvis height in a low mode, m.
    """

    def __init__(self, node: Node, commands: CommandClient, settings: VelocitySettings) -> None:
        self.mode: Mode | None = None
        self.speed_fraction = 0.6
        self.height = 0.55
        self._commands = commands
        self._settings = settings
        self._velocity_publisher = commands.create_publisher(
            TwistStamped if settings.stamped else Twist, "cmd_vel"
        )
        self._locomotion_publisher = commands.create_publisher(Locomotion, "sonic/locomotion")
        # Directions are in the planner's world frame. Its requests give the current facing in that frame.
        self._plan_requests = OnDemandSubscription(node, PlanRequest, "sonic/plan_request")
        self._facing_angle: float | None = None
        self._planner_facing_angle = 0.0
        self._is_release_required = False
        self._velocity_stop_deadline = 0.0
        self._locomotion_stop_deadline = 0.0
        self._update_time = time.monotonic()

    @property
    def is_stopping(self) -> bool:
        """Whether `update` still has to publish a stop command."""
        return bool(self._velocity_stop_deadline or self._locomotion_stop_deadline)

    def select_mode(self, name: str | None) -> None:
        """Select the planner mode `name`, or None for `cmd_vel`. Leaving a low mode makes the robot stand up."""
        mode = MODES[get_mode_number(name)] if name else None
        if mode:
            self._commands.destroy_publisher(self._locomotion_publisher)
            self._locomotion_publisher = self._commands.create_publisher(Locomotion, "sonic/locomotion")
        if self.mode and self.mode.is_low:
            self._locomotion_stop_deadline = time.monotonic() + _STOP_DURATION
        self.mode = mode
        self._plan_requests.set_enabled(mode is not None)

    def cancel_input(self) -> None:
        """Return to `cmd_vel` without changing the robot's posture, and ignore the input until it is released."""
        self._is_release_required = True
        if self.mode and self._locomotion_stop_deadline:
            self._locomotion_publisher.publish(self._create_rest_command())
        self.mode = None
        self._locomotion_stop_deadline = 0.0
        self._plan_requests.set_enabled(False)

    def _publish_velocity(self, axes: DriveAxes) -> None:
        settings = self._settings
        twist = Twist()
        max_speed = settings.max_forward if axes.forward > 0 else settings.max_backward
        twist.linear.x = self.speed_fraction * max_speed * axes.forward
        twist.linear.y = self.speed_fraction * settings.max_sideways * axes.left
        twist.angular.z = self.speed_fraction * settings.max_turn * axes.turn
        self._velocity_publisher.publish(TwistStamped(twist=twist) if settings.stamped else twist)

    def _create_rest_command(self) -> Any:
        if self.mode and self.mode.is_low:
            return Locomotion(
                mode=self.mode.name, speed=-1.0 if self.mode.is_static else 0.0, height=self.height
            )
        return Locomotion(mode=self.mode.name if self.mode and self.mode.is_static else "idle")

    def _create_travel_command(self, mode: Mode, axes: DriveAxes, elapsed_time: float) -> Any:
        command = Locomotion(mode=mode.name, height=self.height if mode.is_low else -1.0)
        if mode.speed_range:
            min_speed, max_speed = mode.speed_range
            deflection = min(1.0, math.hypot(axes.forward, axes.left))
            command.speed = min_speed + self.speed_fraction * deflection * (max_speed - min_speed)
        if self._facing_angle is None:
            return command  # without a direction; the change of mode causes a plan request
        if axes.forward or axes.left:
            command.direction = _create_direction(self._facing_angle + math.atan2(axes.left, axes.forward))
        else:
            command = self._create_rest_command()
        turn_rate = self.speed_fraction * self._settings.max_turn * axes.turn
        turn_angle = turn_rate * min(elapsed_time, _MAX_TURN_STEP)
        lead_angle = wrap_angle(self._facing_angle + turn_angle - self._planner_facing_angle)
        if turn_angle * lead_angle > 0 and abs(lead_angle) > _MAX_FACING_LEAD:
            turn_angle = 0.0
        self._facing_angle += turn_angle
        command.facing = _create_direction(self._facing_angle)
        return command

    def _update_facing(self, is_travelling: bool) -> None:
        for request in self._plan_requests.take_messages():
            self._planner_facing_angle = math.atan2(request.facing[1], request.facing[0])
            if self._facing_angle is None:
                self._facing_angle = self._planner_facing_angle
        if not is_travelling:
            self._facing_angle = None  # another source may turn the robot, or restart the planner

    def update(self, axes: DriveAxes | None) -> None:
        """Publish the command for `axes`, which are None while no page is responding."""
        now = time.monotonic()
        mode = self.mode
        if axes is not None and not any(axes):
            self._is_release_required = False
        is_driving = axes is not None and any(axes) and not self._is_release_required
        is_travelling = is_driving and mode is not None and not mode.is_static
        self._update_facing(is_travelling and bool(self._locomotion_stop_deadline))
        if axes and is_driving and mode is None:
            self._publish_velocity(axes)
            self._velocity_stop_deadline = now + _STOP_DURATION
        elif self._velocity_stop_deadline:
            self._publish_velocity(DriveAxes())
            if now > self._velocity_stop_deadline:
                self._velocity_stop_deadline = 0.0
        if axes and mode and (is_travelling or mode.is_static):
            elapsed_time = now - self._update_time
            self._locomotion_publisher.publish(
                self._create_travel_command(mode, axes, elapsed_time)
                if is_travelling
                else self._create_rest_command()
            )
            self._locomotion_stop_deadline = now + _STOP_DURATION
        elif self._locomotion_stop_deadline:
            self._locomotion_publisher.publish(self._create_rest_command())
            if now > self._locomotion_stop_deadline:
                self._locomotion_stop_deadline = 0.0
        self._update_time = now
