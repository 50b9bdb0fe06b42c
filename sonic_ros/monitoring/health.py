"""The contents of `/diagnostics`.

A `tick` is any object with the fields of `msg/Tick.msg`, and a `status` one with those of `msg/Status.msg`.
"""

import enum
import math
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.robot import joints
from sonic_ros.robot.hardware import decode_faults
from sonic_ros.robot.state import RobotState
from sonic_ros.safety.guard_settings import GuardSettings
from sonic_ros.safety.guards import GUARD_NAMES
from sonic_ros.safety.state_machine import GuardViolation, Severity

_WINDOW_TICK_COUNT = 5 * joints.CONTROL_RATE  # over which rates and percentiles are computed
_TREND_DURATION = 30  # s; motors report whole degrees, so a shorter trend is mostly rounding error
_MIN_TICK_RATE = 0.9 * joints.CONTROL_RATE  # Hz
_TICK_TIMEOUT_MESSAGE = "no ticks are being received"


class DiagnosticLevel(enum.IntEnum):
    """The levels of `diagnostic_msgs/DiagnosticStatus`."""

    OK = 0
    WARN = 1
    ERROR = 2
    STALE = 3


class DiagnosticItem(NamedTuple):
    """One entry of `/diagnostics`."""

    name: str
    level: DiagnosticLevel
    message: str
    values: dict[str, str]


class _TickSample(NamedTuple):
    """The fields of `msg/Tick.msg` that the window retains, under the same names."""

    now: float
    tick: int
    states: int
    commands_sent: int
    overruns: int
    bad_crc: int
    state_gaps: int
    latency: float
    network_time: float


def get_name_prefix(namespace: str) -> str:
    """Return the text that precedes each item's name on `/diagnostics`, which all robots share."""
    return f"{namespace.strip('/')}/sonic: ".lstrip("/")


def _get_diagnostic_level(violation: GuardViolation | None) -> DiagnosticLevel:
    if violation is None:
        return DiagnosticLevel.OK
    return DiagnosticLevel.ERROR if violation.level >= Severity.HALT else DiagnosticLevel.WARN


def _format_percentiles(name: str, durations: list[float]) -> dict[str, str]:
    percentiles_ms = 1000 * np.percentile(durations, (50, 95, 99, 100))
    return {
        f"{name} {label} (ms)": f"{value:.2f}"
        for label, value in zip(("p50", "p95", "p99", "max"), percentiles_ms, strict=True)
    }


def describe_controller(status: Any) -> DiagnosticItem:
    """Return the controller's item: ERROR with a fault, WARN with a warning, STALE for an empty `status`."""
    values = {
        name.replace("_", " "): str(getattr(status, name)) or "none"
        for name in ("state", "source", "model", "backend", "encoder_mode", "motion", "watchdog")
    }
    if status.fault:
        return DiagnosticItem("controller", DiagnosticLevel.ERROR, f"damping: {status.cause}", values)
    if not status.state:
        return DiagnosticItem("controller", DiagnosticLevel.STALE, "no status has been received", values)
    level = DiagnosticLevel.WARN if status.warnings else DiagnosticLevel.OK
    return DiagnosticItem("controller", level, "; ".join([status.state, *status.warnings]), values)


def describe_recorder(warnings: list[str], errors: list[str], *, is_stale: bool) -> DiagnosticItem:
    """Return the recorder's item: ERROR while a recording is being lost, WARN while one could be."""
    if errors or warnings:
        level = DiagnosticLevel.ERROR if errors else DiagnosticLevel.WARN
        return DiagnosticItem("recorder", level, "; ".join([*errors, *warnings]), {})
    if is_stale:
        return DiagnosticItem("recorder", DiagnosticLevel.STALE, _TICK_TIMEOUT_MESSAGE, {})
    return DiagnosticItem("recorder", DiagnosticLevel.OK, "ready", {})


