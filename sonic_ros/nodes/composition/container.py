"""Loads, connects and unloads the components of one process. Only the control loop's thread may use it."""

import dataclasses
import itertools
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rclpy.node import Node

from sonic_ros.errors import InputError
from sonic_ros.nodes.composition.component import (
    Component,
    ComponentOptions,
    ContainerContext,
    convert_parameters,
)
from sonic_ros.nodes.composition.dds_mirror import DdsMirror
from sonic_ros.nodes.composition.executor_thread import ExecutorThread
from sonic_ros.nodes.composition.remote_link import RemoteLink
from sonic_ros.nodes.composition.stage_component import StageComponent
from sonic_ros.pipeline import loans
from sonic_ros.pipeline.bus import Bus, Client
from sonic_ros.pipeline.composition import StageSpec, create_load_error, load_plugin
from sonic_ros.pipeline.resources import StageResources
from sonic_ros.pipeline.stage import LocalHost
from sonic_ros.text import escape_lines


@dataclass(frozen=True)
class LoadedComponent:
    """A component in a container.

    Attributes:
        unique_id: Its number in the container's services.
        component: The node.
        clients: Its bus clients: the component itself, and its stage.
        executor_thread: Runs its ordinary callbacks.
    """

    unique_id: int
    component: Component
    clients: frozenset[Client]
    executor_thread: ExecutorThread


