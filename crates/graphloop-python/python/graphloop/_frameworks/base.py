"""What the package needs of a framework."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, NamedTuple, Protocol

from .._memory.arena import Allocator
from .._memory.census import Census
from .._native import Stream
from .random import Tally


class Origin(NamedTuple):
    """The memory that an array and its views share."""

    address: int
    size: int
    is_private: bool
    """Whether only the condition refers to it."""


class Capture(Protocol):
    """A capture under way, as far as a framework needs to know it."""

    stream: Stream
    kept: list[object]
    """What the graph keeps for as long as it may run."""
    outer: Stream | None
    """The stream whose capture, which other code began, this one is added to."""
    depth: int
    """How many bodies are open."""


class Framework(ABC):
    """A library with a current stream and an allocator of its own."""

    name: str
    can_pause = True
    """Whether a capture of its current stream may be ended and resumed."""

    def __init__(self) -> None:
        self.library: Any = importlib.import_module(self.name)
        self.censuses: list[Census] = []
        """What finds its arrays, for a graph to keep them."""

    @abstractmethod
    def has_gpu(self) -> bool:
        """Whether it can use a GPU."""

    @abstractmethod
    def current_device(self) -> int:
        """The number of its current GPU."""

    @abstractmethod
    def device_of(self, value: Any) -> int | None:
        """The GPU of one of its arrays or streams, if it has one."""

    @abstractmethod
    def current_stream(self, device: int) -> Any:
        """Its current stream on a GPU."""

    @abstractmethod
    def handle_of(self, stream: Any) -> int | None:
        """The driver's handle of one of its streams, or `None` for anything else."""

    def current_handle(self, device: int) -> int:
        """The driver's handle of its current stream on a GPU."""
        return self.handle_of(self.current_stream(device)) or 0

    @abstractmethod
    def using(self, stream: Stream) -> AbstractContextManager[object]:
        """Makes a stream and its device current."""

    @abstractmethod
    def recording(
        self, stream: Stream, kept: list[object], is_embedded: bool
    ) -> AbstractContextManager[Allocator]:
        """Surrounds a capture of the current stream. The graph keeps what this adds to `kept`."""

    def stream_blocks(self) -> list[type]:
        """The classes whose `with` blocks make another stream current, without forking it."""
        return []

    def watch_launches(self, check: Callable[[int | None], None], until: ExitStack) -> None:
        """Has `check` called with the stream's handle before each launch, if it has a way to."""
        return None

    def drawing(self, capture: Capture) -> AbstractContextManager[Tally | None]:
        """Surrounds a capture on a GPU, so that it can draw random numbers in it."""
        return nullcontext()

    def around_body(
        self, capture: Capture, arrays: Callable[[], Iterable[Any] | None]
    ) -> AbstractContextManager[object]:
        """Surrounds the call of a body, on any backend.

        `arrays` finds those that it can reach, or gives `None` if there is too much to go through.
        """
        return nullcontext()

    def origin(self, array: Any, is_alone: bool) -> Origin | None:
        """That of an array of its own. `is_alone` says that Python has no other reference to it."""
        return None

    def host_generators(self) -> dict[str, object]:
        """Those of its generators on the host that any code can draw from, by name."""
        return {}

    def host_state(self, value: Any, most_bytes: int) -> object:
        """The state of a generator or a small array of its own on the host. Otherwise `None`."""
        return None

    def pool_of_capture(self, outer: Stream) -> Hashable | None:
        """What names the pool of its own graph, if it is capturing one on this stream."""
        return None

    def host_seeds(self) -> object:
        """A value that changes when it draws random numbers that a graph would repeat."""
        return None

    def around_pause(self, stream: Stream) -> AbstractContextManager[object]:
        """Surrounds the time for which a capture that other code began is ended and resumed."""
        return nullcontext()

    def beside_capture(self, stream: Stream) -> AbstractContextManager[object]:
        """Surrounds a recording on the current stream while other code captures another."""
        return nullcontext()
