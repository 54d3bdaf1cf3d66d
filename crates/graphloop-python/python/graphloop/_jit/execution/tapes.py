"""The memory in which a call keeps what its backward pass needs."""

import itertools
import weakref

import torch
from torch import Tensor

from .. import ir
from ..gradients import Halves, Variable
from .binding import LARGE, borrowed
from .copies import Copy, Span

_ALIGNMENT, _COUNT_BYTES = 256, 16


class Kept:
    """One call's tapes. They are freed with it."""

    def __init__(self, block: Tensor, words: Tensor, tensors: list[Tensor]) -> None:
        """`words` holds the counts."""
        self.block, self.words, self.tensors = block, words, tensors
        self.counts: dict[Variable, int] | None = None
        self.evicted: tuple[Tensor, list[Span]] | None = None
        """A copy of the rows in use, and what brings those back."""


class Tapes:
    """Large tapes are a call's own. Small ones stay where the graphs expect them, and a call's rows
    are moved out only if another call comes before its backward pass.
    """

    def __init__(self, halves: Halves, device: torch.device) -> None:
        variables = self._variables = halves.shared
        self._scratch, self._device = halves.scratch, device
        self._counts = [each for each in variables if each.is_count]
        sizes = (
            _COUNT_BYTES if each.is_count else _aligned(each.type.nbytes) for each in variables
        )
        self._head = _aligned(len(self._counts) * _COUNT_BYTES) - len(self._counts) * _COUNT_BYTES
        *self._starts, self._size = itertools.accumulate(sizes, initial=self._head)
        self._views: tuple[int, Tensor, list[Tensor]] | None = None
        self.resident = [self._allocate()] if self._size <= LARGE else []
        self._owner: weakref.ref[Kept] | None = None

    def _allocate(self) -> Tensor:
        return torch.empty(self._size, dtype=torch.uint8, device=self._device)

    def _views_at(self, address: int) -> tuple[Tensor, list[Tensor]]:
        words = ir.Type((len(self._counts) * _COUNT_BYTES // 8,), (1,), torch.int64)
        likes = [words, *(each.type for each in self._variables)]
        with torch.inference_mode(False):
            first, *others = (
                borrowed(address + start, like.nbytes, like, self._device)
                for like, start in zip(likes, [self._head, *self._starts], strict=True)
            )
        return first, others

    def counts(self, kept: Kept) -> dict[Variable, int]:
        """It waits for them."""
        if kept.counts is None:
            words = kept.words.tolist()[:: _COUNT_BYTES // 8] if self._counts else []
            kept.counts = dict(zip(self._counts, words, strict=True))
        return kept.counts

    def begin(self, copy: Copy) -> Kept:
        """For a forward pass."""
        block = self.resident[0] if self.resident else self._allocate()
        if not self._views or self._views[0] != block.data_ptr():
            self._views = block.data_ptr(), *self._views_at(block.data_ptr())
        kept = Kept(block, *self._views[1:])
        self.restore(kept, copy)
        return kept

    def restore(self, kept: Kept, copy: Copy) -> None:
        """For a backward pass."""
        if not self.resident or (owner := self._owner and self._owner()) is kept:
            return
        if owner and not owner.evicted:
            self._evict(owner, copy)
        if kept.evicted:
            copy(kept.evicted[1])
        self._owner = weakref.ref(kept)

    def _evict(self, kept: Kept, copy: Copy) -> None:
        counts, sizes = self.counts(kept), []
        for each in self._variables:
            rows = each.type.shape[0] if each.is_tape else 1
            used = min(counts.get(each.height, rows), rows)  # type: ignore[arg-type]
            sizes.append(each.type.nbytes // rows * used * (each not in self._scratch))
        *starts, size = itertools.accumulate(map(_aligned, sizes), initial=0)
        block = torch.empty(size, dtype=torch.uint8, device=self._device)
        spans = [
            (tensor.data_ptr(), block.data_ptr() + start, size)
            for tensor, start, size in zip(kept.tensors, starts, sizes, strict=True)
            if size
        ]
        copy([(there, here, size) for here, there, size in spans])
        kept.evicted = block, spans


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
