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


def cg(matrix: Tensor, b: Tensor) -> tuple[Tensor, int]:
    """Conjugate gradients, differentiated pass by pass."""
    x, r, p, square, k = torch.zeros_like(b), b, b, b @ b, 0
    while square > 1e-6:
        image = matrix @ p
        length = square / (p @ image)
        x, r = x + length * p, r - length * image
        old, square, k = square, r @ r, k + 1
        p = r + square / old * p
    return x.square().sum(), k


def rope(velocity: Tensor, stiffness: Tensor) -> tuple[Tensor, int]:
    """Ropes of masses and springs, which are struck and left to come to rest."""
    x, v, k = torch.zeros_like(velocity), velocity, 0
    strain = x.new_zeros(())
    while v.square().mean() > 1e-4 or k < 10:
        gaps = x.roll(-1, 1) - x
        pull = stiffness * gaps * (1 + gaps.square().sum(2, keepdim=True))
        v = 0.97 * v + 0.1 * (pull - pull.roll(1, 1))
        x, strain, k = x + 0.1 * v, strain + gaps.square().sum(), k + 1
    return strain, k


def ponder(x: Tensor, gates: Tensor, news: Tensor, halts: Tensor) -> tuple[Tensor, int]:
    """A gated recurrent cell that goes on until each row of the batch is sure to have halted."""
    h, answer, left, k = x, torch.zeros_like(x), x.new_ones(len(x), 1), 0
    while left.max() > 0.01:
        keep, reset = (h @ gates).sigmoid().chunk(2, 1)
        h = keep * h + (1 - keep) * ((reset * h) @ news + x).tanh()
        halting = left * (h @ halts - 3).sigmoid()
        answer, left, k = answer + halting * h, left - halting, k + 1
    return answer.square().sum(), k


def soft_means(points: Tensor, centres: Tensor) -> tuple[Tensor, int]:
    shift, k = points.new_ones(()), 0
    while shift > 1e-4:
        shares = (-(points[:, None] - centres).square().sum(2) / 4).softmax(1)
        new = shares.T @ points / shares.sum(0)[:, None]
        shift, centres, k = (new - centres).abs().max(), new, k + 1
    return centres.square().sum(), k


def planning(rewards: Tensor) -> tuple[Tensor, int]:
    """Soft value iteration on a grid, as in inverse reinforcement learning."""
    value, k = torch.zeros_like(rewards), 0
    while True:
        moves = torch.stack([value.roll(by, dim) for dim in (0, 1) for by in (1, -1)])
        old, value, k = value, rewards + (0.95 * moves).logsumexp(0), k + 1
        if (value - old).abs().max() < 1e-3:
            return value.square().mean(), k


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
    if name == "cg":
        factor = normal(512, 512)
        return [factor @ factor.T / 512 + np.eye(512, dtype="float32") / 50, normal(512)]
    if name == "rope":
        return [normal(32, 128, 3), 1 + random.random((128, 1), "float32")]
    if name == "ponder":
        return [normal(32, 128), *(normal(128, n, scale=0.09) for n in (256, 128, 1))]
    if name == "soft_means":
        centres = normal(16, 8, scale=1.5)
        return [np.tile(centres, (256, 1)) + normal(4096, 8), centres + normal(16, 8, scale=0.5)]
    if name == "planning":
        return [normal(96, 96)]
    layers = [normal(a, b, scale=1.5 / a**0.5) for a, b in ((16, 64), (64, 64), (64, 16))]
    return [normal(256, 16), *layers]
