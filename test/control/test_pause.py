"""Recovery from a pause and detection of a second publisher, on an injected clock."""

import numpy as np
import pytest

from sonic_ros.robot.serialization import LowCmd
from sonic_ros.robot.state import DAMPING
from sonic_ros.safety.conflict import CONFLICT_DURATION, ConflictDetector
from sonic_ros.safety.freshness import FreshnessCheck
from sonic_ros.safety.heartbeat_monitor import WATCHDOG_DAMPING
from sonic_ros.safety.pause import WARNING_DURATION
from sonic_ros.safety.state_machine import Severity, State
from support.control_loop import TICK_PHASES, ControlLoop, StationaryRobot
from support.rig import create_stub_controller
from support.robots import is_damping


def create_loop(state=State.ACTIVE, **guard_settings):
    """Return a control loop that has run until its controller is in `state`."""
    controller = create_stub_controller(active=state is State.ACTIVE)
    vars(controller.settings.guards).update(guard_settings)
    loop = ControlLoop(controller, StationaryRobot())
    loop.run(0.1)
    if state in (State.RAMPING, State.READY):
        controller.prepare()
        loop.run(3.1 if state is State.READY else 0.1)
    return loop


@pytest.mark.parametrize("phase", TICK_PHASES)
@pytest.mark.parametrize("state", [State.RAMPING, State.READY, State.ACTIVE])
def test_pause_of_300_ms_resumes_with_temporary_warning(state, phase):
    loop = create_loop(state)
    arbiter = loop.controller.builder.reference_manager.arbiter
    violations = loop.controller.guards.violations
    initial_revocation_count = arbiter.revocation_count
    loop.run_tick(freeze_time=0.3, freeze_phase=phase)
    assert is_damping(loop.sent_messages[-1]) == (phase != "sleep")  # no target from before the pause
    loop.run_tick()
    assert not is_damping(loop.sent_messages[-1])
    assert loop.controller.machine.state is state
    assert arbiter.revocation_count - initial_revocation_count == (state is State.ACTIVE)
    assert [(violation.guard, violation.level) for violation in violations.values()] == [
        ("stall", Severity.WARN)
    ]
    loop.run(WARNING_DURATION + 0.1)
    assert not violations


@pytest.mark.parametrize("phase", TICK_PHASES)
def test_pause_beyond_timeout_latches_damping(phase):
    loop = create_loop()
    loop.sent_messages.clear()
    loop.run_tick(freeze_time=0.35, freeze_phase=phase)
    loop.run(0.1)
    assert loop.controller.machine.fault.guard == "stall"
    assert all(map(is_damping, loop.sent_messages))


@pytest.mark.parametrize(("interval", "expected_state"), [(4.0, State.DAMPING), (5.1, State.ACTIVE)])
def test_third_pause_within_window_latches_damping(interval, expected_state):
    loop = create_loop()
    for _ in range(3):
        assert loop.controller.machine.state is State.ACTIVE
        loop.run_tick(freeze_time=0.1)
        loop.run(interval)
    assert loop.controller.machine.state is expected_state


def test_pauses_without_target_between_them_accumulate():
    loop = create_loop()
    loop.run_tick(freeze_time=0.2, is_fresh=False)
    loop.run_tick(freeze_time=0.2)
    assert "paused for 440 ms" in loop.controller.machine.fault.cause


def test_damping_continues_until_fresh_state_and_latches_without_one():
    loop = create_loop()
    loop.sent_messages.clear()
    loop.run_tick(freeze_time=0.1, is_fresh=False)
    loop.run(0.2, is_fresh=False)
    assert loop.controller.machine.state is State.ACTIVE
    loop.run(0.2, is_fresh=False)
    assert "no fresh robot state" in loop.controller.machine.fault.cause
    assert all(map(is_damping, loop.sent_messages))


def test_pause_neither_trips_networks_guard_nor_repeats_held_target():
    loop = create_loop()
    loop.run_tick(freeze_time=0.3, freeze_phase="networks", has_action=False)
    loop.run_tick(has_action=False)
    assert is_damping(loop.sent_messages[-1])
    loop.run_tick()
    assert loop.controller.machine.state is State.ACTIVE
    assert not is_damping(loop.sent_messages[-1])


def test_pause_shorter_than_large_stall_timeout_has_no_effect():
    loop = create_loop(stall_timeout=5.0)
    loop.run_tick(freeze_time=4.0)
    assert not loop.controller.get_warnings()
    loop.run_tick(freeze_time=5.0)
    assert loop.controller.machine.fault.guard == "stall"


def test_pause_in_waiting_state_causes_no_fault():
    loop = create_loop(State.WAITING)
    loop.run_tick(freeze_time=60.0)
    loop.controller.prepare()
    loop.run(0.1)
    assert not loop.controller.get_warnings()
    assert not any(map(is_damping, loop.sent_messages))


@pytest.mark.parametrize("clock_offset", [-1.7e9, 0.0, 3600.0])
def test_queued_state_is_stale_at_any_clock_offset(clock_offset):
    freshness_check = FreshnessCheck()
    for jitter in np.random.default_rng(0).uniform(0, 0.003, 100):
        assert freshness_check.is_fresh(clock_offset + jitter)
        freshness_check.record_delay(clock_offset + jitter)
    freshness_check.record_delay(clock_offset + 0.3)
    assert not freshness_check.is_fresh(clock_offset + 0.2)
    assert freshness_check.is_fresh(clock_offset + 0.002)


def detect_conflict(loop, command, *, may_be_unitree=False):
    """Pass the loop's own messages and `command` to a new detector. Return the detector and its violation."""
    controller = loop.controller
    detector = ConflictDetector(
        controller.machine, controller.guards, loop.repeater.sent_crcs, lambda: may_be_unitree
    )
    detector.update(loop.now, [*loop.sent_messages[-12:], LowCmd().encode_command(command, 5)])
    loop.run_tick()
    return detector, controller.guards.violations.get("lowcmd_conflict")


def test_second_publisher_causes_halt_until_it_stops():
    loop = create_loop()
    detector, violation = detect_conflict(loop, DAMPING, may_be_unitree=True)
    assert violation.level is Severity.HALT
    assert loop.controller.machine.state is State.ACTIVE
    assert "lowcmd" in loop.controller.builder.reference_manager.arbiter.lock_reason
    detector.update(loop.now + CONFLICT_DURATION, [])
    assert not loop.controller.guards.violations


def test_watchdog_damping_causes_no_conflict():
    assert is_damping(LowCmd().encode_command(WATCHDOG_DAMPING, 5))
    _, violation = detect_conflict(create_loop(), WATCHDOG_DAMPING)
    assert violation is None


def test_unitree_controller_causes_no_conflict_in_waiting_state():
    _, violation = detect_conflict(create_loop(State.WAITING), DAMPING, may_be_unitree=True)
    assert violation is None


def test_second_publisher_causes_warning_in_waiting_state():
    _, violation = detect_conflict(create_loop(State.WAITING), DAMPING)
    assert violation.level is Severity.WARN
