"""Losses that come out of loops of unknown length. Each gives the loss, and its passes."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .jit_programs import ERROR, STAGES, combine

END, RTOL, ATOL = 5.0, 1e-5, 1e-6
"""Of the ODEs that the libraries solve."""


def sinkhorn(scores: Tensor) -> tuple[Tensor, int]:
    mass = -math.log(len(scores))
    f, g, k = scores.new_zeros(len(scores)), scores.new_zeros(len(scores)), 0
    while True:
        old, f = f, mass - (scores + g[None]).logsumexp(1)
        g, k = mass - (scores + f[:, None]).logsumexp(0), k + 1
        if (f - old).abs().max() <= 1e-4:
            return f.square().sum(), k


def equilibrium(weight: Tensor, x: Tensor) -> tuple[Tensor, int]:
    z, k = torch.zeros_like(x), 0
    while True:
        old, z, k = z, (z @ weight + x).tanh(), k + 1
        if (z - old).abs().max() <= 1e-5:
            return z.square().sum(), k


def _field(y: Tensor, weights: Any) -> Tensor:
    return ((y @ weights[0]).tanh() @ weights[1]).tanh() @ weights[2]


def dopri5(y: Tensor, *weights: Tensor) -> tuple[Tensor, int]:
    slope, t, h, k = _field(y, weights), y.new_zeros(()), y.new_full((), 0.5), 0
    while t < END - 1e-6:
        slopes = [slope]
        for row in STAGES:
            z = y + h * combine(row, slopes)
            slopes.append(_field(z, weights))
        with torch.no_grad():
            scale = 1e-7 + 1e-6 * torch.maximum(y.abs(), z.abs())
            error = ((h * combine(ERROR, slopes) / scale) ** 2).mean() ** 0.5
        if error <= 1:
            y, slope, t = z, slopes[-1], t + h
        h, k = torch.minimum(h * (0.9 * error**-0.2).clip(0.2, 10), END - t), k + 1
    return y.square().sum(), k


def odeint(y: Tensor, *weights: Tensor) -> tuple[Tensor, int]:
    """It does not tell its passes."""
    import torchdiffeq

    times = torch.linspace(0, END, 2, device=y.device)
    path = torchdiffeq.odeint(lambda _, y: _field(y, weights), y, times, rtol=RTOL, atol=ATOL)
    return path[-1].square().sum(), 0


def data(name: str) -> list[Any]:
    """The loss's arguments, all of which get a gradient."""
    random = np.random.default_rng(2)

    def normal(*shape: int, scale: float = 1) -> Any:
        return (random.standard_normal(shape) * scale).astype("float32")

    if name == "sinkhorn":
        sources, sinks = random.random((512, 1, 2), "float32"), random.random((512, 2), "float32")
        return [-((sources - sinks) ** 2).sum(2) * np.float32(100)]
    if name == "equilibrium":
        return [normal(256, 256, scale=0.07), normal(64, 256, scale=0.5)]
    layers = [normal(a, b, scale=1.5 / a**0.5) for a, b in ((16, 64), (64, 64), (64, 16))]
    return [normal(256, 16), *layers]
