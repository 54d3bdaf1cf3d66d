"""`torch.vmap` inside a decorated function is part of its one graph."""

import operator
import warnings

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from jit_array_programs import SMALL, ArrayProgram  # noqa: E402
from jit_lanes import (  # noqa: E402
    assert_form,
    each_device,  # noqa: F401
    has_kernels,
    looped,
    shrink,
    walk_table,
)
from jit_support import assert_same, define, seeds, strictly  # noqa: E402
from torch.utils._pytree import tree_map  # noqa: E402

import graphloop as gl  # noqa: E402


def lanes_for_shrink(device, *lanes, size=3):
    return torch.randn(*lanes, size, device=device) * 20, torch.rand(lanes, device=device) + 0.2


@pytest.mark.parametrize("inner", [shrink, gl.jit(shrink)], ids=["plain", "decorated"])
def test_the_decorator_goes_around_vmap(device, inner):
    jitted = strictly(torch.vmap(inner))
    for _ in range(3):
        x, floors = lanes_for_shrink(device, 37)
        assert_same(jitted(x, floors), want := looped(shrink, x, floors))
    assert jitted.recordings == 1
    assert_form(jitted, "lanes of one thread", device)
    if has_kernels(device):
        (loop,) = jitted.report.loops
        assert (loop.entries, loop.iterations) == (37, want[1].sum())


def test_large_lanes_get_a_block_each(device):
    given = lanes_for_shrink(device, 3, size=700)
    assert_same((jitted := strictly(torch.vmap(shrink)))(*given), looped(shrink, *given))
    assert_form(jitted, "lanes of one block", device)


def test_nested_lanes_with_a_closure(device):
    @strictly
    def scaled(x, floors, scale):
        return torch.vmap(torch.vmap(lambda x, floor: shrink(x * scale, floor)))(x, floors)[0] + 1

    for scale in [*torch.tensor([1.0, 2], device=device), 3.0, 4.0, 5.0]:
        x, floors = lanes_for_shrink(device, 2, 4)
        want = looped(shrink, x.flatten(0, 1) * scale, floors.flatten())[0].view_as(x) + 1
        assert_same(scaled(x, floors, scale), want)
        assert len(scaled.report.loops) == 1


def test_dims_containers_and_chunks(device):
    def one(held, *, scale):
        return {"x": shrink(held["x"] * scale, held["floor"])[0], "name": "same"}

    x, floors = lanes_for_shrink(device, 3, size=5)
    want = looped(shrink, x.T * 3, floors[0].expand(5))[0].T
    dims = ({"x": 1, "floor": None},)
    jitted = strictly(torch.vmap(one, dims, {"x": 1, "name": None}))
    assert_same(jitted({"x": x, "floor": floors[0]}, scale=3), {"x": want, "name": "same"})
    chunked = strictly(torch.vmap(shrink, (1, None), chunk_size=2))
    assert_same(chunked(x * 3, floors[0])[0], want.T)


