"""After a halt or an operator's start, the streams that were already sending do not move the robot."""

import contextlib
import math

import msgpack
import numpy as np
import pytest

from sonic_ros import Controller, Locomotion
from sonic_ros.errors import CommandRejectedError
from sonic_ros.inputs.packed import pack
from sonic_ros.planning.modes import compute_direction
from sonic_ros.planning.planner import Plan, PlannerSpec
from sonic_ros.safety.state_machine import State
from sonic_ros.sim.robot import SimulatedG1
from support.rig import (
    Rig,
    attach_planner,
    create_command_fields,
    create_planner_fields,
    create_stub_controller,
)
from support.robots import create_standing_state


def create_rig(input_type="keyboard", **controller_options):
    controller = create_stub_controller(**controller_options)
    scheduler = attach_planner(
        controller,
        PlannerSpec(),
        lambda request: scheduler.receive_plan(Plan(request.tick, request.context.repeat(10, axis=0))),
    )
    return Rig(controller, input_type)


def run_stream(rig, seconds, send_command, period=0.02):
    """Call `send_command` once per period, and return the sources that controlled the robot."""
    sources = set()
    for _ in range(round(seconds * 50)):
        if rig.controller.tick % round(period * 50) == 0:
            with contextlib.suppress(CommandRejectedError):
                send_command()
        rig.step()
        sources.add(rig.effective_source)
    return sources - {"none"}


def run_walk(rig, seconds, period=0.02, sender="publisher"):
    return run_stream(rig, seconds, lambda: rig.controller.walk(0.4, sender=sender), period)


@pytest.mark.parametrize("sender", [None, "publisher"])
def test_halt_during_clip_does_not_start_rejected_walk(sender):
    rig = Rig(Controller.load("starter", lockstep=True), robot=SimulatedG1())
    rig.controller.play("wave")
    assert run_walk(rig, 1, sender=sender) == {"clip"}
    rig.controller.halt()
    assert not run_walk(rig, 3, sender=sender)
    assert rig.is_standing_still
    assert math.hypot(*rig.robot.position[:2]) < 0.1


@pytest.mark.parametrize("sender", [None, "publisher"])
@pytest.mark.parametrize("period", [0.02, 1.0, 5.0])
def test_halt_blocks_publisher_at_any_rate(period, sender):
    rig = create_rig()
    assert run_walk(rig, 2 * period + 0.1, period, sender) == {"cmd_vel"}
    rig.controller.halt()
    assert not run_walk(rig, 11, period, sender)
    (warning,) = rig.controller.get_warnings()
    assert warning.startswith("blocked: cmd_vel") and "sonic/resume" in warning


@pytest.fixture
def halted_rig():
    rig = create_rig()
    run_walk(rig, 0.5)
    rig.controller.halt()
    return rig


def test_neutral_command_unblocks_only_its_own_publisher(halted_rig):
    halted_rig.controller.walk(sender="idle joystick")
    assert not run_walk(halted_rig, 0.1)
    halted_rig.controller.walk(sender="publisher")
    assert run_walk(halted_rig, 0.1) == {"cmd_vel"}
    assert not halted_rig.controller.get_warnings()


def test_non_finite_velocity_is_not_neutral(halted_rig):
    with pytest.raises(CommandRejectedError, match="blocked"):
        halted_rig.controller.walk(math.nan, sender="publisher")


def test_new_publisher_is_not_blocked(halted_rig):
    assert run_walk(halted_rig, 0.1, sender="new publisher") == {"cmd_vel"}


def test_resume_unblocks_publisher(halted_rig):
    halted_rig.controller.resume()
    assert run_walk(halted_rig, 0.1) == {"cmd_vel"}


def test_stream_timeout_clears_warning_but_does_not_unblock_publisher(halted_rig):
    halted_rig.run(8)
    assert not halted_rig.controller.get_warnings()
    assert not run_walk(halted_rig, 0.1)


