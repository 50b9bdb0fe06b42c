"""One array `qpos`, optionally with an object's pose in its last 7 columns.

holosoma's retargeter and MuJoCo start a row with the position; OmniRetarget starts it with the quaternion.
"""

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.motion.containers.errors import NotAMotionError
from sonic_ros.motion.decoding.archive import Archive, ArchiveFormat
from sonic_ros.motion.decoding.orders import JOINT_COUNTS, ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip, compute_norm_errors
from sonic_ros.robot.joints import QPOS_SIZE

_OMNIRETARGET_FPS = 30.0
_UNIT_NORM_TOLERANCE = 1e-4


def _is_pose(columns: Floats) -> bool:
    """Return whether the (T, 7) `columns` start or end with a unit quaternion."""
    return any(compute_norm_errors(quats).max() < 0.05 for quats in (columns[:, :4], columns[:, 3:]))


def _read_clip(archive: Archive) -> RawClip:
    qpos = archive.read_frames("qpos", None)
    has_names = bool(archive.read_joint_names())
    if qpos.shape[1] == QPOS_SIZE + 7 and _is_pose(qpos[:, QPOS_SIZE:]):
        qpos = qpos[:, :QPOS_SIZE]
    if qpos.shape[1] <= 7 or not (has_names or qpos.shape[1] - 7 in JOINT_COUNTS):
        raise NotAMotionError(
            f"{archive.source}: its qpos has shape {qpos.shape}; expected {QPOS_SIZE} columns: the pelvis pose and "
            "the G1's 29 joints. An object's pose may follow them."
        )
    leading_error = compute_norm_errors(qpos[:, :4]).max()
    trailing_error = compute_norm_errors(qpos[:, 3:7]).max()
    if max(leading_error, trailing_error) < _UNIT_NORM_TOLERANCE:
        raise InputError(
            f"{archive.source}: columns 0 to 3 of `qpos` are a unit quaternion, as OmniRetarget writes it, and so "
            "are columns 3 to 6, as holosoma and MuJoCo write it. Save it as a CSV file with a header."
        )
    is_quat_first = leading_error < trailing_error
    joints = archive.select_joints(qpos[:, 7:])
    return RawClip(
        source=archive.source,
        fps=archive.read_fps(_OMNIRETARGET_FPS if is_quat_first else None),
        root_pos=qpos[:, 4:7] if is_quat_first else qpos[:, :3],
        root_quat=qpos[:, :4] if is_quat_first else qpos[:, 3:7],
        joint_pos=joints.positions,
        joint_indices=joints.indices,
        default_orders=ColumnOrders("hardware", "wxyz"),
    )


FORMAT = ArchiveFormat("holosoma's retargeter, OmniRetarget", ("qpos",), _read_clip)
