"""Coordinates the sources of the reference: stopping, timeouts, and the advance on each tick.

A command that cannot be executed raises `InputError` or `CommandRejectedError`, and changes nothing.
"""

from collections.abc import Sequence
from typing import Final

from sonic_ros.arrays import Floats
from sonic_ros.motion.library import ClipLibrary
from sonic_ros.motion.motion import Motion
from sonic_ros.motion.reference import SMPL_MODE, UpperBody
from sonic_ros.planning.velocity import VelocitySettings
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.reference.clip_player import ClipPlayer, create_clip_library
from sonic_ros.reference.command_arbiter import NO_SOURCE, CommandArbiter, Timeout
from sonic_ros.reference.locomotion import LocomotionController
from sonic_ros.reference.motion_switch import MotionSwitch
from sonic_ros.reference.overlay import Overlay
from sonic_ros.reference.reference_settings import ReferenceSettings, StreamSettings
from sonic_ros.reference.stream_gate import BLOCKED_WARNING_PREFIX
from sonic_ros.reference.streaming import StreamHandler
from sonic_ros.reference.tracker import Tracker
from sonic_ros.robot.state import RobotState
from sonic_ros.safety.drift import ReferenceSummary


class ReferenceManager:
    """Switches the reference between clips, plans, streams and external tokens.

    Each attribute owns one part of the state, which only its methods change.

    Args:
        model_spec: The model, which determines the available encoder modes.
        clips: The selectable clips. If empty, the model's embedded clips, or else a standing pose.
        settings: The `reference.*` parameters.
        velocity_settings: The `cmd_vel.*` parameters.
        stream_settings: The `stream.*` parameters.

    Attributes:
        arbiter: Determines which source's commands are accepted.
        tracker: What the policy tracks.
        overlay: The upper-body overrides.
        locomotion: The velocity command and the planner.
        switch: Replaces the tracked motion.
        clip_player: The selectable clips.
        streams: Streamed frames and external tokens.
    """

    def __init__(
        self,
        model_spec: ModelSpec,
        clips: Sequence[Motion] | ClipLibrary,
        settings: ReferenceSettings,
        velocity_settings: VelocitySettings,
        stream_settings: StreamSettings,
    ) -> None:
        library = clips if isinstance(clips, ClipLibrary) else create_clip_library(model_spec, clips)
        self.arbiter: Final = CommandArbiter()
        self.tracker: Final = Tracker(model_spec, library.initial_clips[0], settings)
        self.overlay: Final = Overlay(self.tracker, self.arbiter, settings)
        self.locomotion: Final = LocomotionController(
            model_spec, self.tracker, self.overlay, self.arbiter, settings, velocity_settings
        )
        self.switch: Final = MotionSwitch(self.tracker, self.overlay, self.locomotion)
        self.clip_player: Final = ClipPlayer(
            library, self.tracker, self.switch, self.locomotion, self.arbiter
        )
        self.streams: Final = StreamHandler(
            model_spec, self.tracker, self.switch, self.locomotion, self.arbiter, settings, stream_settings
        )
        self._model_spec = model_spec
        self._settings = settings
        self._reference = self.tracker.reference
        self._token_hold = self.tracker.token_hold
        self._is_policy_active = False

    def set_policy_active(self, is_active: bool) -> None:
        """Store whether the controller's state is active."""
        self._is_policy_active = is_active

    def get_warnings(self) -> list[str]:
        """Return each deviation from the commands, and each blocked stream, as `name: description`."""
        warnings = self.locomotion.get_warnings() + self.clip_player.get_warnings()
        if self._token_hold.is_active:
            warnings.append(
                "token_hold: the tokens have stopped, and the last one is held; "
                "continue the stream, or call sonic/halt to return to standing"
            )
        descriptions = self.arbiter.stream_gate.describe_blocked_streams(self.arbiter.now)
        return warnings + [BLOCKED_WARNING_PREFIX + text for text in descriptions]

    def summarize_reference(self) -> ReferenceSummary:
        """Return the drift guard's input for this tick."""
        if self.tracker.external_token is not None:
            # A token without an active source is a held pose.
            return ReferenceSummary(is_motion_commanded=self.arbiter.active_source != NO_SOURCE)
        velocity = self.locomotion.get_velocity()
        if velocity is not None and velocity.is_moving:
            return ReferenceSummary(is_motion_commanded=True)
        reference = self._reference
        motion = reference.motion
        if motion.joint_pos is None or motion.encoder_mode == SMPL_MODE:
            # The joint angles do not describe the steps of an SMPL pose.
            return ReferenceSummary(is_motion_commanded=reference.is_playing)
        return ReferenceSummary(is_motion_commanded=False, joint_pos=motion.joint_pos[reference.cursor])

    # Commands that end a token hold

    def resume_playback(self) -> None:
        """Play the reference from its cursor, or the selected clip once it is loaded.

        Raises:
            InputError: The selected clip is invalid.
        """
        if self.clip_player.is_awaiting_clip:
            self.clip_player.play_awaited_clip()
        else:
            self.end_token_hold()
            self._reference.is_playing = True

    def command_point_target(self, source: str, position: Floats, orientation: Floats) -> None:
        """Set one wrist or head target until `overlay_timeout`; see `Overlay.accept_point_target`."""
        points = self.overlay.accept_point_target(source, position, orientation)
        self.end_token_hold()
        self.overlay.set_point_targets(points)

    def command_upper_body(self, upper_body: UpperBody) -> None:
        """Override joints of the motion until `overlay_timeout`."""
        self.overlay.accept_upper_body(upper_body)
        self.end_token_hold()
        self.overlay.set_upper_body(upper_body)

    # Heading

    def offset_heading(self, angle: float) -> None:
        """Rotate the reference by `angle` rad to the left, with a blend."""
        self.arbiter.require_unlocked()
        self._reference.request_blend()
        self._reference.heading_offset += angle

    def reset_heading(self) -> None:
        """Align the reference with the robot's heading, with a blend."""
        self.arbiter.require_unlocked()
        self._reference.reset_heading()

    # Stopping

    def stop_motion(self) -> None:
        """Bring the robot to rest.

        An upright robot tracks the planner's idle mode or the standing pose, and a low one holds its pose.
        A model without an encoder keeps the last token.
        """
        locomotion = self.locomotion
        self.clip_player.cancel_awaited_clip()
        locomotion.clear_velocity()
        if not self.arbiter.overlay_sources:
            self.overlay.clear()
        if locomotion.is_tracking_plan and self.tracker.external_token is None:
            locomotion.plan_rest()
        elif self._model_spec.requires_external_tokens or not self.tracker.can_track_standing_pose():
            self._reference.is_playing = False
        else:
            self.switch.track_rest_pose()
            if locomotion.can_start_planner and not self.tracker.is_robot_low:
                locomotion.start_planner()

    def end_token_hold(self) -> None:
        """Bring the robot to rest if the last token of a stream is being held."""
        if self._token_hold.is_active:
            self._token_hold.reset()
            self.stop_motion()

    def halt(self) -> None:
        """Revoke every source's control, and bring the robot to rest."""
        self.arbiter.revoke_control()
        self.stop_motion()

    def apply_guard_halt(self, reason: str, *, is_policy_running: bool) -> None:
        """Halt, and reject every command, while a guard's `reason` is not empty. Call it once per tick."""
        was_locked = bool(self.arbiter.lock_reason)
        self.arbiter.set_lock_reason(reason)
        if reason and is_policy_running:
            # Streams that begin during the halt are blocked too, or they would move the robot when it ends.
            self.arbiter.stream_gate.block_streams("halt", self.arbiter.now)
            if not was_locked:
                self.halt()

    def acquire_operator_control(self, source: str, timeout: Timeout) -> None:
        """Give `source` control, halting any other source."""
        self.arbiter.require_unlocked()
        if self.arbiter.active_source not in (NO_SOURCE, source):
            self.halt()
        self.arbiter.acquire_control(source, timeout, force=True)

    def release_control(self, *, return_to_clip: bool = False) -> None:
        """Clear the active source, because an input was disabled or switched.

        Args:
            return_to_clip: Selects upstream's reaction, which applies without `rest_on_switch`: return to
                the selected clip if True, and freeze the current motion if False.
        """
        self.arbiter.release_control()
        if self._settings.rest_on_switch:
            if self._is_policy_active:  # a plan from a damped robot's pose must not be pending at the start
                self.stop_motion()
        elif return_to_clip:
            self.clip_player.select_clip()
        else:
            self.clip_player.freeze_motion()

    def reset(self, event: str) -> None:
        """Discard every command, so that none from before `event`, such as "reset", moves the robot after it."""
        self.arbiter.revoke_control(event)
        self.clip_player.select_clip()

    def block_streams_at_start(self) -> None:
        """Block every stream that is already sending, except that on which a model without an encoder starts."""
        arbiter = self.arbiter
        arbiter.stream_gate.block_streams("start", arbiter.now)
        if self.tracker.external_token is not None:
            arbiter.stream_gate.unblock_streams(arbiter.active_source)

    def discard_expired_token(self) -> None:
        """Clear the external token if its source has timed out. Call it only before the policy starts."""
        if self.arbiter.active_source == NO_SOURCE:
            self.tracker.set_external_token(None)

    # Once per tick, after the command has been sent

    def age_live_command(self, duration: float) -> None:
        """Add `duration` s to the age of the active source's last command, unless it supplies frames or tokens."""
        source = self.arbiter.active_source
        if (
            source != NO_SOURCE
            and self.tracker.external_token is None
            and not self.streams.is_tracking_stream
        ):
            self.arbiter.receive_times[source] -= duration

    def check_timeouts(self) -> None:
        """Remove the sources that have timed out, and end a token hold that has failed."""
        if self.arbiter.overlay_sources:
            self.overlay.remove_expired_sources()
        if self.arbiter.has_timed_out:
            self.arbiter.release_control()
            if not (self._can_hold_token() and self._token_hold.try_start_hold()):
                self.stop_motion()
        elif self._token_hold.has_failed:
            self.end_token_hold()

    def _can_hold_token(self) -> bool:
        if self.locomotion.is_planner_enabled:
            return False  # another source has taken over from the tokens, and awaits its first plan
        return (
            self.tracker.external_token is not None
            and self._is_policy_active
            and self._model_spec.has_encoder
        )

    def advance_reference(self, tick: int, state: RobotState, lookahead_frames: int) -> None:
        """Merge a new plan, and advance the reference by one frame. Call it only while the policy runs.

        Args:
            tick: The index of the current tick.
            state: This tick's state.
            lookahead_frames: The number of frames beyond the cursor that the policy has observed.
        """
        locomotion = self.locomotion
        if self._model_spec.has_encoder:
            self._token_hold.update(state)
        if locomotion.is_planner_enabled and not locomotion.merge_plan(tick):
            self.switch.track_rest_pose()
        # After a switch to a loaded clip, the next tick must observe its first frame.
        if self.clip_player.track_awaited_clip() or not self._reference.is_playing:
            return
        if locomotion.is_tracking_plan:
            locomotion.advance_plan(state)
        elif self.streams.is_tracking_stream:
            self.streams.advance_stream(lookahead_frames)
        else:
            self.clip_player.advance_clip()