def test_operator_start_blocks_publisher_that_began_before_it():
    rig = create_rig(active=False)
    rig.controller.prepare()
    run_walk(rig, 3.1, period=1.0)
    rig.controller.start()
    assert not run_walk(rig, 3, period=1.0)
    assert rig.controller.machine.state is State.ACTIVE


@pytest.mark.parametrize(("should_halt", "expected_sources"), [(False, {"cmd_vel"}), (True, set())])
def test_halt_during_ramp_persists_through_automatic_start(should_halt, expected_sources):
    rig = create_rig(active=False)
    rig.controller.prepare()
    run_walk(rig, 1)
    if should_halt:
        rig.controller.halt()
    run_walk(rig, 2.1)
    rig.controller.start(automatic=True)
    assert run_walk(rig, 1) == expected_sources


def test_model_without_encoder_starts_on_its_token_stream():
    rig = create_rig(active=False, encoder=False)

    def send_token():
        rig.controller.feed_token(np.zeros(64), sender="publisher")

    rig.controller.prepare()
    run_stream(rig, 3.1, send_token)
    rig.controller.start()
    run_stream(rig, 1, send_token)
    assert rig.effective_source == "external_token"


def test_publisher_that_begins_during_guard_halt_stays_blocked_after_it():
    rig = create_rig()
    rig.state = create_standing_state(battery=10.0)
    rig.run(5.1)
    run_walk(rig, 0.1)
    with pytest.raises(CommandRejectedError, match="battery"):
        rig.controller.resume()
    rig.state = create_standing_state(battery=90.0)
    assert not run_walk(rig, 1)


def test_slow_turn_in_idle_mode_is_not_neutral():
    rig = create_rig()

    def send_facing():
        facing = compute_direction(0.001 * rig.controller.tick)
        rig.controller.move(Locomotion(facing=facing), sender="publisher")

    assert run_stream(rig, 1, send_facing) == {"locomotion"}
    rig.controller.halt()
    assert not run_stream(rig, 1, send_facing)
    rest_facing = rig.reference_manager.locomotion.get_planner_command().facing
    rig.controller.move(Locomotion(facing=rest_facing), sender="publisher")
    assert run_stream(rig, 0.1, send_facing) == {"locomotion"}


def test_repeated_zmq_start_does_not_unblock_planner_stream():
    rig = create_rig("zmq_manager")

    def send_planner_command(mode=1):
        rig.input_router.receive_zmq_message(
            "planner", pack("", create_planner_fields(mode, (mode, 0, 0))), sender=1
        )

    assert run_stream(rig, 0.5, send_planner_command) == {"zmq"}
    rig.controller.halt()
    rig.send_message("command", create_command_fields(start=True))
    run_stream(rig, 0.5, send_planner_command)
    assert rig.reference_manager.locomotion.get_planner_command().mode == 0
    send_planner_command(mode=0)
    send_planner_command()
    assert rig.reference_manager.locomotion.get_planner_command().mode == 1


def test_halt_blocks_upstream_goal_topic_until_it_is_neutral():
    rig = create_rig("ros2")

    def send_goal(speed=0.4):
        rig.input_router.receive_goal(msgpack.packb({"navigate_cmd": [speed, 0, 0]}), sender=1)

    assert run_stream(rig, 0.5, send_goal) == {"ros2"}
    rig.controller.halt()
    assert not run_stream(rig, 3, send_goal, period=1.5)
    send_goal(speed=0)
    assert run_stream(rig, 0.1, send_goal) == {"ros2"}


def test_halt_blocks_publisher_whose_last_message_preceded_the_first_tick():
    controller = create_stub_controller(active=False)
    with pytest.raises(CommandRejectedError, match="waiting"):
        controller.walk(0.4, sender="publisher")
    controller.step(create_standing_state(), now=1000.0)  # a monotonic clock does not start at 0
    controller.prepare()
    controller.halt()
    with pytest.raises(CommandRejectedError, match="is blocked"):
        controller.walk(0.4, sender="publisher")