class Container:
    """The components of one process, on one bus.

    Args:
        node: The container's own node.
        context: What the components share.
        resources: The model and the settings.
        stage_hosts: A plugin that subclasses the `stage_class` of one of these runs in that component.

    Attributes:
        bus: Carries the loans.
        mirror: Sends the loans to other processes.
        link: Receives loans from other processes. Set it before `connect`, if there is another container.
        sink: The consumer of the final action. Set it before `connect`, unless that is another process.
        loaded_components: By name, in load order. The dictionary is replaced, so other threads may read it.
    """

    def __init__(
        self,
        node: Node,
        context: ContainerContext,
        resources: StageResources,
        stage_hosts: Sequence[type[StageComponent[Any]]] = (),
    ) -> None:
        self.node = node
        self.context = context
        self.resources = resources
        self.bus = Bus(resources.model_spec)
        self.mirror = DdsMirror(self.bus)
        self.link: RemoteLink | None = None
        self.sink: Client = self.mirror
        self.loaded_components: dict[str, LoadedComponent] = {}
        self._stage_hosts = stage_hosts
        self._unique_ids = itertools.count(1)
        self._is_started = False
        self.bus.on_client_disabled = self._stop_executor

    def _stop_executor(self, client: Client) -> None:
        for loaded_component in self.loaded_components.values():
            if client in loaded_component.clients and not loaded_component.component.is_builtin:
                loaded_component.executor_thread.request_stop()

    # Loading

    def _build_options(
        self, spec: StageSpec, ros_arguments: Sequence[str], is_requested: bool
    ) -> ComponentOptions:
        rules = [f"{source}:={target}" for source, target in spec.remappings.items()]
        # The first matching rule applies, so the component's own precede those of the process.
        cli_args = ["--ros-args", *ros_arguments, *(word for rule in rules for word in ("-r", rule))]
        return ComponentOptions(
            bus=self.bus,
            resources=self.resources,
            local_host=LocalHost(spec.name, spec.remappings, spec.parameters),
            node_keywords={
                "context": self.node.context,
                "cli_args": [*cli_args, *self.context.runtime.node_arguments],
                "use_global_arguments": False,
                "parameter_overrides": convert_parameters(spec.parameters if is_requested else {}),
            },
            container=self.context,
        )

    def _create_component(self, plugin_class: Any, options: ComponentOptions) -> Component:
        if not issubclass(plugin_class, Component):
            options = dataclasses.replace(options, stage_class=plugin_class)
            hosts = (host for host in self._stage_hosts if issubclass(plugin_class, host.stage_class))
            plugin_class = next(hosts, StageComponent)
        if plugin_class.is_permanent and self._is_started:
            raise InputError("It can be loaded only at start-up, and is already running.")
        component: Component = plugin_class(options)
        if options.created_components != [component]:
            raise InputError("Its constructor must call super().__init__(name, options) once.")
        return component

    def _check_name(self, name: str) -> None:
        if name in self.loaded_components or name == self.node.get_name():
            raise InputError(f"The container already has a node named {name}. Give it another name.")

    def _validate_component(
        self, component: Component, spec: StageSpec, local_host: LocalHost, is_requested: bool
    ) -> None:
        self._check_name(component.get_name())
        for check_usage in (local_host.check_overrides, partial(component.check_remappings, spec.remappings)):
            try:
                check_usage()
            except InputError as error:
                if not is_requested:
                    raise
                # launch_ros adds the parameters and remappings of the whole launch to each request.
                self.context.call_queue.notice = f"{component.get_name()}: {error}"
                component.get_logger().warning(escape_lines(str(error)))
        if self.sink is self.mirror and self.link:
            for publisher in self.bus.list_publishers():
                if publisher.topic.loan_type is loans.StateRequest:
                    raise InputError(
                        "It publishes StateRequest, which works only in the container controller."
                    )

    def _destroy_component(self, component: Component, clients: Iterable[Client]) -> None:
        # A component that failed to load may have the name of one that has a warning.
        warnings = dict(self.bus.warnings)
        for client in clients:
            self.bus.remove_client(client)
        if component.get_name() in self.loaded_components:
            self.bus.warnings.update(warnings)
        self.mirror.remove_component(component)
        self.context.runtime.unregister_node(component)
        component.destroy_node()

    def load_component(
        self, spec: StageSpec, ros_arguments: Sequence[str] = (), *, is_requested: bool = False
    ) -> LoadedComponent:
        """Create a component, before `connect`. If that fails, nothing of it remains.

        Args:
            spec: With an empty name, the component's constructor chooses it.
            ros_arguments: Arguments of rcl for this component, without `--ros-args`.
            is_requested: `spec` is from a load request. Its parameters are then applied, whereas those of a
                components file are in the process's arguments, and an unused one is only a warning.

        Raises:
            InputError: The plugin cannot be imported, its constructor raises, or `spec` does not match it.
        """
        previous_clients = self.bus.list_clients()
        created_components: list[Component] = []
        is_builtin = False
        try:
            self._check_name(spec.name)
            options = self._build_options(spec, ros_arguments, is_requested)
            created_components = options.created_components
            plugin_class = load_plugin(spec.plugin)
            is_builtin = plugin_class.is_builtin
            component = self._create_component(plugin_class, options)
            self._validate_component(component, spec, options.local_host, is_requested)
            clients = frozenset({component, *self.bus.list_clients() - previous_clients})
            self.mirror.add_component(component, clients)
        except (Exception, SystemExit) as error:
            for created_component in created_components:
                self._destroy_component(created_component, self.bus.list_clients() - previous_clients)
            if is_builtin and not self._is_started and not isinstance(error, InputError):
                raise
            raise create_load_error(spec, error) from error
        on_error = None if component.is_builtin else partial(self._report_executor_error, component)
        loaded_component = LoadedComponent(
            next(self._unique_ids), component, clients, ExecutorThread(component, on_error)
        )
        self.loaded_components = {**self.loaded_components, component.get_name(): loaded_component}
        return loaded_component

    def _report_executor_error(self, component: Component, error: Exception) -> None:
        def disable_component() -> None:
            for loaded_component in self.loaded_components.values():
                if loaded_component.component is component:
                    for client in loaded_component.clients:
                        self.bus.disable_client(client, error)

        self.context.call_queue.call_soon(disable_component)

    def _close_component(self, loaded_component: LoadedComponent) -> None:
        loaded_component.executor_thread.close()
        try:
            loaded_component.component.close()
        except Exception:  # the component is removed in any case
            loaded_component.component.get_logger().error(escape_lines(traceback.format_exc()))

    def add_component(self, spec: StageSpec, ros_arguments: Sequence[str] = ()) -> LoadedComponent:
        """Load a requested component into the running container, which is unchanged if that raises."""
        self._disconnect()
        try:
            loaded_component = self.load_component(spec, ros_arguments, is_requested=True)
        except InputError:
            self.connect()
            raise
        try:
            self.connect()
        except InputError:  # from its `on_connect`
            self.remove_component(loaded_component)
            raise
        loaded_component.executor_thread.start()
        return loaded_component

    def remove_component(self, loaded_component: LoadedComponent) -> None:
        """Close and destroy a component of the running container."""
        self._disconnect()
        self._close_component(loaded_component)
        self.loaded_components = {
            name: entry for name, entry in self.loaded_components.items() if entry is not loaded_component
        }
        self._destroy_component(loaded_component.component, loaded_component.clients)
        self.connect()

    # Connecting

    def connect(self) -> None:
        """Connect the components with each other, and with other processes."""
        self.mirror.connect()
        if self.link:
            self.link.connect(
                {
                    subscription.topic: self.loaded_components[subscription.client.get_name()].component
                    for subscription in self.bus.list_unconnected_subscriptions()
                    if self.link.can_receive(subscription.topic)
                }
            )
        self.bus.connect(self.sink)

    def _disconnect(self) -> None:
        self.mirror.disconnect()
        if self.link:
            self.link.disconnect()

    def describe_incomplete_path(self) -> str:
        """Return why a control state cannot lead to an action now, or "" if it can."""
        bus = self.bus
        subscriptions = [entry for entry in bus.list_subscriptions() if bus.is_on_action_path(entry.client)]
        for subscription in subscriptions:
            topic = subscription.topic
            is_host_missing = self.link is not None and self.link.is_publisher_missing(topic.name)
            if not subscription.is_optional and (is_host_missing or not topic.publishers):
                if subscription.client in (self.mirror, self.link):
                    continue
                hint = (
                    "run `sonic host` with the same options"
                    if is_host_missing
                    else "load a component that does"
                )
                return f"nothing publishes {topic.name}, which {subscription.client.get_name()} needs; {hint}"
        if any(entry.topic.loan_type is loans.ControlState for entry in subscriptions):
            return ""
        return (
            f"no chain of components leads from {loans.CONTROL_STATE_TOPIC} to {loans.ACTION_TOPIC}; check the "
            "remappings, and that no subscription in the chain has after_command set"
        )

    def start_executors(self) -> None:
        """Start to run the components' ordinary callbacks."""
        self._is_started = True
        for loaded_component in self.loaded_components.values():
            loaded_component.executor_thread.start()

    def close(self) -> None:
        """Close every component, in reverse order."""
        for loaded_component in reversed(self.loaded_components.values()):
            self._close_component(loaded_component)
