"""Copying a call's tensors all at once, which takes the host less time than one `copy_` does."""

import ctypes
import functools
from collections.abc import Callable
from typing import TypeAlias

import torch
from torch import Tensor

from ..._frameworks import streams
from ..._frameworks.private import Private
from ..ir import primitives
from ..refusal import Line

_current_gpu = Private("torch._C:_cuda_getDevice")

Span: TypeAlias = tuple[int, int, int]
"""The address of a target, that of its source, and their bytes."""
Copy: TypeAlias = Callable[[list[Span]], None]
"""Makes copies, in order with a call's stream."""


def on_host(spans: list[Span]) -> None:
    for span in spans:
        ctypes.memmove(*span)


def copier(device: torch.device, line: Line) -> Copy:
    """For the current stream."""
    if device.type != "cuda":
        return on_host
    return functools.partial(streams.convert(torch.cuda.current_stream(device))._copy, line)


def is_block(tensor: Tensor) -> bool:
    """Whether its elements fill the memory from its address on, in some order."""
    widest_first = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.permute(widest_first).is_contiguous()


class Loader:
    """Fills some blocks from tensors that have their layouts."""

    def __init__(self, blocks: list[Tensor]) -> None:
        self._blocks = [(block, block.data_ptr(), block.nbytes) for block in blocks]

    def load(self, sources: list[Tensor], copy: Copy) -> None:
        spans = []
        for (block, address, size), source in zip(self._blocks, sources, strict=True):
            if start := source.data_ptr():
                spans.append((address, start, size))
            else:
                # It is empty, or one of PyTorch's tensors of zeros that take no memory.
                block.copy_(source.detach())
        if spans:
            copy(spans)


class Cloner:
    """Clones some buffers that a recording has allocated."""

    def __init__(self, buffers: list[Tensor], device: torch.device) -> None:
        self._buffers = [
            (b, is_block(b) and (tuple(b.shape), b.stride(), b.dtype), b.data_ptr(), b.nbytes)
            for b in buffers
        ]
        self._ordinal = device.index if device.type == "cuda" else None
        self._allocate = primitives.allocator(device)

    def clones(self, copy: Copy) -> list[Tensor]:
        can_allocate = self._ordinal is None or self._ordinal == _current_gpu.get()()
        made, spans = [], []
        for buffer, layout, address, size in self._buffers:
            if layout and can_allocate:
                made.append(clone := self._allocate(*layout))
                spans.append((clone.data_ptr(), address, size))
            else:
                made.append(buffer.clone())
        if spans:
            copy(spans)
        return made
