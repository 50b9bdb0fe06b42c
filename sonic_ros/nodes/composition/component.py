"""The base class of a component: an rclpy node that also publishes and subscribes to loans."""

import re
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from rclpy.node import Node
from rclpy.parameter import Parameter

from sonic_ros.errors import InputError, format_suggestion
from sonic_ros.nodes.composition.isolated_context import use_isolated_context
from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.pipeline.bus import Bus, LoanPublisher, Subscription
from sonic_ros.pipeline.composition import WRITER_NAME
from sonic_ros.pipeline.resources import StageResources
from sonic_ros.pipeline.stage import BusClient, LocalHost, Stage, StageOptions

if TYPE_CHECKING:
    from sonic_ros.nodes.support.process import Runtime

_SCALAR_TYPES = (bool, int, float, str)
_REMAP_SCHEME_PATTERN = re.compile(r"^ros(topic|service)://")


@dataclass(frozen=True)
class ContainerContext:
    """What the components of one container share, besides the bus and the resources.

    Attributes:
        runtime: The process.
        call_queue: Runs other threads' calls in the control loop.
        has_other_container: Some components run in another process.
    """

    runtime: "Runtime"
    call_queue: CallQueue
    has_other_container: bool


@dataclass(frozen=True, kw_only=True)
class ComponentOptions:
    """The argument of a component's constructor, which passes it on to `Component.__init__`.

    Attributes:
        bus: Carries the loans.
        resources: The model and the settings.
        local_host: Holds the name, the parameters and the remappings that were specified for this component.
            With an empty name, the constructor's applies.
        node_keywords: For the constructor of rclpy's `Node`.
        container: None outside a container.
        stage_class: For a `StageComponent`, replaces its own `stage_class`.
        created_components: Receives the component, so that it can be destroyed if its constructor raises.
    """

    bus: Bus
    resources: StageResources
    local_host: LocalHost
    node_keywords: Mapping[str, Any]
    container: ContainerContext | None = None
    stage_class: type[Stage] | None = None
    created_components: list["Component"] = field(default_factory=list)


def convert_parameters(values: Mapping[str, Any]) -> list[Parameter]:
    """Return `values` as `parameter_overrides`. Raise `InputError` for a value that ROS cannot represent."""
    parameters = []
    for name, value in values.items():
        try:
            parameters.append(Parameter(name, value=value))
        except (TypeError, ValueError):
            raise InputError(
                f"{name} is {value!r:.60}; expected a boolean, a number, a string, or a list of one of these types."
            ) from None
    return parameters


class _ThreadCheckingPublisher(LoanPublisher[Any]):
    """Calls `check_thread` before each use."""

    def __init__(self, bus: Bus, publisher: LoanPublisher[Any], check_thread: Callable[[str], None]) -> None:
        super().__init__(bus, publisher.client, publisher.topic)
        self._check_thread = check_thread

    def borrow_loan(self, copy_from: Any = None) -> Any:
        self._check_thread("borrow_loan")
        return super().borrow_loan(copy_from)

    def publish(self, loan: Any) -> None:
        self._check_thread("publish")
        super().publish(loan)


