"""Takes serialized messages through rcl's C API.

rclpy's take omits the publisher's GID on Humble and Jazzy, and copies a message into Python before its size is known.
"""

import ctypes
from typing import Any, NamedTuple

from rclpy.impl.implementation_singleton import rclpy_implementation

_RCL_RET_SUBSCRIPTION_TAKE_FAILED = 401  # the queue is empty


class _Allocator(ctypes.Structure):
    """rcutils_allocator_t: four functions and their state."""

    _fields_ = (("pointers", ctypes.c_void_p * 5),)


class _SerializedMessage(ctypes.Structure):
    """rmw_serialized_message_t."""

    _fields_ = (
        ("buffer", ctypes.c_void_p),
        ("length", ctypes.c_size_t),
        ("capacity", ctypes.c_size_t),
        ("allocator", _Allocator),
    )


class _MessageInfo(ctypes.Structure):
    """rmw_message_info_t. Humble's GID has 24 bytes, of which DDS fills at most the first 16."""

    _fields_ = (
        ("timestamps", ctypes.c_int64 * 2),
        ("sequence_numbers", ctypes.c_uint64 * 2),
        ("implementation_identifier", ctypes.c_char_p),
        ("publisher_gid", ctypes.c_uint8 * 16),
        ("reserved", ctypes.c_uint8 * 200),
    )


# Symbol lookup in rclpy's extension also searches its dependencies, so this is the librcl that rclpy uses.
_library = ctypes.CDLL(rclpy_implementation.__file__)
_library.rcutils_get_default_allocator.restype = _Allocator
_library.rcl_take_serialized_message.argtypes = (ctypes.c_void_p,) * 4
_ALLOCATOR = _library.rcutils_get_default_allocator()


class SerializedSample(NamedTuple):
    """One message. `data` is its CDR, or empty if `size` (bytes) exceeds the limit."""

    publisher_gid: bytes
    size: int
    data: bytes


def take_serialized(subscription: Any, max_bytes: int) -> SerializedSample | None:
    """Take the oldest message of an rclpy subscription, or return None if there is none.

    Args:
        subscription: A subscription that no executor takes from.
        max_bytes: The size above which the message's data is discarded.
    """
    message = _SerializedMessage(allocator=_ALLOCATOR)
    message_info = _MessageInfo()
    return_code = _library.rcl_take_serialized_message(
        subscription.handle.pointer, ctypes.byref(message), ctypes.byref(message_info), None
    )
    try:
        if return_code == _RCL_RET_SUBSCRIPTION_TAKE_FAILED:
            return None
        if return_code:
            _library.rcutils_reset_error()
            raise RuntimeError(
                f"rcl_take_serialized_message returned {return_code} on {subscription.topic_name}"
            )
        data = ctypes.string_at(message.buffer, message.length) if message.length <= max_bytes else b""
        return SerializedSample(bytes(message_info.publisher_gid), message.length, data)
    finally:
        if message.buffer:
            _library.rcutils_uint8_array_fini(ctypes.byref(message))
