"""What a `for` loops over, as a counter and a way to get each item, if the device can do that."""

import functools
import itertools
import math
import operator
import types
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..state import atoms
from ..tracing import branches, lists, number, text
from ..tracing.choice import DeviceChoice
from ..tracing.loops import SHORT, Counting
from ..tracing.number import DeviceNumber
from ..tracing.sized import DeviceSized
from ..tracing.tails import tail_of
from ..tracing.trace import current
from . import access, convert, generators, progress, standins
from .intercepts import callee

_BOUND = (types.MethodType, types.BuiltinMethodType)


def counted(items: Any) -> Counting | None:
    """The loop over it as one over a range, unless it is better unrolled."""
    if isinstance(items, range):
        return Counting(items.start, items.stop, items.step)
    if isinstance(items, Counting):
        return items
    found = _indexed(items)
    return found if found and _is_long(found.stop) else None


def _is_long(length: Any) -> bool:
    return isinstance(length, DeviceNumber) or length > SHORT


def _indexed(items: Any) -> Counting | None:
    """As a range from 0, by steps of 1."""
    if isinstance(items, Counting):
        return _from_zero(items)
    if isinstance(items, range):
        return Counting(0, len(items), 1, lambda at: items.start + at * items.step)
    if isinstance(items, torch.Tensor | DeviceSized):
        if not items.ndim or (torch.is_grad_enabled() and current().autograd.would_lose(items)):
            return None
        length = items.shape[0]
    elif tail_of(items) or (type(items) in (list, tuple) and _are_numbers(items)):
        length = lists.length(items)
    elif type(items) in (list, tuple) and (columns := _columns(items)):
        return Counting(0, len(items), 1, functools.partial(_row, items, [*items], columns))
    elif lists.is_table(items) and items.ndim == 1:
        length = len(items)
    else:
        return None

    def item(at: Any) -> Any:
        if not atoms.same(length, lists.length(items) if type(items) is list else length):
            number.refuse_number("a loop over a list that it changes")
        return access.Items(items)[at]

    if tail := tail_of(items):
        return Counting(0, length, 1, lambda at: _of_tail(items, tail, at))
    return Counting(0, length, 1, item)


def _from_zero(counting: Counting) -> Counting | None:
    start, step = counting.start, counting.step
    if abs(step) != 1 or number.kind_of(counting.stop) is not int:
        return None
    length = callee(max)(0, counting.stop - start if step > 0 else start - counting.stop)
    return Counting(
        0, length, 1, lambda at: _item(counting, start + at if step > 0 else start - at)
    )


def _of_tail(items: list[Any], tail: Any, at: Any) -> Any:
    if tail_of(items) is not tail:
        tail.refuse(what="a loop that changes its own list")
    return lists.get(items, at)


def _are_numbers(items: Any) -> bool:
    return len(kinds := set(map(type, items))) == 1 and kinds <= {int, float}


def _columns(items: Any) -> list[Any] | None:
    """Those of a long list of tuples of numbers."""
    if len(items) <= SHORT or any(type(r) is not tuple or len(r) != len(items[0]) for r in items):
        return None
    columns = [*zip(*items, strict=True)]
    return columns if all(map(_are_numbers, columns)) else None


def _row(items: Any, rows: list[Any], columns: list[Any], at: Any) -> Any:
    if len(items) != len(rows) or not all(map(operator.is_, items, rows)):
        number.refuse_number("a loop over a list that it changes")
    return tuple(access.Items(column)[at] for column in columns)


def counting(function: Any) -> Any:
    """As `callee`, for the call that makes what a `for` loops over."""
    if generators.is_generator(function):
        return _with_plain(functools.partial(generators.Unstarted, function))
    return counting_inside(function)


def counting_inside(function: Any) -> Any:
    """The same, for an argument there of `zip`, `enumerate` or their like."""
    if progress.is_bar(function):
        return functools.partial(_bar, function)
    owner = function.__self__ if isinstance(function, _BOUND) else None
    if isinstance(owner, torch.Tensor) and function.__name__ in _METHODS:
        return functools.partial(_of_tensor, _METHODS[function.__name__], function, owner)
    return _MAKERS.get(id(function)) or _with_plain(callee(function))


def _with_plain(function: Any) -> Any:
    """For a function that only has the name of one of those."""
    return lambda *args, **kwargs: function(*map(_plain, args), **kwargs)


def counting_if_unknown(function: Any) -> Any:
    """The same, for one whose result stays Python's own unless the device decides its length."""
    if id(function) not in _MAKERS:
        return _with_plain(callee(function))

    def make(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], DeviceChoice) and function is not range:
            made = (each._replace(value=make(each.value, **kwargs)) for each in args[0].options)
            return DeviceChoice([each._replace(value=_listed(each.value)) for each in made])
        is_unknown = any(map(_has_unknown_length, args))
        return (_MAKERS[id(function)] if is_unknown else callee(function))(*args, **kwargs)

    return make


def _listed(items: Any) -> Any:
    return items if _has_unknown_length(items) else [*_plain(items)]


def _has_unknown_length(items: Any) -> bool:
    if isinstance(items, Counting):
        return _has_unknown_length(items.start) or _has_unknown_length(items.stop)
    if tail := tail_of(items):
        return type(items) is not list or isinstance(tail.length, DeviceNumber)
    return isinstance(items, DeviceNumber | DeviceSized)


