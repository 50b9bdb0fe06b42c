"""Subscriptions that their owner polls, without an executor.

An executor costs 300 µs a message, and would run its callbacks at any point of a tick.
"""

from collections.abc import Iterator
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import QoSProfile


class DisabledCallbackGroup(ReentrantCallbackGroup):
    """Keeps executors from taking a subscription's messages."""

    def can_execute(self, entity: Any) -> bool:
        """Return False for every entity."""
        return False


class PolledSubscription:
    """A subscription whose messages stay in the DDS queue until they are taken.

    Args:
        node: The node that owns the subscription.
        message_type: The message class.
        topic: The topic's name.
        qos: The QoS profile.
        raw: Return the serialised CDR bytes instead of messages.
    """

    def __init__(
        self, node: Node, message_type: Any, topic: str, qos: QoSProfile, *, raw: bool = False
    ) -> None:
        self.message_type = message_type
        self._node = node
        self._is_raw = raw
        self._queue_depth = qos.depth
        self.subscription = node.create_subscription(
            message_type, topic, lambda _: None, qos, callback_group=DisabledCallbackGroup(), raw=raw
        )
        self.handle = self.subscription.handle
        self._wait_set: SubscriptionWaitSet | None = None

    def take_message(self) -> Any:
        """Take the oldest message, or return None if there is none."""
        message_and_info = self.handle.take_message(self.message_type, self._is_raw)
        return message_and_info and message_and_info[0]

    def take_messages(self) -> Iterator[Any]:
        """Yield the queued messages, oldest first: at most the queue's depth, however fast the publisher is."""
        for _ in range(self._queue_depth):
            message = self.take_message()
            if message is None:
                return
            yield message

    def take_latest_message(self) -> Any:
        """Take the queued messages and return the newest, or None if there is none."""
        messages = list(self.take_messages())
        return messages[-1] if messages else None

    def wait_for_message(self, timeout: float) -> bool:
        """Return True as soon as a message is queued, or False after `timeout` seconds."""
        if self._wait_set is None:
            self._wait_set = SubscriptionWaitSet(self)
        return self._wait_set.wait_for_message(timeout)

    def close(self) -> None:
        """Destroy the subscription."""
        self._node.destroy_subscription(self.subscription)


class SubscriptionWaitSet:
    """Waits on several polled subscriptions at once.

    Args:
        subscriptions: All in one context.
        guard_condition: Triggering it ends a wait. With it, `subscriptions` may be empty.
    """

    def __init__(self, *subscriptions: PolledSubscription, guard_condition: Any = None) -> None:
        self._handles = [subscription.handle for subscription in subscriptions]
        self._guard_condition = guard_condition
        context = guard_condition._context if guard_condition else subscriptions[0]._node.context
        self._wait_set = rclpy_implementation.WaitSet(
            len(subscriptions), 1 if guard_condition else 0, 0, 0, 0, 0, context.handle
        )

    def wait_for_message(self, timeout: float) -> bool:
        """Return True as soon as any subscription has a message, or False after `timeout` seconds."""
        self._wait_set.clear_entities()
        for handle in self._handles:
            self._wait_set.add_subscription(handle)
        if self._guard_condition:
            self._wait_set.add_guard_condition(self._guard_condition.handle)
        self._wait_set.wait(max(0, int(timeout * 1e9)))
        return any(self._wait_set.is_ready("subscription", index) for index in range(len(self._handles)))
