"""Copying a call's tensors all at once, which takes the host less time than one `copy_` does."""

import ctypes
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

Span: TypeAlias = tuple[int, int, int]
"""The address of a target, that of its source, and their bytes."""
Copy: TypeAlias = Callable[[list[Span]], None]
"""Makes copies, in order with a call's stream."""


def on_host(spans: list[Span]) -> None:
    for span in spans:
        ctypes.memmove(*span)


def is_block(tensor: Tensor) -> bool:
    """Whether its elements fill the memory from its address on, in some order."""
    widest_first = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    return tensor.permute(widest_first).is_contiguous()


def copy_blocks(targets: Sequence[Tensor], sources: Sequence[Tensor], copy: Copy) -> None:
    """Each source is a block with its target's layout."""
    spans = []
    for target, source in zip(targets, sources, strict=True):
        if address := source.data_ptr():
            spans.append((target.data_ptr(), address, target.nbytes))
        else:
            # It is empty, or one of PyTorch's tensors of zeros that take no memory.
            target.copy_(source.detach())
    copy(spans)


def clones(buffers: list[Tensor], copy: Copy) -> list[Tensor]:
    """Of buffers that a recording has allocated."""
    made, spans = [], []
    for buffer in buffers:
        if buffer.is_contiguous():
            made.append(target := torch.empty_like(buffer))
            spans.append((target.data_ptr(), buffer.data_ptr(), buffer.nbytes))
        else:
            made.append(buffer.clone())
    copy(spans)
    return made