def test_an_ensemble_of_plain_modules(device):
    class Shrinking(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.floor = torch.nn.Parameter(torch.ones((), device=device))

        def forward(self, x):
            return shrink(x, self.floor)

    def member(x, floor):
        return torch.func.functional_call(model, {"floor": floor}, (x,))

    model, one, many = Shrinking(), strictly(member), strictly(torch.vmap(member))
    own = model.floor
    for _ in range(2):
        x, floors = lanes_for_shrink(device, 5)
        assert_same(one(x[0], floors[0]), shrink(x[0], floors[0]))
        assert_same(many(x, floors), looped(shrink, x, floors))
    assert model.floor is own and (one.recordings, many.recordings) == (1, 1)


def test_a_call_notices_what_the_mapped_function_reads(device):
    floor = 1.0
    jitted = strictly(torch.vmap(lambda x: shrink(x, floor)))
    x, floors = lanes_for_shrink(device, 4)
    for floor in (1.0, 4.0, floors[0], floors[1]):
        assert_same(jitted(x), looped(shrink, x, [floor] * 4))


@pytest.mark.parametrize("options", [{}, {"compile": False}, {"lowering": "native"}])
def test_lanes_inside_a_loop_and_after_an_early_return(device, options):
    def rounds(x, floors, mapped):
        total = torch.zeros((), dtype=torch.int64, device=x.device)
        if floors.min() < 0:
            return x, total
        while x.abs().max() < 500:
            small, passes = mapped(x, floors)
            x, total = x * 2 + small, total + passes.sum()
        return x, total

    jitted, mapped = strictly(rounds, **options), torch.vmap(shrink)
    x, floors = lanes_for_shrink(device, 6)
    for given in (-floors, floors, floors):
        want = rounds(x, given, lambda *batches: looped(shrink, *batches))
        assert_same(jitted(x, given, mapped), want)
    if has_kernels(device) and not options:
        outer, inner = jitted.report.loops
        assert (inner.entries, inner.iterations) == (6 * outer.iterations, want[1])
    else:
        assert len(jitted.report.loops) == 2


def test_lanes_grow_lists_and_take_gradients_of_their_own(device):
    def root(a):
        x, steps = torch.ones_like(a), []
        while (x * x - a).abs().max() > 1e-3:
            y = x.requires_grad_() * x - a
            steps.append((y / torch.autograd.grad(y.sum(), x)[0]).detach())
            x = x.detach() - steps[-1]
        return x, len(steps)

    squares = torch.rand(5, 2, device=device) * 50 + 2
    assert_same(strictly(torch.vmap(root))(squares), looped(root, squares), rtol=1e-5, atol=0)


def test_results_share_memory_as_under_pytorchs_batching(device):
    def parts(x, floor):
        y = shrink(x + 0, floor)[0]
        return y, y[1:], x[0], floor

    x, floors = lanes_for_shrink(device, 4)
    whole, tail, firsts, shared = strictly(torch.vmap(parts, (0, None)))(x, floors[0])
    assert_same((whole, tail, firsts, shared), looped(parts, x, floors[0].expand(4)))
    for each in (whole, x, floors):
        each.fill_(7)
    assert all((each == 7).all() for each in (tail, firsts, shared))


def test_masked_lanes_that_are_idle_do_no_harm(device):
    table = torch.rand(7, device=device)
    starts, divisors = torch.tensor([[0, 9, 5, 2, 1], [3, 0, 1, 0, 64]], device=device)
    for options in ({}, {"compile": False}):
        got = strictly(torch.vmap(walk_table, (None, 0, 0)), **options)(table, starts, divisors)
        assert_same(got, looped(walk_table, table.expand(5, 7), starts, divisors))


@pytest.mark.parametrize("seed", seeds(4))
def test_random_programs_equal_a_loop_over_their_lanes(device, seed):
    program = ArrayProgram(seed + 100, SMALL, statements=5)
    print(program.text)
    function = define(program.text)

    def on_copies(*args):
        copies = [each.clone() for each in args]
        return function(*copies), copies

    lanes = [[each.clone() for each in arguments()] for arguments in program.calls(device)]
    stacked = [torch.stack(row) for row in zip(*lanes, strict=True)]
    got = strictly(torch.vmap(on_copies), compile=seed % 2 == 0)(*stacked)
    for at, lane in enumerate(lanes):
        assert_same(tree_map(operator.itemgetter(at), got), on_copies(*lane))


def test_the_first_lanes_error_and_the_limits_are_raised(device):
    def checked(x):
        while x > 1:
            x = x / 2
            if x == 3:
                raise ValueError("three")
            assert x != 5, "five"
        return x

    def mapped(*values, **options):
        return strictly(torch.vmap(checked), **options)(torch.tensor(values, device=device))

    assert mapped(8.0, 0.5, max_iterations=3).tolist() == [1, 0.5]
    with pytest.raises(ValueError, match="three"):
        mapped(8.0, 48.0, 10.0)
    with pytest.raises(AssertionError, match="five"):
        mapped(8.0, 80.0, 6.0)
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

    jitted, longest = strictly(torch.vmap(count_up)), 1_000_000 if has_kernels(device) else 100
    for lengths in torch.tensor([[3, longest, 0], [longest, 1, 2]], device=device):
        assert_same(jitted(lengths)[:, 2], lengths * (lengths - 1) // 2)
        assert jitted.report.loops[0].iterations == longest + 3 * has_kernels(device)


def test_draws_follow_the_rules_of_vmap(device):
    def walk(x):
        while x < 3:
            x = x + torch.rand((), device=x.device)
        return x

    def drawn(function):
        torch.manual_seed(1)
        return function(torch.tensor([0.0, 1, 2, 0], device=device))

    for rule in ("different", "same"):
        want = drawn(torch.vmap(gl.jit(walk), randomness=rule))
        assert_same(drawn(strictly(torch.vmap(walk, randomness=rule))), want)
    with pytest.raises(RuntimeError, match="randomness"):
        drawn(gl.jit(torch.vmap(walk)))


def halve_argument(x, _):
    while x.sum() > 1:
        x /= 2
    return x.sum()


def halve_one_of_two(x, _):
    y = x if x[0] > 4 else x + 0
    y /= 2
    return y.sum()


def add_to_shared(x, held):
    held["total"] += shrink(x, 1)[0].sum()
    return x


def add_to_scratch(x, held):
    y = held["scratch"] if x[0] > 1 else x + 0
    y += shrink(x, 1)[0]
    return y * 1


def append(x, held):
    held["log"].append(1)
    return shrink(x, 1)[0]


def warn(x, _):
    warnings.warn("in a lane", stacklevel=1)
    return shrink(x, 1)[0]


@pytest.mark.parametrize(
    "lane", [halve_argument, halve_one_of_two, add_to_shared, add_to_scratch, append, warn]
)
def test_lanes_that_change_their_surroundings_leave_the_caller_to_python(device, lane):
    def caller(x, mapped):
        held = {"total": x.new_zeros(()), "scratch": x.new_zeros(2), "log": []}
        return mapped(x := x.clone(), held), x, held["total"], held["log"]

    def outcome(function, mapped):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            return function(x, mapped), sum("in a lane" in str(each.message) for each in seen)

    def by_lanes(x, held):
        return torch.vmap(lambda each: lane(each, held))(x)

    x = torch.tensor([[8.0, 8], [0, 1], [3, 0]], device=device)
    want = outcome(caller, lambda x, held: torch.stack([lane(each, held) for each in x]))
    assert_same(outcome(gl.jit(caller), by_lanes), want)
    with pytest.raises(gl.CaptureError, match=r"lanes of `torch\.vmap` print, or change"):
        strictly(caller)(x, by_lanes)


def test_gradients_flow_through_lanes_and_no_grad_makes_one_graph(device):
    def scaled(x, floors):
        return torch.vmap(lambda x, floor: shrink(x * weight, floor)[0])(x, floors)

    x, floors = lanes_for_shrink(device, 4)
    for needs in ("weight", "x"):
        weight = torch.tensor(1.5, device=device, requires_grad=needs == "weight")
        x.requires_grad_(needs == "x")
        source = x if needs == "x" else weight
        want = looped(shrink, x * weight, floors)[0]
        slopes = [torch.autograd.grad(y.sum(), source) for y in (gl.jit(scaled)(x, floors), want)]
        assert_same(*slopes, rtol=1e-5, atol=1e-6)
        with pytest.raises(gl.CaptureError, match="a gradient may flow through lanes"):
            strictly(scaled)(x, floors)
        with torch.no_grad():
            assert_same(strictly(scaled)(x, floors), want)


def test_a_caller_in_python_runs_its_lanes_in_every_call(device):
    def positive(x):
        if x.sum() < 0:
            raise ValueError("negative")
        return x * 2

    @gl.jit
    def rounds(x):
        while x.abs().max() < 10:
            try:
                x = torch.vmap(positive)(x)
            except ValueError:
                x = -x
        return x

    warnings.filterwarnings("ignore", "(?s).*stays on the host")
    for sign in (-1, 1, -1, 1, 1, 1, -1):
        x = torch.full((3, 2), sign * 3.0, device=device, requires_grad=True)
        assert_same(torch.autograd.grad(rounds(x).sum(), x)[0], torch.full_like(x, sign * 4))


def test_lanes_join_a_capture(device):
    jitted, (x, floors) = strictly(torch.vmap(shrink)), lanes_for_shrink(device, 5)
    with gl.capture(*[gl.cpu_stream()] * (device == "cpu")) as graph:
        got = jitted(x, floors)
    for _ in range(2):
        x.normal_(0, 30)
        graph.launch().wait()
        assert_same(got, looped(shrink, x, floors))
