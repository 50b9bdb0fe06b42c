"""Shows the loan topics in the ROS graph, and sends their messages to subscribers in other processes."""

from collections.abc import Collection
from functools import partial
from typing import Any

from rclpy.duration import Duration
from rclpy.node import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.qos import QoSProfile, ReliabilityPolicy

from sonic_ros.nodes.composition.component import Component
from sonic_ros.nodes.composition.loan_messages import TICK_LOAN_TYPES, copy_loan_to_message, get_message_type
from sonic_ros.nodes.support.polled_subscription import DisabledCallbackGroup
from sonic_ros.nodes.support.qos import PUBLISHER_QOS
from sonic_ros.pipeline.bus import Bus, Client, RoutedTopic

# DDS matches a subscription only with publishers that promise its deadline. With 1 ns it appears in the graph,
# but receives nothing, and does not count as a listener.
GRAPH_ONLY_QOS = QoSProfile(
    depth=1, reliability=ReliabilityPolicy.BEST_EFFORT, deadline=Duration(nanoseconds=1)
)


class _MirroredTopic:
    """The DDS publisher of one loan publisher."""

    def __init__(self, component: Component, topic: RoutedTopic, message_type: Any) -> None:
        self.topic = topic
        self.message = message_type()
        # The default callbacks would warn about the graph-only subscriptions.
        self.publisher = component.create_publisher(
            message_type,
            component.source_topic_names[topic.name],
            PUBLISHER_QOS,
            event_callbacks=PublisherEventCallbacks(use_default_callbacks=False),
        )


class DdsMirror:
    """A bus client that serialises a loan only while another process subscribes to its topic.

    Messages are sent after the command, unless the action depends on another process: `flush_topics` then sends
    them earlier.
    """

    is_builtin = True

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._topics_by_component: dict[Component, list[_MirroredTopic]] = {}
        self._pending_topics: dict[_MirroredTopic, None] = {}  # an ordered set

    def get_name(self) -> str:
        """Return the name that error messages use."""
        return "the link to the other container"

    def add_component(self, component: Component, clients: Collection[Client]) -> None:
        """Create, on the node `component`, a DDS endpoint for each loan endpoint of its bus `clients`."""
        self._topics_by_component[component] = [
            _MirroredTopic(component, publisher.topic, get_message_type(publisher.topic.loan_type))
            for publisher in self._bus.list_publishers()
            if publisher.client in clients and get_message_type(publisher.topic.loan_type)
        ]
        subscribed_topics = {
            subscription.topic
            for subscription in self._bus.list_subscriptions()
            # A built-in's optional subscriptions only observe, and are no edges of the pipeline.
            if subscription.client in clients and not (subscription.is_optional and component.is_builtin)
        }
        for topic in subscribed_topics:
            message_type = get_message_type(topic.loan_type)
            if message_type:
                component.create_subscription(
                    message_type,
                    component.source_topic_names[topic.name],
                    lambda _: None,
                    GRAPH_ONLY_QOS,
                    callback_group=DisabledCallbackGroup(),
                    event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
                )

    def remove_component(self, component: Component) -> None:
        """Discard the endpoints of `component`, which its node destroys."""
        self._topics_by_component.pop(component, None)

    def connect(self) -> None:
        """Subscribe to every mirrored topic. Of several publishers on one topic, the first sends for all."""
        subscribed_names = set()
        for mirrored_topics in self._topics_by_component.values():
            for mirrored_topic in mirrored_topics:
                topic = mirrored_topic.topic
                if topic.name not in subscribed_names:
                    subscribed_names.add(topic.name)
                    self._bus.create_subscription(
                        self,
                        topic.loan_type,
                        topic.name,
                        partial(self._handle_loan, mirrored_topic),
                        after_command=topic.loan_type not in TICK_LOAN_TYPES,
                    )
        self._bus.add_hook(self, "on_command_sent", self.flush_topics)

    def disconnect(self) -> None:
        """Undo `connect`."""
        self._pending_topics.clear()
        self._bus.remove_client(self)

    def _handle_loan(self, mirrored_topic: _MirroredTopic, _view: object) -> None:
        if self._bus.is_computing_command:
            self._pending_topics[mirrored_topic] = None
        else:
            self._send_message(mirrored_topic)

    def _send_message(self, mirrored_topic: _MirroredTopic) -> None:
        if not mirrored_topic.publisher.get_subscription_count():
            return
        topic = mirrored_topic.topic
        try:
            copy_loan_to_message(topic.view, mirrored_topic.message)
            mirrored_topic.publisher.publish(mirrored_topic.message)
        except Exception as error:  # a listener must not be able to end the control loop
            self._bus.warnings[topic.name] = f"{topic.name} cannot be serialised: {error}"
        else:
            self._bus.warnings.pop(topic.name, None)

    def flush_topics(self) -> None:
        """Send the loans that were published inline, starting with the one nearest to the action."""
        while self._pending_topics:
            self._send_message(self._pending_topics.popitem()[0])

    def resend_topic(self, topic: RoutedTopic) -> None:
        """Send the latest loan of `topic` again."""
        for mirrored_topics in self._topics_by_component.values():
            for mirrored_topic in mirrored_topics:
                if mirrored_topic.topic is topic:
                    self._send_message(mirrored_topic)
