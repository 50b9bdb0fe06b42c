"""Upstream's `ControlPolicy/upper_body_pose`: one msgpack map with a velocity, a height, wrists and hands."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import msgpack
import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.inputs.command_interface import CommandInterface
from sonic_ros.inputs.operator_input import POLL_PERIOD
from sonic_ros.motion.points import THREE_POINTS, Points
from sonic_ros.motion.reference import TELEOP_MODE
from sonic_ros.planning.modes import MODE_NUMBERS, ZERO_VECTOR, Locomotion, compute_direction
from sonic_ros.planning.velocity import STILL_THRESHOLD, Velocity
from sonic_ros.reference.hand_controller import validate_finger_angles
from sonic_ros.robot.hands import MOTORS_PER_HAND, SIDES
from sonic_ros.robot.rotations import Quat, wrap_angle

ROS2_SOURCE = "ros2"
MAX_GOAL_BYTES = 32768
_TRANSFORM_KEYS = ("left_wrist_after_ik", "right_wrist_after_ik", "head_after_ik")
_HEIGHT_RANGE = (0.1, 0.88)  # m
_DEFAULT_HEIGHT = 0.78  # m
_LOW_MODES = ((0.5, MODE_NUMBERS["kneel"]), (0.72, MODE_NUMBERS["squat"]))  # each below this height, m
_SLOW_WALK_SPEEDS = (0.3, 0.3, 0.35, 0.25, 0.2)  # m/s, by octant from the world's x axis, as upstream
_MAX_VELOCITY = 5.0  # m/s or rad/s
_TURN_GAIN = 2.0  # upstream turns at twice the commanded rate, and its clients are tuned for that


class _Navigation(NamedTuple):
    velocity: Velocity
    height: float  # m
    is_fast: bool


def _read_array(goal: dict[str, Any], key: str, shape: tuple[int, ...], default: Any = None) -> Floats:
    try:
        values = np.array(goal.get(key, default), float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.shape != shape or not np.isfinite(values).all():
        raise InputError(f"{key} must be finite numbers in plain lists of shape {list(shape)}")
    return values


def _is_rotation_matrix(matrix: Floats) -> bool:
    return bool(np.abs(matrix).max() < 1.1 and np.allclose(matrix @ matrix.T, np.eye(3), atol=0.05))


def _matrix_to_quat(rotation: Floats) -> Quat:
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation.tolist()
    # Each row is the quaternion scaled by one of its own components; the longest is the most accurate.
    rows = (
        (1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
        (zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
        (xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
        (yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
    )
    row_index = 0 if rows[0][0] > 1 else max((1, 2, 3), key=lambda i: rows[i][i])
    w, x, y, z = (component / math.hypot(*rows[row_index]) for component in rows[row_index])
    return (w, x, y, z)


def _read_points(goal: dict[str, Any]) -> Points | None:
    """Return the point targets, if there are any. An omitted point gets its default pose."""
    points = Points(*(values.copy() for values in THREE_POINTS.default))
    transforms = {
        index: _read_array(goal, key, (4, 4)) for index, key in enumerate(_TRANSFORM_KEYS) if key in goal
    }
    if transforms:
        for index, transform in transforms.items():
            rotation = transform[:3, :3]
            if not _is_rotation_matrix(rotation):
                raise InputError(f"the upper left 3 x 3 of {_TRANSFORM_KEYS[index]} is not a rotation matrix")
            points.orientation[index] = _matrix_to_quat(rotation)
            points.position[index] = transform[:3, 3] + rotation @ THREE_POINTS.offsets[index]
    elif "wrist_pose" in goal:
        wrist_poses = _read_array(goal, "wrist_pose", (14,)).reshape(2, 7)
        points.position[:2] = wrist_poses[:, :3]
        points.orientation[:2] = wrist_poses[:, 3:]
    else:
        return None
    return points.validate()


def _read_navigation(goal: dict[str, Any]) -> _Navigation:
    velocity = Velocity(*_read_array(goal, "navigate_cmd", (3,), (0, 0, 0)).tolist())
    if max(map(abs, velocity)) > _MAX_VELOCITY:
        raise InputError(
            f"navigate_cmd is {list(velocity)}; expected m/s and rad/s within ±{_MAX_VELOCITY:g}"
        )
    height = float(np.clip(_read_array(goal, "base_height_command", (), _DEFAULT_HEIGHT), *_HEIGHT_RANGE))
    return _Navigation(velocity, height, is_fast=goal.get("locomotion_mode") == 1)


def _read_hand_targets(goal: dict[str, Any]) -> dict[int, Floats]:
    keys = (f"{side}_hand_joint" for side in SIDES)
    return {
        side_index: validate_finger_angles(_read_array(goal, key, (MOTORS_PER_HAND,)))
        for side_index, key in enumerate(keys)
        if key in goal
    }


def _compute_locomotion(navigation: _Navigation, facing_angle: float) -> Locomotion:
    facing = compute_direction(facing_angle)
    for max_height, mode in _LOW_MODES:
        if navigation.height < max_height:
            return Locomotion(mode, ZERO_VECTOR, facing, height=navigation.height)
    vx, vy, _ = navigation.velocity
    if math.hypot(vx, vy) <= STILL_THRESHOLD:
        return Locomotion(facing=facing)
    octant = round(wrap_angle(math.atan2(vy, vx) + facing_angle) / (math.pi / 4))
    movement = compute_direction(octant * math.pi / 4)
    if navigation.is_fast:
        return Locomotion(MODE_NUMBERS["walk"], movement, facing)
    return Locomotion(MODE_NUMBERS["slow_walk"], movement, facing, _SLOW_WALK_SPEEDS[abs(octant)])


class GoalInput:
    """Upstream's `ros2` input."""

    def __init__(self, commands: CommandInterface) -> None:
        self._commands = commands
        self._is_toggled_on = False
        self._was_toggle_set = False  # in the previous message
        self._navigation = _Navigation(Velocity(), _HEIGHT_RANGE[1], is_fast=False)
        self._facing_angle = 0.0

    def _handle_toggle(self, is_toggle_set: bool, is_selected: bool) -> None:
        """Start on the first rising edge of `toggle_policy_action`, and damp on the next."""
        commands = self._commands
        is_rising_edge = is_toggle_set and not self._was_toggle_set
        self._was_toggle_set = is_toggle_set
        self._is_toggled_on &= commands.is_active
        if is_rising_edge and self._is_toggled_on:
            commands.damp_robot("toggle_policy_action was sent a second time")
        elif is_rising_edge:
            if is_selected and not commands.is_active:
                commands.start_policy()
                commands.unblock_streams(ROS2_SOURCE)  # the start is part of this stream
            self._is_toggled_on = True

    def receive_goal(self, data: bytes, sender: Hashable, is_selected: bool) -> None:
        """Process one message.

        Args:
            data: The serialised msgpack map.
            sender: Identifies the publisher.
            is_selected: This input is selected. Otherwise the message can only damp.
        """
        try:
            goal = msgpack.unpackb(data)
        except (ValueError, msgpack.UnpackException):
            goal = None
        if not isinstance(goal, dict):
            raise InputError("the message is not a msgpack map")
        self._handle_toggle(goal.get("toggle_policy_action") is True, is_selected)
        if is_selected:
            self._apply_goal(goal, sender)

    def _apply_goal(self, goal: dict[str, Any], sender: Hashable) -> None:
        commands = self._commands
        navigation = _read_navigation(goal)
        points = _read_points(goal)
        hand_targets = _read_hand_targets(goal)
        command = _compute_locomotion(navigation, 0.0)
        is_stationary = command.mode == 0 and abs(navigation.velocity.wz) <= STILL_THRESHOLD
        is_neutral = is_stationary and not (points or hand_targets)
        commands.record_stream_message(ROS2_SOURCE, sender, is_neutral=is_neutral)
        if not commands.is_active:
            return  # upstream's client streams before it sends its start
        commands.validate_locomotion(command)
        if points:
            commands.validate_encoder_mode(TELEOP_MODE)
        is_new_source = commands.active_source != ROS2_SOURCE
        commands.acquire_exclusive_control(ROS2_SOURCE)
        commands.start_planner()
        if is_new_source:
            x, y, _ = commands.get_locomotion().facing
            self._facing_angle = math.atan2(y, x)
        self._navigation = navigation
        if commands.is_tracking_plan:
            commands.track_point_targets(points)
        for side_index, angles in hand_targets.items():
            commands.set_hand_target(side_index, angles)

    def poll(self) -> None:
        """Integrate the turn rate over one poll, and update the planner's command."""
        if self._commands.active_source == ROS2_SOURCE and self._commands.is_tracking_plan:
            turn_rate = self._navigation.velocity.wz
            if abs(turn_rate) > STILL_THRESHOLD:
                self._facing_angle += _TURN_GAIN * POLL_PERIOD * turn_rate
            self._commands.set_locomotion(_compute_locomotion(self._navigation, self._facing_angle))
