"""Ten loops from as many fields, each with its data. Each returns its count of passes last."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .sizes import USUAL, Scale

MOST_PASSES = 2000
DAMPING, DISCOUNT, PENALTY = 0.85, 0.95, 0.05
STEPS, STEP, SOFTENING = 300, 0.002, 0.05
END, COURANT, COLDNESS = 0.1, 0.8, 0.4


def pagerank(tails: Tensor, heads: Tensor, degrees: Tensor) -> tuple[Tensor, int]:
    ranks = torch.full_like(degrees, 1 / len(degrees))
    for k in range(1, MOST_PASSES + 1):  # noqa: B007
        inflow = torch.zeros_like(ranks).index_add_(0, heads, (ranks / degrees)[tails])
        old, ranks = ranks, DAMPING * inflow + (1 - DAMPING) / len(ranks)
        if (ranks - old).abs().sum() < 1e-10:
            break
    return ranks, k


def kalman(readings: Tensor, motion: Tensor, sensor: Tensor) -> tuple[Tensor, int]:
    """The filtered states of a linear system."""
    drift, noise = (torch.eye(n, device=motion.device) for n in (len(motion), len(sensor)))
    state, covariance = motion.new_zeros(len(motion)), drift
    states = motion.new_zeros(len(readings), len(motion))
    for t in range(len(readings)):
        state, covariance = motion @ state, motion @ covariance @ motion.T + 0.1 * drift
        gain = torch.linalg.solve(sensor @ covariance @ sensor.T + noise, sensor @ covariance).T
        state = state + gain @ (readings[t] - sensor @ state)
        covariance = covariance - gain @ sensor @ covariance
        states[t] = state
    return states, len(readings)


def lasso(design: Tensor, targets: Tensor) -> tuple[Tensor, int]:
    """FISTA, for a design whose norm is at most 1."""
    x = ahead = design.new_zeros(design.shape[1])
    t = design.new_ones(())
    for k in range(1, MOST_PASSES + 1):  # noqa: B007
        moved = ahead - design.T @ (design @ ahead - targets)
        old, x = x, moved.sign() * (moved.abs() - PENALTY).clamp(min=0)
        earlier, t = t, (1 + (1 + 4 * t * t).sqrt()) / 2
        ahead = x + (earlier - 1) / t * (x - old)
        if (x - old).abs().max() < 1e-5:
            break
    return x, k


def newton_logistic(features: Tensor, labels: Tensor) -> tuple[Tensor, int]:
    """Newton's method with a backtracking line search."""

    def loss(weights: Tensor) -> Tensor:
        return functional.softplus(-labels * (features @ weights)).sum()

    weights = features.new_full((features.shape[1],), 3)
    for k in range(1, MOST_PASSES + 1):  # noqa: B007
        doubt = torch.sigmoid(-labels * (features @ weights))
        slope = -features.T @ (labels * doubt)
        step = torch.linalg.solve(features.T @ (features * (doubt * (1 - doubt))[:, None]), -slope)
        before, length = loss(weights), 1.0
        while loss(weights + length * step) > before + 0.1 * length * (slope @ step):
            length /= 2
        weights = weights + length * step
        if -slope @ step < 1e-6:
            break
    return weights, k


def value_iteration(transitions: Tensor, rewards: Tensor) -> tuple[Tensor, int]:
    values = rewards.new_zeros(rewards.shape[1])
    for k in range(1, MOST_PASSES + 1):  # noqa: B007
        old, values = values, (rewards + DISCOUNT * (transitions @ values)).max(0).values
        if (values - old).abs().max() < 1e-3:
            break
    return values, k


def nmf(matrix: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, int]:
    """Lee and Seung's multiplicative updates."""
    for k in range(1, STEPS + 1):  # noqa: B007
        right = right * (left.T @ matrix) / (left.T @ left @ right + 1e-9)
        left = left * (matrix @ right.T) / (left @ (right @ right.T) + 1e-9)
        if (matrix - left @ right).norm() < 1e-3 * matrix.norm():
            break
    return left, k


def n_body(places: Tensor, speeds: Tensor) -> tuple[Tensor, int]:
    """Equal masses under softened gravity, by the symplectic Euler method."""
    for _ in range(STEPS):
        gaps = places[None] - places[:, None]
        pull = gaps * ((gaps**2).sum(2, keepdim=True) + SOFTENING) ** -1.5
        speeds = speeds + STEP * pull.mean(1)
        places = places + STEP * speeds
    return places, STEPS


