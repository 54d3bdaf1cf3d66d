"""Which values one phi can hold, and which may be the options of one choice."""

import enum
import types
from typing import Any

import torch

from ..state import atoms, classes, places
from ..state.heap import Heap, State, no_torch_function
from . import number, tails
from .choice import UNSET, options_of
from .number import DeviceNumber
from .symbolic import Lost
from .text import Later

KEEP = "Give it one shape and type throughout."
NO_VALUE = ("whether it has a value", "Give it one beforehand.")
ABSENT: Any = object()
"""What a path gives for an option that it does not take."""
MOST_OPTIONS = 6


class Mismatch(Exception):
    """How values differ so that no phi can hold them."""

    def __init__(self, what: str, remedy: str, lost: Lost | None = None) -> None:
        super().__init__(what, remedy)
        self.lost = lost


def sort_of(value: Any, state: State | None) -> object:
    """Equal for values that one phi can hold. Given their state, lists must be as long."""
    if not isinstance(value, enum.Enum) and (kind := number.kind_of(value)):
        return kind
    if isinstance(value, torch.Tensor):
        with no_torch_function():
            return torch.Tensor, value.shape, value.dtype, value.device.type
    if (key := atoms.atom(value)) is not None:
        return key
    if isinstance(value, tuple):
        return tuple, type(value), None if tails.tail_of(value) else len(value)
    if isinstance(value, Later):
        return type(value), value.function, len(value.args)
    if isinstance(value, types.FunctionType | types.MethodType):
        parts = [getattr(value, "__code__", None), *(places.parts_of(value) or ())]
        return tuple(atoms.atom(part) or id(part) for part in parts)
    if not is_copied(value):
        return id(value)
    if state is None or (entry := state.get((places.SEQUENCE, id(value)))) is None:
        return type(value)
    return type(value), None if tails.tail_of([*entry[1].values()]) else len(entry[1])


def check_options(heap: Heap, samples: list[Any], start: list[Any] | None) -> None:
    """Whether one choice can hold them. `start` has the options at the start of a loop."""
    is_bounded = len(samples) <= MOST_OPTIONS
    if start is not None:
        check_unset(samples)
        # Each pass may bring another shape, or another new object.
        for family in (torch.Tensor, tuple, Later):
            is_bounded &= sum(isinstance(each, family) for each in samples) < 2
        first = set(map(id, start))
        is_bounded &= all(
            is_data(each) or is_copied(each) or id(each) in first
            for each in samples
            if not heap.is_old(each)
        )
    if not is_bounded:
        raise Mismatch(f"the shape or type ({_kinds(samples)})", KEEP)


def check_unset(values: list[Any]) -> None:
    """Most variables that only some paths set are never read again, so no object is copied."""
    options = [each for value in values if value is not ABSENT for _, each in options_of(value)]
    if any(each is UNSET for each in options) and not all(map(is_data, options)):
        raise Mismatch(*NO_VALUE)


def is_data(value: Any) -> bool:
    """Whether it holds nothing but tensors that could be changed."""
    if isinstance(value, tuple):
        return all(map(is_data, value))
    is_plain = value is UNSET or atoms.atom(value) is not None
    return is_plain or isinstance(value, torch.Tensor | DeviceNumber | Later | Lost)


def is_copied(value: Any) -> bool:
    """Whether a new object can stand for any of several of its type."""
    holders = places.kinds_of(type(value))
    is_unique = isinstance(value, torch.nn.Module | types.CellType | torch.Tensor)
    is_unique |= classes.has_finalizer(type(value))
    return bool(holders) and not is_unique and places.ITERATOR not in holders


def _kinds(values: list[Any]) -> str:
    names = (
        f"{str(v.dtype).removeprefix('torch.')}{list(v.shape)}"
        if isinstance(v, torch.Tensor)
        else (number.kind_of(v) or type(v)).__name__
        for v in values
    )
    return " or ".join(dict.fromkeys(names))
