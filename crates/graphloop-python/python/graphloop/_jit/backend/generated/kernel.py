"""A generated kernel on a device: compiling it, and launching it."""

import functools
import itertools
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch

from .... import _native
from ...._adoption.code import as_cuda_source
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


def setting() -> str:
    """`auto`, `never`, or `always`, which takes all that is covered, on the CPU too."""
    return os.environ.get("GRAPHLOOP_KERNELS", "auto")


def is_on(device: torch.device) -> bool:
    try:
        limits_of(device)
    except NotCovered:
        return False
    return (chosen := setting()) == "always" or (chosen != "never" and device.type == "cuda")


class Limits(NamedTuple):
    processors: int
    shared_bytes: int
    cluster: int
    double_cost: int
    has_tensor_cores: bool
    resident_threads: int


@functools.cache
def limits_of(device: torch.device) -> Limits:
    """The host imitates a small GPU, for tests."""
    if device.type != "cuda":
        return Limits(3, 48 << 10, 1, 2, True, 0)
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
        gpu.major >= 8,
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
        self._device, self._is_ordinary = device, bool(choices.get("is_ordinary"))
        self._built: Any = None
        self._loaded: Any = None
        try:
            self.code = _native.Generated(str(text), limits_of(device)[:-1], **choices)  # type: ignore[arg-type]
        except ValueError as error:
            raise NotCovered(str(error)) from error

    def build(self) -> None:
        """Compiles it, on any thread."""
        source, device = self.code.source, self._device
        if self._built is None and device.type == "cuda":
            self._built = compilers.for_gpu(source, torch.cuda.get_device_capability(device))
        elif self._built is None:
            self._built = compilers.for_host(source)

    def compile(self) -> None:
        """Makes it ready to launch."""
        self.build()
        if self._loaded is None and (device := self._device).type == "cuda":
            binary, ptx = self._built
            assemble = functools.partial(_assemble, torch.cuda.get_device_capability(device))
            twin = (ptx, assemble) if self._is_ordinary else None
            self._loaded = _native.LoadedKernel(
                streams.spare(device.index), self.code, binary, twin
            )

    @property
    def _counts(self) -> int:
        return self.code.rows * self.code.counts

    @property
    def words(self) -> int:
        """The length of the int64 tensor that holds its counts, and then its pause words."""
        return self._counts + (self.code.blocks + 1) // 2

    def new_scratch(self) -> torch.Tensor:
        return torch.zeros(self.code.scratch_bytes, dtype=torch.uint8, device=self._device)

    def pause_words(self, words: torch.Tensor) -> torch.Tensor:
        return words[self._counts :].view(torch.int32)

    def count_rows(self, words: torch.Tensor) -> torch.Tensor:
        return words[: self._counts].view(self.code.rows, self.code.counts)

    def launch(
        self,
        scratch: torch.Tensor,
        words: torch.Tensor,
        tensors: Sequence[torch.Tensor],
        first_turn: int = 0,
    ) -> None:
        counts = words.data_ptr()
        own = [scratch.data_ptr(), counts + 8 * self._counts, counts]
        for turn in range(first_turn, first_turn + self.code.launches):
            self.enqueue([*own, turn, *map(torch.Tensor.data_ptr, tensors)])

    def enqueue(self, arguments: list[int]) -> _native.Stream | None:
        """On PyTorch's current stream, which it returns. The host runs it at once."""
        if self._loaded is None:
            if failure := self._built(arguments, next(_orders)):
                kind, cause = _FAILURES[failure]
                raise kind(cause)
            return None
        device = self._device
        # The default stream is the one whose handle can never come to be another's.
        if _raw_stream.get()(device.index):
            stream = streams.convert(torch.cuda.current_stream(device))
        else:
            stream = _default_stream(device)
        self._loaded.launch(stream, arguments)
        return stream


def _assemble(capability: tuple[int, int], ptx: str) -> bytes:
    return compilers.for_gpu(as_cuda_source(ptx), capability)[0]


def build_all(kernels: Iterable[Kernel]) -> None:
    """Side by side. One that fails will fail again when it is compiled."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for kernel in dict.fromkeys(kernels):
            pool.submit(kernel.build)
