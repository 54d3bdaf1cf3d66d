"""`gl.jit`. This module does not import PyTorch, and the first call imports the rest.

    frontend -> tracing -> lowering -> ir -> passes -> backend -> execution

`state` watches Python's heap for all of them. `regions` outlines the loops of a function that
cannot be one graph.
"""

import functools
import inspect
import numbers
import os
import threading
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from .. import _native
from .._errors import ArgumentError, fail, type_name
from .._frameworks.private import require_supported
from .._native import Plan, Report, Stream
from .reports import Explanation, Totals
from .state.bystanders import no_collection

P = ParamSpec("P")
R = TypeVar("R")


class _Off:
    """What stands for a function's recordings under `GRAPHLOOP_JIT=0`."""

    count, latest = 0, None

    def __init__(self, function: Any) -> None:
        self._function = function

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._function(*args, **kwargs)

    def report(self) -> Totals:
        return Totals([], [], converged=True)

    def explain(self) -> Explanation:
        return Explanation([])

    def recordings_used(self) -> list[Any]:
        return []


class JitFunction(Generic[P, R]):
    """What `jit` makes of a function. It is called as that is, and works as a method too."""

    __wrapped__: Callable[P, R]

    def __init__(self, function: Callable[P, R], options: tuple[Any, ...]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._recordings: Any = None
        self._starting = threading.Lock()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return (self._recordings or self._start()).call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _start(self) -> Any:
        if os.environ.get("GRAPHLOOP_JIT") == "0":
            self._recordings = _Off(self._function)
            return self._recordings
        require_supported("torch")
        # These load a thousand of PyTorch's modules, which the collector would go over and over.
        with no_collection():
            from .execution.function import Function
            from .execution.recording import Options

        with self._starting:
            self._recordings = self._recordings or Function(self._function, Options(*self._options))
        return self._recordings

    @property
    def _latest(self) -> Any:
        return self._recordings and self._recordings.latest

    @property
    def recordings(self) -> int:
        """How many recordings it has made."""
        return self._recordings.count if self._recordings else 0

    @property
    def report(self) -> Report | None:
        """The report of the last call, which this waits for."""
        return self._recordings and self._recordings.report()

    def explain(self) -> Plan:
        """How each loop and branch of the last call runs, and what has stayed in Python, and why.

        Each is named by its line.
        """
        return (self._recordings or self._start()).explain()

    def ir(self) -> str:
        """The programs of the last call, as text."""
        used = (self._recordings or self._start()).recordings_used()
        return "\n".join(recording.text for recording in used)

    def __repr__(self) -> str:
        return f"graphloop.jit({self._function!r})"


@overload
def jit(
    function: Callable[P, R],
    /,
    compile: bool = True,
    max_iterations: int | None = None,
    timeout: float | None = None,
    lowering: str = "auto",
    *,
    stream: Stream | None = None,
    strict: bool = False,
    tape_bytes: int | None = None,
) -> JitFunction[P, R]: ...


@overload
def jit(
    *,
    compile: bool = True,
    max_iterations: int | None = None,
    timeout: float | None = None,
    lowering: str = "auto",
    stream: Stream | None = None,
    strict: bool = False,
    tape_bytes: int | None = None,
) -> Callable[[Callable[P, R]], JitFunction[P, R]]: ...


def jit(
    function: Any = None,
    /,
    compile: bool = True,
    max_iterations: int | None = None,
    timeout: float | None = None,
    lowering: str = "auto",
    *,
    stream: Stream | None = None,
    strict: bool = False,
    tape_bytes: int | None = None,
) -> Any:
    """Runs a PyTorch function on the device, with its Python loops and branches.

    It means what it means undecorated. What cannot run on the device runs as Python.

        @gl.jit
        def halve(x):
            while x.sum() > 1:
                x = x / 2
            return x

    Args:
        function: Any callable but a class, a generator or a coroutine. It gives a `JitFunction`.
        compile: Whether the code between the tests is compiled. Without it, the bits are eager's.
        max_iterations: The most passes of each of the device's loops. More raise `LimitError`.
        timeout: The most seconds of a launch. More raise `LimitError`.
        lowering: As for `capture`.
        stream: For CPU tensors, a `cpu_stream` of the profile to run under.
        strict: Raise `CaptureError` where anything would run as Python.
        tape_bytes: The memory that a call may keep for its backward pass. Past that, it keeps
            checkpoints, and makes passes again. The default is an eighth of the GPU's.
    """
    for name, count in (("max_iterations", max_iterations), ("tape_bytes", tape_bytes)):
        is_count = isinstance(count, numbers.Integral) and not isinstance(count, bool)
        if count is not None and not (is_count and 0 < count < 1 << 64):
            fail(ArgumentError, f"{name} is a positive integer or None, not {count!r}")
    if timeout is not None and not (isinstance(timeout, numbers.Real) and timeout >= 0):
        fail(ArgumentError, f"a timeout is a number of seconds, not {timeout!r}")
    if lowering not in ("auto", "native", "guarded", "switched", "host"):
        fail(ArgumentError, f"{lowering!r} is not a lowering", "Pass one that capture takes.")
    if stream is not None and not (isinstance(stream, _native.Stream) and stream.backend == "cpu"):
        cause = "stream= takes a cpu_stream"
        fail(ArgumentError, cause, "On a GPU, each call runs on PyTorch's current stream.")

    def decorate(function: Any) -> JitFunction[Any, Any]:
        if not callable(function) or isinstance(function, type):
            fail(ArgumentError, f"jit takes a function, not {type_name(function)}")
        kinds = (
            inspect.isgeneratorfunction,
            inspect.iscoroutinefunction,
            inspect.isasyncgenfunction,
        )
        if any(is_kind(function) for is_kind in kinds):
            fail(ArgumentError, "jit takes a plain function, not a generator or a coroutine")
        options = bool(compile), max_iterations, timeout, lowering, stream, bool(strict), tape_bytes
        return JitFunction(function, options)

    return decorate if function is None else decorate(function)
