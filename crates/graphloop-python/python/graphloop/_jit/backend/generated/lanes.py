"""One program for many lanes, as a kernel that the host launches until no lane has paused."""

import time
from collections.abc import Sequence

import torch
from torch import Tensor

from ... import ir
from .kernel import Kernel, new_text
from .text import require
from .translate import Translator

MOST_LANES = 1 << 30
MOST_SCRATCH = 1 << 30


class LanesKernel:
    def __init__(
        self,
        body: ir.Region,
        strides: dict[ir.Value, tuple[int, ...]],
        lanes: int,
        device: torch.device,
        limit: int | None,
    ) -> None:
        """Each input's strides begin with that from lane to lane. Raises `NotCovered`."""
        require(lanes <= MOST_LANES, "so many lanes")
        translator, read = (
            Translator(text := new_text(device), limit),
            {*ir.free_values(body.nodes), *body.yields},
        )
        self._used = [at for at, value in enumerate(strides) if value in read]
        for value in filter(read.__contains__, strides):
            translator.values[value] = text.input(
                value.type.dtype, value.type.shape, strides[value][1:]
            )
        translator.nodes(body.nodes)
        likes = [value.type.dense() for value in body.yields]
        for value, like in zip(body.yields, likes, strict=True):
            text.lines.append(f"output {translator.values[value]} {list(like.stride)}")
        steps = [own[0] for value, own in strides.items() if value in read] + [
            like.numel for like in likes
        ]
        self._kernel, self._device = Kernel(text, device, lanes=(lanes, steps)), device
        self._outputs = [
            ((lanes, *like.shape), (like.numel, *like.stride), like.dtype) for like in likes
        ]
        code = self._kernel.code
        require(
            code.scratch_bytes <= MOST_SCRATCH and code.cycles < code.separate_cycles,
            "lanes of this size",
        )
        self.form, self._counts, self._scratch_bytes = code.form, code.counts, code.scratch_bytes
        self._kernel.compile()

    def run(
        self, inputs: Sequence[Tensor], deadline: float
    ) -> tuple[list[Tensor], list[int], bool]:
        """The outputs, the counts, and whether the deadline has cut it short."""
        device, counts = self._device, self._counts
        words = torch.zeros(counts + 1, dtype=torch.int64, device=device)
        scratch = torch.empty(self._scratch_bytes, dtype=torch.uint8, device=device)
        outputs = [
            torch.empty_strided(shape, stride, dtype=dtype, device=device)
            for shape, stride, dtype in self._outputs
        ]
        tensors = [inputs[at] for at in self._used] + outputs
        while True:
            self._kernel.launch(scratch, words, tensors)
            *counted, pause_words = words.tolist()
            if not (has_paused := bool(pause_words & 1)) or time.monotonic() > deadline:
                return outputs, counted, has_paused
            words[counts] = 1 << 32
