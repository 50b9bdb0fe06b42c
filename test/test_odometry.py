"""The odometry on noisy sensor readings, against MuJoCo's ground truth."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import pytest

from sonic_ros import Controller
from sonic_ros.evaluation.episode import Episode
from sonic_ros.robot.odometry import Odometry
from sonic_ros.robot.rotations import compute_yaw, multiply_quats, quat_to_matrix, wrap_angle, yaw_to_quat
from sonic_ros.robot.state import RobotState
from sonic_ros.sim.sensors.noise import SensorNoise
from support.paths import get_data_path

TEN_METRE_SEGMENTS = [  # duration in s, vx, vy, wz
    (8, 0.5, 0, 0),
    (3, 0.5, 0, 0.5),
    (5, 0.5, 0, 0),
    (2, 0.5, 0, -0.5),
    (3.5, 0.5, 0, 0),
]


class Trajectory(NamedTuple):
    """Each tick's noisy state, its true position and yaw relative to the initial pose, and its true velocity."""

    states: tuple[RobotState, ...]
    positions: np.ndarray
    yaws: np.ndarray
    velocities: np.ndarray  # pelvis frame


def record_trajectory(model, segments):
    episode = Episode(Controller.load(model, backend="onnxruntime", lockstep=True))
    noise = SensorNoise(1)
    robot = episode.robot
    initial_yaw = compute_yaw(robot.state.quat)
    rows = []
    for duration, *command in segments:
        for _ in range(round(duration * 50)):
            noisy_state = noise.add_noise(robot.state, len(rows) / 50)
            position = robot.position @ quat_to_matrix(yaw_to_quat(initial_yaw))
            velocity = robot.data.qvel[:3] @ quat_to_matrix(robot.state.quat)
            rows.append((noisy_state, position, compute_yaw(robot.state.quat) - initial_yaw, velocity))
            episode.controller.walk(*command)
            episode.step()
    assert not episode.compute_result().fell
    states, *ground_truth = zip(*rows, strict=True)
    return Trajectory(states, *map(np.array, ground_truth))


def run_odometry(states, intervals=None):
    odometry = Odometry()
    intervals = intervals or [0.02] * len(states)
    return [odometry.update(state, dt) for state, dt in zip(states, intervals, strict=True)]


@pytest.mark.parametrize("model_name", ["starter", "mjlab_velocity_unitree", "mjlab_velocity_stock"])
def test_drift_is_below_3_percent_of_distance_with_turns(model_name):
    model = model_name if model_name == "starter" else get_data_path("policies", model_name)
    states, positions, yaws, velocities = record_trajectory(model, TEN_METRE_SEGMENTS)
    estimates = run_odometry(states)
    position_errors = np.array([estimate.position for estimate in estimates]) - positions
    velocity_errors = np.array([estimate.linear_velocity for estimate in estimates]) - velocities
    assert np.linalg.norm(np.diff(positions[::30, :2], axis=0), axis=1).sum() > 9.5
    assert np.linalg.norm(position_errors[:, :2], axis=1).max() < 0.3
    assert np.abs(position_errors[:, 2]).max() < 0.02
    assert abs(wrap_angle(compute_yaw(estimates[-1].quat) - yaws[-1])) < 0.02
    assert np.sqrt(np.mean(velocity_errors**2)) < 0.06
    final_error = position_errors[-1, :2]
    assert final_error @ np.linalg.solve(estimates[-1].pose_covariance[:2, :2], final_error) < 9


def test_drift_is_below_1_cm_in_60_seconds_of_standing():
    trajectory = record_trajectory("starter", [(60, 0, 0, 0)])
    errors = (
        np.array([estimate.position for estimate in run_odometry(trajectory.states)]) - trajectory.positions
    )
    assert np.linalg.norm(errors[:, :2], axis=1).max() < 0.01


@pytest.fixture(scope="module")
def trajectory():
    return record_trajectory("starter", [(4, 0.5, 0, 0.3)])


def assert_continuous(estimates):
    assert np.abs(np.diff([estimate.position for estimate in estimates], axis=0)).max() < 0.03
    assert np.abs(np.diff([compute_yaw(estimate.quat) for estimate in estimates])).max() < 0.05


def test_imu_yaw_discontinuity_is_ignored(trajectory):
    states = trajectory.states
    rotated_states = [
        dataclasses.replace(state, quat=np.array(multiply_quats(yaw_to_quat(2.5), state.quat)))
        for state in states[120:]
    ]
    estimates = run_odometry([*states[:120], *rotated_states])
    assert_continuous(estimates)
    np.testing.assert_allclose(estimates[-1].position, run_odometry(states)[-1].position, atol=0.01)


def test_state_gap_holds_pose_and_increases_covariance(trajectory):
    states = trajectory.states
    estimates = run_odometry([*states[:100], *states[170:]], [0.02] * 100 + [1.42] + [0.02] * 29)
    assert_continuous(estimates)
    assert estimates[100].pose_covariance[0, 0] > 0.3 > 0.01 > estimates[99].pose_covariance[0, 0]


def test_invalid_states_are_skipped(trajectory):
    states = list(trajectory.states)
    states[100] = dataclasses.replace(states[100], q=np.full(29, math.nan))
    states[150] = dataclasses.replace(states[150], quat=np.zeros(4))
    np.testing.assert_allclose(run_odometry(states)[-1].position, trajectory.positions[-1], atol=0.06)


def test_torques_and_accelerometer_are_optional(trajectory):
    states = [dataclasses.replace(state, tau=None, accel=None) for state in trajectory.states]
    np.testing.assert_allclose(run_odometry(states)[-1].position, trajectory.positions[-1], atol=0.2)


def test_footprint_is_level_on_floor_between_feet():
    robot = Episode(Controller.load("starter", planner="none")).robot
    left_hip_offset = np.r_[-0.4, np.zeros(28)]  # moves the left foot forward and up
    robot.reset(heading=0.0, pose=robot.state.q + left_hip_offset)
    estimate = Odometry().update(robot.state, 0.02)
    sole_corners = robot.data.geom_xpos[robot.model.geom_size[:, 0] == 0.005]
    np.testing.assert_allclose(estimate.footprint_position, (*sole_corners.mean(axis=0)[:2], 0), atol=1e-9)
    assert estimate.footprint_quat == (1, 0, 0, 0)


def test_noise_does_not_modify_input_state(trajectory):
    state = trajectory.states[0]
    original_q = state.q.copy()
    SensorNoise(1).add_noise(state, 0.0)
    assert np.array_equal(state.q, original_q)


def test_noise_is_determined_by_seed(trajectory):
    state = trajectory.states[0]
    noisy_dq = SensorNoise(1).add_noise(state, 0.0).dq
    assert np.array_equal(noisy_dq, SensorNoise(1).add_noise(state, 0.0).dq)
    other_seed_dq = SensorNoise(2).add_noise(state, 0.0).dq
    assert np.std(noisy_dq - other_seed_dq) == pytest.approx(0.05 * 2**0.5, rel=0.3)
