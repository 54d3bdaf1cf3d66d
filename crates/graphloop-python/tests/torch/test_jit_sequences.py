"""Tuples and deques that grow, and loops over grown lists and generators, stay on the device."""

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import DEVICES, ROUNDING, check, define  # noqa: E402

pytestmark = pytest.mark.usefixtures("graphs_run_as_they_are")

HEAD = """\
import collections, itertools, numpy, torch
from torch.nn import functional as F

def halves(x):
    while True:
        x = x / 2
        yield x

def until_small(x):
    while x.sum() > 1:
        x = x * 0.7
        yield x
    return "ignored"

class Bar:
    def __init__(self, items):
        self.items = items
    def __iter__(self):
        yield from self.items

def guarded(items):
    try:
        yield from items
    except ZeroDivisionError:
        yield -1

def main(x):
"""
HALVE = "while x.sum() > 1:\n    x = x / 2\n"
CASES = {
    "a tuple": f"out = ()\n{HALVE}    out += (x,)\nreturn out, out[1:], len(out), tuple(list(out))",
    "a tuple with a start": f"out = (x * 1,)\n{HALVE}    out = out + (x,)\n"
    "return torch.stack(out), out[-1], isinstance(out, tuple)",
    "a deque's window": "seen = collections.deque(maxlen=3)\nfor _ in range(200):\n"
    "    x = x * 0.8\n    seen.append(x.norm().item())\n"
    "    if len(seen) == 3 and max(seen) - min(seen) < numpy.mean(seen) * 0 + 0.01: break\n"
    "return list(seen), seen.maxlen, seen[0]",
    "a deque's ends": f"seen = collections.deque([x * 1])\n{HALVE}    seen.append(x)\n"
    "    if len(seen) > 2: x = x + seen.popleft() / 64\nreturn list(seen)",
    "a list that loses its first": f"kept = [x * 1, x * 2]\n{HALVE}    kept.append(x)\n"
    "    if len(kept) > 3: del kept[0]\nreturn kept",
    "an index that has grown": "chosen, left = [], x.clone()\nwhile left.max() > 2:\n"
    "    chosen.append(int(left.argmax()))\n    left[chosen] = 0\n"
    "return x[chosen], x.outer(x)[:, chosen]",
    "squeezed indices": "while x.sum() > 1:\n    large = (x > 0).nonzero().squeeze()\n"
    "    x = x - x.index_select(0, large).mean() * x / x.max() / 2\nreturn x",
    "a penalty on repeats": "scores, said = x[None], x.argmin().view(1, 1)\n"
    "while scores.max() > 1:\n    said = torch.cat([said, scores.argmax(1, True)], 1)\n"
    "    scores = scores.scatter(1, said, scores.gather(1, said) / 2)\nreturn scores, said",
    "comprehensions": f"log = []\n{HALVE}    log.append((x.sum(), x))\n"
    "return [size * 2 for size, _ in log], sum((row * k for k, (_, row) in enumerate(log)), x)",
    "lists in step": f"ones, others = [], []\n{HALVE}    ones.append(x); others.append(x + 1)\n"
    "for one, other in zip(reversed(ones), others): x = x / 2 + one * other\nreturn x",
    "a long zip": "times = torch.linspace(1, 0, 99, device=x.device)\n"
    "for k, (t, u) in enumerate(zip(times[:-1], times[1:])):\n    x = x + (u - t) * x\n"
    "    if x.sum() < 12: break\nreturn x, k",
    "attention": "rows = x[None, None]\nwhile rows.shape[1] < 9 and rows[0, -1].sum() > 3:\n"
    "    last = F.scaled_dot_product_attention(rows[:, -1][:, None], rows, rows)\n"
    "    every = F.scaled_dot_product_attention(rows, rows, rows, is_causal=True)\n"
    "    rows = torch.cat([rows, last / 2 + F.layer_norm(every, (4,)).amax(1, True) / 9], 1)\n"
    "return rows",
    "NumPy's functions": "step = 0.1\n"
    "while not numpy.isclose(size := x.max().item(), 0, atol=0.1):\n"
    "    step = numpy.clip(step * numpy.power(size, -0.2), 0.2, 2.0)\n"
    "    x = x / (1 + numpy.square(step) + step)\nreturn x, step",
    "a list that grows in front": f"out = []\n{HALVE}    out.insert(0, x)\nreturn out",
    "pairs of numbers": "for a, k in [(1 / (n + 2), n) for n in range(40)]:\n"
    "    x = x * (1 - a) + k / 99\nreturn x",
    "pairwise": "for t, u in itertools.pairwise(torch.linspace(1, 0, 99, device=x.device)):\n"
    "    x = x + (u - t) * x\nreturn x",
    "a product of ranges": "for i, j in itertools.product(range(9, 0, -2), range(1, 7)):\n"
    "    x = x / 2 + i * x[j % 4] / 99\nreturn x, i, j",
    "unbind": "for column in x.outer(x.repeat(9)).unbind(1):\n    x = x / 2 + column\nreturn x",
    "split": "for rows in x.repeat(9).outer(x).split(2):\n    x = x / 2 + rows.sum(0)\nreturn x",
    "a window that fills up": "rows = x.new_zeros(5, 4)\nfor k in range(1, 99):\n"
    "    rows[k % 5], n = x, min(k, 5)\n    gram = rows[:n] @ rows[:n].T\n"
    "    x = x / 2 + gram.trace() / (1 + gram.sum()) / 999\n    if x.sum() < 0.01: break\nreturn x",
    "the best by a key": f"{HALVE}    x = min(x, x.flip(0) * 0.9, key=lambda y: y[0])\n"
    "return x, max(range(4), key=lambda k: x[k] % 0.1), max([], key=abs, default=3)",
    "a list that stands for a tuple": "grid, k = x.outer(x + 1), 0\n"
    f"{HALVE}    k += 1\n    x = x + grid[[x.argmax(), k % 4]] / 9999\n"
    "    grid[[x.argmin(), k % 4]] = 0\nreturn x, grid, grid[[k % 4, k % 3]]",
    "an endless generator": "for y in halves(x):\n    if y[0] > 0.4: continue\n"
    "    if y.sum() < 0.1: break\nreturn y",
    "a generator's own test": "total = x * 0\nfor y in until_small(x):\n    total = total + y\n"
    "    if total[0] > 9: break\nelse:\n    total = -total\nreturn total",
    "an iterable": "for k in Bar(range(500)):\n    x = x * 0.8\n    if x.sum() < 1: break\n"
    "return x, k",
    "an inner generator": "def steps(y):\n    for _ in itertools.count():\n        yield (y + 0)\n"
    "        y = y / 2\nfor y in steps(x):\n    if y.sum() < 0.1: break\nreturn y",
}


