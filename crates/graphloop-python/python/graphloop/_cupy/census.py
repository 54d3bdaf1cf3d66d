"""The memory behind CuPy's arrays."""

from collections.abc import Callable, Iterable
from typing import Any

from .._memory.arena import Span
from .._memory.blocks import Lease
from .._memory.census import Census, Owner, unknown


def _is_pooled(memory: object) -> bool:
    return type(memory).__name__ == "PooledMemory"


class OnDevice(Census):
    def __init__(self, cupy: Any) -> None:
        super().__init__()
        self._cupy, self.kinds = cupy, (cupy.ndarray,)

    def owner(self, handle: Any) -> Owner:
        if isinstance(handle, Lease):
            return Owner(Span(handle.block.address, handle.block.size), handle)
        pointer = handle.data
        memory = pointer.mem
        # Memory that CuPy only wraps may be given without a size.
        size = memory.size or pointer.ptr - memory.ptr + handle.nbytes
        return Owner(Span(memory.ptr, size), memory)

    def blocks(self, values: list[Any]) -> Iterable[Span]:
        return (Span(memory.ptr, memory.size) for memory in values if _is_pooled(memory))

    def unexplained(self, device: int, is_embedded: bool) -> Callable[[list[Owner]], set[object]]:
        pool = getattr(self._cupy.cuda.get_allocator(), "__self__", None)
        if not isinstance(pool, self._cupy.cuda.MemoryPool):
            return unknown
        used = pool.used_bytes()

        def missing_bytes(owners: list[Owner]) -> set[object]:
            pooled = (o for o in owners if _is_pooled(o.value))
            spans = {o.span for o in pooled if getattr(o.value, "device_id", None) == device}
            return {used - sum(span.size for span in spans)} - {0}

        return missing_bytes


class Pinned(Census):
    is_pinned = True

    def __init__(self, cupy: Any) -> None:
        super().__init__()
        self.kinds = (cupy.cuda.pinned_memory.PooledPinnedMemory,)

    def owner(self, handle: Any) -> Owner:
        return Owner(Span(handle.ptr, handle.size), handle)
