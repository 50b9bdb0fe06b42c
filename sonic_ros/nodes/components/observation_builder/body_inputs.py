"""The typed ROS topics that correspond to upstream's ZMQ inputs."""

import functools
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import JointState

from sonic_ros.errors import InputError
from sonic_ros.inputs.named_joints import get_joint_indices
from sonic_ros.inputs.queue_limits import MAX_MESSAGE_COUNT
from sonic_ros.motion.reference import JOINT_MODE, SMPL_MODE, UpperBody
from sonic_ros.motion.stream import Chunk
from sonic_ros.msg import Reference, Token
from sonic_ros.nodes.components.observation_builder.commands import CommandInputs
from sonic_ros.nodes.gateway.parsers import read_reference
from sonic_ros.nodes.gateway.protocol import TopicSpec
from sonic_ros.pipeline.command_handler import TOKEN_SOURCE, CommandHandler
from sonic_ros.reference.overlay import POINT_TARGET_SOURCES, UPPER_BODY_SOURCE, validate_upper_body
from sonic_ros.robot import joints

REFERENCE_SOURCE = "reference"
MAX_REFERENCE_BYTES = 256 * 1024  # 500 frames of joints; unpacking more would make a tick late
_PELVIS_FRAME_IDS = ("", "base_link", "pelvis")
_FIRST_UPPER_BODY_INDEX = 12  # of the first waist joint, in hardware order


class BodyInputs:
    """Subscribes to `sonic/reference`, `sonic/external_token`, `sonic/upper_body` and `sonic/targets/*`.

    Args:
        command_inputs: Polls the subscriptions.
        commands: Receives the commands.
        frame_prefix: The robot's tf prefix, which a target's `frame_id` may have.
    """

    def __init__(self, command_inputs: CommandInputs, commands: CommandHandler, frame_prefix: str) -> None:
        self._commands = commands
        self._frame_prefix = frame_prefix
        reference_spec = TopicSpec(
            "sonic/reference", (Reference,), MAX_REFERENCE_BYTES, MAX_MESSAGE_COUNT, parse=read_reference
        )
        command_inputs.subscribe_gated(reference_spec, REFERENCE_SOURCE, self._handle_reference)
        command_inputs.subscribe(
            TopicSpec("sonic/external_token", (Token,)), TOKEN_SOURCE, self._handle_token
        )
        upper_body_spec = TopicSpec("sonic/upper_body", (JointState,))
        command_inputs.subscribe_gated(upper_body_spec, UPPER_BODY_SOURCE, self._handle_upper_body)
        for source in POINT_TARGET_SOURCES:
            target_spec = TopicSpec(f"sonic/{source}", (PoseStamped,))
            command_inputs.subscribe_gated(
                target_spec, source, functools.partial(self._handle_target, source)
            )

    def _handle_reference(self, chunk: Chunk) -> None:
        encoder_mode = SMPL_MODE if "smpl_joints" in chunk.array_names else JOINT_MODE
        self._commands.feed_frames(REFERENCE_SOURCE, chunk, encoder_mode, heading_increment=0.0)

    def _handle_token(self, message: Any, sender: bytes) -> None:
        self._commands.feed_token(TOKEN_SOURCE, message.values, sender)

    def _handle_upper_body(self, message: Any) -> None:
        upper_body_names = joints.NAMES[_FIRST_UPPER_BODY_INDEX:]
        motor_indices = _FIRST_UPPER_BODY_INDEX + get_joint_indices(tuple(message.name), upper_body_names)
        joint_count = len(motor_indices)
        if len(message.position) != joint_count or len(message.velocity) not in (0, joint_count):
            raise InputError(
                f"name has {joint_count} entries, position {len(message.position)} and velocity "
                f"{len(message.velocity)}; give a position for each name, and a velocity for each or for none"
            )
        velocity = np.array(message.velocity) if message.velocity else np.zeros(joint_count)
        target = validate_upper_body(
            UpperBody(np.array(message.position), velocity, joints.TO_HARDWARE[motor_indices])
        )
        clipped_position = np.clip(
            target.position, joints.LOWER_LIMITS[motor_indices], joints.UPPER_LIMITS[motor_indices]
        )
        self._commands.command_upper_body(target._replace(position=clipped_position))

    def _handle_target(self, source: str, message: Any) -> None:
        frame_id = message.header.frame_id.removeprefix(self._frame_prefix)
        if frame_id not in _PELVIS_FRAME_IDS:
            raise InputError(f"header.frame_id is {frame_id!r:.60}; transform it to base_link first")
        position = message.pose.position
        quat = message.pose.orientation
        self._commands.command_point_target(
            source, np.array((position.x, position.y, position.z)), np.array((quat.w, quat.x, quat.y, quat.z))
        )
