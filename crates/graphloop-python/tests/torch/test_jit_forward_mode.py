"""Forward-mode differentiation inside a decorated function."""

import warnings

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from jit_support import DEVICES, assert_same, check, check_gradients  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.func import grad, hessian, jacfwd, jvp  # noqa: E402

import graphloop as gl  # noqa: E402

pytestmark = pytest.mark.parametrize("device", DEVICES)


def targets(device, **options):
    rows = [[1.0, -2, 3], [40, 5, -6]]
    return [torch.tensor(row, dtype=torch.float64, device=device, **options) for row in rows]


def test_newtons_method_takes_its_jacobian_in_the_loop(device):
    def solve(a):
        def residual(x):
            return x**3 + x + 0.1 * x.roll(1) - a

        x = torch.zeros_like(a)
        while residual(x).norm() > 1e-9:
            x = x - torch.linalg.solve(jacfwd(residual)(x), residual(x))
        return x

    check(solve, *targets(device))
    check_gradients(solve, *((each,) for each in targets(device, requires_grad=True)))


def test_a_hessian_in_the_loop(device):
    def minimise(a):
        def energy(x):
            return (x**4 / 4 + x * x / 2 - a * x).sum()

        x = torch.zeros_like(a)
        while (slope := grad(energy)(x)).norm() > 1e-9:
            x = x - torch.linalg.solve(hessian(energy)(x), slope)
        return x

    check(minimise, *targets(device))


def test_a_tangent_of_zero_stays_zero_beside_infinity(device):
    def shifted(a):
        huge = a * torch.inf
        return jvp(lambda x: (x + huge) * 2 + huge * huge, (a,), (torch.ones_like(a),))[1]

    check(shifted, *targets(device))


def sines(x):
    while x.abs().sum() > 1.5:
        x = x.sin()
    return x


def by_dual_tensors(a):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(sines(forward_ad.make_dual(a, torch.ones_like(a)))))


def by_jvp(a):
    return jvp(lambda x: sines(x), (a,), (torch.ones_like(a),))


@pytest.mark.parametrize("function", [by_dual_tensors, by_jvp])
def test_a_tangent_goes_through_a_loop(device, function):
    warnings.filterwarnings("ignore", "(?s).*stays on the host")
    jitted = gl.jit(function)
    for a in targets(device):
        assert_same(jitted(a), function(a))
