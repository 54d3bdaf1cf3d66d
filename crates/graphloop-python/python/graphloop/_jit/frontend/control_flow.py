"""What rewritten code calls in place of Python's own control flow."""

import contextlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from ..._user_code import is_library
from .. import refusal
from ..refusal import here, refuse
from ..state import places
from ..tracing import loops, merge
from ..tracing.branches import (
    BREAK,
    CONTINUE,
    GONE,
    Jump,
    Outcome,
    choose,
    for_each_option,
    fork,
    guarded,
    yielded,
)
from ..tracing.choice import DeviceChoice
from ..tracing.number import DeviceNumber, negate
from ..tracing.trace import Frame, current
from . import comparisons, convert, generators, patterns, progress, sequences, source
from .access import (
    Fields,
    Items,
    Updating,
    binary,
    formatted,
    iterated,
    joined,
    loaded,
    truth,
    whole,
)
from .intercepts import callee
from .sequences import comprehend, counting, counting_if_unknown, counting_inside

__all__ = [
    "BREAK",
    "CONTINUE",
    "Fields",
    "Items",
    "Updating",
    "binary",
    "callee",
    "choose",
    "comprehend",
    "counting",
    "counting_if_unknown",
    "counting_inside",
    "formatted",
]
__all__ += ["iterated", "joined", "loaded", "negate", "patterns", "truth", "whole"]

convert.RUNTIME.cell_contents = sys.modules[__name__]

_Block = Callable[[], Outcome]
_Lazy = Callable[[], Any]


def run(body: Any) -> Any:
    """Runs the body of the function that calls this."""
    trace, own = current(), sys._getframe(1).f_code.co_cellvars
    cells = dict(zip(body.__code__.co_freevars, body.__closure__ or (), strict=True))
    held = [cell for name, cell in cells.items() if name not in own]
    cells = {name: cell for name, cell in cells.items() if name in own}
    held += [value for cell in cells.values() for value in places.CELL.read(cell).values()]
    trace.frames.append(Frame(cells, held, body.__code__))
    returns = trace.frames[-1].targets["return"][0]
    try:
        outcome = guarded(trace, body, returns) or Jump("return")
        if not returns.edges:
            return yielded(outcome if outcome is GONE else outcome.value)
        falls = None if outcome is GONE else trace.edge(outcome.value, is_return=True)
        return merge.arrive(trace, returns, returns.edges[0].move.line, falls)
    finally:
        trace.frames.pop()


def evaluate(body: Any) -> Any:
    """Runs the body of a lambda."""
    trace = current()
    trace.frames.append(Frame({}, list(body.__closure__ or ()), body.__code__))
    try:
        return body()
    finally:
        trace.frames.pop()


def leave(value: Any) -> Jump:
    if not is_library(sys._getframe(1).f_code.co_filename):
        current().returned_at = here()
    return Jump("return", value)


def raised(error: Any) -> Any:
    """Marks an exception as one that the code means to raise."""
    error = error() if isinstance(error, type) and issubclass(error, BaseException) else error
    current().raised = error
    return error


def branch(test: Any, then: _Block, otherwise: _Block = lambda: None) -> Any:
    if isinstance(test, DeviceNumber):
        test = current().decide(current(), test)
    if isinstance(test, DeviceNumber):
        return fork(current(), test, (then, otherwise))
    return then() if test else otherwise()


def both(first: Any, second: _Lazy) -> Any:
    return choose(truth(first), second, lambda: first)


def either(first: Any, second: _Lazy) -> Any:
    return choose(truth(first), lambda: first, second)


def chain(is_test: bool, left: Any, name: str, operand: _Lazy, *rest: Any) -> Any:
    """`left < a < b`, with each operand evaluated once at most."""
    right = operand()
    result = comparisons.BY_NAME[name](left, right)
    result = truth(result) if is_test else result
    return both(result, lambda: chain(is_test, right, *rest)) if rest else result


def compare(left: Any, name: str, right: Any) -> Any:
    return comparisons.BY_NAME[name](left, right)


def assign(variable: Any, value: Any) -> Any:
    """`name := value`, where `variable` is a lambda that reads the name."""
    if variable.__closure__:
        variable.__closure__[0].cell_contents = value
    else:
        variable.__globals__[variable.__code__.co_names[0]] = value
    return value


def repeat(test: _Lazy, body: _Block, otherwise: _Block | None = None) -> Outcome:
    return loops.While(current(), test, body, otherwise).run()


def iterate(items: Any, body: Any, otherwise: _Block | None = None) -> Outcome:
    if isinstance(items, DeviceChoice):
        return for_each_option(items, lambda option: iterate(option, body, otherwise))
    if isinstance(items, progress.DeviceBar) or progress.is_bar(type(items)):
        return progress.iterate(items, body, otherwise, iterate)
    if call := generators.unstarted(items):
        return generators.iterate(call, body, otherwise)
    if counted := sequences.counted(items):
        return loops.Range(current(), counted, body, otherwise).run()
    return loops.Each(current(), iterated(items), body, otherwise).run()


@contextlib.contextmanager
def catching(kinds: _Lazy) -> Iterator[None]:
    """Surrounds code whose exceptions of these kinds are handled."""
    trace = current()
    trace.handlers.append(lambda error: isinstance(error, kinds()))
    try:
        yield
    except Exception as error:
        if (explained := trace.explain(error)) is not error:
            refusal.fatal.append(explained)
        raise
    finally:
        trace.handlers.pop()


@contextlib.contextmanager
def finishing() -> Iterator[None]:
    """Surrounds code that runs on every path out, which the trace would run on only one."""
    frame, line = current().frames[-1], here()
    trace, edges = current(), frame.count_edges()
    trace.cleanups += 1
    try:
        yield
    finally:
        trace.cleanups -= 1
    if frame.count_edges() > edges:
        refuse(
            "a tensor decides whether `break`, `continue` or `return` leaves this block early",
            "Set a flag inside the block, and jump after it.",
            line,
        )


def managed(manager: Any) -> Any:
    """PyTorch's context managers only set modes, so they need not be left on each path."""
    is_mode = type(manager).__module__.startswith(("torch.autograd", "torch.amp", "torch.nn"))
    return manager if is_mode or type(manager) is contextlib.nullcontext else _Managed(manager)


class _Managed:
    def __init__(self, manager: Any) -> None:
        self._manager, self._finishing = manager, finishing()

    def __enter__(self) -> Any:
        if not hasattr(type(self._manager), "__exit__"):
            raise TypeError(f"{type(self._manager).__name__} is not a context manager")
        self._finishing.__enter__()
        current().handlers.append(self._suppresses)
        return callee(self._manager.__enter__)()

    def __exit__(self, kind: Any, error: Any, traceback: types.TracebackType | None) -> Any:
        current().handlers.pop()
        is_handled = callee(self._manager.__exit__)(kind, error, traceback)
        self._finishing.__exit__(kind, error, traceback)
        return is_handled

    def _suppresses(self, error: BaseException) -> bool:
        manager = self._manager
        if isinstance(manager, contextlib.suppress):
            return bool(manager.__exit__(type(error), error, None))
        generator = getattr(manager, "gen", None)
        code = generator.gi_code if generator else getattr(manager.__exit__, "__code__", None)
        return code is not None and source.may_suppress(code)
