"""Executes the inputs' commands on the reference, and sends their state requests to the writer."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sonic_ros.arrays import Floats
from sonic_ros.inputs.command_interface import ClipSelection, CommandInterface
from sonic_ros.inputs.settings import KeyboardSettings, OperatorSettings
from sonic_ros.motion.motion import Motion
from sonic_ros.motion.points import Points
from sonic_ros.motion.reference import UpperBody
from sonic_ros.motion.stream import Chunk
from sonic_ros.pipeline.loans import Request
from sonic_ros.pipeline.settings import Settings
from sonic_ros.pipeline.writer_client import WriterClient
from sonic_ros.planning.modes import Locomotion
from sonic_ros.planning.velocity import Velocity
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.reference.clip_player import CLIP_SOURCE
from sonic_ros.reference.hand_controller import HandController
from sonic_ros.reference.locomotion import LOCOMOTION_SOURCE, VELOCITY_SOURCE, replace_undefined_mode
from sonic_ros.reference.reference_manager import ReferenceManager
from sonic_ros.safety.state_machine import Severity, State

TOKEN_SOURCE = "external_token"


class CommandHandler(CommandInterface):
    """Implements `CommandInterface`, which documents the arguments. Call it only between two ticks."""

    def __init__(
        self,
        model_spec: ModelSpec,
        settings: Settings,
        reference_manager: ReferenceManager,
        hand_controller: HandController,
        writer: WriterClient,
    ) -> None:
        self._model_spec = model_spec
        self._settings = settings
        self._reference_manager = reference_manager
        self._reference = reference_manager.tracker.reference
        self._arbiter = reference_manager.arbiter
        self._tracker = reference_manager.tracker
        self._overlay = reference_manager.overlay
        self._locomotion = reference_manager.locomotion
        self._clip_player = reference_manager.clip_player
        self._stream_handler = reference_manager.streams
        self._hand_controller = hand_controller
        self._writer = writer

    # The state machine, and the commands that depend on its state

    @property
    def state(self) -> State:
        """The state machine's state."""
        return self._writer.state

    @property
    def is_active(self) -> bool:
        """The policy is running or starting."""
        return self._writer.state.is_policy_enabled

    @property
    def is_damping(self) -> bool:
        """Damping is latched."""
        return self._writer.state is State.DAMPING

    def require_active(self) -> None:
        """Raise unless the policy is running or starting."""
        self._writer.state.require_policy_enabled()

    def start_policy(self, *, automatic: bool = False) -> None:
        """Start the policy. Unless that is `automatic`, block every stream that is already sending."""
        self._writer.send_request(Request.AUTOSTART if automatic else Request.START)

    def halt_robot(self) -> None:
        """Come to rest, still balancing, or cancel a pending prepare request."""
        self._writer.send_request(Request.HALT)

    def damp_robot(self, cause: str = "") -> None:
        """Latch damping."""
        self._writer.send_request(Request.DAMP, cause=cause)

    def reset_controller(self) -> None:
        """Go from damping to waiting, or cancel a pending prepare request, and discard every command."""
        self._writer.send_request(Request.RESET)

    def report_violation(self, guard: str, level: Severity | None, cause: str = "") -> None:
        """Set the violation of an input's own guard. A `level` of None clears it."""
        self._writer.send_request(Request.REPORT, guard=guard, level=level or 0, cause=cause)

    def resume_streams(self) -> None:
        """Unblock the streams that a halt, a reset or a start has blocked."""
        self._arbiter.require_unlocked()
        self._arbiter.stream_gate.unblock_streams()

    def check_stream(self, source: str, sender: Hashable, *, is_neutral: bool = False) -> None:
        """Record a stream's message, and require a running policy. A `sender` of None is a Python caller."""
        self.record_stream_message(source, sender, is_neutral=is_neutral)
        # A Python loop continues to call after a fault, which `Controller.step` reports to it.
        if sender is not None or not self.is_damping:
            self.require_active()

    def command_velocity(self, velocity: Velocity, sender: Hashable) -> None:
        """Follow `velocity` until `cmd_vel.timeout`."""
        self.check_stream(VELOCITY_SOURCE, sender, is_neutral=velocity.is_zero)
        self._locomotion.command_velocity(velocity)

    def command_locomotion(self, command: Locomotion, sender: Hashable) -> None:
        """Follow a full planner command until `reference.locomotion_timeout`."""
        self.check_stream(LOCOMOTION_SOURCE, sender, is_neutral=self.is_neutral_locomotion(command))
        self._locomotion.command_locomotion(command)

    def feed_token(self, source: str, token: ArrayLike, sender: Hashable) -> None:
        """Decode an external token."""
        self.record_stream_message(source, sender)
        # A model without an encoder needs its token before the start.
        if self._writer.state is not State.READY or self._model_spec.has_encoder:
            self.require_active()
        self._stream_handler.feed_token(source, np.array(token, float))

    def is_neutral_locomotion(self, command: Locomotion) -> bool:
        """Return whether `command` requests the posture and facing in which a halt leaves the robot."""
        return self._locomotion.is_neutral_command(command)

    # Arbitration

    @property
    def active_source(self) -> str:
        """The source that has control."""
        return self._arbiter.active_source

    @property
    def now(self) -> float:
        """The controller's clock at the latest tick, in s."""
        return self._arbiter.now

    @property
    def revocation_count(self) -> int:
        """Increases with each halt and reset."""
        return self._arbiter.revocation_count

    def get_stop_reason(self) -> str:
        """Return the cause of the fault, or else that of a guard's halt, or else ""."""
        return self._writer.latest.cause or self._arbiter.lock_reason

    def acquire_operator_control(self, source: str) -> None:
        """Give `source` control, halting any other source."""
        self._reference_manager.acquire_operator_control(source, lambda: self._settings.operator.timeout)

    def acquire_exclusive_control(self, source: str) -> None:
        """Give `source` control of the whole body, unless another source is active."""
        self._arbiter.acquire_control(
            source, lambda: self._settings.reference.locomotion_timeout, exclusive=True
        )

    def renew_control(self, source: str) -> None:
        """Restart the timeout of `source`."""
        self._arbiter.record_command(source)

    def release_control(self) -> None:
        """Clear the active source."""
        self._arbiter.release_control()

    def end_control(self, *, return_to_clip: bool = False) -> None:
        """Clear the active source, and come to rest."""
        self._reference_manager.release_control(return_to_clip=return_to_clip)

    # Playback

    @property
    def is_playing(self) -> bool:
        """The reference motion is not paused."""
        return self._reference.is_playing

    @property
    def is_tracking_clip(self) -> bool:
        """The reference motion is a clip."""
        return self._clip_player.is_tracking_clip

    @property
    def encoder_mode(self) -> int:
        """The encoder mode of the reference motion."""
        return self._reference.motion.encoder_mode

    def get_clip_selection(self) -> ClipSelection:
        """Return the selected clip."""
        library = self._clip_player.library
        return ClipSelection(library.selected_name, library.selected_index, len(library))

    def play_clip(self, clip: Motion) -> None:
        """Preempt the active source, and play a clip that `ModelSpec.validate_clip` has accepted."""
        self._clip_player.play_clip(clip)

    def play_first_clip(self) -> None:
        """Preempt the active source, and play the first of the clips that an operator can select."""
        self.play_clip(self._clip_player.library.initial_clips[0])

    def is_playing_clip(self, clip: Motion) -> bool:
        """Return whether `play_clip(clip)` still has control."""
        return self.is_active and self._reference.motion is clip and self.active_source == CLIP_SOURCE

    def has_completed_clip(self, clip: Motion) -> bool:
        """Return whether `clip` is the latest that was played to its end."""
        return self._clip_player.has_completed_clip(clip)

    @property
    def cursor(self) -> int:
        """The index of the reference motion's current frame."""
        return self._reference.cursor

    def select_clip(self, offset: int = 0) -> None:
        """Move the selection by `offset` clips."""
        self._clip_player.select_clip(offset)

    def resume_playback(self) -> None:
        """Play the reference motion."""
        self._reference_manager.resume_playback()

    def rewind_clip(self) -> None:
        """Pause on the clip's first frame."""
        self._clip_player.rewind_clip()

    def validate_encoder_mode(self, mode: int) -> None:
        """Raise unless the model supports encoder mode `mode`."""
        self._tracker.check_encoder_mode(mode)

    def set_encoder_mode(self, mode: int) -> None:
        """Set the encoder mode of the reference motion."""
        self._tracker.set_encoder_mode(mode)

    def offset_heading(self, angle: float) -> None:
        """Rotate the reference by `angle` rad."""
        self._reference_manager.offset_heading(angle)

    def reset_heading(self) -> None:
        """Align the reference with the robot's heading."""
        self._reference_manager.reset_heading()

    # Planner

    @property
    def has_planner(self) -> bool:
        """The model has a planner."""
        return self._locomotion.has_planner

    @property
    def is_planner_enabled(self) -> bool:
        """The planner has been started."""
        return self._locomotion.is_planner_enabled

    @property
    def is_tracking_plan(self) -> bool:
        """The reference motion is the planner's."""
        return self._locomotion.is_tracking_plan

    def require_planner(self) -> None:
        """Raise unless the model has a planner."""
        self._locomotion.require_planner()

    def is_mode_selectable(self, mode: int) -> bool:
        """Return False if the planner's file excludes `mode`."""
        return self._locomotion.is_mode_selectable(mode)

    def get_locomotion(self) -> Locomotion:
        """Return the planner's command."""
        return self._locomotion.get_planner_command()

    def validate_locomotion(self, command: Locomotion) -> None:
        """Raise if the planner cannot follow `command`."""
        self._locomotion.check_planner_command(replace_undefined_mode(command))

    def set_locomotion(self, command: Locomotion) -> None:
        """Set the planner's command."""
        self._locomotion.set_planner_command(command)

    def start_planner(self, *, play: bool = True) -> None:
        """Enable the planner."""
        self._locomotion.start_planner(play=play)

    def follow_plan(self) -> None:
        """Play the planner's motion."""
        self._locomotion.follow_plan()

    def stop_motion(self) -> None:
        """Come to rest."""
        self._reference_manager.stop_motion()

    # Overlay and hands

    def get_point_targets(self) -> Points | None:
        """Return the targets of the wrists and the head."""
        return self._reference.targets

    def track_point_targets(self, points: Points | None) -> None:
        """Set the point targets and the encoder mode that tracks them."""
        self._overlay.set_point_targets(points)

    def store_point_targets(self, points: Points | None) -> None:
        """Set only the point targets."""
        self._overlay.store_point_targets(points)

    def set_upper_body(self, upper_body: UpperBody | None) -> None:
        """Override joints of the upper body."""
        self._overlay.set_upper_body(upper_body)

    def command_upper_body(self, upper_body: UpperBody) -> None:
        """Override joints of the upper body until `reference.overlay_timeout`."""
        self._reference_manager.command_upper_body(upper_body)

    def command_point_target(self, source: str, position: Floats, orientation: Floats) -> None:
        """Set one point's target until `reference.overlay_timeout`: m and w x y z, in the pelvis frame."""
        self._reference_manager.command_point_target(source, position, orientation)

    def clear_overlay(self) -> None:
        """End the point targets and the upper body's override."""
        self._overlay.clear()

    def get_compliance(self) -> Floats:
        """Return a copy of the compliance of the three points."""
        return self._reference.compliance.copy()

    def set_compliance(self, compliance: ArrayLike) -> None:
        """Set the compliance of the three points."""
        self._overlay.set_compliance(compliance)

    def set_hand_target(
        self, side_index: int, angles: Floats, motor_indices: list[int] | None = None
    ) -> None:
        """Set the joint targets of one hand, or only those of `motor_indices`."""
        self._hand_controller.set_target(side_index, angles, motor_indices)

    def set_measured_hand_angles(self, side_index: int, angles: Floats) -> None:
        """Store the (7,) angles that one hand reports, in rad."""
        self._hand_controller.measured_angles[side_index] = angles

    def get_hand_targets(self, state: State) -> list[Floats | None]:
        """Return each hand's (7,) targets in `state`, in rad, or None for a hand without any."""
        return self._hand_controller.get_targets(state)

    def limit_hand_target(self, side_index: int, target: Floats) -> Floats:
        """Return `target` within the hand's range, and near its measured angles."""
        return self._hand_controller.limit_target(side_index, target)

    def release_hand_targets(self) -> None:
        """Signal that the source of the hand targets has ended."""
        self._hand_controller.release_targets()

    def get_hand_close_ratio(self) -> float:
        """Return `hands.close_ratio`."""
        return self._settings.hands.close_ratio

    def set_hand_close_ratio(self, close_ratio: float) -> None:
        """Set `hands.close_ratio`."""
        self._settings.hands.close_ratio = close_ratio

    # Streams

    @property
    def should_keep_stream_targets(self) -> bool:
        """The value of `stream.leftovers`."""
        return self._settings.stream.leftovers

    def record_stream_message(self, source: str, sender: Hashable, *, is_neutral: bool = False) -> None:
        """Record a stream's message, and raise if the stream is blocked."""
        self._arbiter.stream_gate.check_message(source, sender, self._arbiter.now, is_neutral=is_neutral)

    def record_message_age(self, label: str, age: float) -> None:
        """Report the age of a message in the diagnostics."""
        self._arbiter.record_message_age(label, age)

    def unblock_streams(self, source: str) -> None:
        """Unblock the streams of `source`."""
        self._arbiter.stream_gate.unblock_streams(source)

    def feed_frames(self, source: str, chunk: Chunk, encoder_mode: int, heading_increment: float) -> None:
        """Merge `chunk` into the streamed motion."""
        self._stream_handler.feed_frames(source, chunk, encoder_mode, heading_increment)

    # Settings and sensors

    @property
    def keyboard_settings(self) -> KeyboardSettings:
        """The `keyboard.*` parameters."""
        return self._settings.keyboard

    @property
    def operator_settings(self) -> OperatorSettings:
        """The `operator.*` parameters."""
        return self._settings.operator

    def get_remote_bytes(self) -> bytes | None:
        """Return the remote's reading in the latest robot state."""
        robot_state = self._tracker.robot_state
        return None if robot_state is None else robot_state.remote

    def get_motor_temperatures(self) -> NDArray[Any] | None:
        """Return the temperatures of the latest robot state."""
        robot_state = self._tracker.robot_state
        return None if robot_state is None else robot_state.temperature
