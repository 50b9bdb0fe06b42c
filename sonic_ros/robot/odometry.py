"""Legged odometry from the joints and the IMU. The G1 reports no position under low-level control.

The IMU provides the orientation. A foot that is low and, according to its leg's torques, loaded is assumed to be
stationary on its lowest corners, so the pelvis's displacement is the negative of their apparent displacement. The
floor is assumed to be level, and slip of a loaded foot is not detected. In flight the velocity is ballistic.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot.joints import STANDING_HEIGHT
from sonic_ros.robot.kinematics import Kinematics, compute_footprint_offset
from sonic_ros.robot.rotations import (
    IDENTITY,
    Quat,
    compute_heading_quat,
    compute_yaw,
    conjugate_quat,
    multiply_quats,
    rotate_vector,
    wrap_angle,
    yaw_to_quat,
)
from sonic_ros.robot.state import RobotState

_CORNER_HEIGHT_SCALE = 0.003  # m above its foot's lowest corner at which a corner's weight is 1/e
_FOOT_HEIGHT_SCALE = 0.01  # m, likewise between the feet
_FORCE_NOISE_FLOOR = 10.0  # N; below this the torques carry no information, and only height sets the weights
_MIN_LEVER_ARM = 0.01  # m; a straight knee is singular, and must not amplify torque noise into a force
_FREE_FALL_ACCELERATION = 6.0  # m/s²; the robot is in flight below both this and the next
_FLIGHT_CONTACT_FORCE = 80.0  # N
_MAX_FLIGHT_TIME = 0.5  # s; after that the accelerometer is ignored
_MAX_STATE_GAP = 0.1  # s; over a longer gap the stance foot may have changed, and the pose is held
_MAX_VELOCITY_MISMATCH = 1.5  # m/s between the soles' displacement and the joint velocities' prediction
_MAX_VERTICAL_SPEED = 2.0  # m/s
_MAX_YAW_RATE_MISMATCH = 3.0  # rad/s between the IMU's change of yaw and its gyroscope's prediction

_POSITION_VARIANCE_RATE = 0.03**2  # m² per metre walked
_YAW_VARIANCE_RATE = 0.002**2  # rad² per second
_UNOBSERVED_SPEED = 0.5  # m/s and rad/s at which the robot may move while no state arrives
_POSE_VARIANCE = np.array([0.002, 0.002, 0.01, 0.005, 0.005, 0.001]) ** 2
_TWIST_VARIANCE = np.array([0.05, 0.05, 0.05, 0.01, 0.01, 0.01]) ** 2
_FLIGHT_VARIANCE_FACTORS = np.array([100, 100, 100, 1, 1, 1])
_REGULARISATION = _MIN_LEVER_ARM**2 * np.eye(6)


@dataclass(frozen=True)
class OdometryEstimate:
    """The pose and twist of the pelvis.

    The odom frame has its origin on the floor below the first pelvis position, and x along the first heading.

    Attributes:
        position: (3,) pelvis position in the odom frame, m.
        quat: Pelvis orientation in the odom frame, w x y z.
        linear_velocity: (3,) velocity of the pelvis's origin in the pelvis frame, m/s.
        angular_velocity: (3,) in the pelvis frame, rad/s.
        sole_corners: (2, 4, 3) offsets from the pelvis along the odom frame's axes, m, left foot first.
        drift_variance: Accumulated variance of x and y in m², and of yaw in rad².
        in_flight: Whether the robot is in free fall.
        contact_force: Upward force on both feet together, N; 0 without joint torques.
    """

    position: Floats
    quat: Quat
    linear_velocity: Floats
    angular_velocity: Floats
    sole_corners: Floats
    drift_variance: tuple[float, float] = (0.0, 0.0)
    in_flight: bool = False
    contact_force: float = 0.0

    @property
    def footprint_position(self) -> Floats:
        """The position of REP-120's base_footprint in the odom frame: on the floor between the feet."""
        return self.position + compute_footprint_offset(self.sole_corners)

    @property
    def footprint_quat(self) -> Quat:
        """The orientation of base_footprint in the odom frame: level, with the pelvis's yaw."""
        return compute_heading_quat(self.quat)

    @property
    def pose_covariance(self) -> Floats:
        """The (6, 6) covariance of x, y, z, roll, pitch and yaw."""
        xy_variance, yaw_variance = self.drift_variance
        return np.diag(np.add(_POSE_VARIANCE, (xy_variance, xy_variance, 0, 0, 0, yaw_variance)))

    @property
    def twist_covariance(self) -> Floats:
        """The (6, 6) covariance of the linear and the angular velocity."""
        return np.diag(_TWIST_VARIANCE * (_FLIGHT_VARIANCE_FACTORS if self.in_flight else 1))


