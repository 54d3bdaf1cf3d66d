"""What this thread is in the middle of: recording a stream, or running bodies directly on one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field

from .. import _adoption, _frameworks, _native
from .._errors import CaptureError, fail
from .._frameworks import streams
from .._frameworks.base import Framework
from .._frameworks.random import Draws, Tally
from .._memory import Scratch
from .._memory.arena import Span
from .._memory.keeping import Keeping, Used
from .._memory.pool import Pool
from .._native import Stream
from .._signals import uninterrupted
from . import traps


@dataclass
class Scope:
    """One capture, or one direct run."""

    stream: Stream
    is_recording: bool
    kept: list[object] = field(default_factory=list)
    """What the frameworks need for as long as the graph may run."""
    bodies: list[object] = field(default_factory=list)
    """The bodies and their arguments. They may refer to the graph, so only Python holds them."""
    framework: str | None = None
    """That of the first condition, on whose current stream the graph is launched."""
    outer: Stream | None = None
    """The stream whose capture, which other code began, this one is added to."""
    depth: int = 0
    """How many bodies are open."""
    imported: list[Framework] = field(default_factory=list)
    """The frameworks that had been imported at the start."""
    seeds: list[tuple[Framework, object]] = field(default_factory=list)
    """Each framework's `host_seeds` at the start."""
    tally: Tally | None = None
    """Counts the random numbers that a capture draws."""
    draws: Draws | None = None
    """The random numbers that the graph draws, once the capture is closed."""
    scratch: Scratch | None = None
    """What the frameworks allocate during a capture."""
    keeping: Keeping | None = None
    """The earlier arrays, until it is known which of them a capture uses."""
    used: list[Used] = field(default_factory=list)
    """The addresses in each straight run's nodes."""
    scalars: list[object] = field(default_factory=list)
    """On the cpu backend, the conditions and counters of the constructs in bodies."""
    is_repeating: bool = False
    """Whether a loop's body is being called again. The bodies in it have been checked."""

    @property
    def memory(self) -> Scratch:
        """The `scratch` of a capture."""
        assert self.scratch
        return self.scratch

    def pools(self) -> list[object]:
        """The pools that its random draws have had so far."""
        return self.tally.pools if self.tally else []

    def pooled(self, first: int) -> list[Span]:
        """The memory of those from the `first` on."""
        return self.tally.memory_of(self.pools()[first:]) if self.tally else []

    def open(self) -> None:
        """The first step of a capture."""
        if self.scratch:
            self.scratch.open()

    def construct(self) -> AbstractContextManager[None]:
        """Surrounds a control call."""
        return self.scratch.construct() if self.scratch else nullcontext()

    def body(self) -> AbstractContextManager[None]:
        """Surrounds one of its bodies."""
        return self.scratch.body() if self.scratch else nullcontext()

    def end_run(self) -> None:
        """Ends a straight run of work: at a control call, or at the end of a body or capture."""
        if any(framework.host_seeds() != seeds for framework, seeds in self.seeds):
            fail(CaptureError, *traps.RANDOM)
        if self.tally:
            self.tally.end_run()
        if self.keeping:
            self.used.append(_native.addresses_in_capture(self.stream))

    def inserting(self, draws: Draws | None) -> AbstractContextManager[None]:
        """Surrounds the insertion of a graph that draws these random numbers."""
        self.end_run()
        return self.tally.inserting(draws) if self.tally and draws else nullcontext()

    def close(self) -> None:
        """The last step of a capture: checks it, and hands the graph what it must keep."""
        if self.stream.backend != "cpu":
            _refuse_late_imports(self.imported)
        self.end_run()
        self.draws = self.tally.close() if self.tally else None
        if self.keeping:
            self.kept += (arrays := self.keeping.close(self.used, self.memory.owned()))
            self.memory.add_bounds(self.keeping.blocks(arrays))
        if self.scratch:
            self.scratch.close()
        _native.keep_alive(self.stream, self.kept)

    def answers_for(self, stream: Stream) -> bool:
        """Whether a control call on `stream` belongs here."""
        return any(streams.same(stream, own) for own in (self.stream, self.outer) if own)


