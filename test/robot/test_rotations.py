"""Quaternion functions against SciPy."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

from sonic_ros.robot.rotations import (
    compute_yaw,
    multiply_quats,
    quat_to_matrix,
    quats_to_matrices,
    rotate_vector,
    slerp_quat_arrays,
)

ROTATIONS = Rotation.random(2, random_state=1)
QUATS = ROTATIONS.as_quat(scalar_first=True)


def test_matrix_of_unnormalised_product_matches_scipy():
    product = multiply_quats(QUATS[0], 2 * QUATS[1])
    np.testing.assert_allclose(quat_to_matrix(product), (ROTATIONS[0] * ROTATIONS[1]).as_matrix())


def test_rotated_vector_matches_scipy():
    np.testing.assert_allclose(rotate_vector(QUATS[0], (1, 2, 3)), ROTATIONS[0].apply((1, 2, 3)))


def test_yaw_matches_scipy():
    assert compute_yaw(QUATS[0]) == pytest.approx(ROTATIONS[0].as_euler("ZYX")[0])


def test_slerp_to_negated_quaternion_matches_scipy():
    interpolated = slerp_quat_arrays(QUATS[:1], -QUATS[1:], np.array([0.3]))
    np.testing.assert_allclose(quats_to_matrices(interpolated)[0], Slerp([0, 1], ROTATIONS)(0.3).as_matrix())
