"""PyTorch's functions on padded tensors, such that no result depends on the padding."""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from .. import trees
from ..state.heap import no_torch_function
from . import (
    buffers,
    indexing,
    number,
    padded_indexing,
    padded_layers,
    padded_order,
    padded_rows,
    probes,
    scalars,
    sized,
)
from .number import DeviceNumber
from .sized import DeviceSized, Extent
from .trace import Unforeseen, current

_ELEMENTWISE = {*scalars.BINARY, "abs", "neg", "pos", "invert", "where", "isclose", "isfinite"}
_ELEMENTWISE |= {"to", "float", "double", "half", "bfloat16", "int", "long", "bool", "clone", "cpu"}
_ELEMENTWISE |= {"zeros_like", "ones_like", "full_like", "fill", "zero", "copy", "masked_fill"}
_ELEMENTWISE |= {"type", "empty_like"}
_VIEWS = {"transpose", "t", "permute", "movedim", "unsqueeze", "detach", "view", "reshape"}
_VIEWS |= {"contiguous", "flatten"}
_PRODUCTS = {"matmul", "rmatmul", "mm", "mv", "bmm", "dot", "inner", "outer", "einsum", "linear"}
_LOSSES = {"cross_entropy", "nll_loss", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}
_LOSSES |= {"binary_cross_entropy", "binary_cross_entropy_with_logits"}
_WRITING = ("scatter", "scatter_add", "index_add", "index_copy", "index_fill")
_EXTREMES = {"max", "amax", "argmax", "min", "amin", "argmin"}
_PADDING: dict[str, Any] = {
    **dict.fromkeys(("sum", "nansum", "any", "count_nonzero", "cumsum"), 0),
    **dict.fromkeys(("prod", "all", "cumprod"), 1),
    **dict.fromkeys(("logsumexp", "softmax", "log_softmax"), -math.inf),
    **dict.fromkeys((*_PRODUCTS, "mean", "norm", "linalg_vector_norm", "linalg_norm"), 0),
    "stack": 0,
}
"""What leaves each function's result as it is, whether or not it works along the padded axis."""


def call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name, is_in_place, _ = scalars.operation(function)
    given = [each for each in trees.leaves((args, kwargs)) if isinstance(each, DeviceSized)]
    first = given[0]
    if name in _LOSSES and len(args) == 2:
        return padded_layers.loss(function, *args, **kwargs)
    if kwargs.get("out") is not None:
        first.refuse(what="`out=`")
    if name == "where" and len(args) == 1:
        return padded_order.nonzero(*args, as_tuple=True)
    if name in padded_rows.MAKERS:
        return current().apply(function, (first.padded, *args[1:]), kwargs)
    if name in _BY_HAND and (not is_in_place or name in (*_WRITING, "index_put", "masked_scatter")):
        result = _by_hand(_BY_HAND[name], args, kwargs, first)
        return args[0].copy_(result) if is_in_place else result
    if kwargs.get("inplace") and args[0] is first:
        return first.copy_(call(function, args, kwargs | {"inplace": False}))
    is_binary = name in ("max", "min") and any(map(_is_tensor, args[1:]))
    if name in _ELEMENTWISE or is_binary or (name not in _EXTREMES and _is_pointwise(name)):
        return _elementwise(function, args, kwargs, first, is_in_place)
    # Without an axis, `cross` takes the first of size 3.
    if is_in_place or (name == "cross" and len(args) + len(kwargs) < 3):
        first.refuse(what=f"`{name}`")
    has_numbers = any(isinstance(leaf, DeviceNumber) for leaf in trees.leaves((args, kwargs)))
    if not has_numbers and (name in _VIEWS or name in _PADDING or name in _EXTREMES):
        return _along(function, name, args, kwargs, first)
    return padded_rows.call(function, args, kwargs, first, f"`{name}`")


def _by_hand(function: Any, args: Any, kwargs: dict[str, Any], first: DeviceSized) -> Any:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        first.refuse(what="this form of the call")
    return function(*args, **kwargs)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor | DeviceSized)