class HealthTracker:
    """Accumulates statistics over the ticks, and reports them as diagnostic items."""

    def __init__(self, guard_settings: GuardSettings) -> None:
        self._guard_settings = guard_settings
        self._samples: deque[_TickSample] = deque(maxlen=_WINDOW_TICK_COUNT)
        self._temperature_samples: deque[tuple[float, Floats]] = deque(maxlen=_TREND_DURATION)  # at 1 Hz
        # By guard, since the last report, so that a transient violation is reported too.
        self._worst_violations: dict[str, GuardViolation] = {}
        self._latest_tick_and_state: tuple[Any, RobotState] | None = None
        self._missed_tick_count = 0

    def add_tick(self, tick: Any, state: RobotState) -> None:
        """Add `tick`, with the robot `state` that was deserialized from it."""
        if self._samples:
            self._missed_tick_count += max(0, tick.tick - self._samples[-1].tick - 1)
        self._samples.append(_TickSample(*(getattr(tick, name) for name in _TickSample._fields)))
        self._latest_tick_and_state = (tick, state)
        for guard, level, cause in zip(tick.guards, tick.levels, tick.causes, strict=True):
            if guard not in self._worst_violations or level >= self._worst_violations[guard].level:
                self._worst_violations[guard] = GuardViolation(guard, Severity(level), cause)
        if not self._temperature_samples or tick.now - self._temperature_samples[-1][0] >= 1.0:
            self._temperature_samples.append((tick.now, np.array(state.temperature, float)))

    def clear_violations(self) -> None:
        """Discard the violations that were collected since the last report."""
        self._worst_violations = {}

    def build_report(self, status: Any, *, is_stale: bool = False) -> list[DiagnosticItem]:
        """Return every item except the recorder's, and clear the collected violations.

        Args:
            status: The controller's latest status.
            is_stale: The ticks have timed out. Their last values are reported with the level STALE.
        """
        controller_item = describe_controller(status)
        if self._latest_tick_and_state is None:
            return [controller_item, DiagnosticItem("control loop", DiagnosticLevel.STALE, "no tick yet", {})]
        tick, state = self._latest_tick_and_state
        items = [
            self._describe_control_loop(),
            self._describe_robot_state(tick),
            self._describe_inputs(tick),
            self._describe_battery(tick.battery),
            *self._describe_motors(tick.now, state),
            *self._describe_guards(status),
        ]
        self.clear_violations()
        if is_stale:
            items = [
                item._replace(level=DiagnosticLevel.STALE, message=_TICK_TIMEOUT_MESSAGE) for item in items
            ]
            if controller_item.level is not DiagnosticLevel.ERROR:
                controller_item = controller_item._replace(level=DiagnosticLevel.STALE, message="timed out")
        return [controller_item, *items]

    def _compute_increase(self, field_name: str) -> float:
        return float(getattr(self._samples[-1], field_name) - getattr(self._samples[0], field_name))

    def _compute_rate(self, field_name: str) -> float:
        return self._compute_increase(field_name) / (self._compute_increase("now") or math.nan)

    def _describe_control_loop(self) -> DiagnosticItem:
        tick_rate = self._compute_rate("tick")
        overrun_count = self._compute_increase("overruns")
        values = {
            "tick rate (Hz)": f"{tick_rate:.1f}",
            "command rate (Hz)": f"{self._compute_rate('commands_sent'):.1f}",
            **_format_percentiles("latency", [sample.latency for sample in self._samples]),
            **_format_percentiles("networks", [sample.network_time for sample in self._samples]),
            "overruns": str(self._samples[-1].overruns),
            "ticks missed by the monitor": str(self._missed_tick_count),
        }
        level = DiagnosticLevel.WARN if overrun_count or tick_rate < _MIN_TICK_RATE else DiagnosticLevel.OK
        message = f"{tick_rate:.1f} Hz, {overrun_count:.0f} recent overruns"
        return DiagnosticItem("control loop", level, message, values)

    def _describe_robot_state(self, tick: Any) -> DiagnosticItem:
        values = {
            "age (ms)": f"{1000 * tick.state_age:.1f}",
            "rate (Hz)": f"{self._compute_rate('states'):.1f}",
            "bad checksums": str(tick.bad_crc),
            "gaps": str(tick.state_gaps),
        }
        violation = self._worst_violations.get("state")
        if violation:
            return DiagnosticItem("robot state", _get_diagnostic_level(violation), violation.cause, values)
        bad_crc_count = self._compute_increase("bad_crc")
        gap_count = self._compute_increase("state_gaps")
        if bad_crc_count or gap_count:
            message = f"{bad_crc_count:.0f} recent bad checksums, {gap_count:.0f} recent gaps"
            return DiagnosticItem("robot state", DiagnosticLevel.WARN, message, values)
        return DiagnosticItem("robot state", DiagnosticLevel.OK, "receiving", values)

    def _describe_inputs(self, tick: Any) -> DiagnosticItem:
        source_ages = zip(tick.sources, tick.source_ages, strict=True)
        values = {f"{source} age (s)": f"{age:.2f}" for source, age in source_ages}
        return DiagnosticItem("inputs", DiagnosticLevel.OK, f"active source: {tick.source}", values)

    def _describe_battery(self, charge_percent: float) -> DiagnosticItem:
        if math.isnan(charge_percent):
            return DiagnosticItem("battery", DiagnosticLevel.STALE, "the robot reports no battery state", {})
        level = _get_diagnostic_level(self._worst_violations.get("battery"))
        values = {"charge (%)": f"{charge_percent:.0f}"}
        return DiagnosticItem("battery", level, f"{charge_percent:.0f} %", values)

    def _describe_motors(self, now: float, state: RobotState) -> Iterator[DiagnosticItem]:
        assert state.temperature is not None and state.motor_faults is not None and state.tau is not None
        settings = self._guard_settings
        start_time, start_temperatures = self._temperature_samples[0]
        trends_per_minute = 60 * (state.temperature - start_temperatures) / max(now - start_time, 1.0)
        margins = np.subtract((settings.casing_limit, settings.winding_limit), state.temperature).min(axis=1)
        for joint_index, joint_name in enumerate(joints.NAMES):
            casing_temperature, winding_temperature = state.temperature[joint_index]
            faults = decode_faults(int(state.motor_faults[joint_index]))
            values = {
                "casing (°C)": str(casing_temperature),
                "casing trend (°C/min)": f"{trends_per_minute[joint_index, 0]:+.1f}",
                "winding (°C)": str(winding_temperature),
                "winding trend (°C/min)": f"{trends_per_minute[joint_index, 1]:+.1f}",
                "torque (N m)": f"{state.tau[joint_index]:.1f}",
                "faults": faults or "none",
            }
            if faults or margins[joint_index] <= settings.heat_halt:
                level = DiagnosticLevel.ERROR
            elif margins[joint_index] <= settings.heat_warn:
                level = DiagnosticLevel.WARN
            else:
                level = DiagnosticLevel.OK
            message = faults or f"casing {casing_temperature} °C, winding {winding_temperature} °C"
            yield DiagnosticItem(f"motor {joint_name}", level, message, values)

    def _describe_guards(self, status: Any) -> Iterator[DiagnosticItem]:
        violations = dict(self._worst_violations)
        if status.fault:  # a fault stays latched after its condition has cleared
            violations[status.fault] = GuardViolation(status.fault, Severity.DAMP, status.cause)
        for guard in dict.fromkeys([*GUARD_NAMES, *self._worst_violations]):
            violation = violations.get(guard)
            message = violation.cause if violation else "clear"
            values = {"response": violation.level.name.lower() if violation else "none"}
            yield DiagnosticItem(f"guard {guard}", _get_diagnostic_level(violation), message, values)
