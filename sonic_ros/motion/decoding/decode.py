"""Converts a `RawClip` to a motion."""

from sonic_ros.motion.decoding.joint_names import expand_joints, log_missing_joints
from sonic_ros.motion.decoding.order_detection import resolve_orders
from sonic_ros.motion.decoding.orders import ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip
from sonic_ros.motion.derive import build_motion
from sonic_ros.motion.motion import Motion


def decode_clip(name: str, clip: RawClip, requested_orders: ColumnOrders) -> Motion:
    """Return the motion `name` at 50 Hz. The other arguments and the errors are those of `resolve_orders`."""
    orders = resolve_orders(clip, requested_orders)
    joint_indices = clip.get_joint_indices(orders)
    log_missing_joints(clip.source, joint_indices)
    joint_vel = None if clip.joint_vel is None else expand_joints(clip.joint_vel, joint_indices)
    return build_motion(name, clip.to_qpos(orders), clip.fps, joint_vel)
