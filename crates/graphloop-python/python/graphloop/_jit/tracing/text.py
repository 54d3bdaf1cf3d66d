"""Text, and other Python values, that are made after the launch from what the device had."""

import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..state import atoms, classes, places
from ..state.heap import no_torch_function
from . import sized, tails
from .choice import DeviceChoice
from .number import DeviceNumber
from .sized import DeviceSized
from .symbolic import Lost, Symbolic
from .tails import DeviceTail
from .trace import current

_TO_TEXT = {"strip", "lstrip", "rstrip", "ljust", "rjust", "center", "zfill", "upper", "lower"}
_TO_TEXT |= {"capitalize", "title", "replace", "expandtabs", "format", "join"}
_SHOWING = ("__repr__", "__str__", "__format__")


class Later(Symbolic):
    """A call that is made after the launch. Its tensors are copies that nothing writes."""

    __slots__ = ("args", "function")

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function, self.args = function, args

    def __deepcopy__(self, _: Any) -> Any:
        return self


class DeviceText(Later):
    """Such a call that gives a `str`."""

    __slots__ = ()

    def __add__(self, other: Any) -> Any:
        return made(operator.add, self, other) if is_text(other) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return made(operator.add, other, self) if is_text(other) else NotImplemented

    def __getattr__(self, name: str) -> Any:
        if name not in _TO_TEXT:
            return object.__getattribute__(self, name)
        return functools.partial(made, getattr(str, name), self)


def is_text(value: Any) -> bool:
    return isinstance(value, str | DeviceText)


def made(function: Callable[..., str], /, *args: Any, **kwargs: Any) -> Any:
    """What a function that makes text gives: now, unless it needs a value of the device's."""
    if not any(map(_holds_unknown, (*args, *kwargs.values()))):
        return function(*args, **kwargs)
    later = call(function, args, kwargs)
    return DeviceText(later.function, *later.args)


def call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Later:
    """A call with its arguments as they are now."""
    if not kwargs:
        return Later(function, *map(snapshot, args))
    return Later(_with_keywords(function), snapshot(tuple(args)), snapshot(kwargs))


def is_unknown(value: Any) -> bool:
    """Whether only the device knows a value."""
    if isinstance(value, torch.Tensor):
        return not current().tracer.is_on_host(value)
    return isinstance(value, Symbolic)


def _holds_unknown(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_unknown, value.values() if isinstance(value, dict) else value))
    if _shows_its_parts(value):
        return any(_holds_unknown(holder.read(value)) for holder in places.kinds_of(type(value)))
    return is_unknown(value)


def _shows_its_parts(value: Any) -> bool:
    """Whether it is an object written in Python, whose own methods make its text."""
    kind = type(value)
    if isinstance(value, torch.nn.Module) or not places.kinds_of(kind):
        return False
    bases = kind.__mro__[:-1]
    has_own = any(name in vars(base) for base in bases for name in _SHOWING)
    return has_own and all(map(classes.is_open, bases))


def snapshot(value: Any) -> Any:
    """What shows as the value does now, whatever happens to that later."""
    kind = type(value)
    if isinstance(value, Lost):
        value.refuse()
    if isinstance(value, DeviceNumber):
        return DeviceNumber(value.tensor, was_read=True)
    if isinstance(value, DeviceChoice):
        return DeviceChoice([each._replace(value=snapshot(each.value)) for each in value.options])
    if isinstance(value, torch.Tensor):
        return _of_tensor(value)
    if isinstance(value, Later) or atoms.atom(value) is not None:
        return value
    if isinstance(value, DeviceSized | DeviceTail):
        later = real(value)
        return Later(later.function, *map(snapshot, later.args))
    if tail := tails.tail_of(value):
        if kind is not list and kind is not tuple:
            tail.refuse(what="text")
        return Later(operator.add, snapshot(value[:-1]), Later(kind, snapshot(tail)))
    if isinstance(value, Symbolic):
        value.refuse(what="text")
    if isinstance(value, BaseException):
        return Later(_error, kind, snapshot(value.args), snapshot(dict(vars(value))))
    if isinstance(value, list | tuple):
        return Later(_sequence, kind, *map(snapshot, value))
    if isinstance(value, dict):
        empty = copy.copy(value)
        empty.clear()
        return Later(_mapping, empty, *map(snapshot, value.items()))
    holders = places.kinds_of(kind)
    if places.ARRAY in holders or places.SET in holders:
        return copy.copy(value)
    if _shows_its_parts(value):
        return Later(
            _object, kind, snapshot(holders), *(snapshot(holder.read(value)) for holder in holders)
        )
    return value