def _is_pointwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    tags = {tag for overload in overloads for tag in overload.tags}
    return torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags


def _elementwise(function: Any, args: Any, kwargs: Any, first: DeviceSized, writes: bool) -> Any:
    back = first.padded.dim() - first.axis
    is_cast, autograd = getattr(function, "__name__", "") == "to", current().autograd

    def operand(value: Any) -> torch.Tensor:
        if not isinstance(value, DeviceSized):
            if torch.is_grad_enabled() and autograd.would_lose(value):
                first.refuse(what="this gradient")
            is_repeated = value.dim() < back or value.shape[-back] == 1
            if is_cast or (is_repeated and not autograd.may_reach(value)):
                return value
            if is_repeated:
                # A number would no longer yield to the other operand's type.
                value = value if value.dim() else value.to(torch.result_type(value, first.padded))
                return torch.where(first.valid(), value, 1)
            value = sized.whole(value, value.dim() - back)
        if value.padded.dim() - value.axis != back:
            value.refuse(what="broadcasting along two axes")
        value = value.laid_out(first.extent)
        # A zero could be a divisor, and a NaN could get into a gradient.
        is_harmless = value.padded.is_floating_point() and not autograd.may_reach(value.padded)
        return value.padded if is_harmless else value.filled(1)

    if writes and args[0] is not first:
        first.refuse(what="this change in place")
    given, named = trees.mapped((args, kwargs), (torch.Tensor, DeviceSized), operand)
    if writes:
        first.overwrite(function(given[0].clone(), *given[1:], **named))
        return first
    result = function(*given, **named)
    if not isinstance(result, torch.Tensor) or result.shape[-back:][:1] != (first.extent.size,):
        first.refuse()
    return DeviceSized(result, result.dim() - back, first.extent)


