"""A progress bar shows what it does in Python, and leaves its loop on the device."""

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")
pytest.importorskip("tqdm", reason="tqdm is not installed")

HAS_GPU = gl.has_gpu() and torch.cuda.is_available()
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="no GPU"))]

HEAD = """\
import random
from tqdm import tqdm, trange
SHOW = dict(bar_format="{desc} {n}/{total}{postfix}", mininterval=0, miniters=1)
def main(x):
"""
HALVE = "    x = x / 2\n    if x.sum() < 1: break\n"
CASES = {
    "for": f"for k in trange(99, **SHOW):\n{HALVE}return x, k + x",
    "to its end": f"for k in tqdm(range(20), 'a', **SHOW):\n    x = x * 3\n{HALVE}return x",
    "off": f"for k in trange(99, disable=True):\n{HALVE}return x",
    "backwards": "for k in tqdm(reversed(range(40)), total=40, **SHOW):\n    x = x * 0.9 + k\n"
    "return x",
    "enumerated": f"for at, k in enumerate(tqdm(range(5, 99), **SHOW)):\n{HALVE}return x + at * k",
    "by hand": "with tqdm(total=50, **SHOW) as bar:\n    while x.sum() > 1:\n        x = x / 2\n"
    "        bar.set_postfix(size=f'{x.sum():.2f}'); bar.update(2); bar.write('a')\nreturn x",
    "from before a region": "bar = trange(99, **SHOW); random.Random(0).random()\nfor k in bar:\n"
    f"    bar.set_description(f'{{x[0].item():.1f}}')\n{HALVE}return x, bar.n",
}


def function_of(body, folder):
    lines = (f"    {line}\n" for line in body.split("\n"))
    (file := folder / "program.py").write_text(HEAD + "".join(lines))
    exec(compile(file.read_text(), str(file), "exec"), names := {})
    return names["main"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_it_shows_the_same_text(case, device, capsys, tmp_path):
    function = function_of(CASES[case], tmp_path)
    jitted = gl.jit(function, compile=False)
    for scale in (1, 30, 4):
        x = torch.linspace(1, 9, 4, device=device) * scale
        got, want = ((each(x), *capsys.readouterr()) for each in (jitted, function))
        torch.testing.assert_close(got[0], want[0], rtol=0, atol=0)
        assert got[1:] == want[1:]
        assert [loop.iterations > 3 for loop in jitted.report.loops] == [True]


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
def test_a_loop_that_reads_its_bar_is_pythons(tmp_path):
    body = "bar = tqdm(**SHOW)\nwhile x.sum() > 1:\n    x = x / (2 + bar.n)\n    bar.update()\n"
    function, x = function_of(body + "return x", tmp_path), torch.ones(4) * 99
    assert torch.equal(gl.jit(function, compile=False)(x), function(x))
