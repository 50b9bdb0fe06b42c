"""The services that act on the simulated robot: `sim/reset`, `sim/release`, `sim/push` and `sim/fault`."""

import math
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from std_srvs.srv import Trigger

from sonic_ros.errors import CommandRejectedError
from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.nodes.support.services import fill_response
from sonic_ros.sim.bridge import Bridge
from sonic_ros.sim.entities import Entities
from sonic_ros.srv import Fault, Push

_MAX_PUSH_SPEED = 10.0  # m/s


class RobotServices:
    """Serves each request in the physics thread, through `call_queue`."""

    def __init__(self, node: Node, call_queue: CallQueue, bridge: Bridge, entities: Entities) -> None:
        self._node = node
        self._call_queue = call_queue
        self._bridge = bridge
        self._create_service(Trigger, "sim/reset", lambda _: entities.reset_robot())
        self._create_service(Trigger, "sim/release", lambda _: bridge.robot.release_harness())
        self._create_service(Push, "sim/push", self._apply_push)
        self._create_service(Fault, "sim/fault", self._inject_fault)

    def _create_service(self, service_type: Any, name: str, handler: Callable[[Any], None]) -> None:
        def handle_request(request: Any, response: Any) -> Any:
            return fill_response(
                response, lambda: self._call_queue.call_and_wait("", lambda: handler(request))
            )

        self._node.create_service(service_type, name, handle_request)

    def _apply_push(self, request: Any) -> None:
        velocity = request.velocity
        speed = math.hypot(velocity.x, velocity.y)
        if not speed <= _MAX_PUSH_SPEED:
            raise CommandRejectedError(
                f"the push velocity is {speed:g} m/s; expected a finite value of at most {_MAX_PUSH_SPEED:g} m/s"
            )
        self._bridge.robot.apply_push(velocity.x, velocity.y)

    def _inject_fault(self, request: Any) -> None:
        self._bridge.inject_fault(request.kind, request.duration, request.value, request.joint)
