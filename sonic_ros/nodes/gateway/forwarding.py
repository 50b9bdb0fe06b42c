"""In the gateway: the subscriptions to one topic, and the conversion of its messages to samples."""

import pickle
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message

from sonic_ros.errors import InputError
from sonic_ros.nodes.gateway.protocol import Sample, TopicSpec, select_newest_samples
from sonic_ros.nodes.gateway.rcl_take import take_serialized
from sonic_ros.nodes.support.messages import get_type_name
from sonic_ros.nodes.support.polled_subscription import PolledSubscription

_MIN_QUEUE_DEPTH = 32  # all publishers share the DDS queue


class ForwardedTopic:
    """Subscribes with the types that the topic's publishers have.

    A permanent subscription for each type would make `ros2 topic echo` refuse the topic. Fast DDS allows one
    type for a topic in each participant, so a second simultaneous type gets a second node from `get_node`.
    """

    def __init__(self, spec: TopicSpec, get_node: Callable[[int], Node]) -> None:
        self.spec = spec
        self.subscriptions: dict[int, PolledSubscription] = {}  # by the index of their node
        self._get_node = get_node
        self._types_by_name = {
            get_type_name(message_type): message_type for message_type in spec.message_types
        }
        self._qos = QoSProfile(
            depth=1 if spec.sampled else max(spec.depth, _MIN_QUEUE_DEPTH),
            reliability=ReliabilityPolicy.RELIABLE if spec.reliable else ReliabilityPolicy.BEST_EFFORT,
        )
        self._create_subscription(spec.message_types[0])

    def _create_subscription(self, message_type: Any) -> None:
        node_index = min(set(range(len(self._types_by_name))) - set(self.subscriptions))
        self.subscriptions[node_index] = PolledSubscription(
            self._get_node(node_index), message_type, self.spec.topic, self._qos, raw=True
        )

    def match_publishers(self) -> Sample | None:
        """Follow the publishers' types. Returns an error while a publisher has a type that is not accepted."""
        publishers = self._get_node(0).get_publishers_info_by_topic(self.spec.topic)
        type_names = {publisher.topic_type for publisher in publishers}
        required_types = {self._types_by_name[name] for name in type_names if name in self._types_by_name}
        required_types = required_types or {self.spec.message_types[0]}
        for node_index, polled_subscription in list(self.subscriptions.items()):
            if polled_subscription.message_type not in required_types:
                self.subscriptions.pop(node_index).close()
        for message_type in required_types - {
            polled_subscription.message_type for polled_subscription in self.subscriptions.values()
        }:
            self._create_subscription(message_type)
        unsupported_names = type_names - set(self._types_by_name)
        if not unsupported_names:
            return None
        error = f"a publisher has the type {min(unsupported_names)!r:.100}; publish {' or '.join(self._types_by_name)}"
        return Sample(b"", 0, b"", error)

    def _convert_sample(self, sample: Sample, message_type: Any) -> Sample:
        spec = self.spec
        class_name = message_type.__name__
        try:
            if sample.size > spec.max_bytes:
                raise InputError(
                    f"a {class_name} of {sample.size} bytes was dropped; the limit is {spec.max_bytes}"
                )
            try:
                message = sample.payload if spec.raw else deserialize_message(sample.payload, message_type)
            except (RuntimeError, ValueError, MemoryError):
                raise InputError(
                    f"a malformed {class_name} was dropped; build its publisher against the message "
                    "definition that sonic_ros uses"
                ) from None
            value = spec.parse(message) if spec.parse else message
        except InputError as error:
            return Sample(sample.sender, 0, b"", str(error))
        return sample._replace(payload=pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def take_samples(self) -> list[Sample]:
        """Take the queued messages: at most the queue's depth for each type."""
        samples = []
        for polled_subscription in self.subscriptions.values():
            received_samples = []
            for _ in range(self._qos.depth):
                serialized_sample = take_serialized(polled_subscription.subscription, self.spec.max_bytes)
                if serialized_sample is None:
                    break
                received_samples.append(Sample(*serialized_sample))
            samples += [
                self._convert_sample(sample, polled_subscription.message_type)
                for sample in select_newest_samples(received_samples, self.spec)
            ]
        return samples
