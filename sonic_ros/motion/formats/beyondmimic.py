"""Joint angles and world body poses under BeyondMimic's keys.

BeyondMimic and SONIC's deployment use Isaac Lab's joint order; mjlab, wbc-mjlab and UniLab use hardware order.
UniLab's body 0 is the world. Few of these files name their joints, so the stored bodies determine the order.
"""

from sonic_ros.motion.decoding.archive import Archive, ArchiveFormat
from sonic_ros.motion.decoding.orders import ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip

_JOINT_ORDERS_BY_TAG = {"mj": "hardware", "il": "isaaclab"}  # the `joint_order` of SONIC's converter


def _read_clip(archive: Archive) -> RawClip:
    joints = archive.read_joints("joint_pos", "joint_vel")
    body_data = archive.read_bodies("body_pos_w", "body_quat_w")
    joint_order = _JOINT_ORDERS_BY_TAG.get("".join(archive.read_names("joint_order")), "")
    return archive.build_clip(joints, body_data, ColumnOrders(joint_order, "wxyz"))


FORMAT = ArchiveFormat(
    "BeyondMimic, mjlab, UniLab, HDMI", ("joint_pos", "body_pos_w", "body_quat_w"), _read_clip
)
