"""What a Warp recording allocates and frees."""

import ctypes
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import _native
from .._errors import OutOfMemoryError, fail
from .._frameworks.private import Private
from .._memory.arena import Arena
from .._memory.blocks import BlockAllocator, Blocks, Lease
from .._native import Stream

_graph = Private("warp._src.context:Graph")

PATIENCE = 64 << 20
"""Warp's programs are wide, so this much freed memory lies idle before it chains two kernels."""

Release = Callable[[], object]


class Releases:
    """Those that Warp asked for during a recording. They are made when its graph has gone."""

    def __init__(self, make: Callable[[list[Release]], None]) -> None:
        self.calls: list[Release] = []
        self._make = make

    def __del__(self) -> None:
        self._make(self.calls)


class _Arrays:
    """What Warp takes for an allocator. Each array keeps it, and may outlive the graph.

    Warp's own would record allocation nodes, which the body of a conditional node cannot hold.
    """

    def __init__(self, stream: Stream, recording: "Recording") -> None:
        self._stream, self._recording = stream, weakref.ref(recording)
        self._leases: dict[int, Lease] = {}

    def allocate(self, size: int) -> int:
        recording = self._recording()
        is_open = recording is not None and recording.is_open
        if recording and is_open and recording.has(recording.device.stream.cuda_stream):
            lease = recording.arena.allocate(size, None if recording.has_forked else 0)
            recording.note_allocation()
        else:
            # Warp steps out of a capture to make arrays whose contents must last.
            lease = Blocks(self._stream, 0).allocate(size, None)
            if recording and is_open:
                recording.kept.append(lease)
        self._leases[lease.block.address] = lease
        return lease.block.address

    def deallocate(self, address: int, size: int) -> None:
        self._leases.pop(address, None)


class Recording(BlockAllocator):
    """Warp's part in one recording, until `close`. The graph keeps what this adds to `kept`."""

    def __init__(self, device: Any, stream: Stream, kept: list[object], releases: Releases) -> None:
        super().__init__("warp", stream, PATIENCE)
        self.device, self.handle, self.kept, self.releases = device, stream._handle, kept, releases
        self.arrays = _Arrays(stream, self)
        self.is_open = True
        self.has_forked = False
        """Whether another stream may be using a block that this one has freed."""
        self.graph = _graph(device, -1)
        """It keeps the modules of the kernels that are launched into it."""
        self.graph.is_beyond_warp = False
        """Whether a capture of Warp's own would have refused the work, or got it wrong."""
        self._top: Arena | None = None
        kept += [self.graph, releases]
        self.library = _native.WarpMemory(device.runtime.core._name, device.context, self.handle)
        """What Warp's library allocates and uploads by itself."""

    def has(self, stream: int | None) -> bool:
        """Whether work on the stream of this handle is recorded here."""
        core = self.device.runtime.core
        if not core.wp_cuda_stream_is_capturing(stream):
            return False
        capture_of = core.wp_cuda_stream_get_capture_id
        return stream == self.handle or bool(capture_of(stream) == capture_of(self.handle))

    def snapshot(self, source: Any, size: int) -> int:
        """The address of a pinned copy of host memory, which lasts as long as the graph."""
        self.graph.is_beyond_warp = True
        copy = self.library.snapshot(ctypes.string_at(source, size))
        return copy or fail(OutOfMemoryError, f"there is no pinned memory for {size} bytes")

    def route(self, arena: Arena) -> None:
        super().route(arena)
        self.has_forked, self._top = False, self._top or arena

    def note_allocation(self) -> None:
        """Warp's own captures cannot allocate in a body."""
        self.graph.is_beyond_warp |= self.arena is not self._top

    def before_cut(self) -> None:
        if blocks := self.library.end_run():
            _native.add_temporaries(self._stream, blocks)
            self.note_allocation()

    def close(self) -> None:
        """Ends it, whether or not it has succeeded."""
        self.is_open = False
        # A pause leaves a segment of ours there, which Warp would destroy.
        self.graph.graph = None
        core, (on_device, pinned) = self.device.runtime.core, self.library.close()
        calls = self.releases.calls
        calls += (partial(core.wp_free_device, self.device.context, each) for each in on_device)
        calls += (partial(core.wp_free_pinned, each) for each in pinned)
