"""Functions that work on any ROS message type."""

import array
from collections.abc import Mapping
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time


def create_time(stamp: int) -> Any:
    """Return the `builtin_interfaces/Time` of `stamp`, in ns."""
    sec, nanosec = divmod(stamp, 10**9)
    return Time(sec=sec, nanosec=nanosec)


def get_type_name(message_type: Any) -> str:
    """Return the ROS name of a message class, such as `geometry_msgs/msg/Twist`."""
    package = message_type.__module__.partition(".")[0]
    return f"{package}/msg/{message_type.__name__}"


def fill_message(message: Any, values: Mapping[str, Any]) -> Any:
    """Set the fields of `message` from `values`, and return it. Arrays are copied whole, not by element."""
    for name, value in values.items():
        if isinstance(value, np.ndarray | bytes):
            field = getattr(message, name)
            if isinstance(field, array.array):
                del field[:]
                field.frombytes(
                    value if isinstance(value, bytes) else value.astype(field.typecode, copy=False).tobytes()
                )
                continue
        setattr(message, name, value)
    return message
