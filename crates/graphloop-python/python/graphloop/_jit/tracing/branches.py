"""Tracing both arms of a test that only the device can decide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..._errors import CaptureError
from .. import refusal
from ..refusal import here, line_of, refuse
from ..state import atoms
from . import choice, merge, messages, traced
from .choice import DeviceChoice
from .number import DeviceNumber
from .trace import NeverReturns, Target, Trace, Unforeseen, current


@dataclass(frozen=True, eq=False)
class Jump:
    """How control leaves a block, other than by its end."""

    kind: str
    value: Any = None


MOST_OPEN = 128
"""Branches and loops, one in another, however deep Python's own stack may get."""
MOST_RECURSIVE = 512
"""Branches in a function's calls of itself, whose number may double with each level."""
MOST_SPLITS = 10_000
"""The most options for which one trace follows operations apart."""
BREAK, CONTINUE, END = Jump("break"), Jump("continue"), Jump("end")
GONE = Jump("gone")
"""Every path through the block has already jumped."""
Outcome: TypeAlias = Jump | None


def depart(trace: Trace, jump: Jump) -> Jump:
    """Ends this path with a jump on the device."""
    if jump is not GONE:
        trace.jump(trace.frames[-1].targets[jump.kind][-1], jump.value)
    return GONE


def guarded(trace: Trace, work: Callable[[], Any], *passed: Target) -> Any:
    """Runs code that a launch may not reach, so that its exceptions are not the caller's yet.

    With targets, that is so only once something has jumped to one of them.
    """
    try:
        return work()
    except Exception as error:
        if passed and not any(target.edges for target in passed):
            raise
        if isinstance(error, NeverReturns) and not refusal.fatal:
            return GONE
        if error is not trace.raised or refusal.fatal:
            refusal.fatal.append(trace.explain(error))
            raise
        messages.fail(trace, error, line_of(error))
        return GONE


def fork(trace: Trace, test: DeviceNumber, arms: Sequence[Callable[[], Any]]) -> Any:
    """What the arms yield, merged, or `GONE` if neither reaches its end."""
    branch = traced.If(trace.tracer.value_of(test.tensor), here())
    is_recursive = _note_recursion(trace, branch)
    if trace.depth >= MOST_OPEN or len(trace.recursive) > MOST_RECURSIVE:
        raise RecursionError
    # If an arm deep in a recursion were left to Python, each arm beside it would be traced too.
    may_leave = trace.leaves_arms and not is_recursive
    trace.emit(branch)
    start, edges, left = trace.heap.save(trace.roots()), [], list[Exception]()
    for arm, block in zip(arms, (branch.then, branch.otherwise), strict=True):
        if block is branch.otherwise:
            trace.heap.restore(start)
        with trace.inside(block):
            if test.reveals:
                revealed, holds = test.reveals
                choice.narrow(trace, revealed, [h == (block is branch.then) for h in holds])
            outcome = _or_left(trace, arm, left) if may_leave else guarded(trace, arm)
            if isinstance(outcome, Jump):
                depart(trace, outcome)
            else:
                edges.append(trace.edge(outcome))
    return merge.join(trace, edges, branch.line) if edges else GONE


def _note_recursion(trace: Trace, branch: traced.If) -> bool:
    for own in trace.frames[-1:]:
        own.has_forked = True
        if own.code and any(f.has_forked and f.code is own.code for f in trace.frames[:-1]):
            trace.recursive.append(branch)
    return any(each is branch for each in trace.recursive[-1:])


def _or_left(trace: Trace, arm: Callable[[], Any], left: list[Exception]) -> Any:
    """An arm that cannot be traced leaves the call to Python, unless the other has done so."""
    before = trace.checkpoint()
    try:
        return guarded(trace, arm)
    except Exception:
        error = refusal.fatal[0]
        if left or not isinstance(error, CaptureError) or before.irreversible != trace.irreversible:
            raise
    trace.roll_back(before)
    left.append(unforeseen := Unforeseen(*error.args))
    vars(unforeseen).update(vars(error))
    trace.fail(unforeseen, here())
    return GONE


def yielded(value: Any) -> Any:
    if value is GONE:
        raise NeverReturns
    return value


def choose(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if test else otherwise()`."""
    if not isinstance(test, DeviceNumber):
        return then() if test else otherwise()
    trace = current()
    # The cells of a comprehension are in no frame.
    held = trace.frames[-1].held
    held.append((then, otherwise))
    try:
        return yielded(fork(trace, test, (then, otherwise)))
    finally:
        held.pop()


def for_each_option(value: DeviceChoice, work: Callable[[Any], Any]) -> Any:
    """What `work` gives for the option that the device has taken."""
    trace = current()
    trace.split += [is_taken.tensor for is_taken, _ in value.options]

    if len(trace.split) > MOST_SPLITS:
        refuse("too much is done with values whose type a tensor decides", "Give each one type.")

    def attempt(option: Any) -> Any:
        if option is choice.UNSET:
            refuse("a tensor decides whether this has a value", "Give it one beforehand.")
        try:
            return work(option)
        except (TypeError, AttributeError, LookupError) as error:
            # `None + 1` is an error only in a call that gets there.
            is_plain = atoms.atom(option) is not None or type(option) in (list, tuple, dict)
            if is_plain and trace.explain(error) is error:
                trace.raised = error
            raise

    def from_on(at: int) -> Any:
        is_taken, option = value.options[at]
        if at == len(value.options) - 1:
            return attempt(option)
        return choose(is_taken, lambda: attempt(option), lambda: from_on(at + 1))

    return from_on(0)


def split_call(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Makes a call for each option of the choices among its arguments."""
    found = next((v for v in (*args, *kwargs.values()) if isinstance(v, DeviceChoice)), None)
    if found is None:
        return function(*args, **kwargs)
    return for_each_option(
        found,
        lambda option: split_call(
            function,
            [option if each is found else each for each in args],
            {name: option if each is found else each for name, each in kwargs.items()},
        ),
    )
