"""The channels of a recording, and their message definitions. docs/recording.md describes them."""

import importlib
import re
from collections.abc import Callable
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from mcap_ros2._dynamic import serialize_dynamic
from nav_msgs.msg import Odometry
from rcl_interfaces.msg import ParameterEvent
from sensor_msgs.msg import JointState
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage
from unitree_hg.msg import HandState, IMUState, LowCmd, LowState

from sonic_ros.msg import Status, Tick, WorldState
from sonic_ros.nodes.support.messages import get_type_name
from sonic_ros.recording.layout import HAND_CHANNEL_NAMES, get_channel_topic
from sonic_ros.recording.writer import StreamWriter

_IDL_TO_MSG_TYPES = {"float": "float32", "double": "float64", "boolean": "bool", "octet": "byte"}
_LATCHED_TYPES = {
    "robot_description": String,
    "mesh_description": String,
    "tf_static": TFMessage,
    "status": Status,
    "diagnostics": DiagnosticArray,
}
_MESSAGE_TYPES = {
    "secondary_imu": IMUState,
    **dict.fromkeys(HAND_CHANNEL_NAMES, HandState),
    "tick": Tick,
    "lowstate": LowState,
    "lowcmd": LowCmd,
    "parameter_events": ParameterEvent,
    "tf": TFMessage,
    "joint_states": JointState,
    "odom": Odometry,
    "ground_truth": Odometry,
    "world_state": WorldState,
    **_LATCHED_TYPES,
}


def build_message_definition(message_type: Any) -> str:
    """Return the definitions of `message_type` and of its nested types, in MCAP's ros2msg encoding."""
    lines: list[str] = []
    type_names = [get_type_name(message_type).replace("/msg", "")]
    for index, type_name in enumerate(type_names):  # the loop appends each nested type
        if index:
            lines += ["=" * 80, f"MSG: {type_name}"]
        package, _, class_name = type_name.partition("/")
        message_class = getattr(importlib.import_module(f"{package}.msg"), class_name)
        for field_name, idl_type in message_class.get_fields_and_field_types().items():
            base_type, bracket, array_suffix = re.sub(r"sequence<(.*)>", r"\1[]", idl_type).partition("[")
            lines.append(f"{_IDL_TO_MSG_TYPES.get(base_type, base_type)}{bracket}{array_suffix} {field_name}")
            if "/" in base_type and base_type not in type_names:
                type_names.append(base_type)
    return "".join(f"{line}\n" for line in lines)


def create_exact_encoder(message_type: Any) -> Callable[[Any], bytes]:
    """Return a serializer for a type that can have an empty array of 8-byte values.

    With Fast DDS, rclpy's faster `serialize_message` then appends uninitialized bytes, which strict readers reject.
    """
    type_name = get_type_name(message_type)
    return serialize_dynamic(type_name, build_message_definition(message_type))[type_name]


def declare_channels(writer: StreamWriter) -> None:
    """Declare every channel of the current format."""
    for name, message_type in _MESSAGE_TYPES.items():
        writer.declare_channel(
            get_channel_topic(name),
            get_type_name(message_type),
            build_message_definition(message_type),
            is_latched=name in _LATCHED_TYPES,
        )
