"""A tensor's test goes to the device wherever there is source, and no loop is traced for ever."""

import functools
import sys

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import DEVICES, check  # noqa: E402


@pytest.fixture(params=DEVICES)
def xs(request):
    return [torch.linspace(-1, 2, 4, device=request.param) * k for k in (1, -3, 0.01, 40)]


def halve(x):
    while x.norm() > 1:
        x = x / 2
    return x


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return halve(x)

    @staticmethod
    def backward(context, gradient):
        return halve(gradient)


def in_an_autograd_function(x):
    x = x.clone().requires_grad_()
    y = Halve.apply(x)
    return y.detach(), torch.autograd.grad(y, x, x.detach() * 3)


class Shrink(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.copy_(halve(weight))


def in_an_optimizer(x):
    Shrink([x], {}).step()
    return x


def in_a_checkpoint(x):
    return torch.utils.checkpoint.checkpoint(halve, x, use_reentrant=False)


def halves(x):
    for scale in (1, 3):
        yield halve(x * scale) if x[0] > 0 else x


def in_a_generator(x):
    return list(halves(x)), list(map(halve, [x])), functools.reduce(lambda y, _: halve(y), "a", x)


class Small:
    def __init__(self, x):
        self.__x = halve(x)

    @property
    def doubled(self):
        return halve(self.__x * 2)

    def __getitem__(self, scale):
        return halve(self.__x * scale)

    def __matmul__(self, other):
        return halve(self.__x * other)

    def __bool__(self):
        return bool(self.__x[0] > 0)


def in_special_methods(x):
    small = Small(x)
    return small.doubled, small[5], small @ x, 1 if small else 2


def from_numpy(x):
    numpy = pytest.importorskip("numpy")
    return x + torch.from_numpy(numpy.arange(4)).to(x.device)


def byte_mask(x):
    return torch.where((x > 0).byte(), x, -x)


@pytest.mark.filterwarnings("ignore:where received a uint8")
@pytest.mark.parametrize(
    "function",
    [
        in_an_autograd_function,
        in_an_optimizer,
        in_a_checkpoint,
        in_a_generator,
        in_special_methods,
        from_numpy,
        byte_mask,
    ],
)
def test_it_gives_eagers_bits(function, xs):
    assert check(function, *xs).recordings == 1


def test_a_long_while_on_python_values_is_one_loop(xs):
    def integrate(x):
        t = 0.0
        while t < 100:
            x, t = x - 1e-5 * x, t + 1e-5
        return x

    # Ten million passes, of which the test waits for few.
    with pytest.raises(gl.LimitError, match="max_iterations"):
        gl.jit(integrate, compile=False, strict=True, max_iterations=10)(xs[0])


def test_ten_million_passes_without_a_tensor_are_left_to_python(xs):
    def count(x):
        n = 0
        while n < 10_000_000:
            n += 1
        return x * n

    with pytest.raises(gl.CaptureError, match="too many passes"):
        gl.jit(count, strict=True)(xs[0])


@pytest.mark.parametrize("depth", [70, 700])
def test_a_nest_that_is_too_deep_is_refused(xs, depth, request):
    # As after Inductor has run.
    request.addfinalizer(functools.partial(sys.setrecursionlimit, sys.getrecursionlimit()))
    sys.setrecursionlimit(5000)

    def nest(x, depth):
        while x.abs().sum() > 2.0**-depth:
            x = nest(x / 2, depth - 1) if depth else x / 2
        return x

    with pytest.raises(gl.CaptureError, match="nest too deep"):
        gl.jit(nest, compile=False, strict=True)(xs[0], depth)


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
def test_a_recursion_that_doubles_with_each_level_is_left_to_python():
    def area(a, b, depth):
        middle = (a + b) / 2
        if depth == 0 or (a.exp() + b.exp() - 2 * middle.exp()).abs() < 1e-2:
            return (b - a) * middle.exp()
        return area(a, middle, depth - 1) + area(middle, b, depth - 1)

    ends = torch.tensor(0.0), torch.tensor(2.0)
    assert torch.equal(gl.jit(area, compile=False)(*ends, 40), area(*ends, 40))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_a_scripted_function_loops_on_the_device(xs):
    @torch.jit.script
    def shrink(x, rate: float):
        while x.abs().sum() > 1:
            x = x / rate
        return x, torch.full([1], rate)

    jitted = check(lambda x: shrink(x, 2), *xs)
    assert len(jitted.report.loops) == 1


def test_a_refusal_deep_in_a_nest_is_not_tried_at_every_level(xs):
    def nest(x, depth):
        while x.abs().sum() > 2.0**-depth:
            x = nest(x / 2, depth - 1) if depth else x * x.data_ptr()
        return x

    with pytest.raises(gl.CaptureError, match="address"):
        gl.jit(nest, compile=False, strict=True)(xs[0], 22)