def _estimate_contact_forces(jacobians: Floats, tau: Floats | None) -> list[float]:
    """Return the upward force on each foot, in N, that balances its leg's torques."""
    if tau is None or not math.isfinite(tau.dot(tau)):
        return [0.0, 0.0]
    leg_jacobians = np.array((jacobians[0, :, 6:12], jacobians[1, :, 12:18]))
    wrenches = np.linalg.solve(
        leg_jacobians @ leg_jacobians.transpose(0, 2, 1) + _REGULARISATION,
        leg_jacobians @ tau[:12].reshape(2, 6, 1),
    )
    return [max(0.0, -force) for force in wrenches[:, 2, 0].tolist()]


def _compute_softmin_weights(
    heights: Sequence[float], scale: float, factors: Sequence[float] = (1.0,) * 4
) -> list[float]:
    """Return weights that sum to 1. Uses plain floats, since this may run between a state and its command."""
    min_height = min(heights)
    weights = [
        factor * math.exp((min_height - height) / scale)
        for height, factor in zip(heights, factors, strict=True)
    ]
    weight_sum = sum(weights)
    return [weight / weight_sum for weight in weights]


class Odometry:
    """Estimates the pelvis's pose from robot states at 50 Hz or faster. Position and yaw are continuous.

    Attributes:
        kinematics: The pose of the last update, along the odom frame's axes.
        estimate: The result of the last update.
    """

    def __init__(self) -> None:
        self.kinematics = Kinematics()
        standing_position = np.array([0.0, 0.0, STANDING_HEIGHT])
        self.estimate = OdometryEstimate(
            position=standing_position,
            quat=IDENTITY,
            linear_velocity=np.zeros(3),
            angular_velocity=np.zeros(3),
            sole_corners=np.broadcast_to(-standing_position, (2, 4, 3)),
        )
        self._is_initialised = False
        self._yaw_offset = 0.0  # rad, from the IMU's world frame to the odom frame
        self._velocity: Floats = np.zeros(3)  # odom frame
        self._previous_clearances = [0.0] * 8
        self._contact_forces = [0.0, 0.0]
        self._time_since_update = 0.0
        self._flight_time = 0.0

    def update(self, state: RobotState, dt: float) -> OdometryEstimate:
        """Integrate one state and return the new estimate.

        Args:
            state: The reading. One that is not finite counts as missing.
            dt: Time since the previous call, s.
        """
        imu_quat = state.quat.tolist()
        quat_norm = math.hypot(*imu_quat)
        velocities = np.concatenate((state.gyro, state.dq), dtype=float)
        self._time_since_update += max(dt, 0.0)
        if not (velocities.dot(velocities) + state.q.dot(state.q) < 1e6 and 0.5 < quat_norm < 2):
            return self.estimate
        elapsed_time = self._time_since_update if self._is_initialised else 0.0
        dt = elapsed_time if elapsed_time <= _MAX_STATE_GAP else 0.0
        gap_variance = (_UNOBSERVED_SPEED * (elapsed_time - dt)) ** 2

        quat = self._estimate_orientation([value / quat_norm for value in imu_quat], velocities[:3], dt)
        self.kinematics.set_pose(quat, state.q)
        sole_corners = self.kinematics.get_sole_corners()
        displacement = self._estimate_displacement(state, velocities, sole_corners, dt)
        xy_variance, yaw_variance = self.estimate.drift_variance
        self.estimate = OdometryEstimate(
            position=self.estimate.position + displacement,
            quat=quat,
            linear_velocity=np.array(rotate_vector(conjugate_quat(quat), self._velocity.tolist())),
            angular_velocity=velocities[:3],
            sole_corners=sole_corners,
            drift_variance=(
                xy_variance + gap_variance + _POSITION_VARIANCE_RATE * math.hypot(*displacement[:2]),
                yaw_variance + gap_variance + _YAW_VARIANCE_RATE * dt,
            ),
            in_flight=self._flight_time > 0,
            contact_force=sum(self._contact_forces),
        )
        self._is_initialised = True
        self._time_since_update = 0.0
        return self.estimate

    def _estimate_orientation(self, imu_quat: list[float], gyro: Floats, dt: float) -> Quat:
        """Return the IMU's orientation, without the yaw discontinuities that the gyroscope does not confirm."""
        half_rotation = (self.estimate.angular_velocity + gyro) * (dt / 4)
        predicted_quat = multiply_quats(self.estimate.quat, (1.0, *half_rotation.tolist()))
        # The twist about the vertical between two orientations, which unlike yaw is also defined when lying.
        w, _, _, z = multiply_quats(predicted_quat, conjugate_quat(imu_quat))
        yaw_offset = 2 * math.atan2(z, w)
        if not self._is_initialised:
            self._yaw_offset = -compute_yaw(imu_quat)
        elif abs(wrap_angle(yaw_offset - self._yaw_offset)) > _MAX_YAW_RATE_MISMATCH * dt:
            self._yaw_offset = yaw_offset
        return multiply_quats(yaw_to_quat(self._yaw_offset), imu_quat)

    def _estimate_displacement(
        self, state: RobotState, velocities: Floats, sole_corners: Floats, dt: float
    ) -> list[float]:
        """Return the pelvis's displacement since the previous state; `dt` is 0 if that state is too old to use."""
        corner_heights = sole_corners[..., 2].ravel().tolist()
        floor_height = min(corner_heights)
        clearances = [height - floor_height for height in corner_heights]
        # A corner must be low, and its foot loaded, in both states: feet move fast at touchdown and lift-off.
        max_clearances = list(map(max, clearances, self._previous_clearances)) if dt else clearances
        foot_clearances = (max_clearances[:4], max_clearances[4:])
        corner_weights = np.array(
            [_compute_softmin_weights(corners, _CORNER_HEIGHT_SCALE) for corners in foot_clearances]
        )[:, None]
        jacobians = self.kinematics.compute_foot_jacobians((corner_weights @ sole_corners)[:, 0])
        contact_forces = _estimate_contact_forces(jacobians, state.tau)
        force_factors = [
            (min(forces) + _FORCE_NOISE_FLOOR) ** 2
            for forces in zip(contact_forces, self._contact_forces, strict=True)
        ]
        foot_heights = [min(corners) for corners in foot_clearances]
        foot_weights = np.array(_compute_softmin_weights(foot_heights, _FOOT_HEIGHT_SCALE, force_factors))
        self._previous_clearances = clearances
        self._contact_forces = contact_forces
        previous_velocity = self._velocity

        is_falling = state.accel is not None and math.hypot(*state.accel.tolist()) < _FREE_FALL_ACCELERATION
        is_in_flight = is_falling and sum(contact_forces) < _FLIGHT_CONTACT_FORCE
        self._flight_time = self._flight_time + dt if is_in_flight else 0.0
        if 0 < self._flight_time < _MAX_FLIGHT_TIME:
            self._velocity = previous_velocity - (0.0, 0.0, 9.81 * dt)
            return [speed * dt for speed in previous_velocity.tolist()]

        self._velocity = -foot_weights @ (jacobians[:, :3, 3:] @ velocities)
        foot_displacements = (corner_weights @ (self.estimate.sole_corners - sole_corners))[:, 0]
        measured_displacement = (foot_weights @ foot_displacements).tolist()
        predicted_displacement = ((previous_velocity + self._velocity) * (dt / 2)).tolist()
        dx, dy, _ = (
            measured_displacement
            if math.dist(measured_displacement, predicted_displacement) <= _MAX_VELOCITY_MISMATCH * dt
            else predicted_displacement
        )
        dz = -floor_height - self.estimate.position[2]
        max_dz = _MAX_VERTICAL_SPEED * dt if self._is_initialised else math.inf
        return [dx, dy, max(-max_dz, min(max_dz, dz))]