def real(value: DeviceSized | DeviceTail) -> Later:
    """The call that gives a padded tensor, or the items of a tail, without the padding."""
    if isinstance(value, DeviceSized):
        extent = value.extent
        return Later(sized.cut, value.padded, value.axis, extent.start, extent.length, extent.mask)
    columns = (column.padded for column in value.columns)
    return Later(functools.partial(tails.items_from, value.layout), value.length, *columns)


def _of_tensor(tensor: torch.Tensor) -> Any:
    copied: Any = tensor.detach().clone()
    if is_unknown(tensor) and tensor.device != current().tracer.device:
        copied = Later(torch.Tensor.cpu, copied.to(current().tracer.device))
    if not tensor.requires_grad:
        return copied
    with no_torch_function():
        history = tensor.grad_fn and type(tensor.grad_fn).__name__
    return Later(_followed, copied, isinstance(tensor, torch.nn.Parameter), history)


def leaves(tree: Any) -> Iterator[Any]:
    """The values from which it is made."""
    if isinstance(tree, Later):
        for arg in tree.args:
            yield from leaves(arg)
    elif isinstance(tree, DeviceChoice):
        for is_taken, value in tree.options:
            yield is_taken
            yield from leaves(value)
    else:
        yield tree


def render(tree: Any, value_of: Callable[[Any], Any]) -> Any:
    """Makes the calls, given what each leaf has turned out to be."""
    if isinstance(tree, Later):
        return tree.function(*(render(arg, value_of) for arg in tree.args))
    if isinstance(tree, DeviceChoice):
        return render(next(value for taken, value in tree.options if value_of(taken)), value_of)
    return value_of(tree)


@functools.lru_cache(maxsize=64)
def _with_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda args, kwargs: function(*args, **kwargs)


def _sequence(kind: Any, *items: Any) -> Any:
    return getattr(kind, "_make", kind)(items)


def _mapping(empty: Any, *items: Any) -> Any:
    mapping = copy.copy(empty)
    for key, value in items:
        mapping[key] = value
    return mapping


def _object(kind: Any, holders: tuple[places.Kind, ...], *contents: places.Contents) -> Any:
    instance = object.__new__(kind)
    for holder, each in zip(holders, contents, strict=True):
        holder.write(instance, each)
    return instance


def _error(kind: Any, args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    # Its own `__init__` has run already, and need not take its `args`.
    error = kind.__new__(kind, *args)
    error.args = args
    vars(error).update(attributes)
    return error


def _followed(tensor: torch.Tensor, is_parameter: bool, history: str | None) -> torch.Tensor:
    """A tensor that shows as one that autograd follows."""
    with torch.inference_mode(False), torch.enable_grad():
        leaf = tensor.clone().requires_grad_()
        if history:
            return _step_named(history).apply(leaf)
        return torch.nn.Parameter(leaf) if is_parameter else leaf


@functools.cache
def _step_named(name: str) -> Any:
    forward = staticmethod(lambda _, tensor: tensor.clone())
    step: Any = type(name, (torch.autograd.Function,), {"forward": forward})
    type(step.apply(torch.ones((), device="cpu", requires_grad=True)).grad_fn).__name__ = name
    return step
