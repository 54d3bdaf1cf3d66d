"""A tensor of which only the device knows one size. It is padded to the most that this can be."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch

from ..refusal import Line
from . import buffers, number
from .number import DeviceNumber
from .symbolic import Symbolic, with_operators
from .trace import Unforeseen, current

_AS_PADDED = {"dtype", "device", "ndim", "is_cuda", "is_cpu", "requires_grad", "layout", "dim"}
_AS_PADDED |= {"ndimension", "is_floating_point", "is_complex", "element_size"}


@dataclass(frozen=True, eq=False)
class Extent:
    """Which of `size` places hold elements: `length` from `start` on, or those in a mask."""

    size: int
    length: Any
    start: Any = 0
    mask: torch.Tensor | None = None
    origin: Any = None
    """Equal for two extents whose masks are."""
    grown_at: Line | None = None
    """The loop for whose passes the padding is room."""

    @property
    def is_prefix(self) -> bool:
        return self.mask is None and number.difference(self.start, 0) == 0

    def is_like(self, other: Extent) -> bool:
        if self is other or self.mask is not None or other.mask is not None:
            return self is other or (self.origin is not None and self.origin == other.origin)
        pairs = (self.start, other.start), (self.length, other.length), (self.size, other.size)
        return all(number.difference(*pair) == 0 for pair in pairs)

    def valid(self) -> torch.Tensor:
        if self.mask is not None:
            return self.mask
        ranks = self.ranks()
        return (
            ranks < _whole(self.length)
            if self.is_prefix
            else (ranks >= 0) & (ranks < _whole(self.length))
        )

    def ranks(self) -> torch.Tensor:
        """For each place that holds an element, how many come before it."""
        if self.mask is not None:
            return self.mask.cumsum(0) - 1
        places = counting(self.size)
        return places if self.is_prefix else places - _whole(self.start)

    def places(self, ranks: torch.Tensor) -> torch.Tensor:
        """Where the elements of these ranks lie. Any other rank gets some place too."""
        if self.mask is None:
            return (ranks + _whole(self.start)).clamp(0, self.size - 1)
        targets = torch.where(self.mask, self.ranks(), self.size)
        table = targets.new_zeros(self.size + 1)
        table = table.scatter(0, targets, counting(self.size))
        return table[ranks.clamp(0, self.size - 1)]


def _whole(value: Any) -> Any:
    return value.tensor if isinstance(value, DeviceNumber) else value


def counting(size: int) -> torch.Tensor:
    return torch.arange(size, device=current().tracer.device)


@with_operators
class DeviceSized(Symbolic):
    """If it is a slice, `padded` is a view of the same tensor."""

    __slots__ = ("axis", "extent", "padded")

    def __init__(self, padded: torch.Tensor, axis: int, extent: Extent) -> None:
        self.padded, self.axis, self.extent = padded, axis, extent

    @property
    def shape(self) -> tuple[Any, ...]:
        sizes = list(self.padded.shape)
        sizes[self.axis] = self.extent.length
        return tuple(sizes)

    def __getattr__(self, name: str) -> Any:
        if name in _AS_PADDED:
            return getattr(self.padded, name)
        if name in ("data", "real"):
            return DeviceSized(getattr(self.padded, name), self.axis, self.extent)
        if name in ("T", "mT") and (name == "mT" or self.padded.dim() == 2):
            return self.transpose(-1, -2)
        if name.startswith("__") or not callable(method := getattr(torch.Tensor, name, None)):
            return object.__getattribute__(self, name)
        return lambda *args, **kwargs: current().apply(method, (self, *args), kwargs)

    def __getitem__(self, index: Any) -> Any:
        return current().apply(torch.Tensor.__getitem__, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        current().apply(torch.Tensor.__setitem__, (self, index, value), {})

    def __iter__(self) -> Any:
        self.refuse(what="this loop")

    def valid(self) -> torch.Tensor:
        """A mask of the elements, which broadcasts to `padded`."""
        trailing = self.padded.dim() - self.axis - 1
        return self.extent.valid().to(self.padded.device).view(-1, *[1] * trailing)

    def filled(self, value: Any) -> torch.Tensor:
        """With this value as its padding."""
        return self.padded.masked_fill(~self.valid(), value)

    def filled_with_first(self, otherwise: Any) -> torch.Tensor:
        """With its first element as its padding, which any function takes that takes them all."""
        place = self.extent.places(counting(1)).to(self.device)
        has_any = number.tensor_of(self.extent.length > 0, torch.bool).to(self.device)
        if not isinstance(otherwise, torch.Tensor):
            otherwise = self.padded.new_full((), otherwise)
        first = self.padded.detach().index_select(self.axis, place)
        return torch.where(self.valid(), self.padded, torch.where(has_any, first, otherwise))

    def reversed(self) -> DeviceSized:
        extent = Extent(self.extent.size, self.extent.length)
        ranks = number.tensor_of(extent.length - 1, torch.int64) - counting(extent.size)
        return self.picked(ranks, extent)

    def picked(self, ranks: torch.Tensor, extent: Extent) -> DeviceSized:
        """Its elements of these ranks, at the places of an extent."""
        places = self.extent.places(ranks).to(self.padded.device)
        return DeviceSized(self.padded.index_select(self.axis, places), self.axis, extent)

    def laid_out(self, extent: Extent) -> DeviceSized:
        """With its elements at the places of another extent, which must be as long."""
        if self.extent.is_like(extent):
            return self
        differs = self.extent.length != extent.length
        if differs is not False:
            error = Unforeseen("two sizes that depend on data are not the same")
            current().fail_if(number.tensor_of(differs, torch.bool), error)
        return self.picked(extent.ranks(), extent)

    def packed(self, size: int | None = None) -> DeviceSized:
        """With its elements first, in so many places."""
        extent = self.extent
        if extent.is_prefix and size in (None, extent.size):
            return self
        extent = Extent(size or extent.size, extent.length)
        return self.picked(extent.ranks(), extent)

    def overwrite(self, new: torch.Tensor) -> None:
        """Gives the elements what a tensor of the padded shape has there."""
        self.padded.copy_(torch.where(self.valid(), new, self.padded))


def whole(tensor: Any, axis: int) -> DeviceSized:
    """A plain tensor as one of these."""
    if isinstance(tensor, DeviceSized):
        return tensor
    return DeviceSized(tensor, axis, Extent(tensor.shape[axis], tensor.shape[axis]))


def padded_to(value: Any, axis: int, size: int) -> DeviceSized:
    """A tensor of either sort, with its elements first in so many places."""
    if isinstance(value, DeviceSized):
        return value.packed(size)
    shape, length = list(value.shape), value.shape[axis]
    shape[axis] = size - length
    return DeviceSized(torch.cat([value, value.new_zeros(shape)], axis), axis, Extent(size, length))


def extended(head: DeviceSized, rows: torch.Tensor, *, may_write: bool = False) -> DeviceSized:
    """`cat` of the two. In a loop that has room for it, the padded size stays."""
    trace, axis, count = current(), head.axis, rows.shape[head.axis]
    length = head.extent.length + count
    if head.extent.grown_at and trace.passes:
        buffers.require_room(trace, (length > head.extent.size).tensor)
        padded, extent = head.padded if may_write else head.padded.clone(), head.extent
    else:
        extent = Extent(head.extent.size + count, length)
        padded = head.packed(extent.size).padded
    places = (counting(count) + _whole(head.extent.length)).to(padded.device)
    torch.ops.aten.index_put_(padded, [None] * axis + [places], rows.to(padded.dtype))
    return DeviceSized(padded, axis, replace(extent, length=length))


def joined(head: DeviceSized, tail: DeviceSized) -> DeviceSized:
    """`cat` of two that are both padded."""
    axis = head.axis
    mask = torch.cat([head.extent.valid(), tail.extent.valid()])
    extent = Extent(len(mask), head.extent.length + tail.extent.length, mask=mask)
    if head.extent.is_prefix and head.extent.length is head.extent.size and tail.extent.is_prefix:
        extent = replace(extent, mask=None)
    return DeviceSized(torch.cat([head.padded, tail.padded], axis), axis, extent)


def cut(padded: torch.Tensor, axis: int, start: int, length: int, mask: Any) -> torch.Tensor:
    """The real tensor, after the launch."""
    if mask is None:
        return padded.narrow(axis, start, length)
    return padded[(slice(None),) * axis + (mask,)]
