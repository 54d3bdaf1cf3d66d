"""A decorated function means what it means undecorated."""

import collections
import contextlib
import copy
import dataclasses
import functools
import gc
import itertools
import math

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import DEVICES, assert_same, check  # noqa: E402


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def xs(device):
    """Arguments that take a function down different ways."""
    return [torch.linspace(-1, 2, 4, device=device) * scale for scale in (1, -3, 0.01, 40)]


def cg(A, b, tol=1e-8):
    x, r, p, rs = torch.zeros_like(b), b, b, b @ b
    for k in range(1000):  # noqa: B007
        Ap = A @ p
        a = rs / (p @ Ap)
        x, r = x + a * p, r - a * Ap
        new = r @ r
        if new < tol:
            break
        p, rs = r + new / rs * p, new
    return x, k


def system(device, size=12):
    factor = torch.randn(size, size, dtype=torch.float64, device=device)
    return factor @ factor.T + torch.eye(size, device=device), factor[0].clone()


def test_conjugate_gradient_is_one_loop_without_a_branch(device):
    A, b = system(device)
    solve = check(cg, system(device), (A, b))
    assert [(entry.label, entry.depth) for entry in solve.explain().entries] == [
        (f"test_jit_meaning.py:{cg.__code__.co_firstlineno + 2}", 0)
    ]
    assert (solve.recordings, solve.report.loops[0].iterations) == (1, cg(A, b)[1] + 1)


def test_compiled_parts_agree_with_eager(device):
    def swaps(a, b, out):
        for k in range(8):
            a, b = b, a
            out[k % 3] = a
            if a.sum() > b.sum() + 1:
                break
            a = a + 1
        return a, b, k

    args = [tuple(torch.randn(s, device=device) for s in (4, 4, (3, 4))) for _ in range(4)]
    check(swaps, *args, compile=True, tolerance={"rtol": 1e-6, "atol": 1e-6})


def test_compiled_copies_read_their_sources_before_those_are_written(device):
    def rotates(a, b, c, d):
        held = a.clone()
        a.copy_(b)
        b.copy_(c.t() * 1)
        c.copy_(held)
        old = d.clone()
        d += 1
        return d.sum(), old

    args = tuple(torch.randn(3, 3, device=device) for _ in range(4))
    check(rotates, args, compile=True, tolerance={"rtol": 1e-5, "atol": 1e-5})


def test_inductor_compiles_the_layers_of_a_deep_model_once(device, monkeypatch):
    def deep(x, weights):
        for weight in weights:
            for _ in range(12):
                x = (x * weight).sin() + 1
        return x

    graphs = []
    monkeypatch.setenv("GRAPHLOOP_KERNELS", "never")
    monkeypatch.setattr(
        "graphloop._jit.backend.inductor._compile", lambda graph, *_: graphs.append(graph) or graph
    )
    with torch.no_grad():
        check(
            deep,
            (torch.randn(4, device=device), [*torch.randn(20, 4, device=device)]),
            compile=True,
        )
    # The last layer also stores the result.
    assert len(graphs) == 2


def test_a_part_that_does_not_compile_runs_as_it_is(xs, monkeypatch):
    monkeypatch.setenv("GRAPHLOOP_KERNELS", "never")
    monkeypatch.setattr("graphloop._jit.backend.inductor._compile", lambda *_: 1 / 0)
    with pytest.warns(gl.CaptureWarning, match="uncompiled.*ZeroDivisionError"):
        check(starts_on_python_values, *xs, compile=True)


def starts_on_python_values(x):
    err, n = float("inf"), 0
    while err > 0.01:
        new = x * 0.5
        err, x, n = (new - x).abs().max(), new, n + 1
    return x, err, n, new


def first_pass_is_in_python_floats(x):
    t, h = 0.0, 0.1
    while t < 1:
        t = t + h * 0.3
        h = h + x.abs().sum()
    return t, h


def first_pass_differs(x):
    best = None
    while True:
        x = x.cos()
        if best is None or x.sum() > best.sum():
            best = x
        if (x - x.cos()).abs().max() < 0.01:
            return best


def short_circuits(x):
    y = x.sum() > 0 and x.add_(1).sum() > 5 or not x.mul_(2).sum() > 0  # noqa: RUF021
    return y, (x[0] * 0) or x[1], x[2] and x[3]


def chained_comparison_evaluates_once(x):
    return 1 if 0 < x.add_(1).sum() < 100 < x.mul_(2).sum() + 99 else 2


def set_in_both_arms(x):
    if (total := x.sum()) > 1:
        y, _unused = {"a": [x, x + 1], "n": 1}, x[:2]
    elif total > 0:
        y, _unused = {"a": [x * 2, x], "n": 2}, None
    else:
        y = {"a": [-x, x.cos()], "n": 3}
    return y, total


