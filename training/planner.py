"""The starter's planner: the gait generator, with the tensors of SONIC's V2 planner.

A planner's only state is its context, which is its own earlier output. So each frame stores the generator's
state in its six wrist angles, scaled to less than a degree. They are interpolated and blended with the rest
of the frame, and decoded at the next plan.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sonic_ros.arrays import Floats
from sonic_ros.robot.joints import NUM_JOINTS, QPOS_SIZE
from training import gait, kinematics
from training.kinematics import X, Y, Z, apply_matrix, apply_transpose, axis_angle_to_matrix

IDLE_MODE = 0
SLOW_WALK_MODE = 1
WALK_MODE = 2
SQUAT_MODE = 4
SUPPORTED_MODES = (IDLE_MODE, SLOW_WALK_MODE, WALK_MODE, SQUAT_MODE)
FRAME_COUNT = 64
FRAME_RATE = 30  # Hz
DEFAULT_INPUTS: dict[str, NDArray[Any]] = {
    "context_mujoco_qpos": np.zeros((1, 4, QPOS_SIZE), np.float32),
    "target_vel": np.zeros(1, np.float32),
    "mode": np.zeros(1, np.int64),
    "movement_direction": np.zeros((1, 3), np.float32),
    "facing_direction": np.zeros((1, 3), np.float32),
    "random_seed": np.zeros(1, np.int64),
    "has_specific_target": np.zeros((1, 1), np.int64),
    "specific_target_positions": np.zeros((1, 4, 3), np.float32),
    "specific_target_headings": np.zeros((1, 4), np.float32),
    "allowed_pred_num_tokens": np.zeros((1, 11), np.int64),
    "height": np.zeros(1, np.float32),
}

_GAIT_STYLE = gait.GaitStyle()
_FRAME_TIMES = np.arange(FRAME_COUNT) / FRAME_RATE

_DEFAULT_SLOW_WALK_SPEED = 0.4  # m/s
_DEFAULT_WALK_SPEED = 0.8  # m/s
_DEFAULT_SQUAT_HEIGHT = 0.6  # m

_MAX_FORWARD_SPEED = 1.0  # m/s
_MAX_BACKWARD_SPEED = 0.5  # m/s
_MAX_LATERAL_SPEED = 0.4  # m/s
_MAX_YAW_RATE = 1.1  # rad/s
VELOCITY_RANGE = (_MAX_FORWARD_SPEED, _MAX_BACKWARD_SPEED, _MAX_LATERAL_SPEED, _MAX_YAW_RATE)
_MAX_HEIGHT = 0.78  # m
_MAX_TURN_ANGLE = 1.6  # rad, the largest that completes within one plan
_TURN_DURATION = 0.4  # s, in which a heading error is corrected if `_MAX_YAW_RATE` allows

_SPEED_TIME_CONSTANT = 0.3  # s
_TURN_TIME_CONSTANT = 0.2  # s
_HEIGHT_TIME_CONSTANT = 0.25  # s
_STEP_TIME_CONSTANT = 0.15  # s
_POSE_TIME_CONSTANT = 0.2  # s

_INITIAL_PHASE = -0.1  # cycles: just before double support
# Every plan ends standing, since another plan is not guaranteed to follow.
_FADE_OUT_WEIGHTS = 0.5 + 0.5 * np.cos(np.pi * np.clip((_FRAME_TIMES - 1.7) / (_FRAME_TIMES[-2] - 1.7), 0, 1))
_ARC_START_FRAME = 2  # the movement direction of an arc already includes the turn up to this frame
_ARC_WEIGHTS = np.interp(_FRAME_TIMES, (0.6, 0.9), (1, 0))

_WRIST_INDICES = kinematics.ARM_INDICES[:, 4:].ravel()
_WRIST_SCALE = 0.01  # rad for each unit of state


class _GeneratorState(NamedTuple):
    """The gait generator's state at the first frame. Every array has one row."""

    velocity: Floats
    step_scale: Floats
    phase: Floats
    height: Floats
    height_setpoint: Floats  # the commanded height after the first of its two low-pass filters


