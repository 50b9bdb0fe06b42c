"""The services of `simulation_interfaces` that list the robot and the scene's bodies, and get and set their state."""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from simulation_interfaces.msg import Bounds, Result
from simulation_interfaces.srv import GetEntities, GetEntityState, SetEntityState

from sonic_ros.errors import CommandRejectedError, format_suggestion
from sonic_ros.nodes.simulator.result_services import ResultError, create_result_service
from sonic_ros.nodes.simulator.world_topics import WORLD_FRAME
from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.sim.entities import Entities
from sonic_ros.sim.objects import ObjectState

_MAX_DISTANCE = 1000.0  # m
_MAX_SPEED = 100.0  # m/s and rad/s
_QUAT_NORM_TOLERANCE = 0.1  # for a quaternion that was typed with few digits
_MAX_FILTER_LENGTH = 255  # characters
# The character classes of POSIX's extended syntax, which Python's lacks.
_POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


def _compile_filter(pattern: str) -> re.Pattern[str]:
    if len(pattern) > _MAX_FILTER_LENGTH:
        raise CommandRejectedError(
            f"filter has {len(pattern)} characters; expected at most {_MAX_FILTER_LENGTH}"
        )
    translated_pattern = pattern
    for name, characters in _POSIX_CLASSES.items():
        translated_pattern = translated_pattern.replace(f"[:{name}:]", characters)
    try:
        return re.compile(translated_pattern)
    except (re.error, OverflowError) as error:
        raise CommandRejectedError(
            f"filter is {pattern!r}, which is not a regular expression: {error}"
        ) from None


def _read_vector(vector: Any) -> tuple[float, float, float]:
    return vector.x, vector.y, vector.z


def _replace_pose(state: ObjectState, pose: Any) -> ObjectState:
    position = _read_vector(pose.position)
    quat = (pose.orientation.w, *_read_vector(pose.orientation))
    if not (math.hypot(*position) <= _MAX_DISTANCE and abs(math.hypot(*quat) - 1) <= _QUAT_NORM_TOLERANCE):
        raise ResultError(
            SetEntityState.Response.INVALID_POSE,
            f"the position is {position} and the orientation's norm {math.hypot(*quat):g}; expected a finite position "
            f"within {_MAX_DISTANCE:g} m of the origin, and a unit quaternion",
        )
    return dataclasses.replace(state, position=position, quat=quat)


def _replace_twist(state: ObjectState, twist: Any) -> ObjectState:
    linear = _read_vector(twist.linear)
    angular = _read_vector(twist.angular)
    if not (math.hypot(*linear) <= _MAX_SPEED and math.hypot(*angular) <= _MAX_SPEED):
        raise CommandRejectedError(
            f"the twist is {linear} m/s and {angular} rad/s; expected finite values of at most {_MAX_SPEED:g}"
        )
    return dataclasses.replace(state, linear_velocity=linear, angular_velocity=angular)


class EntityServices:
    """Serves each request in the physics thread, through `call_queue`.

    Args:
        node: Owns the services.
        call_queue: That of the physics loop.
        entities: The world's entities.
        get_stamp: Returns the current time as a `builtin_interfaces/Time`.
    """

    def __init__(
        self, node: Node, call_queue: CallQueue, entities: Entities, get_stamp: Callable[[], Any]
    ) -> None:
        self._entities = entities
        self._get_stamp = get_stamp
        create_result_service(node, call_queue, GetEntities, "sim/get_entities", self._list_entities)
        create_result_service(node, call_queue, GetEntityState, "sim/get_entity_state", self._get_state)
        create_result_service(node, call_queue, SetEntityState, "sim/set_entity_state", self._set_state)

    def _list_entities(self, request: Any, response: Any) -> None:
        filters = request.filters
        if filters.categories or filters.tags.tags or filters.bounds.type != Bounds.TYPE_EMPTY:
            raise ResultError(
                Result.RESULT_FEATURE_UNSUPPORTED,
                "categories, tags and bounds are unsupported; use filter, for names",
            )
        pattern = _compile_filter(filters.filter)
        response.entities = [name for name in self._entities.list_names() if pattern.search(name)]

    def _find_state(self, name: str) -> ObjectState:
        names = self._entities.list_names()
        if name not in names:
            raise ResultError(
                Result.RESULT_NOT_FOUND,
                f"There is no entity {name!r:.60}. {format_suggestion(name[:60], names)}",
            )
        return self._entities.get_state(name)

    def _get_state(self, request: Any, response: Any) -> None:
        state = self._find_state(request.entity)
        response.state.header.frame_id = WORLD_FRAME
        response.state.header.stamp = self._get_stamp()
        pose = response.state.pose
        twist = response.state.twist
        pose.position.x, pose.position.y, pose.position.z = state.position
        pose.orientation.w, pose.orientation.x, pose.orientation.y, pose.orientation.z = state.quat
        twist.linear.x, twist.linear.y, twist.linear.z = state.linear_velocity
        twist.angular.x, twist.angular.y, twist.angular.z = state.angular_velocity

    def _set_state(self, request: Any, response: Any) -> None:
        state = self._find_state(request.entity)
        message = request.state
        # These flags exist from version 2 of the package. Before it, a request sets everything.
        should_set_pose = getattr(request, "set_pose", True)
        should_set_twist = getattr(request, "set_twist", True)
        acceleration = (
            *_read_vector(message.acceleration.linear),
            *_read_vector(message.acceleration.angular),
        )
        if message.header.frame_id not in ("", WORLD_FRAME):
            raise ResultError(
                Result.RESULT_FEATURE_UNSUPPORTED,
                f"frame_id is {message.header.frame_id!r:.60}; expected {WORLD_FRAME}, or an empty one",
            )
        if getattr(request, "set_acceleration", True) and any(acceleration):
            raise ResultError(
                Result.RESULT_FEATURE_UNSUPPORTED, "an acceleration cannot be set; leave it zero"
            )
        if should_set_pose:
            state = _replace_pose(state, message.pose)
        if should_set_twist:
            state = _replace_twist(state, message.twist)
        if should_set_pose or should_set_twist:
            self._entities.set_state(request.entity, state)
        else:
            response.result.error_message = "nothing was set, since set_pose and set_twist are false"
