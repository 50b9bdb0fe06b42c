"""The pickle of GMR and TWIST2, and of GMT, which has no wrists. Its bodies are in the pelvis frame."""

from sonic_ros.motion.decoding.archive import Archive, ArchiveFormat
from sonic_ros.motion.decoding.orders import ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip


def _read_clip(archive: Archive) -> RawClip:
    joints = archive.read_joints("dof_pos")
    has_bodies = archive.values.get("local_body_pos") is not None
    return RawClip(
        source=archive.source,
        fps=archive.read_fps(),
        root_pos=archive.read_frames("root_pos", 3),
        root_quat=archive.read_frames("root_rot", 4),
        joint_pos=joints.positions,
        joint_indices=joints.indices,
        bodies=archive.read_stored_bodies("local_body_pos", "link_body_list", is_local=True)
        if has_bodies
        else None,
        default_orders=ColumnOrders("hardware", "xyzw"),
    )


FORMAT = ArchiveFormat("GMR, GMT", ("dof_pos", "root_pos", "root_rot"), _read_clip)
