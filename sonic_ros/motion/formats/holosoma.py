"""holosoma's npz: BeyondMimic's keys, but `joint_pos` is MuJoCo's qpos and `joint_vel` is its qvel."""

from sonic_ros.motion.decoding.archive import Archive, ArchiveFormat
from sonic_ros.motion.decoding.orders import JOINT_COUNTS, ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip


def _has_root_columns(archive: Archive) -> bool:
    name_count = len(archive.read_joint_names())
    joint_count = archive.read_frames("joint_pos", None).shape[1] - 7
    return joint_count in ([name_count, name_count - 1] if name_count else JOINT_COUNTS)


def _read_clip(archive: Archive) -> RawClip:
    qpos = archive.read_frames("joint_pos", None)
    qvel = archive.read_frames("joint_vel", qpos.shape[1] - 1) if "joint_vel" in archive.values else None
    joints = archive.select_joints(qpos[:, 7:], None if qvel is None else qvel[:, 6:])
    return RawClip(
        source=archive.source,
        fps=archive.read_fps(),
        root_pos=qpos[:, :3],
        root_quat=qpos[:, 3:7],
        joint_pos=joints.positions,
        joint_vel=joints.velocities,
        joint_indices=joints.indices,
        bodies=archive.read_stored_bodies("body_pos_w", "body_names"),
        default_orders=ColumnOrders("hardware", "wxyz"),
    )


FORMAT = ArchiveFormat("holosoma", ("joint_pos", "body_pos_w"), _read_clip, _has_root_columns)
