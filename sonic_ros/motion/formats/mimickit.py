"""MimicKit's pickle. Each of its `frames` is the pelvis position, its rotation vector and the joint angles."""

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.motion.decoding.archive import Archive, ArchiveFormat
from sonic_ros.motion.decoding.orders import ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip
from sonic_ros.robot.joints import NUM_JOINTS


def _convert_rotation_vectors(vectors: Floats) -> Floats:
    """Return the (T, 4) quaternions, w x y z, of (T, 3) exponential maps."""
    angles = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.hstack([np.cos(angles / 2), vectors * np.sinc(angles / (2 * np.pi)) / 2])


def _read_clip(archive: Archive) -> RawClip:
    frames = archive.read_frames("frames", 6 + NUM_JOINTS)
    return RawClip(
        source=archive.source,
        fps=archive.read_fps(),
        root_pos=frames[:, :3],
        root_quat=_convert_rotation_vectors(frames[:, 3:6]),
        joint_pos=frames[:, 6:],
        quat_order="wxyz",
        default_orders=ColumnOrders(joint="hardware"),
    )


FORMAT = ArchiveFormat("MimicKit", ("frames", "loop_mode"), _read_clip)
