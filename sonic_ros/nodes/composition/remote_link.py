"""Receives, from another process, the loan topics that have subscriptions but no publisher in this container."""

import abc
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from rclpy.node import Node

from sonic_ros.errors import InputError
from sonic_ros.nodes.composition.component import Component
from sonic_ros.nodes.composition.dds_mirror import DdsMirror
from sonic_ros.nodes.composition.loan_messages import TICK_LOAN_TYPES, copy_message_to_loan, get_message_type
from sonic_ros.nodes.gateway.client import STAGE_GATEWAY, BoundedSubscription, close_gateway, get_gateway
from sonic_ros.nodes.gateway.protocol import TopicSpec
from sonic_ros.nodes.support.polled_subscription import (
    DisabledCallbackGroup,
    PolledSubscription,
    SubscriptionWaitSet,
)
from sonic_ros.nodes.support.qos import make_best_effort_qos
from sonic_ros.pipeline import loans
from sonic_ros.pipeline.bus import Bus, LoanPublisher, RoutedTopic
from sonic_ros.planning.plan_scheduler import RESEND_TICK_COUNT
from sonic_ros.robot.joints import CONTROL_PERIOD

_MAX_STAGE_BYTES = 256 * 1024  # a plan of 1800 frames
# Best effort, since DDS takes seconds to repair a reliable message. Plans are requested again instead.
_SUBSCRIPTION_QOS = make_best_effort_qos(4)
_RESEND_PERIOD = RESEND_TICK_COUNT * CONTROL_PERIOD  # s


class RemoteLink(abc.ABC):
    """A bus client that publishes another process's messages as loans.

    Args:
        node: The container's node.
        bus: The container's bus.
        mirror: Sends this container's loans. It is the publisher of the received tick payloads, so the bus
            considers everything that it sends as leading to them.
    """

    is_builtin = True

    def __init__(self, node: Node, bus: Bus, mirror: DdsMirror) -> None:
        self._node = node
        self._bus = bus
        self._mirror = mirror
        self._publishers: dict[str, LoanPublisher[Any]] = {}  # by resolved topic name
        self._subscriptions: dict[str, Any] = {}

    def get_name(self) -> str:
        """Return the name that error messages use."""
        return self._mirror.get_name()

    @abc.abstractmethod
    def can_receive(self, topic: RoutedTopic) -> bool:
        """Return whether the loans of `topic` may come from another process."""

    @abc.abstractmethod
    def _open_subscriptions(self, subscribers: Mapping[RoutedTopic, Component]) -> None:
        """Make `_subscriptions` hold a DDS subscription for exactly these topics."""

    def connect(self, subscribers: Mapping[RoutedTopic, Component]) -> None:
        """Receive each topic of `subscribers`, under the name that its component resolves."""
        for topic in subscribers:
            client = self._mirror if topic.loan_type in TICK_LOAN_TYPES else self
            self._publishers[topic.name] = self._bus.create_publisher(client, topic.loan_type, topic.name)
        self._open_subscriptions(subscribers)

    def disconnect(self) -> None:
        """Undo `connect`. The mirror removes its own publishers."""
        self._publishers = {}
        self._bus.remove_client(self)

    def is_publisher_missing(self, topic_name: str) -> bool:
        """Return whether the topic is received from another process, and no process publishes it."""
        return topic_name in self._publishers and not self._node.count_publishers(topic_name)

    def _take_messages(self) -> Iterator[tuple[LoanPublisher[Any], Any]]:
        for topic_name, publisher in self._publishers.items():
            for message in self._subscriptions[topic_name].take_messages():
                yield publisher, message

    def _publish_message(self, publisher: LoanPublisher[Any], message: Any) -> None:
        topic_name = publisher.topic.name
        loan = publisher.borrow_loan()
        try:
            copy_message_to_loan(message, loan)
        except InputError as error:
            self._bus.warnings[topic_name] = f"a message on {topic_name} was dropped: {error}"
            return
        self._bus.warnings.pop(topic_name, None)
        publisher.publish(loan)


