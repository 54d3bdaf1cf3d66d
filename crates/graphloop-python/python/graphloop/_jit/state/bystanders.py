"""Code that Python runs at any moment. It is no part of a trace, which would undo its work."""

import contextlib
import gc
import signal
import threading
import types
from collections.abc import Iterator
from typing import Any

from ..._user_code import is_library


class Interrupted(BaseException):
    """Holds what a signal's handler has raised, which is no reason to fall back to Python."""


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """The garbage collector waits for the end of the block."""
    with contextlib.ExitStack() as until:
        if gc.isenabled():
            until.callback(gc.enable)
            gc.disable()
        yield


@contextlib.contextmanager
def held_back() -> Iterator[None]:
    """The garbage collector and the program's signal handlers wait for the end of the block."""
    pending: dict[int, types.FrameType | None] = {}
    handlers = _handlers() if threading.current_thread() is threading.main_thread() else {}
    try:
        with contextlib.ExitStack() as until:
            until.enter_context(no_collection())
            for number, handler in handlers.items():
                until.callback(signal.signal, number, handler)
                signal.signal(number, pending.__setitem__)
            yield
    finally:
        try:
            for number, frame in pending.items():
                handlers[number](number, frame)
        except Exception as error:
            raise Interrupted(error) from None


def _handlers() -> dict[int, Any]:
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    return {number: handler for number, handler in handlers.items() if _is_users(handler)}


def _is_users(handler: Any) -> bool:
    if code := getattr(handler, "__code__", None):
        return not is_library(code.co_filename)
    return callable(handler) and not isinstance(handler, types.BuiltinFunctionType)
