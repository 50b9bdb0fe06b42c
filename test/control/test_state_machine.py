"""The state machine and guards in isolation, and the whole controller under random events."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sonic_ros import Controller, Locomotion
from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.pipeline.settings import Settings
from sonic_ros.robot.state import DAMPING
from sonic_ros.safety.guard_settings import GuardSettings
from sonic_ros.safety.guards import Guards
from sonic_ros.safety.state_machine import GuardViolation, Severity, State, StateMachine
from support.rig import attach_planner, create_stub_controller
from support.robots import create_standing_state

TRANSITIONS = {
    ("start_ramp", State.WAITING): State.RAMPING,
    ("finish_ramp", State.RAMPING): State.READY,
    ("request_start", State.READY): State.STARTING,
    ("request_start", State.STARTING): State.STARTING,
    ("reset", State.DAMPING): State.WAITING,
}


@pytest.mark.parametrize("state", State)
@pytest.mark.parametrize("level", [None, *Severity])
@pytest.mark.parametrize("method_name", ["start_ramp", "finish_ramp", "request_start", "reset"])
def test_transitions_match_table_for_every_state_and_severity(state, level, method_name):
    machine = StateMachine(state)
    violations = [GuardViolation("minor", Severity.WARN, ""), GuardViolation("guard", level, "cause")]
    machine.evaluate_violations(violations if level else [])
    expected_state = State.DAMPING if level is Severity.DAMP and state is not State.WAITING else state
    assert machine.state is expected_state
    is_blocked = method_name in ("start_ramp", "request_start") and level not in (None, Severity.WARN)
    expected_next_state = None if is_blocked else TRANSITIONS.get((method_name, expected_state))
    is_rejected = expected_next_state is None and method_name != "finish_ramp"
    with pytest.raises(CommandRejectedError) if is_rejected else contextlib.nullcontext():
        getattr(machine, method_name)()
    assert machine.state is (expected_next_state or expected_state)


@pytest.mark.parametrize("state", State)
@pytest.mark.parametrize("level", [Severity.WARN, Severity.REFUSE, Severity.HALT])
def test_start_completes_only_from_starting_and_without_a_rejection(state, level):
    machine = StateMachine(state)
    machine.evaluate_violations([GuardViolation("guard", level, "cause")])
    should_start = state is State.STARTING and level is Severity.WARN
    assert machine.complete_start() is should_start
    expected_state = State.READY if state is State.STARTING else state
    assert machine.state is (State.ACTIVE if should_start else expected_state)


def test_damping_keeps_first_fault():
    machine = StateMachine()
    machine.latch_damping(GuardViolation("first", Severity.DAMP, ""))
    machine.latch_damping(GuardViolation("second", Severity.DAMP, ""))
    assert machine.state is State.DAMPING
    assert machine.fault.guard == "first"


def test_damping_from_waiting_state_does_not_acquire_motors():
    machine = StateMachine()
    machine.latch_damping(GuardViolation("guard", Severity.DAMP, ""))
    assert machine.has_motors is False


def create_pitch_quat(angle):
    return np.array([np.cos(angle / 2), 0, np.sin(angle / 2), 0])


def create_roll_quat(angle):
    return np.array([np.cos(angle / 2), np.sin(angle / 2), 0, 0])


@pytest.mark.parametrize(
    ("quat", "reference_gravity", "is_fall"),
    [
        (create_pitch_quat(1.5), (1, 0, 0), False),  # crawling, as commanded
        (create_pitch_quat(1.5), (0, 0, -1), True),
        (create_pitch_quat(0), (1, 0, 0), True),  # upright, but commanded to crawl
        (create_pitch_quat(1.6), None, False),  # crawling under tokens
        (create_pitch_quat(-1.3), None, True),
        (create_roll_quat(1.3), None, True),
    ],
)
def test_fall_is_evaluated_relative_to_reference(quat, reference_gravity, is_fall):
    guards = Guards(GuardSettings())
    for tick in range(5):
        guards.now = tick * 0.02
        guards.check_fall(quat, reference_gravity)
        assert tick or all(violation.level < Severity.DAMP for violation in guards.violations.values())
    assert [violation.level for violation in guards.violations.values()] == [Severity.DAMP] * is_fall


def test_heat_violation_reports_temperature_rate():
    guards = Guards(GuardSettings())
    for elapsed_seconds in range(11):
        state = create_standing_state(temperature=np.full((29, 2), 40, np.int16))
        state.temperature[4, 0] = 58 + elapsed_seconds
        guards.begin_tick(float(elapsed_seconds), state)
        guards.check_health(state)
    violation = guards.violations["heat"]
    assert violation.level is Severity.WARN
    assert violation.cause == "the casing of left_ankle_pitch_joint is at 68 °C, +60 °C per minute"


@pytest.fixture(scope="module")
def starter():
    return Controller.load("starter", lockstep=True)


def test_non_finite_token_causes_damping_even_with_finite_action():
    controller = create_stub_controller()
    controller.engine.encode = lambda: controller.engine.token.put(5, np.nan)
    assert controller.step(create_standing_state()) is DAMPING
    assert not controller.engine.action.any()
    assert controller.machine.fault.guard == "invalid_action"


@pytest.fixture
def playing_controller():
    with contextlib.closing(Controller.load("starter")) as controller:
        controller.play("wave")
        yield controller


def test_step_returns_targets_and_gains_for_all_joints(playing_controller):
    command = playing_controller.step(create_standing_state())
    assert command.q.shape == command.kp.shape == command.kd.shape == (29,)
    assert command.kp[3] == pytest.approx(99.098427)


def test_walk_is_rejected_during_clip_and_accepted_after_halt(playing_controller):
    playing_controller.step(create_standing_state())
    with pytest.raises(CommandRejectedError, match="clip is the active source"):
        playing_controller.walk(0.3)
    playing_controller.halt()
    playing_controller.walk(0.3)


def test_invalid_state_latches_damping(playing_controller):
    assert playing_controller.step(create_standing_state(quat=np.zeros(4))) is DAMPING
    assert playing_controller.step(create_standing_state()) is DAMPING


def test_robot_state_rejects_wrong_joint_count():
    with pytest.raises(ValueError, match=r"q must have shape \(29,\)"):
        create_standing_state(q=np.zeros(35))


EDGE_CASE_FLOATS = st.sampled_from([0.0, 0.3, -0.3, 40.0, -40.0, 1e30, np.inf, -np.inf, np.nan])
LOCOMOTION_COMMANDS = st.builds(
    Locomotion, mode=st.integers(-1, 30), speed=EDGE_CASE_FLOATS, height=EDGE_CASE_FLOATS
)
EVENTS = st.one_of(
    st.tuples(st.sampled_from(["prepare", "start", "halt", "damp", "reset"])),
    st.tuples(st.just("walk"), EDGE_CASE_FLOATS, EDGE_CASE_FLOATS, EDGE_CASE_FLOATS),
    st.tuples(st.just("move"), LOCOMOTION_COMMANDS),
    st.tuples(st.just("state"), st.sampled_from(["q", "dq", "quat", "gyro"]), EDGE_CASE_FLOATS),
    st.tuples(st.just("wait"), st.sampled_from([1, 6, 151])),
)


@settings(max_examples=150)
@given(is_active=st.booleans(), events=st.lists(EVENTS, min_size=5, max_size=20))
def test_random_events_keep_commands_bounded_and_damping_latched_until_reset(starter, is_active, events):
    controller = Controller(starter.model_spec, starter.engine, Settings(), active=is_active)
    scheduler = attach_planner(controller, starter.builder.resources.planner_spec, lambda _: None)
    for event_name, *arguments in events:
        was_damping = controller.machine.state is State.DAMPING
        state = create_standing_state()
        if event_name == "state":
            field_name, value = arguments
            getattr(state, field_name)[0] = value
        elif event_name != "wait":
            with contextlib.suppress(CommandRejectedError, InputError):
                getattr(controller, event_name)(*arguments)
        for _ in range(arguments[0] if event_name == "wait" else 1):
            command = controller.step(state)
        assert np.isfinite(command).all()
        assert np.abs(command.q).max() < 13
        scheduler.command.validate()
        if event_name == "damp" or (was_damping and event_name != "reset"):
            assert controller.machine.state is State.DAMPING
            assert command is DAMPING
