"""The end of a list that grows under a tensor's control: one item, which stands for any number."""

import collections
from collections.abc import Iterator
from typing import Any

import torch

from ..refusal import here, refuse
from ..state import atoms, places
from . import number, sized
from .choice import DeviceChoice, Option
from .number import DeviceNumber
from .sized import DeviceSized
from .symbolic import Symbolic
from .trace import current

GROWING = (list, tuple, collections.deque)
"""What may end in a tail. A deque then holds nothing else."""
NUMPYS = (float, "numpy")
"""The layout of a `numpy.float64`."""
_OPTIONAL, _NONE = "optional", (None, None)
_HELD = "a tensor that a growing list holds"


class DeviceTail(Symbolic):
    """Its items have one layout. Each of their tensors and numbers has a column, padded alike.

    The column after a tensor's has the names that `origins` gives to tensors.
    """

    __slots__ = ("columns", "layout")

    def __init__(self, layout: Any, columns: list[DeviceSized]) -> None:
        self.layout, self.columns = layout, columns

    def __bool__(self) -> Any:
        return True

    @property
    def length(self) -> Any:
        return self.columns[0].extent.length


def tail_of(items: Any) -> DeviceTail | None:
    is_grown = type(items) in GROWING and items and type(items[-1]) is DeviceTail
    return items[-1] if is_grown else None


def layout_of(item: Any) -> Any:
    """Equal for items that can share columns, or `None` for one that no columns can hold."""
    if isinstance(item, torch.Tensor):
        layout = torch.Tensor, item.shape, item.dtype, item.device
        return None if current().autograd.would_lose(item) else layout
    if isinstance(item, DeviceChoice):
        layouts = [layout_of(option) for _, option in item.options]
        return common(layouts) if len(layouts) == 2 and _NONE in layouts else None
    if number.is_numpys(item):
        return NUMPYS
    if kind := number.kind_of(item):
        return (kind,) if type(item) in (kind, DeviceNumber) else None
    if atoms.atom(item) is not None:
        return None, item
    if tail_of(item) or (not isinstance(item, tuple) and type(item) not in (list, dict)):
        return None
    parts = tuple(map(layout_of, item.values() if isinstance(item, dict) else item))
    keys = tuple(item) if isinstance(item, dict) else None
    is_plain = all(part is not None and part[0] is not _OPTIONAL for part in parts)
    return (type(item), keys, parts) if is_plain else None


def common(layouts: list[Any]) -> Any:
    """One for items of all these. Beside another, `None` takes a column of flags."""
    if None in layouts:
        return None
    inner = [each[1] if each[0] is _OPTIONAL else each for each in layouts if each != _NONE]
    if not inner or any(each != inner[0] for each in inner):
        return None if inner else _NONE
    return inner[0] if all(each == inner[0] for each in layouts) else (_OPTIONAL, inner[0])


def _row(item: Any, layout: Any) -> list[torch.Tensor]:
    if isinstance(item, DeviceChoice):
        ((is_set, held),) = (option for option in item.options if option.value is not None)
        return [is_set.tensor, *_row(held, layout[1])]
    if layout[0] is not _OPTIONAL:
        return [*_leaves(item)] or [number.tensor_of(False, torch.bool)]
    blank = (column.new_zeros(column.shape[1:]) for column in _no_rows(layout[1]))
    return [
        number.tensor_of(item is not None, torch.bool),
        *(blank if item is None else _row(item, layout[1])),
    ]


def _leaves(item: Any) -> Iterator[torch.Tensor]:
    """The tensors that go into the columns. What they come from must not change from here on."""
    if isinstance(item, torch.Tensor):
        row = item.to(current().tracer.device).clone()
        if not current().tracer.is_on_host(item):
            current().keep_unwritten(item, _HELD)
        yield row
        yield _name_of(item)
    elif kind := number.kind_of(item):
        yield number.tensor_of(item, number.DTYPES[kind])
    elif atoms.atom(item) is None:
        _freeze(item)
        for part in item.values() if isinstance(item, dict) else item:
            yield from _leaves(part)


def _name_of(item: torch.Tensor) -> torch.Tensor:
    """Stands for the tensor's name, which `origins` fills in."""
    trace, name = current(), number.tensor_of(0, torch.int64)
    if not trace.tracer.is_on_host(item) and item.device == trace.tracer.device:
        trace.listed[trace.tracer.value_of(name)] = trace.autograd.source_of(item)
    return name


def _freeze(item: Any) -> None:
    for kind in places.kinds_of(type(item)):
        current().heap.frozen.append((places.Place(kind, item), kind.read(item), here()))


def rows_of(items: list[Any], layout: Any) -> list[torch.Tensor]:
    """Each column of some items. There is one even for items that hold no tensor or number."""
    if common([layout, *map(layout_of, items)]) != layout:
        refuse("the items of a growing list differ in type or shape", "Give each kind its list.")
    if all(type(item) is layout[0] for item in items) and layout[0] in number.DTYPES:
        return [torch.tensor(items, dtype=number.DTYPES[layout[0]], device=current().tracer.device)]
    if all(item is None for item in items):
        return [column.new_zeros(len(items), *column.shape[1:]) for column in _no_rows(layout)]
    rows = [_row(item, layout) for item in items]
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def columns_of(items: list[Any], layout: Any) -> list[Any]:
    """The columns, plain or padded, of some items and of a tail that may follow them."""
    tail = tail_of(items)
    known = items[: len(items) - bool(tail)]
    if tail and tail.layout != layout:
        refuse("the items of a growing list come to include None", "Give it one beforehand.")
    rows = rows_of(known, layout) if known else _no_rows(layout)
    if not tail or not known:
        return tail.columns if tail else rows
    pairs = zip(rows, tail.columns, strict=True)
    return [sized.joined(sized.whole(first, 0), column) for first, column in pairs]


