"""One program for many lanes as a kernel, which is launched until no lane has paused."""

import ctypes
import time
from collections.abc import Sequence

import torch
from torch import Tensor

from ... import ir
from ...ir import primitives
from .kernel import Kernel, new_text
from .text import require
from .translate import Translator

MOST_LANES = 1 << 30
MOST_SCRATCH = 1 << 30
BEGIN, GO_ON, BEGIN_AGAIN = range(3)
"""Its turns. The last adds to the counts that are there."""


class LanesCode:
    """Its arguments are the inputs that are `used`, and then a target for each output."""

    def __init__(
        self,
        body: ir.Region,
        strides: dict[ir.Value, tuple[int, ...]],
        lanes: int,
        device: torch.device,
        limit: int | None,
        written: Sequence[ir.Value] = (),
    ) -> None:
        """Each input's strides begin with that from lane to lane. Raises `NotCovered`.

        The first yields go to the inputs that are `written`, and are no outputs.
        """
        require(lanes <= MOST_LANES, "so many lanes")
        translator = Translator(text := new_text(device), limit)
        read = {*ir.free_values(body.nodes), *body.yields, *written}
        self.used = [at for at, value in enumerate(strides) if value in read]
        for value in filter(read.__contains__, strides):
            like = value.type
            translator.values[value] = text.input(like.dtype, like.shape, strides[value][1:])
        translator.nodes(body.nodes)
        for target, value in zip(written, body.yields, strict=False):
            text.lines.append(f"output {translator.values[value]} over {translator.values[target]}")
        outputs = body.yields[len(written) :]
        likes = [value.type.dense() for value in outputs]
        for value, like in zip(outputs, likes, strict=True):
            text.lines.append(f"output {translator.values[value]} {list(like.stride)}")
        steps = [own[0] for value, own in strides.items() if value in read]
        steps += [like.numel for like in likes]
        self.kernel = Kernel(text, device, lanes=(lanes, steps))
        self.outputs = [ir.Type((lanes, *t.shape), (t.numel, *t.stride), t.dtype) for t in likes]
        self.is_by_threads = self.kernel.code.form == "lanes of one thread"
        require(self.kernel.code.scratch_bytes <= MOST_SCRATCH, "lanes of this size")


class LanesKernel:
    """The host's own launches of one, outside any graph. It serves one call at a time."""

    def __init__(self, planned: LanesCode, device: torch.device, *, has_limit: bool) -> None:
        self._kernel, self._used = planned.kernel, planned.used
        self.code = code = planned.kernel.code
        self._allocate, self._must_wait = primitives.allocator(device), code.pauses or has_limit
        self._outputs = [(like.shape, like.stride, like.dtype) for like in planned.outputs]
        self._rows = (code.rows, code.counts), (code.counts, 1), torch.int64
        self._scratch = code.scratch_bytes and ((code.scratch_bytes,), (1,), torch.uint8)
        is_on_gpu = device.type == "cuda"
        self._words = torch.zeros(2, dtype=torch.int32, device="cpu", pin_memory=is_on_gpu)
        self._address = self._words.data_ptr()
        self._flags = (ctypes.c_int32 * 2).from_address(self._address)
        """Whether a lane has paused, and whether one has met the limit."""

    def start(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs, which `finish` completes."""
        allocate = self._allocate
        outputs = [allocate(*layout) for layout in self._outputs]
        self.counts = allocate(*self._rows)
        scratch = allocate(*self._scratch) if self._scratch else self.counts
        words = [scratch.data_ptr(), self._address, self.counts.data_ptr(), BEGIN]
        words += [inputs[at].data_ptr() for at in self._used]
        words += map(Tensor.data_ptr, outputs)
        self._flags[0] = self._flags[1] = 0
        self._running = self._kernel.enqueue(words), words, scratch
        return outputs

    def finish(self, deadline: float) -> bool:
        """Whether a lane was cut short. It does not wait for lanes that are certain to be brief."""
        (stream, words, _), flags = self._running, self._flags
        del self._running
        while self._must_wait:
            if stream:
                stream.synchronize()
            if not flags[0] or time.monotonic() > deadline:
                break
            flags[0], words[3] = 0, GO_ON
            self._kernel.enqueue(words)
        return bool(flags[0] or flags[1])

    @property
    def has_paused(self) -> bool:
        return bool(self._flags[0])
