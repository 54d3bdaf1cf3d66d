"""A function that cannot be one graph runs as Python, and its loops still go to the device."""

import concurrent.futures
import contextlib
import functools
import io
import numbers
import random
import subprocess
import sys
import threading
import time
import types
import warnings

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import DEVICES, assert_same, define, generator_state, on_gpu  # noqa: E402
from torch import nn  # noqa: E402


@pytest.fixture(params=DEVICES)
def x(request):
    return torch.linspace(1, 9, 4, device=request.param)


def on_host():
    """Nothing that calls this can be traced."""
    return random.Random(0).random()


def shrink(x):
    while x.abs().sum() > 1:
        x = x / 2
    return x


def outcome(function, *args):
    """All that a caller can see of a call."""
    args = [each.clone() if isinstance(each, torch.Tensor) else each for each in args]
    torch.manual_seed(0)
    with (
        warnings.catch_warnings(record=True) as said,
        contextlib.redirect_stdout(io.StringIO()) as shown,
    ):
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", gl.CaptureWarning)
        try:
            result = function(*args)
        except (ArithmeticError, LookupError, NameError, ValueError) as error:
            result = repr(error)
    said = [(str(each.message), each.lineno) for each in said if each.category is UserWarning]
    kinds = [type(each) for each in result] if isinstance(result, tuple) else type(result)
    return result, kinds, args, said, shown.getvalue(), generator_state()


HEAD = """\
import random, warnings, torch
total = 0

class Base:
    def rate(self):
        return 0.5

class Solver(Base):
    def solve(self):
        self.steps = 0
        while self.x.sum() > 1:
            self.x = self.x * super().rate()
            self.steps += 1

def main(x):
    random.Random(0).random()
"""
# Each has loops that all go to the device.
CASES = {
    "while": "k = 0\nwhile x.sum() > 1:\n    x, k = x / 2, k + 1\nreturn x, k, [0] * k",
    "no pass keeps the object": "y = x\nwhile y.sum() > 1:\n    y = y / 2\ny += 1\nreturn x",
    "else": "for k in range(6):\n    x /= 2\n    if x.sum() < 1: break\nelse: x = -x\nreturn x, k",
    "an arm that ends it": (
        "while True:\n    x = x / 2\n    if x.sum() < 1:\n        print(x.tolist())\n"
        "        warnings.warn(f'{x[x > 0.1]}')\n        break\nreturn x"
    ),
    "returns": (
        "for k in range(50):\n    x = x / 2\n    if x[0] < 0.01: return 'early', k\n"
        "    if x.sum() < 1: return x[x > 0.1],\nreturn None"
    ),
    "a return from an inner loop": (
        "while x.sum() > 0.1:\n    while x[0] > 0.3:\n        x = x / 2\n"
        "        if x[3] < 3: return x.tolist(),\n    x = x / 3\nreturn x,"
    ),
    "a return under with": (
        "while x.sum() > 1:\n    with torch.no_grad():\n        x = x / 2\n"
        "        if x[3] < 3: return x * 5\nreturn x"
    ),
    "an else that goes on with an outer loop": (
        "for name in ['a', 'b']:\n    name.join([str(random.Random(0).random())])\n"
        "    while x.sum() > 1:\n        x = x / 2\n        if x[0] < 0.05: break\n"
        "    else:\n        x = x * 50\n        continue\n    x = x + 3\nreturn x"
    ),
    "a name that may be unset": "while x.sum() > 1:\n    last, x = x, x / 2\nreturn last",
    "a name that is never set": (
        "while x.sum() > 1:\n    x = x / 2\n    if total: note = x\nreturn note if total else x"
    ),
    "a deleted name": "y = x\nwhile x.sum() > 1:\n    x = y = x / 2\n    del y\nreturn y",
    "a test that sets a name": "while (size := x.sum()) > 1:\n    x = x / 2\nreturn size",
    "a closure": (
        "calls = 0\ndef step():\n    nonlocal calls\n    calls += 1\n    return x / 2\n"
        "while x.sum() > 1:\n    x = step()\nreturn step(), calls"
    ),
    "a global": (
        "global total\ntotal = 0\nwhile x.sum() > 1:\n    x = x / 2\n    total += 1\n"
        "return x, total"
    ),
    "comprehensions": (
        "parts = [x, x * 2]\nwhile sum(part.sum() for part in parts) > 1:\n"
        "    parts = [part / 2 for part in parts]\nreturn parts"
    ),
    "a generator": (
        "def halves(y):\n    while True:\n        y = y / 2\n        yield y\n"
        "for y in halves(x):\n    if y.sum() < 1: break\nreturn y"
    ),
    "a method": ("solver = Solver()\nsolver.x = x\nsolver.solve()\nreturn solver.x, solver.steps"),
    "in place, with draws": (
        "noise = torch.rand_like(x)\nwhile x.sum() > 1:\n    x *= torch.rand_like(x)\n"
        "return noise, torch.rand_like(x)"
    ),
    "messages": "print('a')\nwhile x.sum() > 1:\n    x = x / 2\n    print(x[0].item())\nprint('b')",
}
# In these, a launch that raises is made again by Python.
RAISING = {
    "caught": (
        "k = 0\ntry:\n    while x.sum() > 1:\n        x *= torch.rand_like(x)\n        k += 1\n"
        "        print(k)\n        if k > 2: raise KeyError(k)\n"
        "except KeyError:\n    x = -x\nreturn x, k"
    ),
    "not caught": "while x.sum() > 1:\n    x /= 2\n    if x[3] > 20: raise ValueError(f'{x}')",
}


