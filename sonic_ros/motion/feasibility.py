"""Checks whether a clip is kinematically feasible for a G1, independently of the policy."""

from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.motion.decoding.order_detection import ANKLE_HEIGHT, FOOT_BODY_IDS
from sonic_ros.motion.derive import compute_motion_qpos
from sonic_ros.motion.motion import Motion
from sonic_ros.robot.joints import CONTROL_RATE, LOWER_LIMITS, NAMES, TO_HARDWARE, UPPER_LIMITS
from sonic_ros.robot.kinematics import compute_body_poses
from sonic_ros.robot.rotations import quats_to_matrices

_MAX_LIMIT_VIOLATION = 0.25  # rad; retargeting overshoots by less, and the joint's hard stop absorbs it
_MAX_JOINT_JUMP = 0.5  # rad between a frame and the linear extrapolation of the previous two
_MAX_ROOT_TRANSLATION = 0.2  # m in one frame, which is 10 m/s
_MAX_ROOT_ROTATION = 0.5  # rad in one frame
_MAX_RELATIVE_VELOCITY_ERROR = 0.5  # a wrong frame rate, unit or joint order exceeds it
_MAX_PERMANENT_TILT = 1.0  # rad, of the pelvis in the most upright frame
_MAX_FLOOR_DISTANCE = 0.05  # m, of the lowest sole in any frame
_MAX_CONTACT_DISTANCE = 0.2  # m, of the lower sole of a robot that lies or crawls on the floor
_Y_AXIS = 1
_Z_AXIS = 2


class FeasibilityMetric(NamedTuple):
    """The worst value of one quantity over a clip.

    Attributes:
        location: The joint and time of the worst value, or "" if there is none.
        hint: How to fix the clip if `value` exceeds `limit`.
    """

    name: str
    value: float
    limit: float
    unit: str
    location: str
    hint: str

    @property
    def is_within_limit(self) -> bool:
        """Whether `value` is at most `limit`."""
        return self.value <= self.limit


class PlacementResult(NamedTuple):
    """How a clip is placed relative to the floor.

    Attributes:
        message: What is unusual, or "".
        hint: How to fix the clip if that is a failure; "" if it is only a note.
    """

    message: str = ""
    hint: str = ""


def _build_peak_metric(
    name: str, values: Floats, limit: float, unit: str, hint: str, first_frame: int = 0
) -> FeasibilityMetric:
    """Find the maximum of `values`: (frames, 29) in hardware order or (frames, 1), from `first_frame` on."""
    if not values.size or values.max() <= 0:
        return FeasibilityMetric(name, 0.0, limit, unit, "", hint)
    row_index, joint_index = np.unravel_index(values.argmax(), values.shape)
    joint_prefix = f"{NAMES[joint_index]} " if values.shape[1] > 1 else ""
    location = f"{joint_prefix}at {(row_index + first_frame) / CONTROL_RATE:.2f} s"
    return FeasibilityMetric(name, float(values.max()), limit, unit, location, hint)


def _compute_joint_metrics(
    q: Floats, stored_dq: Floats | None, max_joint_speed: float
) -> list[FeasibilityMetric]:
    dq = np.diff(q, axis=0) * CONTROL_RATE
    metrics = [
        _build_peak_metric(
            "beyond a joint limit",
            np.maximum(LOWER_LIMITS - q, q - UPPER_LIMITS),
            _MAX_LIMIT_VIOLATION,
            "rad",
            "Check the joint order, or retarget within the limits.",
        ),
        _build_peak_metric(
            "joint speed",
            np.abs(dq),
            max_joint_speed,
            "rad/s",
            "Check the frame rate, or slow the clip down.",
            first_frame=1,
        ),
        _build_peak_metric(
            "joint jump",
            np.abs(np.diff(q, 2, axis=0)),
            _MAX_JOINT_JUMP,
            "rad",
            "Smooth the clip at that time.",
            first_frame=2,
        ),
    ]
    if stored_dq is not None and len(dq):
        error_norm = np.linalg.norm((stored_dq[1:] + stored_dq[:-1]) / 2 - dq)
        velocity_norm = max(float(np.linalg.norm(dq)), 0.1 * np.sqrt(dq.size))
        metrics.append(
            FeasibilityMetric(
                name="joint_vel error",
                value=float(error_norm / velocity_norm),
                limit=_MAX_RELATIVE_VELOCITY_ERROR,
                unit="of the RMS velocity",
                location="",
                hint="Remove joint_vel, so that it is derived from joint_pos.",
            )
        )
    return metrics