def function_of(body):
    return define(HEAD + "".join(f"    {line}\n" for line in body.split("\n")))


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_it_loops_on_the_device(case, device):
    pytest.importorskip("numpy")
    x = torch.linspace(1, 9, 4, device=device)
    jitted = check(function_of(CASES[case]), x * 0.01, x * 9, x, tolerance=ROUNDING)
    assert jitted.recordings == 1 and any(loop.iterations for loop in jitted.report.loops)


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
def test_a_generator_does_not_catch_what_its_consumer_raises():
    body = "for k in guarded(range(30)):\n    x = x / 2\n    if x.sum() < 0: break\n"
    jitted = gl.jit(function_of(body + "    1 / int(x.sum() > 0.01)"), compile=False)
    with pytest.raises(ZeroDivisionError):
        jitted(torch.ones(4))


@pytest.mark.parametrize("start", ["[]", "()"])
def test_what_has_grown_is_unpacked_by_its_real_length(start):
    body = f"seen = {start}\n{HALVE}    seen += type(seen)([x])\n*rest, last = seen\n"
    function = function_of(body + "return last * len(rest)")
    jitted = gl.jit(function, compile=False)
    for scale in (1, 9):
        assert torch.equal(jitted(torch.ones(4) * scale), function(torch.ones(4) * scale))
    with pytest.raises(ValueError, match="not enough values"):
        jitted(torch.zeros(4))


COUNTING = """
import collections, dataclasses, torch

Pair = collections.namedtuple("Pair", "seen more")

exec("def count(log): return len(log.seen)", without_source := {})

@dataclasses.dataclass
class Log:
    seen: list

    def __eq__(self, other):
        return len(self.seen) == other

    def __hash__(self):
        return len(self.seen)

def main(x):
    log = Log([])
    while x > 1:
        x = x / 2
        log.seen.append(1)
    return x * 0 + (%s)
"""
COUNTS = [
    "without_source['count'](log)",
    "log == 4",
    "log in [4]",
    "hash(log)",
    "log.seen > []",
    "[[[log.seen]]] == [[[[1] * 4]]]",
    "log.seen in [[]]",
    "len(max([log.seen, [1, 2]], key=len))",
    "len(sum([log.seen, log.seen], []))",
    "len(Pair([log.seen], 0).seen[0])",
    "len(Log(log.seen).seen)",
]


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
@pytest.mark.parametrize("count", COUNTS)
def test_code_that_is_not_rewritten_counts_a_grown_list_rightly(count):
    opens, is_plain = open, count == COUNTS[-1]
    calls = map(torch.tensor, (16.0, 0.5, 3.0))
    check(define(COUNTING % count), *calls, compile=False, strict=is_plain)
    assert open is opens
