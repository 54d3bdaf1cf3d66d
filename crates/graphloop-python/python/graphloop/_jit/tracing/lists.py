"""Lists whose length, or whose index, only the device knows."""

import collections
import functools
import math
import sys
from dataclasses import replace
from typing import Any

import torch

from ..refusal import refuse
from . import branches, indexing, number, sized, tails
from .number import DeviceNumber
from .sized import DeviceSized
from .tails import DeviceTail, tail_of
from .trace import Unforeseen, current

MOST_CHOSEN = 16
"""An index into a list this short picks the very item. One into a longer list takes a copy."""
_METHODS = {tuple: (), collections.deque: ("append", "extend", "clear", "pop", "popleft")}
"""Those that work on a tail, in what is not a list."""


def length(items: list[Any]) -> Any:
    tail = tail_of(items)
    if tail is None:
        return len(items)
    return number.within(tail.length, 0, tail.columns[0].extent.size) + (len(items) - 1)


def spelled_out(items: list[Any]) -> list[Any]:
    """The list itself, with its items one by one, for code that knows nothing of tails."""
    tail = tail_of(items)
    if tail is None or isinstance(tail.length, DeviceNumber) or type(items) is not list:
        next(item for item in items if type(item) is DeviceTail).refuse()
    rows = ([column.padded[at] for column in tail.columns] for at in range(tail.length))
    items[-1:] = [tails.item_from(tail.layout, row) for row in rows]
    return items


def columns(items: Any) -> tuple[Any, list[DeviceSized]]:
    """The layout of a list's items, and columns that hold them all."""
    tail = tail_of(items)
    layout = tail.layout if tail else tails.common([*map(tails.layout_of, items)])
    if layout is None:
        number.refuse_number("an index into this list")
    return layout, [sized.whole(column, 0) for column in tails.columns_of([*items], layout)]


def get(items: Any, key: Any) -> Any:
    """`items[key]`, for a list or a tuple."""
    tail, size = tail_of(items), length(items)
    if isinstance(key, slice):
        if type(items) is tuple and tail:
            return tuple(get([*items], key))
        if type(items) is list and tail and indexing.is_plain(key) and key == slice(None, None, -1):
            call_method(copied := call_method(items, "copy"), "reverse")
            return copied
        return _sliced(items, key)
    key = key.to(int) if isinstance(key, DeviceNumber) and key.kind is bool else key
    key = indexing.as_integer(key)
    if tail and not isinstance(key, DeviceNumber) and 0 <= key < len(items) - 1:
        return items[key]
    at = indexing.from_start(indexing.position(key, size), size)
    if tail is None:
        return _picked(items, at) if len(items) <= MOST_CHOSEN else _copied(*columns(items), at)
    known = len(items) - 1
    if not known or number.bounds_of(at)[0] >= known:
        return _copied(tail.layout, tail.columns, at - known)
    return branches.choose(
        at < known,
        lambda: get(items[:known], number.within(at, 0, known - 1)),
        lambda: _copied(tail.layout, tail.columns, at - known),
    )


def _picked(items: Any, at: Any, first: int = 0) -> Any:
    if not isinstance(at, DeviceNumber) or first == len(items) - 1:
        return items[first if isinstance(at, DeviceNumber) else at]
    return branches.choose(at == first, lambda: items[first], lambda: _picked(items, at, first + 1))


def _copied(layout: Any, held: list[DeviceSized], at: Any) -> Any:
    at = number.tensor_of(at, torch.int64).view(1)
    with torch.enable_grad():
        rows = [each.padded.index_select(0, each.extent.places(at))[0] for each in held]
    return tails.item_from(layout, rows)


def _sliced(items: Any, key: slice) -> list[Any]:
    if not items or not isinstance(items, list):
        number.refuse_number("this slice")
    layout, held = columns(items)
    parts = [sized.whole(indexing.sliced(column, key), 0) for column in held]
    limit = -key.start if type(key.start) is int and key.start < 0 else math.inf
    size = max(1, min(parts[0].extent.size, limit))
    extent = sized.Extent(int(size), parts[0].extent.length)
    return [
        DeviceTail(
            layout, [DeviceSized(p.packed(extent.size).padded.clone(), 0, extent) for p in parts]
        )
    ]


def put(items: list[Any], key: Any, value: Any) -> None:
    """`items[key] = value`."""
    if len(items) > MOST_CHOSEN and not tail_of(items) and indexing.is_unknown(key):
        layout = tails.common([*map(tails.layout_of, [*items, value])])
        if layout is not None:
            held = [sized.whole(column, 0) for column in tails.columns_of(items, layout)]
            items[:] = [DeviceTail(layout, held)]
    tail, known = tail_of(items), len(items) - bool(tail_of(items))
    if isinstance(key, slice) or (known > MOST_CHOSEN and indexing.is_unknown(key)):
        number.refuse_number("this assignment to a list")
    size = length(items)
    at = indexing.from_start(indexing.position(key, size), size)

    def from_on(first: int) -> None:
        if first < known and (tail or first < known - 1):
            branches.choose(
                at == first, lambda: items.__setitem__(first, value), lambda: from_on(first + 1)
            )
        elif tail:
            for column, rows in zip(tail.columns, tails.rows_of([value], tail.layout), strict=True):
                column.padded[number.within(at - known, 0, column.extent.size - 1)] = rows[0]
        else:
            items[first] = value

    from_on(0)