def swaps_the_callers_buffers(x):
    old, new = x, torch.zeros_like(x)
    while old.abs().max() > 0.1:
        new[:] = old.roll(1) * 0.5
        old, new = new, old
    return old


def alias_sees_later_writes(x):
    best = x.clone()
    while x.abs().sum() > 0.1:
        if x[0] < 0:
            best = x
        x *= -0.5
    return best


def rows_are_views(x):
    out = x.new_zeros(6, 4)
    k = (x.argmax() + 1) % 3
    row = out[k]
    for i in range(k + 2):
        out[i] = x + i
        out[i, k] += 1
        out[..., k][i].mul_(3)
        row[0] = i
    return out, row + 0, out[-k, 1:]


def numbers_keep_pythons_arithmetic(x):
    n, u, odd = -7, 0.1, False
    while x.abs().sum() > 0.01:
        x, n, u, odd = x / 2, n + 3, u + 0.7, not odd
    assert isinstance(n, int)
    whole = (
        n // 4,
        n % -4,
        -n,
        abs(n),
        n**2,
        n << 1,
        n & 6,
        odd + odd,
        int(-u),
        round(u),
        2 ** abs(n % 9),
    )
    return whole, n / 3, u % 0.3, u // 0.3, math.floor(u), math.sqrt(abs(u)), min(n, 2), odd is True


def numbers_meet_tensors(x):
    n, u = 0, 0.1
    while x.abs().sum() > 0.5:
        x, n, u = x / 2, n + 1, u + 0.37
    results = []
    for y in (x, x.double(), x.half(), x.bfloat16(), x[0], (x * 99).int()):
        for k in (n + 1, u):
            results += [y + k, k - y, y * k, y / k, k / y, y > k, y.clamp(0, k), y.mul(k)]
            results += [torch.where(y > 0, y, k), torch.full_like(y, k), y.clone().fill_(k)]
    return (
        results,
        x ** (n % 4),
        torch.full((2,), n, device=x.device),
        torch.tensor(u, device=x.device),
    )


def loops_have_else(x):
    for i in itertools.count(1):
        for scale in (0.5, 0.25):
            x = x * scale
            if x.abs().sum() < 0.3:
                break
        else:
            continue
        return x, i


def short_range_stays_python(x):
    items, steps = [], [torch.sin, torch.cos, torch.tanh]
    for i in range(3):
        items.append(steps[i](x))
    for i in range(3):
        if x.sum() > 2:
            break
        x = steps[i](x) + 0.3
    return items, x


def long_range_that_needs_python(x):
    items, size = [], 0
    for i in range(40):
        items.append(x * i)
    for _ in range(30):
        x, size = x + 1, size + 1
    return torch.stack(items), x.new_zeros(size)


def closures_and_comprehensions(x):
    count = 0

    def halve(y):
        nonlocal count
        count += 1
        return y / 2

    while any(part.abs() > 0.1 for part in x):
        x = torch.stack([halve(part) if part > 0 else part / 3 for part in x])
    return x, count, max(x[0], x[1], x[2])


Pair = collections.namedtuple("Pair", "x n")


@dataclasses.dataclass
class State:
    pair: Pair
    name: str = "state"

    def __step(self):
        return (
            Pair(self.pair.x / 2, self.pair.n + 1) if self.pair.x[0] < 0 else Pair(-self.pair.x, 0)
        )

    def step(self):
        return State(self.__step())


def objects_are_carried(x):
    state = State(Pair(x, 0))
    while state.pair.x.abs().sum() > 0.1:
        state = state.step()
    return state.pair, state.name


def pytorchs_own_control_flow(x):
    x = torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,))
    return torch.while_loop(lambda y: y.abs().sum() > 0.1, lambda y: (y / 2,), (x,))[0]


def gradients_inside_a_pass(x):
    for _ in range(100):
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad((x.tanh() ** 2).sum(), x)
        with torch.no_grad():
            if slope.norm() < 0.1:
                break
            x = x - 0.3 * slope
    return x.detach()


def draws(x):
    while x.abs().sum() > 0.2:
        x = torch.nn.functional.dropout(x, 0.3) * torch.rand_like(x)
        if torch.rand((), device=x.device) < 0.5:
            torch.randn(3, device=x.device)
    return x, torch.multinomial(x.abs() + 1, 2)


def constants_and_masks(x):
    while x.abs().sum() > 0.2:
        weights = torch.tensor([0.5, 0.25, 0.5, 0.1]).to(x.device)
        weights[0] = 0.3
        x = x[[1, 0, 3, 2]] * weights.mul_(0.9)
        x[x > 5] = 5
    return x


