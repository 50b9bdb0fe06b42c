"""The base class of a pipeline stage, which uses no ROS and communicates only through the bus."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from sonic_ros.errors import InputError, format_suggestion
from sonic_ros.pipeline.bus import Bus, LoanPublisher, Subscription
from sonic_ros.pipeline.loans import get_loan_type
from sonic_ros.pipeline.resources import StageResources

_HOOK_NAMES = ("on_connect", "on_idle", "on_command_sent", "on_tick_end")


class StageHost(Protocol):
    """Provides a stage's name, remappings and parameters. An rclpy node implements it."""

    def get_name(self) -> str:
        """Return the stage's name."""

    def resolve_topic_name(self, topic: str) -> str:
        """Return `topic` after remapping."""

    def declare_parameter(self, name: str, value: Any) -> Any:
        """Declare a parameter with the default `value`, and return an object whose `value` is its value."""

    def get_parameter(self, name: str) -> Any:
        """Return an object whose `value` is the parameter's current value."""


class _Parameter(NamedTuple):
    name: str
    value: Any


class LocalHost:
    """The `StageHost` of a stage that runs without ROS.

    Attributes:
        remappings: From the topic names that the stage uses to the actual ones.
        overrides: Parameter values that replace the stage's defaults.
    """

    def __init__(self, name: str, remappings: Mapping[str, str], overrides: Mapping[str, Any]) -> None:
        self.remappings = {source.lstrip("/"): target.lstrip("/") for source, target in remappings.items()}
        self.overrides = overrides
        self._name = name
        self._used_topics: set[str] = set()
        self._parameters: dict[str, _Parameter] = {}

    def get_name(self) -> str:
        """Return the stage's name."""
        return self._name

    def resolve_topic_name(self, topic: str) -> str:
        """Return `topic` after remapping. There are no namespaces."""
        relative_name = topic.lstrip("/")
        self._used_topics.add(relative_name)
        return self.remappings.get(relative_name, relative_name)

    def declare_parameter(self, name: str, value: Any) -> _Parameter:
        """Declare a parameter. Raise `InputError` if its override has another type than the default."""
        override = self.overrides.get(name, value)
        if type(value) is float and type(override) is int:
            override = float(override)
        if value is not None and type(override) is not type(value):
            raise InputError(f"{name} is {override!r:.60}, but must be of type {type(value).__name__}.")
        self._parameters[name] = _Parameter(name, override)
        return self._parameters[name]

    def get_parameter(self, name: str) -> _Parameter:
        """Return a declared parameter."""
        return self._parameters[name]

    def check_remappings(self) -> None:
        """Raise `InputError` if a remapping names a topic that was never resolved."""
        for topic in self.remappings.keys() - self._used_topics:
            raise InputError(f"It has no topic {topic} to remap; its topics are {sorted(self._used_topics)}.")

    def check_overrides(self) -> None:
        """Raise `InputError` if an override names no declared parameter."""
        for name in self.overrides:
            if name not in self._parameters:
                hint = format_suggestion(name, self._parameters) if self._parameters else "It has none."
                raise InputError(f"There is no parameter {name}. {hint}")


@dataclass(frozen=True, kw_only=True)
class StageOptions:
    """The argument of a stage's constructor."""

    bus: Bus
    resources: StageResources
    host: StageHost


class BusClient:
    """The methods and hooks that stages and components share. Override only the hooks that you need."""

    is_builtin: ClassVar[bool] = False
    get_name: Callable[[], str]
    resolve_topic_name: Callable[[str], str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "is_builtin" not in vars(cls) and not cls.__module__.startswith("sonic_ros."):
            cls.is_builtin = False  # a user's subclass of a built-in stage

    def attach_to_bus(self, bus: Bus) -> None:
        """Register the overridden hooks. The constructors of `Stage` and `Component` call it."""
        self._bus = bus
        for hook_name in _HOOK_NAMES:
            if getattr(type(self), hook_name) is not getattr(BusClient, hook_name):
                bus.add_hook(self, hook_name, getattr(self, hook_name))

    def create_loan_publisher(self, message_type: type, topic: str) -> LoanPublisher[Any]:
        """Return a publisher of a `sonic_ros.msg` stage message, or of a class of `pipeline.loans`."""
        return self._bus.create_publisher(self, get_loan_type(message_type), self.resolve_topic_name(topic))

    def create_loan_subscription(
        self,
        message_type: type,
        topic: str,
        callback: Callable[[Any], None],
        *,
        after_command: bool = False,
        optional: bool = False,
    ) -> Subscription:
        """Call `callback` in the control loop with a read-only view, which the next message overwrites.

        Args:
            message_type: As in `create_loan_publisher`.
            topic: The name before remapping.
            callback: Runs before the command if this client's output leads to the action, and otherwise after it.
            after_command: Run `callback` after the command in either case.
            optional: Accept a topic without a publisher in this process, and do not receive it from another.
        """
        return self._bus.create_subscription(
            self,
            get_loan_type(message_type),
            self.resolve_topic_name(topic),
            callback,
            after_command=after_command,
            optional=optional,
        )

    def set_warning(self, description: str) -> None:
        """Show `description` among the warnings of `sonic/status`. An empty string removes it."""
        if description:
            self._bus.warnings[self.get_name()] = f"{self.get_name()}: {description}"
        else:
            self._bus.warnings.pop(self.get_name(), None)

    def request_idle(self) -> None:
        """Have a host call `on_idle` now instead of after its next message. Any thread may call this."""
        self._bus.on_idle_request()

    def on_connect(self) -> None:
        """Hook: all stages have been created, or one has been added or removed."""

    def on_idle(self) -> None:
        """Hook: a container is between two ticks, or waits for a robot state. `Controller` never calls it."""

    def on_command_sent(self) -> None:
        """Hook: this tick's command has been sent, and its deferred callbacks have run."""

    def on_tick_end(self) -> None:
        """Hook: the guards have evaluated this tick."""

    def close(self) -> None:
        """Release threads and memory, when the stage is unloaded or its controller is closed."""


class Stage(BusClient):
    """A step of the tick that runs in a container, in `Controller.step` and in `sonic eval` alike.

    Args:
        options: Provided by whoever loads the stage.

    Attributes:
        resources: The model and the settings.
    """

    def __init__(self, options: StageOptions) -> None:
        self.resources = options.resources
        self.get_name = options.host.get_name
        self.resolve_topic_name = options.host.resolve_topic_name
        self._host = options.host
        self.attach_to_bus(options.bus)

    @classmethod
    def from_stage_options(cls, options: StageOptions) -> BusClient:
        """Create the stage outside a container. `Component` has the same method."""
        return cls(options)

    def declare_parameter(self, name: str, value: Any) -> Any:
        """Declare a parameter with the default `value`, and return an object whose `value` is its value."""
        return self._host.declare_parameter(name, value)

    def get_parameter(self, name: str) -> Any:
        """Return an object whose `value` is the parameter's current value, which ROS can change."""
        return self._host.get_parameter(name)