def _types(layout: Any) -> Iterator[tuple[Any, torch.dtype]]:
    """The shape and type of a row of each column. That of a Python value has no shape."""
    if layout[0] is torch.Tensor:
        yield from (layout[1:3], (None, torch.int64))
    elif layout[0] in number.DTYPES:
        yield None, number.DTYPES[layout[0]]
    elif layout[0] is _OPTIONAL:
        yield None, torch.bool
        yield from [*_types(layout[1])] or [(None, torch.bool)]
    elif layout[0] is not None:
        for part in layout[2]:
            yield from _types(part)


def has_tensors(layout: Any) -> bool:
    return any(shape is not None for shape, _ in _types(layout))


def _no_rows(layout: Any) -> list[torch.Tensor]:
    kinds, device = [*_types(layout)] or [(None, torch.bool)], current().tracer.device
    return [torch.empty((0, *(shape or ())), dtype=dtype, device=device) for shape, dtype in kinds]


def built(
    layout: Any, rows: Iterator[Any], as_number: Any, named: Any, keep: Any = lambda _: None
) -> Any:
    """The item that has these rows. `named` gives a tensor for a copy and its name."""
    if layout[0] is None:
        return layout[1]
    if layout[0] is _OPTIONAL:
        is_set, held = as_number(next(rows)), built(layout[1], rows, as_number, named, keep)
        if not isinstance(is_set, DeviceNumber):
            return held if is_set else None
        return DeviceChoice([Option(is_set, held), Option(number.negate(is_set), None)])
    if layout[0] is torch.Tensor:
        item = named(next(rows).to(layout[3]), next(rows))
    elif layout[0] in number.DTYPES:
        held = as_number(next(rows))
        return number.as_numpys(held) if layout == NUMPYS else held
    else:
        kind, keys, layouts = layout
        parts = [built(each, rows, as_number, named, keep) for each in layouts]
        item = (
            dict(zip(keys, parts, strict=True))
            if kind is dict
            else getattr(kind, "_make", kind)(parts)
        )
    keep(item)
    return item


def item_from(layout: Any, rows: list[torch.Tensor]) -> Any:
    """An item for the trace. It is a copy, so it must not be changed."""

    def keep(item: Any) -> None:
        if isinstance(item, torch.Tensor):
            current().keep_unwritten(item, _HELD)
        else:
            _freeze(item)

    def named(item: torch.Tensor, name: torch.Tensor) -> torch.Tensor:
        value_of = current().tracer.value_of
        current().taken[value_of(item)] = value_of(name)
        return item

    copies = (row.clone() for row in rows)
    with torch.enable_grad():
        return built(layout, copies, lambda row: DeviceNumber(row, was_read=True), named, keep)


def items_from(
    layout: Any, count: int, *columns: torch.Tensor, named: Any = lambda copy, _: copy
) -> list[Any]:
    """The real items, after the launch."""
    if layout[0] in number.DTYPES and layout != NUMPYS:
        return columns[0][:count].tolist()
    shapes = [shape for shape, _ in _types(layout)] or [None]
    # Rows that are no views may be changed in place, even if they need a gradient.
    parts = (
        column[:count].tolist() if shape is None else torch.unbind_copy(column[:count])
        for shape, column in zip(shapes, columns, strict=True)
    )
    return [built(layout, iter(row), lambda it: it, named) for row in zip(*parts, strict=True)]


def extended(tail: DeviceTail, items: list[Any]) -> DeviceTail:
    pairs = zip(tail.columns, rows_of(items, tail.layout), strict=True)
    first, *others = (sized.extended(column, rows, may_write=True) for column, rows in pairs)
    return DeviceTail(
        tail.layout, [first, *(DeviceSized(c.padded, 0, first.extent) for c in others)]
    )


def led_by(tail: DeviceTail, item: Any) -> DeviceTail:
    longer = extended(tail, [item]).columns
    extent, places = longer[0].extent, sized.counting(longer[0].extent.size)
    ranks = torch.where(places == 0, number.tensor_of(tail.length, torch.int64), places - 1)
    return DeviceTail(tail.layout, [column.picked(ranks, extent) for column in longer])


def shifted(tail: DeviceTail, item: Any) -> DeviceTail:
    """With one more item, for which the first gives way if the columns are full."""
    size = tail.columns[0].extent.size
    length = number.tensor_of(tail.length, torch.int64)
    at = length.clamp(max=size - 1)
    extent, columns = sized.Extent(size, DeviceNumber(at + 1, (1, size))), []
    for column, row in zip(tail.columns, rows_of([item], tail.layout), strict=True):
        padded = torch.where(length >= size, column.padded.roll(-1, 0), column.padded)
        torch.ops.aten.index_put_(padded, [at.view(1)], row)
        columns.append(DeviceSized(padded, 0, extent))
    return DeviceTail(tail.layout, columns)