def burgers(u: Tensor) -> tuple[Tensor, int]:
    """Burgers' equation on a ring, by Rusanov's flux, with steps as long as stability allows."""
    t, k, width = u.new_zeros(()), 0, 1 / len(u)
    while t < END:
        step = torch.minimum(COURANT * width / u.abs().max(), END - t + 1e-7)
        right = u.roll(-1)
        flux = (u**2 + right**2) / 4 - torch.maximum(u.abs(), right.abs()) * (right - u) / 2
        u, t, k = u - step / width * (flux - flux.roll(1)), t + step, k + 1
    return u, k


def components(is_land: Tensor) -> tuple[Tensor, int]:
    """Gives each island of a map the greatest number of any of its cells."""
    numbers = torch.arange(1, is_land.numel() + 1, device=is_land.device, dtype=torch.int32)
    labels = numbers.view(is_land.shape) * is_land
    for k in range(1, MOST_PASSES + 1):  # noqa: B007
        wide = functional.pad(labels, (1, 1, 1, 1))
        around = torch.stack(
            [labels, wide[:-2, 1:-1], wide[2:, 1:-1], wide[1:-1, :-2], wide[1:-1, 2:]]
        )
        old, labels = labels, around.amax(0) * is_land
        if (labels == old).all():
            break
    return labels, k


def ising(spins: Tensor, is_black: Tensor) -> tuple[Tensor, int]:
    """Metropolis sweeps over the two colours of a chessboard."""
    for _ in range(STEPS):
        for colour in (is_black, ~is_black):
            field = spins.roll(1, 0) + spins.roll(-1, 0) + spins.roll(1, 1) + spins.roll(-1, 1)
            flips = torch.rand_like(spins) < (-2 * COLDNESS * spins * field).exp()
            spins = torch.where(flips & colour, -spins, spins)
    return spins, STEPS


def data(name: str, scale: Scale = USUAL) -> list[Any]:
    """The arguments of one of them, as NumPy's arrays."""
    random = np.random.default_rng(2)

    def normal(*shape: int) -> Any:
        return random.standard_normal(shape).astype("float32")

    def uniform(*shape: int) -> Any:
        return random.random(shape, "float32")

    if name == "pagerank":
        degrees = random.integers(1, 12, nodes := scale.of(30000))
        tails = np.arange(nodes).repeat(degrees)
        heads = (tails + random.geometric(0.01, len(tails))) % nodes
        return [tails, heads, degrees.astype("float64")]
    if name == "kalman":
        n = scale.of(3, 2)
        motion = np.eye(2 * n, dtype="float32") + np.eye(2 * n, k=n, dtype="float32") / 10
        return [normal(500, n).cumsum(0), motion, np.eye(n, 2 * n, dtype="float32")]
    if name == "lasso":
        design = normal(scale.of(300, 2), n := scale.of(1000, 2)) / (50 * (n / 1000) ** 0.5)
        return [design, design @ (normal(n) * 3 * (uniform(n) < 0.04))]
    if name == "newton_logistic":
        features = random.standard_normal((n := scale.of(3000), 12))
        return [features, np.sign(features @ normal(12) + 2 * normal(n))]
    if name == "value_iteration":
        transitions = uniform(6, n := scale.of(400, 2), n) ** 20
        return [transitions / transitions.sum(2, keepdims=True), uniform(6, n)]
    if name == "nmf":
        m, n = scale.of(250, 2), scale.of(350, 2)
        return [uniform(m, 10) @ uniform(10, n), uniform(m, 10), uniform(10, n)]
    if name == "n_body":
        return [normal(n := scale.of(400, 2), 3), normal(n, 3) / 4]
    if name == "burgers":
        places = np.arange(n := scale.of(5000), dtype="float32")
        # Slower waves on a finer ring take as many steps.
        return [(np.sin(places * np.float32(2 * np.pi / n)) + 0.5) * np.float32(5000 / n)]
    if name == "components":
        return [uniform(n := scale.of(200, 2), n) < 0.55]
    n = scale.of(96, 2)
    return [np.sign(normal(n, n)), np.indices((n, n)).sum(0) % 2 == 0]
