"""The memory in which a call keeps what its backward pass needs."""

import itertools
import weakref

import torch
from torch import Tensor

from ..gradients import Variable
from .binding import LARGE
from .copies import Copy, Span

_ALIGNMENT, _COUNT_BYTES = 256, 16


class Kept:
    """One call's tapes. They are freed with it."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors
        self.evicted: tuple[Tensor, list[Span]] | None = None
        """A copy of the rows in use, and what brings those back."""


class Tapes:
    """Large tapes are a call's own. Small ones stay where the graphs expect them, and a call's rows
    are moved out only if another call comes before its backward pass.
    """

    def __init__(self, variables: list[Variable], device: torch.device) -> None:
        self._variables, self._device = variables, device
        self._counts = [each for each in variables if each.is_count]
        sizes = (
            _COUNT_BYTES if each.is_count else _aligned(each.type.nbytes) for each in variables
        )
        head = _aligned(len(self._counts) * _COUNT_BYTES) - len(self._counts) * _COUNT_BYTES
        *self._starts, self._size = itertools.accumulate(sizes, initial=head)
        self.resident = self._allocate() if self._size <= LARGE else []
        self._owner: weakref.ref[Kept] | None = None

    def _allocate(self) -> list[Tensor]:
        with torch.inference_mode(False):
            block = torch.empty(self._size, dtype=torch.uint8, device=self._device)
            return [
                block[start : start + each.type.nbytes]
                .view(each.type.dtype)
                .as_strided(each.type.shape, each.type.stride)
                for each, start in zip(self._variables, self._starts, strict=True)
            ]

    def counts(self, kept: Kept) -> dict[Variable, int]:
        """It waits for them."""
        if not self._counts:
            return {}
        words = kept.tensors[0].as_strided((len(self._counts),), (_COUNT_BYTES // 8,))
        return dict(zip(self._counts, words.tolist(), strict=True))

    def begin(self, copy: Copy) -> Kept:
        """For a forward pass."""
        kept = Kept(self.resident or self._allocate())
        self.restore(kept, copy)
        return kept

    def restore(self, kept: Kept, copy: Copy) -> None:
        """For a backward pass."""
        if kept.tensors is not self.resident or (owner := self._owner and self._owner()) is kept:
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
            sizes.append(each.type.nbytes // rows * used)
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
