"""The `sonic/play_motion` action. The gateway has its server; each goal runs here, in its own thread."""

import threading
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from rclpy.node import Node

from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.inputs.clip_loader import load_clip_in_subprocess
from sonic_ros.inputs.operator_input import OPERATOR_SOURCES
from sonic_ros.motion.motion import Motion
from sonic_ros.nodes.gateway.client import get_gateway
from sonic_ros.nodes.gateway.protocol import GoalFeedback, GoalRequest, GoalResult, ServeAction
from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.pipeline.command_handler import CommandHandler
from sonic_ros.policy.model_spec import ModelSpec
from sonic_ros.text import escape_text

ACTION_NAME = "sonic/play_motion"
_FEEDBACK_PERIOD = 0.05  # s


class PlayMotionServer:
    """Loads each goal's clip, plays it, and reports progress and the result to the gateway.

    A goal names one of `launch_clips`, a bundled clip, or a path.
    """

    def __init__(
        self,
        runtime: Runtime,
        node: Node,
        model_spec: ModelSpec,
        commands: CommandHandler,
        call_queue: CallQueue,
        launch_clips: Mapping[str, Motion | Path],
    ) -> None:
        self._runtime = runtime
        self._call_queue = call_queue
        self._model_spec = model_spec
        self._commands = commands
        self._launch_clips = launch_clips
        self._playing_goal_id = b""
        self._load_lock = threading.Lock()
        self._cancel_events: dict[bytes, threading.Event] = {}  # of the running goals, by their ID
        self._gateway = get_gateway(node)
        self._gateway.send_request(ServeAction(node.resolve_topic_name(ACTION_NAME)))
        runtime.start_thread(self._dispatch_goal_events)

    def _dispatch_goal_events(self) -> None:
        for goal_event in iter(self._gateway.receive_goal_event, None):
            cancel_event = self._cancel_events.get(goal_event.goal_id)
            if isinstance(goal_event, GoalRequest):
                self._cancel_events[goal_event.goal_id] = threading.Event()
                self._runtime.start_thread(partial(self._execute_goal, goal_event))
            elif cancel_event:
                cancel_event.set()

    def _execute_goal(self, goal: GoalRequest) -> None:
        try:
            result = GoalResult(goal.goal_id, True, self._play_clip(goal, self._cancel_events[goal.goal_id]))
        except (InputError, CommandRejectedError) as error:
            result = GoalResult(goal.goal_id, False, escape_text(str(error)))
        del self._cancel_events[goal.goal_id]
        self._gateway.send_request(result)

    def _load_clip(self, goal: GoalRequest) -> Motion:
        source = self._launch_clips.get(goal.clip, goal.clip)
        if isinstance(source, Motion):
            if goal.fps:
                raise InputError(
                    f"fps is {goal.fps:g}, but {source.name} has already been loaded; expected 0"
                )
            return self._model_spec.validate_clip(source)
        launch_fps = self._runtime.options.fps if isinstance(source, Path) else 0.0
        if not self._load_lock.acquire(blocking=False):
            raise CommandRejectedError(
                "another goal's clip is still being read; send this goal again once that clip is playing"
            )
        try:
            return self._model_spec.validate_clip(
                load_clip_in_subprocess(str(source), goal.fps or launch_fps or None)
            )
        finally:
            self._load_lock.release()

    def _start_playback(self, goal_id: bytes, clip: Motion, initial_revocation_count: int) -> None:
        commands = self._commands
        commands.require_active()
        if commands.revocation_count != initial_revocation_count:
            raise CommandRejectedError("the robot was halted while the clip was being read")
        if commands.active_source in OPERATOR_SOURCES:
            raise CommandRejectedError(
                f"{commands.active_source} is the active source; release control there, or call sonic/halt"
            )
        commands.play_clip(clip)
        self._playing_goal_id = goal_id

    def _is_playing(self, goal_id: bytes, clip: Motion) -> bool:
        # Two goals that name the same clip of the launch share its `Motion`.
        return self._playing_goal_id == goal_id and self._commands.is_playing_clip(clip)

    def _halt_if_playing(self, goal_id: bytes, clip: Motion) -> None:
        if self._is_playing(goal_id, clip):
            self._commands.halt_robot()

    def _play_clip(self, goal: GoalRequest, cancel_event: threading.Event) -> str:
        """Block until the goal's clip has ended, and return the result's message."""
        commands = self._commands
        revocation_count = commands.revocation_count
        commands.require_active()
        clip = self._load_clip(goal)
        if cancel_event.is_set():
            raise CommandRejectedError("cancelled")
        self._call_queue.call_and_wait(
            f"{ACTION_NAME} {clip.name}", lambda: self._start_playback(goal.goal_id, clip, revocation_count)
        )
        progress = 0.0
        while self._is_playing(goal.goal_id, clip):
            if cancel_event.is_set():
                self._call_queue.call_and_wait(
                    f"{ACTION_NAME} cancel", lambda: self._halt_if_playing(goal.goal_id, clip)
                )
                raise CommandRejectedError("cancelled")
            progress = max(progress, min(1.0, commands.cursor / len(clip)))
            self._gateway.send_request(GoalFeedback(goal.goal_id, progress))
            time.sleep(_FEEDBACK_PERIOD)
        if not commands.has_completed_clip(clip):
            reason = commands.get_stop_reason() or "the robot was halted, or another source became active"
            raise CommandRejectedError(f"{clip.name} was interrupted: {reason}")
        self._gateway.send_request(GoalFeedback(goal.goal_id, 1.0))
        return f"played {escape_text(clip.name)}"
