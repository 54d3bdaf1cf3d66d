"""CuPy."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from .. import _native
from .._frameworks.base import Framework, Origin
from .._frameworks.private import Private
from .._memory.arena import Allocator
from .._memory.blocks import BlockAllocator, Lease
from .._native import Stream
from .._patches import Shared, replace
from . import census, fft_plans

_random = Private("cupy.random._generator")
_random_states = Private("cupy.random._generator:_random_states")


class _Recordings(threading.local):
    def __init__(self) -> None:
        self.kept: list[list[object]] = []
        """What each of this thread's open recordings keeps, the latest last."""


_open = _Recordings()


def _keep(value: Any) -> Any:
    if _open.kept:
        _open.kept[-1].append(value)
    return value


class _FreesLater:
    def __init__(self, free: Callable[[], object]) -> None:
        self._free = free

    def __del__(self) -> None:
        self._free()


class CuPy(Framework):
    name = "cupy"

    def __init__(self) -> None:
        super().__init__()
        self.censuses = [census.OnDevice(self.library), census.Pinned(self.library)]
        self._keeping = Shared(self._keep_pinned_memory)

    def _keep_pinned_memory(self, until: ExitStack) -> None:
        pinned = self.library.cuda.alloc_pinned_memory
        replace(self.library.cuda, "alloc_pinned_memory", lambda size: _keep(pinned(size)), until)
        # Its pool does not say what it has given out, so no census holds these from the start.
        kind = self.library.cuda.pinned_memory.PooledPinnedMemory
        free = kind.__del__

        def free_later(memory: Any) -> None:
            if _open.kept:
                _keep(_FreesLater(partial(free, memory)))
            else:
                free(memory)

        replace(kind, "__del__", free_later, until)

    def has_gpu(self) -> bool:
        return _native.has_gpu() and bool(self.library.cuda.is_available())

    def current_device(self) -> int:
        return int(self.library.cuda.runtime.getDevice())

    def device_of(self, value: Any) -> int | None:
        if isinstance(value, self.library.ndarray):
            return int(value.device.id)
        device = getattr(value, "device_id", -1)
        return device if device >= 0 else None

    def current_stream(self, device: int) -> Any:
        return self.library.cuda.get_current_stream(device)

    def handle_of(self, stream: Any) -> int | None:
        return stream.ptr if hasattr(stream, "begin_capture") else None

    def stream_blocks(self) -> list[type]:
        return [self.library.cuda.Stream, self.library.cuda.ExternalStream]

    @contextmanager
    def using(self, stream: Stream) -> Iterator[None]:
        cuda = self.library.cuda
        with cuda.Device(stream._ordinal):
            earlier = cuda.get_current_stream()
            own = earlier if earlier.ptr == stream._handle else cuda.Stream.from_external(stream)
            try:
                with own:
                    yield
            finally:
                # Leaving a `with` forgets a stream that was made current by `use`.
                earlier.use()

    @contextmanager
    def recording(
        self, stream: Stream, kept: list[object], is_embedded: bool
    ) -> Iterator[Allocator]:
        # CuPy makes a temporary in most operations, so memory counts for more than width.
        cuda, blocks = self.library.cuda, BlockAllocator(self.name, stream, patience=0)

        def allocate(size: int) -> Any:
            device = stream._ordinal
            if not size or cuda.runtime.getDevice() != device:
                return earlier(size)
            lease = blocks.arena.allocate(size, cuda.get_current_stream().ptr)
            self.censuses[0].add(lease)
            memory = cuda.UnownedMemory(lease.block.address, size, lease, device)
            return cuda.MemoryPointer(memory, 0)

        earlier = cuda.get_allocator()
        with self._keeping.in_force(), fft_plans.recording(kept), cuda.using_allocator(allocate):
            _open.kept.append(kept)
            try:
                yield blocks
            finally:
                _open.kept.pop()

    def origin(self, array: Any, is_alone: bool) -> Origin | None:
        if type(array) is not self.library.ndarray:
            return None
        memory = array.data.mem
        # Memory that CuPy only wraps may be a part of a larger array, or a module's variable.
        is_whole = type(memory).__name__ == "PooledMemory"
        if not (is_whole or isinstance(getattr(memory, "_owner", None), Lease)):
            return None
        return Origin(memory.ptr, memory.size, is_alone and array.base is None)

    def host_seeds(self) -> object:
        # Some distributions take their seed as an argument, and CuPy lets them be recorded.
        # It may replace the table, which is therefore looked up each time.
        _random_states.get()
        states = _random.get()._random_states
        return [getattr(state, "_rk_seed", None) for state in states.values()]
