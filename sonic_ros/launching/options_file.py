"""The generated ROS parameter file in which the launcher passes `Options` to each process.

On a command line, an option such as a namespace or a path could contain another process's name, and
`pgrep -f controller` would then match more than the controller.
"""

import contextlib
import dataclasses
import string
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from sonic_ros.errors import InputError
from sonic_ros.launching.generated_files import write_temporary_file
from sonic_ros.launching.options import Options
from sonic_ros.parameters.file_writer import format_parameter_file
from sonic_ros.parameters.remapping import NAMESPACE_RULE_SOURCE
from sonic_ros.parameters.ros_arguments import PARAMETER_FILE_FLAG, RosArguments, split_command_line
from sonic_ros.parameters.sections import read_sections

_SUFFIX = ".sonic_options.yaml"
_SECTION_NAME = "/sonic_launch"  # matches no node
_LISTENER_PREFIX = "listener_environment."
_UNQUOTED_CHARACTERS = string.punctuation.replace("%", "") + " "


def _encode_value(value: Any) -> Any:
    """Percent-encode strings: a path need not be UTF-8, as YAML must be."""
    if isinstance(value, list):
        return list(map(_encode_value, value))
    return quote(value, _UNQUOTED_CHARACTERS, errors="surrogateescape") if isinstance(value, str) else value


def _decode_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decode_value, value))
    return unquote(value, errors="surrogateescape") if isinstance(value, str) else value


def write_options_file(options: Options) -> Path:
    """Store `options` in a temporary file, and return its path for `remove_options_file`."""
    values = dataclasses.asdict(options)
    for name, value in values.pop("listener_environment").items():
        values[_LISTENER_PREFIX + name] = False if value is None else value
    encoded_values = {name: _encode_value(value) for name, value in values.items()}
    return write_temporary_file(format_parameter_file({_SECTION_NAME: encoded_values}), _SUFFIX)


def read_options_file(path: Path) -> Options:
    """Return the options that `write_options_file` stored in `path`."""
    values: dict[str, Any] = {"listener_environment": {}}
    for name, encoded_value in read_sections(path)[_SECTION_NAME].items():
        value = _decode_value(encoded_value)
        if name.startswith(_LISTENER_PREFIX):
            variable_name = name.removeprefix(_LISTENER_PREFIX)
            values["listener_environment"][variable_name] = None if value is False else value
        else:
            values[name] = value
    return Options(**values)


def remove_options_file(path: Path) -> None:
    """Remove the file, unless another process has already done so."""
    with contextlib.suppress(OSError):
        path.unlink()


def read_process_options(argv: list[str]) -> tuple[Options, Path]:
    """Return a process's options, with the other ROS arguments of `argv` applied, and the path of their file.

    Raises:
        InputError: `argv` names no options file, or has an invalid ROS argument.
    """
    arguments = RosArguments.parse(split_command_line(argv)[1])
    paths = [text for _, text in arguments.parameter_arguments if text.endswith(_SUFFIX)]
    if not paths:
        raise InputError(
            "This executable is started by a launch file, or by `sonic sim`, `real`, `host` or `watchdog`, which "
            "validate the input and configure DDS. Run one of those; they accept --ros-args."
        )
    arguments.parameter_arguments.remove((PARAMETER_FILE_FLAG, paths[-1]))
    options = read_options_file(Path(paths[-1]))
    namespace_rules = [rule for rule in arguments.remap_rules if rule.source == NAMESPACE_RULE_SOURCE]
    if namespace_rules:
        options.namespace = namespace_rules[0].target.strip("/")
    arguments.remap_rules = [rule for rule in arguments.remap_rules if rule not in namespace_rules]
    options.ros_arguments += arguments.to_list()
    return options, Path(paths[-1])
