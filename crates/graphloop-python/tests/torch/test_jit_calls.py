"""Calls of a decorated function: recordings, what it closes over, limits, threads and streams."""

import concurrent.futures
import contextvars
import gc
import os
import signal
import subprocess
import sys
import threading
import types
import weakref

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import DEVICES, assert_same, check, on_gpu  # noqa: E402

SETTINGS = types.SimpleNamespace(rate=0.5)


@pytest.fixture(params=DEVICES)
def x(request):
    return torch.linspace(1, 9, 4, device=request.param)


def shrink(x, rate=0.5):
    while x.abs().sum() > 1:
        x = x * rate
    return x


def test_it_records_once_for_each_shape_type_and_python_value(x):
    jitted = gl.jit(shrink, compile=False)
    assert (jitted.recordings, jitted.report, jitted.__name__) == (0, None, "shrink")
    calls = [(x,), (x[:2],), (x.double(),), (x, 0.25), (x[::2],), (x[:1].expand(3),)]
    for args in calls + [(args[0] * 1, *args[1:]) for args in calls[:4]] + calls:
        assert_same(jitted(*args), shrink(*args))
    assert jitted.recordings == len(calls)


def test_it_keeps_few_recordings_and_warns_of_many(x):
    jitted = gl.jit(lambda x, n: x + int(n), compile=False)
    with pytest.warns(gl.CaptureWarning, match="recorded (8|16) times"):
        for n in [0, 0, *range(1, 16), 15, 16, 16, 0]:
            assert_same(jitted(x, str(n)), x + n)
    assert jitted.recordings == 18


def test_it_notices_what_it_closes_over(x, monkeypatch):
    bias, table, layer = (
        x * 0.001,
        [x * 0],
        torch.nn.Linear(4, 4).to(x.device).requires_grad_(False),
    )

    def helper(x):
        return layer(shrink(x, SETTINGS.rate)) + table[0]

    def function(x):
        return helper(x) + bias

    jitted = gl.jit(function, compile=False)
    changes = [
        lambda: bias.add_(1),
        lambda: monkeypatch.setattr(SETTINGS, "rate", 0.25),
        lambda: monkeypatch.setattr(shrink, "__defaults__", (0.3,)),
        lambda: monkeypatch.setitem(globals(), "shrink", lambda x, rate: x * rate),
        lambda: setattr(layer.bias, "data", x * 3),
        *[lambda: table.__setitem__(0, table[0] + 1)] * 4,
    ]
    for change in [lambda: None, *changes]:
        change()
        assert_same(jitted(x), function(x))
    bias = x * 7
    assert_same(jitted(x), function(x))
    assert jitted.recordings <= 4


def test_it_notices_what_is_held_indirectly(x, monkeypatch):
    local, context, far = threading.local(), contextvars.ContextVar("rate", default=1), Solver(1)
    link, local.rate, x.rate = weakref.ref(far), 1, 1

    def function(x):
        return x * local.rate * context.get() * link().x * x.rate * int(os.getenv("RATE", "1"))

    jitted = gl.jit(function, compile=False)
    changes = [
        lambda: None,
        lambda: setattr(local, "rate", 2),
        lambda: context.set(2),
        lambda: setattr(far, "x", 2),
        lambda: setattr(x, "rate", 2),
        lambda: monkeypatch.setenv("RATE", "2"),
    ]
    for change in changes:
        change()
        assert_same(jitted(x), function(x))


def test_a_write_to_an_expanded_argument_reaches_all_of_it(x):
    def first(x):
        x[0] = 5
        return x.sum()

    one = x[:1].clone()
    assert (gl.jit(first, compile=False)(one.expand(3)), one) == (15, 5)


