"""Upstream's metrics, the summary and the comparison, against values that are known independently."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.spatial.transform import Rotation

from sonic_ros.evaluation.comparison import compare_rows
from sonic_ros.evaluation.summary import TRACKING_ERRORS, summarise_rows
from sonic_ros.evaluation.task import Task, TaskResult
from sonic_ros.evaluation.trace import Trace
from sonic_ros.evaluation.tracking_metrics import align_procrustes, compute_tracking_metrics
from sonic_ros.robot import joints

FRAME_COUNT = 10


def create_trace():
    qpos = np.tile([0, 0, 0.757, 1, 0, 0, 0, *joints.DEFAULT_POSE], (FRAME_COUNT, 1))
    return Trace(qpos, qpos.copy(), np.ones(FRAME_COUNT), qpos[:, :3], qpos[:, 7:], qpos[:, :0])


@pytest.mark.parametrize(
    ("columns", "values", "expected_cause"),
    [
        (0, 5.0, ""),
        (2, 0.757 - 0.24, ""),
        (2, 0.757 - 0.26, "height error of pelvis"),
        (slice(3, 7), (-np.cos(0.49), 0, 0, np.sin(0.49)), ""),
        (slice(3, 7), (np.cos(0.51), 0, 0, np.sin(0.51)), "orientation error"),
        (7 + joints.NAMES.index("left_hip_pitch_joint"), -1.6, "left_ankle_roll_link"),
        (7 + joints.NAMES.index("right_shoulder_pitch_joint"), -2.0, "right_wrist_yaw_link"),
    ],
)
def test_termination_rule(columns, values, expected_cause):
    trace = create_trace()
    trace.qpos[4:6, columns] = values
    metrics = compute_tracking_metrics(trace, FRAME_COUNT)
    assert expected_cause in metrics.termination
    assert (metrics.tracking_success, metrics.progress) == ((False, 0.4) if expected_cause else (True, 1))


def test_run_that_ends_early_is_no_tracking_success():
    metrics = compute_tracking_metrics(create_trace(), 4 * FRAME_COUNT)
    assert (metrics.tracking_success, metrics.termination, metrics.progress) == (False, "", 0.25)


def test_velocity_and_acceleration_errors_are_per_frame():
    trace = create_trace()
    trace.qpos[:, 0] = 0.01 * np.arange(FRAME_COUNT) ** 2
    metrics = compute_tracking_metrics(trace, FRAME_COUNT)
    assert metrics.body_velocity_error == pytest.approx(0.81 / 9)
    assert metrics.body_acceleration_error == pytest.approx(0.02)
    assert metrics.mpjpe_pa == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("mirror", [1, -1])
def test_procrustes_alignment_matches_numerical_optimum(mirror):
    rng = np.random.default_rng(0)
    targets = rng.standard_normal((14, 3)) * (3, 2, 1)
    points = Rotation.from_rotvec([0.3, -0.2, 0.5]).apply(targets * (1, 1, mirror)) * 1.3 + 2
    points += 0.1 * rng.standard_normal(points.shape)

    def transform_points(parameters):
        return np.exp(parameters[6]) * Rotation.from_rotvec(parameters[:3]).apply(points) + parameters[3:6]

    optimum = optimize.least_squares(
        lambda x: (transform_points(x) - targets).ravel(), np.zeros(7), ftol=1e-14
    )
    np.testing.assert_allclose(
        align_procrustes(points[None], targets[None])[0], transform_points(optimum.x), atol=1e-4
    )


def create_row(name="clip", mpjpe=0.05, **values):
    row = TaskResult.from_task(Task(name, None)).to_dict() | dict.fromkeys(TRACKING_ERRORS, mpjpe)
    row |= {"seconds": 1, "realtime_factor": 1, "tracking_success": True, "progress": 1, "frame_count": 10}
    return row | {"task": name} | values


def test_summary_weights_only_tracking_errors_by_frames():
    error_row = TaskResult.from_error(Task("corrupt", None), "unreadable").to_dict()
    terminated_row = create_row(mpjpe=0.5, frame_count=30, tracking_success=False, progress=0.5)
    summary = summarise_rows([create_row(mpjpe=0.1), terminated_row, error_row])
    tracking = summary["tracking"]
    assert (summary["mpjpe"], summary["success_rate"], summary["error_count"]) == pytest.approx(
        (0.3, 2 / 3, 1)
    )
    assert (tracking["run_count"], tracking["success_rate"], tracking["progress"]) == (2, 0.5, 0.75)
    assert (tracking["all"]["mpjpe"], tracking["successful"]["mpjpe"]) == pytest.approx((0.4, 0.1))


@pytest.mark.parametrize(("clip_count", "seed_count"), [(6, 1), (6, 3), (1, 5)])
def test_interval_matches_paired_t_test(clip_count, seed_count):
    values = np.random.default_rng(0).uniform(0.02, 0.08, (clip_count, seed_count, 2))
    pairs = [
        (str(index), *(create_row(str(index), value) for value in pair))
        for index, clip_values in enumerate(values)
        for pair in clip_values
    ]
    baseline, other = (values.mean(axis=1) if clip_count > 1 else values[0]).T
    actual = compare_rows(pairs)["differences"]["mpjpe"]
    assert (actual["baseline"], actual["mean"]) == pytest.approx((baseline.mean(), other.mean()))
    assert actual["interval"] == pytest.approx(list(stats.ttest_rel(other, baseline).confidence_interval()))


def test_comparison_lists_better_and_worse_clips():
    changes = {
        "unchanged": ({}, {"mpjpe": 0.052}),
        "smaller error": ({}, {"mpjpe": 0.04}),
        "new fall": ({}, {"mpjpe": 0.01, "success": False}),
        "no termination": ({"tracking_success": False}, {"mpjpe": 0.09}),
        "both fall": ({"success": False}, {"mpjpe": 0.01, "success": False}),
    }
    comparison = compare_rows(
        (name, *(create_row(name, **row) for row in rows)) for name, rows in changes.items()
    )
    assert (comparison["better"], comparison["worse"]) == (["smaller error", "no termination"], ["new fall"])
