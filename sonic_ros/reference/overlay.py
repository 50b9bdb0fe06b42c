"""Upper-body overrides of the reference: wrist and head targets, or joint angles. The legs follow the motion."""

import numpy as np
from numpy.typing import ArrayLike

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.motion.points import THREE_POINTS, Points
from sonic_ros.motion.reference import JOINT_MODE, TELEOP_MODE, UpperBody
from sonic_ros.reference.command_arbiter import CommandArbiter
from sonic_ros.reference.reference_settings import ReferenceSettings
from sonic_ros.reference.tracker import Tracker

POINT_TARGET_SOURCES = ("targets/left_wrist", "targets/right_wrist", "targets/head")  # ordered as `Points`
UPPER_BODY_SOURCE = "upper_body"
# A larger change between two messages is faster than any arm, so it is blended.
_MAX_POINT_STEP = 0.1  # m
_MAX_JOINT_STEP = 0.3  # rad
# Beyond the limits of any joint.
_MAX_JOINT_ANGLE = 4.0  # rad
_MAX_JOINT_SPEED = 100.0  # rad/s


def validate_upper_body(upper_body: UpperBody) -> UpperBody:
    """Return `upper_body`.

    Raises:
        InputError: A position or a velocity is not finite, or is far beyond the limits of any joint.
    """
    max_angle = np.abs(upper_body.position).max()
    max_speed = np.abs(upper_body.velocity).max()
    if not (max_angle <= _MAX_JOINT_ANGLE and max_speed <= _MAX_JOINT_SPEED):
        raise InputError(
            f"the upper body's targets are not finite, or are out of range: |position| is {max_angle:g} "
            f"(limit {_MAX_JOINT_ANGLE:g}) and |velocity| is {max_speed:g} (limit {_MAX_JOINT_SPEED:g}); "
            "send rad and rad/s"
        )
    return upper_body


class Overlay:
    """Writes the overrides into the reference, and blends their discontinuities.

    Only the `accept_*` methods arbitrate between sources.
    """

    def __init__(self, tracker: Tracker, arbiter: CommandArbiter, settings: ReferenceSettings) -> None:
        self._tracker = tracker
        self._reference = tracker.reference
        self._arbiter = arbiter
        self._settings = settings
        self._is_teleop_active = False

    @property
    def is_teleop_active(self) -> bool:
        """The encoder must track the wrist and head targets."""
        return self._is_teleop_active

    def set_point_targets(self, points: Points | None) -> None:
        """Track wrist and head targets, or with None the motion's joints again."""
        if points or self._is_teleop_active:
            self._tracker.set_encoder_mode(TELEOP_MODE if points else JOINT_MODE)
        reference = self._reference
        previous_points = reference.targets
        if (
            points
            and previous_points
            and not reference.is_blending
            and np.abs(points.position - previous_points.position).max() > _MAX_POINT_STEP
        ):
            reference.request_blend()
        self._is_teleop_active = points is not None
        reference.targets = points

    def store_point_targets(self, points: Points | None) -> None:
        """Set the targets that are observed and reported, without a blend or a change of the encoder mode."""
        self._reference.targets = points

    def set_compliance(self, compliance: ArrayLike) -> None:
        """Set the compliance of the left wrist, the right wrist and the head. 0 is stiff."""
        self._reference.compliance = np.array(compliance, float)

    def set_upper_body(self, upper_body: UpperBody | None) -> None:
        """Override joints of the motion. None removes the override."""
        reference = self._reference
        previous_override = reference.upper_body
        if (
            previous_override
            and upper_body
            and np.array_equal(previous_override.joint_indices, upper_body.joint_indices)
        ):
            needs_blend = (
                not reference.is_blending
                and np.abs(upper_body.position - previous_override.position).max() > _MAX_JOINT_STEP
            )
        else:
            needs_blend = bool(previous_override or upper_body)
        if needs_blend:
            reference.request_blend()
        reference.upper_body = upper_body

    def clear(self) -> None:
        """Remove the point targets and the joint override."""
        self.set_point_targets(None)
        self.set_upper_body(None)

    def accept_point_target(self, source: str, position: Floats, orientation: Floats) -> Points:
        """Validate one target, renew its source, and return all three. A point without a target has its default.

        Args:
            source: One of `POINT_TARGET_SOURCES`.
            position: (3,) m, in the pelvis frame.
            orientation: w x y z, in the pelvis frame.
        """
        points = self._build_point_targets(
            POINT_TARGET_SOURCES.index(source), position, orientation
        ).validate()
        self._tracker.check_encoder_mode(TELEOP_MODE)
        self._arbiter.add_overlay_source(source, lambda: self._settings.overlay_timeout)
        return points

    def accept_upper_body(self, upper_body: UpperBody) -> None:
        """Validate a joint override, and renew its source."""
        validate_upper_body(upper_body)
        self._tracker.check_encoder_mode(JOINT_MODE)
        self._arbiter.add_overlay_source(UPPER_BODY_SOURCE, lambda: self._settings.overlay_timeout)

    def remove_expired_sources(self) -> None:
        """End the override of each source that has timed out."""
        for source in self._arbiter.remove_expired_overlay_sources():
            if source == UPPER_BODY_SOURCE:
                self.set_upper_body(None)
            elif self._arbiter.overlay_sources.keys().isdisjoint(POINT_TARGET_SOURCES):
                self.set_point_targets(None)
            elif self._is_teleop_active:
                self._reset_point_target(POINT_TARGET_SOURCES.index(source))

    def _reset_point_target(self, point_index: int) -> None:
        position = THREE_POINTS.default.position[point_index]
        orientation = THREE_POINTS.default.orientation[point_index]
        self._reference.request_blend()
        self.set_point_targets(self._build_point_targets(point_index, position, orientation))

    def _build_point_targets(self, point_index: int, position: Floats, orientation: Floats) -> Points:
        """Return a copy of the current targets, or of the defaults, with one point replaced."""
        current_points = self._reference.targets if self._is_teleop_active else None
        points = Points(*(array.copy() for array in current_points or THREE_POINTS.default))
        points.position[point_index] = position
        points.orientation[point_index] = orientation
        return points
