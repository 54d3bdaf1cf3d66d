"""A generated kernel on a device: compiling it, and launching it."""

import functools
import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .... import _native
from ...._frameworks import streams
from ...._frameworks.private import Private
from . import compilers
from .text import NotCovered, Text, require

MOST_CLUSTER = 8
"""The blocks of a cluster that every GPU with clusters can run."""
OLDEST = (7, 0)
"""The grid's barrier needs the memory model of this compute capability."""

_FAILURES = {
    1: (IndexError, "an index is out of bounds"),
    2: (RuntimeError, "ZeroDivisionError"),
    3: (RuntimeError, "the kernel's threads wait for each other"),
}
_raw_stream = Private("torch._C:_cuda_getCurrentRawStream")
_orders = itertools.count()


class Limits(NamedTuple):
    processors: int
    shared_bytes: int
    cluster: int
    double_cost: int
    resident_threads: int


@functools.cache
def limits_of(device: torch.device) -> Limits:
    """The host imitates a small GPU, for tests."""
    if device.type != "cuda":
        return Limits(3, 48 << 10, 1, 2, 0)
    gpu = torch.cuda.get_device_properties(device)
    require(torch.version.cuda and (gpu.major, gpu.minor) >= OLDEST, "this GPU")
    processors = gpu.multi_processor_count
    # A share of the GPU under MPS holds fewer blocks than its properties say.
    require("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE" not in os.environ, "a share of a GPU")
    has_fast_doubles = (gpu.major, gpu.minor) in ((7, 0), (8, 0), (9, 0), (10, 0))
    return Limits(
        processors,
        gpu.shared_memory_per_block_optin,
        MOST_CLUSTER if gpu.major >= 9 else 1,
        2 if has_fast_doubles else 32,
        processors * gpu.max_threads_per_multi_processor,
    )


@functools.cache
def _default_stream(device: torch.device) -> _native.Stream:
    return streams.convert(torch.cuda.default_stream(device))


def new_text(device: torch.device) -> Text:
    return Text(device, limits_of(device).resident_threads)


class Kernel:
    def __init__(self, text: Text, device: torch.device, **choices: object) -> None:
        """Plans it, but compiles nothing yet. Tests pass `choices` to `Generated`."""
        self._device = device
        try:
            self.code = _native.Generated(str(text), limits_of(device)[:4], **choices)  # type: ignore[arg-type]
        except ValueError as error:
            raise NotCovered(str(error)) from error

    def compile(self) -> None:
        source, device = self.code.source, self._device
        if device.type == "cuda":
            binary, _ = compilers.for_gpu(source, torch.cuda.get_device_capability(device))
            self._loaded = _native.LoadedKernel(streams.spare(device.index), self.code, binary)
        else:
            self._imitate = compilers.for_host(source)

    @property
    def words(self) -> int:
        """The length of the int64 tensor that holds its counts, and then its pause words."""
        return self.code.counts + (self.code.blocks + 1) // 2

    def new_scratch(self) -> torch.Tensor:
        return torch.zeros(self.code.scratch_bytes, dtype=torch.uint8, device=self._device)

    def pause_words(self, words: torch.Tensor) -> torch.Tensor:
        return words[self.code.counts :].view(torch.int32)

    def launch(
        self, scratch: torch.Tensor, words: torch.Tensor, tensors: Sequence[torch.Tensor]
    ) -> None:
        """On PyTorch's current stream. The host runs it at once, in a new order of threads."""
        counts, device = words.data_ptr(), self._device
        addresses = [
            scratch.data_ptr(),
            counts + 8 * self.code.counts,
            counts,
            *map(torch.Tensor.data_ptr, tensors),
        ]
        if device.type == "cuda":
            handle = _raw_stream.get()(device.index)
            # The default stream is the one whose handle can never come to be another's.
            stream = (
                streams.convert(torch.cuda.current_stream(device))
                if handle
                else _default_stream(device)
            )
            self._loaded.launch(stream, addresses)
        elif failure := self._imitate(addresses, next(_orders)):
            kind, cause = _FAILURES[failure]
            raise kind(cause)
