"""Subscriptions that exist only while their data is shown. Most topics cost nothing without a subscriber."""

import math
import time
from functools import partial
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.serialization import deserialize_message

from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import make_best_effort_qos

STALE_TIMEOUT = 2.0  # s of wall time
SHARED_TOPIC_DEPTH = 20  # for a topic on which other nodes and other robots publish too


def get_stamp_seconds(stamp: Any) -> float:
    """Convert a `builtin_interfaces/Time`."""
    return float(stamp.sec + 1e-9 * stamp.nanosec)


class OnDemandSubscription:
    """A subscription that keeps only the newest messages. It is initially disabled.

    Args:
        node: The node that owns the subscription.
        message_type: The message class.
        topic: The topic's name.
        min_period: The wall time between two results, s.
        depth: The number of messages to keep.
        raw: Return the serialised CDR bytes instead of messages.
        required_bytes: Return only the newest message whose CDR contains them, and deserialise no other.
        is_reliable: Have lost fragments resent. An image overflows a UDP socket's default buffer.
    """

    def __init__(
        self,
        node: Node,
        message_type: Any,
        topic: str,
        *,
        min_period: float = 0.0,
        depth: int = 1,
        raw: bool = False,
        required_bytes: bytes = b"",
        is_reliable: bool = False,
    ) -> None:
        qos = QoSProfile(depth=depth) if is_reliable else make_best_effort_qos(depth)
        is_raw = raw or bool(required_bytes)
        self._subscribe = partial(PolledSubscription, node, message_type, topic, qos, raw=is_raw)
        self._message_type = message_type
        self._required_bytes = required_bytes
        self._subscription: PolledSubscription | None = None
        self._min_period = min_period
        self._result_time = -math.inf
        self._enable_time = -math.inf

    @property
    def is_stale(self) -> bool:
        """Whether the subscription is enabled, and has had no result for `STALE_TIMEOUT`."""
        age = time.monotonic() - max(self._result_time, self._enable_time)
        return self._subscription is not None and age > STALE_TIMEOUT

    def set_enabled(self, is_enabled: bool) -> None:
        """Create or destroy the subscription."""
        if is_enabled and not self._subscription:
            self._subscription = self._subscribe()
            self._enable_time = time.monotonic()
        elif self._subscription and not is_enabled:
            self._subscription.close()
            self._subscription = None

    def take_messages(self) -> list[Any]:
        """Return the new messages, oldest first; none while disabled, or within `min_period` of the last result."""
        now = time.monotonic()
        if not self._subscription or now - self._result_time < self._min_period:
            return []
        messages = list(self._subscription.take_messages())
        if self._required_bytes:
            matches = [serialized for serialized in messages if self._required_bytes in serialized]
            messages = [deserialize_message(serialized, self._message_type) for serialized in matches[-1:]]
        if messages:
            self._result_time = now
        return messages
