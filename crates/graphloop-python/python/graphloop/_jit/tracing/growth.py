"""Bringing tensors and lists of several lengths to one padded form, which a phi can hold."""

import math
from typing import Any

import torch

from ..refusal import Line
from . import buffers, number, sized
from .choice import DeviceChoice
from .sized import DeviceSized
from .trace import ROOM, Trace, current

_SPARE = 16
"""Rows beyond those that the passes are expected to add."""


def axis_of(values: list[Any]) -> int | None:
    """The one axis in which these tensors, plain or padded, differ."""
    if not all(isinstance(value, torch.Tensor | DeviceSized) for value in values):
        return None
    plain = [value.padded if isinstance(value, DeviceSized) else value for value in values]
    would_lose = any(map(current().autograd.would_lose, plain))
    if len({(t.dim(), t.dtype, t.device) for t in plain}) > 1 or would_lose:
        return None
    axes = {value.axis for value in values if isinstance(value, DeviceSized)}
    axes |= {at for at in range(plain[0].dim()) if len({t.shape[at] for t in plain}) > 1}
    return axes.pop() if len(axes) == 1 else None


def room_for(
    trace: Trace, values: list[Any], axis: int, loop: Line | None
) -> tuple[int, Line | None]:
    """A padded size for them all, and the loop that it is room for. A loop's start comes first."""
    wholes = [sized.whole(value, axis) for value in values]
    most = max(each.extent.size for each in wholes)
    grown = [each.extent.grown_at for each in wholes]
    if loop is None or grown[0] or loop in grown:
        return max(most, 1), grown[0] or (loop or next(filter(None, grown), None))
    if most == wholes[0].extent.size and not any(grown):
        return max(most, 1), None
    first, like = wholes[0].extent.size, max(wholes, key=lambda each: each.extent.size).padded
    # It is a guess, and so it grows with the room when a launch has found it too small.
    added = max(most - first, 1) * math.prod(trace.passes) * (trace.room // ROOM) + _SPARE
    row = like.nbytes // max(like.shape[axis], 1)
    return most + buffers.rows_for(trace, row, added), loop


def padded(trace: Trace, value: Any, axis: int, size: int) -> DeviceSized:
    """A tensor, or whichever of some a choice is, in so many places."""
    if isinstance(value, DeviceChoice):
        *others, (_, last) = value.options
        result = padded(trace, last, axis, size)
        for is_taken, option in others:
            one = padded(trace, option, axis, size)
            lengths = (number.tensor_of(each.extent.length, torch.int64) for each in (one, result))
            length = number.DeviceNumber(torch.where(is_taken.tensor, *lengths), (0, size))
            held = torch.where(is_taken.tensor, one.padded, result.padded)
            result = DeviceSized(held, axis, sized.Extent(size, length))
        return result
    result, source = sized.padded_to(value, axis, size), sized.whole(value, axis).padded
    if result.padded is not source and not trace.tracer.is_on_host(source):
        for each in (source, result.padded):
            trace.keep_unwritten(each, "a tensor whose size a tensor decides")
    return result
