"""A body that binds a name to another array is refused where a launch would go wrong."""

import functools
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import graphloop as gl
from graphloop._capture.check import reach

pytestmark = pytest.mark.filterwarnings("error")

YES = np.ones(1, bool)
shared = np.ones(4)


def branch(stream, body, **kwargs):
    with gl.capture(stream):
        gl.capture_if(YES, body, **kwargs)


def loop(stream, body, passes=5, **options):
    k = np.zeros(1, np.int64)
    with gl.capture(stream, **options) as graph:
        gl.capture_while(gl.less(k, passes), body, pass_counter=k)
    return graph


def doubled(x):
    gl.call(np.multiply, x, 2, out=(result := np.empty_like(x)))
    return result


def double_shared():
    global shared
    shared = doubled(shared)


def enclosing():
    x = np.ones(4)

    def body():
        nonlocal x
        x = doubled(x)

    return body


class Solver:
    def __init__(self):
        self.state = np.ones(4)

    def step(self):
        self.state = doubled(self.state)

    __call__ = step


@dataclass(slots=True)
class Slotted:
    state: np.ndarray

    step = Solver.step


class Carry(NamedTuple):
    x: np.ndarray


def functional():
    carry = Carry(np.ones(4))

    def body():
        nonlocal carry
        carry = Carry(doubled(carry.x))

    return body


def swap():
    pair = [np.ones(4), np.ones(4)]
    return lambda: (gl.call(np.multiply, pair[0], 2, out=pair[1]), pair.reverse())


REBINDS = [
    ("`x`", enclosing),
    ("`shared`", lambda: lambda: double_shared()),
    ("`self.state`", Solver),
    ("`self.state`", lambda: Solver().step),
    ("`self.state`", lambda: Slotted(np.ones(4)).step),
    (".state`", lambda: functools.partial(lambda all: all["a"][0].step(), {"a": (Solver(),)})),
    ("`carry[0]`", functional),
    ("`pair[0]`, `pair[1]`", swap),
]


@pytest.mark.parametrize("record", [branch, loop])
@pytest.mark.parametrize(("name", "make"), REBINDS)
def test_a_rebound_name_is_refused_by_name(stream, record, name, make):
    with pytest.raises(gl.CaptureError, match="body rebinds") as raised:
        record(stream, make())
    assert name in str(raised.value) and "copy_" in str(raised.value)
    assert raised.value.location[0] == __file__


def test_a_branch_in_a_loop_is_looked_at_too(stream):
    named = SimpleNamespace(best=np.zeros(4))
    x = np.ones(4)
    with pytest.raises(gl.CaptureError, match=r"`named\.best`.*skips the body"):
        loop(stream, lambda: gl.capture_if(YES, lambda: setattr(named, "best", doubled(x))))
    named.best = None
    graph = loop(stream, lambda: gl.capture_if(YES, lambda: setattr(named, "best", doubled(x))))
    graph.launch().wait()
    assert named.best.tolist() == [2] * 4


def test_both_arms_cannot_bind_one_name(stream):
    x, named = np.ones(4), {}
    with pytest.raises(gl.CaptureError, match=r"`named\['y'\]`"), gl.capture(stream):
        gl.capture_if(YES, *[lambda: named.update(y=doubled(x))] * 2)


def test_a_loop_cannot_rebind_what_it_tests(stream):
    error = np.ones(1)

    def body():
        nonlocal error
        gl.call((error := np.empty(1)).fill, 0)

    with pytest.raises(gl.CaptureError, match=r"`error`.*go on testing"), gl.capture(stream):
        gl.capture_while(gl.greater(error, 0.5), body, max_iterations=9)


def test_a_loop_may_rebind_a_name_that_it_only_writes(stream):
    x, loss = np.ones(1), None

    def body():
        nonlocal loss
        loss = doubled(x)
        gl.call(np.copyto, x, loss)

    gl.warm_up(body, stream)
    graph = loop(stream, body)
    graph.launch().wait()
    assert loss[0] == x[0] == 64


def test_a_loop_that_may_make_no_pass_cannot_hide_the_array_that_a_name_had(stream):
    x, k, named = np.ones(1), np.zeros(1, np.int64), SimpleNamespace(loss=np.full(1, 7.0))

    def body():
        named.loss = doubled(x)
        gl.call(np.copyto, x, named.loss)

    for condition in (gl.less(x, 1), gl.less(k, 0), gl.less(k, 3) & gl.less(x, 1)):
        with pytest.raises(gl.CaptureError, match=r"`named\.loss`.*skips"), gl.capture(stream):
            gl.capture_while(condition, body, pass_counter=k)
    with gl.capture(stream) as graph:
        gl.capture_do_while(gl.less(x, 8), body)
    graph.launch().wait()
    assert named.loss[0] == 8


def test_a_loop_of_one_pass_at_most_is_a_branch(stream):
    with gl.capture(stream):
        gl.capture_do_while(YES, Solver(), max_iterations=1)
    with pytest.raises(gl.CaptureError, match="skips the body"), gl.capture(stream):
        gl.capture_while(YES, Solver(), max_iterations=1)


def test_what_a_replay_repeats_passes(stream):
    x, y, result, passes = np.ones(4), np.ones(4), None, 0
    state = SimpleNamespace(scratch=np.ones(4), history=[])

    def body(own):
        nonlocal x, y, result, passes
        x += 0
        y = y.reshape(2, 2)
        x, y = y, x
        x, y = y, x
        own = own + 1
        result, state.scratch, passes = own, None, passes + 1
        state.history.append(own)

    branch(stream, body, own=np.ones(4))
    gl.capture_if(YES, Solver(), stream=stream)


def test_without_the_check_nothing_is_searched(stream, monkeypatch):
    monkeypatch.setattr(reach.Reach, "__init__", None)
    with gl.capture(stream, check=False):
        gl.capture_while(YES, lambda: gl.capture_if(YES, Solver()), max_iterations=2)


@pytest.mark.parametrize("record", [branch, loop])
def test_the_search_runs_none_of_the_users_code(stream, record):
    class Touchy:
        def __getattribute__(self, name):
            raise AssertionError(name)

        @property
        def array(self):
            raise AssertionError

    class TouchyDict(dict):
        items = get = __iter__ = __getitem__ = __len__ = __reversed__ = None

    things = [Touchy(), TouchyDict(a=np.ones(1))]
    things.append(things)
    record(stream, lambda: gl.call(int, len(things)))


def test_large_data_is_not_gone_through_and_hides_no_state(stream):
    def found(rows):
        return len(reach.Reach({"data": [np.ones(1)] * rows}).arrays)

    assert found(10**6) == found(10**3) == reach.MOST_OF_ONE_CONTAINER
    large = [[0.5] * 5000 for _ in range(1000)]
    assert len(reach.Reach({"data": large}).numbers) <= reach.MOST_VALUES
    solver = Solver()
    with pytest.raises(gl.CaptureError, match=r"`solver\.state`"):
        branch(stream, lambda: (len(large), solver.step()))
