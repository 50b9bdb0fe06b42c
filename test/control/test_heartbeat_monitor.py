"""The watchdog's logic, on an injected clock."""

import numpy as np
import pytest

from sonic_ros.safety.guard_settings import GuardSettings
from sonic_ros.safety.heartbeat_monitor import HeartbeatMonitor, create_instance_id


@pytest.fixture
def monitor():
    monitor = HeartbeatMonitor(GuardSettings())
    monitor.record_heartbeat(0.0, instance=7, is_driving=True, mode_machine=5)
    return monitor


def poll_monitor(monitor, start_time, end_time, period=0.002):
    """Return the times from `start_time` to `end_time` at which the watchdog damps."""
    return [now for now in np.arange(start_time, end_time, period) if monitor.should_damp(now)]


def test_heartbeat_timeout_causes_damping_of_bounded_duration(monitor):
    damping_times = poll_monitor(monitor, 0.0, 2.0)
    assert damping_times[0] == pytest.approx(0.08, abs=0.003)
    assert damping_times[-1] == pytest.approx(1.39, abs=0.01)
    assert np.diff(damping_times).max() < 0.0021
    assert monitor.tripped_instance == 7


def test_heartbeat_of_second_waiting_controller_is_ignored(monitor):
    monitor.record_heartbeat(0.02, instance=8, is_driving=False, mode_machine=5)
    assert monitor.monitored_instance == 7


@pytest.mark.parametrize(
    ("is_simulation", "accepts_simulation", "should_damp"),
    [(False, False, True), (True, False, False), (True, True, True)],
)
def test_stalled_simulation_damps_only_simulated_robot(is_simulation, accepts_simulation, should_damp):
    monitor = HeartbeatMonitor(GuardSettings(), accepts_simulation=accepts_simulation)
    instance = create_instance_id(is_simulation=is_simulation)
    monitor.record_heartbeat(0.0, instance, is_driving=True, mode_machine=5)
    assert bool(poll_monitor(monitor, 0.0, 2.0)) == should_damp


def test_controller_that_stopped_driving_causes_no_damping(monitor):
    monitor.record_heartbeat(0.02, instance=7, is_driving=False, mode_machine=5)
    assert not poll_monitor(monitor, 0.02, 5.0)


def test_received_targets_suppress_damping_when_heartbeats_are_lost(monitor):
    for now in np.arange(0, 1, 0.002):
        monitor.record_target(now)
        assert not monitor.should_damp(now)
    assert monitor.should_damp(1.03)


def test_trip_persists_until_acknowledged_and_damping_stops_for_another_writer(monitor):
    poll_monitor(monitor, 0.0, 0.42)
    # The controller has resumed, but has not yet received the trip report.
    monitor.record_heartbeat(0.42, instance=7, is_driving=True, mode_machine=5)
    monitor.record_target(0.42)
    assert len(poll_monitor(monitor, 0.42, 0.7)) == 140
    monitor.record_target(0.7)
    assert not monitor.should_damp(0.7)
    monitor.record_heartbeat(0.71, instance=7, is_driving=False, mode_machine=5)
    assert monitor.tripped_instance == 0


@pytest.mark.parametrize("first_message", ["heartbeat", "target"])
def test_damping_stops_immediately_when_controller_resumes_before_latch(monitor, first_message):
    assert poll_monitor(monitor, 0.0, 0.36)
    assert not monitor.tripped_instance
    if first_message == "heartbeat":
        monitor.record_heartbeat(0.36, instance=7, is_driving=True, mode_machine=5)
    else:
        monitor.record_target(0.36)
    assert not poll_monitor(monitor, 0.36, 0.379)
    assert not monitor.tripped_instance


def test_damping_latches_immediately_during_shutdown(monitor):
    poll_monitor(monitor, 0.0, 0.1)
    assert monitor.should_damp(0.1, shutting_down=True)
    assert monitor.tripped_instance == 7


@pytest.mark.parametrize("pause_duration", [0.07, 0.3, 60.0])
def test_paused_watchdog_waits_for_heartbeat_before_damping(monitor, pause_duration):
    poll_monitor(monitor, 0.0, 0.02)
    resume_time = 0.02 + pause_duration
    damping_times = poll_monitor(monitor, resume_time, resume_time + 0.1)
    assert 0.04 < damping_times[0] - resume_time < 0.08  # two heartbeat periods


def test_watchdog_that_always_polls_late_still_damps(monitor):
    assert poll_monitor(monitor, 0.0, 0.5, period=0.05)[0] <= 0.25
