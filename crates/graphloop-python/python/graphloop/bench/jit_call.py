"""What a call of a `gl.jit` function costs on the host, beside the launch of its graph alone.

`python -m graphloop.bench.jit_call`. Its arguments and results are small: one of each, and two.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import graphloop as gl

from .race import settle

CALLS = 10_000


def shrink(x: Tensor) -> tuple[Tensor]:
    while x.abs().sum() > 1:
        x = x / 2
    return (x,)


def balance(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    while x.sum() > y.sum():
        x, y = x / 2, y * 2
    return x, y


def on_copies(function: Callable[..., Any]) -> Callable[..., Any]:
    """Those two may return their arguments, which a call must wait to know. This one may not."""
    return lambda *args: function(*(each.clone() for each in args))


def _microseconds(run: Callable[[], object]) -> float:
    """Until it returns, on an idle GPU."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e6


def measure(function: Callable[..., Any], *args: Tensor) -> dict[str, Any]:
    jitted = gl.jit(function, strict=True)
    jitted(*args)
    recording = jitted._latest
    settle(recording.graph, lambda: _microseconds(lambda: jitted(*args)))
    launch = recording._launch
    ways = (lambda: jitted(*args), lambda: launch(None, None))
    turns = [[_microseconds(run) for run in ways] for _ in range(CALLS)]
    call_us, launch_us = map(statistics.median, zip(*turns, strict=True))
    ours, eager = jitted(*args), function(*args)
    return {
        "arguments": len(args),
        "results": len(ours),
        "call_us": call_us,
        "launch_us": launch_us,
        "beyond_launch_us": call_us - launch_us,
        "identical": all(map(torch.equal, ours, eager)),
        "lowering": jitted.explain().entries[0].form,
    }


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("error: this benchmark needs a GPU")
    x = torch.linspace(1, 9, 64, device="cuda")
    rows = [
        {"may_return_arguments": is_plain, **measure(each if is_plain else on_copies(each), *args)}
        for is_plain in (False, True)
        for each, args in ((shrink, [x]), (balance, [x, 1 / x]))
    ]
    print(json.dumps(rows, indent=2))
    sys.exit(not all(row["identical"] for row in rows))
