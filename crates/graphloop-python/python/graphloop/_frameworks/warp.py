"""Warp."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .._native import Memory, Stream
from .base import Framework

# These wait for the GPU or use the default stream, and Warp defers them only in its own captures.
_RELEASES = {
    prefix + name
    for prefix in ("", "wp_")
    for name in ("free_device_default", "free_device_async", "cuda_unload_module")
}


class _Allocator:
    """Memory that lasts until both its array and the graph are gone.

    Warp's own would record allocation nodes, which the body of a conditional node cannot hold.
    """

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.recorded: list[Memory] = []
        self.in_arrays: dict[int, Memory] = {}

    def allocate(self, size: int) -> int:
        memory = self.stream._allocate(size)
        self.recorded.append(memory)
        self.in_arrays[memory.address] = memory
        return memory.address

    def deallocate(self, address: int, size: int) -> None:
        self.in_arrays.pop(address, None)

    # Their names in earlier releases.
    alloc, deleter = allocate, deallocate


class _AnyCapture(dict[int, Any]):
    """Warp's table of captures by id, with one graph for the many ids of a capture of ours."""

    def __init__(self, others: dict[int, Any], graph: Any) -> None:
        super().__init__({**others, graph.capture_id: graph})
        self.graph = graph

    def get(self, key: int, default: Any = None) -> Any:
        return super().get(key, self.graph)


def _replace(owner: Any, name: str, value: object, until: ExitStack) -> None:
    if name in vars(owner):
        until.callback(setattr, owner, name, getattr(owner, name))
    else:
        until.callback(delattr, owner, name)
    setattr(owner, name, value)


def _defer(owner: Any, name: str, until: ExitStack) -> None:
    due: list[tuple[object, ...]] = []
    until.callback(lambda: [getattr(owner, name)(*arguments) for arguments in due])
    _replace(owner, name, lambda *arguments: due.append(arguments), until)


class Warp(Framework):
    name = "warp"

    def __init__(self) -> None:
        super().__init__()
        # Kept for ever: when one goes, Warp forgets its handle, which another may still have.
        self._wrappers: dict[tuple[int, int], Any] = {}

    def _device(self, device: int) -> Any:
        return self.library.get_cuda_device(device)

    def has_gpu(self) -> bool:
        return bool(self.library.is_cuda_available())

    def current_device(self) -> int:
        return max(int(self.library.get_device().ordinal), 0)

    def device_of(self, value: Any) -> int | None:
        device = getattr(value, "device", None)
        return device.ordinal if device is not None and device.is_cuda else None

    def current_stream(self, device: int) -> Any:
        return self._device(device).stream

    def handle_of(self, stream: Any) -> int | None:
        return (stream.cuda_stream or 0) if isinstance(stream, self.library.Stream) else None

    @contextmanager
    def using(self, stream: Stream) -> Iterator[None]:
        device, key = self._device(stream._ordinal), (stream._ordinal, stream._handle)
        own = device.stream
        if self.handle_of(own) != stream._handle:
            if key not in self._wrappers:
                self._wrappers[key] = self.library.Stream(device, cuda_stream=stream._handle)
            own = self._wrappers[key]
        with self.library.ScopedStream(own, sync_enter=False):
            yield

    @contextmanager
    def recording(self, stream: Stream, kept: list[object]) -> Iterator[None]:
        device = self._device(stream._ordinal)
        allocator = _Allocator(stream)
        # A Warp graph keeps the modules of the kernels that are launched into it.
        graph = sys.modules[type(device).__module__].Graph(device, -1)
        kept += [graph, allocator.recorded]
        with ExitStack() as until:
            until.callback(setattr, allocator, "recorded", [])
            _replace(device, "get_allocator", lambda pinned=False: allocator, until)
            _replace(device, "captures", {**device.captures, device.stream: graph}, until)
            _replace(device.runtime, "captures", _AnyCapture(device.runtime.captures, graph), until)
            for name in _RELEASES.intersection(vars(device.runtime.core)):
                _defer(device.runtime.core, name, until)
            yield

    @contextmanager
    def around_pause(self, stream: Stream) -> Iterator[None]:
        device = self._device(stream._ordinal)
        graphs = [g for own, g in device.captures.items() if self.handle_of(own) == stream._handle]
        try:
            yield
        finally:
            # Warp goes on keeping modules only if it finds its graph under the new id.
            for graph in graphs:
                graph.has_conditional = True
                if (resumed := stream._capture_id()) is not None:
                    device.runtime.captures.pop(graph.capture_id, None)
                    graph.capture_id = resumed
                    device.runtime.captures[resumed] = graph
