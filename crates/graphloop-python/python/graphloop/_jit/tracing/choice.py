"""A value whose very type depends on the path that the device has taken."""

from typing import Any, NamedTuple

import torch

from ..state.walk import Holder
from . import number
from .number import DeviceNumber
from .symbolic import Symbolic, with_operators
from .trace import Trace

UNSET = object()
"""The option of a variable, an attribute or an entry that some paths do not set."""
_EXACT_IN_FLOATS = 2**53
_SAME_FOR_A_TENSOR = {"add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne"}


class Option(NamedTuple):
    is_taken: DeviceNumber
    value: Any


@with_operators
class DeviceChoice(Symbolic, Holder):
    """One of several values, such as `None` or a tensor. An operation is traced for each."""

    __slots__ = ("options",)

    def __init__(self, options: list[Option]) -> None:
        self.options = options

    def held(self) -> list[Any]:
        return [value for _, value in self.options]

    @property
    def may_be_unset(self) -> bool:
        return any(value is UNSET for _, value in self.options)

    def where(self, holds: list[Any]) -> bool | DeviceNumber:
        """Whether a test holds, given whether it does for each option."""
        if all(each is holds[0] for each in holds):
            return holds[0]
        pairs = zip(self.options, holds, strict=True)
        found: Any = False
        for (is_taken, _), each in pairs:
            if each is not False:
                term = is_taken if each is True else is_taken & each
                found = term if found is False else found | term
        result = DeviceNumber(found.tensor)
        if all(isinstance(each, bool) for each in holds):
            result.reveals = self, holds
        return result


def among(options: list[Option]) -> Any:
    return DeviceChoice(options) if len(options) > 1 else options[0].value


def options_of(value: Any) -> list[Any]:
    return value.options if isinstance(value, DeviceChoice) else [(True, value)]


def may_be_unset(value: Any) -> bool:
    return isinstance(value, DeviceChoice) and value.may_be_unset


def narrow(trace: Trace, choice: DeviceChoice, are_left: list[bool]) -> Any:
    """Gives all that holds a choice the options that are left on this path."""
    known = among([each for each, left in zip(choice.options, are_left, strict=True) if left])
    settle(trace, choice, known)
    return known


def settle(trace: Trace, symbol: Symbolic, known: Any) -> None:
    """Gives all that holds a symbolic value what that is known to be on this path."""
    for place, contents in trace.heap.save(trace.roots()).values():
        if any(held is symbol for held in contents.values()):
            items = ((key, known if held is symbol else held) for key, held in contents.items())
            place.restore({key: held for key, held in items if held is not UNSET})


def unified(name: str, choice: DeviceChoice, other: Any) -> Any:
    """One value that a binary operator treats as it would each option, or `None`.

    So `best = inf`, compared with a tensor, needs no branch.
    """
    values = [value for _, value in choice.options]
    if isinstance(other, torch.Tensor):
        dtype, tensors = other.dtype, [each for each in values if not number.kind_of(each)]
        fits = name in _SAME_FOR_A_TENSOR and dtype in (torch.float32, torch.float64)
        if not fits or not all(_is_plain_scalar(each, other) for each in tensors):
            return None
    else:
        dtype = torch.float64
        if number.kind_of(other) is not float or not all(map(number.kind_of, values)):
            return None
    wholes = (each for each in values if number.kind_of(each) is int)
    if any(max(map(abs, number.bounds_of(each))) > _EXACT_IN_FLOATS for each in wholes):
        return None
    if any(number.kind_of(each) is bool for each in values):
        return None
    *firsts, result = (number.tensor_of(v, dtype) if number.kind_of(v) else v for v in values)
    for (is_taken, _), value in zip(choice.options, firsts, strict=False):
        result = torch.where(is_taken.tensor, value, result)
    if isinstance(other, torch.Tensor):
        return result
    return DeviceNumber(result, was_read=any(getattr(each, "was_read", False) for each in values))


def _is_plain_scalar(value: Any, like: torch.Tensor) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    is_like = (value.dtype, value.device) == (like.dtype, like.device)
    return is_like and not value.dim() and not value.requires_grad