def compute_plan(
    context_mujoco_qpos: Floats,
    mode: Floats,
    target_vel: Floats,
    movement_direction: Floats,
    facing_direction: Floats,
    height: Floats,
    **unused_inputs: Floats,
) -> dict[str, NDArray[Any]]:
    """Compute a plan. The arguments are the planner's input tensors, with the shapes of `DEFAULT_INPUTS`.

    Args:
        context_mujoco_qpos: The four frames that the plan continues.
        mode: One of `SUPPORTED_MODES`. Any other mode stands.
        target_vel: The speed in m/s. A value that is not positive selects the mode's default.
        movement_direction: In the world frame.
        facing_direction: In the world frame.
        height: The pelvis height of a squat in m. A negative value selects the default.
        unused_inputs: The other input tensors.

    Returns:
        `mujoco_qpos`, whose rows are the root position, the root quaternion (w, x, y, z) and 29 angles in
        hardware order; and `num_pred_frames`.
    """
    first_qpos = context_mujoco_qpos[:, 0]
    root_rotation = kinematics.quat_to_matrix(first_qpos[:, 3:7])
    yaw = np.arctan2(root_rotation[:, 1, 0], root_rotation[:, 0, 0])
    heading_rotation = axis_angle_to_matrix(Z, yaw)
    is_at_rest = np.sum(np.abs(context_mujoco_qpos[:, -1] - first_qpos), axis=-1)[:, None] < 1e-6
    state = _decode_state(first_qpos[:, 7:], root_rotation, is_at_rest)

    local_facing = apply_transpose(heading_rotation, facing_direction)
    target_yaw_rate, is_turning = _compute_target_yaw_rate(local_facing, state.velocity[:, 2])
    yaw_rate = _apply_low_pass(state.velocity[:, 2], target_yaw_rate, _TURN_TIME_CONSTANT)
    local_direction = _compute_local_direction(movement_direction, yaw, yaw_rate)
    target_velocity = _compute_target_velocity(local_direction, mode, target_vel)
    planar_velocity = _apply_low_pass(state.velocity[:, :2], target_velocity, _SPEED_TIME_CONSTANT)
    is_moving = (
        is_turning
        | (_compute_norm(target_velocity) > 1e-3)
        | (_compute_norm(planar_velocity) > 0.08)
        | (np.abs(yaw_rate) > 0.08)
    )

    squat_height = np.where(height < 0, _DEFAULT_SQUAT_HEIGHT, np.clip(height, gait.MIN_HEIGHT, _MAX_HEIGHT))
    target_height = np.where(mode == SQUAT_MODE, squat_height, gait.STANDING_HEIGHT)
    height_decay = np.exp(-_FRAME_TIMES / _HEIGHT_TIME_CONSTANT)
    height_setpoint = target_height + (state.height_setpoint - target_height) * height_decay
    command = gait.GaitCommand(
        velocity=np.concatenate([planar_velocity, yaw_rate[:, None]], axis=-1) * _FADE_OUT_WEIGHTS[:, None],
        height=_apply_low_pass(state.height, height_setpoint, _HEIGHT_TIME_CONSTANT),
        step_scale=_apply_low_pass(state.step_scale, np.where(is_moving, 1.0, 0.0), _STEP_TIME_CONSTANT)
        * _FADE_OUT_WEIGHTS,
        phase=state.phase + _FRAME_TIMES / _GAIT_STYLE.period,
    )
    motion = gait.generate_motion(command, _GAIT_STYLE, 1 / FRAME_RATE)

    rotated_position = apply_matrix(heading_rotation, motion.position)
    translation = (first_qpos[:, :3] - apply_matrix(heading_rotation, motion.position[:1])) * (X + Y)
    position = rotated_position + translation
    quat = gait.euler_to_quat(yaw + motion.yaw, motion.pitch, motion.roll)
    q = _blend_from_context(motion.q, first_qpos[:, 7:], is_at_rest) + _encode_state(command, height_setpoint)
    qpos = np.concatenate([position, quat, q], axis=-1)
    return {"mujoco_qpos": qpos[None], "num_pred_frames": np.array([FRAME_COUNT], np.int32)}


def _compute_norm(vectors: Floats) -> Floats:
    norm: Floats = np.sqrt(np.sum(vectors * vectors, axis=-1))
    return norm


def _apply_low_pass(initial_value: Floats, targets: Floats, time_constant: float) -> Floats:
    """Apply a first-order low-pass filter along the frames of `targets`, from the one row `initial_value`."""
    decay = np.exp(-1 / (FRAME_RATE * time_constant))
    frame_lag = np.arange(FRAME_COUNT)[:, None] - np.arange(FRAME_COUNT) - 1
    impulse_response = np.where(frame_lag >= 0, (1 - decay) * decay**frame_lag, 0)
    delta: Floats = impulse_response @ (targets - initial_value).reshape(FRAME_COUNT, -1)
    return initial_value + delta.reshape(*targets.shape)


