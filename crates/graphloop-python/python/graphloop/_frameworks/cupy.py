"""CuPy."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .. import _native
from .._native import Stream
from .base import Framework


class _Pool:
    """A memory pool that lasts until both the graph and the arrays from it are gone."""

    def __init__(self, cuda: Any, stream: Stream) -> None:
        def pointer(address: int, size: int, owner: object) -> Any:
            return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, stream._ordinal), 0)

        def grow(size: int) -> Any:
            memory = stream._allocate(size)
            return pointer(memory.address, size, memory)

        self._pointer, self._blocks = pointer, cuda.memory.SingleDeviceMemoryPool(grow)
        # Its blocks are in reference cycles, and would wait for the garbage collector.
        weakref.finalize(self, self._blocks.free_all_blocks).atexit = False

    def allocate(self, size: int) -> Any:
        block = self._blocks.malloc(size)
        return self._pointer(block.ptr, size, (self, block))


class CuPy(Framework):
    name = "cupy"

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

    @contextmanager
    def using(self, stream: Stream) -> Iterator[None]:
        cuda = self.library.cuda
        with cuda.Device(stream._ordinal):
            earlier = cuda.get_current_stream()
            if earlier.ptr == stream._handle:
                own = earlier
            elif hasattr(cuda.Stream, "from_external"):
                own = cuda.Stream.from_external(stream)
            else:
                own = cuda.ExternalStream(stream._handle, stream._ordinal)
            try:
                with own:
                    yield
            finally:
                # Leaving a `with` forgets a stream that was made current by `use`.
                earlier.use()

    @contextmanager
    def recording(self, stream: Stream, kept: list[object]) -> Iterator[None]:
        pool = _Pool(self.library.cuda, stream)
        kept.append(pool)
        with self.library.cuda.using_allocator(pool.allocate):
            yield

    def host_seeds(self) -> object:
        # Some distributions take their seed as an argument, and CuPy lets them be recorded.
        states = getattr(self.library.random._generator, "_random_states", {})
        return [getattr(state, "_rk_seed", None) for state in states.values()]
