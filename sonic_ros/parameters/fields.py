"""Settings as dataclass fields with a description and range.

The same fields become ROS parameters (`group.field`), entries of a parameter file and attributes in Python.
"""

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sonic_ros.errors import InputError, format_suggestion
from sonic_ros.parameters.overrides import ParameterOverrides, ParameterSource, resolve_overrides
from sonic_ros.parameters.sections import read_sections

T = TypeVar("T")


def setting(
    default: T, description: str, *, low: float = 0.0, high: float = math.inf, live: bool = False
) -> T:
    """Declare a dataclass field that is also a ROS parameter.

    Args:
        default: The default value, copied for each instance. It determines the parameter's type.
        description: The text for the parameter descriptor, config/sonic.yaml and error messages.
        low: The inclusive lower bound of a number.
        high: The inclusive upper bound of a number.
        live: Whether the parameter can be changed at run time.
    """
    metadata = {"description": description, "low": low, "high": high, "is_live": live}
    field: T = dataclasses.field(default_factory=lambda: copy(default), metadata=metadata)
    return field


class Parameter(NamedTuple):
    """A reference to one value in a tree of settings, with the metadata from `setting`.

    Attributes:
        name: The dotted ROS parameter name.
        container: The mapping that stores the value under `key`.
    """

    name: str
    container: dict[str, Any]
    key: str
    description: str
    low: float
    high: float
    is_live: bool

    @property
    def value(self) -> Any:
        """The current value."""
        return self.container[self.key]

    def validate_value(self, value: Any) -> Any:
        """Return `value`, with an int converted for a float parameter.

        Raises:
            InputError: `value` has the wrong type or is out of range.
        """
        expected_type = type(self.value)
        if expected_type is float and type(value) is int:
            value = float(value)
        if type(value) is not expected_type:
            raise InputError(
                f"{self.name} is {value!r:.60}, but must be of type {expected_type.__name__}. {self.description}"
            )
        if expected_type in (int, float) and not (self.low <= value <= self.high and math.isfinite(value)):
            raise InputError(
                f"{self.name} is {value}, but must be in the range {self.low} to {self.high}. {self.description}"
            )
        return value

    def set_value(self, value: Any) -> None:
        """Validate `value` and store it in the settings."""
        self.container[self.key] = self.validate_value(value)


def iter_parameters(settings: Any, prefix: str = "") -> Iterator[Parameter]:
    """Yield every parameter in a tree of settings dataclasses. A dict field yields one for each key."""
    for field in dataclasses.fields(settings):
        name = prefix + field.name
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            yield from iter_parameters(value, f"{name}.")
        elif isinstance(value, dict):
            yield from (Parameter(f"{name}.{key}", value, key, **field.metadata) for key in value)
        else:
            yield Parameter(name, vars(settings), field.name, **field.metadata)


def assign_values(settings: T, values: Mapping[str, Any]) -> T:
    """Set `values`, keyed by dotted parameter name, in `settings`, and return `settings`.

    Raises:
        InputError: A name is unknown or a value is invalid.
    """
    parameters = {parameter.name: parameter for parameter in iter_parameters(settings)}
    for name, value in values.items():
        if any(known_name.startswith(f"{name}.") for known_name in parameters):
            raise InputError(
                f"{name} is a group, but has the value {value!r:.60}. Indent its parameters below it with spaces."
            )
        if name not in parameters:
            raise InputError(f"There is no parameter {name}. {format_suggestion(name, parameters)}")
        parameters[name].set_value(value)
    return settings


def assign_from_source(
    settings: Any, source: ParameterSource, namespace: str, custom_nodes: Collection[str] = ()
) -> ParameterOverrides:
    """Apply and return the values that `source` sets for our nodes. See `resolve_overrides` for the arguments."""
    known_names = {parameter.name for parameter in iter_parameters(settings)}
    overrides = resolve_overrides(source, namespace, known_names, custom_nodes)
    try:
        assign_values(settings, overrides.values)
    except InputError as error:
        raise InputError(f"{source.label}: {error}") from None
    return overrides


def assign_from_file(settings: T, path: Path, namespace: str = "") -> T:
    """Apply the values that a ROS parameter file sets for our nodes in `namespace`, and return `settings`."""
    assign_from_source(settings, ParameterSource(str(path), read_sections(path)), namespace)
    return settings
