"""The commands and queries through which every input controls the robot.

A command takes effect before it returns. It raises `InputError` for an invalid argument, and
`CommandRejectedError` if it cannot be executed in the current state. A query changes nothing, and its result
must not be modified. Only `ArbitrationCommands` and the `feed_*` commands arbitrate between sources: an
input acquires control first, and then changes the reference.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

from numpy.typing import ArrayLike, NDArray

from sonic_ros.arrays import Floats
from sonic_ros.inputs.settings import KeyboardSettings, OperatorSettings
from sonic_ros.motion.points import Points
from sonic_ros.motion.reference import UpperBody
from sonic_ros.motion.stream import Chunk
from sonic_ros.planning.modes import Locomotion


class ClipSelection(NamedTuple):
    """The selected clip, and its zero-based index among the loaded clips."""

    name: str
    clip_index: int
    clip_count: int


class LifecycleCommands(Protocol):
    """Starting and stopping the policy."""

    @property
    def is_active(self) -> bool:
        """The policy is running, or a start has been accepted."""

    @property
    def is_damping(self) -> bool:
        """Damping is latched."""

    def require_active(self) -> None:
        """Raise `CommandRejectedError` unless `is_active`."""

    def start_policy(self) -> None:
        """Start the policy from the ready state, and block every stream that is already sending."""

    def halt_robot(self) -> None:
        """Come to rest, still balancing, and block every stream that is sending."""

    def damp_robot(self, cause: str) -> None:
        """Latch damping, with `cause` as the fault's description. Never rejected."""


class ArbitrationCommands(Protocol):
    """Which source controls the robot. A source is a name in `sonic/status`, such as "keyboard"."""

    @property
    def active_source(self) -> str:
        """The source that has control, or `NO_SOURCE`."""

    def acquire_operator_control(self, source: str) -> None:
        """Give `source` control, halting any other source. It expires after `operator.timeout`."""

    def acquire_exclusive_control(self, source: str) -> None:
        """Give `source` control of the whole body, or renew it, for `reference.locomotion_timeout`.

        Raises:
            CommandRejectedError: Another source is active, or a guard requires a halt.
        """

    def renew_control(self, source: str) -> None:
        """Restart the timeout of `source`."""

    def release_control(self) -> None:
        """Clear the active source, and leave the reference unchanged."""

    def end_control(self, *, return_to_clip: bool = False) -> None:
        """Clear the active source and come to rest, because an input was switched or disabled.

        Args:
            return_to_clip: Without `reference.rest_on_switch`, go to the selected clip instead of
                freezing the motion.
        """


class PlaybackCommands(Protocol):
    """Clip playback, and the encoder mode and heading of any reference motion."""

    @property
    def is_playing(self) -> bool:
        """The reference motion is not paused."""

    @property
    def is_tracking_clip(self) -> bool:
        """The reference motion is a loaded clip, or a motion frozen by `end_control`."""

    @property
    def encoder_mode(self) -> int:
        """The encoder mode of the reference motion."""

    def get_clip_selection(self) -> ClipSelection:
        """Return the selected clip."""

    def select_clip(self, offset: int = 0) -> None:
        """Move the selection by `offset` clips, cyclically, and pause on that clip's first frame."""

    def resume_playback(self) -> None:
        """Play the reference motion from its cursor."""

    def rewind_clip(self) -> None:
        """Pause on the first frame of the current clip."""

    def validate_encoder_mode(self, mode: int) -> None:
        """Raise `InputError` unless the model can track a standing robot in encoder mode `mode`."""

    def set_encoder_mode(self, mode: int) -> None:
        """Track the reference motion in encoder mode `mode`."""

    def offset_heading(self, angle: float) -> None:
        """Rotate the whole reference by `angle` rad to the left, with a blend."""

    def reset_heading(self) -> None:
        """Align the reference with the robot's current heading, with a blend."""


