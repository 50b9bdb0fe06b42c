"""Publishes the joint states of the robot and the reference, and computes their link transforms."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from rclpy.node import Node
from sensor_msgs.msg import JointState

from sonic_ros.arrays import Floats
from sonic_ros.launching.external_nodes import find_state_publisher
from sonic_ros.launching.options import Options
from sonic_ros.launching.settings import MonitorSettings
from sonic_ros.monitoring.frames import (
    REFERENCE_FRAME_PREFIX,
    REFERENCE_TOPIC_NAMESPACE,
    build_robot_description,
)
from sonic_ros.nodes.components.observation_builder.hands import create_hand_state_subscriptions
from sonic_ros.nodes.monitor.outputs.links import LinkTransforms, publish_description
from sonic_ros.nodes.monitor.outputs.messages import Snapshot, StampedPublisher
from sonic_ros.robot import hands
from sonic_ros.robot.joints import NAMES
from sonic_ros.robot.state import RobotState

_HAND_STATE_TIMEOUT = 1.0  # s without a state, after which a hand's joints are omitted


class FingerTracker:
    """The latest state of each hand."""

    def __init__(self) -> None:
        self._hand_states: dict[int, tuple[float, Floats]] = {}  # by side: the receive time, and q and dq

    def update_states(self, serialized_states: Iterable[bytes | None], now: float) -> dict[str, list[float]]:
        """Return q and dq of each finger joint that the robot reports, by joint name.

        Args:
            serialized_states: The new `unitree_hg/HandState` of the left and the right hand, or None.
            now: The controller's time, in s.
        """
        for side_index, serialized in enumerate(serialized_states):
            hand_state = hands.decode_state(serialized) if serialized else None
            if hand_state is not None:
                self._hand_states[side_index] = (now, hand_state)
        return {
            hands.NAMES[side_index * hands.MOTORS_PER_HAND + motor_index]: motor_state
            for side_index, (receive_time, hand_state) in sorted(self._hand_states.items())
            if now - receive_time < _HAND_STATE_TIMEOUT
            for motor_index, motor_state in enumerate(hand_state.T.tolist())
        }


def fill_joint_state(message: Any, state: RobotState, finger_states: dict[str, list[float]]) -> None:
    """Set all fields of a `JointState` but its header. `finger_states` is the result of `FingerTracker`."""
    assert state.tau is not None
    finger_q, finger_dq = np.reshape(list(finger_states.values()), (-1, 2)).T.tolist()
    message.name = [*NAMES, *finger_states]
    message.position = state.q.tolist() + finger_q
    message.velocity = state.dq.tolist() + finger_dq
    message.effort = state.tau.tolist() + [np.nan] * len(finger_states)  # finger torques are not read


class JointStateOutput:
    """Publishes `joint_states` and `sonic/target/joint_states`."""

    def __init__(self, node: Node, options: Options, settings: MonitorSettings, frame_prefix: str) -> None:
        self._measured_publisher = StampedPublisher(node, "joint_states", JointState())
        self._reference_publisher = StampedPublisher(
            node, f"{REFERENCE_TOPIC_NAMESPACE}/joint_states", JointState()
        )
        self._hand_subscriptions = create_hand_state_subscriptions(node, options)
        self._finger_tracker = FingerTracker()
        self._link_transforms: tuple[LinkTransforms, LinkTransforms] | None = None  # robot, reference
        if settings.description and not find_state_publisher():
            has_hands = options.hands == "dex3"
            robot_urdf = build_robot_description(has_hands=has_hands)
            reference_urdf = build_robot_description(has_hands=has_hands, is_reference=True)
            reference_topic = f"{REFERENCE_TOPIC_NAMESPACE}/robot_description"
            self._link_transforms = (
                publish_description(node, "robot_description", robot_urdf, frame_prefix),
                publish_description(
                    node, reference_topic, reference_urdf, frame_prefix + REFERENCE_FRAME_PREFIX
                ),
            )

    def _read_finger_states(self, now: float) -> dict[str, list[float]]:
        serialized_states = [subscription.take_message() for subscription in self._hand_subscriptions]
        return self._finger_tracker.update_states(serialized_states, now)

    def _get_joint_angles(self, snapshot: Snapshot) -> tuple[dict[str, float], dict[str, float]]:
        """Return the measured and the reference angles. External tokens and SMPL poses have no reference."""
        tick = snapshot.tick
        finger_angles = {name: q for name, (q, _) in self._read_finger_states(tick.now).items()}
        measured_angles = dict(zip(NAMES, snapshot.state.q.tolist(), strict=True)) | finger_angles
        if not tick.reference_q or (tick.token and not tick.encoder_ran):
            return measured_angles, {}
        if tick.hand_targets:
            finger_angles = dict(zip(hands.NAMES, tick.hand_targets, strict=True))
        return measured_angles, dict(zip(NAMES, tick.reference_q, strict=True)) | finger_angles

    def _publish_measured_state(self, snapshot: Snapshot) -> None:
        finger_states = self._read_finger_states(snapshot.tick.now)
        fill_joint_state(self._measured_publisher.message, snapshot.state, finger_states)
        self._measured_publisher.publish_message(snapshot.stamp)

    def _publish_reference_state(self, snapshot: Snapshot) -> None:
        _, reference_angles = self._get_joint_angles(snapshot)
        if reference_angles:
            message = self._reference_publisher.message
            message.name = list(reference_angles)
            message.position = list(reference_angles.values())
            self._reference_publisher.publish_message(snapshot.stamp)

    def publish_snapshot(self, snapshot: Snapshot) -> None:
        """Publish each joint state topic that has a subscriber."""
        if self._measured_publisher.has_subscribers:
            self._publish_measured_state(snapshot)
        if self._reference_publisher.has_subscribers:
            self._publish_reference_state(snapshot)

    def compute_transforms(self, snapshot: Snapshot) -> list[Any]:
        """Return the link transforms of both models, or none if another node publishes them."""
        if not self._link_transforms:
            return []
        transforms = []
        for link_transforms, angles in zip(
            self._link_transforms, self._get_joint_angles(snapshot), strict=True
        ):
            transforms += link_transforms.compute_transforms(snapshot.stamp, angles)
        return transforms
