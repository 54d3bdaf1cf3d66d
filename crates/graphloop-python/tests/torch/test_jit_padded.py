"""No result depends on the padding of a tensor whose size depends on the data."""

import random

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import (  # noqa: E402
    DEVICES,
    assert_same,
    check,
    check_gradients,
    define,
    outcome_with_gradients,
    seeds,
)

pytestmark = pytest.mark.usefixtures("graphs_run_as_they_are")

CLOSE = {"rtol": 1e-9, "atol": 1e-11}
HEAD = """\
import torch
from torch.nn import functional as F

def main(x):
    x = x * 1
    keep = x[:, 0] > 0
    y, eye = x[keep], torch.eye(4).to(x)
    at = (y[:, 1].abs() * 9).long() % 7
"""
SMOOTH = [
    "y.sort(1).values, y.topk(2).values, y.roll(1, 1), y.flip(1), y.chunk(2, 1)",
    "y.sort(0, descending=True).values, y[:, 1].argsort(), y.flip(0), y.flip(0, 1)",
    "F.normalize(y), F.glu(y), F.pad(y, (1, 2)), y[:, [3, 0]], torch.stack([y, y * y], 1)",
    "torch.linalg.cross(y[:, :3], y[:, 1:]), torch.cdist(y, x + 1), y.diag_embed()",
    "torch.linalg.solve(y[:, None] * y[..., None] + eye, y[..., None])",
    "y.view(len(y), 2, 2).det(), y.unflatten(1, (2, 2)).tril(), y.type_as(x)",
    "torch.vstack([y, x[0]]), torch.hstack([y[:, 0], x[0]]), torch.column_stack([y, y[:, 0]])",
    "x.index_add(0, at, y), x.index_fill(0, at, 5), x[:, 0].scatter_add(0, at, y[:, 2])",
    "y[y[:, 1].argsort()], y[y > 0], y.gather(1, y.argmax(1, True))",
    "x.new_ones(len(y), 2) * y[:, :2], torch.zeros(y.shape).to(y) + y",
    "x.masked_scatter(keep[:, None], y * y), F.embedding(at, x)",
]
ROUGH = [
    "y[:, 1].median(), (y > 0).nonzero(), torch.where(y[:, 1] > 0), torch.allclose(y, y.abs())",
    "F.one_hot(at, 7), torch.bucketize(y, eye[3]), x.index_put((keep.nonzero()[:, 0],), -y)",
    "x.index_add_(0, at, y), F.relu(y, inplace=True), y",
]
LEFT_TO_PYTHON = [
    "F.embedding(at % len(y), y)",
    "y[1:], y.mul_(2)",
    "y[:, [True, False, True, False]]",
    "y[True]",
    "y.roll(1, 0)",
    "y.diff(dim=0)",
    "y.tril()",
    "y.view(4, -1)",
    "y.repeat(2, 1)",
    "y.cummax(0)",
    "y[:, :3].cross(y[:, 1:])",
]


def function_of(*lines):
    return define(HEAD + "".join(f"    {line}\n" for line in lines))


def inputs(device, counts=(3, 7, 1), requires_grad=False):
    """Of which so many rows are kept."""
    generator = torch.Generator().manual_seed(0)
    for count in counts:
        x = torch.randn(7, 4, dtype=torch.float64, generator=generator)
        x[:, 0] = x[:, 0].abs() * (count - 0.5 - torch.randperm(7, generator=generator)).sign()
        yield (x.to(device).requires_grad_(requires_grad),)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("results", SMOOTH + ROUGH)
def test_it_runs_on_the_device(results, device):
    check(function_of(f"return {results}"), *inputs(device), tolerance=CLOSE)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("results", SMOOTH)
def test_it_has_eagers_gradients(results, device):
    check_gradients(function_of(f"return {results}"), *inputs(device, requires_grad=True))


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning", "ignore:Using torch.cross")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("results", LEFT_TO_PYTHON)
def test_what_would_show_the_padding_is_right_too(results, device):
    function = function_of(f"return {results}")
    check(function, *inputs(device), tolerance=CLOSE, compile=False, strict=False)


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
@pytest.mark.parametrize("results", SMOOTH + ROUGH)
def test_no_rows_give_what_eager_gives(results):
    function = function_of(f"return {results}")
    check(function, *inputs("cpu", (0, 2)), tolerance=CLOSE, compile=False, strict=False)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "call",
    [
        "x.new_ones(k)",
        "torch.arange(k, device=x.device)",
        "torch.arange(k, 3, device=x.device)",
        "x.narrow(0, k, 2)",
        "x.narrow(0, k, k)",
    ],
)
@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
def test_a_size_out_of_range_raises_as_in_eager(call, device):
    function = define(
        f"import torch\ndef main(x, n):\n    k = max(min(int(n), 9), -9)\n    return {call}\n"
    )
    x = torch.arange(4.0, device=device)
    jitted = check(function, (x, x[2].long()), (x, x[1].long()))
    for k in (-5, 3, 5, -1, 0):
        n = torch.tensor(k, device=device)
        try:
            want = function(x, n)
        except (IndexError, RuntimeError) as error:
            with pytest.raises(type(error)):
                gl.jit(function)(x, n)
        else:
            assert_same(jitted(x, n), want)


STEPS = [
    "y = y.sort(0).values",
    "y = y.sort(1).values",
    "y = y.flip(0)",
    "y = y.roll(1, 1)",
    "y = y[y[:, 1] > -0.5]",
    "y = y[y[:, 2].argsort()]",
    "y = y[1:]",
    "y = y[:, [1, 0, 3, 2]]",
    "y = y.cumsum(0).sin()",
    "y = y.softmax(0) + y",
    "y = y.unflatten(1, (2, 2)).mT.flatten(1)",
    "y = torch.vstack([y, x[2]])",
    "y = torch.cat(y.chunk(2, 1)[::-1], 1)",
    "y = F.normalize(y + 1)",
    "y = torch.cdist(y, eye + 3)",
    "y = y + y.new_ones(len(y), 1)",
    "y = torch.where(y > 0, y.abs().sqrt(), y)",
    "z = y",
    "z = y[:, 1:]",
    "z = y.chunk(2, 1)[1]",
    "z = y.view(len(y), 2, 2)",
    "z = y.data",
    "x = x + y.sum(0)",
    "x = x.index_add(0, (y[:, 0].abs() * 9).long() % 7, y)",
]
WRITES = ["y.mul_(2)", "z.add_(1)", "x.neg_()", "y[y < 0] = 0.5", "y[:, 0] += 1"]


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
@pytest.mark.parametrize("seed", seeds(40))
def test_a_random_chain_agrees_with_eager(seed):
    chance, has_gradient = random.Random(seed), seed % 2 == 1
    steps = STEPS if has_gradient else STEPS + WRITES * 2
    function = function_of("z = y + 1", *chance.choices(steps, k=6), "return x, y, y.sum(0), z")
    jitted = gl.jit(function, compile=seed % 4 > 1)
    for args in inputs("cpu", (4, 7, 2), has_gradient):
        got, want = (outcome_with_gradients(each, args) for each in (jitted, function))
        assert_same(got, want, **CLOSE)
