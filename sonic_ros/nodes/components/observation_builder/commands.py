"""Converts ROS topics and services to the controller's commands."""

import math
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

from geometry_msgs.msg import Twist, TwistStamped
from rclpy.node import Node
from std_srvs.srv import Trigger

from sonic_ros import msg
from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.nodes.gateway.client import BoundedSubscription, list_gateways
from sonic_ros.nodes.gateway.protocol import Sample, TopicSpec
from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.nodes.support.services import fill_response
from sonic_ros.pipeline.command_handler import CommandHandler
from sonic_ros.pipeline.settings import Settings
from sonic_ros.planning.modes import ZERO_VECTOR, Locomotion, get_mode_number
from sonic_ros.planning.velocity import Velocity
from sonic_ros.reference.locomotion import LOCOMOTION_SOURCE, VELOCITY_SOURCE
from sonic_ros.robot.rotations import Vector
from sonic_ros.safety.state_machine import Severity

GATEWAY_GUARD = "gateway"
_MIN_GATEWAY_TIMEOUT = 1.0  # s; ten heartbeats
MessageHandler = Callable[[Any, bytes], None]  # takes a message and its publisher's GID


def _normalize_vector(vector: Any) -> Vector:
    length = math.hypot(vector.x, vector.y, vector.z)
    return (vector.x / length, vector.y / length, vector.z / length) if length else ZERO_VECTOR


class CommandInputs:
    """Serves `cmd_vel`, `sonic/locomotion` and the trigger services, and dispatches the other command topics."""

    def __init__(
        self, node: Node, settings: Settings, commands: CommandHandler, call_queue: CallQueue
    ) -> None:
        self._node = node
        self._settings = settings
        self._commands = commands
        self._gateway_failure = ""
        self._call_queue = call_queue
        self._subscriptions: list[tuple[BoundedSubscription, str, MessageHandler]] = []
        velocity_types = (TwistStamped, Twist) if settings.cmd_vel.stamped else (Twist, TwistStamped)
        self.subscribe(TopicSpec("cmd_vel", velocity_types), VELOCITY_SOURCE, self._handle_velocity)
        self.subscribe(
            TopicSpec("sonic/locomotion", (msg.Locomotion,)), LOCOMOTION_SOURCE, self._handle_locomotion
        )
        for service_name, command in (
            ("sonic/start", commands.start_policy),
            ("sonic/halt", commands.halt_robot),
            ("sonic/resume", commands.resume_streams),
            ("sonic/damp", commands.damp_robot),
            ("sonic/reset", commands.reset_controller),
        ):
            node.create_service(Trigger, service_name, partial(self._handle_trigger, service_name, command))

    def subscribe(self, spec: TopicSpec, source: str, handler: MessageHandler) -> None:
        """Call `handler` between two ticks with each publisher's newest messages, in every state.

        Args:
            spec: The topic and its limits.
            source: The stream's name in `sonic/status`.
            handler: Must pass the sender to the command handler before it checks anything else.
        """
        self._subscriptions.append((BoundedSubscription(self._node, spec), source, handler))

    def subscribe_gated(self, spec: TopicSpec, source: str, handler: Callable[[Any], None]) -> None:
        """Subscribe as `subscribe` does, but pass on only the messages that `CommandHandler.check_stream` accepts."""

        def handle_if_accepted(message: Any, sender: bytes) -> None:
            self._commands.check_stream(source, sender)
            handler(message)

        self.subscribe(spec, source, handle_if_accepted)

    def _handle_sample(self, source: str, handler: MessageHandler, sample: Sample) -> None:
        if sample.error:
            self._commands.check_stream(source, sample.sender)  # its publisher counts as sending
        else:
            handler(pickle.loads(sample.payload), sample.sender)

    def poll(self) -> None:
        """Apply the commands that have arrived, and halt if a gateway has failed."""
        gateways = list_gateways(self._node)
        for gateway in gateways:
            gateway.poll()
        for subscription, source, handler in self._subscriptions:
            for sample in subscription.take_samples():
                self._call_queue.try_call(
                    subscription.spec.topic, partial(self._handle_sample, source, handler, sample)
                )
        timeout = max(_MIN_GATEWAY_TIMEOUT, self._settings.guards.stall_timeout)
        failure = ""
        for gateway in gateways:
            if gateway.notice:
                self._call_queue.notice = gateway.notice
                gateway.notice = ""
            failure = failure or gateway.get_failure(timeout)
        if failure != self._gateway_failure:
            self._gateway_failure = failure
            cause = (
                f"{failure}, so its topics are not received; the services and the remote's Select "
                "still work. Support the robot, and restart sonic"
            )
            self._commands.report_violation(GATEWAY_GUARD, Severity.HALT if failure else None, cause)

    def _handle_trigger(self, name: str, command: Callable[[], None], _request: Any, response: Any) -> Any:
        return fill_response(response, lambda: self._call_queue.call_and_wait(name, command))

    def _handle_velocity(self, message: Any, sender: bytes) -> None:
        twist = getattr(message, "twist", message)
        velocity = (twist.linear.x, twist.linear.y, twist.angular.z)
        self._call_queue.log_arguments(velocity)
        self._commands.command_velocity(Velocity(*velocity), sender)

    def _handle_locomotion(self, message: Any, sender: bytes) -> None:
        try:
            facing = _normalize_vector(message.facing)
            if facing == ZERO_VECTOR:
                facing = self._commands.get_locomotion().facing
            mode = get_mode_number(message.mode)
        except (InputError, CommandRejectedError):
            self._commands.check_stream(LOCOMOTION_SOURCE, sender)
            raise
        command = Locomotion(
            mode, _normalize_vector(message.direction), facing, message.speed, message.height
        )
        self._call_queue.log_arguments(command)
        self._commands.command_locomotion(command, sender)
