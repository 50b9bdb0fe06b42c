"""PHUMA's npy file, which holds a pickled dict."""

from sonic_ros.motion.decoding.archive import Archive, ArchiveFormat
from sonic_ros.motion.decoding.orders import ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip


def _read_clip(archive: Archive) -> RawClip:
    joints = archive.read_joints("dof_pos")
    return RawClip(
        source=archive.source,
        fps=archive.read_fps(),
        root_pos=archive.read_frames("root_trans", 3),
        root_quat=archive.read_frames("root_ori", 4),
        joint_pos=joints.positions,
        joint_indices=joints.indices,
        default_orders=ColumnOrders("hardware", "xyzw"),
    )


FORMAT = ArchiveFormat("PHUMA", ("dof_pos", "root_trans", "root_ori"), _read_clip)
