"""The orders in which files store joints and quaternions."""

from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Indices
from sonic_ros.robot.joints import NUM_JOINTS, TO_POLICY

JOINT_ORDERS: dict[str, Indices] = {  # the hardware index of each column
    "hardware": np.arange(NUM_JOINTS),
    "isaaclab": TO_POLICY,
    "no-wrists": np.r_[0:19, 22:26],
    "unitree-23": np.r_[0:13, 15:20, 22:27],  # of the waist only yaw, and of each wrist only roll
}
QUAT_ORDERS: dict[str, Indices] = {  # the column of w, x, y and z
    "wxyz": np.arange(4),
    "xyzw": np.array([3, 0, 1, 2]),
}
PRODUCERS_BY_ORDER = {
    "hardware": "Unitree, MuJoCo, mjlab and GMR",
    "isaaclab": "Isaac Lab, BeyondMimic and SONIC",
    "no-wrists": "ASAP, PBHC and GMT",
    "unitree-23": "Unitree's tools for the 23-DoF G1",
    "wxyz": "Kimodo and MuJoCo",
    "xyzw": "LAFAN1 and Unitree",
}
JOINT_COUNTS = sorted({len(indices) for indices in JOINT_ORDERS.values()}, reverse=True)


class ColumnOrders(NamedTuple):
    """The order of a file's joint columns and of its quaternion columns.

    Attributes:
        joint: A key of `JOINT_ORDERS`, or "" if unknown.
        quat: A key of `QUAT_ORDERS`, or "" if unknown.
    """

    joint: str = ""
    quat: str = ""


UNKNOWN_ORDERS = ColumnOrders()
