"""The termination rule and the metrics with which upstream evaluates motion tracking.

The rule is that of upstream's `terminations/tracking/eval.yaml`. The errors are those that its evaluation
callback takes from SMPLSim's `compute_metrics_lite`, in m instead of mm.
"""

from dataclasses import dataclass

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.evaluation.trace import Trace
from sonic_ros.motion.derive import SONIC_BODY_IDS
from sonic_ros.robot.kinematics import get_link_names

MAX_HEIGHT_ERROR = 0.25  # m
MAX_ORIENTATION_ERROR = 1.0  # rad
_HEIGHT_CHECKED_LINKS = (
    "pelvis",
    "left_ankle_roll_link",
    "right_ankle_roll_link",
    "left_wrist_yaw_link",
    "right_wrist_yaw_link",
)


@dataclass(frozen=True, kw_only=True)
class TrackingMetrics:
    """Upstream's metrics of one run. The field names are keys of `sonic eval --json`.

    All are None for a velocity command, and for a clip without joint angles or a pelvis position.

    Attributes:
        tracking_success: Whether the clip was played to its end without a termination.
        termination: The first violation of the termination rule, or "".
        progress: The fraction of the frames that were played before that; 1 for a success.
        frame_count: The number of played frames, over which the errors are averaged.
        mpjpe_pa: Mean body position error after a similarity transform of each frame, m.
        body_velocity_error: Mean norm of the error's first difference, m per frame.
        body_acceleration_error: Mean norm of its second difference, m per frame².
    """

    tracking_success: bool | None = None
    termination: str | None = None
    progress: float | None = None
    frame_count: int | None = None
    mpjpe_pa: float | None = None
    body_velocity_error: float | None = None
    body_acceleration_error: float | None = None


def align_procrustes(points: Floats, targets: Floats) -> Floats:
    """Return (T, B, 3) `points` after each frame's least-squares rotation, scaling and translation to `targets`."""
    target_centres = targets.mean(axis=1, keepdims=True)
    centred_points = points - points.mean(axis=1, keepdims=True)
    covariances = centred_points.swapaxes(1, 2) @ (targets - target_centres)
    left, singular_values, right = np.linalg.svd(covariances)
    signs = np.ones_like(singular_values)
    signs[:, 2] = np.sign(np.linalg.det(left @ right))  # excludes reflections
    scales = (signs * singular_values).sum(axis=1) / np.square(centred_points).sum(axis=(1, 2))
    rotations = (left * signs[:, None]) @ right
    return np.asarray(scales[:, None, None] * centred_points @ rotations + target_centres)


def _compute_mean_norm(vectors: Floats) -> float | None:
    return float(np.linalg.norm(vectors, axis=2).mean()) if len(vectors) else None


def _find_termination(position_errors: Floats, quats: Floats, reference_quats: Floats) -> tuple[int, str]:
    """Return the index of the first frame that violates the rule, and the cause; or the frame count and ""."""
    link_names = [get_link_names()[body_id] for body_id in SONIC_BODY_IDS]
    height_errors = np.abs(position_errors[:, [link_names.index(name) for name in _HEIGHT_CHECKED_LINKS], 2])
    angles = 2 * np.arccos(np.minimum(np.abs((quats * reference_quats).sum(axis=1)), 1))
    violations = np.argwhere(
        np.column_stack([height_errors > MAX_HEIGHT_ERROR, angles > MAX_ORIENTATION_ERROR])
    )
    if not len(violations):
        return len(quats), ""
    causes = [f"the height error of {name} is over {MAX_HEIGHT_ERROR:g} m" for name in _HEIGHT_CHECKED_LINKS]
    causes.append(f"the orientation error of pelvis is over {MAX_ORIENTATION_ERROR:g} rad")
    frame_index, cause_index = violations[0].tolist()
    return frame_index, f"{causes[cause_index]} at frame {frame_index}"


def compute_tracking_metrics(trace: Trace, expected_frame_count: int) -> TrackingMetrics:
    """Evaluate the played frames of `trace`, of a run that was to play `expected_frame_count` frames."""
    qpos = trace.qpos[trace.is_playing > 0]
    reference_qpos = trace.reference_qpos[trace.is_playing > 0]
    positions, reference_positions = trace.body_positions
    errors = positions - reference_positions
    tracked_count, termination = _find_termination(errors, qpos[:, 3:7], reference_qpos[:, 3:7])
    # After a start from standing, the last frame is held instead of played.
    is_success = not termination and tracked_count >= expected_frame_count - 1
    return TrackingMetrics(
        tracking_success=is_success,
        termination=termination,
        progress=1.0 if is_success else min(tracked_count / expected_frame_count, 1.0),
        frame_count=len(qpos),
        mpjpe_pa=_compute_mean_norm(align_procrustes(positions, reference_positions) - reference_positions),
        body_velocity_error=_compute_mean_norm(np.diff(errors, axis=0)),
        body_acceleration_error=_compute_mean_norm(np.diff(errors, n=2, axis=0)),
    )
