"""Starts the policy of a simulation once it is ready, and then plays the first clip."""

from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.pipeline.command_handler import CommandHandler
from sonic_ros.safety.state_machine import State

_PLAY_DELAY_TICKS = 75  # from the start to the first clip


class Autostart:
    """Takes the operator's role after `lowcmd_writer` has started the ramp.

    Args:
        commands: Receives the commands.
        call_queue: Shows why one was rejected.
        should_play: There is a clip to play.
    """

    def __init__(self, commands: CommandHandler, call_queue: CallQueue, *, should_play: bool) -> None:
        self._commands = commands
        self._call_queue = call_queue
        self._should_play = should_play
        self._active_tick_count = 0
        self._revocation_count_before_ramp = 0

    def record_halts(self) -> None:
        """Before a tick, count the halts that precede the ramp, which do not cancel the clip."""
        if self._commands.state is State.WAITING:
            self._revocation_count_before_ramp = self._commands.revocation_count

    def advance(self) -> None:
        """After a tick, send the command that is due."""
        commands = self._commands
        self._active_tick_count = self._active_tick_count + 1 if commands.state is State.ACTIVE else 0
        if commands.state is State.READY:
            self._call_queue.try_call("", lambda: commands.start_policy(automatic=True))
        elif (
            self._active_tick_count == _PLAY_DELAY_TICKS
            and self._should_play
            and commands.revocation_count == self._revocation_count_before_ramp
        ):
            self._call_queue.try_call("", commands.play_first_clip)
