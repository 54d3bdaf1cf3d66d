"""Loops and branches. A capture records their bodies, and a direct run calls them as it goes."""

import functools
import numbers
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, TypeAlias, TypeVar

from .. import _frameworks, _native
from .._errors import ArgumentError, UnsupportedError, fail, type_name
from .._frameworks import streams
from .._native import LoopReport
from . import origins, scopes, traps
from .check import bodies as checked
from .check import calls
from .check.reach import Reach
from .conditions import arrays_of, holds_at_first, unpack
from .graph import Graph
from .recording import embed
from .scopes import Scope

T = TypeVar("T")
Body: TypeAlias = Callable[..., object] | Graph | None


def capture_if(
    condition: Any,
    on_true: Body = None,
    on_false: Body = None,
    stream: Any = None,
    *,
    label: str | None = None,
    **kwargs: Any,
) -> None:
    """Runs `on_true` if the condition holds when control reaches it, and otherwise `on_false`.

    In a capture it records both sides. Outside one the host reads the condition, and runs one.

    Args:
        condition: An array of one bool or integer, or a comparison such as `greater(x, 0.5)`.
        on_true: A body: a function, a finished graph, or `None` for no work.
        on_false: Another body.
        stream: By default that of the open capture, or else the framework's current one.
        label: Names the branch in errors, plans and reports.
        kwargs: Go to the bodies.
    """
    _branch(condition, stream, label, [on_true, on_false], kwargs)


def capture_switch(
    index: Any,
    branches: Iterable[Body],
    default: Body = None,
    stream: Any = None,
    *,
    label: str | None = None,
    **kwargs: Any,
) -> None:
    """Runs `branches[index]`, or `default` if the index is outside that.

    Args:
        index: An array of one integer, which is read when control reaches it.
        branches: A sequence of bodies, as for `capture_if`.
        default: Another body.
        stream: As for `capture_if`.
        label: Names the branch in errors, plans and reports.
        kwargs: Go to the bodies.
    """
    if not isinstance(branches, Iterable) or isinstance(branches, dict | set):
        fail(ArgumentError, f"the branches must be a sequence, not {type_name(branches)}")
    bodies, name = [*branches, default], _label(label)
    _control(
        index,
        [index],
        stream,
        bodies,
        kwargs,
        lambda scope: _native.switch(
            scope.stream, name, index, len(bodies) - 1, _arms(scope, bodies, kwargs)
        ),
    )


def capture_while(
    condition: Any,
    while_body: Body,
    stream: Any = None,
    max_iterations: int | None = None,
    label: str | None = None,
    *,
    expected_iterations: int | None = None,
    pass_counter: Any = None,
    **kwargs: Any,
) -> LoopReport | None:
    """Runs `while_body` while the condition holds. The body must write the condition in place.

    Outside a capture it returns the loop's report.

    Args:
        condition: As for `capture_if`. It is read before each pass.
        while_body: A function, or a finished graph.
        stream: As for `capture_if`.
        max_iterations: The most passes each time that control enters the loop.
        label: Names the loop in errors, plans and reports.
        expected_iterations: A hint, which affects speed alone.
        pass_counter: An array of one int64, which holds 0 in the first pass, 1 in the second...
        kwargs: Go to the body.
    """
    limits = _limits(max_iterations, expected_iterations, pass_counter)
    return _repeat(condition, stream, label, True, limits, while_body, kwargs)


def capture_do_while(
    condition: Any,
    while_body: Body,
    stream: Any = None,
    max_iterations: int | None = None,
    label: str | None = None,
    *,
    expected_iterations: int | None = None,
    pass_counter: Any = None,
    **kwargs: Any,
) -> LoopReport | None:
    """As `capture_while`, but the first pass runs without a test."""
    limits = _limits(max_iterations, expected_iterations, pass_counter)
    return _repeat(condition, stream, label, False, limits, while_body, kwargs)


def capture_insert_if_else(
    condition: Any, stream: Any = None, on_true: Body = None, on_false: Body = None, **kwargs: Any
) -> None:
    """As `capture_if`, with the stream second. Every other keyword goes to the bodies."""
    _branch(condition, stream, None, [on_true, on_false], kwargs)


def capture_insert_while(condition: Any, stream: Any, while_body: Body, **kwargs: Any) -> None:
    """As `capture_while`, with the stream second and no cap. Other keywords go to the body."""
    _repeat(condition, stream, None, True, (None, None, None), while_body, kwargs)


def insert(graph: Graph, stream: Any = None) -> None:
    """Makes a finished `graph`, as it is now, part of the capture. Outside one it is launched.

    `stream` is as for `capture_if`.
    """
    if not isinstance(graph, Graph):
        fail(ArgumentError, f"insert takes a graph, not {type_name(graph)}")
    if stream is None and scopes.innermost() is None:
        stream = graph._streams_for(None)[0]
    _within(None, stream, lambda scope: _insert(scope, graph))


