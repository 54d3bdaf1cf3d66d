"""PyTorch's allocations during a recording, in private pools of its caching allocator."""

import itertools
import weakref
from typing import Any

from .. import _heap
from .._memory.arena import Allocator, Arena, Layout, Span
from .._memory.reuse import SLACK
from .._native import Stream
from . import census, snapshots, workspaces
from .depot import Depot, Pools
from .snapshots import DEFAULT_POOL, live_blocks


class _Arena(Arena):
    def __init__(self, torch: Any, depot: Depot, pools: Pools) -> None:
        self._torch, self.pools = torch, pools
        self._storages: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        weakref.finalize(self, depot.put, self.pools).atexit = False

    def layout(self) -> Layout:
        segments = self.pools.segments()
        owned = [Span(segment["address"], segment["total_size"]) for segment in segments]
        live = [Span(block["address"], block["size"]) for block in live_blocks(segments)]
        # cuBLAS leaves nothing in a workspace for its next call to read.
        of_cublas = workspaces.addresses() if live else set()
        live = [span for span in live if span.address not in of_cublas]
        return Layout(owned, live, sum(s["total_size"] - s["active_size"] for s in segments))

    def hold(self, layout: Layout) -> object | None:
        # A block cannot be held by its address, so its tensor is looked for. Most are young, and
        # going through all of Python's objects is worth it only for much memory.
        wanted = {span.address for span in layout.live}
        held = {a: s for a, s in self._storages.items() if a in wanted and s.data_ptr() == a}
        for generation in range(3 if layout.idle >= SLACK else 2):
            if len(held) < len(wanted):
                tensors = _heap.instances([self._torch.Tensor], generation)
                # A storage that only views another's memory cannot be resized.
                storages = (s for s in census.storages(self._torch, tensors) if s.resizable())
                found = ((storage.data_ptr(), storage) for storage in storages)
                held.update((address, s) for address, s in found if address in wanted)
        self._storages.update(held)
        return held if len(held) == len(wanted) else None


class Caching(Allocator):
    """Under PyTorch's own allocator."""

    name = "torch"

    def __init__(self, torch: Any, depot: Depot, stream: Stream) -> None:
        self._torch, self._depot, self._stream = torch, depot, stream
        self._routed: _Arena | None = None
        self._ranks = itertools.count()

    def new_arena(self) -> Arena:
        return _Arena(self._torch, self._depot, self._depot.take(self._stream, next(self._ranks)))

    def serves(self, arena: Arena) -> bool:
        return isinstance(arena, _Arena) and arena.pools.stream._handle == self._stream._handle

    def route(self, arena: Arena) -> None:
        assert isinstance(arena, _Arena)
        if arena is not self._routed:
            arena.pools.route()
            self.end_route()
            self._routed = arena

    def end_route(self) -> None:
        """Lets PyTorch allocate as it did before."""
        routed, self._routed = self._routed, None
        if routed:
            routed.pools.end_route()
            routed.pools.release()

    def before_cut(self) -> None:
        # A cast that a body made is not made when it is skipped, and one from before a loop would
        # serve only the first call of its body.
        self._torch.clear_autocast_cache()

    def bounds(self) -> list[Span]:
        # In a private pool a block may have had other neighbours earlier in the recording.
        spans: list[Span] = []
        for segment in snapshots.segments():
            if segment["device"] != self._stream._ordinal:
                continue
            if tuple(segment["segment_pool_id"]) == DEFAULT_POOL:
                spans += (Span(b["address"], b["requested_size"]) for b in live_blocks([segment]))
            else:
                spans.append(Span(segment["address"], segment["total_size"]))
        return spans


class _Unseen(Arena):
    """Stands for memory that cannot be looked into."""

    def layout(self) -> Layout:
        return Layout([], [], 0)

    def hold(self, layout: Layout) -> object | None:
        return layout


class StreamOrdered(Allocator):
    """Under `backend:cudaMallocAsync`, whose allocations the core gives fixed memory."""

    name = "torch"

    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def new_arena(self) -> Arena:
        return _Unseen()

    def route(self, arena: Arena) -> None:
        pass

    def before_cut(self) -> None:
        self._torch.clear_autocast_cache()
        workspaces.clear()


def pool_of_capture(torch: Any, outer: Stream) -> tuple[int, int] | None:
    """The pool of the `CUDAGraph` that is capturing a stream. Only an allocation tells."""
    address = torch.cuda.caching_allocator_alloc(1, outer._ordinal, outer._handle)
    try:
        for segment in snapshots.segments():
            if 0 <= address - segment["address"] < segment["total_size"]:
                pool = tuple(segment["segment_pool_id"])
                return None if pool == DEFAULT_POOL else (pool[0], pool[1])
        return None
    finally:
        torch.cuda.caching_allocator_delete(address)
