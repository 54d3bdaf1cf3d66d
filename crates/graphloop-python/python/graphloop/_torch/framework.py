"""PyTorch, and with it Triton, which launches on PyTorch's current stream."""

import ctypes
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from .._frameworks.base import Capture, Framework, Origin
from .._frameworks.private import Private
from .._frameworks.random import Tally
from .._memory.arena import Allocator
from .._native import Stream
from . import arenas, census, fft_plans, forks, gradients, snapshots, workspaces
from .decoy import Decoy
from .random import hooks

_raw_stream = Private("torch._C:_cuda_getCurrentRawStream")
_storage_users = Private("torch._C:_storage_Use_Count")
_tensor_users = Private("torch:Tensor._use_count")
_plain_tensors = Private("torch._C:DisableTorchFunction")


class Torch(Framework):
    name = "torch"
    # Its allocator knows a capture by its id, which a pause would change.
    can_pause = False

    def __init__(self) -> None:
        super().__init__()
        self.censuses = [census.OnDevice(self.library), census.Pinned(self.library)]
        self._by_device: dict[int, tuple[Decoy, arenas.Depot]] = {}

    def has_gpu(self) -> bool:
        return bool(self.library.cuda.is_available())

    def current_device(self) -> int:
        return int(self.library.cuda.current_device())

    def device_of(self, value: Any) -> int | None:
        device = getattr(value, "device", None)
        return device.index if device is not None and device.type == "cuda" else None

    def current_stream(self, device: int) -> Any:
        return self.library.cuda.current_stream(device)

    def handle_of(self, stream: Any) -> int | None:
        return getattr(stream, "cuda_stream", None)

    def current_handle(self, device: int) -> int:
        # Every launch asks, and a stream object is slow to make.
        return int(_raw_stream(device))

    @contextmanager
    def using(self, stream: Stream) -> Iterator[None]:
        cuda, device = self.library.cuda, stream._ordinal
        own = self.current_stream(device)
        if stream._handle == 0:
            own = cuda.default_stream(device)
        elif stream._handle != own.cuda_stream:
            own = cuda.ExternalStream(stream._handle, device)
        with cuda.device(device), cuda.stream(own):
            yield

    @contextmanager
    def recording(
        self, stream: Stream, kept: list[object], is_embedded: bool
    ) -> Iterator[Allocator]:
        torch, device = self.library, stream._ordinal
        if device not in self._by_device:
            # PyTorch makes all its streams with the first. Later, they would use up the places
            # that the library reserves for recording beside an endless loop.
            torch.cuda.Stream(device)
            self._by_device.setdefault(device, (Decoy(torch, device), arenas.Depot(torch)))
        decoy, depot = self._by_device[device]
        with ExitStack() as stack:
            stack.enter_context(fft_plans.recording(torch, device, kept))
            stack.enter_context(depot.recording(stream, is_embedded))
            stack.enter_context(workspaces.of_its_own())
            stack.enter_context(decoy.in_force())
            # The graph could not keep earlier casts, and later work must not use the graph's.
            torch.clear_autocast_cache()
            stack.callback(torch.clear_autocast_cache)
            # What autograd's own thread allocates on a fork of the stream would pass every route.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            if snapshots.has_pools():
                allocator = arenas.Caching(torch, depot, stream)
                stack.callback(allocator.end_route)
                yield allocator
            else:
                yield arenas.StreamOrdered(torch)

    def stream_blocks(self) -> list[type]:
        return [self.library.cuda.StreamContext, self.library.cuda.Stream]

    def drawing(self, capture: Capture) -> AbstractContextManager[Tally | None]:
        return hooks.recording(capture)

    @contextmanager
    def around_body(
        self, capture: Capture, arrays: Callable[[], Iterable[Any] | None]
    ) -> Iterator[None]:
        first_node = gradients.next_node()
        with forks.guarded(capture):
            yield
        if nodes := range(first_node, gradients.next_node()):
            gradients.block(arrays(), nodes)

    def origin(self, array: Any, is_alone: bool) -> Origin | None:
        if type(array) not in (self.library.Tensor, self.library.nn.Parameter):
            return None
        with _plain_tensors():
            try:
                storage = array.untyped_storage()
            except RuntimeError:
                # Sparse and batched tensors, among others, have no storage to show.
                return None
            # One that cannot be resized is a part of another library's memory.
            if not storage.resizable():
                return None
            # The storage's two users are the tensor and the object here.
            is_only_user = _tensor_users(array) == 1 and _storage_users(storage._cdata) == 2
            is_private = is_alone and is_only_user and array._base is None
            return Origin(storage.data_ptr(), storage.nbytes(), is_private)

    def host_generators(self) -> dict[str, object]:
        return {"torch.default_generator": self.library.default_generator}

    def host_state(self, value: Any, most_bytes: int) -> object:
        if type(value) is self.library.Generator and value.device.type == "cpu":
            return value.get_state().tolist()
        if type(value) is not self.library.Tensor or not value.is_cpu:
            return None
        # Sparse and batched tensors, among others, have no memory to show.
        with _plain_tensors(), suppress(RuntimeError):
            if value.is_contiguous() and 0 < value.nbytes <= most_bytes and value.data_ptr():
                return ctypes.string_at(value.data_ptr(), value.nbytes)
        return None

    def pool_of_capture(self, outer: Stream) -> Hashable | None:
        is_current = self.current_handle(outer._ordinal) == outer._handle
        if is_current and snapshots.has_pools():
            return arenas.pool_of_capture(self.library, outer)
        return None

    @contextmanager
    def beside_capture(self, stream: Stream) -> Iterator[None]:
        # Inside `torch.cuda.graph` the generator would let a body draw, at a fixed offset. A copy
        # of its state belongs to no capture, and so refuses.
        generator = self.library.cuda.default_generators[stream._ordinal]
        state = generator.graphsafe_get_state()
        generator.graphsafe_set_state(generator.clone_state())
        try:
            yield
        finally:
            generator.graphsafe_set_state(state)
