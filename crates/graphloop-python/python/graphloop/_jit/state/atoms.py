"""Values without parts, and when one value can stand for another."""

import enum
import itertools
import operator
import sys
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from . import classes

Contents: TypeAlias = dict[Any, Any]


@dataclass(frozen=True)
class History:
    """What an operator can change about a tensor, and nothing can change back."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    grad_fn: object = field(hash=False)


@dataclass(frozen=True)
class Skeleton:
    """A copy of a container, with `...` for each tensor."""

    container: Any = field(hash=False)


PLAIN = {type(None), bool, int, str, bytes, range, torch.Size, torch.dtype, torch.device}
PLAIN |= {History, Skeleton}
"""Types whose equal values can stand for one another."""


def atom(value: Any) -> object | None:
    """For a value without parts, a key that is equal for just those that can stand for it."""
    kind = type(value)
    if kind in PLAIN:
        return kind, value
    if isinstance(value, float | complex) or (kind.__module__ == "numpy" and _is_scalar(kind)):
        # NaN is not equal to itself, and -0.0 is equal to 0.0.
        return kind, repr(value)
    return (kind, value) if isinstance(value, int | str | enum.Enum) else None


def has_own_class(value: Any) -> bool:
    """Whether such a value has methods of the user's, as the member of an enum may."""
    return type(value) not in PLAIN and not classes.is_foreign(type(value))


def _is_scalar(kind: type) -> bool:
    """A record of NumPy's is a view of its array."""
    numpy = sys.modules["numpy"]
    return issubclass(kind, numpy.generic) and not issubclass(kind, numpy.void)


def same(one: Any, other: Any) -> bool:
    """Whether one value can stand for the other."""
    return one is other or ((key := atom(one)) is not None and key == atom(other))


def flat(contents: Contents) -> list[Any]:
    """Keys and values in turn."""
    return [*itertools.chain.from_iterable(contents.items())]


def same_contents(one: Contents, other: Contents) -> bool:
    if len(one) != len(other):
        return False
    these, those = (*one, *one.values()), (*other, *other.values())
    return all(map(operator.is_, these, those)) or all(map(same, these, those))
