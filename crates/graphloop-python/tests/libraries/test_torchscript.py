"""Modules of TorchScript, which the newest PyTorch cannot make, and whose state C++ keeps."""

import io

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

pytestmark = [
    pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]


class Step(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(3)
        self.rate, self.shifts = 0.5, [torch.zeros(3), torch.ones(3)]
        self.register_buffer("scale", torch.ones(3))

    def forward(self, x):
        return self.rate * self.scale * self.norm(x) + self.shifts[1]


class Counter(torch.nn.Module):
    totals: list[torch.Tensor]

    def __init__(self):
        super().__init__()
        self.calls, self.totals = 0, []

    def forward(self, x):
        self.calls += 1
        self.totals.append(x.sum())
        return x + self.calls


def loaded(module):
    torch.jit.save(torch.jit.script(module), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


@torch.no_grad()
def settle(step, x):
    while x.abs().max() > 0.1:
        x = (x + step(x).tanh() / 100) / 2
    return x


CHANGES = {
    "its mode": lambda step: step.train(not step.training),
    "a child's mode": lambda step: step.norm.train(not step.norm.training),
    "a number": lambda step: setattr(step, "rate", step.rate + 1),
    "a buffer": lambda step: setattr(step, "scale", step.scale + 1),
    "a list": lambda step: setattr(step, "shifts", [each - 1 for each in step.shifts]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("part", [lambda step: step, lambda step: step.forward])
def test_a_call_sees_what_has_changed(change, part):
    ours, theirs, x = loaded(Step()), loaded(Step()), torch.arange(12.0).view(4, 3)
    jitted = gl.jit(settle, compile=False, strict=True)
    for _ in range(4):
        torch.testing.assert_close(jitted(part(ours), x), settle(part(theirs), x), rtol=0, atol=0)
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
        CHANGES[change](ours), CHANGES[change](theirs)


def test_a_module_that_stays_the_same_is_not_recorded_again():
    step, x = loaded(Step()).eval(), torch.ones(4, 3)
    step(x)
    jitted = gl.jit(settle, compile=False, strict=True)
    for _ in range(3):
        jitted(step, x)
    assert jitted.recordings == 1


def test_a_module_changes_itself_once_in_each_call():
    ours, theirs = loaded(Counter()), loaded(Counter())
    jitted = gl.jit(lambda counter, x: counter(x), compile=False)
    for size in range(3):
        x = torch.full((2,), float(size))
        assert torch.equal(jitted(ours, x), theirs(x))
        assert (ours.calls, ours.totals) == (theirs.calls, theirs.totals)


class Twice(torch.nn.Module):
    def forward(self, x):
        return 2 * x


class Thrice(torch.nn.Module):
    def forward(self, x):
        return 3 * x


def test_modules_with_equal_attributes_keep_their_own_code():
    jitted = gl.jit(lambda module, x: module(x), compile=False, strict=True)
    modules = loaded(Twice()), loaded(Thrice())
    assert [jitted(each, torch.ones(())).item() for each in modules * 3] == [2, 3] * 3


def gate(x):
    return (x * 0.5).tanh() * x.sigmoid() + 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="TorchScript fuses only on a GPU")
@pytest.mark.parametrize("kind", ["module", "traced function"])
def test_code_that_torchscript_has_fused_loops_on_the_device(kind):
    x, plain = 9 * torch.randn(5, 3, device="cuda"), Step().cuda().eval()
    plain.shifts = [each.cuda() for each in plain.shifts]
    step = torch.jit.script(plain) if kind == "module" else torch.jit.trace(gate, x)
    want, jitted = settle(step, x), gl.jit(settle, strict=True)
    assert "TensorExprGroup" in str(torch.jit.last_executed_optimized_graph())
    for _ in range(2):
        torch.testing.assert_close(jitted(step, x), want)
        torch.testing.assert_close(settle(step, x), want)