class ControllerLink(RemoteLink):
    """The controller's side. It receives through a gateway, which limits the size of each message.

    Attributes:
        get_remaining_time: Returns the seconds for which a response can still be used on this tick.
    """

    def __init__(self, node: Node, bus: Bus, mirror: DdsMirror, *, lockstep: bool) -> None:
        super().__init__(node, bus, mirror)
        self.get_remaining_time: Callable[[], float] = lambda: 0.0
        self._is_lockstep = lockstep
        self._requested_plan_tick: int | None = None
        self._received_plan_tick: int | None = None

    def can_receive(self, topic: RoutedTopic) -> bool:
        """Return whether `topic` carries a network's input or output. States and requests stay in the process."""
        return topic.loan_type in (loans.Observation, loans.Token, loans.Action, loans.Plan)

    def _open_subscriptions(self, subscribers: Mapping[RoutedTopic, Component]) -> None:
        if self._subscriptions.keys() == self._publishers.keys():
            return
        close_gateway(self._node, STAGE_GATEWAY)
        self._subscriptions = {}
        for topic, component in subscribers.items():
            source_name = component.source_topic_names[topic.name]
            message_types = (get_message_type(topic.loan_type),)
            spec = TopicSpec(source_name, message_types, _MAX_STAGE_BYTES, _SUBSCRIPTION_QOS.depth)
            self._subscriptions[topic.name] = BoundedSubscription(component, spec, STAGE_GATEWAY)
        if subscribers:
            get_gateway(self._node, STAGE_GATEWAY).wait_until_subscribed()

    def connect(self, subscribers: Mapping[RoutedTopic, Component]) -> None:
        """Receive each topic of `subscribers`, between ticks and while an action or a plan is awaited."""
        super().connect(subscribers)
        if subscribers:
            self._bus.add_hook(self, "on_idle", lambda: self._receive_messages(0.0))
        if self._is_lockstep and any(topic.loan_type is loans.Plan for topic in subscribers):
            for topic in {publisher.topic for publisher in self._bus.list_publishers()}:
                if topic.loan_type is loans.PlanRequest:
                    self._bus.create_subscription(
                        self,
                        loans.PlanRequest,
                        topic.name,
                        partial(self._wait_for_plan, topic),
                        after_command=True,
                    )

    def _receive_messages(self, timeout: float) -> None:
        subscriptions = self._subscriptions.values()
        gateway = get_gateway(self._node, STAGE_GATEWAY)
        if not gateway.wait_until(lambda: any(entry.has_samples for entry in subscriptions), timeout):
            return
        for publisher, message in self._take_messages():
            if publisher.topic.loan_type is loans.Plan:
                self._received_plan_tick = message.tick
            elif message.tick != self._bus.tick:  # late or early
                continue
            self._publish_message(publisher, message)

    def wait_for_action(self, needs_action: Callable[[], bool]) -> None:
        """If the action depends on another process, exchange loans until it arrives or the tick's time is up."""
        if not self._bus.is_on_action_path(self._mirror):
            return
        while needs_action():
            self._mirror.flush_topics()
            remaining_time = self.get_remaining_time()
            if remaining_time <= 0:
                return
            self._receive_messages(remaining_time)

    def _wait_for_plan(self, request_topic: RoutedTopic, request: loans.PlanRequest) -> None:
        """Repeat a new request until its plan arrives, since in lockstep the simulation waits for the planner."""
        tick = request.tick
        if tick == self._requested_plan_tick:
            return
        self._requested_plan_tick = tick
        resend_time = time.monotonic() + _RESEND_PERIOD
        while self._received_plan_tick != tick and self.get_remaining_time() > 0:
            if time.monotonic() >= resend_time:
                self._mirror.resend_topic(request_topic)
                resend_time = time.monotonic() + _RESEND_PERIOD
            self._receive_messages(min(self.get_remaining_time(), resend_time - time.monotonic()))


class HostLink(RemoteLink):
    """The side of `sonic host`. Each received tick payload takes the role of a tick's control state.

    Args:
        model_fingerprint: An observation with another `model` is dropped.
    """

    def __init__(self, node: Node, bus: Bus, mirror: DdsMirror, *, model_fingerprint: int) -> None:
        super().__init__(node, bus, mirror)
        self._model_fingerprint = model_fingerprint
        self._guard_condition = node.create_guard_condition(lambda: None, DisabledCallbackGroup())
        self._wait_set = SubscriptionWaitSet(guard_condition=self._guard_condition)
        bus.on_idle_request = self._guard_condition.trigger

    def can_receive(self, topic: RoutedTopic) -> bool:
        """Return whether `topic` has a message type."""
        return get_message_type(topic.loan_type) is not None

    def _open_subscriptions(self, subscribers: Mapping[RoutedTopic, Component]) -> None:
        self._subscriptions = {
            topic.name: PolledSubscription(
                component,
                get_message_type(topic.loan_type),
                component.source_topic_names[topic.name],
                _SUBSCRIPTION_QOS,
            )
            for topic, component in subscribers.items()
        }
        self._wait_set = SubscriptionWaitSet(
            *self._subscriptions.values(), guard_condition=self._guard_condition
        )

    def disconnect(self) -> None:
        """Undo `connect`, and close the subscriptions, whose nodes may be unloaded next."""
        super().disconnect()
        for subscription in self._subscriptions.values():
            subscription.close()
        self._open_subscriptions({})

    def _process_tick_payload(self, publisher: LoanPublisher[Any], message: Any) -> None:
        bus = self._bus
        if getattr(message, "model", self._model_fingerprint) != self._model_fingerprint:
            description = "The controller has other model files than this host. Give both the same model."
            bus.warnings[publisher.topic.name] = description
            return
        bus.tick = message.tick
        bus.is_computing_command = True
        try:
            self._publish_message(publisher, message)
            self._mirror.flush_topics()
        finally:
            bus.is_computing_command = False
        bus.run_deferred_callbacks()

    def receive_messages(self, timeout: float) -> None:
        """Deliver the queued messages, after waiting at most `timeout` s for one or for `request_idle`."""
        self._wait_set.wait_for_message(timeout)
        has_ticked = False
        for publisher, message in self._take_messages():
            if publisher.topic.loan_type in TICK_LOAN_TYPES:
                self._process_tick_payload(publisher, message)
                has_ticked = True
            else:
                self._publish_message(publisher, message)
        if has_ticked:
            self._bus.call_hooks("on_command_sent")
            self._bus.call_hooks("on_tick_end")
