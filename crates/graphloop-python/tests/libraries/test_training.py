"""Models that are trained through other people's loops follow eager's loss curve."""

import importlib
import os

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

HAS_GPU = gl.has_gpu() and torch.cuda.is_available()
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="no GPU"))]


def library(name):
    if os.environ.get("GRAPHLOOP_REQUIRE_LIBRARIES"):
        return importlib.import_module(name)
    return pytest.importorskip(name, reason=f"{name} is not installed")


class Field(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))

    def forward(self, _, y):
        return super().forward(y)


def neural_ode(solver):
    solve, field = getattr(library("torchdiffeq"), solver), Field()
    field.register_buffer("times", torch.linspace(0, 2, 4))
    return field, lambda x: (solve(field, x, field.times, rtol=1e-6)[1:] + x).square().mean()


def iterate(step, z):
    while True:
        old, z = z, step(z)
        if (z - old).abs().max() < 1e-9:
            return z


def unrolled_equilibrium():
    layer = torch.nn.Linear(2, 2)
    return (
        layer,
        lambda x: (iterate(lambda z: (layer(z) / 2 + x).tanh(), x * 0) + x).square().mean(),
    )


def implicit_equilibrium():
    """A hook solves for the gradient at the fixed point."""
    layer = torch.nn.Linear(2, 2)

    def loss(x):
        def step(z):
            return (layer(z) / 2 + x).tanh()

        with torch.no_grad():
            z = iterate(step, x * 0)
        z = step(z)
        start = z.detach().requires_grad_()
        image = step(start)

        def solve(slope):
            def pull(u):
                return torch.autograd.grad(image, start, u, retain_graph=True)[0] + slope

            return iterate(pull, slope)

        z.register_hook(solve)
        return (z + x).square().mean()

    return layer, loss


def sinkhorn_loss():
    ot, layer = library("ot"), torch.nn.Linear(2, 2)

    def loss(x):
        weights = x.new_full((len(x),), 1 / len(x))
        return ot.sinkhorn2(weights, weights, ot.dist(layer(x), x + 1), 0.5)

    return layer, loss


MODELS = {
    "odeint": lambda: neural_ode("odeint"),
    "odeint_adjoint": lambda: neural_ode("odeint_adjoint"),
    "unrolled": unrolled_equilibrium,
    "implicit": implicit_equilibrium,
    "sinkhorn": sinkhorn_loss,
}


def train(name, device, decorate):
    torch.manual_seed(0)
    model, loss = MODELS[name]()
    model.to(device, torch.float64)
    x, loss = torch.randn(12, 2).to(device, torch.float64), decorate(loss)
    optimizer, curve = torch.optim.Adam(model.parameters(), 0.03), []
    for _ in range(8):
        optimizer.zero_grad()
        (value := loss(x)).backward()
        optimizer.step()
        curve.append(value.item())
    return loss, curve


@pytest.mark.filterwarnings("error::graphloop.CaptureWarning")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_it_follows_eagers_loss_curve(name, device):
    jitted, got = train(name, device, gl.jit(compile=device == "cuda"))
    _, want = train(name, device, lambda loss: loss)
    assert got == pytest.approx(want, rel=1e-6) and want[-1] < want[0]
    # The forward pass's loop, and the backward pass's.
    assert sum("while" in str(entry) for entry in jitted.explain().entries) >= 2
    assert not any(
        each.kind == "loop" and each.line.file == __file__ for each in jitted.explain().in_python
    )