def reads_a_number_at_the_end(x):
    while x.abs().sum() > 1:
        x = x / 2
    return [x.sum().item() * 2, int(x[3] * 9)]


def descends_by_data(x):
    w = x.clone().requires_grad_()
    while w.abs().sum() > 0.5:
        (w * w).sum().backward()
        w.data -= 0.2 * w.grad.data
        w.grad = None
    return w.detach()


def newton_with_autograd(x):
    for _ in range(50):
        value = x**3 + x - 1
        if value.abs().max() < 1e-3:
            break
        one = torch.autograd.functional.jacobian(lambda y: y**3 + y, x)
        other = torch.func.jacrev(lambda y: y**3 + y)(x)
        x = x - value * 2 / (one + other).diagonal()
    return x


def integers_outgrow_64_bits_in_python(x):
    factorial, total = 1, x * 0
    for n in range(1, 30):
        factorial *= n
        total = total + x * (1 / factorial)
    return total


def may_be_none(x):
    best = found = None
    for k in range(100):
        if x.abs().sum() < 1:
            break
        x = x * -0.5
        if best is None or x[0] > best:
            best = x[0]
        if x[3] > 2:
            found = k
    return (
        best,
        found,
        x[0] if best is None else best + 1,
        -1 if not found is not None else found * 2,
    )


def transposes(x):
    m = x.view(2, 2) + 0
    while m.abs().sum() > 1:
        m = m.t() / 2
    return m.reshape(4)


def asks_for_types(x):
    k, y = 0, x + 0
    y.tag = 1
    while x.abs().sum() > 1:
        x, k = x / 2, k + 1
        y.tag += 2
    return type(k) is int, type(x) is torch.Tensor, torch.is_tensor(k), y * y.tag


def handles_pythons_exceptions(x):
    while x.abs().sum() > 1:
        try:
            x = x * {}["missing"]
        except KeyError:
            x = x / 2
        with contextlib.suppress(ZeroDivisionError):
            x = x + 1 / 0
    return functools.partial(chained_comparison_evaluates_once, x=x)()


@pytest.mark.parametrize(
    "function",
    [
        starts_on_python_values,
        first_pass_is_in_python_floats,
        first_pass_differs,
        short_circuits,
        chained_comparison_evaluates_once,
        set_in_both_arms,
        swaps_the_callers_buffers,
        alias_sees_later_writes,
        rows_are_views,
        numbers_keep_pythons_arithmetic,
        numbers_meet_tensors,
        loops_have_else,
        short_range_stays_python,
        long_range_that_needs_python,
        closures_and_comprehensions,
        objects_are_carried,
        gradients_inside_a_pass,
        draws,
        constants_and_masks,
        reads_a_number_at_the_end,
        descends_by_data,
        newton_with_autograd,
        integers_outgrow_64_bits_in_python,
        may_be_none,
        transposes,
        asks_for_types,
        handles_pythons_exceptions,
    ],
)
def test_it_gives_eagers_bits(function, xs):
    assert check(function, *xs).recordings == 1


def test_torch_cond_and_while_loop_work_inside(xs):
    jitted = gl.jit(pytorchs_own_control_flow, compile=False, strict=True)
    for x in xs:
        want = x.sin() if x.sum() > 0 else x.cos()
        while want.abs().sum() > 0.1:
            want = want / 2
        assert_same(jitted(x), want)


def test_a_long_range_is_not_unrolled(xs):
    def decay(x):
        for k in range(300):
            x = x * 0.99 + 1 / (k + 1)
        return x, k

    jitted = check(decay, xs[0])
    assert jitted.report.loops[0].iterations == 300 and jitted(xs[0])[1] == 299
    assert type(jitted(xs[0])[1]) is int


def test_deep_nests_are_traced(xs):
    def nest(x, depth):
        while x.abs().sum() > 2.0**-depth:
            x = nest(x / 2, depth - 1) if depth else x / 2
        return x

    assert len(check(nest, (xs[3], 9), (xs[0], 9)).report.loops) == 10


class Halting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.Linear(4, 4)

    def forward(self, x):
        while x.norm() > 0.5:
            x = self.inner(x).tanh() * 0.1 + x * 0.5
        return super().__getattr__("inner")(x)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_modules_have_loops_of_their_own(xs, mode):
    model = torch.nn.Sequential(Halting(), torch.nn.ReLU(), Halting()).to(xs[0].device)
    model[2].register_forward_hook(lambda _, __, y: -y if y.sum() > 0 else y)
    with mode():
        assert len(check(model, *xs).report.loops) == 2
    assert check(mode()(lambda x: model(x * 2)), *xs).recordings == 1


