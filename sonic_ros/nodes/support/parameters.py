"""Exposes the fields of settings dataclasses as ROS parameters."""

import sys
from collections.abc import Iterable
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node

from sonic_ros.errors import InputError
from sonic_ros.parameters.fields import Parameter, iter_parameters

_MAX_INTEGER = 2**63 - 1


def _create_descriptor(parameter: Parameter) -> Any:
    descriptor = ParameterDescriptor(description=parameter.description, read_only=not parameter.is_live)
    if type(parameter.value) is float:
        low = max(parameter.low, -sys.float_info.max)
        high = min(parameter.high, sys.float_info.max)
        descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    elif type(parameter.value) is int:
        low = max(parameter.low, -_MAX_INTEGER)
        high = min(parameter.high, _MAX_INTEGER)
        descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high), step=1)]
    return descriptor


def declare_parameters(node: Node, settings: Any, groups: Iterable[str]) -> None:
    """Declare settings as parameters of `node`, and write valid updates back to `settings`.

    An update of several parameters is applied only if all of its values are valid.

    Args:
        node: The node that owns the parameters.
        settings: A dataclass whose fields are settings dataclasses. It receives the node's overrides.
        groups: The fields of `settings` to declare, as `GROUP.NAME`.
    """
    parameters = {
        parameter.name: parameter
        for group in groups
        for parameter in iter_parameters(getattr(settings, group), f"{group}.")
    }
    for parameter in parameters.values():
        declared = node.declare_parameter(parameter.name, parameter.value, _create_descriptor(parameter))
        parameter.set_value(declared.value)

    def apply_updates(updates: list[Any]) -> SetParametersResult:
        try:
            values = {
                update.name: parameters[update.name].validate_value(update.value)
                for update in updates
                if update.name in parameters
            }
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        for name, value in values.items():
            parameters[name].set_value(value)
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(apply_updates)
