"""The time and the memory of a gradient through a million passes over a state of 1 MiB."""

import argparse
import functools
import json
import sys
from typing import Any

import torch
from torch import Tensor

import graphloop as gl

from .race import seconds, waited

TAPE_BYTES = 1 << 30
SETTLED = 1000
"""After so many passes the field no longer changes, and each adds the same to the gradient."""
TOLERANCE = 2e-2
"""A million terms are added in 32 bits."""


def exposure(source: Tensor, passes: Tensor) -> Tensor:
    """A field that diffuses and decays, and the sum of its square over space and time."""
    u, total = torch.zeros_like(source), source.new_zeros((), dtype=torch.float64)
    for _ in range(passes):
        around = u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1)
        u = u + 0.2 * (around - 4 * u) + 0.02 * (source - u - u**3)
        total = total + u.square().mean()
    return total


def measure(passes: int) -> dict[str, Any]:
    source = torch.randn(512, 512, generator=torch.Generator().manual_seed(0)).cuda()
    source.requires_grad_()
    jitted, count = (
        gl.jit(exposure, strict=True, tape_bytes=TAPE_BYTES),
        torch.tensor(passes).cuda(),
    )

    def gradient(function: Any, count: Tensor) -> Tensor:
        return torch.autograd.grad(function(source, count), source)[0]

    forward = waited(functools.partial(jitted, source.detach(), count))
    jitted(source.detach(), count * 0 + 1)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    got = gradient(jitted, count)
    forward_s, both_s = seconds(forward), seconds(waited(lambda: gradient(jitted, count)))
    peak = torch.cuda.max_memory_allocated() - before
    one, two = (gradient(exposure, torch.tensor(n * SETTLED)).double() for n in (1, 2))
    want = one + (two - one) * (passes / SETTLED - 1)
    return {
        "passes": passes,
        "forward_s": forward_s,
        "with_gradient_s": both_s,
        "ratio": both_s / forward_s,
        "peak_mib": peak / 2**20,
        "distance_from_eager": float((got - want).norm() / want.norm()),
    }


def main() -> int:
    """Returns 1 if the gradient is not what eager PyTorch's comes to."""
    parser = argparse.ArgumentParser("python -m graphloop.bench.long_gradient", description=__doc__)
    parser.add_argument("--passes", type=int, default=1_000_000)
    row = measure(parser.parse_args().passes)
    print(json.dumps(row, indent=2))
    return int(not row["distance_from_eager"] <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