def call(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
    """A kernel of the cpu backend: `function(*args, **kwargs)`.

    In a capture the call is recorded, and each launch makes it. Otherwise it is made at once.
    """
    if not callable(function):
        fail(ArgumentError, f"call takes a function, not {type_name(function)}")
    scope = scopes.innermost()
    if scope and scope.stream.backend != "cpu":
        cause = "a Python function cannot run on a GPU's stream"
        fail(UnsupportedError, cause, "Pass graphloop.cpu_stream() as the stream.")
    if scope and scope.is_recording:
        _native.call(scope.stream, bound := functools.partial(function, *args, **kwargs))
        calls.note(bound)
        return
    if scope:
        scope.stream.synchronize()
    function(*args, **kwargs)


def _label(label: object) -> str:
    if label is not None and not isinstance(label, str):
        fail(ArgumentError, f"a label is a string, not {type_name(label)}")
    return (label or "").encode(errors="replace").decode()


def _limits(cap: Any, expected: Any, counter: Any) -> tuple[int | None, int | None, Any]:
    def count(name: str, value: Any, least: int) -> int | None:
        if value is None:
            return None
        if not isinstance(value, numbers.Integral) or isinstance(value, bool):
            fail(ArgumentError, f"{name} must be an integer or None, not {type_name(value)}")
        if not least <= int(value) < 1 << 64:
            fail(ArgumentError, f"{name} must be from {least} to 2**64 - 1, not {value}")
        return int(value)

    return count("max_iterations", cap, 1), count("expected_iterations", expected, 0), counter


def _branch(
    condition: Any, stream: Any, label: object, bodies: list[Body], kwargs: dict[str, Any]
) -> None:
    test, name = unpack(condition), _label(label)
    _control(
        test[0],
        arrays_of(condition),
        stream,
        bodies,
        kwargs,
        lambda scope: _native.branch(scope.stream, name, test, _arms(scope, bodies, kwargs)),
    )


def _repeat(
    condition: Any,
    stream: Any,
    label: object,
    tests_first: bool,
    limits: tuple[int | None, int | None, Any],
    body: Body,
    kwargs: dict[str, Any],
) -> LoopReport | None:
    if body is None:
        fail(ArgumentError, "a loop needs a body")
    known = origins.of(condition)
    test, name, tested = unpack(condition), _label(label), arrays_of(condition)

    def construct(scope: Scope) -> LoopReport | None:
        def repeat(each_pass: Callable[[int], None]) -> LoopReport | None:
            return _native.repeat(scope.stream, name, (test, known), tests_first, limits, each_pass)

        run = functools.partial(_run, scope, body, kwargs)
        if limits[0] == 1:
            return repeat(_arms(scope, [body], kwargs) if tests_first else lambda _: run())
        may_skip = tests_first and not holds_at_first(condition, limits[2])
        with checked.loop(scope, body, kwargs, run, tested, may_skip) as call:
            return repeat(lambda _: call())

    return _control(test[0], [*tested, limits[2]], stream, [body], kwargs, construct)


def _control(
    array: Any,
    scalars: list[Any],
    stream: Any,
    bodies: list[Body],
    kwargs: dict[str, Any],
    construct: Callable[[Scope], T],
) -> T | None:
    """Makes a control call, for which `construct` calls the library.

    `array` picks its stream, and is among the `scalars` that the construct reads and writes.
    """
    for body in bodies:
        if not (body is None or callable(body) or isinstance(body, Graph)):
            fail(ArgumentError, f"a body is a function or a graph, not {type_name(body)}")

    def make(scope: Scope) -> T:
        if scope.is_recording:
            scope.bodies.append((bodies, kwargs))
            scope.framework = scope.framework or _frameworks.name_of(array)
            scope.scalars += scalars if scope.stream.backend == "cpu" and scope.depth else ()
            scope.end_run()
        with scope.construct():
            return construct(scope)

    return _within(array, stream, make)


def _arms(scope: Scope, bodies: list[Body], kwargs: dict[str, Any]) -> Callable[[int], None]:
    """A function that runs the nth body of a branch."""

    def run(arm: int) -> None:
        checked.call_arm(scope, bodies[arm], kwargs, lambda: _run(scope, bodies[arm], kwargs))

    return run


def _run(scope: Scope, body: Body, kwargs: dict[str, Any]) -> None:
    scope.depth += 1
    try:
        if body is not None:
            with scope.body():
                if isinstance(body, Graph):
                    _insert(scope, body)
                else:
                    _call(scope, body, kwargs)
                scope.end_run()
    except Exception as error:
        if scope.is_recording:
            traps.explain(error)
        raise
    finally:
        scope.depth -= 1


def _call(scope: Scope, body: Callable[..., object], kwargs: dict[str, Any]) -> None:
    if not scope.is_recording:
        body(**kwargs)
        return

    def arrays() -> Iterable[Any] | None:
        reach = Reach({**kwargs, "self": body})
        return None if reach.is_partial else reach.arrays.values()

    with ExitStack() as stack:
        for framework in _frameworks.imported():
            stack.enter_context(framework.around_body(scope, arrays))
        body(**kwargs)


def _insert(scope: Scope, graph: Graph) -> None:
    if scope.is_recording:
        scope.bodies.append(graph._bodies)
        scope.framework = scope.framework or graph._framework
        with scope.inserting(graph._draws):
            _native.insert(scope.stream, graph._finished)
    else:
        run = graph.launch(stream=scope.stream)
        if scope.stream.backend == "cpu":
            # That is where the exceptions of its calls come out.
            run.wait()


def _within(array: Any, stream: Any, work: Callable[[Scope], T]) -> T | None:
    """Does `work` in the open scope of the stream, in another's capture of it, or directly."""
    on = None if stream is None else streams.convert(stream)
    if scope := scopes.find(on):
        return work(scope)
    on = on or streams.of_array(array)
    if scopes.is_recording():
        # The library says what is wrong with a stream that is no part of the capture.
        return work(Scope(on, is_recording=True))
    if on._is_captured():
        embed(on, work)
        return None
    with scopes.direct(on) as scope:
        return work(scope)