class PlannerCommands(Protocol):
    """Locomotion through the planner."""

    @property
    def has_planner(self) -> bool:
        """The model has a planner."""

    @property
    def is_planner_enabled(self) -> bool:
        """The planner has been started. Its first plan may still be pending."""

    @property
    def is_tracking_plan(self) -> bool:
        """The reference motion is the planner's."""

    def require_planner(self) -> None:
        """Raise `CommandRejectedError` unless `has_planner`."""

    def is_mode_selectable(self, mode: int) -> bool:
        """Return False if the planner's file lists its modes, and `mode` is not one of them."""

    def is_neutral_locomotion(self, command: Locomotion) -> bool:
        """Return whether `command` requests the posture and facing in which a halt leaves the robot."""

    def get_locomotion(self) -> Locomotion:
        """Return the planner's current command. Raises like `require_planner`."""

    def validate_locomotion(self, command: Locomotion) -> None:
        """Raise if `set_locomotion` would reject the values of `command`."""

    def set_locomotion(self, command: Locomotion) -> None:
        """Set the planner's command, starting the planner if necessary, and play its motion.

        As upstream, a mode above the last of `MODES` is accepted. It is planned as idle.
        """

    def start_planner(self, *, play: bool = True) -> None:
        """Pause until the first plan has arrived. Without `play`, stay paused until `follow_plan`."""

    def follow_plan(self) -> None:
        """Play the planner's motion, if there is one."""

    def stop_motion(self) -> None:
        """Come to rest, without a change of the active source."""


class OverlayCommands(Protocol):
    """Targets for the upper body and the hands. Points are in the pelvis frame, with quaternions w x y z."""

    def get_point_targets(self) -> Points | None:
        """Return the current targets of the wrists and the head."""

    def track_point_targets(self, points: Points | None) -> None:
        """Track `points` in the teleop encoder mode. None returns to the motion's own arms."""

    def store_point_targets(self, points: Points | None) -> None:
        """Set the targets that are observed and reported, without a change of the encoder mode."""

    def set_upper_body(self, upper_body: UpperBody | None) -> None:
        """Override these joints of the reference motion. None ends the override."""

    def clear_overlay(self) -> None:
        """End both the point targets and the upper body's override."""

    def get_compliance(self) -> Floats:
        """Return the compliance of the left wrist, the right wrist and the head. 0 is stiff."""

    def set_compliance(self, compliance: ArrayLike) -> None:
        """Set the three values of `get_compliance`."""

    def set_hand_target(self, side_index: int, angles: Floats) -> None:
        """Set the seven joint targets, rad, of the left (0) or the right (1) hand."""

    def release_hand_targets(self) -> None:
        """Signal that the source of the hand targets has ended. By default the hands keep their grip."""

    def get_hand_close_ratio(self) -> float:
        """Return the fraction of its range that a finger may close."""

    def set_hand_close_ratio(self, close_ratio: float) -> None:
        """Set the value of `get_hand_close_ratio`."""


class StreamCommands(Protocol):
    """Streams of messages. A stream is one `sender`, such as a publisher, on one source."""

    @property
    def should_keep_stream_targets(self) -> bool:
        """The hand and VR targets of a stream persist after its end: `stream.leftovers`."""

    def check_stream(self, source: str, sender: Hashable, *, is_neutral: bool = False) -> None:
        """Record one message, and raise if its stream is blocked or the policy is not running.

        Args:
            source: The stream's source.
            sender: Identifies the publisher. None is a Python caller.
            is_neutral: The message requests no motion, and so unblocks its stream.
        """

    def record_stream_message(self, source: str, sender: Hashable, *, is_neutral: bool = False) -> None:
        """As `check_stream`, but also accept the message while the policy is not running."""

    def record_message_age(self, label: str, age: float) -> None:
        """Report, under `label` in the diagnostics, that a message was created `age` s ago."""

    def unblock_streams(self, source: str) -> None:
        """Unblock the streams of `source` that a halt, a reset or a start has blocked."""

    def feed_frames(self, source: str, chunk: Chunk, encoder_mode: int, heading_increment: float) -> None:
        """Acquire control, merge `chunk` into the streamed motion, and rotate it by `heading_increment` rad."""

    def feed_token(self, source: str, token: ArrayLike, sender: Hashable) -> None:
        """Check the stream, acquire control, and decode `token` in place of the encoder's output."""


class CommandInterface(
    LifecycleCommands,
    ArbitrationCommands,
    PlaybackCommands,
    PlannerCommands,
    OverlayCommands,
    StreamCommands,
    Protocol,
):
    """All that an input can command or query. `pipeline.command_handler.CommandHandler` implements it."""

    @property
    def keyboard_settings(self) -> KeyboardSettings:
        """The current `keyboard.*` parameters."""

    @property
    def operator_settings(self) -> OperatorSettings:
        """The current `operator.*` parameters."""

    def get_motor_temperatures(self) -> NDArray[Any] | None:
        """Return the (29, 2) temperatures in °C, in hardware order, or None if the robot reports none."""
