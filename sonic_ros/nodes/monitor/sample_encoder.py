"""Builds a recording's standard messages, from which Foxglove and rviz can show the robot."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from nav_msgs.msg import Odometry
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage

from sonic_ros.launching.options import Options
from sonic_ros.monitoring.box_description import build_box_description
from sonic_ros.monitoring.frames import BASE_FRAME, ODOM_FRAME, build_robot_description
from sonic_ros.msg import WorldState
from sonic_ros.nodes.monitor.channels import create_exact_encoder
from sonic_ros.nodes.monitor.outputs.joints import FingerTracker, fill_joint_state
from sonic_ros.nodes.monitor.outputs.links import LinkTransforms
from sonic_ros.nodes.monitor.outputs.messages import create_transform, update_transform
from sonic_ros.nodes.monitor.outputs.odometry import BaseTransforms, fill_odometry
from sonic_ros.recording.frame import read_odometry_pose
from sonic_ros.recording.layout import HAND_CHANNEL_NAMES, get_channel_topic
from sonic_ros.recording.window import Entry, RobotSample
from sonic_ros.recording.writer import RecordedMessage
from sonic_ros.robot.rotations import conjugate_quat, multiply_quats, rotate_vector
from sonic_ros.robot.serialization import LowState
from sonic_ros.text import escape_text

_SAMPLES_PER_TF = 2  # TF is the largest and slowest message, and its consumers interpolate
_WORLD_STATE_TOPIC = get_channel_topic("world_state")


class SampleEncoder:
    """Encodes the samples of one file. The frames have no prefix, since a file holds one robot."""

    def __init__(self, options: Options, logger: Any) -> None:
        self._has_hands = options.hands == "dex3"
        self._logger = logger
        self._has_failed = False
        self._sample_count = 0
        self._lowstate = LowState()
        self._finger_tracker = FingerTracker()
        self._joint_state = JointState()
        self._odometry = Odometry(child_frame_id=BASE_FRAME)
        self._odometry.header.frame_id = ODOM_FRAME
        self._base_transforms = BaseTransforms("")
        self._link_transforms: LinkTransforms | None = None
        self._world_transform: Any = None
        self._encode_world_state = create_exact_encoder(WorldState)

    def _update_world_transform(self, sample: RobotSample) -> None:
        """Locate `odom` in the simulator's world so that `base_link` is at its true pose, as a localiser does."""
        ground_truth = deserialize_message(sample.payloads["ground_truth"], Odometry)
        pose = read_odometry_pose(ground_truth)
        quat = multiply_quats(pose[3:].tolist(), conjugate_quat(sample.estimate.quat))
        position = pose[:3] - np.array(rotate_vector(quat, sample.estimate.position.tolist()))
        transform = self._world_transform or create_transform(ground_truth.header.frame_id, ODOM_FRAME)
        self._world_transform = update_transform(transform, sample.state_stamp, position, quat)

    def _build_tf_message(self, sample: RobotSample, link_transforms: LinkTransforms) -> Any:
        angles = dict(zip(self._joint_state.name, self._joint_state.position, strict=True))
        transforms = self._base_transforms.compute_transforms(sample.state_stamp, sample.estimate)
        transforms += link_transforms.compute_transforms(sample.state_stamp, angles)
        if "ground_truth" in sample.payloads:
            self._update_world_transform(sample)
        if self._world_transform:
            self._world_transform.header.stamp = sample.state_stamp
            transforms.append(self._world_transform)
        return TFMessage(transforms=transforms)

    def _build_messages(self, sample: RobotSample) -> dict[str, Any]:
        """Return the messages by channel name. The next call overwrites them."""
        messages = {}
        if self._link_transforms is None:
            urdf = build_robot_description(has_hands=self._has_hands)
            self._link_transforms = LinkTransforms(urdf, "")
            messages["tf_static"] = self._link_transforms.static_message
            messages["robot_description"] = String(data=build_box_description(urdf))
            messages["mesh_description"] = String(data=urdf)
        self._lowstate.deserialize(sample.payloads["lowstate"])
        hand_states = map(sample.payloads.get, HAND_CHANNEL_NAMES)
        finger_states = self._finger_tracker.update_states(hand_states, sample.now)
        fill_joint_state(self._joint_state, self._lowstate.state, finger_states)
        fill_odometry(self._odometry, sample.estimate)
        self._joint_state.header.stamp = sample.state_stamp
        self._odometry.header.stamp = sample.state_stamp
        messages["joint_states"] = self._joint_state
        messages["odom"] = self._odometry
        if self._sample_count % _SAMPLES_PER_TF == 0:
            messages["tf"] = self._build_tf_message(sample, self._link_transforms)
        self._sample_count += 1
        return messages

    def _encode_sample(self, sample: RobotSample) -> list[RecordedMessage]:
        try:
            return [
                RecordedMessage(get_channel_topic(name), sample.stamp, serialize_message(message))
                for name, message in self._build_messages(sample).items()
            ]
        except Exception as error:  # the ticks must be saved in any case
            self._has_failed = True
            self._logger.error(
                f"The recording continues without standard messages: {escape_text(repr(error))}"
            )
            return []

    def encode_entries(self, entries: Iterable[Entry]) -> Iterator[RecordedMessage]:
        """Yield the messages among `entries`, and the standard messages of each sample in its position."""
        for entry in entries:
            if isinstance(entry, RobotSample):
                yield from () if self._has_failed else self._encode_sample(entry)
            elif entry.topic == _WORLD_STATE_TOPIC:
                world_state = deserialize_message(entry.data, WorldState)
                # Most of the message's size, and of no use without the lidar's points.
                del world_state.lidar_imu[:]
                yield entry._replace(data=self._encode_world_state(world_state))
            else:
                yield entry
