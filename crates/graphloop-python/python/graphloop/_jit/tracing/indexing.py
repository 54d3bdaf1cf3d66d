"""`x[k]`, `x[:k]` and `x[mask]`, where only the device knows the index. PyTorch would read it."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import trees
from ..refusal import refuse
from . import number, sized, traced
from .number import DeviceNumber
from .sized import DeviceSized, Extent
from .trace import Unforeseen, current

Parts = tuple[Any, ...]
ALL = slice(None)
_MOST_AS_TUPLE = 31


def get(tensor: torch.Tensor, index: Any) -> Any:
    parts = _parts(index)
    if (at := _first(parts, is_unknown)) is not None:
        dim = dim_of(tensor, parts, at)
        taken = _window(tensor, dim, position(parts[at], tensor.shape[dim], dim).tensor.view(1))
        return get(taken.squeeze(dim), parts[:at] + parts[at + 1 :])
    if (at := _first(parts, _is_unknown_slice)) is not None:
        dim = dim_of(tensor, parts, at)
        rest = (*parts[:at], ALL, *parts[at + 1 :])
        return sliced(sized.whole(_traced(tensor), dim), parts[at])[rest]
    if (at := _first(parts, _is_unknown_mask)) is not None:
        view, axis, mask = _masked(tensor, parts, at)
        flat = view.flatten(axis, axis + mask.dim() - 1)
        return DeviceSized(flat.clone(), axis, extent_of(mask))
    return tensor[parts]


def as_tuple(index: Any) -> Parts:
    """PyTorch takes a short list for a tuple too, unless it holds numbers alone."""
    if isinstance(index, list) and len(index) <= _MOST_AS_TUPLE:
        kinds = torch.Tensor, DeviceSized, Sequence, slice, type(None), type(...)
        if any(isinstance(part, kinds) or getattr(part, "ndim", 0) for part in index):
            return tuple(index)
    return index if isinstance(index, tuple) else (index,)


def is_plain(index: Any) -> bool:
    """Whether PyTorch can take an index as it is."""
    parts = as_tuple(index)
    if any(isinstance(part, list) and any(map(is_unknown, trees.leaves(part))) for part in parts):
        return False
    return not any(is_unknown(p) or _is_unknown_slice(p) or _is_unknown_mask(p) for p in parts)


def roll(input: torch.Tensor, shifts: Any, dims: Any = None) -> torch.Tensor:
    if not is_unknown(shifts) or isinstance(dims, tuple | list):
        number.refuse_number("`roll` along several dimensions")
    flat, dim = (input.flatten(), 0) if dims is None else (input, dims)
    places = (sized.counting(flat.shape[dim]) - as_integer(shifts).tensor) % max(flat.shape[dim], 1)
    return flat.index_select(dim, places.to(input.device)).view(input.shape)


def narrow(input: torch.Tensor, dim: int, start: Any, length: Any) -> Any:
    size = input.shape[dim]
    start = from_start(start, size)
    least, most = number.bounds_of(start)
    if least < 0 or most > size:
        is_far = number.tensor_of(((start < 0) | (start > size)) & (length >= 0), torch.bool)
        current().fail_if(is_far, IndexError(f"start out of range [{-size}, {size}]"))
    is_outside = number.tensor_of((length < 0) | (start + length > size), torch.bool)
    current().fail_if(is_outside, RuntimeError(f"start + length exceeds dimension size ({size})"))
    start = number.within(start, 0, size - number.bounds_of(length)[0])
    return get(input, (*[ALL] * (dim % input.dim()), slice(start, start + length)))


def put(tensor: torch.Tensor, index: Any, value: Any) -> None:
    parts = _parts(index)
    if isinstance(value, DeviceNumber):
        value = number.tensor_of(value, tensor.dtype)
    if (at := _first(parts, is_unknown)) is not None:
        dim, rest = dim_of(tensor, parts, at), parts[:at] + parts[at + 1 :]
        place = position(parts[at], tensor.shape[dim], dim).tensor.view(1)
        if isinstance(value, DeviceSized) or not all(p is ... or is_everything(p) for p in rest):
            put(_window(tensor, dim, place).squeeze(dim), rest, value)
        else:
            _put_row(tensor, dim, place, value)
    elif _first(parts, _is_unknown_slice) is not None:
        if not all(map(is_basic, parts)):
            refuse(*_MIXED)
        assign(get(tensor, parts), value)
    elif (at := _first(parts, _is_unknown_mask)) is not None:
        view, axis, mask = _masked(tensor, parts, at)
        flat = view.flatten(axis, axis + mask.dim() - 1).clone()
        assign(DeviceSized(flat, axis, extent_of(mask)), value)
        view.copy_(flat.view(view.shape))
    elif isinstance(value, DeviceSized):
        value.refuse(what="this assignment")
    else:
        tensor[parts] = value


def assign(target: Any, value: Any) -> None:
    """`target[...] = value`, where either may be padded."""
    if not isinstance(target, DeviceSized):
        put(target, ..., value)
        return
    like, back = target.padded, target.padded.dim() - target.axis
    if number.kind_of(value):
        value = number.tensor_of(value, like.dtype)
    if not isinstance(value, DeviceSized):
        value = torch.as_tensor(value).to(like.device)
        if value.dim() >= back and value.shape[-back] != 1:
            value = sized.whole(value, value.dim() - back)
    if isinstance(value, DeviceSized):
        if value.padded.dim() - value.axis != back:
            value.refuse(what="this assignment")
        value = value.laid_out(target.extent).padded
    target.overwrite(value.to(like.dtype))


def _put_row(tensor: torch.Tensor, dim: int, place: torch.Tensor, value: Any) -> None:
    if number.kind_of(value):
        value = number.tensor_of(value, tensor.dtype)
    shape = tensor.shape[:dim] + tensor.shape[dim + 1 :]
    value = torch.as_tensor(value).to(tensor.device, tensor.dtype)
    while value.dim() > len(shape) and value.shape[0] == 1:
        value = value[0]
    tracer = current().tracer
    tensor, place = _traced(tensor), place.to(tensor.device)
    if not tracer.is_on_host(value) and tracer.value_of(value).root is tracer.value_of(tensor).root:
        value = value.clone()
    traced.aten.index_put_(tensor, [None] * dim + [place], value.expand(shape).unsqueeze(dim))


_MIXED = ("an index mixes tensors with a mask or a slice of the device's", "Index in two steps.")


def _parts(index: Any) -> Parts:
    def plain(part: Any) -> Any:
        if isinstance(part, list) and any(map(is_unknown, trees.leaves(part))):
            return torch.tensor(part, device=current().tracer.device)
        return part

    return tuple(map(plain, as_tuple(index)))


def _first(parts: Parts, test: Any) -> int | None:
    return next((at for at, part in enumerate(parts) if test(part)), None)


def is_unknown(part: Any) -> bool:
    """Whether it is an integer that only the device knows."""
    if isinstance(part, DeviceNumber):
        return True
    if not isinstance(part, torch.Tensor) or part.dim() or current().tracer.is_on_host(part):
        return False
    return not part.is_floating_point() and part.dtype not in (torch.bool, torch.uint8)


def _is_unknown_slice(part: Any) -> bool:
    return isinstance(part, slice) and any(map(is_unknown, (part.start, part.stop, part.step)))


def _is_unknown_mask(part: Any) -> bool:
    is_mask = isinstance(part, torch.Tensor) and part.dtype is torch.bool and part.dim() > 0
    return is_mask and not current().tracer.is_on_host(part)


def is_everything(part: Any) -> bool:
    return isinstance(part, slice) and part.start is part.stop is part.step is None


def is_basic(part: Any) -> bool:
    """Whether indexing by it gives a view."""
    return part is None or part is ... or type(part) in (int, slice) or is_unknown(part)


def _dims_taken(part: Any) -> int:
    if part is None or part is Ellipsis or isinstance(part, bool):
        return 0
    is_mask = isinstance(part, torch.Tensor) and part.dtype in (torch.bool, torch.uint8)
    return part.dim() if is_mask else 1


def dim_of(tensor: torch.Tensor, parts: Parts, at: int) -> int:
    """The dimension that a part of an index applies to."""
    if sum(map(_dims_taken, parts)) > tensor.dim():
        raise IndexError(f"too many indices for tensor of dimension {tensor.dim()}")
    if any(part is Ellipsis for part in parts[:at]):
        return tensor.dim() - sum(map(_dims_taken, parts[at:]))
    return sum(map(_dims_taken, parts[:at]))


def as_integer(part: Any) -> Any:
    known = number.read(part) if isinstance(part, torch.Tensor) and is_unknown(part) else part
    if not isinstance(known, DeviceNumber):
        return known.__index__()
    if known.kind is not int:
        raise IndexError(f"an index must be an integer, not a {known.kind.__name__}")
    return known


def position(part: Any, size: Any, dim: int | None = None) -> Any:
    """An index that has been checked against a size, and so may only be negative still."""
    known, least = as_integer(part), number.bounds_of(size)[0]
    low, high = number.bounds_of(known)
    if low < -least or high >= least:
        # On a GPU, PyTorch's own check would end the process's use of the device.
        shown = "" if isinstance(size, DeviceNumber) else f" with size {size}"
        cause = f"an index is out of bounds for dimension {dim}{shown}"
        error = IndexError("list index out of range" if dim is None else cause)
        is_outside = (known < -size) | (known >= size)
        current().fail_if(number.tensor_of(is_outside, torch.bool), error)
    return known


def from_start(index: Any, size: Any) -> Any:
    """An index that counts from the start, for one that may count from the end."""
    low, high = number.bounds_of(index)
    if low >= 0 or high < 0:
        return index if low >= 0 else index + size
    counted = torch.where(index.tensor < 0, (index + size).tensor, index.tensor)
    return DeviceNumber(counted)


def clamped(value: Any, low: int, high: Any) -> Any:
    (least, most), limit = number.bounds_of(value), number.bounds_of(high)
    gap = number.difference(high, value)
    if least >= low and (most <= limit[0] or (gap is not None and gap >= 0)):
        return value
    if not isinstance(value, DeviceNumber) and not isinstance(high, DeviceNumber):
        return min(max(value, low), high)
    held = torch.minimum(*(number.tensor_of(each, torch.int64) for each in (value, high)))
    bounds = max(low, min(least, limit[0])), max(low, min(most, limit[1]))
    return DeviceNumber(held.clamp(min=low), bounds)


def sliced(source: DeviceSized, part: slice) -> Any:
    """A slice along its padded axis: a plain tensor, if the length is the same in every call."""
    if part.step not in (None, 1):
        refuse("a slice with a step has a bound that a tensor decides", "Slice in two steps.")
    if source.extent.mask is not None:
        selected, source = source, source.packed()
        for each in (selected, source):
            current().keep_unwritten(each.padded, "a slice of what a mask has selected")
    extent, size = source.extent, source.extent.length
    start: Any = 0 if part.start is None else as_integer(part.start)
    stop = size if part.stop is None else as_integer(part.stop)
    count = number.difference(stop, start)
    if count and count > 0 and is_unknown(start) and _may_be_whole(start, stop, size):
        if number.bounds_of(start)[0] < 0 or number.bounds_of(stop)[1] > number.bounds_of(size)[0]:
            error = Unforeseen("a slice reaches beyond the end of its tensor")
            current().fail_if(((start < 0) | (stop > size)).tensor, error)
    else:
        start, stop = (clamped(from_start(end, size), 0, size) for end in (start, stop))
        count = number.difference(stop, start)
    if count is None:
        length = clamped(stop - start if number.difference(start, 0) != 0 else stop, 0, size)
        whole = Extent(extent.size, length, extent.start + start)
        return _trimmed(DeviceSized(source.padded, source.axis, whole))
    places = sized.counting(max(count, 0))
    offset = number.tensor_of(extent.start + start, torch.int64)
    return _window(source.padded, source.axis, places + offset)


def _may_be_whole(start: Any, stop: Any, size: Any) -> bool:
    """Whether to expect that a slice of one length lies inside. A last, short batch does not."""
    (low, last), end = start.bounds, number.bounds_of(size)[0]
    return (low >= 0 or low == -math.inf) and (stop.bounds[1] <= end or last >= end)


def _trimmed(view: DeviceSized) -> DeviceSized:
    """Without the padding that no call reaches."""
    extent = view.extent
    end = number.bounds_of(extent.start)[1] + number.bounds_of(extent.length)[1]
    trimmed = Extent(
        int(end) if 0 < end < extent.size else extent.size, extent.length, extent.start
    )
    return DeviceSized(view.padded.narrow(view.axis, 0, trimmed.size), view.axis, trimmed)


def _masked(tensor: torch.Tensor, parts: Parts, at: int) -> tuple[torch.Tensor, int, torch.Tensor]:
    """What the other parts select, the first dimension of the mask there, and the mask."""
    mask, before, after = parts[at], parts[:at], parts[at + 1 :]
    if not all(map(is_basic, before + after)):
        refuse(*_MIXED)
    dim = dim_of(tensor, parts, at)
    if tensor.shape[dim : dim + mask.dim()] != mask.shape:
        raise IndexError(f"a mask of shape {[*mask.shape]} does not match {[*tensor.shape]}")
    axis = dim + sum((part is None) - (type(part) is int) for part in before)
    return _traced(tensor)[(*before, *[ALL] * mask.dim(), *after)], axis, mask


def extent_of(mask: torch.Tensor) -> Extent:
    tracer = current().tracer
    origin, flat = (
        (tracer.value_of(mask), tracer.writes),
        tracer.copy(mask).flatten().to(tracer.device),
    )
    length = DeviceNumber(flat.sum(), (0, len(flat)), was_read=True)
    return Extent(len(flat), length, mask=flat, origin=origin)


def _traced(tensor: torch.Tensor) -> torch.Tensor:
    return current().tracer.host.trace(tensor)


def _window(tensor: torch.Tensor, dim: int, places: torch.Tensor) -> torch.Tensor:
    value_of, tensor = current().tracer.value_of, _traced(tensor)
    taken = traced.aten.index(tensor, [None] * dim + [places.to(tensor.device)])
    base = current().autograd.value_of(tensor, is_recorded=torch.is_grad_enabled())
    value_of(taken).window = traced.Window(base, dim, value_of(places))
    return taken
