"""Selects and plays clips. The robot rests while the selected clip is being loaded."""

import copy
from collections.abc import Sequence
from typing import Final

from sonic_ros.errors import InputError
from sonic_ros.motion.library import ClipLibrary
from sonic_ros.motion.motion import Motion, create_standing_motion
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.reference.command_arbiter import CommandArbiter
from sonic_ros.reference.locomotion import LocomotionController
from sonic_ros.reference.motion_switch import MotionSwitch
from sonic_ros.reference.tracker import Tracker, assign_encoder_mode

CLIP_SOURCE = "clip"


def create_clip_library(model_spec: ModelSpec, clips: Sequence[Motion]) -> ClipLibrary:
    """Validate `clips`. Without any, the library has the model's embedded clips, or else a standing pose."""
    clips = [model_spec.validate_clip(clip) for clip in clips or model_spec.embedded_clips]
    return ClipLibrary(clips or [assign_encoder_mode(model_spec, create_standing_motion())])


class ClipPlayer:
    """Owns the clip library's selection.

    Attributes:
        library: The selectable clips, validated for the model. The first is the initial reference.
    """

    def __init__(
        self,
        library: ClipLibrary,
        tracker: Tracker,
        switch: MotionSwitch,
        locomotion: LocomotionController,
        arbiter: CommandArbiter,
    ) -> None:
        self.library: Final = library
        self._tracker = tracker
        self._reference = tracker.reference
        self._switch = switch
        self._locomotion = locomotion
        self._arbiter = arbiter
        self._tracked_clip: Motion | None = library.initial_clips[
            0
        ]  # the latest motion that counts as a clip
        self._completed_clip: Motion | None = None
        self._placeholder: Motion | None = None  # tracked while the selected clip is unavailable
        self._should_play_loaded_clip = False
        library.start_loading()

    def get_warnings(self) -> list[str]:
        """Return the selected clip's error, if it has one, as `name: description`."""
        error = self.library.selected_error
        return [f"{CLIP_SOURCE}: {error}"] if error else []

    @property
    def is_tracking_clip(self) -> bool:
        """The reference's motion is a selectable clip, or was frozen by `freeze_motion`."""
        motion = self._reference.motion
        return motion is self._tracked_clip or motion in self.library.initial_clips

    @property
    def is_awaiting_clip(self) -> bool:
        """The selected clip is to replace the placeholder, since no other command has intervened."""
        return (
            self._reference.motion is self._placeholder
            and self._tracker.external_token is None
            and not (self._locomotion.is_planner_enabled or self._locomotion.get_velocity())
        )

    def has_completed_clip(self, clip: Motion) -> bool:
        """Return whether the latest playback that reached its end was that of `clip`."""
        return self._completed_clip is clip

    def _track_clip(self, clip: Motion, *, cursor: int = 0, playing: bool = False) -> None:
        self._tracked_clip = clip
        self._switch.track_motion(clip, cursor=cursor, playing=playing)

    def freeze_motion(self) -> None:
        """Pause on the current frame of any motion, which then counts as a clip."""
        self._track_clip(copy.copy(self._reference.motion), cursor=self._reference.cursor)

    def select_clip(self, offset: int = 0) -> None:
        """Move the selection by `offset`, with wraparound, and pause on the first frame of that clip.

        While the clip is being loaded, or if it is invalid, the robot is at rest.
        """
        self.library.move_selection(offset)
        clip = self.library.selected_clip
        if clip is not None:
            self._placeholder = None
            self._track_clip(clip)
            return
        if self._tracker.can_track_standing_pose():
            self._switch.track_rest_pose()
        else:
            self.freeze_motion()
        self._tracked_clip = None
        self._placeholder = self._reference.motion
        self._should_play_loaded_clip = False

    def rewind_clip(self) -> None:
        """Pause on the first frame of the tracked clip, or else of the selected clip."""
        if self.is_tracking_clip:
            self._switch.track_motion(self._reference.motion)
        else:
            self.select_clip()

    def play_clip(self, clip: Motion) -> None:
        """Preempt the active source, and play `clip`, which `ModelSpec.validate_clip` must have accepted."""
        self._arbiter.acquire_control(CLIP_SOURCE, force=True, exclusive=True)
        if self._completed_clip is clip:
            self._completed_clip = None
        self._switch.track_motion(clip, playing=True)

    def play_awaited_clip(self) -> None:
        """Play the selected clip once it is loaded. Raises `InputError` if it is invalid."""
        if self.library.selected_error:
            raise InputError(self.library.selected_error)
        self._should_play_loaded_clip = True

    def cancel_awaited_clip(self) -> None:
        """Do not switch to the selected clip when it has been loaded."""
        self._placeholder = None

    def track_awaited_clip(self) -> bool:
        """Switch to the selected clip if it has been loaded, and return whether that happened."""
        if self._placeholder is None:
            return False
        if not self.is_awaiting_clip:
            self._placeholder = None
            return False
        clip = self.library.selected_clip
        if clip is not None:
            self._placeholder = None
            self._track_clip(clip, playing=self._should_play_loaded_clip)
        return clip is not None

    def advance_clip(self) -> None:
        """Advance the cursor by one frame. After the last, pause on the first and release control."""
        reference = self._reference
        if reference.cursor + 1 < len(reference.motion):
            reference.cursor += 1
            return
        self._completed_clip = reference.motion
        reference.select_motion(reference.motion)
        if self._arbiter.active_source == CLIP_SOURCE:
            self._arbiter.release_control()
