"""A capture under way, whether it ends as a new graph, an update or part of another's graph."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Generic, TypeVar

from . import _frameworks, _native, _scope, _streams, _traps
from ._native import Stream

T = TypeVar("T")


class Recording(Generic[T]):
    """A capture that graphloop begins, as a `with` block. `finish` ends it and makes the result."""

    result: T

    def __init__(self, stream: Stream, options: _native.Options, finish: Callable[[], T]) -> None:
        self.stream, self._options, self._finish = stream, options, finish

    def __enter__(self) -> "Recording[T]":
        if not _scope.is_recording() and not self.stream._is_captured():
            for other in _streams.others(self.stream):
                self.stream._wait_for(other)
        self._block = self._record()
        self._block.__enter__()
        return self

    def __exit__(self, *raised: Any) -> None:
        # The block's frame refers to this object, and a cycle would delay the graph's release.
        vars(self).pop("_block").__exit__(*raised)

    @contextmanager
    def _record(self) -> Iterator[None]:
        with _scope.recording(self.stream) as self.scope:
            _native.begin(self.stream, self._options)
            try:
                try:
                    yield
                except BaseException as error:
                    _traps.explain(error)
                    raise
                self.scope.close()
            except BaseException:
                _native.abandon()
                raise
            self.result = self._finish()


def embed(outer: Stream, record: Callable[[_scope.Scope], object]) -> None:
    """Adds what `record` records to the capture that other code began on `outer`."""
    frameworks, device = _frameworks.active(), outer._ordinal
    needs_side = any(
        not framework.can_pause and framework.current_handle(device) == outer._handle
        for framework in frameworks
    )
    with ExitStack() as stack:
        stack.enter_context(_scope.relaxed(outer))
        side = _streams.spare(device) if needs_side else None
        if side is None:
            for framework in frameworks:
                stack.enter_context(framework.around_pause(outer))
        else:
            stack.enter_context(_streams.made_current(side))
            for framework in frameworks:
                stack.enter_context(framework.beside_capture(side))
        scope = stack.enter_context(_scope.recording(side or outer))
        scope.outer = outer

        def body() -> None:
            record(scope)
            scope.close()

        _native.embed(outer, side, body)
