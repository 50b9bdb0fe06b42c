"""Sorts the arguments after `--ros-args` into remap rules, parameters and the rest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sonic_ros.errors import InputError
from sonic_ros.parameters.overrides import ParameterSource
from sonic_ros.parameters.rcl_parser import check_arguments, parse_parameter_value
from sonic_ros.parameters.remapping import RemapRule
from sonic_ros.parameters.sections import read_sections

ROS_ARGS_FLAG = "--ros-args"
_END_FLAG = "--"
_REMAP_FLAGS = ("-r", "--remap")
_PARAMETER_FLAGS = ("-p", "--param")
PARAMETER_FILE_FLAG = "--params-file"
_FLAGS_WITH_VALUE = (
    *_REMAP_FLAGS,
    *_PARAMETER_FLAGS,
    PARAMETER_FILE_FLAG,
    "-e",
    "--enclave",
    "--log-level",
    "--log-config-file",
    "--log-file-name",
)


def split_command_line(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the arguments outside, and those inside, the sections from `--ros-args` to `--` or the end."""
    program_arguments: list[str] = []
    ros_arguments: list[str] = []
    destination = program_arguments
    for argument in argv:
        if argument == ROS_ARGS_FLAG:
            destination = ros_arguments
        elif argument == _END_FLAG and destination is ros_arguments:
            destination = program_arguments
        else:
            destination.append(argument)
    return program_arguments, ros_arguments


def format_remap_arguments(rules: Iterable[RemapRule]) -> list[str]:
    """Return `-r RULE` for each of `rules`."""
    return [argument for rule in rules for argument in ("-r", str(rule))]


def _read_parameter_source(flag: str, text: str) -> ParameterSource:
    if flag == PARAMETER_FILE_FLAG:
        return ParameterSource(text, read_sections(Path(text)), is_shared=True)
    label = f"{flag} {text:.100}"
    match_text, separator, value_text = text.partition(":=")
    node_name, _, name = match_text.rpartition(":")
    if not (separator and name):
        raise InputError(f"{label}: expected NAME:=VALUE or NODE:NAME:=VALUE.")
    try:
        value = parse_parameter_value(value_text)
    except ValueError as error:
        raise InputError(f"{label}: the value is not valid for a ROS parameter: {error}") from None
    return ParameterSource(label, {f"/**/{node_name}" if node_name else "/**": {name: value}}, is_shared=True)


@dataclass
class RosArguments:
    """The arguments after `--ros-args`, each list in its original order.

    Attributes:
        remap_rules: Includes the rules for `__ns` and `__node`.
        parameter_arguments: The flag and value of each `-p` and `--params-file`.
        other_arguments: The rest, such as `--log-level debug`.
    """

    remap_rules: list[RemapRule] = field(default_factory=list)
    parameter_arguments: list[tuple[str, str]] = field(default_factory=list)
    other_arguments: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> "RosArguments":
        """Sort `arguments`, and check all but the parameters with rcl.

        Raises:
            InputError: An argument is unknown or malformed.
        """
        parsed_arguments = cls()
        remaining_arguments = iter(arguments)
        for flag in remaining_arguments:
            group = [flag]
            if flag in _FLAGS_WITH_VALUE:
                value = next(remaining_arguments, None)
                if value is None:
                    raise InputError(f"The ROS argument {flag} has no value.")
                group.append(value)
            if flag in (*_PARAMETER_FLAGS, PARAMETER_FILE_FLAG):
                parsed_arguments.parameter_arguments.append((flag, group[1]))
                continue
            if not check_arguments(group):
                raise InputError(
                    f"{' '.join(group)!r:.200} is not a valid ROS argument. Expected -r FROM:=TO, -p NAME:=VALUE, "
                    "--params-file FILE or a logging option. Put sonic's own options before --ros-args."
                )
            if flag in _REMAP_FLAGS:
                parsed_arguments.remap_rules.append(RemapRule.parse(group[1]))
            else:
                parsed_arguments.other_arguments += group
        return parsed_arguments

    def read_parameter_sources(self) -> list[ParameterSource]:
        """Parse each `-p` and read each `--params-file`.

        Raises:
            InputError: A value or a file is invalid.
        """
        return [_read_parameter_source(flag, text) for flag, text in self.parameter_arguments]

    def to_list(self) -> list[str]:
        """Return equivalent arguments, without `--ros-args`."""
        parameter_arguments = [argument for pair in self.parameter_arguments for argument in pair]
        return [*format_remap_arguments(self.remap_rules), *parameter_arguments, *self.other_arguments]
