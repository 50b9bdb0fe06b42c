"""Synchronous in-process publish and subscribe, with loaned buffers. Only one thread may use a bus.

While a tick computes its command, `publish` calls only the *inline* subscriptions, which lead to the action. The
others are deferred until the command has been sent. At any other time, `publish` calls every subscription.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from sonic_ros.errors import CommandRejectedError, InputError
from sonic_ros.pipeline.loans import Action, Loan
from sonic_ros.pipeline.topic import Topic
from sonic_ros.policy.model_spec import ModelSpec

LoanT = TypeVar("LoanT", bound=Loan)


class Client(Protocol):
    """The owner of publishers, subscriptions and hooks: a stage or a component."""

    @property
    def is_builtin(self) -> bool:
        """An exception from this client is a bug of this package, and propagates to the tick's caller."""

    def get_name(self) -> str:
        """Return the name that error messages use."""


@dataclass(eq=False)
class Subscription:
    """A callback on a topic.

    Attributes:
        is_always_deferred: Never call it before the command, even if its client leads to the action.
        is_optional: The topic need not have a publisher, and is never received from another process.
    """

    client: Client
    topic: "RoutedTopic"
    callback: Callable[[Any], None]
    is_always_deferred: bool = False
    is_optional: bool = False


class RoutedTopic(Topic):
    """A topic with its endpoints. `Bus.connect` sorts the subscriptions."""

    def __init__(self, name: str, loan: Loan) -> None:
        super().__init__(name, loan)
        self.publishers: list[LoanPublisher[Any]] = []
        self.subscriptions: list[Subscription] = []
        self.inline_subscriptions: list[Subscription] = []
        self.deferred_subscriptions: list[Subscription] = []


def _exclude_client(subscriptions: list[Subscription], client: Client) -> list[Subscription]:
    return [subscription for subscription in subscriptions if subscription.client is not client]


def _describe_error(client: Client, error: Exception) -> str:
    return f"{client.get_name()} raised {type(error).__name__}: {error}"


class LoanPublisher(Generic[LoanT]):
    """Publishes on one topic. Get it from `create_loan_publisher`."""

    def __init__(self, bus: "Bus", client: Client, topic: RoutedTopic) -> None:
        self.client = client
        self.topic = topic
        self._bus = bus
        self._loan: Any = topic.loan

    @property
    def has_subscriptions(self) -> bool:
        """The topic has a subscription on this bus."""
        return bool(self.topic.subscriptions)

    def borrow_loan(self, copy_from: LoanT | None = None) -> LoanT:
        """Return the topic's writable loan, with `tick` set to the current tick.

        Args:
            copy_from: A received message of the same type, all of whose fields are copied.
        """
        loan: LoanT = self._loan
        if copy_from is None:
            loan.tick = self._bus.tick
        else:
            self.topic.copy_into_loan(copy_from)
        return loan

    def publish(self, loan: LoanT) -> None:
        """Call the subscriptions with a read-only view of `loan`, which must come from `borrow_loan`."""
        topic = self.topic
        if loan is not self._loan:
            raise TypeError(f"publish on {topic.name} takes the object that its borrow_loan returns")
        bus = self._bus
        subscriptions = topic.subscriptions
        if bus.is_computing_command:
            subscriptions = topic.inline_subscriptions
            if topic.deferred_subscriptions:
                bus.deferred_topics.append(topic)
        view = topic.view
        for subscription in subscriptions:
            try:
                subscription.callback(view)
            except Exception as error:
                bus.handle_error(subscription.client, error)


