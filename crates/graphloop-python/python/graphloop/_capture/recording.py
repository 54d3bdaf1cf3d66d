"""A capture under way, whether it ends as a new graph, an update or part of another's graph."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from .. import _frameworks, _native
from .._frameworks import streams
from .._memory import pool as pools
from .._memory.pool import Pool
from .._native import Stream
from .._signals import uninterrupted
from . import scopes, traps
from .check import strays

T = TypeVar("T")

checks: ContextVar[bool] = ContextVar("checks", default=True)
"""False inside `unchecked`."""


class Recording(Generic[T]):
    """A capture that graphloop begins, as a `with` block. `finish` ends it and makes the result."""

    result: T

    def __init__(
        self,
        stream: Stream,
        options: _native.Options,
        finish: Callable[[], T],
        pool: Pool | None = None,
        *,
        keeps_arrays: bool = True,
    ) -> None:
        self.stream, self._options, self._finish = stream, options, finish
        self._pool, self._keeps_arrays = pool or Pool(), keeps_arrays

    def __enter__(self) -> "Recording[T]":
        if not scopes.is_recording() and not self.stream._is_captured():
            for other in streams.others(self.stream):
                self.stream._wait_for(other)
        self._block = self._record()
        self._block.__enter__()
        return self

    def __exit__(self, *raised: Any) -> None:
        # The block's frame refers to this object, and a cycle would delay the graph's release.
        vars(self).pop("_block").__exit__(*raised)

    @contextmanager
    def _record(self) -> Iterator[None]:
        with scopes.recording(
            self.stream, self._pool, keeps_arrays=self._keeps_arrays
        ) as self.scope:
            _native.begin(self.stream, self._options)
            try:
                self.scope.open()
                try:
                    with strays.refused(self.scope):
                        yield
                except BaseException as error:
                    traps.explain(error)
                    raise
                self.scope.close()
            except BaseException:
                _native.abandon()
                raise
            self.result = self._finish()


def embed(outer: Stream, record: Callable[[scopes.Scope], object]) -> None:
    """Adds what `record` records to the capture that other code began on `outer`."""
    may_upload = not is_launched_without_upload(outer)
    with _embedding(outer) as scope:

        def body() -> None:
            scope.open()
            with strays.refused(scope):
                record(scope)
            scope.close()

        side = None if scope.stream is outer else scope.stream
        _native.embed(outer, side, may_upload, checks.get(), body)
        if scope.scratch:
            scope.scratch.save_at_start(outer)


def is_launched_without_upload(outer: Stream) -> bool:
    """Whether the capture on `outer` is of a `torch.cuda.CUDAGraph`, which can take any order."""
    frameworks = [] if outer.backend == "cpu" else _frameworks.active()
    return any(framework.pool_of_capture(outer) for framework in frameworks)


@uninterrupted
def _embedding(outer: Stream) -> Iterator[scopes.Scope]:
    """Prepares the frameworks, and picks the stream to record on: `outer`, or one beside it."""
    frameworks, device = _frameworks.active(), outer._ordinal
    needs_side = any(
        not framework.can_pause and framework.current_handle(device) == outer._handle
        for framework in frameworks
    )
    with ExitStack() as stack:
        stack.enter_context(scopes.relaxed(outer))
        pool = stack.enter_context(_pool_of(outer))
        side = streams.spare(device) if needs_side else None
        if side is None:
            for framework in frameworks:
                stack.enter_context(framework.around_pause(outer))
        else:
            stack.enter_context(streams.made_current(side))
            for framework in frameworks:
                stack.enter_context(framework.beside_capture(side))
        yield stack.enter_context(scopes.recording(side or outer, pool, outer))


@contextmanager
def _pool_of(outer: Stream) -> Iterator[Pool]:
    """The pool of all that is added to one capture, and to others that share its graph's memory."""
    device, name = outer._ordinal, (_pool_of, outer._capture_id())
    if (pool := pools.find(device, name)) is None:
        names = (framework.pool_of_capture(outer) for framework in _frameworks.active())
        pool = pools.named(device, next(filter(None, names), name))
    yield pool
    # A pause has given the capture a new id.
    if (resumed := outer._capture_id()) is not None:
        pools.named(device, (_pool_of, resumed), pool)
