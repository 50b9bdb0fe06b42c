"""The keyboard, the gamepads and upstream's ROS topic."""

import math

import msgpack
import numpy as np
import pytest

from sonic_ros import Controller
from sonic_ros.errors import CommandRejectedError
from sonic_ros.inputs.gamepad import GamepadState, ManagedGamepad
from sonic_ros.inputs.input_types import INPUT_TYPES
from sonic_ros.inputs.joy import Joystick, convert_to_remote
from sonic_ros.inputs.key_help import format_key_help
from sonic_ros.motion.load import load_clips
from sonic_ros.planning.modes import MODES
from sonic_ros.planning.planner import PlannerSpec
from sonic_ros.robot.remote import Button, Remote
from sonic_ros.robot.rotations import IDENTITY, quat_to_matrix
from support.rig import Rig, attach_planner, create_planner_fields, create_pose_fields

FORWARD_READING = Remote(ly=1.0)


def send_goal(rig, **goal):
    rig.input_router.receive_goal(msgpack.packb(goal))


def test_keyboard_walk_stops_after_last_key_and_control_times_out(make_sim_rig):
    rig = make_sim_rig()
    rig.step("\n1000")
    rig.run(3, keys="w")
    assert rig.robot.compute_velocity()[0] > 0.2
    assert rig.effective_source == "keyboard"
    rig.run(3)
    assert rig.is_standing_still
    assert rig.effective_source == "keyboard"
    rig.run(1.1, keys=None)  # the terminal has disconnected
    assert rig.effective_source == "none"
    assert "Enter\tplanner on/off" in format_key_help(rig.input_router)


def test_rejected_mode_key_keeps_previous_mode(make_sim_rig):
    rig = make_sim_rig()
    rig.step("\n1")
    rig.step("3")
    assert "cannot run" in rig.input_router.notice
    assert "3\t" not in format_key_help(rig.input_router)
    rig.run(1, keys="w")
    assert MODES[rig.reference_manager.locomotion.get_planner_command().mode].name == "slow_walk"


def test_next_set_key_skips_unsupported_sets(make_sim_rig):
    rig = make_sim_rig()
    rig.step("\nn")
    assert rig.input_router.keyboard.mode_set_index == 1
    rig.step("n")
    assert rig.input_router.keyboard.mode_set_index == 0


def test_operator_preempts_and_blocks_velocity_stream(make_sim_rig):
    rig = make_sim_rig()
    rig.run(0.5, lambda: rig.controller.walk(0.3))
    rig.step("\n")
    assert rig.effective_source == "keyboard"
    rig.step("\n")
    with pytest.raises(CommandRejectedError, match="cmd_vel is blocked"):
        rig.controller.walk(0.3)


def test_disabling_planner_in_squat_stays_low_and_allows_clips(robot):
    starter = Controller.load("starter", lockstep=True)
    controller = Controller(
        starter.model_spec,
        starter.engine,
        starter.settings,
        load_clips("wave"),
        active=True,
        planner_spec=starter.builder.resources.planner_spec,
        lockstep=True,
    )
    rig = Rig(controller, robot=robot)
    rig.step("\nn---")
    rig.run(3)
    rig.step("\n")
    rig.run(2)
    assert 0.4 < rig.robot.position[2] < 0.62
    assert rig.effective_source == "none"
    rig.step("t")
    rig.run(3)
    assert rig.reference.motion.name == "wave"
    assert rig.effective_source == "keyboard"
    assert not rig.is_damping


def test_input_switch_before_start_leaves_planner_disabled(make_stub_rig):
    rig = make_stub_rig("manager", active=False)
    scheduler = attach_planner(rig.controller, PlannerSpec(), lambda request: None)
    rig.step("#\n!\n")
    assert not scheduler.is_enabled


def test_play_before_start_is_rejected(make_stub_rig):
    rig = make_stub_rig("keyboard", active=False)
    rig.step("t")
    assert not rig.reference.is_playing
    assert "not running" in rig.input_router.notice


