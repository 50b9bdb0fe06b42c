"""The simulated robot's two Dex3 hands, on the real ones' topics."""

from rclpy.node import Node
from unitree_hg.msg import HandCmd, HandState, MotorState, PressSensorState

from sonic_ros.launching.options import Options
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import PUBLISHER_QOS, make_best_effort_qos
from sonic_ros.robot.hands import MOTORS_PER_HAND, SIDES, decode_command
from sonic_ros.sim.robot import SimulatedG1

_PRESSURE_SENSOR_COUNT = 9  # per hand; they are not simulated


class SimulatedHands:
    """Subscribes to each hand's command topic, and publishes its state topic."""

    def __init__(self, node: Node, options: Options, robot: SimulatedG1) -> None:
        self._robot = robot
        topic_prefixes = [options.get_robot_topic(f"dex3/{side}") for side in SIDES]
        self._command_subscriptions = [
            PolledSubscription(node, HandCmd, f"{prefix}/cmd", make_best_effort_qos(), raw=True)
            for prefix in topic_prefixes
        ]
        self._state_publishers = [
            node.create_publisher(HandState, f"{prefix}/state", PUBLISHER_QOS) for prefix in topic_prefixes
        ]
        self._state_message = HandState(
            motor_state=[MotorState() for _ in range(MOTORS_PER_HAND)],
            press_sensor_state=[PressSensorState()] * _PRESSURE_SENSOR_COUNT,
        )

    def exchange_messages(self) -> None:
        """Apply each hand's newest command, and publish its state."""
        for side_index, subscription in enumerate(self._command_subscriptions):
            serialized = subscription.take_message()
            command_rows = decode_command(serialized) if serialized else None
            if command_rows is not None:
                self._robot.apply_hand_command(side_index, command_rows)
            angles, velocities = self._robot.get_hand_state(side_index)
            motors = self._state_message.motor_state
            for motor, q, dq in zip(motors, angles.tolist(), velocities.tolist(), strict=True):
                motor.q = q
                motor.dq = dq
            self._state_publishers[side_index].publish(self._state_message)