class Bus:
    """The topics and hooks of the stages in one process.

    Args:
        model_spec: Determines the sizes of the loans.

    Attributes:
        tick: The index of the current tick.
        is_computing_command: Set by `run_tick` from the robot's state to the command.
        deferred_topics: Published while the command was computed, and not yet delivered to every subscription.
        warnings: By client name: why the client is disabled, or what it has reported.
        on_inline_error: Called with a description when a user's client raises before the command.
        on_client_disabled: Called with each client that `disable_client` has disabled.
        on_idle_request: Called, in any thread, when a client has work for its `on_idle` hook.
    """

    def __init__(self, model_spec: ModelSpec) -> None:
        self.tick = 0
        self.is_computing_command = False
        self.deferred_topics: deque[RoutedTopic] = deque()
        self.warnings: dict[str, str] = {}
        self.on_inline_error: Callable[[str], None] = lambda description: None
        self.on_client_disabled: Callable[[Client], None] = lambda client: None
        self.on_idle_request: Callable[[], None] = lambda: None
        self._model_spec = model_spec
        self._topics: dict[str, RoutedTopic] = {}
        self._hooks: dict[str, list[tuple[Client, Callable[[], None]]]] = {}
        self._action_distances: dict[Client, int] = {}
        self._builtin_error: Exception | None = None

    def _get_topic(self, loan_type: type[Loan], name: str) -> RoutedTopic:
        topic = self._topics.get(name)
        if topic is None or not (topic.publishers or topic.subscriptions):
            topic = RoutedTopic(name, loan_type.allocate(self._model_spec))
            self._topics[name] = topic
        if topic.loan_type is not loan_type:
            raise InputError(
                f"{name} carries {topic.loan_type.__name__}, not {loan_type.__name__}. Check the remappings."
            )
        return topic

    def create_publisher(self, client: Client, loan_type: type[LoanT], name: str) -> LoanPublisher[LoanT]:
        """Add a publisher on the resolved topic `name`.

        Raises:
            InputError: The topic has another type, or already has a publisher.
        """
        topic = self._get_topic(loan_type, name)
        if topic.publishers and not loan_type.allows_multiple_publishers:
            raise InputError(
                f"{client.get_name()} and {topic.publishers[0].client.get_name()} both publish {name}. To insert "
                "a component, remap the output of the one before it to the new component's input."
            )
        publisher: LoanPublisher[LoanT] = LoanPublisher(self, client, topic)
        topic.publishers.append(publisher)
        return publisher

    def create_subscription(
        self,
        client: Client,
        loan_type: type[LoanT],
        name: str,
        callback: Callable[[LoanT], None],
        *,
        after_command: bool = False,
        optional: bool = False,
    ) -> Subscription:
        """Add a subscription to the resolved topic `name`. `Subscription` documents the flags.

        Raises:
            InputError: The topic has another type.
        """
        topic = self._get_topic(loan_type, name)
        subscription = Subscription(client, topic, callback, after_command, optional)
        # The lists are replaced, never modified, since `publish` may be iterating over them.
        topic.subscriptions = [*topic.subscriptions, subscription]
        topic.deferred_subscriptions = [*topic.deferred_subscriptions, subscription]
        return subscription

    def add_hook(self, client: Client, hook_name: str, callback: Callable[[], None]) -> None:
        """Register `callback` for `call_hooks(hook_name)`."""
        self._hooks[hook_name] = [*self._hooks.get(hook_name, ()), (client, callback)]

    def list_publishers(self) -> list[LoanPublisher[Any]]:
        """Return every publisher."""
        return [publisher for topic in self._topics.values() for publisher in topic.publishers]

    def list_subscriptions(self) -> list[Subscription]:
        """Return every subscription."""
        return [subscription for topic in self._topics.values() for subscription in topic.subscriptions]

    def list_clients(self) -> set[Client]:
        """Return the owners of all publishers, subscriptions and hooks."""
        return {
            *(publisher.client for publisher in self.list_publishers()),
            *(subscription.client for subscription in self.list_subscriptions()),
            *(client for hooks in self._hooks.values() for client, _ in hooks),
        }

    def check_connections(self) -> None:
        """Raise `InputError` if a subscription has no publisher."""
        for subscription in self.list_unconnected_subscriptions():
            raise InputError(
                f"{subscription.client.get_name()} subscribes to {subscription.topic.name}, which nothing "
                "publishes. Check the remappings."
            )

    def list_unconnected_subscriptions(self) -> list[Subscription]:
        """Return the required subscriptions whose topic has no publisher on this bus."""
        return [
            subscription
            for subscription in self.list_subscriptions()
            if not (subscription.is_optional or subscription.topic.publishers)
        ]

    def _remove_callbacks(self, client: Client, *, keep_inline: bool) -> None:
        for hook_name, hooks in self._hooks.items():
            self._hooks[hook_name] = [hook for hook in hooks if hook[0] is not client]
        for topic in self._topics.values():
            if not keep_inline:
                topic.inline_subscriptions = _exclude_client(topic.inline_subscriptions, client)
            topic.deferred_subscriptions = _exclude_client(topic.deferred_subscriptions, client)
            topic.subscriptions = topic.inline_subscriptions + topic.deferred_subscriptions

    def remove_client(self, client: Client) -> None:
        """Remove the endpoints, the hooks and the warning of `client`. Call `connect` afterwards."""
        self._remove_callbacks(client, keep_inline=False)
        self.warnings.pop(client.get_name(), None)
        for topic in self._topics.values():
            topic.publishers = [publisher for publisher in topic.publishers if publisher.client is not client]

    def _measure_action_distances(self, sink: Client) -> dict[Client, int]:
        """Return the number of hops to `sink` from each client that leads to its action."""
        distances = {sink: 0}
        pending_clients = deque([sink])
        while pending_clients:
            client = pending_clients.popleft()
            for subscription in self.list_subscriptions():
                if subscription.client is not client or subscription.is_always_deferred:
                    continue
                if client is sink and subscription.topic.loan_type is not Action:
                    continue
                for publisher in subscription.topic.publishers:
                    if publisher.client not in distances:
                        distances[publisher.client] = distances[client] + 1
                        pending_clients.append(publisher.client)
        return distances

    def connect(self, sink: Client) -> None:
        """Determine the inline subscriptions. Call it whenever a client has been added or removed.

        On one topic, a client nearer to the action is called first. So a decoder has stored the observation
        before the encoder's token reaches it.

        Args:
            sink: The consumer of the final action: `lowcmd_writer`, or the link to another process.

        Raises:
            InputError: The `on_connect` hook of a user's client has raised.
        """
        distances = self._measure_action_distances(sink)
        self._action_distances = distances
        for topic in self._topics.values():
            topic.inline_subscriptions = []
            topic.deferred_subscriptions = []
            for subscription in topic.subscriptions:
                is_inline = subscription.client in distances or topic.loan_type.is_urgent
                if is_inline and not subscription.is_always_deferred:
                    topic.inline_subscriptions.append(subscription)
                else:
                    topic.deferred_subscriptions.append(subscription)
            topic.inline_subscriptions.sort(
                key=lambda subscription: distances.get(subscription.client, math.inf)
            )
            topic.subscriptions = topic.inline_subscriptions + topic.deferred_subscriptions
        for client, callback in self._hooks.get("on_connect", ()):
            try:
                callback()
            except Exception as error:
                if client.is_builtin:
                    raise
                raise InputError(
                    f"Cannot load {client.get_name()}. {_describe_error(client, error)}"
                ) from error

    def is_on_action_path(self, client: Client) -> bool:
        """Return whether an output of `client` leads to the action, as of the last `connect`."""
        return client in self._action_distances

    def run_deferred_callbacks(self) -> None:
        """Call the subscriptions that were deferred while the command was computed."""
        self.is_computing_command = False
        while self.deferred_topics:
            topic = self.deferred_topics.popleft()
            for subscription in topic.deferred_subscriptions:
                try:
                    subscription.callback(topic.view)
                except Exception as error:
                    self.handle_error(subscription.client, error)

    def call_hooks(self, hook_name: str) -> None:
        """Call the hooks with this name, in the order in which their clients were created."""
        for client, callback in self._hooks.get(hook_name, ()):
            try:
                callback()
            except Exception as error:
                self.handle_error(client, error)

    def handle_error(self, client: Client, error: Exception) -> None:
        """React to an exception from a callback of `client`.

        Before the command, the error is passed to `on_inline_error`. After it, the client loses only the
        callbacks that the action does not depend on, since damping would drop a robot that can still balance.
        A rejected state request is no defect of the client, and only sets its warning.
        """
        if client.is_builtin or error is self._builtin_error:
            self._builtin_error = error  # it may propagate through the `publish` call of a user's client
            raise error
        if isinstance(error, CommandRejectedError):
            self.warnings[client.get_name()] = _describe_error(client, error)
        elif self.is_computing_command and self.is_on_action_path(client):
            self.on_inline_error(_describe_error(client, error))
        else:
            self.disable_client(client, error)

    def disable_client(self, client: Client, error: Exception) -> None:
        """Remove the callbacks of `client` that the action does not depend on, and show `error` in its warning."""
        is_on_action_path = self.is_on_action_path(client)
        self._remove_callbacks(client, keep_inline=is_on_action_path)
        scope = "its callbacks after the command are" if is_on_action_path else "it is"
        self.warnings[client.get_name()] = f"{_describe_error(client, error)}; {scope} disabled"
        self.on_client_disabled(client)