@pytest.mark.parametrize("input_type", INPUT_TYPES)
@pytest.mark.parametrize(
    "device_input", [{"keys": "x" * 100 + "O"}, {"joy": Remote(Button.SELECT, math.nan)}], ids=["key", "joy"]
)
def test_damping_is_accepted_with_every_input_type(make_stub_rig, input_type, device_input):
    rig = make_stub_rig(input_type)
    rig.reference_manager.arbiter.set_lock_reason("too hot")
    rig.step(**device_input)
    assert rig.is_damping


@pytest.fixture
def locked_rig(make_sim_rig):
    """A rig whose battery guard requires a halt."""
    rig = make_sim_rig("zmq_manager")
    rig.controller.settings.guards.battery_time = 0.0
    rig.robot.state.battery = 5.0
    rig.run(0.2)
    rig.robot.state.battery = None
    return rig


def test_guard_halt_rejects_zmq_messages_and_joystick(locked_rig):
    router = locked_rig.input_router
    locked_rig.send_message("planner", create_planner_fields(1, (1, 0, 0)))
    router.poll(joy=Remote(Button.START))
    router.pose_stream.is_enabled = True
    locked_rig.send_message("pose", create_pose_fields(0, 5))
    assert router.drop_counts == {"zmq planner": 1, "zmq pose": 1}
    assert locked_rig.effective_source == "none"


@pytest.mark.parametrize(
    "send_command",
    [
        lambda rig: rig.controller.feed_token(np.zeros(64)),
        lambda rig: rig.reference_manager.command_point_target(
            "targets/head", np.zeros(3), np.array(IDENTITY)
        ),
        lambda rig: rig.input_router.keyboard.enable_planner(),
    ],
    ids=["token", "point_target", "keyboard"],
)
def test_guard_halt_rejects_command(locked_rig, send_command):
    with pytest.raises(CommandRejectedError, match="battery"):
        send_command(locked_rig)
    assert locked_rig.effective_source == "none"


def test_joystick_is_ignored_until_start(make_sim_rig):
    rig = make_sim_rig()
    rig.run(0.5, joy=FORWARD_READING._replace(buttons=Button.A | Button.L1))
    assert rig.effective_source == "none"
    assert not rig.reference.is_playing


def test_joystick_walk_halts_on_disconnection(make_sim_rig):
    rig = make_sim_rig()
    rig.step(joy=convert_to_remote([], [0] * 7 + [1]))
    rig.run(3, joy=convert_to_remote([0, 1, 1, 0, 0, 1, 0, 0], []))
    assert rig.robot.compute_velocity()[0] > 0.2
    assert rig.effective_source == "joy"
    rig.run(4)
    assert rig.is_standing_still
    assert rig.effective_source == "none"


def test_joystick_latches_short_press_for_one_reading():
    joystick = Joystick()
    joystick.receive_reading(Remote(Button.SELECT), 0.0)
    joystick.receive_reading(FORWARD_READING, 0.0)
    assert joystick.get_reading(0.0) == FORWARD_READING._replace(buttons=Button.SELECT)
    assert joystick.get_reading(0.4) == FORWARD_READING


@pytest.mark.parametrize(("age", "expected_reading"), [(0.4, FORWARD_READING), (0.6, Remote()), (0.8, None)])
def test_joystick_centres_sticks_and_then_times_out(age, expected_reading):
    joystick = Joystick()
    joystick.receive_reading(FORWARD_READING, 0.0)
    assert joystick.get_reading(age) == expected_reading


def test_non_finite_axis_reads_as_centred():
    gamepad_state = GamepadState()
    gamepad_state.apply_reading(Remote(0, math.nan, math.inf, 0, 1e9))
    assert gamepad_state.compute_bearing() is None
    assert gamepad_state.compute_turn_angle() == 0


