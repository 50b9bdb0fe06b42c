"""ZMQ's `command` and `planner` topics, with which upstream's VR and VLA clients control the whole session."""

from collections.abc import Hashable

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.inputs.command_interface import CommandInterface
from sonic_ros.inputs.packed import ZmqMessage
from sonic_ros.inputs.zmq_pose import ZMQ_SOURCE, PoseStream, read_hand_targets, read_points
from sonic_ros.motion.points import THREE_POINTS
from sonic_ros.motion.reference import TELEOP_MODE, UpperBody
from sonic_ros.planning.modes import LOW_HEIGHT_RANGE, MODES, ZERO_VECTOR, Locomotion, get_mode
from sonic_ros.reference.command_arbiter import NO_SOURCE
from sonic_ros.reference.overlay import validate_upper_body
from sonic_ros.robot.joints import POLICY_UPPER_BODY
from sonic_ros.robot.rotations import Vector

_MAX_DIRECTION_COMPONENT = 1e6  # more is corrupt data


def _read_direction(message: ZmqMessage, name: str) -> Vector:
    vector = message.read_vector(name, 3)
    if not np.abs(vector).max() < _MAX_DIRECTION_COMPONENT:
        raise InputError(
            f"{name} is {vector.tolist()}; expected finite values within ±{_MAX_DIRECTION_COMPONENT:g}. "
            "Send a unit vector, or zero"
        )
    x, y, z = (vector / max(float(np.linalg.norm(vector)), 1e-12)).tolist()
    return (x, y, z)


def _read_locomotion(message: ZmqMessage, current_facing: Vector) -> Locomotion:
    """Return the planner's command. As upstream, an undefined mode keeps its number and counts as moving."""
    mode_number = int(message.read_array("mode", "iu").item(0))
    if mode_number < 0:
        raise InputError(f"mode is {mode_number}; send 0 to {len(MODES) - 1}")
    mode = get_mode(mode_number)
    requested_facing = _read_direction(message, "facing")
    speed = message.read_scalar("speed", -1.0)
    height = message.read_scalar("height", -1.0)
    return Locomotion(
        mode_number,
        _read_direction(message, "movement"),
        current_facing if requested_facing == ZERO_VECTOR else requested_facing,
        -1.0 if mode.is_static else speed,
        max(height, LOW_HEIGHT_RANGE[0]) if mode.is_low else height,  # the PICO client always sends -1
    )


def _read_upper_body(message: ZmqMessage) -> UpperBody | None:
    if "upper_body_position" not in message:
        return None
    joint_count = len(POLICY_UPPER_BODY)
    velocity: Floats = np.zeros(joint_count)
    if "upper_body_velocity" in message:
        velocity = message.read_vector("upper_body_velocity", joint_count)
    return validate_upper_body(UpperBody(message.read_vector("upper_body_position", joint_count), velocity))


def _read_compliance(message: ZmqMessage) -> Floats | None:
    if "vr_compliance" not in message:
        return None
    compliance = message.read_vector("vr_compliance", 3)
    if not ((compliance >= 0) & (compliance <= 1)).all():
        raise InputError(f"vr_compliance is {compliance.tolist()}; expected values from 0 to 1")
    return compliance


class ZmqManager:
    """Upstream's `zmq_manager` input.

    Attributes:
        is_streaming: The `pose` topic is followed. Otherwise the `planner` topic is.
    """

    def __init__(self, commands: CommandInterface, pose_stream: PoseStream) -> None:
        self._commands = commands
        self._pose_stream = pose_stream
        self.is_streaming = False
        self._is_awaiting_plan = False
        self._has_hand_targets = False

    def _enter_planner_mode(self) -> None:
        commands = self._commands
        if commands.has_planner:
            commands.acquire_exclusive_control(ZMQ_SOURCE)
            commands.start_planner(play=False)
            self._is_awaiting_plan = True
        elif commands.active_source in (NO_SOURCE, ZMQ_SOURCE):
            commands.end_control()

    def receive_command(self, message: ZmqMessage) -> None:
        """Process a message of the `command` topic, whose `stop` the caller has already handled."""
        commands = self._commands
        should_start = bool(message.read_scalar("start"))
        should_stream = not message.read_scalar("planner")
        is_mode_change = should_stream != self.is_streaming
        if is_mode_change:
            self.is_streaming = should_stream
            self._pose_stream.is_enabled = False
            self._is_awaiting_plan = False
            self._has_hand_targets = False
            commands.unblock_streams(ZMQ_SOURCE)
            if should_stream:
                self._pose_stream.set_enabled(True)
        if should_start and not commands.is_active:
            commands.start_policy()
            if should_stream:  # the operator has selected the stream to start on
                commands.unblock_streams(ZMQ_SOURCE)
        is_new_start = should_start and commands.active_source != ZMQ_SOURCE  # PICO repeats its start
        if (is_mode_change or is_new_start) and not should_stream and commands.is_active:
            self._enter_planner_mode()

    def receive_planner_message(self, message: ZmqMessage, sender: Hashable) -> None:
        """Process one message of the publisher `sender`. No part is applied unless all of it is valid."""
        commands = self._commands
        command = _read_locomotion(message, commands.get_locomotion().facing)
        points = read_points(message, commands.get_point_targets() or THREE_POINTS.default)
        upper_body = _read_upper_body(message)
        hand_targets = read_hand_targets(message)
        compliance = _read_compliance(message)
        is_neutral = not (points or upper_body or hand_targets) and commands.is_neutral_locomotion(command)
        commands.check_stream(ZMQ_SOURCE, sender, is_neutral=is_neutral)
        commands.validate_locomotion(command)
        if points:
            commands.validate_encoder_mode(TELEOP_MODE)
        commands.acquire_exclusive_control(ZMQ_SOURCE)
        self.poll()
        commands.set_locomotion(command)
        if commands.is_tracking_plan:  # until then the motion may be a stream's, which takes no overlay
            commands.track_point_targets(points)
            commands.set_upper_body(upper_body)
        if points and compliance is not None:
            commands.set_compliance(compliance)
        if points and self._pose_stream.points:
            self._pose_stream.points = points
        self._has_hand_targets = bool(hand_targets)
        if not hand_targets:
            commands.release_hand_targets()
        for side_index, angles in hand_targets.items():
            commands.set_hand_target(side_index, angles)

    def poll(self) -> None:
        """Release expired targets. Those of a previous stream persist until the first plan replaces it."""
        commands = self._commands
        if self._has_hand_targets and commands.active_source != ZMQ_SOURCE:
            self._has_hand_targets = False
            commands.release_hand_targets()
        if self._is_awaiting_plan and (commands.is_tracking_plan or not commands.is_planner_enabled):
            self._is_awaiting_plan = False
            commands.follow_plan()
            commands.clear_overlay()
            commands.release_hand_targets()
