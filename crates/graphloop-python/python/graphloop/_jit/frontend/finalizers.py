"""What runs when an object that a trace has made goes away: `__del__`, or a generator's `finally`.

A launch makes no such object. So the trace takes its finalizer away, and must show that this would
have done nothing.
"""

import contextlib
import ctypes
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ... import _patches
from ..refusal import Line, here, refuse
from ..state import atoms, classes
from ..tracing.trace import Trace, current

T = TypeVar("T")

CAUSE = "an object that the call makes has `__del__` or the like, which a launch would not run"
REMEDY = "Make it before the call."


def adopt(made: T) -> T:
    """Takes an object that has just been made."""
    trace, kind = current(), type(made)
    if trace.heap.is_old(made):
        return made
    if kind is types.GeneratorType:
        trace.finalizers.append((weakref.ref(made), here()))
    elif classes.has_finalizer(kind):
        # Python finalizes an object once.
        with contextlib.ExitStack() as until:
            _patches.replace(kind, "__del__", lambda _: None, until)
            ctypes.pythonapi.PyObject_CallFinalizer(ctypes.py_object(made))
        trace.finalizers.append((lambda: made, here()))
    return made


def adopting(function: Callable[..., T]) -> Callable[..., T]:
    return lambda *args, **kwargs: adopt(function(*args, **kwargs))


@contextlib.contextmanager
def checked(trace: Trace, callee: Callable[[Any], Any]) -> Iterator[None]:
    """Around all that is traced."""
    try:
        yield
        for find, line in trace.finalizers:
            made = find()
            if not isinstance(made, types.GeneratorType):
                _require_nothing(trace, made is not None and callee(made.__del__), line)
            elif made.gi_frame:
                _require_nothing(trace, made.close, line)
    finally:
        # What they do now is undone with the rest.
        for find, _ in trace.finalizers:
            if isinstance(made := find(), types.GeneratorType):
                with contextlib.suppress(Exception):
                    made.close()


def _require_nothing(trace: Trace, finalize: Any, line: Line) -> None:
    if not finalize:
        return
    before, sizes = trace.heap.changes(), (len(trace.program), len(trace.messages))
    try:
        finalize()
    except Exception:
        refuse(CAUSE, REMEDY, line)
    after = trace.heap.changes()
    is_same = before.keys() == after.keys() and all(
        atoms.same_contents(before[key][1], after[key][1]) for key in before
    )
    if not is_same or sizes != (len(trace.program), len(trace.messages)):
        refuse(CAUSE, REMEDY, line)
