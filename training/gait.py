"""The gait generator: computes the whole-body pose from a velocity, a height and a phase.

The training dataset, the planner and the shipped clips all use `generate_motion`. Time is the first axis.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot import joints
from training import kinematics
from training.kinematics import SIDE_SIGNS, X, Y, Z, apply_matrix, apply_transpose, axis_angle_to_matrix

STANDING_HEIGHT = 0.755  # m, of the pelvis
MIN_HEIGHT = 0.5  # m, of the pelvis


@dataclass(frozen=True, kw_only=True)
class GaitStyle:
    """The gait parameters. The defaults are the planner's.

    Attributes:
        period: The duration of two steps, s.
        duty_factor: The fraction of the period that a foot is in stance.
        step_height: The peak height of the swing foot, m.
        sway_amplitude: The lateral displacement of the pelvis, m.
        half_stance_width: The lateral offset of each foot, m.
        left_foot_offset: The distance by which the left foot stays ahead of the right, m.
        toe_out_angle: The outward yaw of each foot, rad.
        foot_pitch: The amplitude of the toes-down pitch after lift-off and toes-up before touchdown, rad.
        pelvis_pitch: A constant forward offset, rad.
        pelvis_roll: The amplitude of the pelvis's roll oscillation, rad.
        pelvis_yaw: The amplitude of the pelvis's yaw oscillation, rad.
        arm_swing_gain: Shoulder pitch for each metre between the feet, rad/m.
    """

    period: float = 0.76
    duty_factor: float = 0.6
    step_height: float = 0.07
    sway_amplitude: float = 0.022
    half_stance_width: float = kinematics.HALF_HIP_WIDTH
    left_foot_offset: float = 0.0
    toe_out_angle: float = 0.0
    foot_pitch: float = 0.0
    pelvis_pitch: float = 0.0
    pelvis_roll: float = 0.0
    pelvis_yaw: float = 0.0
    arm_swing_gain: float = 0.8


class GaitCommand(NamedTuple):
    """The generator's input at each frame, already smoothed.

    Attributes:
        velocity: (T, 3): vx and vy in the heading frame (m/s), and yaw rate (rad/s).
        height: (T,): the pelvis height, m.
        step_scale: (T,): 0 stands, and 1 steps at the full step height.
        phase: (T,), in cycles. The left foot touches down at 0.
    """

    velocity: Floats
    height: Floats
    step_scale: Floats
    phase: Floats


class Motion(NamedTuple):
    """A trajectory that starts at the origin, facing along x.

    Attributes:
        position: (T, 3): the pelvis position, m.
        yaw: (T,): the pelvis yaw, rad.
        pitch: (T,): the pelvis pitch, rad.
        roll: (T,): the pelvis roll, rad.
        q: (T, 29): joint angles in hardware order, rad.
        sole_height: (T, 2): left and right, m.
    """

    position: Floats
    yaw: Floats
    pitch: Floats
    roll: Floats
    q: Floats
    sole_height: Floats


def compute_pelvis_drop(velocity: Floats) -> Floats:
    """Return the distance in m by which the pelvis is lowered, so that the legs can reach a longer stride."""
    pelvis_drop: Floats = 0.047 * np.sum(velocity[..., :2] * velocity[..., :2], axis=-1)
    return pelvis_drop


def integrate_rate(rate: Floats, timestep: float) -> Floats:
    """Integrate `rate` over frames that are `timestep` s apart. The result is zero at the first frame."""
    integral: Floats = (np.cumsum(rate, axis=0) - 0.5 * (rate + rate[:1])) * timestep
    return integral


def euler_to_quat(yaw: Floats, pitch: Floats, roll: Floats) -> Floats:
    """Return the quaternions (T, 4), as w, x, y, z, of intrinsic z-y-x angles."""
    cos_yaw = np.cos(yaw / 2)
    sin_yaw = np.sin(yaw / 2)
    cos_pitch = np.cos(pitch / 2)
    sin_pitch = np.sin(pitch / 2)
    cos_roll = np.cos(roll / 2)
    sin_roll = np.sin(roll / 2)
    w = cos_pitch * cos_roll
    x = cos_pitch * sin_roll
    y = sin_pitch * cos_roll
    z = -sin_pitch * sin_roll
    components = [
        cos_yaw * w - sin_yaw * z,
        cos_yaw * x - sin_yaw * y,
        cos_yaw * y + sin_yaw * x,
        cos_yaw * z + sin_yaw * w,
    ]
    return np.stack(components, axis=-1)


def generate_motion(command: GaitCommand, style: GaitStyle, timestep: float) -> Motion:
    """Return the motion that follows `command`, whose frames are `timestep` s apart."""
    velocity = command.velocity
    step_scale = command.step_scale[:, None]
    foot_phase = command.phase[:, None] + np.array([0.0, 0.5])
    foot_phase = foot_phase - np.floor(foot_phase)
    swing_progress = np.clip((foot_phase - style.duty_factor) / (1 - style.duty_factor), 0.0, 1.0)
    # This grows during stance, and returns to its initial value during swing.
    time_since_midstance = style.period * (
        foot_phase - style.duty_factor / 2 - swing_progress * swing_progress * (3 - 2 * swing_progress)
    )
    crouch_depth = np.maximum(STANDING_HEIGHT - command.height, 0.0)

    cycle_angle = 2 * np.pi * (foot_phase[:, 0] - style.duty_factor / 2)
    weight_shift = command.step_scale * np.cos(cycle_angle)  # +1 over the left foot
    height = command.height - compute_pelvis_drop(velocity)
    pelvis_offset = (style.sway_amplitude * weight_shift)[:, None] * Y + height[:, None] * Z
    pitch = 2 * crouch_depth + 0.06 * velocity[:, 0] + style.pelvis_pitch
    roll = style.pelvis_roll * weight_shift
    yaw_offset = style.pelvis_yaw * command.step_scale * np.sin(cycle_angle)
    pelvis_rotation = (
        axis_angle_to_matrix(Z, yaw_offset) @ axis_angle_to_matrix(Y, pitch) @ axis_angle_to_matrix(X, roll)
    )[:, None]

    foot_yaw = -velocity[:, 2:] * time_since_midstance
    lateral_offset = (
        style.half_stance_width
        + 0.12 * np.abs(velocity[:, 1:2])
        + 0.08 * crouch_depth[:, None]
        - 0.012 * step_scale
    )
    forward_offset = 0.25 * crouch_depth[:, None] + SIDE_SIGNS * style.left_foot_offset / 2
    swing_profile = np.sin(np.pi * swing_progress)
    sole_height = style.step_height * step_scale * swing_profile * swing_profile
    foot_heading = axis_angle_to_matrix(Z, foot_yaw)
    midstance_position = forward_offset[..., None] * X + (SIDE_SIGNS * lateral_offset)[..., None] * Y
    ankle_position = (
        apply_matrix(foot_heading, midstance_position)
        - time_since_midstance[..., None] * (velocity * (X + Y))[:, None]
        + (kinematics.ANKLE_HEIGHT + sole_height)[..., None] * Z
    )
    foot_pitch = style.foot_pitch * step_scale * swing_profile * np.sin(2 * np.pi * swing_progress)
    toe_out_rotation = axis_angle_to_matrix(Z, foot_yaw + SIDE_SIGNS * style.toe_out_angle)
    foot_rotation = toe_out_rotation @ axis_angle_to_matrix(Y, foot_pitch)
    leg_q = kinematics.solve_leg_ik(
        apply_transpose(pelvis_rotation, ankle_position - pelvis_offset[:, None]),
        np.swapaxes(pelvis_rotation, -1, -2) @ foot_rotation,
    )

    # The arms swing in antiphase to the legs, and extend forward in a squat to clear the thighs.
    foot_separation = ankle_position[:, :1, 0] - ankle_position[:, 1:, 0]
    shoulder_pitch = style.arm_swing_gain * SIDE_SIGNS * foot_separation - 4 * crouch_depth[:, None]
    shoulder_selector = np.eye(joints.NUM_JOINTS)[kinematics.ARM_INDICES[:, 0], 12:]
    upper_body_q = joints.DEFAULT_POSE[12:] + shoulder_pitch @ shoulder_selector

    yaw = integrate_rate(velocity[:, 2], timestep)
    heading_rotation = axis_angle_to_matrix(Z, yaw)
    ground_position = integrate_rate(apply_matrix(heading_rotation, velocity * (X + Y)), timestep)
    position = ground_position + apply_matrix(heading_rotation, pelvis_offset)
    q = np.concatenate([leg_q.reshape(-1, 12), upper_body_q], axis=-1)
    return Motion(position, yaw + yaw_offset, pitch, roll, q, sole_height)
