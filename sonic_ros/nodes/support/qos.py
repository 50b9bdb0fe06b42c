"""QoS profiles. This module imports only rclpy, so that short-lived clients start quickly."""

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

# Reliable, since that is compatible with every subscription. With a depth of 1, publishing never blocks.
PUBLISHER_QOS = QoSProfile(depth=1)
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
QUEUED_QOS = QoSProfile(depth=100)

DISCOVERY_TIME = 1.2  # s; more than two periods of DDS's participant announcements


def make_best_effort_qos(depth: int = 1) -> QoSProfile:
    """Return a best-effort profile that keeps the newest `depth` messages."""
    return QoSProfile(depth=depth, reliability=ReliabilityPolicy.BEST_EFFORT)
