"""Losses, and the operators that only backward passes call."""

import math
from typing import Any

import torch

from ..text import HALVES, Tensor, dims, require
from .indexing import subscript
from .maps import sigmoid, with_numbers
from .reductions import average
from .table import RULES, Out, rule

_NONE, _MEAN = 0, 1


def _gelu(grad: Tensor, x: Tensor) -> Tensor:
    density = (x * x * -0.5).map("exp") * (1 / math.sqrt(math.tau))
    return grad * (((x * math.sqrt(0.5)).map("erf") + 1) * 0.5 + x * density)


def _softplus(grad: Tensor, x: Tensor, beta: Tensor, limit: Tensor) -> Tensor:
    power = (x * beta).map("exp")
    return (x * beta > limit).select(grad, grad * power / (power + 1))


@rule("gelu_backward.default")
def _gelu_backward(out: Out, grad: Tensor, x: Tensor, approximate: str) -> Tensor:
    require(approximate == "none", "this form of gelu")
    return _gelu(grad.widened(), x.widened())


RULES.update(
    sigmoid_backward=with_numbers(lambda grad, y: grad * (1 - y) * y),
    tanh_backward=with_numbers(lambda grad, y: grad * (1 - y * y)),
    threshold_backward=with_numbers(lambda grad, x, limit: (x <= limit).select(0, grad)),
    softplus_backward=with_numbers(_softplus),
    silu_backward=with_numbers(lambda grad, x: grad * sigmoid(x) * (x * (1 - sigmoid(x)) + 1)),
    leaky_relu_backward=with_numbers(lambda grad, x, slope, _: (x > 0).select(grad, grad * slope)),
)


@rule("select_backward")
def _select_backward(out: Out, grad: Tensor, _: Any, *where: int) -> Tensor:
    return RULES["select_scatter"](out, grad.like(0).expand(out.shape), grad, *where)


@rule("slice_backward")
def _slice_backward(out: Out, grad: Tensor, _: Any, *where: int) -> Tensor:
    return RULES["slice_scatter"](out, grad.like(0).expand(out.shape), grad, *where)


@rule("unfold_backward.default")
def _unfold_backward(out: Out, grad: Tensor, _: Any, dim: int, size: int, step: int) -> Tensor:
    """Each element sums over the few windows that may hold it."""
    _in_full_precision(grad)
    require(rank := len(out.shape), "the windows of a scalar")
    dim, shape, index = dim % rank, [*out.shape, -(-size // step)], dims(rank + 1)
    window, place = f"i{dim} / {step} - i{rank}", f"i{dim} mod {step} + i{rank} * {step}"
    index[dim], index[rank] = f"({window}) clamp {grad.shape[dim]}", f"({place}) clamp {size}"
    terms, zero = grad.view(shape, index), grad.like(0)
    for inside in (f"{window} - {grad.shape[dim]}", f"{place} - {size}"):
        terms = out.text.choose(shape, inside, terms, zero)
    return out.text.choose(shape, window, zero, terms).reduce("sum", [rank]).reshape(out.shape)


def _in_full_precision(*tensors: Tensor) -> None:
    require(all(each.dtype not in HALVES for each in tensors), "a loss or its gradient in 16 bits")


@rule("_softmax_backward_data.default")
def _softmax_backward(out: Out, grad: Tensor, y: Tensor, dim: int, _: Any) -> Tensor:
    _in_full_precision(grad, y)
    total = (weighted := grad * y).reduce("sum", [dim % y.rank] if y.rank else [])
    # Each is the form of PyTorch's own kernel. They differ where a value is infinite.
    return weighted - y * total if out.text.is_cuda else y * (grad - total)


@rule("_log_softmax_backward_data.default")
def _log_softmax_backward(out: Out, grad: Tensor, y: Tensor, dim: int, _: Any) -> Tensor:
    _in_full_precision(grad, y)
    return grad - y.map("exp") * grad.reduce("sum", [dim % y.rank] if y.rank else [])


@rule("mse_loss.default")
def _squared_error(out: Out, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    _in_full_precision(x, target)
    gap = x.to(out.dtype) - target.to(out.dtype)
    if reduction == _NONE:
        return gap * gap
    over = range(gap.rank)
    return (
        average(gap * gap, over) if reduction == _MEAN else (gap * gap).reduce("sum", over)
    ).reshape([])


@rule("mse_loss_backward.default")
def _squared_error_backward(
    out: Out, grad: Tensor, x: Tensor, target: Tensor, reduction: int
) -> Tensor:
    _in_full_precision(x, target)
    return (x - target) * (2 / math.prod(x.shape) if reduction == _MEAN else 2) * grad


def _labels(x: Tensor, target: Tensor, weights: Any, ignored: int) -> tuple[Tensor, Tensor]:
    """The labels, with 0 for those that are ignored, and which of them count."""
    _in_full_precision(x)
    require(
        weights is None and x.rank == 2 and target.dtype is torch.int64, "this form of nll_loss"
    )
    counts = target.map("ne", ignored)
    return counts.select(target, 0), counts


@rule("nll_loss_forward.default")
def _likelihood(
    out: Out, x: Tensor, target: Tensor, weights: Any, reduction: int, ignored: int
) -> list[Tensor]:
    labels, counts = _labels(x, target, weights, ignored)
    losses = counts.select(-x.view(labels.shape, [*dims(1), subscript(labels, x.shape[1])]), 0)
    if reduction == _NONE:
        return [losses, x.like(0)]
    total, count = (each.reduce("sum", [0]).reshape([]) for each in (losses, counts.to(x.dtype)))
    return [total / count if reduction == _MEAN else total, count]


@rule("nll_loss_backward.default")
def _likelihood_backward(
    out: Out, grad: Tensor, x: Tensor, target: Tensor, *options: Any
) -> Tensor:
    weights, reduction, ignored, count = options
    labels, counts = (
        each.reshape([*each.shape, 1]) for each in _labels(x, target, weights, ignored)
    )
    each = -(grad / count if reduction == _MEAN else grad).reshape([*grad.shape, 1])
    return (counts & out.text.position(x.shape, "i1", torch.int64).map("eq", labels)).select(
        each, 0
    )