# In these, a copy of a tensor would not do.
ALIASING = {
    "swapped": (
        "y = x * 0\nfor _ in range(2):\n    random.Random(0).random()\n    while x.sum() > 1:\n"
        "        y.copy_(x / 2)\n        x, y = y, x\n    x.mul_(9)\nreturn x"
    ),
    "two names": (
        "best = y = x * 1\nwhile y.sum() > 1:\n    y = y / 2\n    if y[3] > 0.4: best = y\n"
        "y += 1\nreturn best"
    ),
    "kept": (
        "best = y = x\nwhile y.sum() > 1:\n    y = y / 2\n    if y[0] > 5: best = y\n"
        "best += 1\nreturn best"
    ),
}


@pytest.mark.parametrize("case", ALIASING)
def test_a_tensor_that_is_written_after_a_loop_is_the_one_that_python_has(case, x):
    function = define(HEAD + "".join(f"    {line}\n" for line in ALIASING[case].split("\n")))
    jitted = gl.jit(function, compile=False)
    for scale in (1, 2, 30, 0.01):
        assert_same(outcome(jitted, x * scale), outcome(function, x * scale))
        assert jitted.report.loops


@pytest.mark.parametrize("case", CASES | RAISING)
def test_it_means_what_it_means_undecorated(case, x):
    body = (CASES | RAISING)[case]
    function = define(HEAD + "".join(f"    {line}\n" for line in body.split("\n")))
    jitted, passes = gl.jit(function, compile=False), 0
    for scale in (1, 0.01, 30, 0.11, 0.0003, 1):
        assert_same(outcome(jitted, x * scale), outcome(function, x * scale))
        passes += sum(loop.iterations for loop in jitted.report.loops)
        assert jitted.report.loops or case in RAISING
    assert passes and jitted.recordings <= 2
    assert len(jitted.explain().in_python) == 1 + ("outer loop" in case)


