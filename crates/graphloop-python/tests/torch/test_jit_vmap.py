"""`torch.vmap` over a decorated function equals a Python loop over the lanes."""

import operator

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from jit_array_programs import SMALL, ArrayProgram  # noqa: E402
from jit_lanes import (  # noqa: E402
    assert_form,
    each_device,  # noqa: F401
    has_kernels,
    is_masked,
    looped,
    shrink,
    walk_table,
)
from jit_support import assert_same, define, seeds  # noqa: E402
from torch.utils._pytree import tree_map  # noqa: E402

import graphloop as gl  # noqa: E402
from graphloop.bench import lane_programs  # noqa: E402


def test_each_lane_has_its_own_trip_count(device):
    jitted = gl.jit(shrink)
    for lanes in (37, 37, 1, 5):
        x, floors = (
            torch.randn(lanes, 3, device=device) * 20,
            torch.rand(lanes, device=device) + 0.2,
        )
        want = looped(shrink, x, floors)
        assert_same(torch.vmap(jitted)(x, floors), want)
    if has_kernels(device):
        (loop,) = jitted.report.loops
        assert (loop.entries, loop.iterations, jitted.recordings) == (5, want[1].sum(), 1)
    assert_same(jitted(x[0], floors[0]), shrink(x[0], floors[0]))


