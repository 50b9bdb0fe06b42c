"""The pickle that SONIC's training, ASAP and PBHC read: a dict of clips by name. The latter two have no wrists."""

import numpy as np

from sonic_ros.arrays import Indices
from sonic_ros.motion.decoding.archive import Archive, ArchiveFormat
from sonic_ros.motion.decoding.orders import JOINT_ORDERS, ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip
from sonic_ros.robot.joints import NAMES

_JOINT_AXES = np.eye(3)[[0 if "roll" in name else 2 if "yaw" in name else 1 for name in NAMES]]
_MAX_OFF_AXIS_ANGLE = 1e-3  # rad


def _find_joint_indices(archive: Archive, joint_count: int) -> Indices | None:
    """Identify the joint order by `pose_aa`, whose row n + 1 is joint n's axis times its angle."""
    if archive.values.get("pose_aa") is None:
        return None
    rotations = archive.read_frames("pose_aa", None, 3)[:, 1 : 1 + joint_count]
    max_rotations = np.abs(rotations[:: max(len(rotations) // 1000, 1)]).max(axis=0)
    matching_orders = [
        indices
        for indices in JOINT_ORDERS.values()
        if len(indices) == joint_count == len(max_rotations)
        and (max_rotations * (1 - _JOINT_AXES[indices])).max() < _MAX_OFF_AXIS_ANGLE
    ]
    return matching_orders[0] if len(matching_orders) == 1 else None


def _read_clip(archive: Archive) -> RawClip:
    joint_pos, _, joint_indices = archive.read_joints("dof")
    if joint_indices is None and joint_pos.shape[1] != len(NAMES):
        joint_indices = _find_joint_indices(archive, joint_pos.shape[1])
    return RawClip(
        source=archive.source,
        fps=archive.read_fps(),
        root_pos=archive.read_frames("root_trans_offset", 3),
        root_quat=archive.read_frames("root_rot", 4),
        joint_pos=joint_pos,
        joint_indices=joint_indices,
        default_orders=ColumnOrders("hardware", "xyzw"),
    )


FORMAT = ArchiveFormat("SONIC's training, ASAP", ("dof", "root_trans_offset", "root_rot"), _read_clip)
