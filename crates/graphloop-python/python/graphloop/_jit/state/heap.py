"""Python's state during a trace, which is saved and put back as the trace tries each path."""

import contextlib
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ..._errors import CaptureError
from ..._native import Guard
from ..._user_code import is_library
from ..refusal import Line, refusal, refuse
from . import atoms, classes, places, settings
from .guard import Call
from .modes import no_dispatch_modes, no_torch_function
from .numbers import Numbers, Varying
from .places import Contents, Place
from .reads import Reads
from .settings import Question
from .walk import Key, State, Walk

__all__ = ["Abandon", "Heap", "Restart", "State", "no_dispatch_modes", "no_torch_function"]

T = TypeVar("T")


class Restart(BaseException):
    """Something has been done once and for all, and the trace must begin again after it."""


class Abandon(BaseException):
    """Holds a refusal after which no more of the function may run, in any form."""


def _only(contents: Contents, name: str) -> Contents:
    return {name: contents[name]} if name in contents else {}


class Heap:
    """The state that was there before the call, as far as the trace has come to it."""

    def __init__(self, root: tuple[Any, ...], numbers: Numbers) -> None:
        """The root is a function, its arguments, and its keyword arguments."""
        self._reads = Reads(root, numbers)
        self.numbers = numbers
        self.old: State = self._reads.places
        self.index = self._reads.steps.index
        """By its id, where each object stands among those of a call."""
        self.frozen: list[tuple[Place, Contents, Line]] = []
        """Containers that may be one another, though the trace holds them apart."""
        self.changed_at: dict[int, Line] = {}
        """The line that last called a method of each container."""
        self.questions: dict[Question, None] = {}
        """The calls into libraries on whose answers the trace has relied."""
        self.locks: dict[Any, int] = {}
        """Those that the function acquires, and how often it holds each at this point."""
        self.saves = 0
        self._written: dict[int, dict[str, None]] = {}
        """For each old object, the attributes that have been set on any path."""
        self._ran: set[tuple[types.CodeType, int]] = set()
        self._observe: Callable[[type], None] | None = None
        self._observed, self._thread = 0, threading.get_ident()
        self._is_reading = False

    @contextlib.contextmanager
    def in_use(self) -> Iterator[list[Any]]:
        """Gives the call's arguments. In the block, the numbers that vary are symbolic."""
        try:
            self._reads.add_root()
            yield self._reads.arguments
        finally:
            self._reads.put_back_numbers()

    def learnt(self, varying: Varying) -> Varying:
        """For the next recording."""
        return varying.after(self.numbers, self._reads.numbers_read())

    @property
    def call(self) -> Call:
        return Call(self._reads.steps.objects, self._reads.steps.passed)

    def guard(self, questions: Iterable[Question] = (), *, is_loose: bool = False) -> Guard:
        """For calls that would give this trace. Python's state must have been put back."""
        spaces = self._reads.namespaces
        sizes: list[Question] = [(len, (held,)) for held in spaces.closed()]
        asked = [*settings.of_every_call(), *questions, *self.questions, *sizes]
        return self._reads.steps.guard(asked, spaces.fixed(), is_loose=is_loose)

    @property
    def is_elsewhere(self) -> bool:
        """Whether this is another thread than the one that began the trace."""
        return threading.get_ident() != self._thread

    def concerns(self, module: str) -> bool:
        """Whether the trace has run code of this module's package, or met an object of it."""
        return module.partition(".")[0] in self._reads.packages

    def is_old(self, value: Any) -> bool:
        """Whether an object was there before the call."""
        return id(value) in self._reads.seen

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Reads]:
        """Takes in all that the block's additions lead to."""
        was_reading, self._is_reading = self._is_reading, True
        try:
            with no_torch_function():
                yield self._reads
                self._reads.add(())
            while self._observe and self._observed < len(self._reads.classes):
                self._observed += 1
                self._observe([*self._reads.classes][self._observed - 1])
        finally:
            self._is_reading = was_reading
        if self._reads.objection and self._observe:
            raise Abandon(refusal(*self._reads.objection))

    def for_each_class(self, observe: Callable[[type], None] | None) -> None:
        """Shows it each class whose objects are read by name, those that are met later too."""
        self._observe = observe
        if observe:
            with self._reading():
                pass

    def run(self, code: types.CodeType, space: dict[str, Any], *, is_library: bool) -> bool:
        """Notes that some code begins to run, and says whether it has."""
        if not self._is_reading and (code, id(space)) not in self._ran:
            self._ran.add((code, id(space)))
            with self._reading() as reads:
                reads.add_package(space.get("__name__"))
                reads.namespaces.add_code(code, space, is_library=is_library)
        return not self._is_reading

    def watch(self, function: types.FunctionType) -> None:
        """Notes a function that is about to be called. Before 3.12, only one thread is observed."""
        code = function.__code__
        if self.is_elsewhere:
            self.run(code, function.__globals__, is_library=is_library(code.co_filename))

    def read(self, owner: Any, name: str) -> None:
        """Notes that an attribute of any object, class or module is asked for."""
        if self._is_reading:
            return
        if not self._reads.namespaces.has(name):
            with self._reading() as reads:
                reads.namespaces.add_names([name])
        if self._reads.is_unread(owner, name) and not self._is_overwritten(owner, name):
            with self._reading() as reads:
                reads.add_attribute(owner, name)

    def _is_overwritten(self, owner: Any, name: str) -> bool:
        key = places.ATTRIBUTES, id(owner)
        is_set = name in self._written.get(id(owner), ()) and key in self.old
        return is_set and name in self._differing(key, places.ATTRIBUTES.read(owner))

    def read_whole(self, owner: Any) -> None:
        if not self._is_reading:
            with self._reading() as reads:
                reads.add_attributes(owner)

    def write(self, owner: Any, name: str) -> None:
        """Notes that an attribute is set. What it held matters only where paths meet."""
        if self.is_old(owner):
            self._written.setdefault(id(owner), {})[name] = None

    def add(self, place: Place) -> None:
        """Adds a place that the trace is about to use."""
        if place.key not in self.old:
            with self._reading() as reads:
                reads.add_place(place)

    def add_name(self, space: type | types.ModuleType, name: str) -> None:
        """Adds a name that the trace is about to set, in a class or a module."""
        if self.is_old(space) or not isinstance(space, type) or classes.is_foreign(space):
            self.add(Place(places.Named(name), space if isinstance(space, type) else vars(space)))

    def add_answer(
        self,
        function: Callable[[list[Any]], T],
        given: list[Any],
        first: Callable[[list[Any]], T] | None = None,
    ) -> T:
        """Makes a call for real, as each later call will. What it returns counts as old.

        `first` takes the function's place this once.
        """
        answer = self.for_real(lambda: (first or function)(given))
        with self._reading() as reads:
            reads.add_answer(function, given, answer)
        return answer

    def for_real(self, action: Callable[[], T]) -> T:
        """Does something that is no part of the trace, and is not undone with it."""
        before = self.changes()
        with no_dispatch_modes(), no_torch_function():
            result = action()
        if made := {key: now for key, now in self.changes().items() if key not in before}:
            self.old.update(made)
            raise Restart
        return result

    def reach(self, roots: Iterable[Any], *, beyond: Iterable[int] = ()) -> State:
        """The places made in this call that can be reached from the roots."""
        with no_torch_function():
            return Walk(self._reads.seen, set(beyond)).add(roots).places

    def changes(self) -> State:
        """The old places that now hold something else."""
        with no_torch_function():
            now = [(key, place, place.read(), was) for key, (place, was) in [*self.old.items()]]
            return {k: (p, new) for k, p, new, was in now if not atoms.same_contents(new, was)}

    def effects(self) -> list[tuple[Place, Contents, Contents]]:
        """The places that each call must write, with what they held and what they are to hold.

        An object that is read by name comes once for each attribute that has changed.
        """
        found = []
        for key, (place, now) in self.changes().items():
            was = self.old[key][1]
            if key in self._reads.unread:
                found += [(place, _only(was, n), _only(now, n)) for n in self._differing(key, now)]
            else:
                found.append((place, was, now))
        for key in [*self._reads.unread]:
            self._rely_on(key, self.old[key][0].read())
        return found

    def _differing(self, key: Key, now: Contents) -> list[str]:
        was = self.old[key][1]
        both = now.keys() & was.keys()
        return [n for n in was | now if n not in both or not atoms.same(was[n], now[n])]

    def _rely_on(self, key: Key, contents: Contents) -> None:
        """Reads the attributes that are set on some path, and hold here what they did before."""
        if key in self._reads.unread and (written := self._written.get(key[1])):
            differing = self._differing(key, contents)
            for name in [name for name in written if name not in differing]:
                with self._reading() as reads:
                    reads.add_attribute(self.old[key][0].owner, name)

    def save(self, roots: Iterable[Any], *, beyond: Iterable[int] = ()) -> State:
        """The old places that have changed, and all the new ones that are still in use."""
        self.saves += 1
        for place, contents, line in self.frozen:
            if not atoms.same_contents(place.read(), contents):
                refuse(
                    f"a tensor decides at {line} which {place.kind.noun} a name stands for, and "
                    "one of them is changed afterwards",
                    "Build a new one instead of changing it.",
                    self.changed_at.get(id(place.owner), line),
                    branch=line,
                )
        changes, held = self.changes(), []
        for key, (place, contents) in changes.items():
            if key in self._reads.unread:
                names = self._differing(key, contents)
                self._written.setdefault(id(place.owner), {}).update(dict.fromkeys(names))
                held += [contents.get(name) for name in names]
            else:
                held += atoms.flat(contents)
        return changes | self.reach([*roots, *held], beyond=beyond)

    def contents(self, state: State, key: Key) -> Contents | None:
        """What a place held in a state, or `None` if it was out of reach."""
        if not (entry := state.get(key) or self.old.get(key)):
            return None
        self._rely_on(key, entry[1])
        return entry[1]

    def restore(self, state: State) -> None:
        """Puts back all that can be put back, and then refuses if something could not."""
        failure = None
        with no_torch_function():
            for place, contents in (self.old | state).values():
                try:
                    place.restore(contents)
                except CaptureError as error:
                    failure = error
        if failure:
            raise failure
