"""Walk a square, using only `odom` and `cmd_vel`.

python examples/square.py [--ros-args -p side:=1.0 -r __ns:=/g1]
"""

import cmath
import math
import signal

import rclpy
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions

# The pelvis sways by nearly half of these with each step.
POSITION_TOLERANCE = 0.08  # m
YAW_TOLERANCE = 0.08  # rad
MIN_SPEED = 0.15  # m/s and rad/s; the robot takes no step at a lower speed
ODOMETRY_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)


def compute_speed(error: float, tolerance: float, max_speed: float) -> float:
    """Return a signed speed proportional to `error`, within `MIN_SPEED` and `max_speed`; 0 near the goal."""
    if abs(error) <= tolerance / 2:
        return 0.0
    return math.copysign(min(max_speed, max(MIN_SPEED, abs(error))), error)


class SquareFollower(Node):
    """Follows the waypoints of a square. Positions on the floor are complex numbers, x + iy."""

    def __init__(self) -> None:
        super().__init__("square")
        self.side_length = self.declare_parameter("side", 2.0).value
        self.waypoints: list[tuple[complex, float]] | None = None  # position and yaw, in the odom frame
        self.velocity_publisher = self.create_publisher(Twist, "cmd_vel", 1)
        self.create_subscription(Odometry, "odom", self.follow_waypoint, ODOMETRY_QOS)

    def plan_waypoints(self, position: complex, yaw: float) -> list[tuple[complex, float]]:
        """Return two waypoints per corner, before and after the turn, starting from this pose."""
        waypoints = []
        for _ in range(4):
            position += cmath.rect(self.side_length, yaw)
            waypoints += [(position, yaw), (position, yaw + math.pi / 2)]
            yaw += math.pi / 2
        return waypoints

    def follow_waypoint(self, odometry: Odometry) -> None:
        """Publish a velocity towards the current waypoint, or advance to the next."""
        pose = odometry.pose.pose
        position = complex(pose.position.x, pose.position.y)
        quat = pose.orientation
        yaw = math.atan2(2 * (quat.w * quat.z + quat.x * quat.y), 1 - 2 * (quat.y**2 + quat.z**2))
        if self.waypoints is None:
            self.waypoints = self.plan_waypoints(position, yaw)
        goal_position, goal_yaw = self.waypoints[0]
        position_error = (goal_position - position) * cmath.rect(1, -yaw)  # in the robot's frame
        yaw_error = math.remainder(goal_yaw - yaw, math.tau)
        command = Twist()
        if abs(position_error) < POSITION_TOLERANCE and abs(yaw_error) < YAW_TOLERANCE:
            self.waypoints.pop(0)
        else:
            speed = compute_speed(abs(position_error), POSITION_TOLERANCE, max_speed=0.5)
            velocity = cmath.rect(speed, cmath.phase(position_error))
            command.linear.x = velocity.real
            command.linear.y = velocity.imag
            # Half the gain, since the body's yaw lags the command.
            command.angular.z = compute_speed(yaw_error / 2, YAW_TOLERANCE / 2, max_speed=0.6)
        self.velocity_publisher.publish(command)


if __name__ == "__main__":
    # rclpy's own signal handlers would shut the publisher down before it has sent the zero velocity.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    stop_signals: list[int] = []  # a KeyboardInterrupt inside rclpy's C++ would become a RuntimeError
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda signal_number, _: stop_signals.append(signal_number))
    node = SquareFollower()
    while node.waypoints != [] and not stop_signals:
        rclpy.spin_once(node, timeout_sec=0.1)
    node.velocity_publisher.publish(Twist())  # stops the robot without waiting for cmd_vel.timeout
    print("Interrupted." if stop_signals else "Back at the start.")