def _compute_sole_heights(clip: Motion) -> Floats | None:
    """Return the (T, 3) heights, m, of the lower sole if x, y or z is up; None without joints or positions."""
    if clip.joint_pos is None or clip.body_pos is None or not clip.body_pos[:, 0].any():
        return None
    foot_positions, _ = compute_body_poses(compute_motion_qpos(clip), FOOT_BODY_IDS)
    heights: Floats = foot_positions.min(axis=1) - ANKLE_HEIGHT
    return heights


def _compute_min_tilt(clip: Motion, up_axis: int) -> float:
    """Return the smallest angle over all frames between the pelvis's z axis and the world's `up_axis`."""
    return float(np.arccos(quats_to_matrices(clip.body_quat[:, 0])[:, up_axis, 2].max().clip(-1, 1)))


def _is_on_floor(clip: Motion, sole_heights: Floats | None) -> bool:
    """Return whether a clip that is never upright lies or crawls on the floor, as opposed to having y up."""
    is_upright_along_y = _compute_min_tilt(clip, _Y_AXIS) < _MAX_PERMANENT_TILT
    if sole_heights is None:
        return not is_upright_along_y
    is_in_contact = np.median(np.abs(sole_heights), axis=0) < _MAX_CONTACT_DISTANCE
    return bool(is_in_contact[_Z_AXIS] and not (is_upright_along_y and is_in_contact[_Y_AXIS]))


def check_placement(clip: Motion) -> PlacementResult:
    """Check that `clip` has z up, and that its feet reach the floor."""
    sole_heights = _compute_sole_heights(clip)
    min_tilt = _compute_min_tilt(clip, _Z_AXIS)
    if min_tilt > _MAX_PERMANENT_TILT:
        message = f"the pelvis is tilted {min_tilt:.2f} rad or more in every frame"
        if _is_on_floor(clip, sole_heights):
            return PlacementResult(f"{message}, so the clip cannot start from standing")
        if _compute_min_tilt(clip, _Y_AXIS) < _MAX_PERMANENT_TILT:
            return PlacementResult(message, "The clip appears to have y up. Export it with z up.")
        return PlacementResult(message, "Export the clip with z up, and check its quaternion order.")
    if sole_heights is not None:
        heights = sole_heights[:, _Z_AXIS]
        if heights.min() > _MAX_FLOOR_DISTANCE:
            return PlacementResult(
                f"no foot reaches the floor: the lowest sole is {heights.min():.2f} m above it"
            )
        if np.median(heights) < -_MAX_FLOOR_DISTANCE:
            return PlacementResult(f"the lower sole is typically {-np.median(heights):.2f} m below the floor")
    return PlacementResult()


def compute_feasibility_metrics(clip: Motion, max_joint_speed: float) -> list[FeasibilityMetric]:
    """Compute every metric for which `clip` has the arrays.

    Args:
        clip: The motion to check.
        max_joint_speed: Joint speed at which the controller damps, rad/s.
    """
    metrics = []
    hint = "Split or smooth the clip at that time."
    if clip.joint_pos is not None:
        stored_dq = None if clip.joint_vel is None else clip.joint_vel[:, TO_HARDWARE]
        metrics += _compute_joint_metrics(clip.joint_pos[:, TO_HARDWARE], stored_dq, max_joint_speed)
    if clip.body_pos is not None:
        distances = np.linalg.norm(np.diff(clip.body_pos[:, :1], axis=0), axis=2)
        metrics.append(
            _build_peak_metric("pelvis jump", distances, _MAX_ROOT_TRANSLATION, "m", hint, first_frame=1)
        )
    quats = clip.body_quat[:, :1] / np.linalg.norm(clip.body_quat[:, :1], axis=2, keepdims=True)
    angles = 2 * np.arccos(np.abs((quats[1:] * quats[:-1]).sum(axis=2)).clip(max=1))
    metrics.append(_build_peak_metric("pelvis twist", angles, _MAX_ROOT_ROTATION, "rad", hint, first_frame=1))
    return metrics
