"""A result shares memory with an argument, or with another result, just when Python's does."""

import itertools

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import DEVICES, assert_same, define  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

HALVE = "while x.sum() > 2:\n    x = x / 2\n"
CASES = {
    "no pass": HALVE + "return x,",
    "an arm": "return (x if x.sum() > 2 else y),",
    "two results": "x = best = x * 1\n"
    "while x.sum() > 2:\n    x = x / 2\n    if x[1, 1] > 0.3: best = x\nreturn x, best",
    "a view of a pick": HALVE + "return x[1], x.T",
    "a pick of a view of a pick": HALVE + "return (x.T if y.sum() > x.sum() else y * 2),",
    "a view of another result": "z = x * 2\nreturn z, (z[0] if x.sum() > 2 else y[1] * 1)",
    "a view in each pass": "for _ in range(int(x.sum()) % 4):\n    x = x.T\nreturn x,",
    "a row": "return y[(x.sum() > 2).long() - 1],",
    "a row of a pick": HALVE + "return x, x[y.argmax() % 2]",
    "a history": "seen = []\nwhile x.sum() > 2:\n    seen.append(x)\n    x = x / 2\n"
    "    seen.append(x)\nreturn (x, seen)",
    "a chain that stays": "seen = []\nwhile y.sum() > 0.3:\n    y = y / 2\n"
    "    if y.sum() < 1: x = x + 1\n    seen.append((x[0], y.sum().item()))\nreturn x, seen",
    "an item": "seen = [y]\nwhile x.sum() > 2:\n    seen.append(x)\n    x = x / 2\n"
    "return seen[-1], seen[len(seen) // 2]",
    "a slice": "k = int(x.sum() > 2)\nreturn y.view(4)[k : k + 2],",
    "a row that a loop picks": "row = x[0] * 1\nfor k in range(40):\n"
    "    if y[k % 2].sum() > row.sum(): row = y[k % 2]\n    if k > x.sum(): break\nreturn row,",
}


def sharing(function, x, y):
    """The results, and all the tensors after each result in turn has been written."""
    x, y = x.clone(), y.clone()
    results = [each for each in tree_leaves(function(x, y)) if isinstance(each, torch.Tensor)]
    whole = [each for each in (x, y, *results) if each.dim() == 2]
    seen = [[one is other for one, other in itertools.combinations(whole, 2)]]
    for result in results:
        result.add_(1)
        seen.append([each.clone() for each in (x, y, *results)])
    return seen


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_result_shares_memory_as_in_python(case, compile, device, graphs_run_as_they_are):
    function = define("def main(x, y):\n" + "".join(f"    {s}\n" for s in CASES[case].split("\n")))
    jitted, y = gl.jit(function, compile=compile, strict=True), torch.eye(2, device=device) / 2
    for scale in (0.125, 1, 0.25, 4, 0.5):
        x = torch.arange(4.0, device=device).view(2, 2) * scale
        assert_same(sharing(jitted, x, y + scale), sharing(function, x, y + scale))
    assert jitted.recordings == 1
