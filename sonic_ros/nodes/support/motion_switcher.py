"""The protocol of Unitree's motion switcher, which starts and stops the robot's built-in controller."""

import json
from typing import Any, Literal

from rclpy.node import Node
from unitree_api.msg import Request, Response

from sonic_ros.launching.options import Options
from sonic_ros.nodes.support.qos import QUEUED_QOS, make_best_effort_qos

CHECK_MODE_API_ID = 1001
SELECT_MODE_API_ID = 1002
RELEASE_MODE_API_ID = 1003
_UNKNOWN_API_STATUS = 3203
_DEFAULT_MODE = "ai"


def get_switcher_topic(options: Options, direction: Literal["request", "response"]) -> str:
    """Return the name of the motion switcher's request or response topic."""
    return options.get_robot_topic(f"api/motion_switcher/{direction}")


class MotionSwitcherServer:
    """The robot's side of the protocol, for the simulator.

    Attributes:
        mode: The name of the running built-in controller, or "" once it has released the motors.
    """

    def __init__(self, node: Node, options: Options) -> None:
        self.mode = _DEFAULT_MODE
        self._response_publisher = node.create_publisher(
            Response, get_switcher_topic(options, "response"), QUEUED_QOS
        )
        node.create_subscription(
            Request, get_switcher_topic(options, "request"), self._handle_request, make_best_effort_qos(16)
        )

    def _handle_request(self, request: Any) -> None:
        api_id = request.header.identity.api_id
        response = Response()
        response.header.identity = request.header.identity
        if api_id == CHECK_MODE_API_ID:
            response.data = json.dumps({"form": "0", "name": self.mode})
        elif api_id == SELECT_MODE_API_ID:
            self.mode = _DEFAULT_MODE
        elif api_id == RELEASE_MODE_API_ID:
            self.mode = ""
        else:
            response.header.status.code = _UNKNOWN_API_STATUS
        self._response_publisher.publish(response)
