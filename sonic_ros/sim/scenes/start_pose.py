"""Where the robot starts in a scene."""

from typing import NamedTuple

import mujoco
import numpy as np

from sonic_ros.errors import InputError
from sonic_ros.robot.rotations import compute_yaw, rotate_vector, yaw_to_quat
from sonic_ros.sim.config import SCENE_PREFIX, WorldConfig
from sonic_ros.sim.scenes.ground import find_ground_height, find_terrain_height

START_SITE = "robot_start"
_MAX_GROUND_RISE = 0.65  # m above the expected height; a higher surface, such as a table's, is an obstacle
_MAX_GROUND_DROP = 1.0  # m below an explicit z, which may therefore be that of the pelvis
_MAX_UNEVENNESS = 0.12  # m between the highest and the lowest ground beneath the soles
# The area that the soles cover in the default pose, in m from the pelvis in the heading frame.
_SOLE_POINTS = [(x, y, 0.0) for x in (-0.055, 0.035, 0.125) for y in (-0.15, -0.09, 0.09, 0.15)]


class StartPose(NamedTuple):
    """The point of the ground on which the robot stands, in m, and its heading in rad."""

    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    yaw: float = 0.0


class StartPoseError(InputError):
    """The robot cannot stand at `pose` because of `cause`. `hint` is a sentence."""

    def __init__(self, config: WorldConfig, pose: StartPose, cause: str, hint: str = "") -> None:
        super().__init__(
            f"{config.scene}: at the start pose x={pose.x:g}, y={pose.y:g}, yaw={pose.yaw:g}, {cause}. Choose "
            f"another start_pose, or specify the height of the ground as x,y,z,yaw. {hint}".rstrip()
        )
        self.pose = pose

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        """Let an evaluation's worker return the message."""
        return InputError, (str(self),)


def _get_requested_pose(model: mujoco.MjModel, data: mujoco.MjData, config: WorldConfig) -> tuple[float, ...]:
    site_id = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SITE, SCENE_PREFIX + START_SITE)
    if config.start_pose or site_id < 0:
        return config.start_pose or (0.0, 0.0, 0.0)
    quat = np.empty(4)
    mujoco.mju_mat2Quat(quat, data.site_xmat[site_id])
    return (*data.site_xpos[site_id].tolist(), compute_yaw(quat.tolist()))


def find_start_pose(model: mujoco.MjModel, data: mujoco.MjData, config: WorldConfig) -> StartPose:
    """Return `config.start_pose`, or else the scene's `START_SITE`, or else the origin, on the ground.

    Args:
        model: The world of `config`.
        data: With the positions of its initial state.
        config: The world.

    Raises:
        StartPoseError: There is no ground beneath the soles, or it is too uneven to stand on.
    """
    x, y, *heights, yaw = _get_requested_pose(model, data, config)
    expected_height = heights[0] if heights else max(find_terrain_height(model, data, x, y) or 0.0, 0.0)
    pose = StartPose(x, y, expected_height, yaw)
    ray_origin = np.array([x, y, expected_height + _MAX_GROUND_RISE])
    ray_origins = [ray_origin + rotate_vector(yaw_to_quat(yaw), point) for point in _SOLE_POINTS]
    hits = [find_ground_height(model, data, origin) for origin in ray_origins]
    ground_heights = [height for height in hits if height is not None]
    if len(ground_heights) < len(hits):
        raise StartPoseError(config, pose, "there is no ground beneath the robot")
    if heights and max(ground_heights) < expected_height - _MAX_GROUND_DROP:
        cause = f"there is no ground within {_MAX_GROUND_DROP:g} m beneath z={expected_height:g}"
        raise StartPoseError(config, pose, cause)
    if np.ptp(ground_heights) > _MAX_UNEVENNESS:
        cause = (
            f"the robot intersects an obstacle or stands on an edge: the ground beneath its soles varies by "
            f"{np.ptp(ground_heights):.2f} m, and the limit is {_MAX_UNEVENNESS:g} m"
        )
        raise StartPoseError(config, pose, cause)
    return pose._replace(z=round(max(ground_heights), 6))
