"""Warp's work inside `torch.cuda.graph`, where a program announces it with `external=True`.

PyTorch's capture cannot be paused, so Warp's calls are diverted to a recording on a side stream.
The program sees no change of stream, and all other work goes into PyTorch's graph as before. Each
run of Warp's calls becomes a graph, which is put in at a bookmark that its first call left.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from ... import _frameworks, _native, _patches
from ..._capture import scopes
from ..._capture.graph import Graph
from ..._errors import CaptureError, UnsupportedError, fail
from ..._frameworks import streams
from . import fallback

_QUESTIONS = ("wp_cuda_stream_is_capturing", "wp_cuda_stream_get_capture_id")
_SET_STREAM = "wp_cuda_context_set_stream"


def _enqueues(name: str) -> bool:
    """Whether a function of Warp's library adds work. One that is missed only ends a run."""
    is_work = name.endswith(("_device", "_launch_kernel")) or name.startswith("wp_memcpy_")
    return is_work and not any(word in name for word in ("alloc", "free", "destroy"))


def _needs_own_stream(name: str) -> bool:
    """Whether it ties the stream to another, or works on the capture itself."""
    kinds = ("wp_cuda_stream_wait", "wp_cuda_event_record", "wp_cuda_graph_", _SET_STREAM)
    return name.startswith(kinds) and not name.endswith("destroy")


class _Library:
    """Stands for Warp's library, and sends each call through a function."""

    def __init__(self, core: Any, call: Callable[..., object]) -> None:
        self._core, self._call = core, call

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._core, name)
        return functools.partial(self._call, name) if name.startswith("wp_") else found


class Diversion:
    """It lasts until `end`, or until a call needs the stream itself. Warp then goes on alone."""

    def __init__(
        self,
        warp: Any,
        stream: Any,
        record: Callable[[Any], AbstractContextManager[Graph]],
        warnings: fallback.Warnings,
    ) -> None:
        """`record` captures a stream of Warp's, which is current."""
        self._warp, self._stream, self._record = warp, stream, record
        self._warnings = warnings
        self._device, self._core = stream.device, stream.device.runtime.core
        self._set_stream = functools.partial(getattr(self._core, _SET_STREAM), self._device.context)
        self._outer, self._thread = streams.convert(stream), threading.get_ident()
        self._diverting, self._run = ExitStack(), ExitStack()
        self._bookmark: _native.Bookmark | None = None
        self._scope_in_body: scopes.Scope | None = None
        self._is_open = False
        with scopes.relaxed(self._outer):
            self._side = streams.spare(self._device.ordinal)
        self._begin_run()

    def _make_current(self, stream: Any) -> None:
        """As `set_stream`, which a recording would take for a fork."""
        self._device._stream = stream
        self._set_stream(stream.cuda_stream, 0)

    def _begin_run(self) -> None:
        framework = _frameworks.owner_of(self._stream)
        assert framework
        with self._warp.ScopedDevice(self._device), scopes.relaxed(self._outer), ExitStack() as run:
            run.enter_context(framework.using(self._side))
            self._side_for_warp = self._device.stream
            self._graph = run.enter_context(self._record(self._side_for_warp))
            self._run, self._is_open = run.pop_all(), True
        self._make_current(self._stream)
        library = _Library(self._core, self._call)
        _patches.replace(self._device.runtime, "core", library, self._diverting)
        scopes.set_aside(self.end)

    def _is_diverting(self) -> bool:
        return self._is_open and threading.get_ident() == self._thread

    def ends_with(self, stream: Any) -> bool:
        """Whether `capture_end` of this stream is the call for `end`."""
        if stream != self._stream:
            return False
        if self._scope_in_body or threading.get_ident() != self._thread:
            cause = "a capture must end on the thread that began it, and outside its bodies"
            fail(CaptureError, cause)
        return True

    def end(self) -> None:
        """Adds the last run to PyTorch's graph."""
        if not self._is_open:
            return
        self._is_open = False
        scopes.take_up()
        self._diverting.close()
        bookmark, self._bookmark = self._bookmark, None
        with self._warp.ScopedDevice(self._device), scopes.relaxed(self._outer):
            self._make_current(self._side_for_warp)
            self._run.close()
            # Even without work it may own arrays that PyTorch's kernels use.
            (bookmark or _native.Bookmark(self._outer)).insert(self._graph._finished, self._side)

    def _keep_order(self) -> None:
        """Makes the next work of the side stream follow all that the stream itself has."""
        if self._bookmark and not self._bookmark.is_last():
            self.end()
            self._begin_run()
        self._bookmark = self._bookmark or _native.Bookmark(self._outer)

    def _call(self, name: str, *arguments: Any) -> Any:
        own, side = self._outer._handle, self._side._handle

        def diverted() -> Any:
            changed = (side if type(each) is int and each == own else each for each in arguments)
            return getattr(self._core, name)(*changed)

        if not self._is_diverting():
            pass
        elif name in _QUESTIONS:
            return diverted()
        elif self._scope_in_body:
            if _enqueues(name) or _needs_own_stream(name):
                return diverted()
        elif _enqueues(name):
            self._keep_order()
            self._set_stream(side, 0)
            try:
                return diverted()
            finally:
                self._set_stream(own, 0)
        elif _needs_own_stream(name) and not (name == _SET_STREAM and arguments[1] == own):
            self.end()
            self._warnings.warn_once(fallback.NEEDS_ITS_STREAM)
        return getattr(self._core, name)(*arguments)

    def serves(self, stream: Any) -> bool:
        """Whether a control call on this stream of Warp's is one for `construct`."""
        return self._is_diverting() and stream.cuda_stream == self._outer._handle

    @contextmanager
    def construct(self) -> Iterator[scopes.Scope]:
        """Surrounds a control call, whose bodies take the work of every framework."""
        if self._scope_in_body:
            yield self._scope_in_body
            return
        self._keep_order()
        with ExitStack() as stack:
            self._scope_in_body = scopes.take_up()
            stack.callback(scopes.set_aside, self.end)
            stack.callback(setattr, self, "_scope_in_body", None)
            self._make_current(self._side_for_warp)
            stack.callback(self._make_current, self._stream)
            with _frameworks.only_those_on(self._device.ordinal, self._outer._handle):
                stack.enter_context(streams.made_current(self._side))
            yield self._scope_in_body
        if self._bookmark and not self._bookmark.is_last():
            fail(
                UnsupportedError,
                "a body gave work to PyTorch's capture by naming its stream, which would put "
                "that work outside the loop or branch",
                "Use the current stream in the body.",
            )
