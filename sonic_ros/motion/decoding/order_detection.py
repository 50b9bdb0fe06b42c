"""Detects a file's joint order and quaternion order from its data.

Forward kinematics is computed for each candidate pair of orders. The correct pair reproduces the body
positions that the file stores. Without those, it is the pair that stays within the joint limits with one
foot flat and stationary on the floor. The two layouts of 23 joints differ only above the legs; the correct one
gives both arms a similar mean pose.
"""

import itertools
import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.motion.decoding.orders import JOINT_ORDERS, PRODUCERS_BY_ORDER, QUAT_ORDERS, ColumnOrders
from sonic_ros.motion.decoding.raw_clip import RawClip
from sonic_ros.motion.decoding.stored_bodies import MAX_MEAN_ERROR, BodyErrors
from sonic_ros.robot.joints import LOWER_LIMITS, NUM_JOINTS, UPPER_LIMITS
from sonic_ros.robot.kinematics import compute_body_poses
from sonic_ros.robot.rotations import quats_to_matrices

FOOT_BODY_IDS = [18, 19]
ANKLE_HEIGHT = 0.035  # m above the sole
_FIELD_LABELS = {"joint": "joint", "quat": "quaternion"}
_SAMPLE_FRAME_COUNT = 100
_MIN_MAJORITY_FRACTION = 0.75  # of the sampled frames
_FOOT_SLIP_WEIGHT = 0.25  # rad per m/s of the slower foot
_LEFT_ARM = slice(15, 19)  # shoulder pitch, roll and yaw, and elbow
_RIGHT_ARM = slice(22, 26)
_ARM_MIRROR_SIGNS = (1, -1, -1, 1)

logger = logging.getLogger(__name__)


class _Candidate:
    """Sampled frames of a clip, each with its successor, interpreted in one pair of orders."""

    def __init__(self, clip: RawClip, orders: ColumnOrders) -> None:
        last_index = len(clip.joint_pos) - 1
        self._clip = clip
        self._frame_indices = np.unique(np.linspace(0, last_index, _SAMPLE_FRAME_COUNT).astype(np.intp))
        next_indices = np.minimum(self._frame_indices + 1, last_index)
        self.qpos = clip.to_qpos(orders, np.concatenate([self._frame_indices, next_indices]))
        self._joint_pos = self.qpos[: len(self._frame_indices), 7:]
        link_pos, link_quat = compute_body_poses(self.qpos, range(NUM_JOINTS + 1))
        self._link_pos, self._next_link_pos = np.split(link_pos, 2)
        self._link_quat = link_quat[: len(self._frame_indices)]
        self.body_errors = self._compare_bodies()

    def _compare_bodies(self) -> BodyErrors | None:
        bodies = self._clip.bodies
        if bodies is None:
            return None
        link_pos = self._link_pos
        if bodies.is_local:
            link_pos = (link_pos - link_pos[:, :1]) @ quats_to_matrices(self._link_quat[:, 0])
        return bodies.compute_errors(self._frame_indices, link_pos)

    def compute_body_errors(self) -> Floats:
        """Return for each frame the mean distance, m, between the stored bodies and the links."""
        if self.body_errors is None:
            return np.full(len(self._frame_indices), np.inf)
        errors: Floats = self.body_errors.distances.mean(axis=1)
        return errors

    def _compute_limit_violations(self) -> Floats:
        violations: Floats = np.abs(self._joint_pos - self._joint_pos.clip(LOWER_LIMITS, UPPER_LIMITS)).sum(
            axis=1
        )
        return violations

    def compute_posture_errors(self) -> Floats:
        """Return for each frame the sum of joint limit violation, foot tilt, height error and weighted slip."""
        foot_quats = self._link_quat[:, FOOT_BODY_IDS]
        foot_tilt = 2 * np.arcsin(np.hypot(foot_quats[..., 1], foot_quats[..., 2]).clip(max=1)).min(axis=1)
        height_error = np.abs(self._link_pos[..., 2].min(axis=1) - ANKLE_HEIGHT)
        foot_displacements = (self._next_link_pos - self._link_pos)[:, FOOT_BODY_IDS]
        slip_speed = np.linalg.norm(foot_displacements, axis=-1).min(axis=1) * self._clip.fps
        errors: Floats = (
            self._compute_limit_violations() + foot_tilt + height_error + _FOOT_SLIP_WEIGHT * slip_speed
        )
        return errors

    def compute_upper_body_errors(self) -> Floats:
        """Return for each frame the sum, rad, of the mean pose's asymmetry and the mean joint limit violation."""
        mean_pose = self._joint_pos.mean(axis=0)
        asymmetry = np.abs(mean_pose[_LEFT_ARM] - mean_pose[_RIGHT_ARM] * _ARM_MIRROR_SIGNS).sum()
        return np.full(len(self._joint_pos), asymmetry + 4 * self._compute_limit_violations().mean())