def test_crawl_is_entered_and_left_by_kneeling(make_stub_rig):
    controller = make_stub_rig().controller
    attach_planner(controller, PlannerSpec(), lambda request: None)
    gamepad = ManagedGamepad(controller.commands, "remote")
    gamepad_state = GamepadState()

    def collect_modes_after(*buttons):
        """Press `buttons` in turn, and return the mode's name every 2.05 s from then on."""
        button_masks = [mask for button in buttons for mask in (0, button)]
        mode_names = []
        for button_mask in button_masks + [0] * 500:
            gamepad_state.apply_reading(Remote(button_mask))
            gamepad.poll(gamepad_state)
            mode_names.append(MODES[gamepad.mode].name)
        return mode_names[len(button_masks) :: 205]

    assert collect_modes_after(Button.START, Button.DOWN, Button.Y) == [
        "kneel_two_legs",
        "crawl",
        "elbow_crawl",
    ]
    assert collect_modes_after(Button.UP) == ["crawl", "kneel_two_legs", "slow_walk"]


def test_input_switch_during_walk_stops_robot(make_sim_rig):
    rig = make_sim_rig("gamepad_manager")
    rig.step(remote=Remote(Button.START))
    rig.run(3, remote=FORWARD_READING)
    assert rig.robot.compute_velocity()[0] > 0.2
    rig.step(remote=FORWARD_READING._replace(buttons=Button.F1))
    rig.run(3, remote=FORWARD_READING)
    assert rig.is_standing_still
    assert rig.input_router.pose_stream.is_enabled
    rig.step(remote=Remote(Button.UP))
    assert rig.effective_source == "remote"
    assert not rig.input_router.pose_stream.is_enabled


def test_goal_sets_velocity_and_wrist_target(make_sim_rig):
    rig = make_sim_rig("ros2")
    wrist_quat = np.array([0.1, 0.7, -0.1, 0.7])
    wrist_transform = np.eye(4)
    wrist_transform[:3] = np.column_stack([quat_to_matrix(wrist_quat), (0.2, 0.2, 0.1)])
    rig.run(0.1, lambda: send_goal(rig, toggle_policy_action=True))
    rig.run(
        3, lambda: send_goal(rig, navigate_cmd=[0.3, 0, 0.1], left_wrist_after_ik=wrist_transform.tolist())
    )
    facing = rig.reference_manager.locomotion.get_planner_command().facing
    assert math.atan2(facing[1], facing[0]) == pytest.approx(0.6, abs=0.02)
    assert rig.robot.compute_velocity()[0] > 0.1
    assert rig.reference.motion.encoder_mode == 1
    targets = rig.reference.targets
    np.testing.assert_allclose(targets.orientation[0], wrist_quat, atol=1e-9)
    np.testing.assert_allclose(targets.position[0], (wrist_transform @ (0.18, -0.025, 0, 1))[:3])


@pytest.mark.parametrize(
    "data",
    [
        b"\xc1",
        msgpack.packb([1]),
        msgpack.packb({"navigate_cmd": "fast"}),
        msgpack.packb({"wrist_pose": [0] * 14}),
    ],
    ids=["not_msgpack", "not_map", "not_numeric", "zero_quaternion"],
)
def test_invalid_goal_is_dropped(make_sim_rig, data):
    rig = make_sim_rig("ros2")
    send_goal(rig, toggle_policy_action=True)
    rig.input_router.receive_goal(data)
    assert rig.input_router.drop_counts["ros2"] == 1
    assert not rig.is_damping


def test_second_toggle_damps_even_in_invalid_goal(make_sim_rig):
    rig = make_sim_rig("ros2")
    rig.run(0.1, lambda: send_goal(rig, toggle_policy_action=True))
    send_goal(rig)
    assert not rig.is_damping
    send_goal(rig, toggle_policy_action=True, navigate_cmd=[math.nan])
    assert rig.is_damping
