"""Gradients through loops and branches are eager autograd's."""

import contextlib
import copy
import gc
import weakref

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

import torch.nn.functional as F  # noqa: E402
from jit_support import (  # noqa: E402
    DEVICES,
    assert_same,
    check_gradients,
    on_gpu,
    outcome_with_gradients,
    strictly,
    without_inductor,
)
from torch.utils._pytree import tree_leaves  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

CLOSE = {"rtol": 1e-7, "atol": 1e-9}


def leaves(device, *shapes, scale=1.0, seed=0):
    source = torch.Generator().manual_seed(seed)
    made = (torch.randn(shape, generator=source, dtype=torch.float64) for shape in shapes)
    return tuple((each * scale).to(device).requires_grad_() for each in made)


def fixed_point(x, W):
    z = torch.zeros_like(x)
    while True:
        new = torch.tanh(z @ W / 4 + x)
        if (new - z).abs().max() < 1e-7:
            return new
        z = new


def may_make_no_pass(x, W):
    while x.abs().sum() > 3:
        x = (x @ W).sin() * x.abs().mean() / 3
    return x * 2


def nested(x, W):
    total = x.sum()
    for k in range(40):
        step = 1.0
        while (x * step).norm() > 0.5 / (k + 1):
            step = step / 2
            total = total + (W * step).cos().mean()
        if total > 12:
            break
        if x[0, 0] > 0:
            x = x @ W * 0.6 + step
        else:
            x = torch.softmax(x, 1) - 0.2
            continue
        total = total * 0.9
    return x, total


def returns_early(x, W):
    for k in range(30):
        x = x @ W / 2 + 0.1 * k
        if x.max() > 2:
            return x.exp().log()
        if x.min() < -6:
            return -x
    return x + W.sum()


def indexed_writes(x, W):
    rows = x.new_zeros(20, *x.shape)
    rows[0] = x
    k = 1
    while k < 20 and rows[k - 1].abs().sum() > 0.05:
        rows[k] = (rows[k - 1].clone() @ W).tanh() / 3
        rows[k][0, 1:] *= 0.5
        rows[k - 1, :, 0] += rows[k, :, 1]
        k += 1
    return rows


def in_place(x, W):
    y, total = x * 1, torch.zeros((), dtype=x.dtype, device=x.device)
    while total < 9:
        y += (y.clone() @ W).sin() / 4
        y[0].mul_(0.9)
        y.t()[1] = W[0, : len(y)]
        total += F.relu(y * 1, inplace=True).mean() + 0.7
    return y, total


def growing_list(x, W):
    path = [x]
    while path[-1].norm() > 0.01:
        path.append((path[-1] @ W).tanh() / 4)
    return torch.stack(path).square().sum(0), path[len(path) // 2], path


def growing_tensor(x, W):
    basis = x[:1] / x[0].norm()
    while len(basis) < 3 + (x[0, 0] > 0):
        new = basis[-1] @ W
        new = new - (basis @ new) @ basis
        basis = torch.cat([basis, new[None] / new.norm()])
    return basis


def masked(x, W):
    while x.sum() < 30:
        x = x + (x[x > 0] * W[0, 0].abs() + 1e-3).log().abs().mean() + 1
    return x


def stopped(x, W):
    scale = x.new_ones(())
    while scale > 0.05:
        with torch.no_grad():
            size, column = x.norm(), W[0]
        x = (x @ W + column) / size + x.detach().sin() * W.data[1] + float(x[0, 0])
        scale = (scale * x.std().sigmoid()).detach()
    return x, scale, x.detach()


def truncated(x, W):
    k = 0
    while k < 5 + (x.sum() > 0):
        x = (x @ W).tanh()
        if k == 2:
            x = x.detach()
        k += 1
    return x


def untaken_nan(x, W):
    while x.abs().sum() < 40:
        if x.min() > 0:  # noqa: SIM108
            x = x + x.log().abs() + x.sqrt()
        else:
            x = x.abs() + W[0].abs()
    return x


def unused_infinity(x, W):
    """The last direction is 0 / 0, and nothing reads it."""
    left, direction = x * W[0], x
    while left.abs().max() > 0:
        x, left = x + direction, F.softshrink(left, 0.4)
        direction = left / left.square().sum().sqrt()
    return x


def unreached(x, W):
    if x.sum() > 1e9:
        x = torch.linalg.vector_norm(x @ W, dim=0) + x
    return x.cos()


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, x, steps):
        context.save_for_backward(x)
        return (x * steps).round() / steps

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        return (gradient * x.cos() if x.sum() > 0 else gradient), None