class _Criterion(NamedTuple):
    description: str
    compute_errors: Callable[[_Candidate], Floats]
    max_mean_error: float  # of a plausible candidate
    frame_margin: float  # by which its error must be below the other's in the majority of frames
    mean_margin: float  # by which twice its mean error must be below the other's, to be much better

    def is_conclusive(self, best_errors: Floats, other_errors: Floats, requires_wide_margin: bool) -> bool:
        if np.mean(other_errors > best_errors + self.frame_margin) < _MIN_MAJORITY_FRACTION:
            return False
        is_plausible = bool(best_errors.mean() < self.max_mean_error)
        exceeds_error_margin = bool(other_errors.mean() > 2 * best_errors.mean() + self.mean_margin)
        if requires_wide_margin:
            return is_plausible and exceeds_error_margin
        return is_plausible or exceeds_error_margin


_BODY_CRITERION = _Criterion(
    "the stored body positions", _Candidate.compute_body_errors, MAX_MEAN_ERROR, 0.005, 0.01
)
_POSTURE_CRITERION = _Criterion(
    "the joint limits and foot contact", _Candidate.compute_posture_errors, 0.6, 0.02, 0.3
)
_UPPER_BODY_CRITERION = _Criterion(
    "the joint limits and the symmetry of the arms", _Candidate.compute_upper_body_errors, np.inf, 0.0, 0.3
)


def _are_equivalent(first_qpos: Floats, second_qpos: Floats) -> bool:
    """Return whether two trajectories are equal, or are stationary and differ only in heading."""
    if not np.allclose(first_qpos[:, 7:], second_qpos[:, 7:], atol=1e-4):
        return False
    are_upright = np.abs(np.hstack([first_qpos[:, 4:6], second_qpos[:, 4:6]])).max() < 1e-3
    is_stationary = np.ptp(first_qpos[:, :2], axis=0).max() < 0.01
    return bool((are_upright and is_stationary) or np.allclose(first_qpos, second_qpos, atol=1e-4))


def _select_order(
    clip: RawClip, candidates: dict[ColumnOrders, _Candidate], field_name: str, default_order: str
) -> str:
    """Return the value of `field_name`, a field of `ColumnOrders`, that the data supports."""
    candidates_by_order: dict[str, list[_Candidate]] = {}
    for orders, candidate in candidates.items():
        candidates_by_order.setdefault(getattr(orders, field_name), []).append(candidate)
    order_names = list(candidates_by_order)
    if len(order_names) == 1:
        return order_names[0]
    label = _FIELD_LABELS[field_name]
    is_layout = field_name == "joint" and clip.joint_pos.shape[1] != NUM_JOINTS
    for criterion in (_BODY_CRITERION, _UPPER_BODY_CRITERION if is_layout else _POSTURE_CRITERION):
        errors = {
            order: min(map(criterion.compute_errors, group), key=np.mean)
            for order, group in candidates_by_order.items()
        }
        best_order, other_order = sorted(order_names, key=lambda order: errors[order].mean())
        is_other_default = other_order == default_order
        # With one arm in use, the wrong layout can look slightly more symmetric than the correct one.
        requires_wide_margin = is_other_default or criterion is _UPPER_BODY_CRITERION
        if criterion.is_conclusive(errors[best_order], errors[other_order], requires_wide_margin):
            if is_other_default:
                logger.warning(
                    "%s: read in %s %s order, based on %s.",
                    clip.source,
                    best_order,
                    label,
                    criterion.description,
                )
            return best_order
    if default_order:
        return default_order
    first_order, second_order = order_names
    first_qpos = candidates_by_order[first_order][0].qpos
    second_qpos = candidates_by_order[second_order][0].qpos
    if _are_equivalent(first_qpos, second_qpos):
        is_second_facing_forward = np.abs(second_qpos[:, 3]).mean() > np.abs(first_qpos[:, 3]).mean()
        return second_order if is_second_facing_forward else first_order
    producers = "; ".join(f"{PRODUCERS_BY_ORDER[order]} use {order}" for order in order_names)
    raise InputError(
        f"{clip.source}: the data does not determine whether the {label} order is {first_order} or {second_order}. "
        f"{producers}. Specify it: `sonic convert IN OUT --{field_name}-order ORDER` writes a clip that every "
        "command accepts."
    )


