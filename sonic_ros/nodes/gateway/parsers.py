"""Conversions that the gateway runs, because these messages become thousands of Python objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.inputs.named_joints import get_joint_indices
from sonic_ros.motion.stream import Chunk, make_chunk
from sonic_ros.robot import joints


def _reshape_frames(field_name: str, values: Sequence[float], frame_count: int, frame_size: int) -> Floats:
    if len(values) != frame_count * frame_size:
        raise InputError(
            f"{field_name} has {len(values)} values; send {frame_size} for each of the {frame_count} "
            "root_orientations"
        )
    return np.asarray(values).reshape(frame_count, frame_size)


def read_reference(message: Any) -> Chunk:
    """Convert a `sonic_ros/msg/Reference` to a chunk, with joints in policy order and quaternions as wxyz.

    Raises:
        InputError: The message's joint names, array sizes or values are invalid.
    """
    frame_count = len(message.root_orientations)
    arrays = {"body_quat": np.array([(quat.w, quat.x, quat.y, quat.z) for quat in message.root_orientations])}
    if message.joint_positions or not message.smpl_joints:
        joint_indices = get_joint_indices(tuple(message.joint_names) or joints.NAMES, joints.NAMES)
        if len(joint_indices) != joints.NUM_JOINTS:
            raise InputError(
                f"joint_names has {len(joint_indices)} names; give all {joints.NUM_JOINTS}, or none"
            )
        column_order = np.argsort(joint_indices)[joints.TO_POLICY]
        for array_name, field_name in (("joint_pos", "joint_positions"), ("joint_vel", "joint_velocities")):
            frames = _reshape_frames(field_name, getattr(message, field_name), frame_count, joints.NUM_JOINTS)
            arrays[array_name] = frames[:, column_order]
    for field_name, frame_size in (("smpl_joints", 72), ("smpl_pose", 63)):
        values = getattr(message, field_name)
        if values:
            arrays[field_name] = _reshape_frames(field_name, values, frame_count, frame_size)
    return make_chunk(arrays, message.first_frame, message.first_frame + frame_count - 1)


def join_bytes(message: Any) -> bytes:
    """Return the data of a ByteMultiArray."""
    return b"".join(message.data)


def decode_keys(serialized: bytes) -> str:
    """Return the text of a serialized String. Invalid UTF-8 is replaced, so the other keys are still applied."""
    return serialized[8:].partition(b"\0")[0].decode(errors="replace")  # after the CDR header and the length