def _refuse_late_imports(at_start: list[Framework]) -> None:
    for framework in _frameworks.active():
        if framework not in at_start:
            cause = (
                f"{framework.name} was first imported during the capture, so its work went to "
                "another stream, ran at once, and is missing from the graph"
            )
            fail(CaptureError, cause, "Import it before the capture.")


class _Open(threading.local):
    def __init__(self) -> None:
        self._scopes: list[Scope] = []
        self.aside: tuple[Scope, Callable[[], object]] | None = None

    @property
    def scopes(self) -> list[Scope]:
        if self.aside:
            self.aside[1]()
        return self._scopes


_open = _Open()


def set_aside(end: Callable[[], object]) -> None:
    """Hides the innermost scope, whose stream the program does not know of, until `take_up`.

    If the program calls graphloop meanwhile, `end` first takes the scope up and ends it.
    """
    _open.aside = _open.scopes.pop(), end


def take_up() -> Scope:
    """Undoes `set_aside`."""
    assert _open.aside
    (scope, _), _open.aside = _open.aside, None
    _open.scopes.append(scope)
    return scope


def innermost() -> Scope | None:
    """The scope that a call without a stream belongs to."""
    return _open.scopes[-1] if _open.scopes else None


def find(stream: Stream | None) -> Scope | None:
    """The innermost scope of a stream, or of any."""
    if stream is None:
        return innermost()
    return next((s for s in reversed(_open.scopes) if s.answers_for(stream)), None)


def is_recording() -> bool:
    """Whether this thread has a capture of ours open."""
    scopes = _open.scopes
    return bool(scopes) and any(scope.is_recording for scope in scopes)


@contextmanager
def _entered(scope: Scope) -> Iterator[Scope]:
    _open.scopes.append(scope)
    try:
        yield scope
    finally:
        _open.scopes.pop()


@uninterrupted
def direct(stream: Stream) -> Iterator[Scope]:
    """Sends the frameworks' work to `stream`, in order with their work before and after."""
    with (
        streams.between(stream, streams.others(stream)),
        streams.made_current(stream),
        _entered(Scope(stream, is_recording=False)) as scope,
    ):
        yield scope


@contextmanager
def relaxed(stream: Stream) -> Iterator[None]:
    """Lets this thread allocate, free and load modules during a capture, as the frameworks do."""
    earlier = stream._swap_capture_mode(None)
    try:
        yield
    finally:
        stream._swap_capture_mode(earlier)


@contextmanager
def recording(
    stream: Stream, pool: Pool, outer: Stream | None = None, *, keeps_arrays: bool = True
) -> Iterator[Scope]:
    """Prepares the frameworks for a capture of `stream`, which begins and ends inside the block."""
    scope, is_embedded = Scope(stream, is_recording=True, outer=outer), outer is not None
    scope.scratch = scratch = Scratch(stream, scope.kept, pool, is_embedded)
    with ExitStack() as stack:
        if stream.backend != "cpu":
            scope.imported = _frameworks.imported()
            stack.enter_context(relaxed(stream))
            stack.enter_context(streams.made_current(stream))
            censuses = [each for framework in _frameworks.active() for each in framework.censuses]
            if keeps_arrays and censuses:
                scope.keeping = Keeping(censuses, stream._ordinal, is_embedded)
                stack.callback(setattr, scope, "keeping", None)
            for framework in _frameworks.active():
                allocator = framework.recording(stream, scope.kept, is_embedded)
                stack.enter_context(scratch.serving(stack.enter_context(allocator)))
                scope.seeds.append((framework, framework.host_seeds()))
            stack.enter_context(_adoption.recording(stream, scope.kept))
            for framework in _frameworks.active():
                scope.tally = stack.enter_context(framework.drawing(scope)) or scope.tally
        # The tally refers to the scope, and a cycle would delay the graph's release.
        stack.callback(setattr, scope, "tally", None)
        yield stack.enter_context(_entered(scope))
