"""The `drift` guard: detects a robot that travels while its reference is stationary.

A push recovery and a policy that walks away cover similar distances in their first seconds. They differ in that the
recovery decelerates, so the distance is measured from the last position at which the robot had stopped or had lost
most of its speed. A second, longer distance limit covers a robot that travels in bursts.
"""

from collections import deque
from typing import NamedTuple

from sonic_ros.arrays import Floats
from sonic_ros.robot.joints import CONTROL_PERIOD, TO_HARDWARE
from sonic_ros.robot.odometry import Odometry, OdometryEstimate
from sonic_ros.robot.state import RobotState
from sonic_ros.safety.guards import Guards
from sonic_ros.safety.state_machine import Severity

GUARD_NAME = "drift"
_HALT_PREFIX = "halted, because "
# Identifies the halt among the warnings of `sonic/status`.
HALT_WARNING_PREFIX = f"{GUARD_NAME}: {_HALT_PREFIX}"

_TICKS_PER_SAMPLE = 5  # at 10 Hz, odometry underestimates a walk by at most 12 %
_SAMPLE_PERIOD = _TICKS_PER_SAMPLE * CONTROL_PERIOD  # s
_WINDOW_SAMPLE_COUNT = 10  # speed and ground contact are averaged over 1 s, which spans a gait cycle
_RECOVERED_SPEED_FRACTION = 0.3  # of the peak speed; below it, a push has been absorbed
_MIN_WARNING_TIME = 1.0  # s between the warning and the halt
_LOCK_TIME = 1.0  # s for which the halt rejects commands; the operator may then steer the robot back
_LEG_INDICES = TO_HARDWARE[:12]  # in policy order
_LEG_TOLERANCE = 0.1  # rad; a reference whose leg joints move less than this takes no step
# On a hoist the legs swing, and odometry reports metres per second. No sole is then both level and loaded for long.
_MAX_SOLE_CLEARANCE = 0.03  # m from the lowest corner of both soles to the highest corner of the stance foot
_MIN_CONTACT_FORCE = 60.0  # N; the robot weighs 330 N
_MIN_CONTACT_FRACTION = 0.5  # of the window's samples


class ReferenceSummary(NamedTuple):
    """What the drift guard needs to know about the reference on one tick.

    Attributes:
        is_motion_commanded: The robot may travel, regardless of `joint_pos`.
        joint_pos: The reference's angles, (29,) rad in policy order. None if they do not describe its steps.
    """

    is_motion_commanded: bool
    joint_pos: Floats | None = None


def _has_ground_contact(estimate: OdometryEstimate, state: RobotState) -> bool:
    corner_heights = estimate.sole_corners[..., 2]
    is_level = corner_heights.max(axis=1).min() - corner_heights.min() < _MAX_SOLE_CLEARANCE
    return bool(is_level and (state.tau is None or estimate.contact_force > _MIN_CONTACT_FORCE))


