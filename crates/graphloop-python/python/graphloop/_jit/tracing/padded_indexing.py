"""Reading and writing by an index, where the tensor or the index is padded."""

import operator
from typing import Any

import torch

from .. import trees
from . import indexing, number, padded_rows, probes, sized
from .number import DeviceNumber
from .sized import DeviceSized
from .trace import Unforeseen, current


def get(tensor: Any, index: Any) -> Any:
    parts = indexing.as_tuple(index)
    if not isinstance(tensor, DeviceSized):
        return _gathered(tensor, parts)[0]
    if isinstance(index, DeviceSized | torch.Tensor) and index.dtype is torch.bool and index.ndim:
        return _selected(tensor, sized.whole(index, 0), tensor.padded.clone())
    if any(map(_is_mask, trees.leaves(parts))):
        tensor.refuse(what="this index")
    taking = (at for at, part in enumerate(parts) if part is not None and part is not ...)
    dims = {indexing.dim_of(tensor.padded, parts, at): at for at in taking}
    at = dims.get(tensor.axis)
    if at is not None and isinstance(parts[at], DeviceSized):
        ranks = parts[at]
        places = DeviceSized(_places(tensor, ranks.padded, ranks.valid()), ranks.axis, ranks.extent)
        return get(tensor.padded, (*parts[:at], places, *parts[at + 1 :]))
    if any(isinstance(part, DeviceSized) for part in parts):
        tensor.refuse(what="this index")
    if (at is None or isinstance(parts[at], slice)) and not all(map(indexing.is_basic, parts)):
        if any(map(indexing.is_unknown, trees.leaves(parts))) or not indexing.is_plain(parts):
            tensor.refuse(what="this index")
        return padded_rows.call(operator.getitem, (tensor, parts), {}, tensor, "this index")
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
        return tensor.padded[(*parts[:at], _places(tensor, ranks), *parts[at + 1 :])]
    rank = indexing.position(parts[at], extent.length, tensor.axis)
    rank = number.tensor_of(indexing.from_start(rank, extent.length), torch.int64)
    place = DeviceNumber(extent.places(rank.view(1)).view(()), (0, extent.size - 1))
    return tensor.padded[(*parts[:at], place, *parts[at + 1 :])]


def _is_mask(part: Any) -> bool:
    kind = str(getattr(part, "dtype", "")).removeprefix("torch.")
    return number.kind_of(part) is bool or kind in ("bool", "uint8")


def _places(tensor: DeviceSized, ranks: torch.Tensor, are_real: Any = True) -> torch.Tensor:
    """Where the elements lie that an index along the padded axis takes."""
    length = number.tensor_of(tensor.extent.length, torch.int64)
    error = IndexError(f"an index is out of bounds for dimension {tensor.axis}")
    current().fail_if((((ranks < -length) | (ranks >= length)) & are_real).any(), error)
    ranks = torch.where(ranks < 0, ranks + length, ranks).to(length.device)
    return tensor.extent.places(ranks).to(tensor.device)


def _selected(tensor: DeviceSized, mask: DeviceSized, padded: torch.Tensor) -> DeviceSized:
    """What a mask as long selects of a padded tensor."""
    if tensor.axis or mask.axis or mask.padded.shape[1:] != padded.shape[1 : mask.ndim]:
        tensor.refuse(what="this mask")
    extent = indexing.extent_of(mask.laid_out(tensor.extent).filled(False))
    return DeviceSized(padded.flatten(0, mask.ndim - 1), 0, extent)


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
        return part.laid_out(first.extent).filled_with_first(0)

    plain = trees.mapped(parts, DeviceSized, index)
    return DeviceSized(tensor[plain], axis, first.extent), plain


def put(tensor: Any, index: Any, value: Any) -> None:
    parts = indexing.as_tuple(index)
    if isinstance(tensor, DeviceSized) and getattr(index, "dtype", None) is torch.bool:
        selected = _selected(tensor, sized.whole(index, 0), tensor.padded.clone())
        indexing.assign(selected, value)
        tensor.padded.copy_(selected.padded.view(tensor.padded.shape))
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
        tensor[plain] = new.filled_with_first(old)


def index_select(tensor: Any, dim: int, index: Any) -> Any:
    return get(tensor, (*[indexing.ALL] * (dim % tensor.ndim), index))


def gather(input: Any, dim: int, index: Any) -> DeviceSized:
    if isinstance(input, DeviceSized):
        return padded_rows.call(torch.gather, (input, dim, index), {}, input, "`gather`")
    if dim % index.ndim != index.axis:
        index.refuse(what="`gather` along another axis")
    return DeviceSized(input.gather(dim, index.filled(0)), index.axis, index.extent)


def written(name: str, input: Any, dim: int, index: Any, src: Any, **options: Any) -> Any:
    """`scatter` or its like. The padding goes to one more place, which is cut off."""
    function = getattr(torch, name)
    if isinstance(input, DeviceSized):
        return padded_rows.call(function, (input, dim, index, src), options, input, f"`{name}`")
    first = next(each for each in (index, src) if isinstance(each, DeviceSized))
    axis, size = dim % input.ndim, input.shape[dim]
    is_along = first is index and index.axis == (axis if name.startswith("scatter") else 0)
    is_alike = src.axis == axis if isinstance(src, DeviceSized) else number.kind_of(src)
    if not (is_along and is_alike and size):
        first.refuse(what=f"this `{name}`")
    if isinstance(src, DeviceSized):
        src = src.laid_out(index.extent).filled(0)
    error = Unforeseen(f"an index of `{name}` is negative or too large")
    current().fail_if(((index.filled(0) >= size) | (index.filled(0) < 0)).any(), error)
    wider = torch.cat([input, input.narrow(dim, 0, 1)], dim)
    return function(wider, dim, index.filled(size), src, **options).narrow(dim, 0, size).clone()


def index_put(input: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    if accumulate:
        leaves = trees.leaves((input, indices, values))
        next(each for each in leaves if isinstance(each, DeviceSized)).refuse(what="this sum")
    put(result := input.clone(), tuple(indices), values)
    return result
