"""Initial states of an episode that skips the start sequence."""

import functools
import math
import threading

import mujoco
import numpy as np

from sonic_ros.motion.derive import compute_angular_velocities, compute_motion_qpos, compute_time_derivative
from sonic_ros.motion.motion import Motion
from sonic_ros.robot.kinematics import Kinematics
from sonic_ros.robot.rotations import compute_yaw, multiply_quats, quat_to_matrix, rotate_vector, yaw_to_quat
from sonic_ros.sim.robot import SimulatedG1

_INITIAL_FRAME_COUNT = 9  # whose median velocity replaces that of a displaced first frame
_MAX_INITIAL_SPEED_ERROR = 1.0  # m/s from that median


@functools.lru_cache(maxsize=64)
def _get_kinematics(thread_id: int) -> Kinematics:
    return Kinematics()


def place_on_ground(robot: SimulatedG1, min_height: float = 0.0) -> None:
    """Put the soles on the start pose's ground, or the pelvis `min_height` m above it if that is higher."""
    kinematics = _get_kinematics(threading.get_ident())
    kinematics.set_pose(robot.state.quat.tolist(), robot.state.q)
    standing_height = -float(kinematics.get_sole_corners()[..., 2].min())
    robot.position[2] = robot.start_pose.z + max(min_height, standing_height)
    mujoco.mj_forward(robot.model, robot.data)


def set_clip_state(robot: SimulatedG1, clip: Motion) -> str:
    """Give a robot without hands the pose and velocity of the clip's first frame, at its start pose.

    It takes the clip's heading unless its world has a placement.

    Returns:
        A warning if that frame is displaced from the next ones, whose median velocity is then used; or "".
    """
    qpos = compute_motion_qpos(clip)[:_INITIAL_FRAME_COUNT]
    quat = qpos[0, 3:7].tolist()
    qpos_derivative = compute_time_derivative(qpos)
    angular_velocities = compute_angular_velocities(qpos[:, None, 3:7])[:, 0] @ quat_to_matrix(quat)
    velocities = np.hstack([qpos_derivative[:, :3], angular_velocities, qpos_derivative[:, 7:]])
    qvel = velocities[0]
    median_qvel = np.median(velocities, axis=0)
    warning = ""
    if math.dist(qvel[:3], median_qvel[:3]) > _MAX_INITIAL_SPEED_ERROR:
        warning = (
            f"the initial pelvis speed is {math.hypot(*qvel[:3]):.1f} m/s, against "
            f"{math.hypot(*median_qvel[:3]):.1f} m/s in the next frames, so the robot starts with their "
            "velocity; remove the clip's first frame"
        )
        qvel = median_qvel
    data = robot.data
    data.qpos[3 : qpos.shape[1]] = qpos[0, 3:]
    data.qvel[: len(qvel)] = qvel
    data.ctrl[: len(robot.state.q)] = robot.state.q
    if robot.world.has_placement:
        rotation = yaw_to_quat(robot.start_pose.yaw - compute_yaw(quat))
        data.qpos[3:7] = multiply_quats(rotation, quat)
        data.qvel[:3] = rotate_vector(rotation, qvel[:3].tolist())
    place_on_ground(robot, min_height=qpos[0, 2])
    return warning