def test_autocast_applies_as_in_eager(xs):
    model = Halting().to(xs[0].device)
    with torch.no_grad(), torch.autocast(xs[0].device.type, torch.bfloat16):
        check(lambda x: model(x), *xs)


def train(model, optimizer, x):
    for _ in range(200):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        if loss < 0.05:
            break
    return loss.detach()


def test_training_changes_parameters_and_optimizer_state_once(device):
    layers = [torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.1)]
    first, x = torch.nn.Sequential(*layers).to(device), torch.randn(16, 4, device=device)
    outcomes, kind = [], {"fused": True} if device == "cpu" else {"capturable": True}
    for function in (train, gl.jit(train, compile=False, strict=True)):
        torch.manual_seed(0)
        model = copy.deepcopy(first)
        optimizer = torch.optim.Adam(model.parameters(), 0.05, **kind)
        losses = [function(model, optimizer, x * scale) for scale in (1, 2, 3, 4)]
        grads = [parameter.grad for parameter in model.parameters()]
        outcomes.append((losses, grads, model.state_dict(), optimizer.state_dict()))
    assert_same(*reversed(outcomes))
    assert function.recordings == 2


def test_early_stopping_puts_the_best_weights_back(device):
    def descend(model, x):
        best, weights = float("inf"), copy.deepcopy(model.state_dict())
        for _ in range(100):
            model.bias -= 0.3
            loss = model(x).square().mean()
            if loss > best:
                break
            best, weights = loss, copy.deepcopy(model.state_dict())
        model.load_state_dict(weights)
        return model(x)

    x = torch.ones(4, device=device)
    model = torch.nn.Linear(4, 1, device=device).requires_grad_(False)
    model.bias.fill_(5)
    got = gl.jit(descend, compile=False, strict=True)(copy.deepcopy(model), x)
    assert_same(got, descend(model, x))
    assert got.abs() <= 0.15


def test_overlapping_arguments_see_each_others_writes(xs):
    def bump(a, b):
        while a.abs().sum() > 1:
            a.mul_(0.5)
            b.mul_(0.9)
        return b + 0

    jitted = gl.jit(bump, compile=False, strict=True)
    for pick in (lambda x: (x[:3], x.clone()[1:]), lambda x: (x[:3], x[1:]), lambda x: (x, x)):
        one, other = xs[3].clone(), xs[3].clone()
        assert_same((jitted(*pick(one)), one), (bump(*pick(other)), other))


def searches(x):
    for _ in range(5):
        x = x / 2
        assert x.sum() > -1, "too small"
        if x.abs().sum() < 1:
            return x
    raise RuntimeError("no convergence")


def divides(x):
    n = 0
    while x.abs().sum() > 1:
        x, n = x / 2, n + 1
    return 1 / n, (n + 1) ** 30


@pytest.mark.parametrize("function", [searches, divides])
def test_a_call_raises_only_if_eager_does(function, xs):
    jitted = gl.jit(function, compile=False, strict=True)
    expected = {searches: [None, AssertionError, None, RuntimeError]}
    expected[divides] = [None, OverflowError, ZeroDivisionError, OverflowError]
    for x, error in zip(xs, expected[function], strict=True):
        if error is None:
            assert_same(jitted(x), function(x))
        else:
            with pytest.raises(error) as raised:
                jitted(x)
            assert raised.type is error and raised.traceback[-1].path.name == "test_jit_meaning.py"


def test_an_index_out_of_range_raises_and_spares_the_device(xs):
    def trail(x):
        out, k = x.new_zeros(5), 0
        while x.abs().sum() > 1:
            x, out[k], k = x / 2, x[0], k + 1
        return out

    jitted = check(trail, xs[0])
    with pytest.raises(IndexError, match="size 5"):
        jitted(xs[3])
    assert_same(jitted(xs[1]), trail(xs[1]))


def test_a_singular_matrix_raises_as_in_eager(device):
    jitted = check(lambda A, b: torch.linalg.solve(A, b), system(device))
    A, b = system(device)
    with pytest.raises(torch.linalg.LinAlgError):
        jitted(A * 0, b)


def test_collectives_run_in_each_pass(xs, tmp_path):
    def spread(x):
        while x.abs().sum() > 1:
            x = x / 2
            gathered = x.new_zeros(4)
            torch.distributed.all_gather_into_tensor(gathered, x)
            torch.distributed.all_reduce(gathered, async_op=True).wait()
            x = gathered * 0.9
        return x

    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    backend = "nccl" if xs[0].is_cuda else "gloo"
    torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    try:
        check(spread, *xs)
    finally:
        gc.collect()
        torch.distributed.destroy_process_group()
