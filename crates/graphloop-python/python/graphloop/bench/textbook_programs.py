"""Seven more loops from textbooks, each with its data. Each returns its count of passes last."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .sizes import USUAL, Scale

MOST_PASSES = 3000
FAR = 1e9
SAMPLES, LEAPS, LEAP = 100, 5, 0.03
MOST_TOKENS, SENTENCES = 200, 16
MOST_CYCLES, COARSEST = 60, 8
MOST_ROUNDS = 150


def gmm(points: Tensor, means: Tensor) -> tuple[Tensor, int]:
    """Expectation-maximisation for a mixture of Gaussians with diagonal covariances."""
    variances, shares = torch.ones_like(means), points.new_full((len(means),), 1 / len(means))
    best = points.new_full((), -FAR)
    for k in range(1, MOST_PASSES + 1):  # noqa: B007
        misfit = ((points[:, None] - means) ** 2 / variances + variances.log()).sum(2)
        joint = shares.log() - 0.5 * misfit
        evidence = joint.logsumexp(1, keepdim=True)
        claims = (joint - evidence).exp()
        sizes = claims.sum(0)
        means = claims.T @ points / sizes[:, None]
        variances = claims.T @ points**2 / sizes[:, None] - means**2 + 1e-3
        shares = sizes / len(points)
        if evidence.mean() - best < 1e-5:
            break
        best = evidence.mean()
    return means, k


def hmc(features: Tensor, labels: Tensor) -> tuple[Tensor, int]:
    """The posterior mean of a logistic regression, by Hamiltonian Monte Carlo."""

    def potential(weights: Tensor) -> Tensor:
        return functional.softplus(-labels * (features @ weights)).sum() + weights @ weights / 2

    def force(weights: Tensor) -> Tensor:
        return features.T @ (labels * torch.sigmoid(-labels * (features @ weights))) - weights

    current = total = features.new_zeros(features.shape[1])
    for k in range(1, SAMPLES + 1):  # noqa: B007
        momentum, proposal = torch.randn_like(current), current
        energy = potential(current) + momentum @ momentum / 2
        for _ in range(LEAPS):
            momentum = momentum + LEAP / 2 * force(proposal)
            proposal = proposal + LEAP * momentum
            momentum = momentum + LEAP / 2 * force(proposal)
        gain = energy - potential(proposal) - momentum @ momentum / 2
        if torch.rand((), device=features.device).log() < gain:
            current = proposal
        total = total + current
    return total / SAMPLES, k


def bellman_ford(tails: Tensor, heads: Tensor, lengths: Tensor) -> tuple[Tensor, int]:
    """The distances from node 0, in a graph with six edges out of each node."""
    distances = lengths.new_full((len(tails) // 6,), FAR)
    distances[0] = 0
    for k in range(1, MOST_PASSES + 1):  # noqa: B007
        relaxed = distances.scatter_reduce(0, heads, distances[tails] + lengths, "amin")
        if (relaxed == distances).all():
            break
        distances = relaxed
    return distances.clamp(max=1e3), k


def viterbi(emissions: Tensor, transitions: Tensor) -> tuple[Tensor, int]:
    """The likeliest states of a hidden Markov model."""
    length, scores = len(emissions), emissions[0]
    parents = torch.zeros_like(emissions, dtype=torch.int64)
    for t in range(1, length):
        best, parents[t] = (scores[:, None] + transitions).max(0)
        scores = best + emissions[t]
    state, states = scores.argmax(), parents.new_zeros(length)
    for t in range(length - 1, -1, -1):
        states[t] = state
        state = parents[t, state]
    return states, length


def gru_sampler(
    embedding: Tensor, from_input: Tensor, from_hidden: Tensor, to_words: Tensor
) -> tuple[Tensor, int]:
    """Samples sentences from a recurrent model until each has had token 0."""
    hidden = embedding.new_zeros(SENTENCES, embedding.shape[1])
    tokens = embedding.new_ones(SENTENCES, dtype=torch.int64)
    text, has_ended, k = tokens.new_zeros(MOST_TOKENS, SENTENCES), tokens == 0, 0
    while k < MOST_TOKENS and not has_ended.all():
        seen, known = (
            (embedding[tokens] @ from_input).chunk(3, 1),
            (hidden @ from_hidden).chunk(3, 1),
        )
        reset, keep = (seen[0] + known[0]).sigmoid(), (seen[1] + known[1]).sigmoid()
        hidden = keep * hidden + (1 - keep) * (seen[2] + reset * known[2]).tanh()
        tokens = torch.multinomial((hidden @ to_words).softmax(1), 1)[:, 0]
        text[k] = tokens
        has_ended, k = has_ended | (tokens == 0), k + 1
    return text, k


def multigrid(load: Tensor) -> tuple[Tensor, int]:
    """V-cycles for Poisson's equation on a square, with a damped Jacobi smoother."""

    def relax(u: Tensor, load: Tensor) -> Tensor:
        wide = functional.pad(u, (1, 1, 1, 1))
        return 0.2 * u + 0.2 * (
            load + wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]
        )

    def v_cycle(u: Tensor, load: Tensor) -> Tensor:
        u = relax(relax(u, load), load)
        if len(u) > COARSEST:
            residual = 4 * functional.avg_pool2d(5 * (relax(u, load) - u)[None], 2)[0]
            correction = v_cycle(torch.zeros_like(residual), residual)
            u = u + 0.5 * correction.repeat_interleave(2, 0).repeat_interleave(2, 1)
        return relax(relax(u, load), load)

    u, k = torch.zeros_like(load), 0
    while (relax(u, load) - u).norm() > 1e-6 and k < MOST_CYCLES:
        u, k = v_cycle(u, load), k + 1
    return u, k


