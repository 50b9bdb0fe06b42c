"""The outputs for upstream's tools: `g1_debug` and `robot_config` on ZMQ and, optionally, on ROS topics."""

from typing import Any

import msgpack
import zmq
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from std_msgs.msg import ByteMultiArray
from unitree_hg.msg import IMUState

from sonic_ros.launching.settings import GraphSettings
from sonic_ros.nodes.components.observation_builder.hands import create_hand_state_subscriptions
from sonic_ros.nodes.support.polled_subscription import PolledSubscription
from sonic_ros.nodes.support.process import Runtime
from sonic_ros.nodes.support.qos import LATCHED_QOS, QUEUED_QOS, make_best_effort_qos
from sonic_ros.policy.model import find_model
from sonic_ros.recording.debug import DebugMessageBuilder, build_robot_config, extract_env_state
from sonic_ros.robot.hands import decode_state
from sonic_ros.text import escape_text

_CONFIG_PERIOD = 2.0  # s
_MAX_MESSAGE_BYTES = 4096  # inbound; a subscriber sends only its handshake and topic prefixes
_SEND_QUEUE_DEPTH = 10  # messages per subscriber; further messages to a slow subscriber are dropped
_SEND_BUFFER_BYTES = 32768


def _pack_byte_array(values: dict[str, Any]) -> Any:
    return ByteMultiArray(data=memoryview(msgpack.packb(values)).cast("c").tolist())


class ZmqOutput:
    """Sends upstream's msgpack messages on the transports that the `output` launch argument selects."""

    def __init__(self, runtime: Runtime, node: Node, settings: GraphSettings) -> None:
        options = runtime.options
        self._options = options
        self._socket = self._bind_socket(node) if options.output in ("zmq", "all") else None
        self._env_state_publisher: Any = None
        if options.output in ("ros2", "all"):
            self._env_state_publisher = node.create_publisher(
                ByteMultiArray, "G1Env/env_state_act", QUEUED_QOS
            )
        if not (self._socket or self._env_state_publisher):
            return
        planner = options.planner or ("none" if "planner" in options.remote_parts else "")
        model_files = find_model(options.model, obs_config=options.obs_config, planner=planner)
        config = build_robot_config(model_files, options.motion, options.fp16)
        if self._env_state_publisher:
            config_publisher = node.create_publisher(ByteMultiArray, "WBCPolicy/robot_config", LATCHED_QOS)
            config_publisher.publish(_pack_byte_array(config))
        if self._socket:
            steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
            node.create_timer(
                _CONFIG_PERIOD, lambda: self._send_message("robot_config", config), clock=steady_clock
            )
            self._send_message("robot_config", config)
        self._message_builder = DebugMessageBuilder()
        self._torso_imu_subscription = PolledSubscription(
            node, IMUState, options.get_robot_topic("secondary_imu"), make_best_effort_qos()
        )
        self._hand_subscriptions = create_hand_state_subscriptions(node, options)

    def _bind_socket(self, node: Node) -> "zmq.Socket[bytes] | None":
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PUB)
        socket.linger = 0
        socket.sndhwm = _SEND_QUEUE_DEPTH
        socket.sndbuf = _SEND_BUFFER_BYTES
        socket.maxmsgsize = _MAX_MESSAGE_BYTES
        address = f"tcp://{self._options.zmq_out_host}:{self._options.zmq_out_port}"
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            socket.close()
            node.get_logger().warning(
                f"There is no ZMQ output, as {escape_text(address)} cannot be bound "
                f"({zmq.strerror(error.errno or 0)}). "
                "If you need it, select another address with zmq_out_port:=PORT or zmq_out_host:=ADDRESS."
            )
            return None
        return socket

    def _send_message(self, topic: str, values: dict[str, Any]) -> None:
        if self._socket:
            self._socket.send(topic.encode() + msgpack.packb(values), zmq.NOBLOCK)

    def _update_sensor_states(self) -> None:
        imu = self._torso_imu_subscription.take_message()
        if imu:
            self._message_builder.torso_imu = (imu.quaternion, imu.gyroscope)
        for side_index, subscription in enumerate(self._hand_subscriptions):
            serialized = subscription.take_message()
            hand_state = decode_state(serialized) if serialized else None
            if hand_state is not None:
                self._message_builder.hand_states[side_index] = hand_state

    def handle_tick(self, tick: Any) -> None:
        """Send the debug message of `tick`, if the policy ran on it. Call with every tick."""
        if not (self._socket or self._env_state_publisher):
            return
        self._update_sensor_states()
        ros_time = tick.stamp / 1e9 if self._env_state_publisher else 0.0
        debug_message = self._message_builder.build_message(tick, ros_time)
        if debug_message:
            self._send_message(self._options.zmq_out_topic, debug_message)
            if self._env_state_publisher and self._env_state_publisher.get_subscription_count():
                self._env_state_publisher.publish(_pack_byte_array(extract_env_state(debug_message)))

    def close(self) -> None:
        """Close the ZMQ socket."""
        if self._socket:
            self._socket.close()
            self._socket = None
