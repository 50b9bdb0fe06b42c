"""The hands' topics: receives targets, and publishes them for a Dex3 and, by joint name, for any other hand."""

from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import JointState
from unitree_hg.msg import HandCmd, HandState

from sonic_ros.errors import InputError
from sonic_ros.inputs.named_joints import get_joint_indices
from sonic_ros.launching.options import Options
from sonic_ros.nodes.components.observation_builder.commands import CommandInputs
from sonic_ros.nodes.gateway.client import BoundedSubscription
from sonic_ros.nodes.gateway.protocol import TopicSpec
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.qos import PUBLISHER_QOS, make_best_effort_qos
from sonic_ros.pipeline.command_handler import CommandHandler
from sonic_ros.reference.hand_controller import validate_finger_angles
from sonic_ros.robot import hands
from sonic_ros.safety.state_machine import State

_HANDS_SOURCE = "hands"


def _list_dex3_topics(options: Options, suffix: str) -> list[str]:
    if options.hands == "none":
        return []
    return [options.get_robot_topic(f"dex3/{side}/{suffix}") for side in hands.SIDES]


def create_hand_state_subscriptions(node: Node, options: Options) -> list[PolledSubscription]:
    """Subscribe to the serialised states of the left and the right Dex3; to none with `hands:=none`."""
    return [
        PolledSubscription(node, HandState, topic, make_best_effort_qos(), raw=True)
        for topic in _list_dex3_topics(options, "state")
    ]


class HandTopics:
    """Connects the hands' targets and states to ROS. In a dry run it publishes nothing."""

    def __init__(
        self, node: Node, options: Options, commands: CommandHandler, command_inputs: CommandInputs
    ) -> None:
        self._node = node
        self._commands = commands
        self._state_subscriptions = [
            BoundedSubscription(node, TopicSpec(topic, (HandState,), depth=1, raw=True, sampled=True))
            for topic in _list_dex3_topics(options, "state")
        ]
        self._dex3_publishers = []
        self._target_publisher = None
        if not options.dry_run:
            self._dex3_publishers = [
                node.create_publisher(HandCmd, topic, PUBLISHER_QOS)
                for topic in _list_dex3_topics(options, "cmd")
            ]
            self._target_publisher = node.create_publisher(JointState, "sonic/target/hands", PUBLISHER_QOS)
        command_inputs.subscribe_gated(
            TopicSpec("sonic/hands", (JointState,)), _HANDS_SOURCE, self._handle_targets
        )

    def _update_measured_angles(self) -> None:
        for side, subscription in enumerate(self._state_subscriptions):
            for serialized in subscription.take_messages():
                state = hands.decode_state(serialized)
                if state is not None:
                    self._commands.set_measured_hand_angles(side, state[0])

    def _handle_targets(self, message: Any) -> None:
        joint_indices = get_joint_indices(tuple(message.name), hands.NAMES)
        sides, motor_indices = np.divmod(joint_indices, hands.MOTORS_PER_HAND)
        if len(message.position) != len(motor_indices):
            raise InputError(
                f"name has {len(motor_indices)} entries and position {len(message.position)}; "
                "give a position for each name"
            )
        angles = validate_finger_angles(np.array(message.position))
        self._commands.renew_control(_HANDS_SOURCE)
        self._update_measured_angles()
        for side in set(sides.tolist()):
            side_mask = sides == side
            self._commands.set_hand_target(side, angles[side_mask], motor_indices[side_mask].tolist())

    def publish_commands(self, command_state: State) -> None:
        """Publish the hands' targets, after the body's command that was computed in `command_state`."""
        targets = [
            (side, target)
            for side, target in enumerate(self._commands.get_hand_targets(command_state))
            if target is not None
        ]
        if not targets:
            return
        self._update_measured_angles()
        if self._dex3_publishers:
            for side, target in targets:
                limited_target = self._commands.limit_hand_target(side, target)
                self._dex3_publishers[side].publish(hands.encode_command(limited_target))
        if self._target_publisher and self._target_publisher.get_subscription_count():
            message = JointState()
            message.header.stamp = self._node.get_clock().now().to_msg()
            for side, target in targets:
                first_index = side * hands.MOTORS_PER_HAND
                message.name.extend(hands.NAMES[first_index : first_index + hands.MOTORS_PER_HAND])
                message.position.extend(target.tolist())
            self._target_publisher.publish(message)
