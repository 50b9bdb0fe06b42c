"""The starter model's documented behaviour, in closed loop through the controller, planner and simulator."""

import math
from pathlib import Path

import numpy as np
import pytest

from sonic_ros import Controller
from sonic_ros.errors import InputError
from sonic_ros.evaluation.episode import Episode
from sonic_ros.evaluation.protocols import follow_velocity, track_clip
from sonic_ros.motion.load import load_clips
from sonic_ros.motion.points import THREE_POINTS, Points
from sonic_ros.motion.reference import TELEOP_MODE
from sonic_ros.planning.modes import MODE_NUMBERS, Locomotion, compute_direction
from sonic_ros.planning.velocity import Velocity
from sonic_ros.policy.model import STARTER_DIRECTORY
from sonic_ros.robot import joints
from sonic_ros.robot.rotations import IDENTITY, compute_yaw, wrap_angle
from sonic_ros.sim.robot import SimulatedG1

MOTIONS_DIRECTORY = Path(__file__).parents[1] / "../shared/data/motions/sonic"
requires_motions = pytest.mark.skipif(
    not MOTIONS_DIRECTORY.is_dir(), reason=f"the test clips are not in {MOTIONS_DIRECTORY}"
)
VELOCITY_DURATION = 8.8  # s: the settling time of 5 s, which a result excludes, and five strides


@pytest.fixture(scope="module")
def robot():
    return SimulatedG1()


def create_episode(robot, **options):
    return Episode(Controller.load("starter", backend="onnxruntime", lockstep=True), robot, **options)


@pytest.fixture
def episode(robot):
    return create_episode(robot)


def run_without_fault(episode, duration, before_tick=lambda: None):
    episode.run(duration, before_tick)
    assert episode.compute_result().fault == ""


def follow_command(episode, command, duration):
    run_without_fault(episode, duration, lambda: episode.controller.move(command))


def switch_to_teleop(episode):
    follow_command(episode, Locomotion(), 0.2)
    episode.controller.builder.reference_manager.arbiter.release_control()
    episode.controller.builder.reference_manager.tracker.set_encoder_mode(TELEOP_MODE)


def assert_tracks_velocity(episode, velocity, tolerance=0.1):
    result = follow_velocity(episode, Velocity(*velocity), VELOCITY_DURATION)
    assert (result.fault, result.guards) == ("", {})
    np.testing.assert_allclose(result.velocity, velocity, atol=tolerance)


def compute_hand_points(robot):
    """Return the hands' tracked points in the pelvis frame."""
    pelvis = robot.data.body("pelvis")
    points = []
    for side, offset in (("left", (0.18, -0.025, 0)), ("right", (0.18, 0.025, 0))):
        wrist = robot.data.body(f"{side}_wrist_yaw_link")
        points.append(wrist.xpos + wrist.xmat.reshape(3, 3) @ offset)
    return (points - pelvis.xpos) @ pelvis.xmat.reshape(3, 3)


def test_model_is_smaller_than_5_mb():
    assert sum(path.stat().st_size for path in STARTER_DIRECTORY.rglob("*") if path.is_file()) < 5e6


def test_metadata_marks_model_as_simulation_only(episode):
    model_spec = episode.controller.model_spec
    assert model_spec.is_simulation_only
    assert "not SONIC" in model_spec.label


def test_standing_drifts_less_than_5_cm_in_one_minute(episode, robot):
    distances = []
    episode.controller.halt()  # stand in the planner's idle mode
    run_without_fault(episode, 60, lambda: distances.append(math.hypot(*robot.position[:2])))
    assert episode.controller.builder.reference_manager.locomotion.is_tracking_plan
    assert max(distances) < 0.05


@pytest.mark.parametrize(
    "velocity",
    [
        (0.8, 0, 0),
        (-0.3, 0, 0),
        (0, -0.3, 0),
        (0, 0, -0.6),
        (0.8, 0.3, 0.6),
        (0.8, 0.3, -0.6),
        (-0.3, -0.3, 0.6),
    ],
)
def test_tracks_velocity_command(episode, velocity):
    assert_tracks_velocity(episode, velocity)


@pytest.mark.parametrize("velocity", [(0.1, 0, 0), (0, 0, 0.1)])
def test_tracks_low_velocity_command(episode, velocity):
    assert_tracks_velocity(episode, velocity, tolerance=0.04)


def test_tracks_velocity_with_40_ms_delay(robot):
    assert_tracks_velocity(create_episode(robot, delay_ticks=2), (0.8, 0, 0.6))


def test_stops_after_command_timeout(episode, robot):
    follow_velocity(episode, Velocity(0.8, 0, 0.6), 3)
    run_without_fault(episode, 4)
    assert np.abs(robot.state.dq).max() < 0.2


