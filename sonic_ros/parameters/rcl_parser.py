"""rcl's parsers of parameters and command lines, called through ctypes.

rclpy exposes them only through a node, which needs a DDS participant, and importing rclpy selects the
middleware irreversibly. The libraries need neither. The structures mirror rcl_yaml_param_parser/types.h.
"""

import ctypes
import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint8, c_void_p
from pathlib import Path
from typing import Any

from sonic_ros.errors import InputError


class _Allocator(ctypes.Structure):
    _fields_ = tuple(
        (name, c_void_p) for name in ("allocate", "deallocate", "reallocate", "zero_allocate", "state")
    )


def _create_array_pointer_type(element_type: Any) -> Any:
    class Array(ctypes.Structure):
        _fields_ = (("values", POINTER(element_type)), ("size", c_size_t))

    return POINTER(Array)


class _StringArray(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("values", POINTER(c_char_p)))


class _Variant(ctypes.Structure):
    _fields_ = (
        ("bool_value", POINTER(c_bool)),
        ("integer_value", POINTER(c_int64)),
        ("double_value", POINTER(c_double)),
        ("string_value", c_char_p),
        ("byte_array", _create_array_pointer_type(c_uint8)),
        ("bool_array", _create_array_pointer_type(c_bool)),
        ("integer_array", _create_array_pointer_type(c_int64)),
        ("double_array", _create_array_pointer_type(c_double)),
        ("string_array", POINTER(_StringArray)),
    )


class _Section(ctypes.Structure):
    _fields_ = (
        ("names", POINTER(c_char_p)),
        ("values", POINTER(_Variant)),
        ("count", c_size_t),
        ("capacity", c_size_t),
    )


class _SectionTable(ctypes.Structure):
    _fields_ = (("names", POINTER(c_char_p)), ("sections", POINTER(_Section)), ("count", c_size_t))


def _open_library(name: str) -> ctypes.CDLL:
    """Load a library from rclpy's install prefix: the ROS wheels do not put it on the library path."""
    spec = importlib.util.find_spec("rclpy")
    prefixes = Path(spec.origin).parents if spec and spec.origin else [Path(sys.prefix)]
    paths = (prefix / "lib" / name for prefix in prefixes)
    try:
        return ctypes.CDLL(str(next(filter(Path.exists, paths), name)))
    except OSError as error:
        raise InputError(
            f"Reading ROS parameters requires ROS 2 ({error}). Source its setup file, or see docs/install.md."
        ) from None


@functools.cache
def _load_rcl() -> ctypes.CDLL:
    library = _open_library("librcl.so")
    library.rcl_parse_arguments.argtypes = (c_int, POINTER(c_char_p), _Allocator, c_void_p)
    return library


@functools.cache
def _load_library() -> ctypes.CDLL:
    library = _open_library("librcl_yaml_param_parser.so")
    library.rcutils_get_default_allocator.restype = _Allocator
    library.rcutils_get_error_state.restype = c_char_p  # the structure starts with the message
    library.rcl_yaml_node_struct_init.argtypes = (_Allocator,)
    library.rcl_yaml_node_struct_init.restype = POINTER(_SectionTable)
    library.rcl_parse_yaml_file.restype = c_bool
    library.rcl_parse_yaml_value.restype = c_bool
    return library


def _convert_variant(variant: _Variant) -> Any:
    values = [
        pointer[0] for pointer in (variant.bool_value, variant.integer_value, variant.double_value) if pointer
    ]
    if variant.string_value is not None:
        values.append(variant.string_value.decode())
    for array in (variant.byte_array, variant.bool_array, variant.integer_array, variant.double_array):
        if array:
            values.append(array[0].values[: array[0].size])
    if variant.string_array:
        string_array = variant.string_array[0]
        values.append([value.decode() for value in string_array.values[: string_array.size]])
    # rcl stores nothing for an empty list, and one value per type for a name that is repeated.
    return values[0] if len(values) == 1 else values


def _parse_sections(parse: Callable[..., bool], *arguments: bytes) -> dict[str, dict[str, Any]]:
    library = _load_library()
    table = library.rcl_yaml_node_struct_init(library.rcutils_get_default_allocator())
    try:
        if not parse(*arguments, table):
            raise ValueError(library.rcutils_get_error_state().decode(errors="replace").strip())
        section_count = table[0].count
        return {
            name.decode(): {
                section.names[index].decode(): _convert_variant(section.values[index])
                for index in range(section.count)
            }
            for name, section in zip(
                table[0].names[:section_count], table[0].sections[:section_count], strict=True
            )
        }
    finally:
        library.rcutils_reset_error()
        library.rcl_yaml_node_struct_fini(table)


def parse_parameter_file(path: Path) -> dict[str, dict[str, Any]]:
    """Parse a file with rcl. The caller must bound its size: rcl's time is quadratic in the parameter count.

    Returns:
        The values by section name (a node name pattern) and parameter name, in the order that rcl applies them.

    Raises:
        ValueError: With rcl's message, if it rejects the file.
    """
    return _parse_sections(_load_library().rcl_parse_yaml_file, os.fsencode(path))


def parse_parameter_value(text: str) -> Any:
    """Parse the VALUE of `-p NAME:=VALUE` with rcl.

    Raises:
        ValueError: rcl rejects `text`.
    """
    if not text:
        raise ValueError("it is empty. Write '' for an empty string.")
    sections = _parse_sections(_load_library().rcl_parse_yaml_value, b"node", b"name", os.fsencode(text))
    return sections["node"]["name"]


def check_arguments(arguments: Sequence[str]) -> bool:
    """Return whether rcl accepts `arguments` after `--ros-args`."""
    rcl = _load_rcl()
    library = _load_library()
    encoded_arguments = [b"--ros-args", *map(os.fsencode, arguments)]
    argv = (c_char_p * len(encoded_arguments))(*encoded_arguments)
    parsed_arguments = ctypes.pointer(c_void_p())  # rcl_arguments_t holds one pointer
    status = rcl.rcl_parse_arguments(
        len(argv), argv, library.rcutils_get_default_allocator(), parsed_arguments
    )
    library.rcutils_reset_error()
    if status:
        return False
    unknown_count = rcl.rcl_arguments_get_count_unparsed_ros(parsed_arguments)
    rcl.rcl_arguments_fini(parsed_arguments)
    return not unknown_count
