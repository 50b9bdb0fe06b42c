"""Quaternions as w, x, y, z with the Hamilton product; the world has x forward and z up.

Functions on single rotations take and return plain floats, which is several times faster than numpy
for four numbers. Array functions expect the quaternion on the last axis. Angles are in rad.
"""

import math
from collections.abc import Sequence

import numpy as np

from sonic_ros.arrays import Floats

Quat = tuple[float, float, float, float]
Vector = tuple[float, float, float]
IDENTITY: Quat = (1.0, 0.0, 0.0, 0.0)


def multiply_quats(a: Sequence[float], b: Sequence[float]) -> Quat:
    """Return the product `a b`: the rotation `b` followed by the rotation `a`."""
    aw, ax, ay, az = a
    bw, bx, by, bz = b
    return (
        aw * bw - ax * bx - ay * by - az * bz,
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
    )


def conjugate_quat(quat: Sequence[float]) -> Quat:
    """Return the conjugate, which is the inverse of a unit quaternion."""
    return (quat[0], -quat[1], -quat[2], -quat[3])


def rotate_vector(quat: Sequence[float], vector: Sequence[float]) -> Vector:
    """Rotate `vector` by `quat`, which is not normalised first: the networks were deployed that way."""
    w, x, y, z = quat
    vx, vy, vz = vector
    cos_angle = 2 * w * w - 1
    axis_scale = 2 * (x * vx + y * vy + z * vz)
    return (
        cos_angle * vx + 2 * w * (y * vz - z * vy) + axis_scale * x,
        cos_angle * vy + 2 * w * (z * vx - x * vz) + axis_scale * y,
        cos_angle * vz + 2 * w * (x * vy - y * vx) + axis_scale * z,
    )


def compute_gravity(quat: Sequence[float]) -> Vector:
    """Return the direction of gravity in the frame of a body with orientation `quat`."""
    w, x, y, z = quat  # `rotate_vector` of (0, 0, -1) by the conjugate, expanded: each tick needs three
    return (2 * w * y - 2 * z * x, -2 * w * x - 2 * z * y, 1 - 2 * w * w - 2 * z * z)


def compute_yaw(quat: Sequence[float]) -> float:
    """Return the angle about the world's z axis from the world's x axis to the body's, in [-pi, pi]."""
    w, x, y, z = quat
    return math.atan2(2 * (w * z + x * y), 2 * (w * w + x * x) - 1)


def yaw_to_quat(yaw: float) -> Quat:
    """Return the rotation by `yaw` about the z axis."""
    return (math.cos(yaw / 2), 0.0, 0.0, math.sin(yaw / 2))


def compute_heading_quat(quat: Sequence[float]) -> Quat:
    """Return the rotation about the z axis that has the yaw of `quat`."""
    return yaw_to_quat(compute_yaw(quat))


def wrap_angle(angle: float) -> float:
    """Return the equivalent angle in [-pi, pi]."""
    return math.remainder(angle, math.tau)


def _compute_matrix_rows(quat: Sequence[float]) -> tuple[Vector, Vector, Vector]:
    w, x, y, z = quat
    scale = 2 / (w * w + x * x + y * y + z * z)
    return (
        (1 - scale * (y * y + z * z), scale * (x * y - w * z), scale * (x * z + w * y)),
        (scale * (x * y + w * z), 1 - scale * (x * x + z * z), scale * (y * z - w * x)),
        (scale * (x * z - w * y), scale * (y * z + w * x), 1 - scale * (x * x + y * y)),
    )


def quat_to_matrix(quat: Sequence[float]) -> Floats:
    """Return the (3, 3) rotation matrix of the normalised `quat`."""
    return np.array(_compute_matrix_rows(quat))


def quats_to_matrices(quats: Floats) -> Floats:
    """Return the (N, 3, 3) rotation matrices of the normalised (N, 4) `quats`."""
    return np.array(_compute_matrix_rows(list(quats.T))).transpose(2, 0, 1)


def multiply_quat_arrays(a: Floats, b: Floats) -> Floats:
    """Return the element-wise products `a b` of two (..., 4) arrays, with broadcasting."""
    return np.stack(multiply_quats(list(np.moveaxis(a, -1, 0)), list(np.moveaxis(b, -1, 0))), axis=-1)


def slerp_quat_arrays(start_quats: Floats, end_quats: Floats, fractions: Floats) -> Floats:
    """Interpolate two (N, 4) arrays along the shortest arcs, by (N,) `fractions` from 0 to 1."""
    dot = np.einsum("ij,ij->i", start_quats, end_quats)
    is_linear = np.abs(dot) > 0.9995  # the sine formula loses precision at small angles
    angle = np.arccos(np.where(is_linear, 0.0, np.abs(dot)))
    start_weights = np.where(is_linear, 1 - fractions, np.sin((1 - fractions) * angle) / np.sin(angle))
    end_weights = np.where(is_linear, fractions, np.sin(fractions * angle) / np.sin(angle))
    end_weights = end_weights * np.where(dot < 0, -1.0, 1.0)
    interpolated_quats = start_weights[:, None] * start_quats + end_weights[:, None] * end_quats
    quats: Floats = (
        interpolated_quats / np.where(is_linear, np.linalg.norm(interpolated_quats, axis=1), 1.0)[:, None]
    )
    return quats
