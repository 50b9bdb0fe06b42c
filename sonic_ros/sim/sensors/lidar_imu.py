"""The Mid-360's IMU: the physics steps' readings at 200 Hz, in the Livox driver's units."""

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot.joints import CONTROL_PERIOD

SAMPLE_RATE = 200  # Hz
SAMPLES_PER_PERIOD = round(SAMPLE_RATE * CONTROL_PERIOD)
STANDARD_GRAVITY = 9.80665  # m/s² per g

# Gyroscope in rad/s, then accelerometer in g. Typical of a MEMS IMU, and not measured on a Mid-360.
_NOISE_STDS = np.repeat((0.002, 0.002), 3)
_BIAS_STDS = np.repeat((0.002, 0.003), 3)


class LidarImu:
    """Resamples the exact readings.

    Args:
        has_noise: Add white noise and a constant bias.
    """

    def __init__(self, *, has_noise: bool) -> None:
        self._rng = np.random.default_rng(0)
        self._noise_stds = _NOISE_STDS * has_noise
        self._bias = self._rng.normal(0, _BIAS_STDS * has_noise)

    def measure_samples(self, step_readings: Floats) -> Floats:
        """Return the mean of each quarter of a control period, so that no contact impulse is lost.

        Args:
            step_readings: (N, 6) angular velocity in rad/s and specific force in m/s², for each physics step.

        Returns:
            (4, 6) angular velocity in rad/s and specific force in g.
        """
        subdivided = np.repeat(step_readings, SAMPLES_PER_PERIOD, axis=0)
        samples: Floats = subdivided.reshape(SAMPLES_PER_PERIOD, -1, 6).mean(axis=1)
        samples[:, 3:] /= STANDARD_GRAVITY
        return samples + self._rng.normal(self._bias, self._noise_stds, samples.shape)
