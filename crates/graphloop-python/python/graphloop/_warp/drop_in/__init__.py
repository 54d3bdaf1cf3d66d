"""Takes the place of Warp's capture calls."""

import importlib
import threading
from contextlib import ExitStack
from typing import Any

from ... import _native, _patches
from ..._capture.begin import capture
from ..._errors import ArgumentError, CaptureError, fail
from ..._frameworks.private import Private, require_supported
from .. import adoption
from .calls import DEFAULTS, Calls, is_capturing
from .graphs import graph_of

__all__ = ["graph_of", "install", "uninstall"]

_context = Private("warp._src.context")
_NAMES: tuple[str, ...] = (
    "capture_begin",
    "capture_end",
    "capture_if",
    "capture_while",
    "capture_launch",
)
_NAMES += ("capture_debug_dot_print",)

_lock = threading.RLock()
_installed = ExitStack()


def install(lowering: str = "auto", **options: Any) -> None:
    """Sends Warp's captures, with their loops and branches, through graphloop.

    The arguments are those of `graphloop.capture`, and hold for every capture that begins from now
    on. But `check` is off, since Warp calls each body once. A capture that graphloop cannot serve
    is Warp's own, as before.
    """
    if "stream" in options:
        fail(ArgumentError, "install takes no stream: each capture has its own")
    # A wrong option shows now, and not in the program's first capture.
    with capture(_native.cpu_stream(), lowering, **options):
        pass
    require_supported("warp")
    warp, context = importlib.import_module("warp"), _context.get()
    with _lock:
        uninstall()
        calls = Calls(warp, {**DEFAULTS, "lowering": lowering, **options})
        for name in _NAMES:
            for module in (warp, context):
                _patches.replace(module, name, getattr(calls, name), _installed)
        _patches.replace(adoption, "compile_missing_ptx", True, _installed)
        _patches.replace(warp, "is_conditional_graph_supported", calls.has_loops, _installed)


def uninstall() -> None:
    """Gives Warp its own calls back. The graphs that were made meanwhile can still be launched."""
    with _lock:
        if is_capturing():
            cause = "one of Warp's captures is going through graphloop just now"
            fail(CaptureError, cause, "End the capture first.")
        _installed.close()
