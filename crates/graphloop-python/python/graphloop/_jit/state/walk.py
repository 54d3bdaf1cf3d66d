"""The places that can be reached from some objects."""

from collections import deque
from collections.abc import Container, Iterable
from typing import Any, TypeAlias

from . import atoms, places
from .places import Contents, Kind, Place

Key: TypeAlias = tuple[Kind, int]
State: TypeAlias = dict[Key, tuple[Place, Contents]]


class Holder:
    """One of the trace's own objects, through which the program can reach its objects."""

    __slots__ = ()

    def held(self) -> list[Any]:
        raise NotImplementedError


class Walk:
    """Breadth first, and so in a fixed order. It leaves out globals and classes."""

    def __init__(self, *known: Container[int]) -> None:
        """It stops at the objects whose ids are known."""
        self.places: State = {}
        self.seen: dict[int, Any] = {}
        self._known, self._waiting = known, deque[Any]()

    def add(self, roots: Iterable[Any]) -> "Walk":
        for root in roots:
            if atoms.atom(root) is None:
                self._meet(root)
        while self._waiting:
            self._open(self._waiting.popleft())
        return self

    def _meet(self, value: Any) -> None:
        if id(value) not in self.seen and not any(id(value) in ids for ids in self._known):
            self.seen[id(value)] = value
            self._waiting.append(value)

    def _open(self, value: Any) -> None:
        held = value.held() if isinstance(value, Holder) else list(places.parts_of(value) or ())
        for kind in places.kinds_of(type(value)):
            held += atoms.flat(self._save(Place(kind, value)))
        for each in held:
            if atoms.atom(each) is None:
                self._meet(each)

    def _save(self, place: Place) -> Contents:
        contents = place.read()
        self.places[place.key] = place, contents
        return contents