def test_the_benchmarks_loops_get_a_thread_for_each_lane(device):
    lanes = 300 if has_kernels(device) else 4
    a, b = torch.linspace(-2, 1, lanes, device=device), torch.linspace(-1, 1, lanes, device=device)
    escape, lorenz = gl.jit(lane_programs.escape), gl.jit(lane_programs.lorenz)
    some = slice(None, None, max(lanes // 4, 1))
    assert_same(
        torch.vmap(escape)(a, b)[0][some], looped(lane_programs.escape, a[some], b[some])[0]
    )
    got, want = torch.vmap(lorenz)(b + 3)[0], looped(lane_programs.lorenz, b[some] + 3)[0]
    assert_same(got[some], want, rtol=1e-4, atol=1e-4)
    assert_form(escape, "lanes of one thread", device)


def test_large_lanes_get_a_block_each(device):
    x, floors = torch.randn(3, 700, device=device) * 20, torch.rand(3, device=device) + 0.2
    assert_same(torch.vmap(jitted := gl.jit(shrink))(x, floors), looped(shrink, x, floors))
    assert_form(jitted, "lanes of one block", device)


def test_in_dims_containers_and_nesting(device):
    x, floors = torch.randn(3, 4, device=device) * 20, torch.rand(2, device=device) + 0.2
    jitted = gl.jit(lambda held, *, scale: {"x": shrink(held["x"] * scale, held["floor"])[0][1:]})
    inner = torch.vmap(jitted, ({"x": 1, "floor": None},))
    got = torch.vmap(inner, ({"x": None, "floor": 0},))({"x": x, "floor": floors}, scale=3)["x"]
    want = [[shrink(column * 3, floor)[0][1:] for column in x.T] for floor in floors]
    assert_same(got, torch.stack([torch.stack(row) for row in want]))


def test_lanes_in_a_closure_and_in_the_parameters_of_an_ensemble(device):
    class Shrinking(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.floor = torch.nn.Parameter(torch.ones((), device=device), requires_grad=False)

        @gl.jit
        def forward(self, x):
            return shrink(x, self.floor)

    def member(x, floor):
        return torch.func.functional_call(model, {"floor": floor}, (x,))

    def closing(x, floor):
        return gl.jit(lambda: shrink(x, floor))()

    model = Shrinking()
    for function in (model, member, member, closing):
        x, floors = torch.randn(5, 3, device=device) * 20, torch.rand(5, device=device) + 0.2
        given, floors = ((x,), floors * 0 + 1) if function is model else ((x, floors), floors)
        assert_same(torch.vmap(function)(*given), looped(shrink, x, floors))
    assert model.floor == 1


def test_a_lane_calls_vmap_in_its_turn(device):
    def row(xs, floor):
        return torch.vmap(lambda x: shrink(x, floor)[0])(xs)

    table = gl.jit(lambda xs, floors: torch.vmap(row, (None, 0))(xs, floors))
    for function in [table, torch.vmap(gl.jit(row), (None, 0))] * 3:
        xs, floors = torch.randn(4, 3, device=device) * 20, torch.rand(2, device=device) + 0.2
        want = [looped(shrink, xs, floor.expand(4))[0] for floor in floors]
        assert_same(function(xs, floors), torch.stack(want))


def test_lanes_with_an_operator_that_is_not_covered_run_masked(device):
    def rising(x):
        while x[0] < 10:
            x = x.cummax(0).values + x.abs()
        return (x,)

    x = torch.rand(3, 4, device=device) + 0.1
    assert_same(torch.vmap(jitted := gl.jit(rising))(x), looped(rising, x))
    assert is_masked(jitted, 3)


def test_a_few_large_lanes_run_masked(device):
    x, floors = torch.randn(2, 60_000, device=device) * 4, torch.rand(2, device=device) + 0.5
    jitted = gl.jit(shrink)
    assert_same(torch.vmap(jitted)(x, floors), looped(shrink, x, floors))
    assert is_masked(jitted, 2) or device == "cpu"


@pytest.mark.parametrize("options", [{"compile": False}, {"lowering": "native"}])
def test_masked_lanes_that_are_idle_do_no_harm(device, options):
    table, jitted = torch.rand(7, device=device), gl.jit(walk_table, **options)
    starts, divisors = torch.tensor([[0, 9, 5, 2, 1], [3, 0, 1, 0, 64]], device=device)
    got = torch.vmap(jitted, (None, 0, 0))(table, starts, divisors)
    assert_same(got, looped(walk_table, table.expand(5, 7), starts, divisors))
    assert is_masked(jitted, 5)


@pytest.mark.parametrize("seed", seeds(6))
def test_random_programs_equal_a_loop_over_their_lanes(device, seed):
    program = ArrayProgram(seed, SMALL, statements=5)
    print(program.text)
    function = define(program.text)
    lanes = [[each.clone() for each in arguments()] for arguments in program.calls(device)]
    stacked = [torch.stack(row) for row in zip(*lanes, strict=True)]
    got = torch.vmap(gl.jit(function, compile=seed % 2 == 0))(*stacked)
    for at, lane in enumerate(lanes):
        assert_same(tree_map(operator.itemgetter(at), got), function(*lane))
        assert_same(tuple(each[at] for each in stacked), tuple(lane), "the arguments")


def test_lanes_change_their_own_arguments_and_pythons_state(device):
    def halve(x, log=None):
        while x.sum() > 1:
            x /= 2
        if log is not None:
            log.append(1)
        return x.sum()

    x, log = torch.tensor([[8.0, 8], [0, 1], [3, 0]], device=device), []
    for given in ({}, {"log": log}):
        changed = x.clone()
        assert torch.vmap(gl.jit(halve))(changed, **given).tolist() == [1, 1, 0.75]
        assert changed.tolist() == [[0.5, 0.5], [0, 1], [0.75, 0]]
    assert log == [1] * 3


def test_lanes_follow_a_number_in_a_cpu_tensor(device):
    floor, x = torch.tensor(1.0), torch.randn(4, 3, device=device) * 20
    mapped = torch.vmap(gl.jit(lambda x: shrink(x, floor)))
    for _ in range(2):
        floor.add_(2)
        assert_same(mapped(x), looped(lambda x: shrink(x, floor), x))


def test_a_lanes_error_and_the_limits_are_raised(device):
    def checked(x):
        while x > 1:
            x = x / 2
            if x == 3:
                raise ValueError("three")
        return x

    def mapped(*values, **options):
        return torch.vmap(gl.jit(checked, **options))(torch.tensor(values, device=device))

    assert mapped(8.0, 0.5, max_iterations=3).tolist() == [1, 0.5]
    with pytest.raises(ValueError, match="three"):
        mapped(8.0, 12.0)
    with pytest.raises(gl.LimitError, match="max_iterations=3"):
        mapped(8.0, 16.0, max_iterations=3)
    with pytest.raises(gl.LimitError, match="timeout"):
        mapped(8.0, torch.inf, timeout=0.2)


def test_a_long_lane_pauses_and_goes_on(device):
    def count_up(n):
        total, k = torch.zeros(3, dtype=torch.int64, device=n.device), 0
        while k < n:
            total, k = total + k, k + 1
        return total

    lengths = torch.tensor([3, 1_000_000 if has_kernels(device) else 100, 0], device=device)
    assert_same(torch.vmap(gl.jit(count_up))(lengths)[:, 2], lengths * (lengths - 1) // 2)


def test_draws_follow_the_rules_of_vmap(device):
    def walk(x):
        while x < 3:
            x = x + torch.rand((), device=x.device) * torch.empty_like(x).uniform_(0.5, 1)
        return x

    def mapped(x, *rules):
        function = jitted
        for rule in reversed(rules):
            function = torch.vmap(function, randomness=rule)
        torch.manual_seed(1)
        return function(x)

    x, jitted = torch.tensor([0.0, 1, 2, 0], device=device), gl.jit(walk)
    assert len(mapped(x, "different").unique()) == 4 and is_masked(jitted, 4)
    alone = [(torch.manual_seed(1), walk(lane))[1] for lane in x]
    assert_same(mapped(x, "same"), torch.stack(alone))
    rows = mapped(torch.zeros(3, 2, device=device), "same", "different")
    assert len(rows.unique()) == len(rows[0].unique()) == 2
    with pytest.raises(RuntimeError, match="randomness"):
        mapped(x, "error")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_lanes_of_a_parameter_run_together_where_no_gradient_is_taken(device, mode):
    x, floors = torch.randn(4, 3, device=device) * 20, torch.rand(4, device=device) + 0.2
    x.requires_grad_()
    with mode():
        assert_same(torch.vmap(jitted := gl.jit(shrink))(x, floors), looped(shrink, x, floors))
    assert_form(jitted, "lanes of one thread", device)


def test_lanes_that_change_pythons_state_have_gradients_too(device):
    def logged(x):
        log.append(1)
        return shrink(x, 1)[:1]

    x, log = (torch.randn(4, 3, device=device) * 20).requires_grad_(), []
    want = torch.autograd.grad(looped(logged, x)[0].sum(), x)
    for mapped in [torch.vmap(gl.jit(logged)), gl.jit(torch.vmap(logged))] * 2:
        log.clear()
        assert_same(torch.autograd.grad(mapped(x)[0].sum(), x), want)
        assert len(log) == 4
