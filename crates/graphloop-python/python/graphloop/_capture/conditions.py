"""Conditions that compare device scalars and join the results, so that no kernel has to decide."""

import numbers
from dataclasses import dataclass
from typing import Any, NoReturn

from .. import _native
from .._errors import ArgumentError, fail, type_name


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """A condition that `greater`, `all_of` or one of their kin made.

    It is read when control reaches it. `a & b` is `all_of(a, b)`, and `a | b` is `any_of(a, b)`.
    """

    _operator: str
    """A sign such as ">", "all" or "any"."""
    _operands: tuple[Any, ...]
    """An array and its bound, or the conditions that are joined."""
    _count: int = 1
    """Its comparisons, at all depths."""

    def __bool__(self) -> NoReturn:
        fail(
            ArgumentError,
            "a comparison is made on the device, and has no truth value on the host",
            "Pass it to capture_if or capture_while. For `and` and `or`, use graphloop.all_of and "
            "graphloop.any_of.",
        )

    def __and__(self, other: Any) -> "Comparison":
        return all_of(self, other)

    def __rand__(self, other: Any) -> "Comparison":
        return all_of(other, self)

    def __or__(self, other: Any) -> "Comparison":
        return any_of(self, other)

    def __ror__(self, other: Any) -> "Comparison":
        return any_of(other, self)

    # NumPy and CuPy then leave `flag & comparison` to the methods above.
    __array_ufunc__ = None

    def __repr__(self) -> str:
        # Printing an array would wait for the GPU.
        shown = [
            repr(part) if isinstance(part, Comparison | int | float) else type_name(part)
            for part in self._operands
        ]
        if self._joins:
            return f"{self._operator}_of({', '.join(shown)})"
        return f"Comparison({shown[0]} {self._operator} {shown[1]})"

    @property
    def _joins(self) -> bool:
        return self._operator in ("all", "any")


def unpack(condition: Any) -> tuple[Any, tuple[str, Any] | None]:
    """A condition's first array and, unless it is just that, its operator and what follows it."""
    if not isinstance(condition, Comparison):
        return condition, None
    if condition._joins:
        parts = [unpack(part) for part in condition._operands]
        return parts[0][0], (condition._operator, parts)
    array, bound = condition._operands
    return array, (condition._operator, bound)


def arrays_of(condition: Any) -> list[Any]:
    """Those that a condition reads."""
    if isinstance(condition, Comparison):
        return [array for operand in condition._operands for array in arrays_of(operand)]
    return [condition] if _is_array(condition) else []


def holds_at_first(condition: Any, counter: Any) -> bool:
    """Whether it is sure to hold while a loop's pass counter is 0."""
    if not isinstance(condition, Comparison):
        return False
    if condition._joins:
        parts = (holds_at_first(part, counter) for part in condition._operands)
        return all(parts) if condition._operator == "all" else any(parts)
    array, bound = condition._operands
    is_counted = array is counter and isinstance(bound, int | float)
    return is_counted and condition._operator in ("<", "<=", "!=") and bound > 0


def _is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def _compare(array: Any, operator: str, bound: object) -> Comparison:
    if isinstance(bound, numbers.Real):
        bound = int(bound) if isinstance(bound, numbers.Integral) else float(bound)
        if bound != bound:
            fail(ArgumentError, "a condition cannot compare with NaN")
    elif not _is_array(bound):
        cause = f"a condition compares with a number or an array, not with {type_name(bound)}"
        fail(ArgumentError, cause)
    return Comparison(operator, (array, bound))


def _join(operator: str, conditions: tuple[Any, ...]) -> Comparison:
    if not conditions:
        fail(ArgumentError, f"{operator}_of needs at least one condition")
    for part in conditions:
        if not (isinstance(part, Comparison) or _is_array(part)):
            fail(
                ArgumentError,
                f"{operator}_of joins comparisons and arrays, not {type_name(part)}",
                "Give each as an argument of its own. A test on a Python value is made only once, "
                "at recording: keep the value in an array, or give the loop max_iterations.",
            )
    if len(conditions) == 1 and isinstance(conditions[0], Comparison):
        return conditions[0]
    count = sum(part._count if isinstance(part, Comparison) else 1 for part in conditions)
    if count > _native.MAX_COMPARISONS:
        fail(ArgumentError, f"a condition joins {_native.MAX_COMPARISONS} comparisons at most")
    return Comparison(operator, conditions, count)


def all_of(*conditions: Any) -> Comparison:
    """The condition that each of the `conditions` holds.

    A loop that it ends reports a NaN in any of them.
    """
    return _join("all", conditions)


def any_of(*conditions: Any) -> Comparison:
    """The condition that one of the `conditions` holds.

    A loop that it ends reports a NaN in any of them.
    """
    return _join("any", conditions)


def greater(array: Any, constant: Any) -> Comparison:
    """The condition `array > constant`, for an array of one element.

    `constant` is a number, which is rounded to the array's type if that is a float. Or it is
    another array of one element, of any type, which is read whenever `array` is.
    """
    return _compare(array, ">", constant)


def greater_equal(array: Any, constant: Any) -> Comparison:
    """The condition `array >= constant`. See `greater`."""
    return _compare(array, ">=", constant)


def less(array: Any, constant: Any) -> Comparison:
    """The condition `array < constant`. See `greater`."""
    return _compare(array, "<", constant)


def less_equal(array: Any, constant: Any) -> Comparison:
    """The condition `array <= constant`. See `greater`."""
    return _compare(array, "<=", constant)


def equal(array: Any, constant: Any) -> Comparison:
    """The condition `array == constant`. See `greater`."""
    return _compare(array, "==", constant)


def not_equal(array: Any, constant: Any) -> Comparison:
    """The condition `array != constant`. See `greater`."""
    return _compare(array, "!=", constant)
