"""One in-process topic: the loan that its publisher writes, and the read-only view that subscribers receive.

Both are instances of classes that are derived for the topic. Their properties do the checks, so that publishing
costs nothing: with cold caches, each Python call on the way to the command takes several microseconds.
"""

import copy
from dataclasses import fields
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sonic_ros.pipeline.loans import Loan


def _create_read_only_view(values: ArrayLike) -> NDArray[Any]:
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


def _create_buffer_property(description: str, storage_name: str, buffer: NDArray[Any]) -> property:
    """Return a property whose value is `buffer`, the class attribute `storage_name`. An assignment copies into it."""

    def copy_into_buffer(loan: Loan, values: ArrayLike) -> None:
        if np.shape(values) != buffer.shape:
            raise ValueError(f"{description} has shape {np.shape(values)}; expected {buffer.shape}")
        buffer[...] = values

    return property(attrgetter(storage_name), copy_into_buffer)


def _reject_assignment(view: Loan, name: str, value: object) -> NoReturn:
    raise AttributeError(
        f"cannot set {name}: a received {type(view).__name__} is read-only; use borrow_loan(copy_from=...)"
    )


def _copy_payload(payload: Loan, memo: object = None) -> Loan:
    """Return an independent, writable instance of the payload's declared class."""
    values = {field.name: copy.deepcopy(getattr(payload, field.name)) for field in fields(payload)}
    loan_type: type[Loan] = type(payload).__base__  # type: ignore[assignment]
    return loan_type(**values)


class Topic:
    """The two objects through which a topic's payload is accessed.

    Args:
        name: The resolved topic name.
        prototype: Provides the class, the initial values and the arrays.

    Attributes:
        loan_type: The class of `prototype`.
        loan: The object that publishers fill. An assignment to an array field copies into it.
        view: Shows the loan's current values, and rejects every modification.
    """

    def __init__(self, name: str, prototype: Loan) -> None:
        self.name = name
        self.loan_type = type(prototype)
        self._field_names = [field.name for field in fields(prototype)]
        loan_members: dict[str, Any] = {
            "__slots__": (),
            "__copy__": _copy_payload,
            "__deepcopy__": _copy_payload,
        }
        view_members: dict[str, Any] = {**loan_members, "__setattr__": _reject_assignment}
        for field_name in self._field_names:
            value = getattr(prototype, field_name)
            get_value = attrgetter(f"_loan.{field_name}")
            if field_name in prototype.resizable_fields:
                view_members[field_name] = property(
                    lambda view, get_value=get_value: _create_read_only_view(get_value(view))  # type: ignore[misc]
                )
            elif isinstance(value, np.ndarray):
                storage_name = f"_{field_name}_buffer"
                loan_members[storage_name] = value
                loan_members[field_name] = _create_buffer_property(
                    f"{field_name} on {name}", storage_name, value
                )
                view_members[field_name] = _create_read_only_view(value)
            else:
                view_members[field_name] = property(get_value)
        self.loan: Loan = object.__new__(type(self.loan_type.__name__, (self.loan_type,), loan_members))
        view_members["_loan"] = self.loan
        self.view: Loan = object.__new__(type(self.loan_type.__name__, (self.loan_type,), view_members))
        self.copy_into_loan(prototype)

    def copy_into_loan(self, source: Loan) -> None:
        """Copy every field of `source`, which must be of the topic's type."""
        if not isinstance(source, self.loan_type):
            raise TypeError(
                f"copy_from is a {type(source).__name__}, but {self.name} carries {self.loan_type.__name__}"
            )
        for field_name in self._field_names:
            value = getattr(source, field_name)
            setattr(self.loan, field_name, value.copy() if field_name in source.resizable_fields else value)