class Component(Node, BusClient):
    """A node in a container. Create its topics and declare its parameters in the constructor.

    Loan callbacks and hooks run in the control loop. Ordinary subscriptions, timers and services run in a thread
    of this component, which must not use loans. Without a container, as in `sonic eval`, that thread does not exist.

    Args:
        name: The node's name, unless the components file or the load request gives another.
        options: Provided by whoever loads the component.

    Attributes:
        resources: The model and the settings.
        source_topic_names: For each resolved topic name, the name before remapping.
        is_permanent: The component is loaded only at start-up, and never unloaded.
    """

    is_permanent: ClassVar[bool] = False
    may_publish_lowcmd: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.is_permanent:  # the controller cannot continue with it disabled
            cls.is_builtin = True

    def __init__(self, name: str, options: ComponentOptions) -> None:
        self.resources = options.resources
        self.source_topic_names: dict[str, str] = {}
        self._component_options = options
        self._control_thread_id = threading.get_ident()
        self._used_topic_names: set[str] = set()
        Node.__init__(self, options.local_host.get_name() or name, **options.node_keywords)
        options.created_components.append(self)
        if options.container:
            options.container.runtime.register_node(self)
        self.attach_to_bus(options.bus)

    @classmethod
    def from_stage_options(cls, options: StageOptions) -> BusClient:
        """Create the component outside a container, in a ROS context that communicates with nothing."""
        local_host = options.host
        assert isinstance(local_host, LocalHost)
        create_component: Callable[..., Component] = cls  # a subclass takes only the options
        with use_isolated_context() as context:
            node_keywords = {
                "context": context,
                "use_global_arguments": False,
                "enable_rosout": False,
                "start_parameter_services": False,
                "parameter_overrides": convert_parameters(local_host.overrides),
            }
            component = create_component(
                ComponentOptions(
                    bus=options.bus,
                    resources=options.resources,
                    local_host=local_host,
                    node_keywords=node_keywords,
                )
            )
        component.check_remappings(local_host.remappings)
        return component

    def close(self) -> None:
        """Release threads and memory, when the component is unloaded or its process or controller ends."""
        if self._component_options.container is None:
            self.destroy_node()

    def get_container_context(self) -> ContainerContext:
        """Return what the components of the container share. Raise `InputError` outside a container."""
        container = self._component_options.container
        if container is None:
            raise InputError(f"{self.get_name()} runs only in a container.")
        return container

    # Loans

    def _check_thread(self, method_name: str) -> None:
        if self._component_options.container and threading.get_ident() != self._control_thread_id:
            raise RuntimeError(
                f"{method_name} was called outside the control loop. In a timer, a service or an ordinary "
                "subscription, store the value, and use it in a loan callback or in on_idle"
            )

    def create_loan_publisher(self, message_type: type, topic: str) -> LoanPublisher[Any]:
        """Return a publisher of a `sonic_ros.msg` stage message, or of a class of `pipeline.loans`."""
        self._check_thread("create_loan_publisher")
        publisher = super().create_loan_publisher(message_type, topic)
        return _ThreadCheckingPublisher(self._bus, publisher, self._check_thread)

    def create_loan_subscription(
        self,
        message_type: type,
        topic: str,
        callback: Callable[[Any], None],
        *,
        after_command: bool = False,
        optional: bool = False,
    ) -> Subscription:
        """Call `callback` in the control loop. `BusClient.create_loan_subscription` documents the arguments."""
        self._check_thread("create_loan_subscription")
        return super().create_loan_subscription(
            message_type, topic, callback, after_command=after_command, optional=optional
        )

    # Names

    def resolve_topic_name(self, topic: str, *, only_expand: bool = False) -> str:
        """Return `topic` after remapping, and record that this component uses it."""
        options = self._component_options
        resolved_name: str = Node.resolve_topic_name(self, topic, only_expand=only_expand)
        if only_expand:
            return resolved_name
        if options.container is None:
            resolved_name = options.local_host.resolve_topic_name(topic)
        self._used_topic_names.add(topic)
        self.source_topic_names.setdefault(resolved_name, topic)
        return resolved_name

    def check_remappings(self, sources: Iterable[str]) -> None:
        """Raise `InputError` if one of the remappings' `sources` is no topic or service of this component."""
        used_names = self._used_topic_names | {
            *(endpoint.topic for endpoint in (*self.publishers, *self.subscriptions)),
            *(endpoint.srv_name for endpoint in (*self.services, *self.clients)),
        }
        expanded_names = {self.resolve_topic_name(name, only_expand=True) for name in used_names}
        for source in sources:
            name = _REMAP_SCHEME_PATTERN.sub("", source)
            if name.startswith("__") or "/_action/" in name:  # rclpy does not list an action's names
                continue
            if self.resolve_topic_name(name, only_expand=True) not in expanded_names:
                raise InputError(
                    f"The remapping of {source} matches none of its topics and services. "
                    f"{format_suggestion(name, used_names)}"
                )

    def create_publisher(self, msg_type: Any, topic: str, *arguments: Any, **keywords: Any) -> Any:
        """Create an ordinary publisher. Raise `InputError` if its type is `LowCmd`."""
        if msg_type.__name__ == "LowCmd" and not self.may_publish_lowcmd:
            raise InputError(
                f"Only {WRITER_NAME} may publish LowCmd, since it runs the guards. Publish a loan of Action."
            )
        return Node.create_publisher(self, msg_type, topic, *arguments, **keywords)

    # Parameters

    def _check_override(self, name: str, default: Any) -> None:
        """Apply the type rules of a stage's parameters, which accept an integer for a float."""
        override = self._parameter_overrides.get(name)  # rclpy has no accessor for these
        if override is not None and type(default) in _SCALAR_TYPES:
            value = LocalHost("", {}, {name: override.value}).declare_parameter(name, default).value
            self._parameter_overrides[name] = Parameter(name, value=value)

    def declare_parameters(self, namespace: str, parameters: list[Any], ignore_override: bool = False) -> Any:
        """Declare parameters as rclpy does. Raise `InputError` if an override has the wrong type."""
        for declaration in parameters:
            relative_name, default, descriptor = (*declaration, None, None)[:3]
            name = f"{namespace}.{relative_name}" if namespace else str(relative_name)
            self._component_options.local_host.declare_parameter(name, None)
            if not (ignore_override or getattr(descriptor, "dynamic_typing", False)):
                self._check_override(name, default)
        return Node.declare_parameters(self, namespace, parameters, ignore_override)
