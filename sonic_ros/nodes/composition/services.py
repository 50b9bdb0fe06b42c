"""The services of a component container, as `ros2 component` and launch_ros call them."""

import gc
from collections.abc import Callable
from typing import Any, TypeVar

from composition_interfaces.srv import ListNodes, LoadNode, UnloadNode
from rclpy.logging import LoggingSeverity
from rclpy.parameter import Parameter

from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.nodes.composition.component import Component
from sonic_ros.nodes.composition.container import Container, LoadedComponent
from sonic_ros.pipeline.composition import StageSpec
from sonic_ros.text import escape_text

T = TypeVar("T")
_MAX_ERROR_LENGTH = 2000  # characters
_ACCEPTED_EXTRA_ARGUMENT = "use_intra_process_comms"  # loans always stay in the process


def _get_full_name(component: Component) -> str:
    return f"{component.get_namespace().rstrip('/')}/{component.get_name()}"


def _parse_remap_rules(rules: list[str]) -> dict[str, str]:
    remappings: dict[str, str] = {}
    for rule in rules:
        source, _, target = rule.partition(":=")
        if not (source and target):
            raise InputError(f"The remap rule is {rule!r:.100}; expected FROM:=TO.")
        remappings.setdefault(source, target)
    return remappings


def _read_load_request(request: Any) -> StageSpec:
    for argument in request.extra_arguments:
        if argument.name != _ACCEPTED_EXTRA_ARGUMENT:
            raise InputError(f"The extra argument {argument.name!r:.60} is not supported. Remove it.")
    if request.log_level not in list(LoggingSeverity):
        raise InputError(f"log_level is {request.log_level}; expected 0, 10, 20, 30, 40 or 50.")
    values = {message.name: Parameter.from_parameter_msg(message).value for message in request.parameters}
    return StageSpec(
        name=request.node_name,
        plugin=request.plugin_name,
        # Numeric arrays arrive as `array.array`.
        parameters={
            name: getattr(value, "tolist", lambda value=value: value)() for name, value in values.items()
        },
        remappings=_parse_remap_rules(request.remap_rules),
    )


class ContainerServices:
    """Serves `~/_container/load_node`, `unload_node` and `list_nodes` on the container's node.

    Args:
        container: The container. Each change runs in its control loop, between two ticks.
        prepare_change: Called there first. It raises `CommandRejectedError` unless the loop may stall.
    """

    def __init__(self, container: Container, prepare_change: Callable[[], None]) -> None:
        self._container = container
        self._prepare_change = prepare_change
        node = container.node
        node.create_service(LoadNode, "~/_container/load_node", self._handle_load)
        node.create_service(UnloadNode, "~/_container/unload_node", self._handle_unload)
        node.create_service(ListNodes, "~/_container/list_nodes", self._handle_list)

    def _load_component(self, request: Any) -> LoadedComponent:
        spec = _read_load_request(request)
        namespace = request.node_namespace
        ros_arguments = ["-r", f"__ns:=/{namespace.strip('/')}"] if namespace else []
        self._prepare_change()
        loaded_component = self._container.add_component(spec, ros_arguments)
        gc.collect()
        gc.freeze()  # as after start-up, so that no tick collects the objects of an import
        if request.log_level:
            loaded_component.component.get_logger().set_level(LoggingSeverity(request.log_level))
        return loaded_component

    def _unload_component(self, unique_id: int) -> None:
        components_by_id = {entry.unique_id: entry for entry in self._container.loaded_components.values()}
        loaded_component = components_by_id.get(unique_id)
        if loaded_component is None:
            raise InputError(f"No component has the ID {unique_id}. `ros2 component list` shows the IDs.")
        if loaded_component.component.is_permanent:
            raise InputError(
                f"{loaded_component.component.get_name()} cannot be unloaded, since the controller needs it."
            )
        self._prepare_change()
        self._container.remove_component(loaded_component)

    def _call_in_control_loop(self, name: str, function: Callable[[], T], response: Any) -> T | None:
        try:
            result = self._container.context.call_queue.call_and_wait(name, function)
        except (InputError, CommandRejectedError) as error:
            response.error_message = escape_text(str(error)[:_MAX_ERROR_LENGTH])
            return None
        response.success = True
        return result

    def _handle_load(self, request: Any, response: Any) -> Any:
        name = f"load_node {request.plugin_name:.100}"
        loaded_component = self._call_in_control_loop(name, lambda: self._load_component(request), response)
        if loaded_component:
            response.full_node_name = _get_full_name(loaded_component.component)
            response.unique_id = loaded_component.unique_id
        return response

    def _handle_unload(self, request: Any, response: Any) -> Any:
        name = f"unload_node {request.unique_id}"
        self._call_in_control_loop(name, lambda: self._unload_component(request.unique_id), response)
        return response

    def _handle_list(self, _request: Any, response: Any) -> Any:
        loaded_components = self._container.loaded_components.values()
        response.full_node_names = [
            _get_full_name(loaded_component.component) for loaded_component in loaded_components
        ]
        response.unique_ids = [loaded_component.unique_id for loaded_component in loaded_components]
        return response
