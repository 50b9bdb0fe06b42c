"""The actions that the keyboard and the gamepads share. Their binding tables name them; this performs them."""

import math
from collections.abc import Collection, Mapping

from sonic_ros.errors import InputError
from sonic_ros.inputs.command_interface import CommandInterface
from sonic_ros.motion.reference import JOINT_MODE, TELEOP_MODE
from sonic_ros.planning.modes import MODE_NUMBERS, MODES, ZERO_VECTOR, Locomotion, Range, compute_direction

POLL_PERIOD = 0.01  # s; upstream polls its inputs twice per tick, and its rates are per poll
KEYBOARD_SOURCE = "keyboard"
REMOTE_SOURCE = "remote"
JOY_SOURCE = "joy"
OPERATOR_SOURCES = (KEYBOARD_SOURCE, REMOTE_SOURCE, JOY_SOURCE)
_CLIP_ACTIONS = {"previous clip", "next clip", "play", "rewind", "encoder mode"}
_PUNCH_MODES = {MODE_NUMBERS[name] for name in ("left_jab", "right_jab", "left_hook", "right_hook")}


def build_stationary_command(
    mode_set_index: int, mode: int, facing_angle: float, speed: float, height: float
) -> Locomotion:
    """Return the command for an operator's selection while no movement is requested.

    Args:
        mode_set_index: An index into `MODE_SETS`. The upright modes of set 0 become idle.
        mode: The selected mode.
        facing_angle: In the planner's world frame, rad.
        speed: As in `Locomotion`.
        height: As in `Locomotion`.
    """
    facing = compute_direction(facing_angle)
    if mode_set_index == 0 and not MODES[mode].is_low:
        return Locomotion(facing=facing)
    return Locomotion(mode, facing if mode in _PUNCH_MODES else ZERO_VECTOR, facing, speed, height)


def clamp_value(value: float, bounds: Range | None) -> float:
    """Return `value` limited to `bounds`. Without bounds, return -1, which selects the planner's default."""
    return min(max(value, bounds[0]), bounds[1]) if bounds else -1.0


class OperatorInput:
    """A device of a human operator, which has priority: a deliberate action preempts the active source.

    The device keeps control while the planner is on or a clip plays, and releases it otherwise.

    Attributes:
        source: The device's name in `sonic/status`.
        is_planning: The operator has turned the planner on with this device.
        facing_angle: The commanded facing in the planner's world frame, rad.
    """

    def __init__(self, commands: CommandInterface, source: str) -> None:
        self._commands = commands
        self.source = source
        self.is_planning = False
        self.facing_angle = 0.0

    def reset(self) -> None:
        """Discard the selection, which no longer fits the robot's posture after control was lost."""
        self.is_planning = False

    @property
    def has_control(self) -> bool:
        """This device is the active source."""
        return self._commands.active_source == self.source

    def update_control(self, is_connected: bool) -> None:
        """Renew or release control. Call first on each poll.

        Args:
            is_connected: The device has sent a message since the last poll.
        """
        commands = self._commands
        if self.has_control and not commands.is_active:
            commands.release_control()
        if self.is_planning and not (self.has_control and commands.is_planner_enabled):
            self.reset()
        if self.has_control:
            if not (self.is_planning or (commands.is_playing and not commands.is_tracking_plan)):
                commands.release_control()
            elif is_connected:
                commands.renew_control(self.source)

    def enable_planner(self) -> None:
        """Acquire control, and start the planner with its current facing."""
        commands = self._commands
        commands.require_planner()
        commands.require_active()
        commands.acquire_operator_control(self.source)
        commands.start_planner(play=False)
        x, y, _ = commands.get_locomotion().facing
        self.is_planning = True
        self.facing_angle = math.atan2(y, x)

    def _disable_planner(self) -> None:
        self.is_planning = False
        self._commands.end_control(return_to_clip=True)

    def _send_locomotion(self, command: Locomotion) -> None:
        """Set the planner's command. If it is invalid, come to rest and raise."""
        try:
            self._commands.set_locomotion(command)
        except InputError:
            self._commands.stop_motion()
            raise

    def _perform_clip_actions(self, actions: Collection[str]) -> None:
        commands = self._commands
        if "play" in actions:
            commands.require_active()  # otherwise the clip would begin when the policy starts
        if "encoder mode" in actions:
            encoder_mode = TELEOP_MODE if commands.encoder_mode == JOINT_MODE else JOINT_MODE
            commands.validate_encoder_mode(encoder_mode)
        commands.acquire_operator_control(self.source)
        if "encoder mode" in actions:
            commands.set_encoder_mode(encoder_mode)
        for action, offset in (("previous clip", -1), ("next clip", 1)):
            if action in actions:
                commands.select_clip(offset)
        if "play" in actions:
            if not (self.is_planning or commands.is_tracking_clip):
                commands.select_clip()
            commands.resume_playback()
        if "rewind" in actions:
            commands.rewind_clip()

    def _perform_actions(self, actions: Collection[str], heading_increments: Mapping[str, float]) -> None:
        """Perform the actions that all layouts share.

        Args:
            actions: The names of the actions. Others are ignored.
            heading_increments: For each nudge action, the rotation of the whole reference, rad.
        """
        commands = self._commands
        if "start" in actions and not commands.is_active:
            commands.start_policy()
        if not _CLIP_ACTIONS.isdisjoint(actions):
            self._perform_clip_actions(actions)
        for action in actions:
            if action in heading_increments:
                commands.offset_heading(heading_increments[action])
        if "reset heading" in actions:
            commands.reset_heading()
        if "planner on/off" in actions:
            if self.is_planning:
                self._disable_planner()
            else:
                self.enable_planner()