def _list_joint_orders(clip: RawClip, requested_order: str) -> list[str]:
    if clip.joint_indices is not None:
        if requested_order and not np.array_equal(JOINT_ORDERS[requested_order], clip.joint_indices):
            logger.warning("%s: the file determines its joint order; --joint-order is ignored.", clip.source)
        return [""]
    joint_count = clip.joint_pos.shape[1]
    orders = [order for order, indices in JOINT_ORDERS.items() if len(indices) == joint_count]
    if requested_order and requested_order not in orders:
        raise InputError(
            f"{clip.source}: it has {joint_count} joints, and --joint-order is {requested_order}. "
            f"Specify {' or '.join(orders)}."
        )
    return [requested_order] if requested_order else orders


def _list_quat_orders(clip: RawClip, requested_order: str) -> list[str]:
    if clip.quat_order and requested_order not in ("", clip.quat_order):
        logger.warning("%s: the file determines its quaternion order; --quat-order is ignored.", clip.source)
    known_order = clip.quat_order or requested_order
    return [known_order] if known_order else list(QUAT_ORDERS)


def _describe_mismatch(candidate: _Candidate) -> str:
    return candidate.body_errors.describe_mismatch() if candidate.body_errors else ""


def resolve_orders(
    clip: RawClip, requested_orders: ColumnOrders, *, must_match_bodies: bool = True
) -> ColumnOrders:
    """Determine both orders of `clip`, and verify them against its stored bodies.

    Args:
        clip: The file's data.
        requested_orders: Non-empty fields apply unless the file determines them.
        must_match_bodies: If False, a mismatch with the stored bodies is only logged.

    Raises:
        InputError: An order is ambiguous, or no interpretation reproduces the stored bodies.
    """
    combinations = itertools.product(
        _list_joint_orders(clip, requested_orders.joint), _list_quat_orders(clip, requested_orders.quat)
    )
    candidates = {
        orders: _Candidate(clip, orders) for orders in itertools.starmap(ColumnOrders, combinations)
    }
    if all(map(_describe_mismatch, candidates.values())):
        mismatch = _describe_mismatch(
            min(candidates.values(), key=lambda item: item.compute_body_errors().mean())
        )
        if must_match_bodies:
            hint = "Omit --joint-order and --quat-order, or check" if any(requested_orders) else "Check"
            raise InputError(
                f"{clip.source}: no joint and quaternion order fits the file; at best, {mismatch}. "
                f"{hint} its joint names, and that it was exported for the G1, in metres."
            )
        logger.warning("%s: %s.", clip.source, mismatch)
    is_complete = clip.joint_pos.shape[1] == NUM_JOINTS
    default_joint_order = clip.default_orders.joint if is_complete else ""
    joint_order = _select_order(clip, candidates, "joint", default_joint_order)
    remaining_candidates = {
        orders: item for orders, item in candidates.items() if orders.joint == joint_order
    }
    orders = ColumnOrders(
        joint_order, _select_order(clip, remaining_candidates, "quat", clip.default_orders.quat)
    )
    if must_match_bodies and _describe_mismatch(candidates[orders]):
        return min(candidates, key=lambda orders: candidates[orders].compute_body_errors().mean())
    return orders
