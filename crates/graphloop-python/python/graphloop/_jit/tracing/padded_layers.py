"""Losses, attention and normalization over padded rows."""

import math
from collections.abc import Callable
from typing import Any

import torch

from .. import trees
from . import sized
from .sized import DeviceSized


def loss(function: Any, input: Any, target: Any, **options: Any) -> Any:
    """One of `torch.nn.functional`'s, over padded rows."""
    first = input if isinstance(input, DeviceSized) else target
    is_by_class = "ignore_index" in options
    others = (v for k, v in options.items() if k in ("size_average", "reduce") or not is_by_class)
    is_plain = not any(isinstance(each, torch.Tensor | bool) for each in others)
    has_rows = first.axis == 0 and min(input.ndim, target.ndim) > 0
    if not has_rows or not is_plain or (is_by_class and target.is_floating_point()):
        first.refuse(what="this loss")
    input, target = (sized.whole(each, 0).laid_out(first.extent) for each in (input, target))
    reduction = options.get("reduction", "mean")
    if is_by_class:
        losses = function(input.filled(0), target.filled(options["ignore_index"]), **options)
        return DeviceSized(losses, 0, first.extent) if reduction == "none" else losses
    losses = function(input.filled(0.5), target.filled(0.5), **options | {"reduction": "none"})
    each = DeviceSized(losses, 0, first.extent)
    return each if reduction == "none" else getattr(each, reduction)()


def attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, *more: Any, **options: Any
) -> Any:
    """Over keys and values that have grown, for queries that may have too."""
    first = next(each for each in (key, value, query, attn_mask) if isinstance(each, DeviceSized))
    are_rows = (
        isinstance(each, DeviceSized) and each.axis == each.ndim - 2 for each in (key, value)
    )
    dropout, is_causal = (
        *more,
        *(options.pop("dropout_p", 0), options.pop("is_causal", False))[len(more) :],
    )
    if not all(are_rows) or dropout or (isinstance(query, DeviceSized) and query.axis != key.axis):
        first.refuse(what="this attention")
    key, query = key.packed(), query.packed() if isinstance(query, DeviceSized) else query
    queries = query.filled(0) if isinstance(query, DeviceSized) else query
    mask = key.extent.valid().expand(queries.shape[-2], -1)
    mask = mask.tril() if is_causal else mask
    if attn_mask is not None:
        if not isinstance(attn_mask, DeviceSized) or attn_mask.axis != attn_mask.ndim - 1:
            first.refuse(what="this mask")
        given = attn_mask.laid_out(key.extent).padded
        mask = torch.where(mask, given, False if given.dtype is torch.bool else -math.inf)
    rows = key.filled(0), value.laid_out(key.extent).filled(0)
    result = torch.nn.functional.scaled_dot_product_attention(queries, *rows, mask, **options)
    return DeviceSized(result, query.axis, query.extent) if query is not queries else result


def normalized(function: Any) -> Callable[..., Any]:
    def normalize(input: Any, normalized_shape: Any, *args: Any, **kwargs: Any) -> DeviceSized:
        leaves = trees.leaves((input, args, kwargs))
        first, *others = (each for each in leaves if isinstance(each, DeviceSized))
        if others or first is not input or input.axis >= input.ndim - len(normalized_shape):
            first.refuse(what="this normalization")
        result = function(input.filled(0), normalized_shape, *args, **kwargs)
        return DeviceSized(result, input.axis, input.extent)

    return normalize