def _plain(items: Any) -> Any:
    """What Python's own `zip`, `enumerate` or `reversed` can take."""
    return items.plain() if isinstance(items, Counting) else items


def comprehend(items: Any, comprehension: Callable[[Any], Any]) -> Any:
    """What a comprehension over these items gives. If the device counts them, that is a list."""
    if isinstance(items, DeviceChoice):
        return branches.for_each_option(
            items, lambda each: _listed(comprehend(each, comprehension))
        )
    if not _has_unknown_length(items):
        return comprehension(_plain(items))
    return convert.traceable(standins.gather)(comprehension, items)


def _range(*args: Any) -> Any:
    def as_end(end: Any) -> Any:
        end = number.read(end) if isinstance(end, torch.Tensor) and text.is_unknown(end) else end
        is_whole = isinstance(end, DeviceNumber) and end.kind is not float
        return end.to(int) if is_whole else operator.index(end)

    ends = [as_end(end) for end in args[:2]]
    step = range(*(0 for _ in ends), *args[2:]).step
    return Counting(ends[0] if len(ends) > 1 else 0, ends[-1], step)


def _count(start: Any = 0, step: Any = 1) -> Any:
    if number.kind_of(start) is int and type(step) is int and step:
        return Counting(start, math.copysign(math.inf, step), step)
    return itertools.count(start, step)


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if isinstance(iterable, progress.DeviceBar) and counted(iterable.iterable):
        return iterable.over(_enumerate(iterable.iterable, start))
    found = _indexed(iterable)
    if not found or not _is_long(found.stop):
        return enumerate(access.iterated(_plain(iterable)), start)
    return replace(found, item=lambda at: (at + start, _item(found, at)))


def _reversed(items: Any) -> Any:
    found = _indexed(items)
    # That of a tensor is a copy.
    if not found or not _is_long(found.stop) or isinstance(items, torch.Tensor):
        return reversed(access.whole(_plain(items)))
    return replace(found, start=found.stop - 1, stop=-1, step=-1)


def _zip(*iterables: Any, strict: bool = False) -> Any:
    found = [each for each in map(_indexed, iterables) if each]
    gaps = [number.difference(each.stop, found[0].stop) for each in found]
    is_long = all(_is_long(each.stop) for each in found) or any(map(_has_unknown_length, iterables))
    are_all = found and len(found) == len(iterables)
    if not (are_all and is_long) or (strict and any(gap != 0 for gap in gaps)):
        return zip(*map(access.iterated, map(_plain, iterables)), strict=strict)
    length = callee(min)([each.stop for each in found])
    return Counting(0, length, 1, lambda at: tuple(_item(each, at) for each in found))


def _pairwise(iterable: Any) -> Any:
    found = _indexed(iterable)
    if not found or not _is_long(found.stop):
        return itertools.pairwise(access.iterated(_plain(iterable)))
    length = callee(max)(0, found.stop - 1)
    return Counting(0, length, 1, lambda at: (_item(found, at), _item(found, at + 1)))


def _product(*iterables: Any, repeat: int = 1) -> Any:
    """On the device, only of ranges, since it takes all their items beforehand."""
    ranges = [*map(_plain, iterables)] * repeat
    are_ranges = repeat > 0 and all(type(each) is range for each in ranges)
    if not are_ranges or not _is_long(length := math.prod(map(len, ranges))):
        return itertools.product(*map(access.iterated, map(_plain, iterables)), repeat=repeat)

    def item(at: Any) -> Any:
        steps = (math.prod(map(len, ranges[n + 1 :])) for n in range(len(ranges)))
        return tuple(
            r.start + at // n % len(r) * r.step for r, n in zip(ranges, steps, strict=True)
        )

    return Counting(0, length, 1, item)


def _bar(kind: type, iterable: Any = None, *args: Any, **options: Any) -> Any:
    is_range = isinstance(iterable, Counting) and not iterable.item
    return callee(kind)(_plain(iterable) if is_range else iterable, *args, **options)


def _of_tensor(maker: Any, method: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    are_known = tensor.ndim and all(type(each) is int for each in (*args, *kwargs.values()))
    found = maker(tensor, *args, **kwargs) if are_known and text.is_unknown(tensor) else None
    return found if found and _is_long(found.stop) else callee(method)(*args, **kwargs)


def _unbind(tensor: torch.Tensor, dim: int = 0) -> Counting | None:
    return _indexed(tensor.movedim(dim, 0))


def _split(tensor: torch.Tensor, split_size: int, dim: int = 0) -> Counting | None:
    dim, size = dim % tensor.ndim, tensor.shape[dim]
    if split_size < 1 or not size or size % split_size:
        return None
    return _unbind(tensor.unflatten(dim, (-1, split_size)), dim)


def _item(counting: Counting, at: Any) -> Any:
    return counting.item(at) if counting.item else at


_MAKERS: dict[int, Callable[..., Any]] = {
    id(range): _range,
    id(itertools.count): _count,
    id(enumerate): _enumerate,
    id(reversed): _reversed,
    id(zip): _zip,
    id(itertools.pairwise): _pairwise,
    id(itertools.product): _product,
}
_METHODS = {"unbind": _unbind, "split": _split}
