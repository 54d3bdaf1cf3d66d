"""Warp's capture calls, as they are while graphloop is installed."""

import functools
import inspect
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ... import _frameworks, _native
from ..._capture import control, scopes
from ..._capture.begin import capture
from ..._capture.graph import Graph
from ..._errors import CaptureError, Error, fail
from ..._frameworks import streams
from . import fallback, fills, graphs, repeats
from .external import Diversion

DEFAULTS = {"lowering": "auto", "check": False}

# A recording changes tables of Warp's that all threads share, so there is one at a time.
_one_capture = threading.Lock()


def is_capturing() -> bool:
    """Whether a capture of Warp's is going through graphloop."""
    return _one_capture.locked()


@dataclass
class _Begun:
    stream: Any
    block: AbstractContextManager[Graph]
    graph: Graph
    scope: scopes.Scope | None
    site: repeats.Site
    recorded: Any
    """The `warp.Graph` that the recording stands as."""

    def is_at_top(self) -> bool:
        """Whether this thread is recording it, outside any body."""
        return self.scope is not None and scopes.innermost() is self.scope and not self.scope.depth


class _First:
    """The first element of a Warp array, which is all that Warp reads of a condition."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.__cuda_array_interface__ = {
            "data": (array.ptr or 0, False),
            "shape": (min(array.size, 1),),
            "typestr": "<i4",
            "version": 2,
        }


class Calls:
    """Each method has the signature of Warp's function, to which it leaves what it cannot serve."""

    def __init__(self, warp: Any, options: dict[str, Any]) -> None:
        self._warp, self._options = warp, options
        self._warps = {name: value for name, value in vars(warp).items() if "capture_" in name}
        self._has_conditional_nodes = warp.is_conditional_graph_supported
        self._begin_signature = inspect.signature(warp.capture_begin)
        self._begun: _Begun | None = None
        self._diversion: Diversion | None = None
        self._fallbacks = fallback.Warnings()
        self._repeated: dict[Any, repeats.Site] = {}
        """By their streams, the open captures that were left to Warp for being repeated."""

    def has_loops(self) -> bool:
        """Loops and branches need no conditional nodes here."""
        return bool(self._has_conditional_nodes() or self._warp.is_cuda_available())

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        given = self._begin_signature.bind(*args, **kwargs).arguments
        why = fallback.reason(self._warp, given, self._has_conditional_nodes)
        site = repeats.site()
        if not why and not given.get("external") and site.is_for_warp() and self._leaves_repeats():
            if not site.has_warned:
                self._fallbacks.warn_once(fallback.IS_REPEATED)
                site.has_warned = True
            self._warps["capture_begin"](*args, **kwargs)
            self._repeated[self._warp.get_device().stream] = site
            return
        if why or not _one_capture.acquire(blocking=False):
            self._fallbacks.warn_once(why or fallback.ANOTHER_IS_OPEN)
            self._warps["capture_begin"](*args, **kwargs)
            return
        stream = self._warp.get_device().stream
        try:
            # Warp checks the arguments, and loads its modules if it is asked to.
            self._warps["capture_begin"](*args, **kwargs)
            if given.get("external"):
                self._divert(stream)
                return
            self._warps["capture_end"](stream=stream)
            is_strict = given.get("capture_mode") != self._warp.CaptureMode.RELAXED
            block = self._record(stream, is_strict)
            graph = block.__enter__()
            recorded = stream.device.captures[stream]
            self._begun = _Begun(stream, block, graph, scopes.innermost(), site, recorded)
        except BaseException:
            _one_capture.release()
            raise

    def _leaves_repeats(self) -> bool:
        """Options ask for graphloop's graphs, and Warp's may not loop or allocate."""
        can_allocate = self._warp.get_device().is_mempool_enabled
        return self._options == DEFAULTS and bool(can_allocate and self._has_conditional_nodes())

    def _divert(self, stream: Any) -> None:
        # Its runs follow each other, and so can share their temporaries.
        record = functools.partial(self._record, is_strict=False, pool=object())
        try:
            self._diversion = Diversion(self._warp, stream, record, self._fallbacks)
        except BaseException:
            self._warps["capture_end"](stream=stream)
            raise

    @contextmanager
    def _record(self, stream: Any, is_strict: bool, **options: Any) -> Iterator[Graph]:
        device, on = stream.device, streams.convert(stream)
        own_mode = on._swap_capture_mode(None)
        on._swap_capture_mode(own_mode)
        with ExitStack() as stack:
            with _frameworks.only_those_on(device.ordinal, stream.cuda_stream):
                graph = stack.enter_context(capture(on, **options | self._options))
            # Warp's own graphs read such memory at each launch, and programs count on that.
            _native.allow_pageable_uploads(on)
            fills.record_as_nodes(device, on, stack)
            # A recording lets its thread allocate and free, which Warp's does only if asked.
            if is_strict:
                stack.callback(on._swap_capture_mode, on._swap_capture_mode(own_mode))
            yield graph
            _native.join_forks(on)

    def capture_end(self, device: Any = None, stream: Any = None) -> Any:
        begun, diversion = self._begun, self._diversion
        on = stream or self._current_stream(device)
        if site := self._repeated.pop(on, None):
            graph = self._warps["capture_end"](device, stream)
            repeats.follow(graph, site, graph.module_execs, [])
            return graph
        if diversion and diversion.ends_with(on):
            self._diversion = None
            try:
                diversion.end()
            finally:
                _one_capture.release()
                graph = self._warps["capture_end"](device, stream)
            return graph
        if begun is None or begun.stream != on:
            return self._warps["capture_end"](device, stream)
        if not begun.is_at_top():
            cause = "a capture must end on the thread that began it, and outside its bodies"
            fail(CaptureError, cause)
        self._begun = None
        try:
            begun.block.__exit__(None, None, None)
        except Error as error:
            # Warp's own words, which programs look for.
            error.args = (f"CUDA graph capture failed. {error}",)
            raise
        finally:
            _one_capture.release()
        return self._hand_out(begun)

    def _hand_out(self, begun: _Begun) -> Any:
        graph, warp = graphs.as_warps(begun.graph, begun.stream.device), self._warp
        is_hosted = any(entry.lowering == "host" for entry in begun.graph.explain().entries)
        begun.site.needs_graphloop |= is_hosted or begun.recorded.is_beyond_warp
        kept = begun.scope.kept if begun.scope else []
        kinds = (warp.array, warp.Bvh, warp.HashGrid, warp.Mesh, warp.Volume)
        repeats.follow(graph, begun.site, begun.recorded.module_execs, kept, kinds)
        return graph

    def capture_launch(self, graph: Any, stream: Any = None) -> None:
        repeats.note_launch(graph)
        self._warps["capture_launch"](graph, stream)

    def _current_stream(self, device: Any) -> Any:
        on = self._warp.get_device(device)
        return on.stream if on.is_cuda else None

    def capture_if(
        self,
        condition: Any,
        on_true: Any = None,
        on_false: Any = None,
        stream: Any = None,
        **kwargs: Any,
    ) -> None:
        bodies = [on_true, on_false]
        is_empty = on_true is None and on_false is None
        with nullcontext() if is_empty else self._scope_of(condition, stream) as scope:
            if scope is None:
                theirs = [self._for_warp(body, stream) for body in bodies]
                self._warps["capture_if"](condition, *theirs, stream, **kwargs)
            else:
                then, otherwise = (self._body(body, scope, kwargs) for body in bodies)
                control.capture_if(_First(condition), then, otherwise, scope.stream)

    def capture_while(
        self, condition: Any, while_body: Any, stream: Any = None, **kwargs: Any
    ) -> None:
        with self._scope_of(condition, stream) as scope:
            if scope:
                body = self._body(while_body, scope, kwargs)
                control.capture_while(_First(condition), body, scope.stream)
            else:
                theirs = self._for_warp(while_body, stream)
                self._warps["capture_while"](condition, theirs, stream, **kwargs)

    def capture_debug_dot_print(self, graph: Any, path: str, verbose: bool = True) -> None:
        if ours := graphs.graph_of(graph):
            Path(path).write_text(ours.diagram().dot(), encoding="utf-8")
        else:
            self._warps["capture_debug_dot_print"](graph, path, verbose)

    def _scope_of(self, condition: Any, stream: Any) -> AbstractContextManager[scopes.Scope | None]:
        """Surrounds a control call, and gives its recording if that is one of ours."""
        warp = self._warp
        is_word = isinstance(condition, warp.array) and condition.dtype is warp.int32
        if not is_word or not condition.device.is_cuda:
            return nullcontext()
        stream = stream or condition.device.stream
        if self._diversion and self._diversion.serves(stream):
            return self._diversion.construct()
        scope = scopes.find(streams.convert(stream)) if scopes.is_recording() else None
        return nullcontext(scope if scope and scope.is_recording else None)

    def _body(self, body: Any, scope: scopes.Scope, kwargs: dict[str, Any]) -> Any:
        if ours := graphs.graph_of(body):
            return ours
        if isinstance(body, self._warp.Graph):
            return functools.partial(graphs.append, body, scope.stream)
        return functools.partial(body, **kwargs) if callable(body) and kwargs else body

    def _for_warp(self, body: Any, stream: Any) -> Any:
        """A body for Warp's own call, which cannot look into a graph of ours."""
        if graphs.graph_of(body) is None:
            return body
        return lambda **_: self._warps["capture_launch"](body, stream)