class Shrinking(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        on_host()
        return shrink(x)


class Classy(torch.autograd.Function):
    @classmethod
    def forward(cls, context, x):
        return shrink(x)


def test_an_autograd_function_may_have_a_class_method(x):
    jitted = gl.jit(lambda x: Classy.apply(x), compile=False, strict=True)
    assert_same(jitted(x), shrink(x))


class Layer(nn.Module):
    def forward(self, x):
        return shrink(x)


def listing(x, rate=1):
    assert [*locals()] == ["x", "rate"]
    return shrink(x)


class Solved:
    def __init__(self, x):
        self.x = shrink(x)


class Derived(Solved):
    def __init__(self, x):
        return super().__init__(x)


class Inverse:
    def __matmul__(self, x):
        return shrink(x) if isinstance(x, torch.Tensor) else NotImplemented


def stages(x):
    for _ in range(1):
        while x.abs().sum() > 1:
            x = x / 2
        yield x


ROUTES = {
    "a constructor": lambda x: Derived(x).x,
    "a product": lambda x: Inverse() @ x,
    "a generator": lambda x: next(stages(x)),
    "a function that lists its variables": listing,
    "a call": shrink,
    "a partial": functools.partial(shrink),
    "a decorator": torch.no_grad()(shrink),
    "what is kept from the compiler": torch.compiler.disable(shrink),
    "a module": nn.Sequential(nn.ReLU(), Layer()),
    "an autograd function": Shrinking.apply,
    "one with a class method": Classy.apply,
    "another decorated function": gl.jit(shrink, compile=False),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_loop_is_found_through(route, x):
    forward, function = vars(Shrinking)["forward"], ROUTES[route]
    jitted = gl.jit(lambda x: on_host() + function(x), compile=False)
    for scale in range(1, 7):
        assert_same(jitted(x * scale), on_host() + shrink(x * scale))
        assert [loop.iterations > 3 for loop in jitted.report.loops] == [True]
    assert vars(Shrinking)["forward"] is forward


class Implicit(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * on_host()

    @staticmethod
    def backward(context, slope):
        return shrink(slope)


def hooked(x):
    y = x * on_host()
    y.register_hook(lambda slope: shrink(slope))
    return y


@pytest.mark.parametrize("function", [lambda x: Implicit.apply(x), hooked])
def test_a_loop_that_autograd_reaches_later_is_a_region(function, x):
    jitted = gl.jit(function, compile=False)
    for scale in range(1, 20):
        leaf = x.clone().requires_grad_()
        got, want = (torch.autograd.grad(f(leaf), leaf, x * scale) for f in (jitted, function))
        assert_same(got, want)
        assert [loop.iterations > 3 for loop in jitted.report.loops] == [True]


def test_a_product_that_is_not_implemented_fails_as_in_python(x):
    with pytest.raises(TypeError, match="for @: 'Inverse' and 'int'"):
        gl.jit(lambda: on_host() + Inverse() @ 2)()


def test_a_function_that_has_long_run_as_python_may_still_reach_the_device(x):
    def function(x, is_traced):
        return x + 1 if is_traced else x * on_host()

    jitted = gl.jit(function, compile=False)
    for is_traced in [False] * 30 + [True] * 31:
        assert_same(jitted(x, is_traced), function(x, is_traced))
    assert isinstance(jitted.explain(), gl.Plan)


def rounds(x, log):
    while x.sum() < 200:
        log.append(random.random())
        x = x + shrink(x) * 100
    return x


def test_a_loop_that_stays_on_the_host_warns_once_and_is_explained(x):
    jitted, first = gl.jit(rounds, compile=False), rounds.__code__.co_firstlineno
    random.seed(0)
    want = rounds(x, drawn := [])
    with pytest.warns(gl.CaptureWarning, match="stays on the host.*random number") as said:
        for _ in range(5):
            random.seed(0)
            assert_same(jitted(x, log := []), want)
            assert log == drawn
    assert [each.lineno for each in said] == [first + 1]
    (inner,), (_, loop) = jitted.report.loops, jitted.explain().in_python
    assert (inner.entries, jitted.recordings) == (len(drawn), 1)
    assert (loop.line.number, loop.at.number) == (first + 1, first + 2)
    assert loop.remedy in str(jitted.explain()) and inner.label in str(jitted.explain())
    assert "while" in jitted.ir()
    with pytest.raises(gl.CaptureError, match="random number"):
        gl.jit(rounds, strict=True)(x, log := [])
    assert log == []


def test_a_loop_that_yields_under_a_tensors_control_is_explained(x):
    def halves(x):
        while x.sum() > 1:
            if x[0] < 0.01:
                yield x
                return
            yield (x := x / 2) * on_host()

    jitted = gl.jit(lambda x: [*halves(x)], compile=False)
    with pytest.warns(gl.CaptureWarning, match="stays on the host.*yields"):
        assert_same(jitted(x), [*halves(x)])
    assert [each.kind for each in jitted.explain().in_python] == ["function", "loop"]


def test_a_loop_over_items_that_a_tensor_ends_is_explained(x):
    def function(batches):
        for batch in batches:
            if (batch * on_host()).sum() < 1:
                return batch

    jitted = gl.jit(function, compile=False)
    with pytest.warns(gl.CaptureWarning, match="stays on the host"):
        assert_same(jitted([x, x / 99]), x / 99)
    assert [each.kind for each in jitted.explain().in_python] == ["function", "loop"]


@pytest.mark.filterwarnings("error")
def test_a_loop_that_python_controls_does_not_warn(x):
    def function(x):
        step = 0
        while step < 3:
            x, step = x * on_host() + x[0].item(), step + 1
        return x

    assert_same(gl.jit(function, compile=False)(x), function(x))


def test_the_report_adds_up_any_number_of_launches(x):
    def function(x):
        return [on_host() * shrink(x) for _ in range(150)]

    jitted = gl.jit(function, compile=False)
    jitted(x)
    assert [(loop.entries, loop.iterations) for loop in jitted.report.loops] == [(150, 150 * 5)]
    assert jitted.report.converged


@pytest.mark.filterwarnings("error")
def test_a_loop_that_is_entered_often_and_ends_at_once_is_left_to_python(x):
    def function(x):
        return [on_host() * shrink(x) for _ in range(20)]

    jitted, launched = gl.jit(function, compile=False), []
    for scale in (0.06, 0.06, 9, 9, 9):
        assert_same(jitted(x * scale), function(x * scale))
        launched.append(bool(jitted.report.loops))
    assert launched == [True, False, False, True, True]


def test_the_report_of_a_function_that_calls_itself_has_every_launch(x):
    @gl.jit(compile=False)
    def function(x, depth):
        x = shrink(x) * on_host() * 9
        return function(x, depth - 1) if depth else x

    function(x, 3)
    assert [loop.entries for loop in function.report.loops] == [4]


def test_a_function_that_is_wholly_python_is_soon_called_as_it_is(x):
    def function(x):
        return x * on_host(), sys._getframe().f_code

    jitted = gl.jit(function, compile=False)
    assert [jitted(x[:size])[1] is function.__code__ for size in (4, 3, 2)] == [False, True, True]
    assert (jitted.recordings, jitted.report.loops) == (0, [])


def test_what_cannot_be_watched_is_read_again_and_nothing_is_lost(x):
    import sqlite3

    batches, text = iter(range(10)), io.StringIO("1\n2\n3\n")
    with contextlib.closing(sqlite3.connect(":memory:")) as base:
        base.execute("create table rates as select 0 rate")
        readers = [
            lambda: next(batches) + 1,
            lambda: int(text.readline()),
            lambda: base.execute("update rates set rate = rate + 1 returning rate").fetchone()[0],
        ]
        for read in readers:
            jitted = gl.jit(lambda x, read: shrink(x) * read(), compile=False)
            for count in (1, 2, 3):
                assert_same(jitted(x, read), shrink(x) * count)
                assert jitted.report.loops


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
@pytest.mark.parametrize("use", [None, "result", "test", "text", "attribute"])
def test_a_clock_keeps_a_loop_in_python_only_if_its_reading_is_used(use, x, capsys):
    def function(x, log):
        while x.sum() > 1:
            start = time.time()
            x, seconds = x / 2, round(time.time() - start, 3) * 0
            if use == "test" and seconds > 5:
                break
            if use == "text":
                print(f"{seconds}")
            if use == "attribute":
                log.seconds = seconds
        return (x, seconds) if use == "result" else (x, 0.0)

    jitted, log = gl.jit(function, compile=False), types.SimpleNamespace(seconds=0.0)
    assert_same((*jitted(x, log), log.seconds), (shrink(x), 0.0, 0.0))
    assert capsys.readouterr().out == "0.0\n" * 5 * (use == "text")
    assert bool(jitted.report.loops) == (use is None)


@pytest.mark.parametrize("before", ["a draw", "a write", "a test"])
def test_a_cache_is_filled_just_when_python_would_fill_it(before, x):
    def calls(decorate):
        state = x.clone()
        entry = functools.cache(lambda: state + torch.rand_like(x))

        @decorate
        def function(x):
            if before == "a test":
                return entry() + 1 if x[0] > 2 else x + 1
            return (state.add_(1) if before == "a write" else torch.rand_like(x)) + entry() * 2

        torch.manual_seed(0)
        results = []
        for scale in (1, 3, 3, 0, 3, 3):
            results.append(function(x * scale))
            state.add_(1)
            if not scale:
                entry.cache_clear()
        return results, function

    (want, _), (got, jitted) = calls(lambda function: function), calls(gl.jit(compile=False))
    assert_same(got, want)
    assert isinstance(jitted.explain(), gl.Plan)


def test_a_trace_that_ends_early_leaves_locks_and_settings_as_they_were(x):
    lock = threading.Lock()

    def function(x):
        assert lock.acquire(timeout=5)
        before = torch.get_default_dtype(), torch.backends.cudnn.benchmark
        torch.set_default_dtype(torch.float64)
        torch.backends.cudnn.benchmark = not before[1]
        on_host()
        torch.set_default_dtype(before[0])
        torch.backends.cudnn.benchmark = before[1]
        lock.release()
        return shrink(x), before

    want = function(x)
    assert_same(gl.jit(function, compile=False)(x), want)


def test_a_cache_that_is_keyed_on_a_version_is_renewed(x):
    def function(layer, x):
        if getattr(layer, "key", None) != layer.weight._version:
            layer.key, layer.doubled = layer.weight._version, layer.weight.detach() * 2
        return shrink(x) @ layer.doubled

    layer, jitted = nn.Linear(4, 4).to(x.device), gl.jit(function, compile=False)
    for _ in range(3):
        layer.load_state_dict({name: -t for name, t in layer.state_dict().items()})
        for _ in range(2):
            assert_same(jitted(layer, x), shrink(x) @ (layer.weight.detach() * 2))


def test_a_first_call_that_cannot_be_traced_does_not_cost_the_later_ones(x):
    cache = {}

    def function(x):
        if not cache:
            cache["rate"] = on_host()
        return shrink(x) * cache["rate"]

    jitted = gl.jit(function, compile=False)
    for _ in range(2):
        assert_same(jitted(x), shrink(x) * on_host())
    assert isinstance(jitted.explain(), gl.Plan)


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
def test_a_gradient_through_a_loop_is_pythons(x):
    gradients = []
    for function in (shrink, gl.jit(shrink, compile=False)):
        function(leaf := x.clone().requires_grad_()).square().sum().backward()
        gradients.append(leaf.grad)
    assert_same(*gradients)


def test_a_function_that_would_record_in_each_call_is_left_to_python(x):
    history = []

    def function(x):
        history.append(None)
        return shrink(x) * len(history)

    jitted = gl.jit(function, compile=False)
    with pytest.warns(gl.CaptureWarning, match="recorded (8|16) times"):
        for count in range(1, 30):
            assert_same(jitted(x), shrink(x) * count)
            assert jitted.report.loops
    assert jitted.recordings == 16 + 1


def test_a_launch_that_meets_what_only_python_can_do_is_undone(x):
    def function(x):
        k = 1
        while state.sum() > 1:
            state.mul_(torch.rand_like(x) / 10 + 0.5)
            k *= 1000
        counts[0] = k

    state, counts, jitted = x.clone(), [0], gl.jit(function, compile=False)
    for scale in (1, 1000, 1):
        outcomes = []
        for each in (function, jitted):
            state.copy_(x * scale), counts.__setitem__(0, 0)
            outcomes.append((outcome(each, x), state.clone(), counts[0]))
        assert_same(*outcomes)


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
def test_a_rare_arm_that_cannot_be_traced_costs_only_the_calls_that_take_it(x):
    def function(x):
        while x.sum() > 1:
            x *= torch.rand_like(x)
            print(x[0].item())
            if x[3] > 50:
                x = x * on_host() / 100
        return x

    jitted = gl.jit(function, compile=False)
    scales = [1, 1e6, 1, 1e6, 1e6, 1, 1e6, 1e6, 1e6, 1]
    for at, scale in enumerate(scales, 1):
        assert_same(outcome(jitted, x * scale), outcome(function, x * scale))
        is_on_device = scale == 1 and at < len(scales)
        assert bool(jitted.report.loops) == is_on_device
        assert len(jitted.explain().in_python) == 2 - is_on_device
    assert jitted.recordings == 1


def test_a_branch_whose_arms_cannot_be_merged_is_assumed_until_it_has_gone_both_ways(x):
    def function(x):
        is_reversed, layer = bool(x[0] > x[1]), nn.Identity()
        x *= torch.rand_like(x) / 9 + 1
        if is_reversed:
            layer = nn.Sequential(layer, nn.Softplus())
        return shrink(nn.Sequential(layer)(x)), [0] * is_reversed

    jitted, kinds = gl.jit(function, compile=False), []
    for given in (x, x * 2, x.flip(0), x.flip(0) * 2, x, x.flip(0)):
        assert_same(outcome(jitted, given), outcome(function, given))
        assert jitted.report.loops
        kinds.append(isinstance(jitted.explain(), gl.Plan))
    assert kinds == [True] * 4 + [False] * 2


def test_a_buffer_that_is_outgrown_is_made_larger(x, capsys, monkeypatch):
    def function(x):
        while x[0] > 0:
            x -= 1
            print(x[0].item())

    monkeypatch.setattr("graphloop._jit.execution.recording_cache.ROOM", 4)
    gl.jit(function, compile=False, strict=True)(x := x * 100)
    assert capsys.readouterr().out.split() == [f"{k}.0" for k in range(99, -1, -1)]
    assert x[0] == 0


def test_numbers_that_vary_become_inputs(x):
    def function(x, tolerance, size, *, most):
        for _ in range(most):
            if x.sum() < tolerance:
                break
            x = x / 2
        return x + torch.ones(size, device=x.device).sum(), tolerance * 2

    jitted = gl.jit(function, compile=False, strict=True)
    for k in range(1, 21):
        got, want = (each(x, 0.7**k, 3, most=30 - k) for each in (jitted, function))
        assert_same(got, want)
        assert type(got[1]) is float
    assert jitted.recordings == 2
    for size in (4, 5, 4):
        assert_same(jitted(x, 1 / size, size, most=size), function(x, 1 / size, size, most=size))
    assert_same(jitted(x, 1, 2, most=9), function(x, 1, 2, most=9))


LIMIT = 1.0


@pytest.mark.parametrize("in_region", [False, True])
def test_numbers_that_vary_in_objects_become_inputs(x, in_region, monkeypatch):
    class Solver:
        tolerance, calls, size = 1.0, 0, 2

        def solve(self, x):
            _ = in_region and on_host()
            self.calls += 1
            while x.sum() > self.tolerance * LIMIT * scale:
                x = x * self.options["rates"][0] + torch.zeros(self.size, device=x.device).sum()
            return x * self.calls

    def solved(solve, k):
        solver = Solver()
        solver.tolerance, solver.calls, solver.options = 0.7**k, k, {"rates": [0.5 + k / 99]}
        solver.size = 2 + (k > 9)
        return solve(solver, x), vars(solver), [*map(type, vars(solver).values())], LIMIT, scale

    jitted = gl.jit(Solver.solve, compile=False, strict=not in_region)
    for k in range(1, 13):
        scale = 1 / k
        monkeypatch.setitem(globals(), "LIMIT", 1 + k / 4)
        assert_same(solved(jitted, k), solved(Solver.solve, k))
        assert jitted.report.loops and jitted.recordings == min(k, 2) + (k > 9)


def test_another_thread_sees_a_number_while_it_is_traced_as_an_input(x, monkeypatch):
    from graphloop._jit.tracing.tracer import Tracer

    class Solver:
        def scale(self, x):
            return x * self.rate

    def look(*args):
        seen.append(pool.submit(getattr, solver, "rate").result())
        return record(*args)

    solver, seen, record = Solver(), [], Tracer.record
    jitted = gl.jit(Solver.scale, compile=False, strict=True)
    monkeypatch.setattr(Tracer, "record", look)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for solver.rate in (2.0, 3.0, 4.0):
            assert_same(jitted(solver, x), x * solver.rate)
    assert {*seen} == {2.0, 3.0}


class ByIsinstance:
    def __getattr__(self, name):
        return 2 if isinstance(self.rate, float) and isinstance(self.rate, numbers.Real) else 5


class ByType:
    def __getattr__(self, name):
        return 2 if type(self.rate) is float else 5


@pytest.mark.parametrize("kind", [ByIsinstance, ByType])
def test_a_number_that_varies_has_its_type_in_code_that_is_not_rewritten(kind, x):
    held, jitted = kind(), gl.jit(lambda x, held: x * held.factor * held.rate, compile=False)
    for held.rate in (1.0, 2.0, 3.0):
        assert_same(jitted(x, held), x * 2 * held.rate)
    assert jitted.recordings == 2 + (kind is ByType)


def test_a_float_of_numpys_varies_with_its_own_arithmetic(x):
    numpy = pytest.importorskip("numpy")

    def function(x, tolerance):
        return shrink(x * (1 / tolerance)) if x[0] < 0 else x, 2 / tolerance, float(tolerance)

    jitted = gl.jit(function, compile=False)
    for tolerance in numpy.linspace(3, 0, 7):
        with numpy.errstate(divide="ignore"):
            assert_same(outcome(jitted, x, tolerance), outcome(function, x, tolerance))
    assert jitted.recordings == 2


def test_a_float_of_numpys_keeps_its_type_in_tensors_and_lists(x):
    numpy = pytest.importorskip("numpy")

    def function(x, rate):
        sizes = []
        while x.sum() > 1:
            x = x / 2
            sizes.append(numpy.sqrt(x.sum().item()))
        made = torch.tensor(rate), torch.as_tensor(numpy.int32(3)), x.new_tensor(rate)
        return *made, torch.tensor(sizes), sizes

    jitted = gl.jit(function, compile=False, strict=True)
    for rate in numpy.linspace(1, 2, 4):
        assert_same(got := jitted(x, rate), function(x, rate), rtol=1e-12, atol=0)
        assert type(got[-1][0]) is numpy.float64
    assert jitted.recordings == 2


def test_an_environment_variable_turns_it_off():
    script = """
import os, sys, graphloop as gl
os.environ["GRAPHLOOP_JIT"] = "0"
f = gl.jit(lambda x: x + 1, strict=True)
print(f(1), f.recordings, f.report.loops, "torch" in sys.modules)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert ended.stdout.split() == [b"2", b"0", b"[]", b"False"]


def test_it_works_inside_torch_compile(x):
    jitted = gl.jit(lambda x: shrink(x) * on_host(), compile=False)
    compiled = torch.compile(lambda x: jitted(x * 2) + 1, backend="eager")
    assert_same(compiled(x), shrink(x * 2) * on_host() + 1)
    assert len(jitted.report.loops) == 1


def scaled(x, calls):
    calls += 1
    return shrink(x) * calls * torch.tensor([1, 1, 1, 1], device=x.device), x


@pytest.mark.parametrize("capture", ["gl", pytest.param("torch", marks=on_gpu)])
@pytest.mark.parametrize("is_first_call", [False, True])
@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=on_gpu)])
def test_a_call_joins_an_open_capture(capture, is_first_call, compile, x):
    if (capture == "torch" or compile) and not x.is_cuda:
        pytest.skip("this differs only on a GPU")
    jitted, calls = gl.jit(scaled, compile=compile), torch.zeros((), device=x.device)
    if not is_first_call:
        jitted(x, calls.clone())
    if capture == "torch":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result, same = jitted(x, calls)
        launch = graph.replay
    else:
        with gl.capture(None if x.is_cuda else gl.cpu_stream()) as graph:
            result, same = jitted(x, calls)
        launch = lambda: graph.launch().wait()  # noqa: E731
    del jitted
    for count in (1, 2, 3):
        x *= 3
        launch()
        assert_same((result, calls.item(), same is x), (shrink(x) * count, count, True))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: shrink(x).sum().item(), "hands Python"),
        (lambda x: 1 / x.sum().item() * x, "ZeroDivisionError"),
        (lambda x: x * on_host(), "random number"),
    ],
)
def test_what_a_capture_could_not_repeat_is_refused(function, words):
    with pytest.raises(gl.CaptureError, match=words), gl.capture(gl.cpu_stream()):
        gl.jit(function, compile=False)(torch.ones(4))


@on_gpu
def test_a_stream_may_be_destroyed_after_a_call():
    cupy = pytest.importorskip("cupy")
    jitted, x = gl.jit(shrink, compile=False), torch.linspace(1, 9, 4, device="cuda")
    for _ in range(4):
        torch.cuda.synchronize()
        stream = cupy.cuda.Stream()
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            result = jitted(x)
        stream.synchronize()
        del stream
        litter = [bytearray(b"\xff" * size) for size in range(64, 4096, 8)]
        assert_same((result, jitted(x), len(litter)), (shrink(x), shrink(x), 504))
    del jitted
    torch.cuda.empty_cache()


@on_gpu
def test_the_hosts_tensors_that_depend_on_the_gpu_are_computed_there():
    def function(x):
        time, table, step = torch.tensor(0.0), torch.arange(4.0), 0.5
        while True:
            table.add_(1)
            step = step * 0.9 + float(x[0]) / 64
            time, x = torch.minimum(time + step, torch.tensor(9.0)), x / 2 + time / 8
            goes_on = (x.sum() < 6 + time).to("cpu", non_blocking=True)
            (event := torch.cuda.Event()).record(torch.cuda.current_stream())
            event.synchronize()
            if time > 3 or (time > 1 and not goes_on):
                return x, time, (moved := x.cpu() + table), moved[1:]

    jitted = gl.jit(function, compile=False, strict=True)
    for scale in (1, 20):
        x = torch.linspace(1, 9, 4, device="cuda") * scale
        assert_same(jitted(x), function(x), rtol=1e-6, atol=0)
        assert jitted.report.loops


@on_gpu
def test_a_cupy_array_is_read_again():
    cupy = pytest.importorskip("cupy")
    shift, x = cupy.ones(4, "float32"), torch.linspace(1, 9, 4, device="cuda")
    jitted = gl.jit(lambda x: shrink(x) + torch.as_tensor(shift * 2), compile=False)
    for count in (1, 2):
        assert_same(jitted(x), shrink(x) + 2 * count)
        shift += 1