rounded = Rounded.apply


def straight_through(x, W):
    while x.abs().max() > 0.3:
        x = Rounded.apply(x @ W / 5, 64) + rounded(W[0], 8) / 99
    return x


class Implicit(torch.autograd.Function):
    @staticmethod
    def forward(context, x, W):
        z = fixed_point(x, W)
        context.save_for_backward(z, W)
        return z

    @staticmethod
    def backward(context, gradient):
        z, W = context.saved_tensors
        slope = 1 - z * z
        u = gradient * slope
        while True:
            new = (gradient + u @ W.T / 4) * slope
            if (new - u).abs().max() < 1e-12:
                return new, z.T @ new / 4
            u = new


def implicit(x, W):
    return Implicit.apply(x.sin(), W).square()


def forces(x, W):
    k = 0
    while k < 3 + (x.sum() > 0):
        (force,) = torch.autograd.grad((x @ W).tanh().sum(), x, create_graph=True)
        x, k = x - 0.1 * force, k + 1
    return x


def dropout(x, W):
    while x.abs().sum() < 60:
        x = x + F.dropout((x @ W).tanh().abs(), 0.3) * x.sign() + torch.randn_like(x) / 9
    return x


def checkpointed(x, W):
    while x.norm() < 9:
        x = x + checkpoint(lambda y: (y @ W).abs() + 0.2, x, use_reentrant=False)
    return x


def over_rows(x, W):
    state = x
    for row in W.repeat(5, 1):
        state = (state * row + 1).sin()
    return state


def solves(x, W):
    A = W @ W.T + torch.eye(4, dtype=W.dtype, device=W.device) * 2
    while x.norm() > 0.02:
        x = torch.linalg.solve(A, x.T).T.sort(1).values.cumsum(0) / 3
    return x.logsumexp(0), x.max(1)


def complex_numbers(x, W):
    z = torch.complex(x, x @ W)
    while z.abs().max() > 0.2:
        z = z.conj() * z.exp().sgn() / 2
    return z.imag


PROGRAMS = [
    *(fixed_point, may_make_no_pass, nested, returns_early, indexed_writes, in_place),
    *(growing_list, growing_tensor, masked, stopped, truncated, untaken_nan, unused_infinity),
    *(
        unreached,
        straight_through,
        implicit,
        forces,
        dropout,
        checkpointed,
        over_rows,
        solves,
        complex_numbers,
    ),
]


def calls(device):
    shapes = (3, 4), (4, 4)
    return [leaves(device, *shapes, scale=scale, seed=at) for at, scale in enumerate((1, 0.1, 0.9))]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tape_bytes", [None, 600])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda each: each.__name__)
def test_gradients_are_eagers(program, tape_bytes, device):
    check_gradients(program, *calls(device), tape_bytes=tape_bytes)


def halving(x, w):
    while x.abs().max() > 0.01:
        x = (x * w).sin() / 2
    return x


def gradients_of(function, *args):
    return torch.autograd.grad(function(*args).square().sum(), args, allow_unused=True)