LAYOUTS = {
    "plain": lambda m: m,
    "transposed": lambda m: m.T,
    "offset": lambda m: m[1:3],
    "with gaps": lambda m: m[:, 1:3],
    "expanded": lambda m: m[1].expand(3, 4),
    "overlapping": lambda m: m.flatten().unfold(0, 4, 2),
    "scalar": lambda m: m[2, 1],
    "empty": lambda m: m[:0],
    "bools": lambda m: m > 20,
    "complex": lambda m: torch.complex(m, m + 1),
    "large": lambda m: m.flatten().repeat(70_001).cumsum(0)[:-1],
    "large and unaligned": lambda m: (m.flatten().repeat(1001).cumsum(0) % 1021).half()[1:],
    "parameter": lambda m: torch.nn.Parameter(m),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count", [1, 9])
@torch.no_grad()
def test_arguments_and_results_of_any_layout_are_copied_whole(x, layout, count):
    def function(*tensors):
        return [tensor * 3 for tensor in tensors]

    jitted = gl.jit(function, compile=False)
    for shift in range(4):
        tensors = [LAYOUTS[layout](torch.outer(x + shift, x + at)) for at in range(count)]
        got, want = jitted(*tensors), function(*tensors)
        assert_same(got, want)
        assert [each.stride() for each in got] == [each.stride() for each in want]


@pytest.mark.parametrize("view", [torch.conj, torch._neg_view])
def test_an_argument_whose_bytes_are_not_its_values_is_refused_in_a_later_call_too(x, view):
    jitted, z = gl.jit(lambda z: z * 3, compile=False, strict=True), torch.complex(x, x)
    assert_same(jitted(z), z * 3)
    with pytest.raises(gl.CaptureError, match="lazily conjugated"):
        jitted(view(z))


def test_it_notices_a_changed_array_or_cpu_tensor(x):
    array, scale = pytest.importorskip("numpy").ones(4, "f4"), torch.tensor(2.0)
    jitted = gl.jit(lambda x: x * torch.tensor(array, device=x.device) * scale, compile=False)
    for change in (lambda: None, lambda: array.fill(3), lambda: scale.add_(1)):
        change()
        assert_same(jitted(x), jitted.__wrapped__(x))


class Solver:
    def __init__(self, x):
        self.x, self.history = x, {}

    @gl.jit(compile=False)
    def step(self):
        self.x = self.history["last"] = shrink(self.x) * 5
        return self.x


def test_python_state_changes_in_every_call(x, capsys):
    solver, want = Solver(x), x
    for _ in range(6):
        want = shrink(want) * 5
        assert solver.step() is solver.x is solver.history["last"]
        assert_same(solver.x, want)

    @gl.jit(compile=False)
    def log(items, x):
        items.append(shrink(x))
        print("sum", items[-1].sum().item())

    for scale in (1, 3):
        log(items := [], x * scale)
        assert_same(items, [shrink(x * scale)])
        assert capsys.readouterr().out == f"sum {items[0].sum().item()}\n"
    assert log.recordings == 1


def test_results_are_the_callers_own_and_alias_as_in_eager(x):
    @gl.jit(compile=False)
    def function(x):
        y = shrink(x * 1)
        return y, y[1:], x, x[1:]

    first, second = function(x), function(x * 1.5)
    assert_same((first[0], second[0]), (shrink(x), shrink(x * 1.5)))
    assert first[1].data_ptr() == first[0][1:].data_ptr()
    assert first[2] is x and first[3].data_ptr() == x[1:].data_ptr()


def test_it_keeps_no_argument_and_is_released(x):
    jitted, argument = gl.jit(shrink, compile=False), x * 2
    jitted(argument)
    gone = weakref.ref(argument), weakref.ref(jitted)
    del argument
    gc.collect()
    assert gone[0]() is None
    del jitted
    assert gone[1]() is None


def test_one_function_calls_another(x):
    inner = gl.jit(shrink)
    assert len(check(lambda x: inner.__wrapped__(x), x).report.loops) == 1
    assert_same(gl.jit(lambda x: next(map(inner, [x])), compile=False)(x), shrink(x))
    assert inner.recordings == 0


def test_torch_compile_leaves_it_alone(x):
    jitted = gl.jit(shrink, compile=False)
    assert_same(torch.compile(lambda x: jitted(x * 2) + 1, backend="eager")(x), shrink(x * 2) + 1)
    assert len(jitted.report.loops) == 1


def test_threads_share_a_function(x):
    jitted = gl.jit(shrink, compile=False)

    def work(scale):
        stream = torch.cuda.Stream() if x.is_cuda else None
        with torch.cuda.stream(stream):
            return [jitted(x * scale).tolist() for _ in range(20)]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for scale, results in enumerate(pool.map(work, range(1, 7)), 1):
            assert results == [shrink(x * scale).tolist()] * 20
    assert jitted.recordings == 1


@pytest.mark.parametrize("limit", [{"max_iterations": 6}, {"timeout": 0.3}])
def test_a_limit_is_never_silent(x, limit):
    jitted = gl.jit(lambda x, rate: shrink(x, rate), compile=False, **limit)
    for _ in range(2):
        with pytest.raises(gl.LimitError, match=rf"test_jit_calls.py:\d+ .* {next(iter(limit))}="):
            jitted(x, x[0])
    assert jitted.report.loops[0].stop == ("cap" if "max_iterations" in limit else "cancelled")
    if "max_iterations" in limit:
        assert_same(jitted(x * 2, x[0] / 2), shrink(x * 2))
        assert jitted.report.loops[0].iterations == 6


@pytest.mark.parametrize(("start", "rate"), [(1, 0.5), (1, float("nan")), (float("nan"), 0.5)])
def test_the_report_tells_a_nan_from_convergence(x, start, rate):
    def bounded(x, rate):
        k = 0
        while k < 50 and x.sum() > 1:
            x, k = x * rate, k + 1
        return x

    for function in (shrink, bounded):
        report = check(function, (x * start, x[0] * rate)).report
        assert report.converged == (start * rate == 0.5) == (report.loops[0].stop != "nan")


INTERRUPTED = """
import signal, sys, torch, graphloop as gl
signal.signal(signal.SIGINT, signal.default_int_handler)

@gl.jit(compile=sys.argv[2] != "graph")
def shrink(x, rate):
    while x > 1:
        x = x * rate
    return x

x = torch.tensor(9.0, device=sys.argv[1])
if sys.argv[2] == "lanes":
    shrink, x = torch.vmap(shrink), x[None]
shrink(x, x / 18).item()
try:
    print(flush=True)
    shrink(x, x / 9).item()
except KeyboardInterrupt:
    print(shrink(x, x / 18).item())
"""


@pytest.mark.parametrize("form", ["graph", "kernel", "lanes"])
def test_ctrl_c_ends_an_endless_loop(x, form, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHLOOP_KERNELS", "always")
    (script := tmp_path / "script.py").write_text(INTERRUPTED)
    command = [sys.executable, script, x.device.type, form]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            child.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(1)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "0.5625\n"
        finally:
            child.kill()


@on_gpu
def test_a_call_is_ordered_on_the_current_stream_and_does_not_wait():
    jitted = gl.jit(lambda x: shrink(x.clone()), compile=False, lowering="native")
    jitted(x := torch.ones(4, device="cuda"))
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        jitted(x)
        torch.cuda._sleep(2_000_000_000)
        result = jitted(x.mul_(100))
        assert not stream.query()
        assert_same(result, shrink(x))


@on_gpu
def test_recording_runs_nothing_that_the_call_would_not():
    def fetch(x, k):
        while x.sum() > 1:
            x = x / 2
        if k < 4:
            x = x + x[k]
        return x

    x = torch.ones(4, device="cuda")
    calls = [(x, torch.tensor(k, device="cuda")) for k in (9, 2)]
    check(fetch, *calls, compile=True, tolerance={"rtol": 1e-6, "atol": 0})


@pytest.mark.parametrize(
    "options", [{"max_iterations": 0}, {"timeout": -1}, {"lowering": "fast"}, {"stream": 0}]
)
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(gl.ArgumentError):
        gl.jit(shrink, **options)
