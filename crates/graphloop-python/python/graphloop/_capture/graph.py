"""The graph that users hold."""

import functools
import numbers
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .. import _native
from .._errors import ArgumentError, CaptureError, fail, type_name
from .._frameworks import streams
from .._frameworks.random import Draws
from .._memory.pool import Pool
from .._native import Cancel, Diagram, Plan, Report, Run, Stream
from .._signals import uninterrupted
from .recording import Recording
from .scopes import Scope


class Update:
    """How an update was made. It is filled in when the `with` block ends."""

    in_place: bool | None = None
    """Whether only the graph's parameters were changed."""
    reason: str | None = None
    """Why the graph was built anew, if it was."""

    def __repr__(self) -> str:
        if self.in_place is None:
            return "not finished"
        return "in place" if self.in_place else f"rebuilt, because {self.reason}"


class _OnRelease(partial[None]):
    """A call that is made when this is released. It runs no bytecode, which Ctrl-C could end."""

    __del__ = partial.__call__


class Graph:
    """Recorded work, with its loops and branches. `capture` makes one.

    It keeps its bodies and the arrays that it uses alive. Dropping it mid-run neither waits nor
    cancels.
    """

    def __init__(self, stream: Stream, options: _native.Options, pool: Pool | None = None) -> None:
        self._stream, self._options, self._pool = stream, options, pool
        self._built: _native.Graph | None = None
        self._bodies: list[object] = []
        self._framework: str | None = None
        self._draws: Draws | None = None

    def _take(self, built: _native.Graph, scope: Scope) -> None:
        self._built, self._bodies, self._framework = built, scope.bodies, scope.framework
        self._draws = scope.draws
        # Only Python holds the bodies, which may refer to the graph, until it is dropped or
        # updated. Then they pass to the launches that are under way.
        self._retirement = _OnRelease(built.retire, scope.bodies) if scope.bodies else None

    @property
    def _finished(self) -> _native.Graph:
        if self._built is None:
            fail(
                CaptureError,
                "the graph's capture has not ended, or it failed",
                "Use the graph after its `with` block.",
            )
        return self._built

    def launch(
        self, timeout: float | None = None, *, stream: Any = None, cancel: Cancel | None = None
    ) -> Run:
        """Enqueues the graph, and gives the `Run` of this launch.

        It returns at once, unless the plan has a `host` construct or a body draws PyTorch's random
        numbers.

        Args:
            timeout: After so many seconds the launch is cancelled.
            stream: By default the framework's current stream.
            cancel: A `Cancel`, through which any thread can cancel the launch.
        """
        if timeout is not None and not isinstance(timeout, numbers.Real):
            cause = f"a timeout is a number of seconds, not {type_name(timeout)}"
            fail(ArgumentError, cause, "A stream is passed as stream=.")
        if cancel is not None and not isinstance(cancel, Cancel):
            fail(ArgumentError, f"cancel must be a graphloop.Cancel, not {type_name(cancel)}")
        built = self._finished
        first, *others = self._streams_for(stream)
        if not others and not self._draws:
            return built.launch(first, timeout, cancel)
        with streams.between(first, others):
            if draws := self._draws:
                return draws.launch(built, first, timeout, cancel)
            return built.launch(first, timeout, cancel)

    def _launcher(
        self, stream: Stream, at: tuple[str, int]
    ) -> Callable[[float | None, Cancel | None], Run]:
        """`launch` without its checks, until the next update. Its errors name the given line."""
        built = self._finished
        if self._draws:
            return partial(self._draws.launch, built, stream)
        return lambda timeout, cancel: built.launch(stream, timeout, cancel, at)

    def _streams_for(self, given: Any) -> list[Stream]:
        """The stream to launch on, and then the others that the launch is ordered with."""
        if given is not None:
            return [streams.convert(given)]
        if self._stream.backend == "cpu":
            return [self._stream]
        found = streams.current(self._stream._ordinal, self._framework) or [self._stream]
        if len(found) == 1:
            return found
        # A launch on a stream that is being captured is refused, as it should be here.
        return [stream for stream in found if stream._is_captured()][:1] or found

    @uninterrupted
    def update(self, stream: Any = None) -> Iterator[Update]:
        """Records a `with` block as the graph's new work, and gives an `Update`.

        If that fails, the old work still runs. `stream` is as for `capture`.
        """
        built, update = self._finished, Update()
        on = streams.again(self._stream) if stream is None else streams.convert(stream)
        finish = functools.partial(_native.finish_update, built)
        with Recording(on, self._options, finish, self._pool) as recording:
            if self._draws and recording.scope.tally:
                recording.scope.tally.inherit(self._draws)
            yield update
        self._take(built, recording.scope)
        update.in_place, update.reason = recording.result is None, recording.result

    def explain(self) -> Plan:
        """How each loop and branch runs now, and why."""
        return self._finished.explain()

    def schedule(self) -> str:
        """Every node that it now launches, with its form, mask and edges. The words may change."""
        return self._finished.schedule()

    def diagram(self) -> Diagram:
        """The program, the plan and the last report, as text, DOT or SVG."""
        return self._finished.diagram()

    @property
    def last_report(self) -> Report | None:
        """The report of the launch that was last waited for, since the last update."""
        return self._finished.last_report()

    @property
    def is_tuning(self) -> bool:
        """Whether later launches may still try other plans."""
        return self._finished.is_tuning()

    def pin(self) -> None:
        """Ends tuning, and keeps the plan that `explain` shows."""
        self._finished.pin()

    def _repr_svg_(self) -> str | None:
        return None if self._built is None else self.diagram().svg()

    def __repr__(self) -> str:
        heading = f"Graph on {self._stream._device_name}"
        return f"{heading}, not finished" if self._built is None else f"{heading}\n{self.explain()}"