def fuzzy_means(points: Tensor, centres: Tensor) -> tuple[Tensor, int]:
    """Fuzzy c-means."""
    for k in range(1, MOST_ROUNDS + 1):  # noqa: B007
        closeness = 1 / (((points[:, None] - centres) ** 2).sum(2) + 1e-3) ** 3
        weights = (closeness / closeness.sum(1, keepdim=True)) ** 1.3
        old, centres = centres, weights.T @ points / weights.sum(0)[:, None]
        if (centres - old).norm() < 1e-6:
            break
    return centres, k


def data(name: str, scale: Scale = USUAL) -> list[Any]:
    """The arguments of one of them, as NumPy's arrays."""
    random = np.random.default_rng(1)

    def normal(*shape: int) -> Any:
        return random.standard_normal(shape).astype("float32")

    def clusters(size: int, count: int, width: int, spread: float) -> list[Any]:
        points = normal(size, width) + normal(count, width)[
            random.integers(count, size=size)
        ] * np.float32(spread)
        return [points, points[:count]]

    if name == "gmm":
        return clusters(scale.of(5000), 10, 6, 0.8)
    if name == "fuzzy_means":
        return clusters(scale.of(7001), 12, 10, 1)
    if name == "hmc":
        features = normal(count := scale.of(1000), 24)
        return [features, np.sign(features @ normal(24) + 4 * normal(count))]
    if name == "bellman_ford":
        tails = np.arange(nodes := scale.of(20000)).repeat(6)
        heads = (tails + random.geometric(0.02, len(tails)) * (1 + tails % 3)) % nodes
        return [tails, heads, random.random(len(tails), "float32")]
    if name == "viterbi":
        return [normal(400, states := scale.of(48, 2)), normal(states, states)]
    if name == "gru_sampler":
        words, width = scale.of(1000, 2), scale.of(256, 2)
        weights = (normal(width, n) / width**0.5 for n in (3 * width, 3 * width, words))
        return [normal(words, width), *weights]
    # Each level halves the side.
    return [random.standard_normal([1 << round(math.log2(scale.of(128, 2)))] * 2)]
