"""Conditions that compare a device scalar with a constant, so that no kernel has to decide."""

import numbers
from dataclasses import dataclass
from typing import Any, NoReturn

from ._errors import ArgumentError, fail, type_name


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """A condition that `greater` or one of its kin made. It is read when control reaches it."""

    _array: Any
    _operator: str
    _constant: int | float

    def __bool__(self) -> NoReturn:
        fail(
            ArgumentError,
            "a comparison is made on the device, and has no truth value on the host",
            "Pass it to capture_if or capture_while.",
        )

    def __repr__(self) -> str:
        # Printing the array would wait for the GPU.
        return f"Comparison({type_name(self._array)} {self._operator} {self._constant})"


def unpack(condition: Any) -> tuple[Any, tuple[str, int | float] | None]:
    """A condition's array, and its comparison if it has one."""
    if isinstance(condition, Comparison):
        return condition._array, (condition._operator, condition._constant)
    return condition, None


def _compare(array: Any, operator: str, constant: object) -> Comparison:
    if not isinstance(constant, numbers.Real):
        fail(
            ArgumentError,
            f"a condition compares with a number, not with {type_name(constant)}",
            "To compare two arrays, write the result into a third in the body, and pass that.",
        )
    exact = int(constant) if isinstance(constant, numbers.Integral) else float(constant)
    if exact != exact:
        fail(ArgumentError, "a condition cannot compare with NaN")
    return Comparison(array, operator, exact)


def greater(array: Any, constant: float) -> Comparison:
    """The condition `array > constant`, for an array of one element."""
    return _compare(array, ">", constant)


def greater_equal(array: Any, constant: float) -> Comparison:
    """The condition `array >= constant`, for an array of one element."""
    return _compare(array, ">=", constant)


def less(array: Any, constant: float) -> Comparison:
    """The condition `array < constant`, for an array of one element."""
    return _compare(array, "<", constant)


def less_equal(array: Any, constant: float) -> Comparison:
    """The condition `array <= constant`, for an array of one element."""
    return _compare(array, "<=", constant)


def equal(array: Any, constant: float) -> Comparison:
    """The condition `array == constant`, for an array of one element."""
    return _compare(array, "==", constant)


def not_equal(array: Any, constant: float) -> Comparison:
    """The condition `array != constant`, for an array of one element."""
    return _compare(array, "!=", constant)
