"""Sensor noise and bias, added to the simulator's exact state."""

import dataclasses

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot.joints import NUM_JOINTS
from sonic_ros.robot.rotations import multiply_quats, yaw_to_quat
from sonic_ros.robot.state import RobotState

# By field of `RobotState`: its size, the standard deviation of each reading, and that of a bias that is sampled
# once. The values are typical of a MEMS IMU and of geared motors with rotor encoders, not measured on a G1.
_NOISE_PARAMETERS = {
    "q": (NUM_JOINTS, 0.0005, 0.003),  # rad
    "dq": (NUM_JOINTS, 0.05, 0.0),  # rad/s
    "tau": (NUM_JOINTS, 0.5, 0.5),  # N m
    "gyro": (3, 0.01, 0.002),  # rad/s
    "accel": (3, 0.15, 0.05),  # m/s²
    "quat": (3, 0.0005, 0.003),  # rad, about the pelvis's axes
}
_YAW_DRIFT_RATE = 0.0003  # rad/s, one degree per minute: the IMU has no magnetometer


class SensorNoise:
    """The noise model of one robot's sensors.

    Args:
        seed: Determines the biases and the noise sequence.
        scale: Factor on every error.
    """

    def __init__(self, seed: int = 0, scale: float = 1.0) -> None:
        self._rng = np.random.default_rng(seed)
        sizes, noise_stds, bias_stds = zip(*_NOISE_PARAMETERS.values(), strict=True)
        self._field_slices = {
            name: slice(end - size, end)
            for name, size, end in zip(_NOISE_PARAMETERS, sizes, np.cumsum(sizes), strict=True)
        }
        self._noise_std = scale * np.repeat(noise_stds, sizes)
        self._bias = self._rng.normal(0, scale * np.repeat(bias_stds, sizes))
        self._yaw_drift_rate = scale * _YAW_DRIFT_RATE * float(self._rng.choice((-1, 1)))

    def add_noise(self, state: RobotState, elapsed_time: float) -> RobotState:
        """Return a noisy copy of `state`, with the yaw drift of `elapsed_time` seconds."""
        errors: Floats = self._bias + self._noise_std * self._rng.standard_normal(len(self._bias))
        noisy_fields = {}
        for name, field_slice in self._field_slices.items():
            values = getattr(state, name)
            if name != "quat" and values is not None:
                noisy_fields[name] = values + errors[field_slice]
        error_quat = (1.0, *(errors[self._field_slices["quat"]] / 2).tolist())
        noisy_quat = multiply_quats(state.quat.tolist(), error_quat)
        quat = np.array(multiply_quats(yaw_to_quat(self._yaw_drift_rate * elapsed_time), noisy_quat))
        return dataclasses.replace(state, quat=quat / np.linalg.norm(quat), **noisy_fields)
