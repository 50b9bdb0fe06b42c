"""Errors that are shown to the user as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """User input is invalid. The message names the input, the cause and the fix."""


class CheckError(Exception):
    """A check of the engines, the link or the robot failed. The message names the cause and the fix."""


class CommandRejectedError(Exception):
    """A valid command cannot be executed in the current state. The message gives the reason."""


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that lists the three `known_names` most similar to `name`."""
    nearest_names = difflib.get_close_matches(name, sorted(known_names), n=3, cutoff=0.0)
    return f"The nearest known names are {', '.join(nearest_names)}."


def create_namespace_error(value: str, option_name: str = "namespace") -> InputError:
    """Return the error for an option whose `value` is not a valid ROS namespace."""
    return InputError(f"{option_name} is {value!r}; expected letters, digits, _ and /, as in /g1.")
