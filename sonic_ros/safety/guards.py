"""The guards. Each checks one condition and holds at most one violation; `StateMachine` applies the reaction."""

import math
import operator
from collections import deque
from collections.abc import Sequence

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot import hardware, joints
from sonic_ros.robot.rotations import Vector, compute_gravity
from sonic_ros.robot.state import RobotState
from sonic_ros.safety.descent import DescentEstimator
from sonic_ros.safety.guard_settings import GuardSettings
from sonic_ros.safety.state_machine import GuardViolation, Severity

GUARD_NAMES = (
    "state",
    "invalid_state",
    "joint_speed",
    "invalid_action",
    "action_limit",
    "networks",
    "fall",
    "following",
    "drift",
    "stall",
    "lowcmd_conflict",
    "overrun",
    "battery",
    "heat",
    "motor_fault",
)
UPRIGHT_GRAVITY: Vector = (0.0, 0.0, -1.0)  # in the frame of an upright pelvis
_BALANCING_JOINT_COUNT = 15  # legs and waist, which come first in hardware order
_PRONE_HEIGHT = 0.2  # m of shoulder height; about 0.06 when prone, and 0.4 on hands and knees
_TEMPERATURE_SENSOR_NAMES = ("casing", "winding")


def compute_tilt(quat: Sequence[float], expected_gravity: Vector) -> float:
    """Return the angle between the measured and the expected direction of gravity, in rad.

    Args:
        quat: The pelvis's orientation, w x y z.
        expected_gravity: In the pelvis frame.
    """
    measured_gravity = compute_gravity(quat)
    dot_product = sum(map(operator.mul, measured_gravity, expected_gravity))
    cosine = dot_product / (math.hypot(*measured_gravity) * math.hypot(*expected_gravity))
    return math.acos(max(-1.0, min(1.0, cosine)))


def _find_excess_magnitude(array: Floats, limit: float) -> float:
    """Return the largest absolute value in `array` if it exceeds `limit`, else 0. Infinity if any is not finite."""
    values: list[float] = array.tolist()  # with cold caches, Python floats are faster than numpy
    norm = math.hypot(*values)  # an upper bound, in one call
    if norm <= limit:
        return 0.0
    magnitude = max(map(abs, values)) if math.isfinite(norm) else math.inf
    return magnitude if magnitude > limit else 0.0