def _compute_target_yaw_rate(facing: Floats, yaw_rate: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the yaw rate at each frame that turns the robot to `facing`, and whether that requires steps."""
    stopping_angle = _TURN_TIME_CONSTANT * yaw_rate
    heading_error = np.arctan2(facing[:, 1], facing[:, 0]) - stopping_angle
    turn_angle = np.clip(heading_error, -_MAX_TURN_ANGLE, _MAX_TURN_ANGLE)
    turn_rate = np.minimum(np.abs(turn_angle) / _TURN_DURATION, _MAX_YAW_RATE)
    max_angles = turn_rate * np.arange(FRAME_COUNT + 1) / FRAME_RATE
    angles = np.clip(turn_angle, -max_angles, max_angles)
    is_turning = (turn_rate > 0.02) & (turn_rate * (_FRAME_TIMES - _TURN_TIME_CONSTANT) < np.abs(turn_angle))
    return (angles[1:] - angles[:-1]) * FRAME_RATE, is_turning


def _compute_local_direction(movement_direction: Floats, yaw: Floats, yaw_rate: Floats) -> Floats:
    """Return the movement direction in the heading frame, at each frame.

    During an ongoing turn the direction initially rotates with the body, as it does on an arc, where commands
    keep arriving. Otherwise the policy, which observes future frames, would lean into a lateral step that is
    never executed.
    """
    yaw_delta = gait.integrate_rate(yaw_rate, 1 / FRAME_RATE)
    extrapolated_angle = yaw_rate[:1] * np.maximum(_FRAME_TIMES - _FRAME_TIMES[_ARC_START_FRAME], 0)
    arc_angle = np.clip(
        yaw_delta - yaw_delta[_ARC_START_FRAME],
        np.minimum(extrapolated_angle, 0),
        np.maximum(extrapolated_angle, 0),
    )
    heading_rotation = axis_angle_to_matrix(Z, yaw + yaw_delta - arc_angle * _ARC_WEIGHTS)
    return apply_transpose(heading_rotation, movement_direction * (X + Y))


def _compute_target_velocity(direction: Floats, mode: Floats, speed: Floats) -> Floats:
    """Return (vx, vy) at each frame: along `direction`, and scaled down to the speed limits."""
    speed = np.where(
        speed > 0, speed, np.where(mode == WALK_MODE, _DEFAULT_WALK_SPEED, _DEFAULT_SLOW_WALK_SPEED)
    )
    speed = np.where((mode == SLOW_WALK_MODE) | (mode == WALK_MODE), speed, 0.0)
    norm = _compute_norm(direction)
    velocity = direction[:, :2] * np.where(norm > 1e-3, speed / np.maximum(norm, 1e-3), 0.0)[:, None]
    vx = velocity[:, :1]
    vy = velocity[:, 1:]
    longitudinal_ratio = np.maximum(vx / _MAX_FORWARD_SPEED, -vx / _MAX_BACKWARD_SPEED)
    limit_ratio = np.maximum(longitudinal_ratio, np.abs(vy) / _MAX_LATERAL_SPEED)
    limited_velocity: Floats = velocity / np.maximum(limit_ratio, 1.0)
    return limited_velocity


def _blend_from_context(q: Floats, context_q: Floats, is_at_rest: NDArray[np.bool_]) -> Floats:
    """Blend from `context_q` to `q`. The legs are excluded while walking, as they already continue the context."""
    joint_indices = np.arange(NUM_JOINTS)
    is_wrist = np.isin(joint_indices, _WRIST_INDICES)
    joint_mask = np.where(is_at_rest, 1.0, 1.0 * (joint_indices >= 12)) * ~is_wrist
    context_weights = np.exp(-_FRAME_TIMES / _POSE_TIME_CONSTANT) * _FADE_OUT_WEIGHTS
    blended_q: Floats = q + (context_q - q[:1]) * joint_mask * context_weights[:, None]
    return blended_q


def _encode_state(command: gait.GaitCommand, height_setpoint: Floats) -> Floats:
    """Return the generator's state at each frame, as offsets of the joint angles."""
    cycle_angle = 2 * np.pi * command.phase
    scalar_states = [
        command.step_scale * np.cos(cycle_angle),
        command.step_scale * np.sin(cycle_angle),
        height_setpoint - command.height,
    ]
    state = np.concatenate([command.velocity, np.stack(scalar_states, axis=-1)], axis=-1)
    q_offsets: Floats = state @ (_WRIST_SCALE * np.eye(NUM_JOINTS)[_WRIST_INDICES])
    return q_offsets


def _decode_state(q: Floats, root_rotation: Floats, is_at_rest: NDArray[np.bool_]) -> _GeneratorState:
    """Invert `_encode_state`. A context that is at rest, or is not from this planner, has a zero state."""
    state = q[:, _WRIST_INDICES] / _WRIST_SCALE
    state = np.where(is_at_rest | (_compute_norm(state)[:, None] > 2.0), 0.0, state)
    step_scale = _compute_norm(state[:, 3:5])
    phase = np.where(step_scale > 0.05, np.arctan2(state[:, 4], state[:, 3]) / (2 * np.pi), _INITIAL_PHASE)
    # The height comes from the legs, because the first context's root has a fixed height for any pose.
    ankle_positions = apply_matrix(
        root_rotation[:, None], kinematics.compute_foot_poses(q[:, kinematics.LEG_INDICES])[..., :3]
    )
    pelvis_height = kinematics.ANKLE_HEIGHT - np.min(ankle_positions[..., 2], axis=-1)
    height = np.clip(pelvis_height + gait.compute_pelvis_drop(state), gait.MIN_HEIGHT, _MAX_HEIGHT)
    return _GeneratorState(state[:, :3], np.minimum(step_scale, 1.0), phase, height, height + state[:, 5])
