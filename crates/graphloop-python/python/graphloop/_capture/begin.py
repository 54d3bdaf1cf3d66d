"""Beginning and ending a capture, and the calls that help with one."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from .. import _native
from .._errors import ArgumentError, CaptureError, fail, type_name
from .._frameworks import streams
from .._memory import pool as pools
from .._native import Stream
from .._signals import uninterrupted
from . import scopes
from .graph import Graph
from .recording import Recording, checks


class _Begun(threading.local):
    """The captures that `capture_begin` has left open on this thread, the latest last."""

    def __init__(self) -> None:
        self.captures: list[tuple[AbstractContextManager[Graph], Graph]] = []


_begun = _Begun()


@uninterrupted
def capture(
    stream: Any = None,
    lowering: str = "auto",
    *,
    tuning: bool = True,
    device_only: bool = False,
    profiling: bool = False,
    check: bool = True,
    pool: Hashable | None = None,
    dataflow: bool = True,
) -> Iterator[Graph]:
    """Records the block's GPU work as a graph, which is ready when the block ends.

    The stream is made current in PyTorch, CuPy and Warp, if they are imported. Without one, it is
    a stream of graphloop's own: of the current GPU, or of the cpu backend where there is none.

        with gl.capture() as graph:
            gl.capture_while(gl.greater(error, 1e-6), step)
        report = graph.launch().wait()

    Args:
        stream: A stream of PyTorch, CuPy or Warp, an object with `__cuda_stream__`, a handle as an
            integer, or a `cpu_stream`.
        lowering: "auto", "native", "guarded", "switched" or "host".
        tuning: Whether "auto" tries other plans on the first launches, and keeps the fastest.
        device_only: Makes it an error if the host would have to decide during a launch.
        profiling: Adds the time of each loop and branch to the reports.
        check: Calls each loop's body twice or more, and raises if it has state in Python, which the
            graph would freeze. Also raises if a branch rebinds a name to another array.
        pool: A name, such as a string or `torch.cuda.graph_pool_handle()`. Graphs of one pool share
            the memory of their temporaries, and must not run at the same time.
        dataflow: Whether tuning also tries running kernels side by side, where it can prove that
            they touch different memory.

    Raises:
        CaptureError: If the block does what a graph cannot repeat, such as reading a device value.
    """
    if not isinstance(lowering, str):
        fail(ArgumentError, f"a lowering is given by name, not as {type_name(lowering)}")
    if not isinstance(pool, Hashable) or isinstance(pool, Graph):
        cause = f"a pool is named by a string, a number or a handle, not by {type_name(pool)}"
        fail(ArgumentError, cause, "Give the same name to each capture that is to share it.")
    check = bool(check) and checks.get()
    options = _native.Options(
        lowering, bool(device_only), bool(tuning), bool(profiling), check, bool(dataflow)
    )
    on = streams.default() if stream is None else streams.convert(stream)
    shared = None if pool is None else pools.named(on._ordinal, pool)
    graph = Graph(on, options, shared)
    with Recording(on, options, _native.finish, shared) as recording:
        yield graph
    graph._take(recording.result, recording.scope)


@uninterrupted
def capture_once(stream: Stream, lowering: str) -> Iterator[Graph]:
    """As `capture`, for generated bodies: each is called once, and the caller keeps its arrays."""
    options = _native.Options(
        lowering, device_only=False, tuning=True, profiling=False, check=False, dataflow=True
    )
    graph = Graph(stream, options)
    with Recording(stream, options, _native.finish, keeps_arrays=False) as recording:
        yield graph
    graph._take(recording.result, recording.scope)


@contextmanager
def unchecked() -> Iterator[None]:
    """Turns `check` off for what begins to be recorded in the block.

    That is how to turn it off inside another library's capture, which has no such option.
    """
    token = checks.set(False)
    try:
        yield
    finally:
        checks.reset(token)


def capture_begin(
    stream: Any = None,
    lowering: str = "auto",
    *,
    tuning: bool = True,
    device_only: bool = False,
    profiling: bool = False,
    check: bool = True,
    pool: Hashable | None = None,
    dataflow: bool = True,
) -> None:
    """As `capture`, without a block. `capture_end` must follow, even after an exception."""
    block = capture(
        stream,
        lowering,
        tuning=tuning,
        device_only=device_only,
        profiling=profiling,
        check=check,
        pool=pool,
        dataflow=dataflow,
    )
    with _begins(block):
        pass


@uninterrupted
def _begins(block: AbstractContextManager[Graph]) -> Iterator[None]:
    """Begins a capture, and abandons it if Ctrl-C comes meanwhile."""
    _begun.captures.append((block, block.__enter__()))
    try:
        yield
    except BaseException as error:
        _begun.captures.pop()
        block.__exit__(type(error), error, error.__traceback__)
        raise


def capture_end(stream: Any = None) -> Graph:
    """Ends the capture that `capture_begin` began, and returns its graph or raises its error.

    `stream` is that of the capture, and may be left out.
    """
    if not _begun.captures:
        fail(CaptureError, "capture_begin has begun no capture on this thread")
    (block, graph), scope = _begun.captures[-1], scopes.innermost()
    if stream is not None and not streams.same(streams.convert(stream), graph._stream):
        fail(CaptureError, "the capture that began last is of another stream")
    if scope is None or scope.stream is not graph._stream or scope.depth:
        fail(CaptureError, "a capture cannot end inside a body, or inside another capture")
    with _ends(block):
        return graph


@uninterrupted
def _ends(block: AbstractContextManager[Graph]) -> Iterator[None]:
    _begun.captures.pop()
    block.__exit__(None, None, None)
    yield


def warm_up(work: Callable[[], object], stream: Any = None) -> None:
    """Runs `work` for real, with every body in it run exactly once, and waits for it.

    Compilers and autotuners thus do their work before the capture. Reset your data afterwards.
    `stream` is as for `capture`.
    """
    if not callable(work):
        fail(ArgumentError, f"warm_up takes a function, not {type_name(work)}")
    if scopes.is_recording():
        fail(CaptureError, "a warm-up cannot run during a capture", "Warm up before it.")
    on = streams.default() if stream is None else streams.convert(stream)
    with scopes.direct(on):
        _native.warm_up(on, work)


def checkpoint(label: str) -> None:
    """Raises if other code has broken the capture, and names this point by `label`."""
    if scope := scopes.innermost():
        _native.checkpoint(scope.stream, str(label))


def keep_alive(*values: object) -> None:
    """Keeps `values` until the graph being recorded is gone and its launches have finished.

    Arrays that its kernels are given need no such call.
    """
    if scope := scopes.innermost():
        scope.kept += values
