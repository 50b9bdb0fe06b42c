"""The planner's modes and files, the velocity conversion, and late or invalid plans."""

import math
from collections import deque

import numpy as np
import onnx
import pytest

from sonic_ros import Controller
from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.evaluation.episode import Episode
from sonic_ros.planning.modes import MODES, Locomotion, get_mode_number
from sonic_ros.planning.planner import Planner, read_planner_spec
from sonic_ros.planning.velocity import Velocity, VelocitySettings, compute_locomotion
from sonic_ros.planning.velocity_limits import limit_velocity
from sonic_ros.policy.model import STARTER_DIRECTORY
from support.rig import attach_planner

INPUTS_ADDED_IN_V1 = {
    "height",
    "has_specific_target",
    "specific_target_positions",
    "specific_target_headings",
    "allowed_pred_num_tokens",
}


def test_all_27_modes_have_unique_names():
    assert [get_mode_number(mode.name) for mode in MODES] == list(range(27))


def test_unknown_mode_name_gets_suggestion():
    with pytest.raises(InputError, match="slow_walk"):
        get_mode_number("slowwalk")


def write_planner(directory, removed_inputs=()):
    """Write the starter's planner without metadata, under a name that contains other version numbers."""
    model = onnx.load(STARTER_DIRECTORY / "planner.onnx")
    del model.metadata_props[:]
    for tensor in list(model.graph.input):
        if tensor.name in removed_inputs:
            model.graph.input.remove(tensor)
    path = directory / "V0_V1.onnx"
    onnx.save(model, path)
    return path


def test_graph_with_11_inputs_has_27_modes_regardless_of_path(tmp_path):
    assert read_planner_spec(write_planner(tmp_path)) == (27, None, None)


def test_graph_with_6_inputs_has_4_modes(tmp_path):
    assert read_planner_spec(write_planner(tmp_path, INPUTS_ADDED_IN_V1)).mode_count == 4


def test_mode_count_argument_overrides_graph(tmp_path):
    assert read_planner_spec(write_planner(tmp_path), mode_count=20).mode_count == 20


def test_decoder_is_rejected_as_planner():
    with pytest.raises(InputError, match="no SONIC planner"):
        read_planner_spec(STARTER_DIRECTORY / "model_decoder.onnx")


@pytest.mark.parametrize(
    ("vx", "vy", "expected_gait"),
    [(0.3, 0.1, "slow_walk"), (-0.2, -0.3, "slow_walk"), (1.2, 0, "walk"), (3, 0, "run")],
)
def test_velocity_keeps_direction_and_speed_in_robot_frame(vx, vy, expected_gait):
    facing = (math.cos(2.0), math.sin(2.0), 0.0)
    command = compute_locomotion(Velocity(vx, vy), Locomotion(facing=facing), 2.05)
    assert MODES[command.mode].name == expected_gait
    assert command.facing == facing
    assert command.speed == pytest.approx(math.hypot(vx, vy))
    assert complex(*command.movement[:2]) * command.speed == pytest.approx(complex(vx, vy) * np.exp(2j))


def test_limit_preserves_turn_radius():
    assert limit_velocity(Velocity(1.6, 0, 0.4), VelocitySettings()).velocity == pytest.approx((0.8, 0, 0.2))


def test_zero_limit_removes_only_its_component():
    assert limit_velocity(Velocity(0.5, 0.3, 0), VelocitySettings(max_sideways=0.0)).velocity == (0.5, 0, 0)


class FaultyPlannerRig:
    """The starter, with plans that are delayed by `delay_ticks` and passed through `corrupt_plan`."""

    def __init__(self, delay_ticks=0):
        self.controller = Controller.load("starter", lockstep=True)
        self.episode = Episode(self.controller)
        self.corrupt_plan = lambda plan: plan
        self._delay_ticks = delay_ticks
        self._pending_plans = deque()
        self._reference_angles = []  # as the encoder observed them on each tick
        planner_spec = self.controller.builder.resources.planner_spec
        planner = Planner.from_file(STARTER_DIRECTORY / "planner.onnx", planner_spec)
        self._scheduler = attach_planner(
            self.controller,
            planner_spec,
            lambda request: self._pending_plans.append(planner.compute_plan(request)),
        )

    def _deliver_due_plans(self):
        while self._pending_plans and self.controller.tick >= self._pending_plans[0].tick + self._delay_ticks:
            self._scheduler.receive_plan(self.corrupt_plan(self._pending_plans.popleft()))

    def run_walk(self, duration):
        for _ in range(round(duration * 50)):
            self._deliver_due_plans()
            try:
                self.controller.walk(0.5, 0.0, 0.2)
            except CommandRejectedError:
                assert self.controller.builder.reference_manager.locomotion.planner_failure
            self.episode.step()
            self._reference_angles.append(np.array(self.controller.engine.encoder_input[4:33]))
        assert not self.episode.compute_result().fell

    def compute_max_reference_step(self):
        return np.abs(np.diff(self._reference_angles, axis=0)).max()


def test_velocity_is_tracked_with_80_ms_planner_latency():
    rig = FaultyPlannerRig(delay_ticks=4)
    rig.run_walk(10)
    assert rig.episode.compute_result().velocity == pytest.approx([0.5, 0, 0.2], abs=0.1)
    assert not rig.controller.builder.reference_manager.locomotion.planner_failure


@pytest.mark.parametrize(
    ("corrupt_plan", "expected_reason"),
    [
        (lambda plan: plan._replace(tick=plan.tick - 5), "late"),  # only responses to old requests arrive
        (lambda plan: plan._replace(rows=plan.rows * np.nan), "not finite"),
        (lambda plan: plan._replace(rows=plan.rows * 0), "impossible"),
        (lambda plan: plan._replace(rows=plan.rows[:1]), "empty"),
        (lambda plan: plan._replace(error="engine error"), "engine error"),
    ],
)
def test_planner_failure_stops_robot_smoothly_until_recovery(corrupt_plan, expected_reason):
    rig = FaultyPlannerRig()
    rig.run_walk(3.1)
    nominal_step = rig.compute_max_reference_step()
    rig.corrupt_plan = corrupt_plan
    rig.run_walk(4)
    assert expected_reason in rig.controller.builder.reference_manager.locomotion.planner_failure
    assert np.abs(rig.episode.robot.compute_velocity()).max() < 0.1
    assert rig.compute_max_reference_step() < 1.2 * nominal_step
    rig.corrupt_plan = lambda plan: plan
    rig.run_walk(4)
    assert rig.episode.robot.compute_velocity()[0] > 0.25