@pytest.mark.parametrize("device", DEVICES)
class TestWithAutograd:
    @pytest.fixture(autouse=True)
    def quickly(self, device):
        with without_inductor() if device == "cpu" else contextlib.nullcontext():
            yield

    def test_a_modules_parameters_get_theirs_through_eager_code(self, device):
        torch.manual_seed(0)
        layers = torch.nn.Linear(4, 4, bias=False), torch.nn.BatchNorm1d(4), torch.nn.GELU()
        net = torch.nn.Sequential(*layers).to(device, torch.float64)

        def train(net, decorate):
            def settle(x):
                while x.abs().mean() < 3:
                    x = x + net(x)
                return x

            solve, optimizer = decorate(settle), torch.optim.Adam(net.parameters(), 0.01)
            for x in leaves(device, *[(5, 4)] * 4):
                optimizer.zero_grad()
                solve(solve(x.tanh()) / 4).var().backward()
                optimizer.step()
            return dict(net.state_dict())

        assert_same(train(copy.deepcopy(net), strictly), train(net, lambda f: f), **CLOSE)

    @pytest.mark.parametrize("rows", [3, 70_000])
    def test_several_calls_precede_a_backward_pass_which_can_be_repeated(self, device, rows):
        def both(function):
            *starts, w = leaves(device, (rows, 2), (rows, 2), (rows, 2), (2,))
            ends = [function(x * 10**at, w.sigmoid() + 0.7) for at, x in enumerate(starts)]
            first = torch.autograd.grad(ends[1].sum(), w, retain_graph=True)
            function(starts[0], w)
            (ends[0] * ends[1] + ends[2]).sum().backward()
            return first, w.grad, [x.grad for x in starts]

        assert_same(both(strictly(halving)), both(halving), **CLOSE)

    def test_a_second_backward_pass_needs_retain_graph(self, device):
        loss = strictly(halving)(*leaves(device, 3, 3)).sum()
        loss.backward()
        with pytest.raises(RuntimeError, match="backward through the graph a second time"):
            loss.backward()

    def test_changing_an_input_raises_only_if_autograd_saves_it(self, device):
        def shifted(x, w, shift):
            return halving((x + shift).sin(), w)

        want, jitted = gradients_of(shifted, *leaves(device, 3, 3, 3)), strictly(shifted)
        args = leaves(device, 3, 3, 3)
        losses = [jitted(*args).square().sum() for _ in range(2)]
        with torch.no_grad():
            args[0].add_(1), args[2].zero_()
        assert_same(torch.autograd.grad(losses[0], args), want, **CLOSE)
        with torch.no_grad():
            args[1].add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            losses[1].backward()

    def test_an_argument_that_is_written_gets_its_new_history(self, device):
        def fill(rows, x, w):
            for k in range(len(rows) - 1):
                rows[k + 1] += (x := halving(x + 1, w))

        def through(function):
            x, w = leaves(device, 3, 3)
            rows = x.repeat(20, 1)
            function(rows[1:], x, w)
            return rows, torch.autograd.grad(rows.square().sum(), (x, w))

        assert_same(through(strictly(fill)), through(fill), **CLOSE)

    def test_more_passes_than_the_tape_holds_repeat_no_effect(self, device):
        def long(x, passes, calls):
            calls += 1
            for _ in range(passes):
                x = x.sin() + torch.rand_like(x) / 99
            return x

        (x,), count = leaves(device, 3), torch.zeros((), device=device)
        lengths = (torch.tensor(n, device=device) for n in (5, 700, 20))
        jitted = check_gradients(long, *((x, n, count) for n in lengths), compile=True)
        assert jitted.recordings == 1

    def test_what_is_saved_is_freed_with_the_result(self, device, monkeypatch):
        from graphloop._jit.execution import tapes

        kept, begin = [], tapes.Tapes.begin
        monkeypatch.setattr(
            tapes.Tapes, "begin", lambda *a: (made := begin(*a), kept.append(weakref.ref(made)))[0]
        )
        jitted, args = strictly(halving), leaves(device, 3, 3)
        jitted(*args)
        gc.collect()
        results = [jitted(*args), jitted(*args)]
        assert sum(each() is not None for each in kept) == 2
        results.pop()
        results[0].sum().backward()
        assert not any(each() for each in kept)

    def test_the_tapes_keep_to_the_budget(self, device):
        def wander(x, passes):
            for _ in range(passes):
                x = x + x.sin() / 999
            return x

        (x,), budget = leaves(device, 128), 40 << 10
        passes = torch.tensor(2000, device=device)
        jitted = check_gradients(wander, (x, passes), tape_bytes=budget, compile=True)
        assert budget / 4 < jitted._latest.tape_bytes <= budget
        assert jitted.report.loops[0].iterations == 2000

    def test_a_call_without_a_gradient_has_no_tape(self, device):
        def constant(x, w):
            return halving(x * 2, w).detach()

        args, plain = leaves(device, 3, 3), strictly(constant)
        plain(*(each.detach() for each in args))
        assert not (jitted := strictly(constant))(*args).requires_grad
        assert jitted.ir() == plain.ir()

    def test_gradcheck_passes(self, device):
        args = leaves(device, (3, 4), (4, 4))
        assert torch.autograd.gradcheck(strictly(may_make_no_pass), args, check_batched_grad=False)

    @pytest.mark.parametrize("program", [nested, straight_through, dropout, implicit])
    def test_second_derivatives_run_in_python(self, device, program):
        def penalty(function):
            args = calls(device)[0]
            torch.manual_seed(0)
            loss = sum(each.square().sum() for each in tree_leaves(function(*args)))
            slopes = torch.autograd.grad(loss, args, create_graph=True)
            return torch.autograd.grad(sum(each.sin().sum() for each in slopes), args)

        with pytest.warns(gl.CaptureWarning, match="plain PyTorch"):
            assert_same(penalty(gl.jit(program)), penalty(program), rtol=1e-6, atol=1e-9)

    def test_forward_mode_and_hooks_run_in_python(self, device):
        def hooked(x, w):
            while x.abs().max() > 0.01:
                x = (x * w).sin() / 2
                x.register_hook(lambda gradient: gradient * 3)
            return x

        args = leaves(device, 3, 3)
        with pytest.warns(gl.CaptureWarning, match="register_hook"):
            assert_same(gradients_of(gl.jit(hooked), *args), gradients_of(hooked, *args))
        with pytest.warns(gl.CaptureWarning, match="stays on the host"):
            got, want = (torch.func.jvp(each, args, args) for each in (gl.jit(halving), halving))
        assert_same(got, want)

    def test_a_loop_takes_gradients_through_work_from_before_the_call(self, device):
        def adjoint(image, start, slope):
            u = slope
            while (new := torch.autograd.grad(image, start, u, retain_graph=True)[0] + slope).sub(
                u
            ).norm() > 1e-9:
                u = new
            return new

        jitted = strictly(adjoint)
        for seed, (step, factor) in enumerate(
            [(torch.tanh, 3), (torch.tanh, 3), (torch.sin, 3), (torch.sin, 4)]
        ):
            start, W, slope = leaves(device, 4, (4, 4), 4, seed=seed)
            args = step(start.cos() @ W.t().exp().sin()) / factor, start, slope.detach()
            assert_same(jitted(*args), adjoint(*args), **CLOSE)
        assert jitted.recordings == 3

    def test_a_backward_pass_with_effects_runs_in_python(self, device):
        seen = []

        class Counted(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                return x / 2

            @staticmethod
            def backward(context, gradient):
                seen.append(None)
                return gradient * len(seen)

        def counted(x):
            while x.abs().max() > 0.01:
                x = Counted.apply(x)
            return x

        want, _ = gradients_of(counted, *leaves(device, 3)), seen.clear()
        with pytest.warns(gl.CaptureWarning, match="it has effects"):
            assert_same(gradients_of(gl.jit(counted), *leaves(device, 3)), want)

    def test_a_function_that_is_applied_out_of_sight_runs_in_python(self, device):
        unseen = eval("lambda x: apply(x, 64)", {"apply": rounded})

        def loop(x):
            while x.abs().max() > 0.3:
                x = unseen(x / 2)
            return x

        with pytest.warns(gl.CaptureWarning, match="without source"):
            got = gradients_of(gl.jit(loop), *leaves(device, 3))
        assert_same(got, gradients_of(loop, *leaves(device, 3)))

    def test_regions_carry_gradients(self, device):
        def stages(x, w):
            for scale in x.detach().cpu().numpy():
                x = halving(x + float(scale), w)
            return x

        jitted = check_gradients(stages, leaves(device, 3, 3), strict=False, compile=True)
        assert jitted.report.loops[0].entries == 3

    @pytest.mark.parametrize("is_reentrant", [False, True])
    def test_under_checkpoint(self, device, is_reentrant):
        def through(function):
            x, w = leaves(device, 3, 3)
            checkpoint(function, x, w, use_reentrant=is_reentrant).sum().backward()
            return x.grad, w.grad

        assert_same(through(strictly(halving)), through(halving), **CLOSE)

    def test_under_autocast(self, device):
        def layers(x, W):
            for _ in range(3 + (x.sum() > 0)):
                x = (x @ W).tanh().float()
            return x

        def through(function):
            args = [each.detach().float().requires_grad_() for each in calls(device)[0]]
            with torch.autocast(device, torch.bfloat16):
                result = function(*args)
            return result, torch.autograd.grad(result.sum(), args)

        jitted = strictly(layers)
        assert_same(through(jitted), through(layers), rtol=0.03, atol=0.03)

    def test_a_recurrent_layer_in_a_loop(self, device):
        torch.manual_seed(0)
        layer = torch.nn.GRU(4, 4).to(device, torch.float64)

        def again(x):
            while x.abs().mean() < 2:
                x = x + layer(x[:, None])[0][:, 0]
            return x

        check_gradients(again, leaves(device, (3, 4)), parameters=[*layer.parameters()])

    def test_torch_func(self, device):
        def loss(function):
            return lambda x, w: function(x.cos(), w).square().sum()

        def transforms(function):
            x, w = (each.detach() for each in leaves(device, 3, 3))
            slope, value = torch.func.grad_and_value(loss(function), (0, 1))(x, w)
            return slope, value, torch.func.jacrev(function)(x, w)

        assert_same(transforms(strictly(halving)), transforms(halving), **CLOSE)

    def test_each_samples_gradient_under_functional_call(self, device):
        class Solver(torch.nn.Linear):
            def forward(self, x):
                return halving(super().forward(x), self.bias)

        torch.manual_seed(0)
        model, (xs,) = Solver(3, 3).to(device, torch.float64), leaves(device, (4, 3))
        want = [torch.autograd.grad(model(x).sum(), [*model.parameters()]) for x in xs]
        Solver.forward = strictly(Solver.forward)
        slope = torch.func.grad(lambda own, x: torch.func.functional_call(model, own, x).sum())
        got = torch.vmap(slope, (None, 0))(dict(model.named_parameters()), xs)
        assert_same([*got.values()], [*map(torch.stack, zip(*want, strict=True))], **CLOSE)

    def test_a_transforms_tensor_in_a_closure_gets_its_gradient(self, device):
        x, w = leaves(device, 3, 3)
        got = torch.func.grad(lambda w: strictly(lambda x: halving(x, w))(x).sum())(w)
        assert_same(got, torch.autograd.grad(halving(x, w).sum(), w)[0], **CLOSE)

    @pytest.mark.parametrize("kernels", ["always", "never"])
    def test_vmap_inside_and_outside_a_gradient(self, device, kernels, monkeypatch):
        monkeypatch.setenv("GRAPHLOOP_KERNELS", kernels)
        x, w = leaves(device, (5, 3), 3)
        jitted = strictly(halving)
        want = gradients_of(lambda x, w: torch.stack([halving(row, w) for row in x]), x, w)
        assert_same(gradients_of(torch.vmap(jitted, (0, None)), x, w), want, **CLOSE)
        each = torch.vmap(torch.func.grad(lambda w, row: jitted(row, w).sum()), (None, 0))(w, x)
        want = [torch.autograd.grad(halving(row, w).sum(), w)[0] for row in x]
        assert_same(each, torch.stack(want), **CLOSE)
        assert ("lanes of" in str(jitted.explain())) == (kernels == "always")

    @pytest.mark.parametrize("tape_bytes", [None, 3000])
    @pytest.mark.parametrize("program", [nested, unused_infinity, straight_through])
    def test_nested_lanes(self, device, program, tape_bytes, monkeypatch):
        monkeypatch.setenv("GRAPHLOOP_KERNELS", "always")

        def looped(x, W):
            lanes = [tree_leaves(program(lane, W)) for lane in x.flatten(0, 1)]
            return [torch.stack(each).unflatten(0, (2, 3)) for each in zip(*lanes, strict=True)]

        jitted = strictly(program, tape_bytes=tape_bytes)
        mapped = torch.vmap(torch.vmap(jitted, (0, None)), (0, None))
        args = leaves(device, (2, 3, 3, 4), (4, 4))
        got, want = (outcome_with_gradients(each, args)[:2] for each in (mapped, looped))
        assert_same(tree_leaves(got), tree_leaves(want), **CLOSE)

    def test_distributed_data_parallel(self, device, tmp_path):
        class Solver(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.w = torch.nn.Parameter(leaves(device, 3, seed=1)[0])

            @strictly
            def forward(self, x):
                return halving(x, self.w)

        distributed, (x,) = torch.distributed, leaves(device, 3)
        distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
        try:
            model = torch.nn.parallel.DistributedDataParallel(Solver())
            for _ in range(2):
                model.zero_grad()
                model(x).square().sum().backward()
        finally:
            distributed.destroy_process_group()
        assert_same(model.module.w.grad, gradients_of(halving, x, model.module.w)[1], **CLOSE)


@on_gpu
def test_running_out_of_memory_is_an_error_and_nothing_is_lost():
    def long(x, passes):
        for _ in range(passes):
            x = x.sin()
        return x

    x, jitted = (
        torch.ones(1 << 24, device="cuda", requires_grad=True),
        strictly(long, tape_bytes=1 << 50),
    )
    with pytest.raises(torch.OutOfMemoryError):
        jitted(x, torch.tensor(5000, device="cuda")).sum().backward()
    few = torch.tensor(3, device="cuda")
    got, want = (torch.autograd.grad(each(x, few).sum(), x) for each in (jitted, long))
    assert_same(got, want, rtol=1e-5, atol=0)
