"""The program's other threads during a trace.

A trace changes the program's objects and puts them back. Another thread would see those changes,
and lose its own. So it stands still before its next step in code that may use them.
"""

import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import FrameType
from typing import Any

from ... import _native
from ..._frameworks.private import Private
from ..._user_code import is_library_frame
from . import observe, places

PATIENCE = 1.0
"""The seconds for which a trace may wait for something before the threads go on. It may be them."""
_BUSY = 0.01
"""A trace that has had a processor for so many seconds meanwhile is not waiting."""
_LOOK_EVERY = 0.05
_TOOL = observe.TOOL - 1
_INSTALLED = ("site-packages", "dist-packages")
_backward_pass = Private("torch._C:_current_graph_task_id")


class _Pause:
    def __init__(self, concerns: Callable[[str], bool], progress: Callable[[], object]) -> None:
        self._concerns, self._progress = concerns, progress
        self.thread = threading.get_ident()
        self._clock = time.pthread_getcpuclockid(self.thread)
        self._last, self._looked, self._idle = self._state(), time.monotonic(), 0.0
        self.ended = threading.Event()

    def _state(self) -> tuple[float, object]:
        return time.clock_gettime(self._clock), self._progress()

    def holds(self, frame: FrameType) -> bool:
        """Whether this thread is to wait in this frame. Autograd's threads take part in a trace."""
        if threading.get_ident() == self.thread or not _may_wait(frame) or _backward_pass() >= 0:
            return False
        is_installed = any(folder in frame.f_code.co_filename for folder in _INSTALLED)
        is_unrelated = is_installed and not is_library_frame(frame)
        return not is_unrelated or self._concerns(str(frame.f_globals.get("__name__")))

    def is_stuck(self) -> bool:
        try:
            (had, was), (has, made) = self._last, self._state()
        except OSError:
            # Its thread has ended since.
            return True
        then, self._looked = self._looked, time.monotonic()
        # If more has passed, the whole process may have been stopped.
        self._idle += min(self._looked - then, 2 * _LOOK_EVERY)
        if has - had > _BUSY or made != was:
            self._last, self._idle = (has, made), 0.0
        return self._idle > PATIENCE


_now: _Pause | None = None
_earlier_trace: Any = None


def _resume() -> None:
    global _now
    pause, _now = _now, None
    if pause:
        pause.ended.set()


def _forget() -> None:
    global _now
    _now = None


os.register_at_fork(after_in_child=_forget)


def _may_wait(frame: FrameType) -> bool:
    """Other code of libraries may hold their locks, which the trace needs too."""
    module = frame.f_globals.get("__name__")
    return module == places.__name__ or not is_library_frame(frame) or observe.is_public(module)


def _wait(frame: FrameType | None) -> None:
    while (pause := _now) and (not frame or pause.holds(frame)) and not pause.is_stuck():
        pause.ended.wait(_LOOK_EVERY)


def _others() -> list[FrameType]:
    """The innermost frame of each."""
    ours = {each.ident for each in threading.enumerate() if each.name.startswith("graphloop-")}
    ours.add(threading.get_ident())
    return [frame for thread, frame in sys._current_frames().items() if thread not in ours]


def is_alone() -> bool:
    """Whether the program has no other thread."""
    return not _others()


def _frames_under_way() -> list[FrameType]:
    """A thread goes on in one of these in the middle of a line."""
    stacks = (traceback.walk_stack(frame) for frame in _others())
    return [frame for stack in stacks for frame, _ in stack if _may_wait(frame)]


@contextlib.contextmanager
def held_back(concerns: Callable[[str], bool], progress: Callable[[], object]) -> Iterator[None]:
    """The other threads wait for the end of the block.

    In an installed package they do only if the trace `concerns` the module. What `progress` gives
    changes as the block gets on, even if that is on autograd's threads.
    """
    global _now
    with ExitStack() as until:
        if not is_alone():
            until.callback(_resume)
            _now = _Pause(concerns, progress)
            _watch(until)
        yield


if sys.version_info < (3, 12):

    def _hook(frame: FrameType, *_: Any) -> None:
        if _now is not None:
            _wait(frame)
            return
        sys.settrace(_earlier_trace)
        # A pause that has just begun has lost its hook.
        _wait(None)

    def _watch(until: ExitStack) -> None:
        global _earlier_trace
        _earlier_trace = threading.gettrace()
        until.callback(threading.settrace, _earlier_trace)
        threading.settrace(_hook)
        _native.trace_other_threads(_hook)
        for frame in _frames_under_way():
            until.callback(setattr, frame, "f_trace_opcodes", frame.f_trace_opcodes)
            frame.f_trace_opcodes = True

else:

    def _hook(*_: Any) -> Any:
        if not _may_wait(frame := sys._getframe(1)):
            return sys.monitoring.DISABLE
        return _wait(frame)

    def _watch(until: ExitStack) -> None:
        monitoring, events = sys.monitoring, sys.monitoring.events
        observe.monitor(_TOOL, [events.PY_START, events.PY_RESUME], _hook, until)
        until.callback(monitoring.register_callback, _TOOL, events.INSTRUCTION, None)
        monitoring.register_callback(_TOOL, events.INSTRUCTION, _hook)
        with ExitStack() as briefly:
            # Python forgets these events when code first has two tools, as it will in the trace.
            observe.monitor(observe.TOOL, [events.PY_START], None, briefly)
            for frame in _frames_under_way():
                until.callback(monitoring.set_local_events, _TOOL, frame.f_code, 0)
                monitoring.set_local_events(_TOOL, frame.f_code, events.INSTRUCTION)
