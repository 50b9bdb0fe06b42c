"""Converts between loans and the `sonic_ros/msg` messages of the same names."""

from typing import Any

import numpy as np

from sonic_ros import msg
from sonic_ros.errors import InputError
from sonic_ros.nodes.support.messages import fill_message
from sonic_ros.pipeline import loans
from sonic_ros.text import escape_text

# The payloads from which a tick's action is computed. Each is valid only on the tick that it names.
TICK_LOAN_TYPES = (loans.ControlState, loans.Observation, loans.Token, loans.Action)


def get_message_type(loan_type: type[loans.Loan]) -> Any:
    """Return the message class that carries `loan_type` between processes, or None if there is none."""
    return getattr(msg, loan_type.__name__) if loan_type in loans.MESSAGE_LOAN_TYPES.values() else None


def copy_loan_to_message(loan: loans.Loan, message: Any) -> None:
    """Fill `message`. Scalars get the types of its fields, since rclpy's serialiser aborts on any other."""
    values = {}
    for name in message.get_fields_and_field_types():
        value = getattr(loan, name)
        field_type = type(getattr(message, name))
        if field_type is str:
            value = escape_text(str(value))
        elif field_type in (bool, int, float):
            value = field_type(value)
        values[name] = value
    fill_message(message, values)


def copy_message_to_loan(message: Any, loan: loans.Loan) -> None:
    """Fill `loan`.

    Raises:
        InputError: An array of `message` has another size than the loan's. The loan is then unchanged.
    """
    values = {name: getattr(message, name) for name in message.get_fields_and_field_types()}
    for name, value in values.items():
        buffer = getattr(loan, name)
        if name in loan.resizable_fields:
            values[name] = np.array(value, buffer.dtype)
        elif isinstance(buffer, np.ndarray) and len(value) != buffer.size:
            raise InputError(f"{name} has {len(value)} values; expected {buffer.size}")
    for name, value in values.items():
        setattr(loan, name, value)
