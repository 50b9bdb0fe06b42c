"""A clip as a format's module extracts it, in the file's own column orders and at its own frame rate."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats, Indices
from sonic_ros.errors import InputError
from sonic_ros.motion.decoding.joint_names import expand_joints
from sonic_ros.motion.decoding.orders import (
    JOINT_COUNTS,
    JOINT_ORDERS,
    QUAT_ORDERS,
    UNKNOWN_ORDERS,
    ColumnOrders,
)
from sonic_ros.motion.decoding.stored_bodies import StoredBodies
from sonic_ros.motion.limits import check_duration

_MAX_ROOT_DISTANCE = 1e6  # m
_MAX_TYPICAL_NORM_ERROR = 0.05
_MAX_NORM_ERROR = 0.25  # in single frames: filtering or interpolating the components shortens a quaternion


class ReadOptions(NamedTuple):
    """What the user has specified about a file.

    Attributes:
        fps: Frame rate of a file that stores none.
        orders: Joint and quaternion orders. Those left empty come from the file or are detected from its data.
        trust_pickle: Allow a pickle that is not plain data, which can execute arbitrary code.
    """

    fps: float | None = None
    orders: ColumnOrders = UNKNOWN_ORDERS
    trust_pickle: bool = False


@dataclass(kw_only=True)
class RawClip:
    """T frames of finite values.

    Attributes:
        source: Names the file in messages.
        fps: Frame rate.
        root_pos: (T, 3) m, of the pelvis.
        root_quat: (T, 4), of the pelvis.
        joint_pos: (T, N) rad.
        joint_vel: (T, N) rad/s.
        joint_indices: (N,) the hardware index of each joint column, if the file determines them.
        quat_order: A key of `QUAT_ORDERS`, if the file determines it.
        bodies: The stored body positions, against which the interpretation is verified.
        default_orders: The format's convention, which applies unless the data clearly contradicts it.

    Raises:
        InputError: The shapes disagree, a quaternion is not normalised, or a joint angle exceeds 2π.
    """

    source: object
    fps: float
    root_pos: Floats
    root_quat: Floats
    joint_pos: Floats
    joint_vel: Floats | None = None
    joint_indices: Indices | None = None
    quat_order: str = ""
    bodies: StoredBodies | None = None
    default_orders: ColumnOrders = UNKNOWN_ORDERS

    def __post_init__(self) -> None:
        arrays = (
            self.root_pos,
            self.root_quat,
            self.joint_pos,
            self.joint_vel,
            self.bodies.positions if self.bodies else None,
        )
        frame_counts = sorted({len(values) for values in arrays if values is not None})
        if len(frame_counts) > 1:
            raise InputError(
                f"{self.source}: its arrays have different frame counts ({frame_counts}). Export the clip again."
            )
        check_duration(self.source, len(self.joint_pos), self.fps)
        if self.joint_indices is None and self.joint_pos.shape[1] not in JOINT_COUNTS:
            raise InputError(
                f"{self.source}: its joint angles have shape {self.joint_pos.shape} and no names; expected "
                f"{' or '.join(map(str, JOINT_COUNTS))} joints. Export the clip for the G1."
            )
        check_quaternions(self.source, self.root_quat)
        max_angle = max(self.joint_pos.max(), -self.joint_pos.min())
        if max_angle > math.tau:
            raise InputError(
                f"{self.source}: a joint angle is {max_angle:.1f}, which suggests degrees. Use radians."
            )
        max_distance = float(np.abs(self.root_pos).max())
        if max_distance > _MAX_ROOT_DISTANCE:
            raise InputError(f"{self.source}: a pelvis coordinate is {max_distance:.3g}. Store it in metres.")

    def get_joint_indices(self, orders: ColumnOrders) -> Indices:
        """Return the hardware index of each joint column, assuming that the data is in `orders`."""
        return JOINT_ORDERS[orders.joint] if self.joint_indices is None else self.joint_indices

    def to_qpos(self, orders: ColumnOrders, frame_indices: slice | Indices = slice(None)) -> Floats:
        """Return (frames, 36) qpos in w x y z and hardware order, assuming that the data is in `orders`."""
        quat = self.root_quat[frame_indices].take(QUAT_ORDERS[orders.quat], axis=1).astype(float)
        quat /= np.linalg.norm(quat, axis=1, keepdims=True)
        joint_pos = expand_joints(self.joint_pos[frame_indices], self.get_joint_indices(orders))
        return np.hstack([self.root_pos[frame_indices], quat, joint_pos])


def compute_norm_errors(quats: Floats) -> Floats:
    """Return the distance from 1 of the norm of each of the (T, 4) `quats`."""
    errors: Floats = np.abs(np.sqrt(np.einsum("ij,ij->i", quats, quats, dtype=float)) - 1)
    return errors


def check_quaternions(source: object, quats: Floats) -> None:
    """Raise an `InputError` that names `source` unless all of the (T, 4) `quats` have approximately unit norm."""
    errors = compute_norm_errors(quats)
    is_typically_unit = np.median(errors) <= _MAX_TYPICAL_NORM_ERROR
    invalid_indices = np.flatnonzero(
        errors > (_MAX_NORM_ERROR if is_typically_unit else _MAX_TYPICAL_NORM_ERROR)
    )
    if len(invalid_indices):
        frame_index = invalid_indices[0]
        quat = quats[frame_index].astype(float).round(3).tolist()
        raise InputError(
            f"{source}: the pelvis orientation in frame {frame_index}, {quat}, "
            "is not a unit quaternion. Store a quaternion, not Euler angles."
        )
