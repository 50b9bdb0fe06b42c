"""The action client for `sonic play`."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from typing import Any

from rclpy.action import ActionClient

from sonic_ros.action import PlayMotion
from sonic_ros.errors import CheckError, CommandRejectedError
from sonic_ros.nodes.tools.client import ControllerClient
from sonic_ros.text import escape_text

_ACTION_NAME = "sonic/play_motion"


@contextlib.contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Collect termination signals in a list, so that one cannot terminate the process while its goal is active."""
    received_signals: list[int] = []
    previous_handlers = {
        signal_number: signal.signal(
            signal_number, lambda signal_number, _: received_signals.append(signal_number)
        )
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(signal_number) != signal.SIG_IGN  # as under nohup
    }
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def play_clip(client: ControllerClient, clip: str, fps: float, on_progress: Callable[[float], None]) -> str:
    """Play a clip to its end, and return the controller's message.

    Args:
        client: The connection to the controller.
        clip: A path on the controller's host, or the name of a bundled clip.
        fps: The frame rate in Hz of a file that does not store it; otherwise 0.
        on_progress: Called with the fraction that has been played.

    Raises:
        KeyboardInterrupt: After SIGINT, SIGTERM or SIGHUP, once the goal has ended.
        CommandRejectedError: Playback did not start.
        CheckError: Playback ended early, or the controller did not respond.
    """
    action_client = ActionClient(client.node, PlayMotion, _ACTION_NAME)
    client.wait_for_discovery(action_client.server_is_ready, _ACTION_NAME)
    client.receive_status()
    has_started = False

    def handle_feedback(message: Any) -> None:
        nonlocal has_started
        has_started = True
        on_progress(message.feedback.progress)

    with _defer_signals() as received_signals:
        goal_future = action_client.send_goal_async(PlayMotion.Goal(clip=clip, fps=fps), handle_feedback)
        if not client.wait_until(goal_future.done, client.timeout):
            raise client.create_timeout_error(_ACTION_NAME)
        goal_handle = goal_future.result()
        if not goal_handle.accepted:
            raise CommandRejectedError(
                f"{_ACTION_NAME} was rejected; `sonic status` shows the controller's state"
            )
        result_future = goal_handle.get_result_async()
        client.wait_until(
            lambda: result_future.done() or received_signals or not action_client.server_is_ready()
        )
        if received_signals and not result_future.done():
            goal_handle.cancel_goal_async()
            client.wait_until(result_future.done, client.timeout)
            if not result_future.done():
                raise client.create_timeout_error(f"the cancellation of {_ACTION_NAME}")
    if not result_future.done():
        raise CheckError("The connection to the controller was lost during playback. Check the robot.")
    if received_signals:
        raise KeyboardInterrupt
    result = result_future.result().result
    message = escape_text(result.message)
    if not result.success:
        if has_started:
            raise CheckError(message)
        raise CommandRejectedError(f"{_ACTION_NAME} was rejected: {message}")
    return message