def call_method(items: list[Any], name: str, *args: Any) -> Any:
    """A method of a list that has a tail."""
    tail = tail_of(items)
    assert tail is not None
    if name not in _METHODS.get(type(items), (name,)):
        tail.refuse(what=f"`{name}`")
    if name in ("append", "extend"):
        added = [*args] if name == "append" else [*args[0]]
        if getattr(items, "maxlen", None):
            items[-1] = functools.reduce(tails.shifted, added, tail)
            return None
        items[-1] = tails.extended(tail, added) if added else tail
    elif name == "clear":
        items.clear()
    elif name == "reverse":
        layout, held = columns(items)
        turned = [each.reversed() for each in held]
        items[:] = [
            DeviceTail(layout, [DeviceSized(c.padded, 0, turned[0].extent) for c in turned])
        ]
    elif name == "insert" and type(args[0]) is int and args[0] == 0 and len(items) == 1:
        items[0] = tails.led_by(tail, args[1])
    elif name == "copy":
        return copy_of(items)
    elif name in ("pop", "popleft") and args in ((), (0,), (-1,)):
        return _pop(items, is_first=args == (0,) or name == "popleft")
    else:
        return getattr(spelled_out(items), name)(*args)
    return None


def copy_of(items: Any) -> list[Any]:
    """A new list of the items of any sequence that has a tail."""
    *known, tail = items
    copies = [DeviceSized(each.padded.clone(), 0, each.extent) for each in tail.columns]
    return [*known, DeviceTail(tail.layout, copies)]


def as_index(part: Any) -> Any:
    """A part of a tensor's index, with a padded tensor for a list that has grown."""
    tail = tail_of(part) if type(part) is list else None
    return _as_tensor(part) if tail and tail.layout == (int,) else part


def _pop(items: list[Any], *, is_first: bool) -> Any:
    item, tail = get(items, 0 if is_first else -1), items[-1]
    if len(items) > 1:
        layout, held = columns(items)
        extent = sized.Extent(held[0].extent.size, held[0].extent.length)
        tail = DeviceTail(layout, [DeviceSized(c.packed().padded, 0, extent) for c in held])
        del items[1:]
    extent = replace(tail.columns[0].extent, length=number.within(tail.length - 1, 0, math.inf))
    held = [each.padded.roll(-1, 0) if is_first else each.padded for each in tail.columns]
    items[0] = DeviceTail(tail.layout, [DeviceSized(each, 0, extent) for each in held])
    return item


def call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """One of PyTorch's functions, whose first argument is a list with a tail."""
    name, (items, *rest) = getattr(function, "__name__", ""), args
    tail = tail_of(items)
    if tail is None:
        refuse("a growing list goes where it cannot be followed", "Stack it first.")
    is_tensor = tail.layout[0] is torch.Tensor
    if name in ("tensor", "as_tensor") and (tail.layout[0] in number.DTYPES or is_tensor):
        kind = tail.layout[2] if is_tensor else number.DTYPES[tail.layout[0]]
        is_default = tail.layout == (float,)
        dtype = kwargs.get("dtype") or (torch.get_default_dtype() if is_default else kind)
        return _as_tensor(items).to(kwargs.get("device") or "cpu", dtype, copy=True)
    if name not in ("stack", "cat") or not is_tensor or "out" in kwargs:
        return function(spelled_out(items), *rest, **kwargs)
    size, shape = length(items), tail.layout[1]
    if number.bounds_of(size)[0] < 1:
        error = RuntimeError(f"{name} expects a non-empty TensorList")
        current().fail_if(number.tensor_of(size == 0, torch.bool), error)
    dim = (rest[0] if rest else kwargs.get("dim", 0)) % (len(shape) + (name == "stack"))
    stacked = columns(items)[1][0]
    padded, extent = stacked.padded.movedim(0, dim).to(tail.layout[3]), stacked.extent
    if name == "cat":
        padded = padded.flatten(dim, dim + 1)
        extent = sized.Extent(extent.size * shape[dim], extent.length * shape[dim])
    made = _plain(DeviceSized(padded, dim, replace(extent, grown_at=None)))
    return made.clone(memory_format=torch.contiguous_format)


def _as_tensor(items: list[Any]) -> Any:
    return _plain(columns(items)[1][0])


def _plain(value: DeviceSized) -> Any:
    size = value.extent.length
    return (
        value
        if isinstance(size, DeviceNumber)
        else value.packed().padded.narrow(value.axis, 0, size)
    )


def summary(name: str, items: Any) -> DeviceNumber:
    """NumPy's `mean`, `sum`, `min`, `max` or `std` of a list of floats."""
    layout, (values, *_) = columns(items)
    if layout[0] is not float:
        number.refuse_number(f"NumPy's `{name}` of this list")
    error = Unforeseen(f"NumPy's `{name}` is given an empty list")
    if (is_empty := values.extent.length == 0) is not False:
        current().fail_if(number.tensor_of(is_empty, torch.bool), error)
    result = getattr(_plain(values), name)(**{"correction": 0} if name == "std" else {})
    return DeviceNumber(result, was_read=True, is_numpys=True)


def is_table(value: Any) -> bool:
    """Whether it is a NumPy array whose elements have the arithmetic of Python's numbers."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and type(value) is numpy.ndarray and value.dtype in ("f8", "i8")


def from_table(table: Any, key: Any) -> DeviceNumber:
    parts = key if isinstance(key, tuple) else (key,)
    if len(parts) != table.ndim or not all(
        number.kind_of(p) or indexing.is_unknown(p) for p in parts
    ):
        number.refuse_number("an index that takes an array from a NumPy array")
    held = torch.tensor(table, device=current().tracer.device)
    return DeviceNumber(number.read(held[parts]).tensor, was_read=True, is_numpys=True)
