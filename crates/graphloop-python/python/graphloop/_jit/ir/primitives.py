"""The few operators that ATen lacks."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._frameworks.private import Private
from ..._torch.random import tally
from .values import Type

# Inductor's own, which pass by the dispatcher. They allocate on the current device.
_allocate_on_cpu = Private("torch._C._dynamo.guards:_empty_strided_cpu")
_allocate_on_gpu = Private("torch._C._dynamo.guards:_empty_strided_cuda")


def allocator(device: torch.device) -> Callable[..., Tensor]:
    """A quick function of a shape, strides and a dtype, for as long as the current GPU stays."""
    if device.type != "cuda":
        return _allocate_on_cpu.get()
    if device.index == torch.cuda.current_device():
        return _allocate_on_gpu.get()
    empty = functools.partial(torch.empty_strided, device=device)
    return lambda shape, stride, dtype: empty(shape, stride, dtype=dtype)


def unexpanded(tensor: Tensor) -> Tensor:
    """With each repeated element just once, so that it can be written."""
    if 0 not in tensor.stride():
        return tensor
    return tensor[tuple(slice(None if step else 1) for step in tensor.stride())]


def assign(target: Tensor, source: Tensor) -> Tensor:
    """`copy_`, also into a tensor that is expanded as its source is."""
    if 0 in target.stride():
        source = source[tuple(slice(None if step else 1) for step in target.stride())]
    unexpanded(target).copy_(source)
    return target


def copy(source: Tensor, like: Type) -> Tensor:
    """The source's elements, broadcast and cast, in memory of their own."""
    return assign(like.empty(source.device), source)


def undefined(like: Type, device: torch.device) -> Tensor:
    """What a variable holds on a path that never reads it."""
    return like.empty(device)


def strided(base: Tensor, like: Type, offset: int) -> Tensor:
    """`as_strided` on a dense base. The offset counts bytes, from the base's first element."""
    start, size = base.storage_offset(), like.dtype.itemsize
    if like.dtype is base.dtype:
        return base.as_strided(like.shape, like.stride, start + offset // size)
    raw = base.as_strided((base.numel(),), (1,), start).view(torch.uint8)[offset:]
    return raw[: len(raw) // size * size].view(like.dtype).as_strided(like.shape, like.stride)


def generator_type(device: torch.device) -> Type:
    """That of the default generator's state. On a GPU it is a seed and an offset."""
    return (
        Type((2,), (1,), torch.int64) if device.type == "cuda" else Type.of(torch.get_rng_state())
    )


def generator_state(device: torch.device) -> Tensor:
    if device.type != "cuda":
        return torch.get_rng_state()
    with tally.lent_words(device) as words:
        return words.clone()  # type: ignore[no-any-return]


def set_generator_state(state: Tensor) -> None:
    if not state.is_cuda:
        torch.default_generator.set_state(state.clone())
        return
    with tally.lent_words(state.device) as words:
        words.copy_(state)


def laid_out(tensor: Any, like: Type) -> Any:
    """An operator's result with the strides that were predicted, on which later views depend.

    The shape of a library's workspace cannot be predicted, and only that library reads it.
    """
    if tensor is None or tensor.stride() == like.stride or tensor.shape != like.shape:
        return tensor
    is_right = Type(like.shape, tensor.stride(), like.dtype).layout == like.layout
    return tensor if is_right else copy(tensor, like)