class Guards:
    """Runs the safety checks, and collects their violations.

    Attributes:
        settings: The thresholds.
        violations: The current violation of each guard that has one, by guard name.
        now: The time of the current tick, in s.
        overrun_count: The number of ticks that have exceeded the control period.
    """

    def __init__(self, settings: GuardSettings) -> None:
        self.settings = settings
        self.violations: dict[str, GuardViolation] = {}
        self.now = 0.0
        self.overrun_count = 0
        self._condition_start_times: dict[str, float] = {}
        self._tracking_error_ticks = np.zeros(joints.NUM_JOINTS, int)  # consecutive, for each joint
        self._overrun_fraction = 0.0  # exponential moving average
        self._descent_estimator = DescentEstimator()
        self._temperature_history: deque[tuple[float, Floats]] = deque(maxlen=20)  # (s, °C) at 1 Hz

    def report_violation(self, guard: str, level: Severity, cause: str) -> None:
        """Set the violation of `guard`. It persists until it is replaced or cleared."""
        self.violations[guard] = GuardViolation(guard, level, cause)

    def clear_violation(self, guard: str) -> None:
        """Remove the violation of `guard`, if it has one."""
        self.violations.pop(guard, None)

    def _update_duration(self, condition_name: str, is_met: bool) -> float:
        """Return for how long the condition has been met continuously, in s, or -1 if it is not met."""
        if not is_met:
            self._condition_start_times.pop(condition_name, None)
            return -1.0
        return self.now - self._condition_start_times.setdefault(condition_name, self.now) + 1e-9

    def begin_tick(self, now: float, state: RobotState) -> bool:
        """Set the tick's time, and run the state checks that must precede the command.

        Returns:
            Whether `state` is finite and physically plausible.
        """
        self.now = now
        settings = self.settings
        if self.violations:
            for guard in ("state", "invalid_state", "joint_speed"):
                self.violations.pop(guard, None)
        if state.age > settings.state_warn:
            level = Severity.DAMP if state.age > settings.state_timeout else Severity.REFUSE
            self.report_violation("state", level, f"no new robot state for {state.age * 1000:.0f} ms")
        excess_speed = _find_excess_magnitude(state.dq, settings.joint_speed)
        # NaN fails each comparison. No joint turns a full circle, and no gyroscope reads 100 rad/s.
        is_valid = (
            excess_speed < math.inf
            and not _find_excess_magnitude(state.q, math.tau)
            and math.hypot(*state.gyro.tolist()) < 100
            and 0.9 < math.hypot(*state.quat.tolist()) < 1.1
        )
        if not is_valid:
            cause = "the robot's state is not finite, or its q, gyro or quat is out of range"
            self.report_violation("invalid_state", Severity.DAMP, cause)
        elif excess_speed:
            joint_name = joints.NAMES[np.abs(state.dq).argmax()]
            cause = f"{joint_name} moves at {excess_speed:.0f} rad/s; guards.joint_speed is {settings.joint_speed:g}"
            self.report_violation("joint_speed", Severity.DAMP, cause)
        return is_valid

    def limit_action(self, action: Floats, token: Floats) -> Floats:
        """Check the networks' outputs, and return `action`, or a clipped copy if it exceeds `action_limit`."""
        limit = self.settings.action_limit
        magnitude = _find_excess_magnitude(action, limit)
        if not math.isfinite(magnitude + sum(token.tolist())):
            self.report_violation(
                "invalid_action", Severity.DAMP, "the policy's token or action is not finite"
            )
        duration = self._update_duration("action_limit", magnitude > limit)
        if duration < 0:
            self.violations.pop("action_limit", None)
            return action
        level = Severity.DAMP if duration >= self.settings.action_time else Severity.WARN
        cause = f"the policy's action has a magnitude of {magnitude:.3g}; guards.action_limit is {limit:g}"
        self.report_violation("action_limit", level, cause)
        return np.clip(action, -limit, limit)

    def check_action_received(self, has_action: bool) -> None:
        """Update the `networks` guard with whether this tick's action has arrived."""
        duration = self._update_duration("networks", not has_action)
        self.violations.pop("networks", None)
        if duration >= 0:
            level = Severity.DAMP if duration >= self.settings.answer_timeout else Severity.WARN
            cause = "no action arrives in time from the encoder, the decoder or a component after them"
            self.report_violation("networks", level, cause)

    def reset_policy_guards(self) -> None:
        """Clear the history and the violations of the guards that apply only while the policy runs."""
        self._tracking_error_ticks[:] = 0
        self._descent_estimator.reset()
        for guard in ("invalid_action", "action_limit", "networks", "following"):
            self._condition_start_times.pop(guard, None)
            self.violations.pop(guard, None)

    def check_fall(self, quat: Sequence[float], expected_gravity: Vector | None) -> None:
        """Update the `fall` guard.

        Args:
            quat: The pelvis's orientation, w x y z.
            expected_gravity: In the reference's pelvis frame. With None, any forward pitch up to
                `token_pitch` counts as commanded.
        """
        if expected_gravity is None:
            gravity_x, _, gravity_z = compute_gravity(quat)
            pitch = max(0.0, min(self.settings.token_pitch, math.atan2(gravity_x, -gravity_z)))
            expected_gravity = (math.sin(pitch), 0.0, -math.cos(pitch))
        tilt = compute_tilt(quat, expected_gravity)
        if tilt > self.settings.fall_tilt:
            self._report_fall(f"it is tilted {tilt:.2f} rad from its reference")
        else:
            self._update_duration("fall", False)
            self.clear_violation("fall")

    def _report_fall(self, description: str) -> None:
        duration = self._update_duration("fall", True)
        level = Severity.DAMP if duration >= self.settings.fall_time else Severity.REFUSE
        self.report_violation("fall", level, f"the robot has fallen: {description}")

    def check_token_fall(self, state: RobotState) -> None:
        """Update the `fall` guard under external tokens, which carry no reference orientation.

        A forward pitch up to `token_pitch` counts as commanded only if it was reached at a controlled speed.
        """
        settings = self.settings
        estimator = self._descent_estimator
        quat = state.quat.tolist()
        estimator.update(state, self.now)
        if compute_tilt(quat, UPRIGHT_GRAVITY) > settings.fall_tilt:
            peak_speed = estimator.get_peak_speed()
            is_prone = estimator.shoulder_height < _PRONE_HEIGHT
            if peak_speed > settings.fall_speed or (is_prone and peak_speed > settings.fall_prone_speed):
                self._report_fall(f"its shoulders dropped at {peak_speed:.1f} m/s under external tokens")
                return
        self.check_fall(quat, None)

    def check_following(self, q: Floats, target_q: Floats, reference_q: Floats | None) -> None:
        """Update the `following` guard. All angles are in rad, in hardware order.

        The policy produces torque by offsetting a target from the desired angle, so an error from the target
        alone is weak evidence.

        Args:
            q: The measured angles.
            target_q: The commanded angles.
            reference_q: The reference's angles. With None, the error from the target must be 2.5 times as large.
        """
        limit = self.settings.follow_error
        self.violations.pop("following", None)
        if reference_q is not None and math.dist(reference_q.tolist(), q.tolist()) <= limit:
            self._tracking_error_ticks.fill(0)  # the usual case: the norm bounds every joint's error
            return
        errors = np.abs(np.minimum(np.maximum(target_q, joints.LOWER_LIMITS), joints.UPPER_LIMITS) - q)
        if reference_q is None:
            exceeds_limit = errors > 2.5 * limit
        else:
            exceeds_limit = (errors > limit) & (np.abs(reference_q - q) > limit)
        self._tracking_error_ticks = (self._tracking_error_ticks + 1) * exceeds_limit
        duration = self._tracking_error_ticks.max() * joints.CONTROL_PERIOD
        if duration >= self.settings.follow_time / 2:
            joint_index = self._tracking_error_ticks.argmax()
            level = Severity.HALT if duration >= self.settings.follow_time else Severity.WARN
            cause = f"{joints.NAMES[joint_index]} does not follow: its error is {errors[joint_index]:.2f} rad"
            self.report_violation("following", level, cause)

    def check_timing(self, compute_time: float) -> None:
        """Update the `overrun` guard with the time from the state's arrival to the command, in s."""
        is_overrun = compute_time > joints.CONTROL_PERIOD
        self.overrun_count += is_overrun
        self._overrun_fraction += 0.1 * (is_overrun - self._overrun_fraction)
        duration = self._update_duration("overrun", self._overrun_fraction > 0.5)
        self.violations.pop("overrun", None)
        if duration >= 0:
            level = Severity.HALT if duration >= self.settings.overrun_time else Severity.WARN
            self.report_violation("overrun", level, "most ticks take longer than the control period of 20 ms")

    def check_health(self, state: RobotState) -> None:
        """Update the `battery`, `heat` and `motor_fault` guards from the readings that `state` has."""
        for guard in ("battery", "heat", "motor_fault"):
            self.violations.pop(guard, None)
        if state.battery is not None:
            self._check_battery(state.battery)
        if state.temperature is not None:
            self._check_temperatures(state.temperature.astype(float))
        if state.motor_faults is not None:
            self._check_motor_faults(state.motor_faults.tolist())

    def _check_battery(self, charge_percent: float) -> None:
        threshold = self.settings.battery
        duration = self._update_duration("battery", charge_percent < threshold)
        if duration >= 0:
            level = Severity.HALT if duration >= self.settings.battery_time else Severity.REFUSE
            cause = f"the battery is at {charge_percent:.0f} %; guards.battery is {threshold:g}"
            self.report_violation("battery", level, cause)

    def _debounce_motor_level(
        self, guard: str, should_halt: bool, should_damp: bool, default_level: Severity
    ) -> Severity:
        """Return `DAMP` or `HALT` once its condition has lasted long enough, otherwise `default_level`."""
        halt_duration = self._update_duration(f"{guard} halt", should_halt)
        damp_duration = self._update_duration(f"{guard} damp", should_damp)
        if damp_duration >= self.settings.motor_damp_time:
            return Severity.DAMP
        return Severity.HALT if halt_duration >= self.settings.motor_time else default_level

    def _check_temperatures(self, temperatures: Floats) -> None:
        settings = self.settings
        history = self._temperature_history
        if not history or self.now - history[-1][0] >= 1.0:
            history.append((self.now, temperatures))
        margins = np.subtract((settings.casing_limit, settings.winding_limit), temperatures)
        joint_index, sensor_index = divmod(int(margins.argmin()), 2)
        margin = margins[joint_index, sensor_index]
        default_level = Severity.REFUSE if margin <= settings.heat_refuse else Severity.WARN
        level = self._debounce_motor_level("heat", margin <= settings.heat_halt, margin <= 0, default_level)
        if margin <= settings.heat_warn or level > Severity.WARN:
            oldest_time, oldest_temperatures = history[0]
            temperature = temperatures[joint_index, sensor_index]
            increase = temperature - oldest_temperatures[joint_index, sensor_index]
            rate_per_minute = 60 * increase / max(self.now - oldest_time, 1.0)
            cause = (
                f"the {_TEMPERATURE_SENSOR_NAMES[sensor_index]} of {joints.NAMES[joint_index]} "
                f"is at {temperature:.0f} °C, {rate_per_minute:+.0f} °C per minute"
            )
            self.report_violation("heat", level, cause)

    def _check_motor_faults(self, fault_words: list[int]) -> None:
        has_fault = any(fault_words)
        has_lost_control = has_fault and any(
            fault_word & hardware.CONTROL_LOSS_MASK for fault_word in fault_words[:_BALANCING_JOINT_COUNT]
        )
        level = self._debounce_motor_level("motor_fault", has_fault, has_lost_control, Severity.REFUSE)
        if has_fault:
            causes = [
                f"{joint_name}: {hardware.decode_faults(fault_word)}"
                for joint_name, fault_word in zip(joints.NAMES, fault_words, strict=True)
                if fault_word
            ]
            self.report_violation("motor_fault", level, "; ".join(causes))

    def get_posture_rejection_reason(
        self, state: RobotState, reference_q: Floats | None, expected_gravity: Vector
    ) -> str:
        """Return why the policy must not start from this posture, or "" if it may.

        Args:
            state: The measured state.
            reference_q: The reference's angles in rad, in hardware order, or None if it has none.
            expected_gravity: In the reference's pelvis frame.
        """
        hint = "start on a clip that begins standing, with the robot upright"
        tilt = compute_tilt(state.quat.tolist(), expected_gravity)
        if tilt > self.settings.start_tilt:
            return f"the robot is tilted {tilt:.2f} rad from the reference; {hint}"
        if reference_q is not None:
            errors = np.abs(reference_q - state.q)[:_BALANCING_JOINT_COUNT]
            if errors.max() > self.settings.start_joint_error:
                return f"{joints.NAMES[errors.argmax()]} is {errors.max():.2f} rad from the reference; {hint}"
        return ""
