"""Tracks the live parameters of the sonic_ros nodes, for the flight recorder."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from rcl_interfaces.msg import Parameter, ParameterEvent
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.node import Node
from rclpy.qos import QoSProfile

from sonic_ros.launching.settings import GraphSettings
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.parameters.fields import iter_parameters
from sonic_ros.recording.log import PARAMETER_VALUE_FIELDS

_CONTROLLER_NODES = ("observation_builder", "lowcmd_writer")
_EVENT_QOS = QoSProfile(depth=1000)  # each node announces all its parameters when it starts


class ParameterTracker:
    """Reports each change of a live parameter once."""

    def __init__(self, node: Node, settings: GraphSettings) -> None:
        self._node = node
        self._values = {
            parameter.name: parameter.value for parameter in iter_parameters(settings) if parameter.is_live
        }
        self._event_subscription = PolledSubscription(node, ParameterEvent, "/parameter_events", _EVENT_QOS)
        namespace = node.get_namespace().rstrip("/")
        self._node_names = {f"{namespace}/{name}" for name in (*_CONTROLLER_NODES, node.get_name())}
        # Events are volatile, so a change made before discovery is found only by querying the values.
        self._unqueried_clients = {
            f"{namespace}/{name}": (
                node.create_client(ListParameters, f"{name}/list_parameters"),
                node.create_client(GetParameters, f"{name}/get_parameters"),
            )
            for name in _CONTROLLER_NODES
        }
        self._query_results: list[Any] = []
        self._announced_names: set[str] = set()  # an event is never older than a query result

    def _send_queries(self) -> None:
        for node_name, (list_client, get_client) in list(self._unqueried_clients.items()):
            if list_client.service_is_ready() and get_client.service_is_ready():
                del self._unqueried_clients[node_name]
                future = list_client.call_async(ListParameters.Request())
                future.add_done_callback(partial(self._request_values, node_name, get_client))

    def _request_values(self, node_name: str, client: Any, list_future: Any) -> None:
        names = [name for name in list_future.result().result.names if name in self._values]
        future = client.call_async(GetParameters.Request(names=names))
        future.add_done_callback(partial(self._store_values, node_name, names))

    def _store_values(self, node_name: str, names: list[str], future: Any) -> None:
        event = ParameterEvent(node=node_name, stamp=self._node.get_clock().now().to_msg())
        event.changed_parameters = [
            Parameter(name=name, value=value)
            for name, value in zip(names, future.result().values, strict=False)
            if name not in self._announced_names
        ]
        self._query_results.append(event)

    def take_changes(self) -> Iterator[tuple[str, Any, Any]]:
        """Yield the name, the new value and a `ParameterEvent` for each change since the last call."""
        self._send_queries()
        events = [*self._query_results, *self._event_subscription.take_messages()]
        self._query_results = []
        for event in events:
            if event.node not in self._node_names:
                continue
            for parameter in event.changed_parameters:
                name = parameter.name
                value_field = PARAMETER_VALUE_FIELDS.get(parameter.value.type)
                if (
                    name in self._values
                    and value_field
                    and getattr(parameter.value, value_field) != self._values[name]
                ):
                    self._announced_names.add(name)
                    self._values[name] = getattr(parameter.value, value_field)
                    change_event = ParameterEvent(
                        stamp=event.stamp, node=event.node, changed_parameters=[parameter]
                    )
                    yield name, self._values[name], change_event
