"""Hold the left hand in front of the robot for five seconds, through `sonic/targets/left_wrist`.

python examples/place_wrist.py [--ros-args -p position:="[0.35, 0.2, 0.15]"]
"""

import rclpy
from geometry_msgs.msg import PoseStamped
from rclpy.node import Node

PUBLISH_RATE = 20  # Hz
DURATION = 5  # s


class WristTargetPublisher(Node):
    """Publishes one wrist target at `PUBLISH_RATE`."""

    def __init__(self) -> None:
        super().__init__("place_wrist")
        self.sent_count = 0
        self.target = PoseStamped()
        self.target.header.frame_id = "base_link"  # the pelvis; the fingers point along its x axis
        position = self.target.pose.position
        position.x, position.y, position.z = self.declare_parameter("position", [0.35, 0.2, 0.15]).value
        self.target_publisher = self.create_publisher(PoseStamped, "sonic/targets/left_wrist", 1)
        self.create_timer(1 / PUBLISH_RATE, self.publish_target)

    def publish_target(self) -> None:
        """Publish the target. When it is no longer repeated it times out, and the arm returns."""
        if self.target_publisher.get_subscription_count():
            self.target_publisher.publish(self.target)
            self.sent_count += 1


if __name__ == "__main__":
    rclpy.init()
    node = WristTargetPublisher()
    while node.sent_count < PUBLISH_RATE * DURATION:
        rclpy.spin_once(node)
