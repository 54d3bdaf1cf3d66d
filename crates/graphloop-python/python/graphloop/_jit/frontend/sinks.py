"""Effects of code that is not rewritten, such as `__new__` or `json.dump`.

No call in source shows them. So they are caught where they leave Python, in functions that are
replaced for as long as a trace runs.
"""

import builtins
import copy
import io
import logging
import os
import queue
import socket
import subprocess
import sys
import threading
import traceback
import types
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from ... import _patches
from ..._user_code import is_library_frame
from ..refusal import refusal, refuse
from ..state import classes, observe, outside
from ..state.heap import Abandon
from ..state.namespaces import names_of
from ..tracing.trace import current
from . import finalizers, reporting, source, unaware

_FILES = (io.FileIO, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
_SINKS: list[tuple[Any, str]] = [
    *((os, name) for name in outside.SYSTEM_CALLS),
    *((kind, name) for kind in _FILES for name in ("write", "truncate")),
    *((socket.socket, name) for name in ("bind", "connect", "send", "sendall", "sendto")),
    (subprocess.Popen, "__init__"),
    (threading.Thread, "start"),
    (queue.Queue, "put"),
    (logging.Logger, "callHandlers"),
]
_NAMED = {id(vars(os)[name]) for name in outside.SYSTEM_CALLS}
"""What code may have imported by name, and so calls as it is."""
_FOR_THEMSELVES = ("torch", "triton", "warnings", "linecache", "importlib")
_REMEDY = "Move it outside the function."


def intercept(is_tracing: Callable[[], bool], until: ExitStack) -> None:
    """Until the stack is closed."""

    def replace(owner: Any, name: str, counts: Callable[..., bool] = lambda *_, **__: True) -> None:
        real = getattr(owner, name)

        def sink(*args: Any, **kwargs: Any) -> Any:
            if is_tracing() and counts(*args, **kwargs) and _is_for_the_program():
                refuse(f"`{name}` would run only while recording", _REMEDY)
            return real(*args, **kwargs)

        sink.__name__ = name
        vars(sink)[classes.STANDS_FOR] = None if isinstance(owner, type) else real
        _patches.replace(owner, name, sink, until)

    for owner, name in _SINKS:
        replace(owner, name)
    for module in (builtins, io):
        replace(module, "open", _opens_for_the_program)
    for kind in {type(sys.stdout), type(sys.stderr)} - {*_FILES}:
        if hasattr(kind, "write"):
            replace(kind, "write", lambda file, *_, **__: file is sys.stdout or file is sys.stderr)
    _defer_warnings(is_tracing, until)
    rebuild = vars(copy)["_reconstruct"]
    copying = finalizers.adopting(rebuild)
    _patches.replace(
        copy, "_reconstruct", lambda *a, **k: (copying if is_tracing() else rebuild)(*a, **k), until
    )


def check(frame: types.FrameType) -> bool:
    """For the user's code as it begins to run. Says whether it never needs this again."""
    code, space = frame.f_code, frame.f_globals
    if source.RUNTIME in code.co_freevars:
        return True
    for name in names_of(code).globals:
        value = space.get(name)
        if id(value) in _NAMED:
            raise Abandon(refusal(f"`{name}` would run only while recording", _REMEDY))
        if name == "type" and current().heap.numbers.inputs:
            raise Abandon(
                refusal("`type` may be asked of a number that varies", "Use `isinstance`.")
            )
        is_own = isinstance(value, type) and code in _methods(value)
        if isinstance(value, type) and classes.has_finalizer(value) and not is_own:
            raise Abandon(refusal(finalizers.CAUSE, finalizers.REMEDY))
    unaware.check_frame(frame)
    return False


def _methods(kind: type) -> list[Any]:
    return [getattr(getattr(v, "__func__", v), "__code__", None) for v in vars(kind).values()]


def _opens_for_the_program(file: Any, mode: str = "r", *_: Any, **__: Any) -> bool:
    """Libraries read their own files."""
    return not set(mode) <= set("rbt") or outside.is_users_doing()


def _is_for_the_program() -> bool:
    """Whether the user's code has led here, through no library that acts on its own account."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if not is_library_frame(frame):
            return True
        if str(frame.f_globals.get("__name__")).partition(".")[0] in _FOR_THEMSELVES:
            return False
    return False


def _defer_warnings(is_tracing: Callable[[], bool], until: ExitStack) -> None:
    real, real_show = warnings.warn, vars(warnings)["_showwarnmsg"]

    def warn(message: Any, category: Any = None, stacklevel: int = 1, *a: Any, **k: Any) -> None:
        frame = sys._getframe(1)
        is_wanted = not is_library_frame(frame) or observe.is_public(
            frame.f_globals.get("__name__")
        )
        if is_wanted and is_tracing():
            reporting.warn(message, category, stacklevel)
        else:
            real(message, category, max(stacklevel, 1) + 1, *a, **k)

    def show(message: warnings.WarningMessage) -> None:
        """`warn` may have been imported by name."""
        if is_tracing() and not is_library_frame(sys._getframe(1)):
            # Python has noted that it was shown, and forgets that when the filters are set.
            with warnings.catch_warnings():
                pass
            refuse("this warning would be given only while recording", _REMEDY)
        real_show(message)

    _patches.replace(warnings, "_showwarnmsg", show, until)
    vars(warn)[classes.STANDS_FOR] = real
    _patches.replace(warnings, "warn", warn, until)
