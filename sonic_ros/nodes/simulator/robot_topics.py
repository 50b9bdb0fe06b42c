"""The topics that the simulated robot has in common with a real G1."""

import time

from rclpy.node import Node
from unitree_hg.msg import BmsState, IMUState, LowCmd, LowState

from sonic_ros.launching.options import Options
from sonic_ros.nodes.simulator.hands import SimulatedHands
from sonic_ros.nodes.support.motion_switcher import MotionSwitcherServer
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import PUBLISHER_QOS, QUEUED_QOS, make_best_effort_qos
from sonic_ros.robot.serialization import read_crc_field
from sonic_ros.sim.bridge import Bridge

_TICKS_PER_BATTERY_MESSAGE = 25


class RobotTopics:
    """Connects a `Bridge` to `lowcmd`, `lowstate`, the torso IMU, the battery, the hands and the motion switcher."""

    def __init__(self, node: Node, options: Options, bridge: Bridge) -> None:
        self._bridge = bridge
        get_topic = options.get_robot_topic
        lowstate_qos = QUEUED_QOS if options.lockstep else PUBLISHER_QOS
        lowcmd_qos = QUEUED_QOS if options.lockstep else make_best_effort_qos()
        self._lowstate_publisher = node.create_publisher(LowState, get_topic("lowstate"), lowstate_qos)
        self._torso_imu_publisher = node.create_publisher(IMUState, get_topic("secondary_imu"), PUBLISHER_QOS)
        self._battery_publisher = node.create_publisher(BmsState, get_topic("lf/bmsstate"), PUBLISHER_QOS)
        self._lowcmd_subscription = PolledSubscription(
            node, LowCmd, get_topic("lowcmd"), lowcmd_qos, raw=True
        )
        self._hands = SimulatedHands(node, options, bridge.robot) if bridge.robot.has_hands else None
        self._tick_count = 0
        MotionSwitcherServer(node, options)

    def apply_pending_command(self) -> None:
        """Apply the LowCmd that has arrived, if one has."""
        serialized = self._lowcmd_subscription.take_message()
        if serialized:
            self._bridge.receive_command(serialized)

    def wait_for_command(self, crc: int, timeout: float) -> bool:
        """Apply the LowCmd with this `crc` field. Return False if it does not arrive within `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline and self._lowcmd_subscription.wait_for_message(timeout):
            # Another program's command may follow the controller's.
            commands = self._lowcmd_subscription.take_messages()
            matching_commands = [command for command in commands if read_crc_field(command) == crc]
            if matching_commands:
                self._bridge.receive_command(matching_commands[-1])
                return True
        return False

    def publish_states(self, serialized_states: list[bytes]) -> None:
        """Publish the result of `Bridge.emit_states`."""
        for serialized in serialized_states:
            self._lowstate_publisher.publish(serialized)

    def _publish_torso_imu(self) -> None:
        robot = self._bridge.robot
        message = IMUState()
        message.quaternion[:] = self._bridge.apply_imu_yaw_offset(robot.torso_quat.tolist())
        message.gyroscope[:] = robot.torso_gyro
        message.accelerometer[:] = robot.torso_accel
        self._torso_imu_publisher.publish(message)

    def exchange_tick_messages(self) -> None:
        """Serve the topics that need only the control rate of 50 Hz."""
        if self._torso_imu_publisher.get_subscription_count():
            self._publish_torso_imu()
        if self._hands:
            self._hands.exchange_messages()
        if self._tick_count % _TICKS_PER_BATTERY_MESSAGE == 0:
            self._battery_publisher.publish(BmsState(soc=self._bridge.battery_percent))
        self._tick_count += 1
