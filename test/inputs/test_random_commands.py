"""All sources at once, in random order. An exception in the control loop would make the robot fall."""

import contextlib
import random

import msgpack
import numpy as np
import pytest

from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.inputs.input_types import INPUT_TYPES
from sonic_ros.inputs.key_help import format_key_help
from sonic_ros.motion.reference import UpperBody
from sonic_ros.motion.stream import make_chunk
from sonic_ros.planning.planner import Plan, PlannerSpec
from sonic_ros.reference.overlay import POINT_TARGET_SOURCES
from sonic_ros.robot.remote import Button, Remote
from sonic_ros.robot.rotations import IDENTITY
from sonic_ros.safety.state_machine import State
from support.rig import attach_planner, create_command_fields, create_planner_fields, create_pose_fields

KEYS = "\n\n\n]tiznprqewsad,.1234567890-=!@#$ghxcf "
BUTTONS = [button for button in Button if button is not Button.SELECT]
OPTIONAL_PLANNER_FIELDS = [{}, {"vr_position": np.zeros(9)}, {"upper_body_position": np.zeros(17)}]


def create_chunk():
    fields = create_pose_fields(0, 60)
    arrays = {name: fields[name] for name in ("joint_pos", "joint_vel")}
    return make_chunk({"body_quat": fields["body_quat_w"], **arrays}, 0, 59)


def send_random_commands(rig, seed, command_count):
    rng = random.Random(seed)
    controller = rig.controller
    reference_manager = rig.reference_manager
    router = rig.input_router
    known_modes = rng.choice([None, frozenset({0, 1, 2, 4})])

    def respond_to_request(request):
        error = "failed" if rng.random() < 0.05 else ""
        scheduler.receive_plan(Plan(request.tick, request.context.repeat(10, axis=0), error))

    def sample_reading():
        buttons = rng.choice(BUTTONS) * (rng.random() < 0.3)
        return Remote(buttons, *(rng.uniform(-1, 1) for _ in range(4)))

    def send_pose():
        version = rng.choice([1, 1, 3, 4])
        fields = create_pose_fields(controller.tick, 5, version=3)
        rig.send_message("pose", fields | {"token_state": np.zeros(64), "vr_position": np.zeros(9)}, version)

    def send_command():
        rig.send_message("command", create_command_fields(rng.random() < 0.5, False, rng.random() < 0.5))

    def send_planner_message():
        fields = create_planner_fields(rng.randrange(28), **rng.choice(OPTIONAL_PLANNER_FIELDS))
        rig.send_message("planner", fields)

    def send_point_target():
        source = rng.choice(POINT_TARGET_SOURCES)
        reference_manager.command_point_target(source, np.zeros(3), np.array(IDENTITY))

    scheduler = attach_planner(controller, PlannerSpec(known_modes=known_modes), respond_to_request)
    commands = [
        *[lambda: router.poll(rng.choice(KEYS))] * 8,
        *[lambda: router.poll(remote=sample_reading()), lambda: router.poll(joy=sample_reading())] * 2,
        *[send_pose] * 2,
        send_command,
        send_planner_message,
        lambda: router.receive_goal(msgpack.packb({"wrist_pose": [0, 0, 0, 1, 0, 0, 0] * 2})),
        send_point_target,
        lambda: reference_manager.command_upper_body(UpperBody(np.zeros(17), np.zeros(17))),
        lambda: controller.builder.reference_manager.streams.feed_frames("reference", create_chunk()),
        lambda: controller.feed_token(np.zeros(64)),
        lambda: controller.walk(0.3),
        lambda: reference_manager.clip_player.play_clip(
            reference_manager.clip_player.library.initial_clips[0]
        ),
        controller.halt,
    ]
    for _ in range(command_count):
        with contextlib.suppress(InputError, CommandRejectedError):
            rng.choice(commands)()
        for _ in range(rng.choice([1] * 20 + [6, 6, 60])):
            rig.step(keys=None)
        assert controller.machine.state is State.ACTIVE
        assert np.isfinite(controller.engine.encoder_input).all()
        assert format_key_help(router)


@pytest.mark.parametrize("input_type", INPUT_TYPES)
def test_random_commands_keep_policy_active_and_all_time_out(make_stub_rig, input_type):
    rig = make_stub_rig(input_type)
    send_random_commands(rig, input_type, 300)
    rig.run(3, keys=None)
    rig.reference_manager.end_token_hold()  # the only command that persists after its source's timeout
    assert rig.effective_source == "none"
    assert rig.reference_manager.tracker.external_token is None
    assert rig.reference.targets is None
    assert rig.reference.upper_body is None
    assert rig.reference.motion.name != "streamed"
    command = rig.reference_manager.locomotion.get_planner_command()
    assert command == command.get_rest_command()
