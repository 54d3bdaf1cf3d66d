"""A `for` over a generator, whose own loop goes to the device with the consumer's body in it."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from ..._user_code import is_library
from ..refusal import here, refuse
from ..tracing import loops, merge
from ..tracing.branches import BREAK, GONE, Outcome, fork, guarded, yielded
from ..tracing.number import DeviceNumber
from ..tracing.trace import Frame, Target, Trace, current
from . import access, convert
from .intercepts import callee
from .rewrite import CONSUME

_UNROLL = "Loop over a `range`, or write the two loops as one."


class Unstarted:
    """A call of a generator function, which can be made any number of times."""

    def __init__(self, function: Any, /, *args: Any, **kwargs: Any) -> None:
        if isinstance(function, types.MethodType):
            function, args = function.__func__, (function.__self__, *args)
        self.function, self.args, self.kwargs = function, args, kwargs


def is_generator(function: Any) -> bool:
    """Whether it is a generator function or method of the user's."""
    function = function.__func__ if type(function) is types.MethodType else function
    if type(function) is not types.FunctionType or not inspect.isgeneratorfunction(function):
        return False
    return not is_library(function.__code__.co_filename)


def unstarted(items: Any) -> Unstarted | None:
    if isinstance(items, Unstarted):
        return items
    start = access.in_class(type(items), "__iter__")
    return Unstarted(start, items) if is_generator(start) else None


def iterate(call: Unstarted, body: Any, otherwise: Callable[[], Outcome] | None) -> Outcome:
    """It is unrolled if that ends soon, or if nothing else works."""
    trace = current()
    trace.frames[-1].held.append((call.function, call.args, call.kwargs))
    try:
        start = trace.checkpoint()
        for attempt in (functools.partial(_pull, is_brief=True), _push):
            try:
                return attempt(trace, call, body, otherwise)
            except Exception as error:
                if isinstance(error, RecursionError) or start.irreversible != trace.irreversible:
                    raise
            trace.roll_back(start)
        return _pull(trace, call, body, otherwise, is_brief=False)
    finally:
        trace.frames[-1].held.pop()


def _pull(trace: Trace, call: Unstarted, body: Any, otherwise: Any, *, is_brief: bool) -> Outcome:
    items = callee(call.function)(*call.args, **call.kwargs)
    try:
        return loops.Each(trace, items, body, otherwise, is_brief=is_brief).run()
    except Exception:
        with contextlib.suppress(Exception):
            items.close()
        raise


def _push(trace: Trace, call: Unstarted, body: Any, otherwise: Any) -> Outcome:
    if (pusher := convert.pusher(call.function)) is None:
        refuse("this generator uses what `yield` gives, or has no source", _UNROLL)
    open_blocks = len(trace.handlers), trace.cleanups

    def consume(item: Any) -> Any:
        if (len(trace.handlers), trace.cleanups) != open_blocks:
            refuse("this generator yields inside a `try` or a `with`", _UNROLL)
        return _one_pass(trace, body, item)

    trace.heap.watch(call.function)
    has_broken = pusher(*call.args, **call.kwargs, **{CONSUME: consume})
    if otherwise and isinstance(has_broken, DeviceNumber):
        return fork(trace, has_broken, (lambda: None, otherwise))
    return otherwise() if otherwise and not has_broken else None


def _one_pass(trace: Trace, body: Any, item: Any) -> Any:
    """Runs the consumer's body in a frame of its own, and gives whether it has met `break`."""
    frame, breaks = Frame({}, [body]), Target()
    continues = Target(breaks.mark)
    frame.targets |= {"break": [breaks], "continue": [continues]}
    trace.frames.append(frame)
    try:
        outcome = guarded(trace, lambda: body(item), breaks, continues)
        if frame.targets["return"][0].edges or (outcome and outcome.kind == "return"):
            refuse("this loop over a generator returns", "Use `break`, and return after the loop.")
        has_broken = outcome is BREAK
        if not frame.count_edges():
            return yielded(GONE if outcome is GONE else has_broken)
        falls = None if outcome is GONE else trace.edge(has_broken)
        edges = [
            e._replace(value=each is breaks) for each in (breaks, continues) for e in each.edges
        ]
        return merge.arrive(trace, Target(breaks.mark, edges), here(), falls)
    finally:
        trace.frames.pop()
