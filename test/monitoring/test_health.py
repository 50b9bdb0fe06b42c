"""The diagnostic items that are computed from synthetic ticks."""

import math

import pytest

from sonic_ros.monitoring.health import DiagnosticLevel, HealthTracker
from sonic_ros.msg import Status, Tick
from sonic_ros.robot.serialization import LowState
from sonic_ros.safety.guard_settings import GuardSettings
from sonic_ros.safety.guards import GUARD_NAMES

ACTIVE_STATUS = Status(state="active", model="starter", backend="cpu")


class HealthHarness:
    def __init__(self):
        self.tracker = HealthTracker(GuardSettings())
        self.state = LowState().state
        self.tick_number = 0

    def add_ticks(self, tick_count, period=0.02, **fields):
        for _ in range(tick_count):
            self.tick_number += 1
            counters = {
                "tick": self.tick_number,
                "states": 10 * self.tick_number,
                "commands_sent": 9 * self.tick_number,
            }
            self.tracker.add_tick(Tick(now=self.tick_number * period, **(counters | fields)), self.state)

    def build_report(self, status=ACTIVE_STATUS, is_stale=False):
        return {item.name: item for item in self.tracker.build_report(status, is_stale=is_stale)}


@pytest.fixture
def harness():
    return HealthHarness()


@pytest.fixture
def nominal_report(harness):
    harness.add_ticks(98, latency=0.001, battery=80.0)
    harness.add_ticks(2, latency=0.009, battery=80.0, sources=["cmd_vel"], source_ages=[0.25])
    return harness.build_report()


def get_levels(report):
    return {item.level for item in report.values()}


def test_nominal_run_reports_every_item_as_ok(nominal_report):
    assert get_levels(nominal_report) == {DiagnosticLevel.OK}
    assert {f"guard {guard}" for guard in GUARD_NAMES} <= set(nominal_report)


def test_report_contains_rates_latencies_source_ages_and_backend(nominal_report):
    loop_values = nominal_report["control loop"].values
    assert loop_values["tick rate (Hz)"] == "50.0"
    assert loop_values["command rate (Hz)"] == "450.0"
    assert loop_values["latency p50 (ms)"] == "1.00"
    assert loop_values["latency p99 (ms)"] == "9.00"
    assert nominal_report["robot state"].values["rate (Hz)"] == "500.0"
    assert nominal_report["inputs"].values == {"cmd_vel age (s)": "0.25"}
    assert nominal_report["controller"].values["backend"] == "cpu"


def test_low_tick_rate_is_a_warning(harness):
    harness.add_ticks(50, period=0.025)
    assert harness.build_report()["control loop"].level is DiagnosticLevel.WARN


@pytest.mark.parametrize(("counter", "item_name"), [("overruns", "control loop"), ("bad_crc", "robot state")])
def test_counter_increase_warns_until_it_leaves_the_window(harness, counter, item_name):
    harness.add_ticks(5)
    harness.add_ticks(5, **{counter: 1})
    assert harness.build_report()[item_name].level is DiagnosticLevel.WARN
    harness.add_ticks(250, **{counter: 1})
    assert harness.build_report()[item_name].level is DiagnosticLevel.OK


def test_ticks_missed_by_the_monitor_do_not_lower_the_tick_rate(harness):
    harness.add_ticks(10)
    harness.tick_number += 30
    harness.add_ticks(10)
    loop_item = harness.build_report()["control loop"]
    assert loop_item.level is DiagnosticLevel.OK
    assert loop_item.values["ticks missed by the monitor"] == "30"


def test_motor_item_has_both_temperatures_and_their_trends(harness):
    for elapsed_seconds in range(11):
        harness.state.temperature[3] = (50, 91 + elapsed_seconds)
        harness.add_ticks(50)
    report = harness.build_report()
    knee_item = report["motor left_knee_joint"]
    assert knee_item.level is DiagnosticLevel.WARN
    assert knee_item.values["casing (°C)"] == "50"
    assert knee_item.values["winding (°C)"] == "101"
    assert float(knee_item.values["winding trend (°C/min)"]) == pytest.approx(60, abs=7)
    assert float(knee_item.values["casing trend (°C/min)"]) == 0
    assert report["motor right_knee_joint"].level is DiagnosticLevel.OK


def test_motor_fault_is_a_decoded_error(harness):
    harness.state.motor_faults[4] = 1 << 9 | 1
    harness.add_ticks(2)
    report = harness.build_report()
    assert report["motor left_ankle_pitch_joint"].level is DiagnosticLevel.ERROR
    assert report["motor left_ankle_pitch_joint"].message == "current too high, winding too hot"
    assert report["motor right_knee_joint"].level is DiagnosticLevel.OK


def test_casing_temperature_near_the_limit_is_an_error(harness):
    harness.state.temperature[5] = (80, 40)
    harness.add_ticks(2)
    assert harness.build_report()["motor left_ankle_roll_joint"].level is DiagnosticLevel.ERROR


def test_transient_violation_is_reported_once_at_its_highest_severity(harness):
    for level in (1, 3, 1):
        harness.add_ticks(1, guards=["following"], levels=[level], causes=[f"level {level}"])
    harness.add_ticks(5)
    guard_item = harness.build_report()["guard following"]
    assert guard_item.level is DiagnosticLevel.ERROR
    assert guard_item.message == "level 3"
    assert guard_item.values == {"response": "halt"}
    assert harness.build_report()["guard following"].level is DiagnosticLevel.OK


def test_latched_fault_remains_an_error(harness):
    harness.add_ticks(2)
    report = harness.build_report(Status(state="damping", fault="fall", cause="the robot fell"))
    assert report["controller"].level is DiagnosticLevel.ERROR
    assert report["guard fall"].level is DiagnosticLevel.ERROR


def test_report_is_stale_before_the_first_tick(harness):
    assert get_levels(harness.build_report(Status())) == {DiagnosticLevel.STALE}


def test_unreported_battery_is_stale(harness):
    harness.add_ticks(1, battery=math.nan)
    assert harness.build_report()["battery"].level is DiagnosticLevel.STALE


def test_report_is_stale_after_the_tick_timeout(harness):
    harness.add_ticks(1)
    assert get_levels(harness.build_report(is_stale=True)) == {DiagnosticLevel.STALE}
