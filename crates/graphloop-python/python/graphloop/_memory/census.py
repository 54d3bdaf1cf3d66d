"""Finds the arrays that own memory. An allocator lists its blocks, but not whose they are."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from .. import _heap
from .arena import Span


class Owner(NamedTuple):
    """An object that keeps some memory from being freed."""

    span: Span
    value: object


Question = Callable[[list[Owner]], Collection[object]]
"""What some owners leave unexplained."""


def unknown(owners: list[Owner]) -> set[object]:
    """What is unexplained if an allocator does not say what it has given out: always something."""
    return {object()}


class Census(ABC):
    """The arrays of one framework, in device memory or in pinned memory.

    Most were found last time, or are young. All of Python's objects are gone through only if some
    memory is still unexplained.
    """

    kinds: tuple[type, ...]
    """The classes of the arrays."""
    is_pinned = False

    def __init__(self) -> None:
        self._known: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()
        self._searched_at: int | None = None
        # What the last search left unexplained, which only C++ held. A new array may since have
        # taken its place, with the same address or the same size.
        self._unfound: set[object] = set()

    def add(self, handle: object) -> None:
        """Tells it of memory that the framework's allocator does not count."""
        with self._lock:
            self._known[id(handle)] = handle

    def handles(self, arrays: list[Any]) -> Iterable[Any]:
        """What stands for the memory of these arrays, and may be referred to weakly."""
        return arrays

    @abstractmethod
    def owner(self, handle: Any) -> Owner:
        """The owner of a handle's memory."""

    def unexplained(self, device: int, is_embedded: bool) -> Callable[[list[Owner]], set[object]]:
        """A function that says what the allocator has given out now, beyond some owners' memory."""
        return lambda _: set()

    def blocks(self, values: list[Any]) -> Iterable[Span]:
        """The blocks that an allocator has cut from the driver's for its own among these owners."""
        return ()

    def not_to_keep(self, device: int, is_embedded: bool) -> Iterable[Span]:
        """The memory of the graph that a recording is added to, which that uses again."""
        return ()

    def vacant(self, device: int) -> Iterable[Span]:
        """Memory that certainly has no owner."""
        return ()

    def everything(self, device: int, is_embedded: bool) -> list[Owner]:
        """The owners of all that the framework has allocated, as far as Python can reach them."""
        with self._lock:
            unexplained = self.unexplained(device, is_embedded)
            found = self._search(unexplained, lambda owners: unexplained(owners) - self._unfound)
            self._unfound = unexplained(found)
        return found

    def of(self, unexplained: Question) -> list[Owner]:
        """Owners, among which are those that leave the least unexplained."""
        with self._lock:
            return self._search(unexplained, lambda _: ())

    def _search(self, unexplained: Question, new: Question) -> list[Owner]:
        """The oldest generation is passed over if no object has joined it, and nothing is `new`."""
        handles = dict(self._known)
        found = [self.owner(handle) for handle in handles.values()]
        for generation in range(_heap.GENERATIONS):
            if not unexplained(found):
                break
            if generation == _heap.GENERATIONS - 1:
                if self._searched_at == _heap.promotions() and not new(found):
                    break
                self._searched_at = _heap.promotions()
            for handle in self.handles(_heap.instances(self.kinds, generation)):
                if id(handle) not in handles:
                    self._known[id(handle)] = handles[id(handle)] = handle
                    found.append(self.owner(handle))
        return found
