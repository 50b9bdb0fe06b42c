"""What the policy tracks now: the reference in one of the encoder's modes, or an external token."""

from typing import Final

import numpy as np

from sonic_ros.arrays import Floats
from sonic_ros.errors import InputError
from sonic_ros.motion.motion import Motion, create_standing_motion, create_static_motion
from sonic_ros.motion.reference import JOINT_MODE, Reference
from sonic_ros.policy.model_spec import USE_SONIC_HINT, ModelSpec
from sonic_ros.reference.reference_settings import ReferenceSettings
from sonic_ros.reference.token_hold import TokenHold
from sonic_ros.robot.joints import TO_HARDWARE, TO_POLICY
from sonic_ros.robot.posture import is_low_posture
from sonic_ros.robot.state import RobotState

_STANDING_MOTION = create_standing_motion()  # never tracked; only for queries of a model's encoder modes


def assign_encoder_mode(model_spec: ModelSpec, motion: Motion) -> Motion:
    """Return `motion`, in the encoder mode in which the model tracks it. Raises `InputError` if there is none."""
    motion.encoder_mode = model_spec.select_encoder_mode(motion)
    return motion


class Tracker:
    """Holds the reference and the external token, and blends each change between their representations.

    Attributes:
        reference: What the encoder observes.
        token_hold: Determines whether the last external token is held after its stream has stopped.
    """

    def __init__(self, model_spec: ModelSpec, initial_motion: Motion, settings: ReferenceSettings) -> None:
        self.reference: Final = Reference(initial_motion, settings.blend_time)
        self.reference.unblended_motions = model_spec.embedded_clips
        self.token_hold: Final = TokenHold()
        self._model_spec = model_spec
        self._settings = settings
        self._robot_state: RobotState | None = None
        self._external_token: Floats | None = None

    @property
    def robot_state(self) -> RobotState | None:
        """The latest valid state."""
        return self._robot_state

    def set_robot_state(self, state: RobotState) -> None:
        """Store this tick's state."""
        self._robot_state = state

    @property
    def is_robot_low(self) -> bool:
        """The robot squats, kneels or lies, so the standing pose is not a safe reference."""
        state = self._robot_state
        return state is not None and is_low_posture(state.q.tolist(), state.quat.tolist())

    @property
    def external_token(self) -> Floats | None:
        """Replaces the encoder's output, unless it is None."""
        return self._external_token

    def set_external_token(self, token: Floats | None) -> None:
        """Decode `token`, or with None the encoder's output. This skips arbitration and blending."""
        self._external_token = token

    @property
    def tracks_joints(self) -> bool:
        """The policy tracks all of the reference's joints, as opposed to points, an SMPL pose or tokens."""
        motion = self.reference.motion
        return (
            self._external_token is None
            and motion.encoder_mode <= JOINT_MODE
            and motion.joint_pos is not None
        )

    def request_blend(self) -> None:
        """Blend the next change from the reference or, if its joints are not tracked, from the measured pose."""
        state = self._robot_state
        if self.tracks_joints or state is None:
            self.reference.request_blend()
        else:
            root_quat = None if self._external_token is None else tuple(state.quat.tolist())
            self.reference.request_blend(state.q[TO_POLICY].astype(float), root_quat)

    def create_rest_motion(self) -> Motion:
        """Return the standing pose or, if the robot is low, its current pose."""
        state = self._robot_state
        if state is None or not self.is_robot_low:
            return assign_encoder_mode(self._model_spec, create_standing_motion())
        pose = self.reference.compute_pose()
        if self.tracks_joints and pose.joint_pos is not None:
            motion = create_static_motion("hold", pose.joint_pos[TO_HARDWARE], np.array(pose.root_quat))
        else:
            motion = create_static_motion("hold", state.q, state.quat)
        return assign_encoder_mode(self._model_spec, motion)

    def can_track_standing_pose(self) -> bool:
        """Return whether any of the model's encoder modes accepts the standing pose."""
        model_spec = self._model_spec
        modes = model_spec.config.modes or [JOINT_MODE]
        return not all(model_spec.get_mode_rejection_reason(_STANDING_MOTION, mode) for mode in modes)

    def check_encoder_mode(self, mode: int) -> None:
        """Raise `InputError` unless the model can track a standing robot in encoder mode `mode`."""
        model_spec = self._model_spec
        needs_encoder_modes = mode != JOINT_MODE or model_spec.accepts_tokens
        if model_spec.follows_velocity or (needs_encoder_modes and not model_spec.has_encoder_modes):
            raise InputError(
                f"The model {model_spec.files.name} has no encoder for encoder mode {mode}. {USE_SONIC_HINT}"
            )
        model_spec.select_encoder_mode(_STANDING_MOTION, mode, allow_fallback=self._settings.encoder_fallback)

    def set_encoder_mode(self, mode: int) -> None:
        """Switch the current motion to encoder mode `mode`, or to its fallback, with a blend."""
        motion = self.reference.motion
        if mode == motion.encoder_mode:
            return
        allow_fallback = self._settings.encoder_fallback or mode == JOINT_MODE
        mode = self._model_spec.select_encoder_mode(motion, mode, allow_fallback=allow_fallback)
        if mode != motion.encoder_mode:
            self.request_blend()
            motion.encoder_mode = mode
