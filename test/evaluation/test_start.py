"""`sonic eval` starts a policy as the robot does, and an embedded motion is never blended."""

import itertools

import numpy as np
import pytest
from evaluation.cli_runner import run_eval
from policy.exports import get_case_path

from sonic_ros.evaluation.protocols import HOLD_TIME
from sonic_ros.evaluation.runner import Evaluation
from sonic_ros.evaluation.task import Task
from sonic_ros.motion.derive import build_motion, compute_motion_qpos
from sonic_ros.motion.load import load_clips
from sonic_ros.pipeline.controller import Controller
from sonic_ros.pipeline.settings import Settings
from sonic_ros.pipeline.stages.lowcmd_writer import RAMP_TICKS
from sonic_ros.planning.velocity import Velocity
from sonic_ros.policy.loader import load_model_spec
from sonic_ros.policy.model import find_model
from sonic_ros.robot import joints
from sonic_ros.safety.state_machine import State
from sonic_ros.sim.robot import SimulatedG1
from support.paths import get_data_path

HOLD_TICKS = round(HOLD_TIME * joints.CONTROL_RATE)
SHOULDER_INDEX = joints.NAMES.index("right_shoulder_pitch_joint")


@pytest.fixture
def recorded_ticks(monkeypatch):
    """The state, the decoder's input and the targets after each `Controller.step`."""
    ticks = []
    original_step = Controller.step

    def record_step(controller, state, now=None):
        command = original_step(controller, state, now)
        ticks.append((controller.machine.state, controller.engine.decoder_input.copy(), command.q.copy()))
        return command

    monkeypatch.setattr(Controller, "step", record_step)
    return ticks


def run_task(model, goal, seconds=None):
    evaluation = Evaluation(files=find_model(model), backend="onnxruntime")
    return evaluation.run(Task("", goal, seconds))


def run_operator_sequence(model, clips, tick_count, command_robot):
    """Prepare a supported robot, start the policy, and call `command_robot(controller, tick)` before each tick."""
    model_spec = load_model_spec(find_model(model))
    controller = Controller(model_spec, model_spec.open_engine("onnxruntime"), Settings(), clips)
    robot = SimulatedG1()
    robot.reset(heading=1.0, is_supported=True)
    active_tick = 0
    while active_tick < tick_count:
        state = controller.machine.state
        if state is State.WAITING and controller.tick:
            controller.prepare()
        elif state is State.READY:
            controller.start()
        elif state is State.ACTIVE:
            command_robot(controller, active_tick)
            active_tick += 1
        command = controller.step(robot.state)
        if controller.machine.has_motors:
            robot.apply_command(command)
        if controller.machine.state is State.ACTIVE:
            robot.release_harness()
        robot.advance_time(joints.CONTROL_PERIOD)


def play_after_hold(controller, tick):
    if tick == HOLD_TICKS:
        controller.commands.play_clip(
            controller.builder.reference_manager.clip_player.library.initial_clips[0]
        )


def assert_same_commands(recorded_ticks, eval_tick_count):
    targets = np.array([targets for _, _, targets in recorded_ticks])
    operator_targets = targets[eval_tick_count:]
    assert recorded_ticks[-1][0] is State.ACTIVE
    np.testing.assert_array_equal(targets[: len(operator_targets)], operator_targets)


def test_eval_runs_every_state_transition(recorded_ticks):
    result = run_eval("--motion", "wave", "--seconds", 0.1)
    states = [
        (state, len(list(group))) for state, group in itertools.groupby(tick[0] for tick in recorded_ticks)
    ]
    assert states == [
        (State.WAITING, 1),
        (State.RAMPING, RAMP_TICKS - 1),
        (State.READY, 1),
        (State.ACTIVE, 1 + round(result["seconds"] * joints.CONTROL_RATE)),
    ]


def test_clip_commands_equal_those_of_operator_sequence(recorded_ticks):
    run_task("starter", load_clips("squat")[0], 1)
    eval_tick_count = len(recorded_ticks)
    run_operator_sequence("starter", load_clips("squat"), HOLD_TICKS + 49, play_after_hold)
    assert_same_commands(recorded_ticks, eval_tick_count)


