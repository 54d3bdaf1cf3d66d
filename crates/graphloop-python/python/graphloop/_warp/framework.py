"""Warp."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from .._frameworks.base import Framework
from .._memory.arena import Allocator
from .._native import Stream
from .._patches import replace
from .census import OnDevice, OnHost
from .hooks import Hooks


class Warp(Framework):
    name = "warp"

    def __init__(self) -> None:
        super().__init__()
        # Kept for ever: when one goes, Warp forgets its handle, which another may still have.
        # The stream is kept too, since Warp asks the driver about every handle that it knows.
        self._wrappers: dict[tuple[int, int], tuple[Any, Stream]] = {}
        on_host = OnHost(self.library)
        self.censuses = [OnDevice(self.library), on_host]
        self._hooks = Hooks(self.library, on_host)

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
                wrapper = self.library.Stream(device, cuda_stream=stream._handle)
                self._wrappers[key] = wrapper, stream
            own = self._wrappers[key][0]
        with self.library.ScopedStream(own, sync_enter=False):
            yield

    def recording(
        self, stream: Stream, kept: list[object], is_embedded: bool
    ) -> AbstractContextManager[Allocator]:
        return self._hooks.recording(self._device(stream._ordinal), stream, kept)

    def watch_launches(self, check: Callable[[int | None], None], until: ExitStack) -> None:
        core = self._device(0).runtime.core
        launch = core.wp_cuda_launch_kernel

        def checked(*arguments: Any) -> Any:
            check(arguments[-2])
            return launch(*arguments)

        replace(core, "wp_cuda_launch_kernel", checked, until)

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
