"""The names and checksums that define the recording format. docs/recording.md describes them."""

import json
import zlib
from collections.abc import Mapping

from sonic_ros.robot.hands import SIDES

FORMAT_VERSION = 2
READABLE_VERSIONS = ("1", "2")
PROFILE = "ros2"
MCAP_LIBRARY_NAME = "sonic_ros"

# Metadata records. The second repeats the channel definitions, which MCAP stores in the first chunk.
RUN_METADATA = "sonic_ros"
CHANNEL_METADATA = "sonic_ros_channels"
CHECKSUM_KEY = "checksum"
FAULT_KEY = "fault"  # in a fault recording's RUN_METADATA: the suffix of its original file name
SHUTDOWN_FAULT = "shutdown"  # the fault of an ordinary exit

TICK_TYPE = "sonic_ros/msg/Tick"
STATUS_TYPE = "sonic_ros/msg/Status"
PARAMETER_EVENT_TYPE = "rcl_interfaces/msg/ParameterEvent"
HAND_CHANNEL_NAMES = tuple(f"dex3/{side}/state" for side in SIDES)


def get_channel_topic(name: str) -> str:
    """Return the topic under which format 2 stores the live topic `name`, such as `dex3/left/state`.

    `ros2 bag play` publishes each channel. A namespace or a `robot_prefix` can put any prefix on a live
    topic, so the last token must differ: no live topic ends in `recorded_*`.
    """
    return f"/sonic_recording/recorded_{name.replace('/', '_')}"


def is_channel_topic(topic: str, name: str) -> bool:
    """Return whether the channel `topic` stores the live topic `name`, in format 2 or format 1."""
    return topic.endswith((get_channel_topic(name), f"/{name}"))


def compute_checksum(name: str, values: Mapping[str, str]) -> str:
    """Return the CRC-32 of a metadata record, in hexadecimal. MCAP has no checksum for these records."""
    items = sorted(item for item in values.items() if item[0] != CHECKSUM_KEY)
    return f"{zlib.crc32(json.dumps([name, items]).encode()):08x}"