def test_embedded_motion_commands_equal_those_of_operator_sequence_beyond_its_end(recorded_ticks):
    model_path = get_data_path("policies/mjlab_tracking_spinkick")
    result = run_task(model_path, None).result
    eval_tick_count = len(recorded_ticks)
    run_operator_sequence(model_path, (), round(result.seconds * joints.CONTROL_RATE), play_after_hold)
    assert_same_commands(recorded_ticks, eval_tick_count)


def test_velocity_commands_equal_those_of_operator_sequence(recorded_ticks):
    model_path = get_data_path("policies/mjlab_velocity_unitree")
    run_task(model_path, Velocity(0.5, 0, 0), 1)
    eval_tick_count = len(recorded_ticks)
    run_operator_sequence(model_path, (), 50, lambda controller, _: controller.walk(0.5))
    assert_same_commands(recorded_ticks, eval_tick_count)


def test_embedded_motion_is_unblended_in_eval_and_after_operator_start(recorded_ticks):
    model_path = get_case_path("embedded_motion.onnx")
    run_eval("--model", model_path, "--start", "standing", expected_status=1)  # its weights are zero
    run_operator_sequence(model_path, (), 30, play_after_hold)
    observed_angles = [
        decoder_input[SHOULDER_INDEX]
        for (previous_state, _, _), (_, decoder_input, _) in itertools.pairwise(recorded_ticks)
        if previous_state is State.ACTIVE and decoder_input.any()
    ]
    assert len(observed_angles) > 60
    np.testing.assert_allclose(observed_angles, -0.8, atol=1e-6)


def test_clip_that_robot_cannot_start_on_fails_with_reason():
    qpos = compute_motion_qpos(load_clips("wave")[0])[:10]
    qpos[:, 7 + joints.NAMES.index("left_knee_joint")] = 1.8
    model_path = get_data_path("policies/pair_general")
    run = run_task(model_path, build_motion("kneel", qpos, joints.CONTROL_RATE))
    assert "the start was rejected: left_knee_joint is 1." in run.failure
    assert (run.result.fell, run.result.seconds, run.result.joint_rms) == (False, 0.02, None)


def test_displaced_first_frame_is_reported_and_does_not_cause_fall():
    clip_arguments = (
        "--motion",
        get_case_path("first_frame_offset.csv"),
        "--fps",
        30,
        "--quat-order",
        "xyzw",
    )
    result = run_eval("--model", get_data_path("policies/pair_general"), *clip_arguments, "--start", "clip")
    assert "the initial pelvis speed is 6.0 m/s" in result["guards"]["start"]


def test_components_file_adds_stage_to_evaluation(tmp_path):
    (tmp_path / "eval_action_limiter.py").write_text(
        "from sonic_ros.pipeline import loans\n"
        "from sonic_ros.pipeline.stage import Stage\n"
        "class ZeroAction(Stage):\n"
        "    def __init__(self, options):\n"
        "        super().__init__(options)\n"
        "        self._output = self.create_loan_publisher(loans.Action, 'sonic/action')\n"
        "        self.create_loan_subscription(loans.Action, 'sonic/raw_action', self._publish_zeros)\n"
        "    def _publish_zeros(self, action):\n"
        "        loan = self._output.borrow_loan(copy_from=action)\n"
        "        loan.values[:] = 0\n"
        "        self._output.publish(loan)\n"
    )
    components_path = tmp_path / "components.yaml"
    components_path.write_text(
        "decoder: {remappings: {sonic/action: sonic/raw_action}}\n"
        "zero_action: {plugin: 'eval_action_limiter:ZeroAction'}\n"
    )
    arguments = ("--motion", "wave", "--seconds", 2)
    assert not run_eval(*arguments)["fell"]
    assert run_eval(*arguments, "--components", components_path, expected_status=1)["fell"]