def _along(function: Any, name: str, args: Any, kwargs: Any, first: DeviceSized) -> Any:
    """A view, a reduction or a product."""
    made = probes.probed(function, args, kwargs, first)
    axis = probes.axis_in(made[0] if isinstance(made, tuple) else made, first)
    extent = first.extent
    if name in ("view", "reshape", "flatten"):
        before = math.prod(first.padded.shape[: first.axis])
        if axis is None or math.prod(made.shape[:axis]) != before:
            first.refuse(what=f"`{name}`")
    if name in _EXTREMES and axis is None:
        if name.startswith("arg") and first.padded.dim() > 1 and len((*args, *kwargs)) == 1:
            first.refuse(what=f"`{name}` over several axes")
        extent = Extent(extent.size, extent.length)
        _require_elements(extent, function, args, kwargs)
    if "norm" in name and not _is_plain_norm(args, kwargs):
        first.refuse(what="this norm")

    def operand(value: DeviceSized) -> torch.Tensor:
        value = value.laid_out(extent)
        if name in _VIEWS:
            return value.padded
        return value.filled(_worst(name, value.dtype) if name in _EXTREMES else _PADDING[name])

    given, named = trees.mapped((args, kwargs), DeviceSized, operand)
    if name == "mean" and axis is None:
        total = torch.sum(*given, **named)
        return total / (extent.length * (first.padded.numel() // extent.size // total.numel()))
    result = function(*given, **named)
    if axis is None:
        return result
    if isinstance(result, tuple):
        return type(result)([DeviceSized(each, axis, extent) for each in result])
    return DeviceSized(result, axis, extent)


def _is_plain_norm(args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether zeros add nothing to it."""
    order = args[1] if len(args) > 1 else kwargs.get("p", kwargs.get("ord"))
    return order in (None, "fro") or (not isinstance(order, str) and order > 0)


def _worst(name: str, dtype: torch.dtype) -> Any:
    if dtype.is_floating_point or dtype is torch.bool:
        low, high = (False, True) if dtype is torch.bool else (-math.inf, math.inf)
    else:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return low if "max" in name else high


def _require_elements(extent: Extent, function: Any, args: Any, kwargs: Any) -> None:
    """Has a call raise what PyTorch does for an empty tensor."""
    if number.bounds_of(extent.length)[0] > 0:
        return

    def emptied(value: DeviceSized) -> torch.Tensor:
        shape = [0 if at == value.axis else 1 for at in range(value.padded.dim())]
        return torch.empty(shape, dtype=value.dtype, device="cpu")

    try:
        with current().tracer.no_dispatch_modes(), no_torch_function():
            args, kwargs = trees.mapped((args, kwargs), DeviceSized, emptied)
            function(*args, **kwargs)
    except (RuntimeError, IndexError) as error:
        current().fail_if((extent.length == 0).tensor, error)


def _cat(tensors: Any, dim: int = 0) -> DeviceSized:
    first = next(each for each in tensors if isinstance(each, DeviceSized))
    if dim % first.padded.dim() != first.axis:
        probes.probed(torch.cat, (tensors, dim), {}, first)
        parts = [each.laid_out(first.extent).padded for each in tensors]
        return DeviceSized(torch.cat(parts, dim), first.axis, first.extent)
    if any(isinstance(each, DeviceSized) and each.axis != first.axis for each in tensors):
        first.refuse(what="`cat` along two axes")
    probes.probed(torch.cat, (tensors, dim), {}, first)
    whole, *others = tensors
    for other in others:
        is_plain = isinstance(other, torch.Tensor)
        if is_plain and isinstance(whole, DeviceSized) and whole.dtype is other.dtype:
            whole = sized.extended(whole, other)
        else:
            whole = sized.joined(*(sized.whole(each, first.axis) for each in (whole, other)))
    rooms = [each.extent for each in tensors if isinstance(each, DeviceSized)]
    room = next((extent for extent in rooms if extent.grown_at), None)
    if room is None or whole.extent.grown_at or not current().passes:
        return whole
    buffers.require_room(current(), (whole.extent.length > room.size).tensor)
    extent = replace(room, length=whole.extent.length)
    return DeviceSized(whole.packed(room.size).padded, whole.axis, extent)


def _pad(tensor: DeviceSized, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    """`F.pad`. The padded axis gets any only if it is the last, and at its end."""
    if mode != "constant" or tensor.axis != tensor.ndim - 1 or len(pad) != 2 or pad[0] != 0:
        given = tensor, pad, mode, value
        return padded_rows.call(torch.nn.functional.pad, given, {}, tensor, "this padding")
    length = tensor.extent.length + pad[1]
    size = max(number.bounds_of(length)[1], 1)
    if size == math.inf:
        tensor.refuse(what="padding without a limit")
    padded = tensor.packed(int(size)).filled(value or 0)
    return (
        DeviceSized(padded, tensor.axis, Extent(int(size), length))
        if size != number.bounds_of(length)[0]
        else padded
    )


def _variance(
    tensor: DeviceSized, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **more: Any
) -> Any:
    if dim is not None and type(dim) is not int:
        tensor.refuse(what="this variance")
    squares = (tensor - tensor.mean(dim, keepdim=True)).abs().square().sum(dim, keepdim=keepdim)
    count = _count(tensor) if dim is None else tensor.shape[dim]
    freedom = number.tensor_of(count - more.get("correction", unbiased), squares.dtype)
    return squares / freedom.clamp(min=0)


def _size(tensor: DeviceSized, dim: int | None = None) -> Any:
    return tensor.shape if dim is None else tensor.shape[dim]


def _count(tensor: DeviceSized) -> Any:
    return tensor.extent.length * (tensor.padded.numel() // tensor.extent.size)


def _squeeze(tensor: DeviceSized, dim: Any = None) -> DeviceSized:
    if isinstance(dim, tuple | list):
        return functools.reduce(_squeeze, sorted(d % tensor.ndim for d in dim)[::-1], tensor)
    if dim is None or dim % tensor.padded.dim() == tensor.axis:
        error = Unforeseen("`squeeze` takes away an axis whose size depends on the data")
        current().fail_if(number.tensor_of(tensor.extent.length == 1, torch.bool), error)
        others = (
            at for at, size in enumerate(tensor.padded.shape) if size == 1 and at != tensor.axis
        )
        return functools.reduce(_squeeze, reversed([*others]) if dim is None else (), tensor)
    return _along(torch.squeeze, "view", (tensor, dim), {}, tensor)


def _stacked(axis: int, as_part: Callable[[Any], Any]) -> Callable[[Any], DeviceSized]:
    """`vstack` or its like. `hstack` joins vectors along their one axis."""

    def stack(tensors: Any) -> DeviceSized:
        parts = [each if each.ndim > 1 else as_part(each) for each in tensors]
        return _cat(parts, min(axis, parts[0].ndim - 1))

    return stack


def _distances(x1: Any, x2: Any, p: float = 2.0, compute_mode: Any = None) -> Any:
    """Never by a product, whose error PyTorch accepts only for many rows."""
    given = x1, x2, p, "donot_use_mm_for_euclid_dist"
    first = x1 if isinstance(x1, DeviceSized) else x2
    return padded_rows.call(torch.cdist, given, {}, first, "`cdist`")


def _all(flags: Any) -> DeviceNumber:
    return number.read(flags.all(), was_read=True)


_BY_HAND: dict[str, Callable[..., Any]] = {
    "getitem": padded_indexing.get,
    "setitem": padded_indexing.put,
    **dict.fromkeys(("cat", "concat"), _cat),
    **dict.fromkeys(("numel", "nelement"), _count),
    "pad": _pad,
    "gather": padded_indexing.gather,
    **{name: functools.partial(padded_indexing.written, name) for name in _WRITING},
    "index_put": padded_indexing.index_put,
    "masked_scatter": padded_order.masked_scatter,
    "nonzero": padded_order.nonzero,
    "sort": padded_order.sort,
    "argsort": lambda *args, **kwargs: padded_order.sort(*args, **kwargs).indices,
    "median": padded_order.median,
    "flip": padded_order.flip,
    "vstack": _stacked(0, lambda vector: vector[None]),
    "hstack": _stacked(1, lambda vector: vector),
    "column_stack": _stacked(1, lambda vector: vector[:, None]),
    "cdist": _distances,
    "type_as": lambda tensor, other: tensor.to(other.device, other.dtype),
    "allclose": lambda *args, **kwargs: _all(torch.isclose(*args, **kwargs)),
    "scaled_dot_product_attention": padded_layers.attention,
    "layer_norm": padded_layers.normalized(torch.nn.functional.layer_norm),
    "rms_norm": padded_layers.normalized(torch.nn.functional.rms_norm),
    "index_select": padded_indexing.index_select,
    "var": _variance,
    "std": lambda *args, **kwargs: _variance(*args, **kwargs).sqrt(),
    "size": _size,
    "squeeze": _squeeze,
    "new_tensor": lambda tensor, *args, **kwargs: tensor.padded.new_tensor(*args, **kwargs),
}


def masked_select(input: torch.Tensor, mask: torch.Tensor) -> Any:
    return indexing.get(*torch.broadcast_tensors(input, mask))


def arange(*ends: Any, **options: Any) -> Any:
    """With whole ends, and no step."""
    if len(ends) > 2 or any(number.kind_of(end) is not int for end in ends):
        number.refuse_number("`arange` with a step or a float")
    start, stop = (0, *ends)[-2:]
    count, device = number.difference(stop, start), torch.device(options.get("device") or "cpu")
    length: Any = stop - start if count is None else count
    least, size = number.bounds_of(length)
    if not 0 < size < math.inf:
        number.refuse_number("`arange` without a limit")
    if least < 0:
        error = RuntimeError("upper bound and lower bound inconsistent with step sign")
        current().fail_if(length.tensor < 0, error)
    values = sized.counting(int(size)) + number.tensor_of(start, torch.int64)
    values = values.to(device, options.get("dtype") or torch.int64)
    if count:
        return values
    return indexing.sliced(sized.whole(values, 0), slice(indexing.clamped(length, 0, int(size))))
