"""Reading and writing by an index, where the tensor or the index is padded."""

from typing import Any

import torch

from .. import trees
from . import indexing, number, probes, sized
from .number import DeviceNumber
from .sized import DeviceSized
from .trace import current


def get(tensor: Any, index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    if not isinstance(tensor, DeviceSized):
        return _gathered(tensor, parts)[0]
    if len(parts) == 1 and isinstance(index, DeviceSized) and index.dtype is torch.bool:
        return _selected(tensor, index, tensor.padded.clone())
    if any(isinstance(p, DeviceSized) or getattr(p, "dtype", None) is torch.bool for p in parts):
        tensor.refuse(what="this index")
    taking = (at for at, part in enumerate(parts) if part is not None and part is not ...)
    dims = {indexing.dim_of(tensor.padded, parts, at): at for at in taking}
    at = dims.get(tensor.axis)
    if (at is None or isinstance(parts[at], slice)) and not all(map(indexing.is_basic, parts)):
        tensor.refuse(what="this index")
    if at is None or indexing.is_everything(parts[at]):
        view = tensor.padded[parts]
        if isinstance(view, DeviceSized):
            tensor.refuse(what="a slice along a second axis")
        plain = tuple(_plain(part) for part in parts)
        axis = probes.axis_in(
            probes.probed(lambda probe: probe[plain], (tensor,), {}, tensor), tensor
        )
        assert axis is not None
        return DeviceSized(view, axis, tensor.extent)
    if isinstance(parts[at], slice):
        return indexing.sliced(tensor, parts[at])[(*parts[:at], indexing.ALL, *parts[at + 1 :])]
    extent = tensor.extent
    if not indexing.is_basic(parts[at]):
        ranks = torch.as_tensor(parts[at], device=current().tracer.device)
        length = number.tensor_of(extent.length, torch.int64)
        error = IndexError(f"an index is out of bounds for dimension {tensor.axis}")
        current().fail_if(((ranks < -length) | (ranks >= length)).any(), error)
        places = extent.places(torch.where(ranks < 0, ranks + length, ranks))
        return tensor.padded[(*parts[:at], places.to(tensor.device), *parts[at + 1 :])]
    rank = indexing.position(parts[at], extent.length, tensor.axis)
    rank = number.tensor_of(indexing.from_start(rank, extent.length), torch.int64)
    place = DeviceNumber(extent.places(rank.view(1)).view(()), (0, extent.size - 1))
    return tensor.padded[(*parts[:at], place, *parts[at + 1 :])]


def _selected(tensor: DeviceSized, mask: DeviceSized, padded: torch.Tensor) -> DeviceSized:
    """The rows of a padded tensor that a mask as long selects."""
    if tensor.axis or mask.ndim != 1:
        tensor.refuse(what="this mask")
    return DeviceSized(padded, 0, indexing.extent_of(mask.laid_out(tensor.extent).filled(False)))


def _plain(part: Any) -> Any:
    """A part of an index that takes and leaves as many dimensions."""
    return indexing.ALL if isinstance(part, slice) else 0 if indexing.is_unknown(part) else part


def _gathered(tensor: torch.Tensor, parts: tuple[Any, ...]) -> tuple[DeviceSized, tuple[Any, ...]]:
    """A tensor at padded indices, and those indices, with the first element as their padding."""
    first = next(part for part in parts if isinstance(part, DeviceSized))
    if first.dtype is torch.bool or any(isinstance(part, torch.Tensor) for part in parts):
        first.refuse(what="this index")
    probe = probes.probed(lambda probe, *index: probe[index], (tensor, *parts), {}, first)
    axis = probes.axis_in(probe, first)
    assert axis is not None

    def index(part: DeviceSized) -> torch.Tensor:
        return _padded_with_first(part.laid_out(first.extent), 0)

    plain = trees.mapped(parts, DeviceSized, index)
    return DeviceSized(tensor[plain], axis, first.extent), plain


def _padded_with_first(value: DeviceSized, otherwise: Any) -> torch.Tensor:
    place = value.extent.places(sized.counting(1)).to(value.device)
    has_any = number.tensor_of(value.extent.length > 0, torch.bool).to(value.device)
    first = torch.where(has_any, value.padded.index_select(value.axis, place), otherwise)
    return torch.where(value.valid(), value.padded, first)


def put(tensor: Any, index: Any, value: Any) -> None:
    parts = index if isinstance(index, tuple) else (index,)
    if isinstance(tensor, DeviceSized) and getattr(index, "dtype", None) is torch.bool:
        indexing.assign(_selected(tensor, sized.whole(index, 0), tensor.padded), value)
    elif isinstance(tensor, DeviceSized):
        if not all(map(indexing.is_basic, parts)):
            tensor.refuse(what="this index")
        indexing.assign(get(tensor, index), value)
    elif not any(isinstance(part, DeviceSized) for part in parts):
        indexing.put(tensor, index, value)
    else:
        # The padding repeats the first write, or if there is none, writes what is there.
        new, plain = _gathered(tensor, parts)
        if current().autograd.is_following and current().autograd.may_reach(tensor):
            new.refuse(what="the gradient of this assignment")
        old = new.padded.clone()
        indexing.assign(new, value)
        tensor[plain] = _padded_with_first(new, old)


def index_select(tensor: Any, dim: int, index: Any) -> Any:
    return get(tensor, (*[indexing.ALL] * (dim % tensor.ndim), index))


def gather(input: Any, dim: int, index: Any) -> DeviceSized:
    """From a plain tensor, by padded indices."""
    if not isinstance(index, DeviceSized) or isinstance(input, DeviceSized):
        input.refuse(what="`gather`")
    if dim % index.ndim != index.axis:
        index.refuse(what="`gather` along another axis")
    return DeviceSized(input.gather(dim, index.filled(0)), index.axis, index.extent)


def scatter(input: Any, dim: int, index: Any, src: Any) -> torch.Tensor:
    """Into a copy of a plain tensor. The padding goes to one more place, which is cut off."""
    first = next(each for each in (index, input, src) if isinstance(each, DeviceSized))
    are_alike = isinstance(src, DeviceSized) and first is index and src.axis == index.axis
    if isinstance(input, DeviceSized) or not are_alike or dim % index.ndim != index.axis:
        first.refuse(what="this `scatter`")
    size = input.shape[dim]
    error = IndexError(f"an index is out of bounds for dimension {dim} with size {size}")
    current().fail_if((index.filled(0) >= size).any(), error)
    wider = torch.cat([input, input.narrow(dim, 0, 1)], dim)
    wider = wider.scatter(dim, index.filled(size), src.laid_out(index.extent).padded)
    return wider.narrow(dim, 0, size).clone()
