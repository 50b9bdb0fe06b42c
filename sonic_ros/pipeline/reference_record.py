"""Describes the reference for `sonic/tick` and `sonic/status`, whose message files document the fields."""

from typing import Any

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.motion.points import THREE_POINTS
from sonic_ros.motion.reference import Reference
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.reference.hand_controller import HandController
from sonic_ros.reference.reference_manager import ReferenceManager
from sonic_ros.reference.reference_settings import ReferenceSettings
from sonic_ros.robot.joints import TO_HARDWARE
from sonic_ros.robot.rotations import quat_to_matrix
from sonic_ros.safety.state_machine import State

_PATH_STRIDE = 5  # frames
_PATH_FRAME_COUNT = 100
_EMPTY_ARRAY = np.zeros(0)


def _compute_root_path(reference: Reference) -> Floats:
    """Return the pelvis's positions from the cursor onwards: (N, 3) m, rotated into the robot's world frame."""
    body_pos = reference.motion.body_pos
    positions: Floats
    if body_pos is None:
        positions = np.zeros((1, 3))
    else:
        positions = body_pos[reference.cursor : reference.cursor + _PATH_FRAME_COUNT : _PATH_STRIDE, 0]
    return positions @ quat_to_matrix(reference.alignment).T


class ReferenceRecorder:
    """Reads the state of `observation_builder` into message fields."""

    def __init__(
        self,
        model_spec: ModelSpec,
        settings: ReferenceSettings,
        manager: ReferenceManager,
        hand_controller: HandController,
    ) -> None:
        self._settings = settings
        self._manager = manager
        self._hand_controller = hand_controller
        config = model_spec.config
        self._encoder_modes = config.modes
        # The modes whose observation includes the wrists and the head. None is a tick without the encoder.
        self._point_tracking_modes = {
            mode
            for mode in (None, *config.modes)
            if any(term.name.startswith("vr_3point_local") for term in config.get_active_terms(mode))
        }

    def build_status_fields(self) -> dict[str, Any]:
        """Return `source`, `encoder_mode`, `motion` and `playing`."""
        manager = self._manager
        reference = manager.tracker.reference
        encoder_mode = self._encoder_modes.get(reference.motion.encoder_mode)
        mode_name = encoder_mode.name if encoder_mode else "none"
        return {
            "source": manager.arbiter.effective_source,
            "encoder_mode": mode_name if manager.tracker.external_token is None else "token",
            "motion": reference.motion.name,
            "playing": reference.is_playing,
        }

    def build_tick_fields(self, command_state: State, *, runs_encoder: bool) -> dict[str, Any]:
        """Return the reference's fields of a `Tick`. The arrays may be views of the reference.

        Args:
            command_state: The state in which this tick's command was computed.
            runs_encoder: This tick's observation requested the encoder.
        """
        manager = self._manager
        arbiter = manager.arbiter
        reference = manager.tracker.reference
        motion = reference.motion
        cursor = reference.cursor
        reference_q = _EMPTY_ARRAY
        if motion.joint_pos is not None:
            joint_pos = reference.joint_pos(1, 1, override=self._settings.report_upper_body)
            reference_q = joint_pos[0, TO_HARDWARE]
        encoder_mode = motion.encoder_mode if runs_encoder else None
        points = THREE_POINTS.default
        if reference.targets or encoder_mode in self._point_tracking_modes:
            points = reference.compute_points()
        root_path = _compute_root_path(reference)
        return {
            "now": arbiter.now,
            "source": arbiter.effective_source,
            "motion": motion.name,
            "cursor": cursor,
            "playing": reference.is_playing,
            "encoder_mode": motion.encoder_mode,
            "reference_q": reference_q,
            "reference_quat": np.array(reference.compute_root_quat()),
            "reference_position": root_path[0],
            "smpl_joints": _EMPTY_ARRAY if motion.smpl_joints is None else motion.smpl_joints[cursor],
            "smpl_pose": _EMPTY_ARRAY if motion.smpl_pose is None else motion.smpl_pose[cursor],
            "path": (root_path - root_path[0])[:, :2],
            "heading_base": np.array(reference.heading_base),
            "heading_offset": float(reference.heading_offset),
            "targets_given": reference.targets is not None,
            "target_positions": points.position,
            "target_orientations": points.orientation,
            "compliance": reference.compliance,
            "hand_targets": self._hand_controller.get_reported_targets(command_state),
            "sources": list(arbiter.receive_times),
            "source_ages": arbiter.now - np.array(list(arbiter.receive_times.values())),
        }
