"""Python's comparisons, with `is`, `in` and `isinstance` for symbolic values."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import torch

from ..refusal import refuse
from ..tracing import branches, choice, lists, text
from ..tracing.choice import DeviceChoice
from ..tracing.number import DeviceNumber, kind_of, negate
from ..tracing.sized import DeviceSized
from ..tracing.sparse import DeviceSparse
from ..tracing.tails import tail_of
from ..tracing.text import DeviceText
from ..tracing.trace import Trace, current
from . import access
from .unaware import handed

_COLLECTIONS = (list, tuple, set, frozenset, range)


def is_same(left: Any, right: Any) -> Any:
    if left is right or Trace.active is None:
        return left is right
    for one, other in ((left, right), (right, left)):
        if isinstance(one, DeviceChoice):
            return one.where([is_same(option, other) for _, option in one.options])
    if kind_of(left) is bool and kind_of(right) is bool:
        return left == right
    ones, others = ({id(each) for each in current().may_be(side)} for side in (left, right))
    if not ones.isdisjoint(others):
        refuse("a tensor decides whether these are one object", "Keep a bool that says so.")
    return False


def equal(left: Any, right: Any) -> Any:
    for one, other in ((left, right), (right, left)):
        if isinstance(one, DeviceChoice) and not text.is_unknown(other):
            options = [option for _, option in one.options]
            if all(option is None or isinstance(option, str) for option in options):
                return one.where([bool(option == other) for option in options])
    return handed(left) == handed(right)


def is_in(item: Any, items: Any) -> Any:
    if isinstance(item, DeviceChoice) or isinstance(items, DeviceChoice):
        return branches.split_call(is_in, (item, items), {})
    if test := access.method(items, "__contains__"):
        return access.truth(test(item))
    if tail := tail_of(items):
        are_alike = tail.layout == (kind_of(item),)
        items = lists.columns(items)[1][0] if are_alike else access.whole(items)
    if isinstance(items, torch.Tensor | DeviceSized) and text.is_unknown(items):
        return access.truth((items == item).any())
    if text.is_unknown(item) and kind_of(item) and isinstance(items, _COLLECTIONS):
        if isinstance(items, range) and kind_of(item) is int:
            low, high = sorted((items[0], items[-1])) if items else (1, 0)
            return (item >= low) & (item <= high) & ((item - low) % abs(items.step) == 0)
        return functools.reduce(operator.or_, (access.truth(item == v) for v in items), False)
    if access.has_gaps(items) and choice.may_be_unset(held := dict.get(items, item)):
        return negate(access.is_unset(held))
    return handed(item) in (items if isinstance(items, dict) else handed(items))


def of_type(value: Any, question: Callable[[Any], Any]) -> Any:
    """The answer to a question about a value's type."""
    if isinstance(value, DeviceChoice):
        answers = [of_type(option, question) for _, option in value.options]
        if all(isinstance(answer, bool) for answer in answers):
            return value.where(answers)
        return branches.for_each_option(value, lambda option: of_type(option, question))
    first, *others = (question(_sample(each)) for each in current().may_be(value))
    if any(other != first for other in others):
        refuse("a tensor decides this value's type", "Give it one type throughout.")
    return first


def _sample(value: Any) -> Any:
    if isinstance(value, DeviceNumber):
        return sys.modules["numpy"].float64() if value.is_numpys else value.kind()
    if isinstance(value, DeviceSized):
        return value.padded
    if isinstance(value, DeviceSparse):
        return value.entries
    return "" if isinstance(value, DeviceText) else value


def is_instance(value: Any, kinds: Any) -> Any:
    return of_type(value, lambda each: isinstance(each, kinds))


BY_NAME: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": equal,
    "NotEq": lambda left, right: handed(left) != handed(right),
    "Lt": lambda left, right: handed(left) < handed(right),
    "LtE": lambda left, right: handed(left) <= handed(right),
    "Gt": lambda left, right: handed(left) > handed(right),
    "GtE": lambda left, right: handed(left) >= handed(right),
    "Is": is_same,
    "IsNot": lambda left, right: negate(is_same(left, right)),
    "In": is_in,
    "NotIn": lambda left, right: negate(is_in(left, right)),
}
"""By the names of their nodes in a syntax tree."""