class DriftGuard:
    """Reports the `drift` violation: a warning, then a halt, and never damping.

    Args:
        guards: Receives the violation, and provides the thresholds.
    """

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._odometry = Odometry()
        self._tick_count = 0
        self._reference_leg_angles: Floats | None = None  # rad, when the reference last moved
        # Horizontal positions are complex numbers, x + iy, in m.
        self._positions: deque[complex] = deque(maxlen=_WINDOW_SAMPLE_COUNT + 1)
        self._contacts: deque[bool] = deque(maxlen=_WINDOW_SAMPLE_COUNT)
        self._displacement = 0j  # since the reference stopped, minus `drift_speed` for each second
        self._start_position = 0j  # of the uninterrupted travel
        self._travel_time = 0.0  # s
        self._peak_speed = 0.0  # m/s
        self._warning_time = 0.0  # s
        self._time_since_halt: float | None = None  # s

    def reset(self) -> None:
        """Discard the measurement and the violation. Call it on each tick on which the policy does not run."""
        self._positions.clear()
        self._contacts.clear()
        self._displacement = 0j
        self._warning_time = 0.0
        self._time_since_halt = None
        self._guards.clear_violation(GUARD_NAME)

    def advance_tick(self) -> bool:
        """Count one tick of the policy, and return whether `update` must be called on it."""
        self._tick_count += 1
        return self._tick_count % _TICKS_PER_SAMPLE == 0

    def update(self, state: RobotState, reference: ReferenceSummary) -> None:
        """Process one sample. Call it after the command has been sent, if `advance_tick` returned True."""
        # While the lock holds, the only change of reference is the one that the halt has caused.
        is_locked = self._time_since_halt is not None and self._time_since_halt < _LOCK_TIME
        if self._detect_commanded_motion(reference) and not is_locked:
            self.reset()
            return
        self._measure_travel(state)
        if self._time_since_halt is None:
            self._check_distance()
        else:
            self._time_since_halt += _SAMPLE_PERIOD
            if self._time_since_halt >= _LOCK_TIME:
                self._release_lock()

    def _detect_commanded_motion(self, reference: ReferenceSummary) -> bool:
        """Return whether the robot may have been commanded to travel since the last sample."""
        if reference.is_motion_commanded or reference.joint_pos is None:
            return reference.is_motion_commanded
        leg_angles = reference.joint_pos[_LEG_INDICES]
        previous_angles = self._reference_leg_angles
        if previous_angles is not None and abs(leg_angles - previous_angles).max() < _LEG_TOLERANCE:
            return False
        self._reference_leg_angles = leg_angles
        return True

    def _measure_travel(self, state: RobotState) -> None:
        positions = self._positions
        rest_speed = self._guards.settings.drift_speed
        # After a gap in the samples, a long `dt` makes the odometry hold its position.
        estimate = self._odometry.update(state, _SAMPLE_PERIOD if positions else 1.0)
        positions.append(complex(*estimate.position[:2]))
        self._contacts.append(_has_ground_contact(estimate, state))
        speed = 0.0
        if len(positions) > 1 and sum(self._contacts) > _MIN_CONTACT_FRACTION * len(self._contacts):
            speed = abs(positions[-1] - positions[0]) / (_WINDOW_SAMPLE_COUNT * _SAMPLE_PERIOD)
            self._displacement += positions[-1] - positions[-2]
        if self._displacement:
            self._displacement *= max(0.0, 1 - rest_speed * _SAMPLE_PERIOD / abs(self._displacement))
        if speed <= max(rest_speed, _RECOVERED_SPEED_FRACTION * self._peak_speed):
            self._start_position = positions[-1]
            self._travel_time = 0.0
            self._peak_speed = 0.0
        else:
            self._travel_time += _SAMPLE_PERIOD
            self._peak_speed = max(self._peak_speed, speed)

    def _check_distance(self) -> None:
        settings = self._guards.settings
        distance = 0.0
        if abs(self._displacement) > settings.drift_range and self._travel_time:
            distance = abs(self._displacement)
        elif self._travel_time >= settings.drift_time:
            distance = abs(self._positions[-1] - self._start_position)
        if distance <= min(settings.drift_warn, settings.drift_halt):
            self._warning_time = 0.0
            self._guards.clear_violation(GUARD_NAME)
            return
        cause = f"the robot has travelled {distance:.1f} m while its reference was stationary"
        if distance > settings.drift_halt and self._warning_time >= _MIN_WARNING_TIME:
            self._time_since_halt = 0.0
            self._guards.report_violation(GUARD_NAME, Severity.HALT, _HALT_PREFIX + cause)
        else:
            self._warning_time += _SAMPLE_PERIOD
            self._guards.report_violation(GUARD_NAME, Severity.WARN, cause)

    def _release_lock(self) -> None:
        """Keep the halt's message as a warning until the robot stops, since a second halt would not stop it."""
        if self._travel_time:
            self._guards.report_violation(
                GUARD_NAME, Severity.WARN, self._guards.violations[GUARD_NAME].cause
            )
        else:
            self.reset()
