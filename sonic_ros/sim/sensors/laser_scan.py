"""A level, planar scan: the nearest lidar return in each direction from `base_footprint`."""

import math
from typing import Any

import numpy as np

from sonic_ros.arrays import Floats, Tensor
from sonic_ros.robot.joints import NAMES
from sonic_ros.robot.kinematics import Kinematics, compute_footprint_offset
from sonic_ros.robot.rotations import compute_yaw

BIN_COUNT = 360
MIN_ANGLE = -math.pi  # rad, of the first bin's centre
ANGLE_INCREMENT = math.tau / BIN_COUNT
MIN_HEIGHT = 0.1  # m above the lower sole; a lower return is the floor
MAX_HEIGHT = 1.5  # m; the robot passes under a higher one


class ScanProjector:
    """Projects returns onto the floor.

    Args:
        model: The compiled world, which defines the layout of `qpos`.
    """

    def __init__(self, model: Any) -> None:
        self._kinematics = Kinematics()
        self._joint_addresses = [model.joint(name).qposadr[0] for name in NAMES]

    def compute_ranges(self, world_points: Floats, qpos: Floats) -> Tensor:
        """Return the (360,) horizontal ranges in m, counterclockwise from behind; inf where there is no obstacle.

        Args:
            world_points: (N, 3) returns in the world frame, in m.
            qpos: The world's generalised positions at the scan's timestamp.
        """
        quat = qpos[3:7].tolist()
        self._kinematics.set_pose(quat, qpos[self._joint_addresses])
        offsets = world_points - qpos[:3] - compute_footprint_offset(self._kinematics.get_sole_corners())
        x, y, _ = offsets[(offsets[:, 2] >= MIN_HEIGHT) & (offsets[:, 2] <= MAX_HEIGHT)].T
        angles = np.arctan2(y, x) - compute_yaw(quat)
        bin_indices = np.rint((angles - MIN_ANGLE) / ANGLE_INCREMENT).astype(int) % BIN_COUNT
        ranges = np.full(BIN_COUNT, np.inf, np.float32)
        np.minimum.at(ranges, bin_indices, np.hypot(x, y).astype(np.float32))
        return ranges
