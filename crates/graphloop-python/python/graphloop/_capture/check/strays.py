"""Refuses a `with` block or a launch that sends work to a stream outside the capture."""

import sys
import threading
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from ... import _frameworks, _native, _patches
from ..._errors import CaptureError, fail
from ..._frameworks.base import Framework
from ..._user_code import is_library_frame
from .. import scopes

_REMEDY = (
    "Fork that stream from the capture's, and join it again: `side.wait_stream(current)` before "
    "its work, and `current.wait_stream(side)` after. If the work is meant to run only now, record "
    "with check=False."
)


class _Open(threading.local):
    def __init__(self) -> None:
        self.strays: list[object] = []
        """This thread's blocks whose stream was not being captured when they began."""


_open = _Open()


def _is_checked(scope: scopes.Scope) -> bool:
    is_on_gpu = scope.is_recording and scope.stream.backend != "cpu"
    return is_on_gpu and _native.checks_loops(scope.stream)


def _is_outside(handle: int | None, scope: scopes.Scope) -> bool:
    if handle == scope.stream._handle or not _is_checked(scope):
        return False
    return (
        not handle or not _native.import_stream(handle, scope.stream._ordinal, None)._is_captured()
    )


def _is_astray(framework: Framework) -> bool:
    scope = scopes.innermost()
    if scope is None or not _is_checked(scope):
        return False
    return _is_outside(framework.current_handle(scope.stream._ordinal), scope)


def _check_launch(handle: int | None) -> None:
    if (scope := scopes.innermost()) and _is_outside(handle, scope):
        cause = (
            "a kernel is launched on a stream that is no part of the capture, so it would run at "
            "once, and be missing from the graph"
        )
        fail(CaptureError, cause, _REMEDY)


def _watch(framework: Framework, kind: Any, until: ExitStack) -> None:
    enter, leave = kind.__enter__, kind.__exit__

    def checked_enter(block: Any) -> Any:
        entered = enter(block)
        if not is_library_frame(sys._getframe(1)) and _is_astray(framework):
            _open.strays.append(block)
        return entered

    def checked_exit(block: Any, *raised: Any) -> Any:
        began_astray = bool(_open.strays) and _open.strays[-1] is block
        try:
            # It may have been forked inside the block.
            stays_astray = began_astray and not raised[0] and _is_astray(framework)
        finally:
            del _open.strays[len(_open.strays) - began_astray :]
            result = leave(block, *raised)
        if stays_astray:
            cause = (
                f"this block made a stream current in {framework.name} that is no part of the "
                "capture, so its work ran at once, and is missing from the graph"
            )
            fail(CaptureError, cause, _REMEDY)
        return result

    _patches.replace(kind, "__enter__", checked_enter, until)
    _patches.replace(kind, "__exit__", checked_exit, until)


def _watch_all(until: ExitStack) -> None:
    for framework in _frameworks.active():
        framework.watch_launches(_check_launch, until)
        for kind in framework.stream_blocks():
            _watch(framework, kind, until)


_watches = _patches.Shared(_watch_all)


def refused(scope: scopes.Scope) -> AbstractContextManager[None]:
    """Surrounds the user's code in a capture that has begun."""
    return _watches.in_force() if _is_checked(scope) else nullcontext()
