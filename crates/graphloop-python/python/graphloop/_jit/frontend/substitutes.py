"""Python's own functions, for values that only the device knows."""

import functools
import operator
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from ..state import outside
from ..tracing import branches, choice, functions, lists, number, text
from ..tracing.choice import DeviceChoice
from ..tracing.number import DeviceNumber
from ..tracing.sized import DeviceSized
from ..tracing.symbolic import CLOCK, Symbolic
from ..tracing.tails import tail_of
from ..tracing.text import is_unknown
from ..tracing.trace import current
from . import access, comparisons, reporting, standins
from .convert import RUNTIME, traceable
from .unaware import handed


def _for_each_option(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: branches.split_call(function, args, kwargs)


def _as_number(value: Any) -> Any:
    is_tensor = isinstance(value, torch.Tensor) and is_unknown(value)
    return number.read(value, was_read=True) if is_tensor else value


def _conversion(kind: Any) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        value = _as_number(args[0]) if len(args) == 1 and not kwargs else None
        return value.to(kind) if isinstance(value, DeviceNumber) else kind(*args, **kwargs)

    return _for_each_option(convert)


@_for_each_option
def of_math(function: Any, *args: Any, **kwargs: Any) -> Any:
    args = tuple(map(_as_number, args))
    if any(isinstance(arg, DeviceNumber) for arg in args):
        return functions.of_math(function, *args, **kwargs)
    return function(*args, **kwargs)


def _extreme(builtin: Any, is_better: Any) -> Callable[..., Any]:
    def extreme(*args: Any, **kwargs: Any) -> Any:
        if not args:
            return builtin(**kwargs)
        if len(args) == 1 and isinstance(args[0], DeviceChoice):
            return branches.split_call(extreme, args, kwargs)
        if kwargs.get("key"):
            return _by_key(builtin, is_better, args, kwargs)
        if len(args) == 1 and tail_of(args[0]):
            return traceable(standins.extreme)(is_better, lists.get(args[0], 0), args[0])
        items = list(access.iterated(args[0])) if len(args) == 1 else args
        if not any(map(is_unknown, items)):
            return builtin(handed(items), **kwargs)
        best = traceable(standins.extreme)(is_better, items[0], items[1:])
        if isinstance(best, DeviceNumber):
            lows, highs = zip(*map(number.bounds_of, items), strict=True)
            return number.within(best, builtin(lows), builtin(highs))
        return best

    return extreme


def _by_key(builtin: Any, is_better: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    items = list(access.iterated(args[0])) if len(args) == 1 else list(args)
    pairs = [*zip(map(RUNTIME.cell_contents.callee(kwargs["key"]), items), items, strict=True)]
    if any(is_unknown(key) for key, _ in pairs):
        return traceable(standins.extreme)(lambda a, b: is_better(a[0], b[0]), pairs[0], pairs[1:])[
            1
        ]
    if not pairs:
        return builtin(items, **kwargs)
    return builtin(pairs, key=lambda pair: handed(pair[0]))[1]


def _sum(items: Any, start: Any = 0) -> Any:
    """Since Python 3.12, floats are added with Neumaier's compensation."""
    items = items if tail_of(items) else list(access.iterated(items))
    tail = tail_of(items)
    kinds = [number.kind_of(each) for each in (start, *items) if each is not tail]
    kinds += [tail.layout[0]] if tail else []
    is_compensated = sys.version_info >= (3, 12) and float in kinds and all(kinds)
    if not tail and not (is_compensated and any(map(is_unknown, (start, *items)))):
        return sum(handed(items), handed(start))
    return traceable(standins.compensated_sum if is_compensated else standins.plain_sum)(
        items, start
    )


def _round(value: Any, digits: Any = None) -> Any:
    """Python rounds to digits in decimal, so that is done after the launch."""
    if isinstance(value, DeviceNumber) and digits is not None:
        return text.call(round, (value, digits), {})
    return round(value) if digits is None else round(value, digits)


def _list(*args: Any) -> Any:
    if args and tail_of(args[0]):
        return lists.copy_of(args[0])
    return list(*map(access.iterated, args))


def _tuple(*args: Any) -> Any:
    if args and tail_of(args[0]):
        return tuple(lists.copy_of(args[0]))
    return tuple(*map(access.iterated, args))


def _type(*args: Any, **kwargs: Any) -> Any:
    def seen(value: Any) -> type:
        if isinstance(value, torch.Tensor) and not current().tracer.is_real(value):
            return torch.nn.Parameter if isinstance(value, torch.nn.Parameter) else torch.Tensor
        return type(value)

    return comparisons.of_type(args[0], seen) if len(args) == 1 else type(*args, **kwargs)


def _getattr(owner: Any, name: str, *default: Any) -> Any:
    outside.note_name(current().heap, owner, name)
    if not default or isinstance(owner, DeviceChoice):
        return branches.split_call(
            _getattr if default else access.attribute, (owner, name, *default), {}
        )
    return access.looked_up(owner, name, *default)


@_for_each_option
def _hasattr(owner: Any, name: str) -> Any:
    if isinstance(owner, DeviceNumber | text.DeviceText):
        return comparisons.of_type(owner, lambda sample: hasattr(sample, name))
    outside.note_name(current().heap, owner, name)
    found = getattr(owner, name, choice.UNSET)
    if choice.may_be_unset(found):
        return branches.choose(access.is_unset(found), lambda: hasattr(owner, name), lambda: True)
    return found is not choice.UNSET


def _len(items: Any) -> Any:
    if isinstance(items, DeviceSized) or tail_of(items):
        return lists.length(items) if tail_of(items) else items.shape[0]
    return count() if (count := access.method(items, "__len__")) else len(access.whole(items))


def _rewritten(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: traceable(function)(*args, **kwargs)


class _Spent:
    """An iterable that is used up at once, so it does not matter how far each path has got."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def __iter__(self) -> Any:
        return iter(access.iterated(self._items))


def _quantifier(function: Any) -> Callable[[Any], Any]:
    return lambda items: traceable(function)(items if tail_of(items) else _Spent(items))


class DeviceEvent(Symbolic):
    """A CUDA event with which the host waits for the call's own work. A launch keeps that order."""

    __slots__ = ()

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        pass

    def record(self, stream: Any = None) -> None:
        if stream is not None and stream != torch.cuda.current_stream(stream.device):
            self.refuse(what="another stream")

    def synchronize(self) -> None:
        pass


_BY_FUNCTION: dict[Any, Callable[..., Any]] = {
    bool: lambda value=False: access.truth(value),
    **{kind: _conversion(kind) for kind in (int, float)},
    **{maker: functools.partial(text.made, maker) for maker in (str, repr, ascii, format)},
    print: reporting.show,
    isinstance: comparisons.is_instance,
    torch.is_tensor: lambda value: comparisons.is_instance(value, torch.Tensor),
    type: _type,
    round: _for_each_option(lambda number, ndigits=None: _round(number, ndigits)),
    sum: _for_each_option(_sum),
    list: _for_each_option(_list),
    tuple: _for_each_option(_tuple),
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: access.assign,
    len: _for_each_option(_len),
    min: _extreme(min, operator.lt),
    max: _extreme(max, operator.gt),
    any: _quantifier(standins.any_of),
    all: _quantifier(standins.all_of),
    **dict.fromkeys((time.time, time.perf_counter, time.monotonic), lambda: CLOCK),
    torch.cuda.Event: DeviceEvent,
    torch.cond: _rewritten(standins.cond),
    torch.while_loop: _rewritten(standins.while_loop),
}
BY_ID = {id(function): substitute for function, substitute in _BY_FUNCTION.items()}
