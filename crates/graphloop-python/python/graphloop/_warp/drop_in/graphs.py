"""graphloop's graphs as Warp's, and Warp's as bodies of graphloop's."""

import functools
import sys
import weakref
from contextlib import ExitStack
from typing import Any, NoReturn

from ... import _native, _patches
from ..._capture.begin import keep_alive
from ..._capture.control import insert
from ..._capture.graph import Graph
from ..._errors import UnsupportedError, fail
from ..._frameworks import streams
from ..._native import Stream
from ..adoption import adopt_modules
from . import repeats


class _Executable:
    """Stands where Warp keeps the handle that it passes to its library for a launch."""

    def __init__(self, graph: Graph, device: Any) -> None:
        self.graph, self._device, self._stream = graph, device, graph._stream

    def launch(self, handle: int | None) -> None:
        stream = self._stream
        if stream._handle != (handle or 0):
            own = self._device.stream
            stream = self._stream = streams.convert(
                own if own.cuda_stream == handle else handle or 0
            )
        if stream._is_captured():
            insert(self.graph, stream)
        else:
            self.graph.launch(stream=stream)


def _take_launches(until: ExitStack) -> None:
    core = sys.modules["warp"].get_device().runtime.core
    warps = core.wp_cuda_graph_launch

    def launch(executable: Any, stream: int | None) -> object:
        if type(executable) is not _Executable:
            return warps(executable, stream)
        executable.launch(stream)
        return True

    _patches.replace(core, "wp_cuda_graph_launch", launch, until)


# Below `capture_launch`, and for as long as a graph lives, so that it can be launched through a
# name that was imported earlier, and after `uninstall`.
_launches = _patches.Shared(_take_launches)


@functools.cache
def _stand_in() -> Any:
    class WarpGraph(sys.modules["warp"].Graph):  # type: ignore[misc,name-defined]
        """A Warp graph that graphloop runs."""

        @property
        def graph(self) -> NoReturn:
            fail(
                UnsupportedError,
                "this Warp graph is run by graphloop, and has no CUDA graph to give out",
                "Capture it while graphloop.warp is not installed.",
            )

        @graph.setter
        def graph(self, _: object) -> None:
            pass

        def __del__(self) -> None:
            """Has nothing of Warp's to release."""

    return WarpGraph


def as_warps(graph: Graph, device: Any) -> Any:
    """A `warp.Graph` that launches `graph`."""
    made, alive = _stand_in()(device), ExitStack()
    made.graph_exec = _Executable(graph, device)
    alive.enter_context(_launches.in_force())
    weakref.finalize(made, alive.close).atexit = False
    return made


def graph_of(graph: object) -> Graph | None:
    """The graph behind a `warp.Graph`, for its plan and reports. `None` if it is Warp's own."""
    repeats.note_question(graph)
    executable = getattr(graph, "graph_exec", None)
    return executable.graph if isinstance(executable, _Executable) else None


def append(graph: Any, stream: Stream) -> None:
    """Records the work of a graph that Warp captured by itself."""
    if not graph.graph or graph.device.ordinal != stream._ordinal:
        fail(UnsupportedError, "a Warp graph in a body must be a finished capture of the same GPU")
    keep_alive(graph)
    adopt_modules(graph.module_execs)
    if not _native.append_graph(stream, graph.graph.value):
        fail(
            UnsupportedError,
            "a graph that Warp captured by itself cannot be a body if it allocates, loops or "
            "branches",
            "Capture it after graphloop.warp.install().",
        )
