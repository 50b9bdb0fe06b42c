"""In the gateway: the PlayMotion action server, since a goal's clip name is unbounded."""

import threading
from multiprocessing.connection import Connection
from typing import Any

from rclpy.action import ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.task import Future

from sonic_ros.action import PlayMotion
from sonic_ros.nodes.gateway.protocol import (
    MAX_COMMAND_BYTES,
    GoalCancellation,
    GoalFeedback,
    GoalRequest,
    GoalResult,
)


class ActionProxy:
    """Passes goals and cancellations to the controller over `connection`, and its replies to the client."""

    def __init__(self, node: Node, name: str, connection: Connection) -> None:
        self._connection = connection
        self._goals: dict[bytes, tuple[Any, Future]] = {}
        self._server = ActionServer(
            node,
            PlayMotion,
            name,
            self._execute_goal,
            callback_group=ReentrantCallbackGroup(),
            cancel_callback=self._cancel_goal,
        )
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        threading.Thread(target=self._executor.spin, daemon=True).start()

    def _cancel_goal(self, goal_handle: Any) -> CancelResponse:
        self._connection.send(GoalCancellation(bytes(goal_handle.goal_id.uuid)))
        return CancelResponse.ACCEPT

    async def _execute_goal(self, goal_handle: Any) -> Any:
        goal_id = bytes(goal_handle.goal_id.uuid)
        clip = goal_handle.request.clip
        if len(clip) > MAX_COMMAND_BYTES:
            message = f"clip has {len(clip)} characters; the limit is {MAX_COMMAND_BYTES}"
            result = GoalResult(goal_id, False, message)
        elif goal_handle.is_cancel_requested:
            result = GoalResult(goal_id, False, "cancelled")
        else:
            future = Future(executor=self._executor)
            self._goals[goal_id] = (goal_handle, future)
            self._connection.send(GoalRequest(goal_id, clip, goal_handle.request.fps))
            result = await future
            del self._goals[goal_id]
        if result.success:
            goal_handle.succeed()
        elif goal_handle.is_cancel_requested:
            goal_handle.canceled()
        else:
            goal_handle.abort()
        return PlayMotion.Result(success=result.success, message=result.message)

    def deliver_reply(self, reply: GoalFeedback | GoalResult) -> None:
        """Publish feedback, or finish the goal. Called from another thread than the executor's."""
        goal_handle, future = self._goals[reply.goal_id]
        if isinstance(reply, GoalFeedback):
            goal_handle.publish_feedback(PlayMotion.Feedback(progress=reply.progress))
        else:
            future.set_result(reply)
            self._executor.wake()
