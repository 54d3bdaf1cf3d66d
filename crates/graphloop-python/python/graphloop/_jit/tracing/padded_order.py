"""Functions that put the elements along a padded axis in another order, or pick among them."""

import math
from typing import Any

import torch

from . import indexing, number, padded_rows, sized
from .sized import DeviceSized, Extent
from .trace import Unforeseen, current


def sort(input: DeviceSized, dim: int = -1, descending: bool = False, stable: Any = False) -> Any:
    options = {"dim": dim, "descending": descending, "stable": True}
    if dim % input.ndim != input.axis:
        return padded_rows.call(torch.sort, (input,), options | {"stable": stable}, input, "`sort`")
    input = input.packed()
    values, order = input.filled(0).sort(dim=dim, descending=descending, stable=True)
    is_padding = order >= number.tensor_of(input.extent.length, torch.int64).to(order.device)
    last = is_padding.to(torch.uint8).argsort(dim=dim, stable=True)
    extent = Extent(input.extent.size, input.extent.length)
    pair = (DeviceSized(each.gather(dim, last), input.axis, extent) for each in (values, order))
    return torch.return_types.sort([*pair])


def median(input: DeviceSized, *args: Any, **kwargs: Any) -> Any:
    # PyTorch shares the gradient among equal elements.
    is_plain = input.is_floating_point() and not current().autograd.may_reach(input.padded)
    if args or kwargs or input.ndim > 1 or not is_plain:
        return padded_rows.call(torch.median, (input, *args), kwargs, input, "`median`")
    length = number.tensor_of(input.extent.length, torch.int64).to(input.device)
    middle = sort(input).values.padded.index_select(0, ((length - 1) // 2).clamp(min=0).view(1))[0]
    return middle.masked_fill(input.filled(0).isnan().any() | (length == 0), math.nan)


def flip(input: DeviceSized, *args: Any, dims: Any = ()) -> Any:
    dims = dims or (args[0] if args and isinstance(args[0], tuple | list) else args)
    others = [dim for dim in dims if dim % input.ndim != input.axis]
    result = DeviceSized(input.padded.flip(others), input.axis, input.extent)
    return result if len(others) == len(dims) else result.reversed()


def nonzero(input: Any, *, as_tuple: bool = False) -> Any:
    ranges = [sized.counting(size).to(input.device) for size in sized.whole(input, 0).padded.shape]
    if isinstance(input, DeviceSized):
        ranges[input.axis], input = input.extent.ranks().to(input.device), input.filled(0)
    extent = indexing.extent_of(input != 0)
    columns = [each.flatten().clone() for each in torch.meshgrid(*ranges, indexing="ij")]
    if as_tuple:
        return tuple(DeviceSized(column, 0, extent) for column in columns)
    return DeviceSized(torch.stack(columns, 1), 0, extent)


def masked_scatter(input: Any, mask: Any, source: Any) -> torch.Tensor:
    """Into a copy of a plain tensor."""
    first = next(each for each in (input, mask, source) if isinstance(each, DeviceSized))
    if first is not source or source.axis or source.dtype is not input.dtype:
        first.refuse(what="this `masked_scatter`")
    input, mask = torch.broadcast_tensors(input, mask)
    flat = source.packed().padded.flatten()
    ranks, count = mask.flatten().cumsum(0) - 1, number.read(mask.sum())
    error = Unforeseen("`masked_scatter` has too few elements")
    current().fail_if(number.tensor_of(count > source.numel(), torch.bool), error)
    return torch.where(mask, flat[ranks.clamp(0, len(flat) - 1)].view(mask.shape), input)
