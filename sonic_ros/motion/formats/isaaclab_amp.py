"""The npz of Isaac Lab's AMP tasks, which names its joints and bodies."""

from sonic_ros.motion.decoding.archive import Archive, ArchiveFormat
from sonic_ros.motion.decoding.orders import ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip


def _read_clip(archive: Archive) -> RawClip:
    joints = archive.read_joints("dof_positions", "dof_velocities")
    body_data = archive.read_bodies("body_positions", "body_rotations")
    return archive.build_clip(joints, body_data, ColumnOrders(quat="wxyz"))


FORMAT = ArchiveFormat("Isaac Lab AMP", ("dof_positions", "body_positions", "body_rotations"), _read_clip)