@pytest.mark.parametrize("angle", [0.08, -1.5])
def test_single_plan_turns_in_place_and_ends_standing(episode, robot, angle):
    initial_yaw = compute_yaw(robot.state.quat)
    follow_command(episode, Locomotion(facing=compute_direction(angle)), 4)
    assert wrap_angle(compute_yaw(robot.state.quat) - initial_yaw) == pytest.approx(angle, abs=0.04)
    assert np.abs(robot.state.dq).max() < 0.2


def test_squats_to_55_cm_and_returns_to_standing(episode, robot):
    follow_command(episode, Locomotion(MODE_NUMBERS["squat"], height=0.55), 3)
    assert robot.position[2] == pytest.approx(0.55, abs=0.02)
    follow_command(episode, Locomotion(), 3)
    assert robot.position[2] == pytest.approx(joints.STANDING_HEIGHT, abs=0.02)


@pytest.mark.parametrize("vx", [0.0, 0.5])
def test_recovers_from_pushes_in_eight_directions(episode, robot, vx):
    for direction_index in range(8):
        run_without_fault(episode, 2, lambda: episode.controller.walk(vx))
        robot.apply_push(*0.8 * np.array(compute_direction(direction_index * math.tau / 8)[:2]))
    run_without_fault(episode, 2, lambda: episode.controller.walk(vx))


def test_teleop_mode_tracks_velocity_command(episode):
    switch_to_teleop(episode)
    assert_tracks_velocity(episode, (0.8, 0, 0.6))
    assert episode.controller.reference.motion.encoder_mode == TELEOP_MODE


def test_teleop_wrist_error_stays_below_8_cm_while_walking(episode, robot):
    errors = []
    switch_to_teleop(episode)
    run_without_fault(episode, 3, lambda: episode.controller.walk(0.4))
    for _ in range(40):  # one stride
        run_without_fault(episode, 0.02, lambda: episode.controller.walk(0.4))
        errors.append(np.linalg.norm(compute_hand_points(robot) - THREE_POINTS.default.position[:2], axis=1))
    assert np.max(errors) < 0.08


def test_teleop_wrists_reach_target_sequence_within_8_cm(episode, robot):
    switch_to_teleop(episode)
    for hand_targets in [
        [(0.35, 0.2, 0.1), (0.5, -0.15, 0.3)],
        [(0.25, 0.25, 0.65), (0.1, -0.55, 0.2)],
        [(-0.08, 0.58, 0.35), (0.05, -0.09, 0.69)],  # these bend the waist
        [(0.3, 0.0, 0.2), (0.15, -0.25, -0.15)],
    ]:
        targets = Points(np.array([*hand_targets, (0, 0, 0.4)]), np.array([IDENTITY] * 3))
        episode.controller.reference.targets = targets
        run_without_fault(episode, 2)
        assert np.linalg.norm(compute_hand_points(robot) - hand_targets, axis=1).max() < 0.08


def test_wrist_roll_step_triggers_no_guard(episode):
    switch_to_teleop(episode)
    for roll in (1.6, -1.6, 1.6):
        hand_quat = (math.cos(roll / 2), math.sin(roll / 2), 0, 0)
        positions = np.array([(0.4, 0.2, 0.1), (0.4, -0.2, 0.1), (0, 0, 0.4)])
        targets = Points(positions, np.array([hand_quat, hand_quat, IDENTITY]))
        episode.controller.reference.targets = targets
        run_without_fault(episode, 1)
    assert not episode.compute_result().guards


@pytest.mark.parametrize("clip_name", ["wave", "squat", "walk"])
def test_tracks_bundled_clip(episode, clip_name):
    result = track_clip(episode, load_clips(STARTER_DIRECTORY / "clips" / clip_name)[0])
    assert (result.fault, result.guards) == ("", {})
    assert result.joint_rms < 0.06


@requires_motions
def test_tracks_held_out_walking_clip(episode, robot):
    clip = load_clips(MOTIONS_DIRECTORY / "walk_turn")[0]
    result = track_clip(episode, clip)
    assert result.fault == ""
    assert result.joint_rms < 0.08
    expected_distance = np.linalg.norm(clip.body_pos[-1, 0, :2] - clip.body_pos[0, 0, :2])
    assert math.hypot(*robot.position[:2]) == pytest.approx(expected_distance, abs=0.5)


@requires_motions
@pytest.mark.parametrize(
    "clip_name", ["dance_102", "reach_root_only", "squat_001__A359", "walk_pick_up", "walk_wave"]
)
def test_rejects_out_of_distribution_clip(episode, clip_name):
    with pytest.raises(InputError, match="model:=sonic"):
        episode.controller.play(MOTIONS_DIRECTORY / clip_name)


def test_rejects_unsupported_planner_mode(episode):
    with pytest.raises(InputError, match="model:=sonic"):
        episode.controller.move(Locomotion(MODE_NUMBERS["run"], compute_direction(0)))
