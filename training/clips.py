"""The three clips that ship with the starter. Each begins and ends standing."""

from pathlib import Path

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot import joints
from sonic_ros.robot.joints import CONTROL_PERIOD, CONTROL_RATE, NUM_JOINTS
from training import dataset, gait, kinematics

_Segment = tuple[float, tuple[float, ...]]  # a duration in s, and the row to repeat for it

_TIME_CONSTANTS = (0.2, 0.25)  # s
_STAND_COMMAND = (0, 0, 0, gait.STANDING_HEIGHT, 0)
_RAISED_RIGHT_ARM_POSE = (-1.2, -0.7, -0.3, -0.2, 0, 0, 0)  # hardware order


def _expand_segments(*segments: _Segment) -> Floats:
    blocks = [np.tile(row, (round(duration * CONTROL_RATE), 1)) for duration, row in segments]
    return np.concatenate(blocks, dtype=float)


def _generate_clip(*segments: _Segment) -> gait.Motion:
    commands = _expand_segments((0.5, _STAND_COMMAND), *segments, (2.5, _STAND_COMMAND))
    return dataset.follow_commands(commands, gait.GaitStyle(), _TIME_CONSTANTS)


def generate_wave() -> gait.Motion:
    """Generate a clip that waves the right arm."""
    motion = _generate_clip((4.0, _STAND_COMMAND))
    is_raised = _expand_segments((0.5, (0,)), (4.0, (1,)), (2.5, (0,)))
    blend_weight = dataset.apply_low_pass(is_raised, *_TIME_CONSTANTS)
    arm_q = np.tile(_RAISED_RIGHT_ARM_POSE, (len(blend_weight), 1))
    arm_q[:, 2] += 0.45 * np.sin(2 * np.pi * 1.1 * CONTROL_PERIOD * np.arange(len(blend_weight)))
    right_arm_indices = kinematics.ARM_INDICES[1]
    motion.q[:, right_arm_indices] += blend_weight * (arm_q - joints.DEFAULT_POSE[right_arm_indices])
    return motion


def generate_squat() -> gait.Motion:
    """Generate a clip that squats to a pelvis height of 0.55 m."""
    return _generate_clip((2.5, (0, 0, 0, 0.55, 0)))


def generate_walk() -> gait.Motion:
    """Generate a clip that walks straight, turns left by 90°, and walks straight again."""
    straight_command = (0.5, 0, 0, gait.STANDING_HEIGHT, 1)
    turn_command = (0.5, 0, 0.5, gait.STANDING_HEIGHT, 1)
    return _generate_clip((3.0, straight_command), (np.pi, turn_command), (2.0, straight_command))


CLIP_GENERATORS = {"wave": generate_wave, "squat": generate_squat, "walk": generate_walk}


def write_clip(output_directory: Path, motion: gait.Motion) -> None:
    """Write `motion` as a SONIC clip directory with the root body only."""
    joint_pos = motion.q[:, joints.TO_POLICY]
    joint_vel = np.gradient(joint_pos, CONTROL_PERIOD, axis=0)
    root_quat = gait.euler_to_quat(motion.yaw, motion.pitch, motion.roll)
    tables = {
        "joint_pos": ([f"joint_{i}" for i in range(NUM_JOINTS)], joint_pos),
        "joint_vel": ([f"joint_vel_{i}" for i in range(NUM_JOINTS)], joint_vel),
        "body_pos": ([f"body_0_{axis}" for axis in "xyz"], motion.position),
        "body_quat": ([f"body_0_{axis}" for axis in "wxyz"], root_quat),
    }
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, (column_names, rows) in tables.items():
        path = output_directory / f"{name}.csv"
        np.savetxt(path, rows.round(5) + 0.0, "%.6g", ",", header=",".join(column_names), comments="")
    metadata = (
        f"Metadata for: {output_directory.name}\n\n"
        "Body part indexes:\n[0]\n\n"
        f"Total timesteps: {len(joint_pos)}\n"
    )
    (output_directory / "metadata.txt").write_text(metadata, encoding="utf-8")
