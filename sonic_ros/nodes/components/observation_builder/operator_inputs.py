"""Feeds the `InputRouter`: keys from `sonic teleop`, the remote, `joy`, ZMQ, and upstream's ROS topic."""

import pickle

from rclpy.node import Node
from sensor_msgs.msg import Joy
from std_msgs.msg import ByteMultiArray, String

from sonic_ros.inputs.goal import MAX_GOAL_BYTES, ROS2_SOURCE
from sonic_ros.inputs.input_router import InputRouter
from sonic_ros.inputs.input_types import INPUT_TYPES, KEY_HELP_TOPIC, KEYS_TOPIC, uses_zmq
from sonic_ros.inputs.joy import Joystick, convert_to_remote
from sonic_ros.inputs.key_help import format_key_help
from sonic_ros.inputs.queue_limits import MAX_MESSAGE_COUNT
from sonic_ros.inputs.zmq_sockets import ZmqSockets
from sonic_ros.launching.options import Options
from sonic_ros.nodes.gateway.client import BoundedSubscription, get_gateway
from sonic_ros.nodes.gateway.parsers import decode_keys, join_bytes
from sonic_ros.nodes.gateway.protocol import TopicSpec
from sonic_ros.nodes.support.call_queue import CallQueue
from sonic_ros.nodes.support.qos import LATCHED_QOS, QUEUED_QOS
from sonic_ros.pipeline.command_handler import CommandHandler
from sonic_ros.robot.remote import Remote

GOAL_TOPIC = "ControlPolicy/upper_body_pose"


class OperatorInputs:
    """Subscribes to the inputs that `options.input` selects, and publishes the key help for `sonic teleop`."""

    def __init__(self, node: Node, options: Options, commands: CommandHandler, call_queue: CallQueue) -> None:
        input_type = options.input
        self._commands = commands
        self._call_queue = call_queue
        self._router = InputRouter(
            commands,
            input_type,
            stream_immediately=options.is_simulated and options.autostart,
        )
        self._uses_remote = "gamepad" in INPUT_TYPES[input_type]
        self._gateway = get_gateway(node)
        self._is_lockstep = options.lockstep
        if self._is_lockstep:
            self._gateway.enable_barrier()
        # Reliable, because one of the keys damps.
        keys_spec = TopicSpec(
            KEYS_TOPIC, (String,), depth=QUEUED_QOS.depth, reliable=True, raw=True, parse=decode_keys
        )
        self._key_subscription = BoundedSubscription(node, keys_spec)
        self._key_help_publisher = node.create_publisher(String, KEY_HELP_TOPIC, LATCHED_QOS)
        self._key_help = ""
        self._joy_subscription = BoundedSubscription(node, TopicSpec("joy", (Joy,), depth=MAX_MESSAGE_COUNT))
        self._joystick = Joystick()
        self._goal_subscription: BoundedSubscription | None = None
        if ROS2_SOURCE in INPUT_TYPES[input_type]:
            goal_spec = TopicSpec(GOAL_TOPIC, (ByteMultiArray,), MAX_GOAL_BYTES, parse=join_bytes)
            self._goal_subscription = BoundedSubscription(node, goal_spec)
        self._zmq_sockets: ZmqSockets | None = None
        if uses_zmq(input_type):
            self._zmq_sockets = ZmqSockets(
                self._router,
                options.zmq_host,
                options.zmq_port,
                options.zmq_topic,
                conflate=options.zmq_conflate,
            )

    def _take_keys(self) -> str | None:
        """Return the keys since the last call, or None if no message has arrived."""
        texts = self._key_subscription.take_messages()
        keys = "".join(texts)
        if keys:
            self._call_queue.input_log.append(f"{KEYS_TOPIC} {keys!r:.80}")
        return keys if texts else None

    def _receive_joy_messages(self) -> None:
        for message in self._joy_subscription.take_messages():
            reading = convert_to_remote(message.axes, message.buttons)
            self._joystick.receive_reading(reading, self._commands.now)

    def _receive_goals(self) -> None:
        if self._goal_subscription is None:
            return
        for sample in self._goal_subscription.take_samples():
            if not sample.error:
                self._call_queue.input_log.append(GOAL_TOPIC)
                self._router.receive_goal(pickle.loads(sample.payload), sender=sample.sender)

    def _read_remote(self) -> Remote | None:
        remote_bytes = self._commands.get_remote_bytes() if self._uses_remote else None
        return Remote.from_bytes(remote_bytes) if remote_bytes else None

    def _publish_key_help(self) -> None:
        key_help = format_key_help(self._router)
        if key_help != self._key_help:
            self._key_help = key_help
            self._key_help_publisher.publish(String(data=key_help))

    def poll(self) -> None:
        """Apply the input that has arrived. Call it between two ticks."""
        router = self._router
        self._gateway.poll()
        if self._is_lockstep:
            self._gateway.synchronize()
        self._receive_joy_messages()
        self._receive_goals()
        keys = self._take_keys()
        joy = self._joystick.get_reading(self._commands.now)
        remote = self._read_remote()
        router.poll(keys, remote, joy)
        if self._zmq_sockets:
            self._call_queue.input_log.extend(f"zmq {topic}" for topic in self._zmq_sockets.poll())
        router.poll(None, remote, joy)
        if router.notice:
            self._call_queue.notice = router.notice
            router.notice = ""
        if keys is not None:
            self._publish_key_help()
