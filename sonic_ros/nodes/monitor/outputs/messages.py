"""Helpers shared by the outputs. Messages are allocated once and reused, as construction is the main cost."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node

from sonic_ros.launching.options import Options
from sonic_ros.monitoring.health import DiagnosticItem, get_name_prefix
from sonic_ros.nodes.support.qos import QUEUED_QOS
from sonic_ros.robot.odometry import OdometryEstimate
from sonic_ros.robot.state import RobotState
from sonic_ros.text import escape_text


class Snapshot(NamedTuple):
    """A tick with a new, finite robot state.

    Attributes:
        stamp: The arrival time of the state, as a `builtin_interfaces/Time`.
        tick: The `sonic_ros/msg/Tick`.
        state: The deserialized robot state.
        estimate: The odometry after that state.
    """

    stamp: Any
    tick: Any
    state: RobotState
    estimate: OdometryEstimate


class StampedPublisher:
    """A publisher that reuses one message with a header.

    Attributes:
        message: The message, which the caller fills before each `publish_message`.
    """

    def __init__(self, node: Node, topic: str, message: Any, frame_id: str = "") -> None:
        message.header.frame_id = frame_id
        self.message = message
        self._publisher = node.create_publisher(type(message), topic, QUEUED_QOS)

    @property
    def has_subscribers(self) -> bool:
        """Whether any subscription is matched."""
        return bool(self._publisher.get_subscription_count())

    def publish_message(self, stamp: Any) -> None:
        """Publish `message` with `stamp`, a `builtin_interfaces/Time`."""
        self.message.header.stamp = stamp
        self._publisher.publish(self.message)


def set_vector(field: Any, xyz: Any) -> None:
    """Copy three numbers into a `Vector3` or `Point` field."""
    field.x, field.y, field.z = map(float, xyz)


def set_quat(field: Any, wxyz: Any) -> None:
    """Copy a quaternion (w, x, y, z) into a `Quaternion` field."""
    field.w, field.x, field.y, field.z = map(float, wxyz)


def create_transform(parent_frame: str, child_frame: str) -> Any:
    """Return a `TransformStamped` with only its frames set."""
    transform = TransformStamped(child_frame_id=child_frame)
    transform.header.frame_id = parent_frame
    return transform


def build_diagnostic_status(item: DiagnosticItem, options: Options) -> Any:
    """Return `item` as a `DiagnosticStatus`, with the namespace of `options` in its name."""
    return DiagnosticStatus(
        level=bytes([item.level]),
        name=escape_text(get_name_prefix(options.namespace) + item.name),
        message=escape_text(item.message),
        hardware_id="simulated G1" if options.is_simulated else "G1",
        values=[
            KeyValue(key=escape_text(key), value=escape_text(value)) for key, value in item.values.items()
        ],
    )


def update_transform(transform: Any, stamp: Any, position: Any, quat: Sequence[float]) -> Any:
    """Set the stamp and the pose of a `TransformStamped`, and return it.

    Args:
        transform: The message to modify.
        stamp: A `builtin_interfaces/Time`.
        position: The child's origin in the parent's frame, in m.
        quat: The child's orientation (w, x, y, z) in the parent's frame.
    """
    transform.header.stamp = stamp
    set_vector(transform.transform.translation, position)
    set_quat(transform.transform.rotation, quat)
    return transform
