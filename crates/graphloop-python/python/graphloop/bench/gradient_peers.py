"""The same losses in JAX, whose own `while_loop` has no reverse mode. Its users take Equinox's.

Each takes whether the loop keeps every pass, or as many checkpoints as Equinox chooses.
"""

import math
from collections.abc import Callable
from typing import Any

import equinox.internal
import jax
from jax import numpy as jnp

from .gradient_programs import ATOL, END, RTOL
from .jit_programs import ERROR, STAGES, combine


def _loop(keeps_all: bool, most: int, step: Callable[..., Any], *state: Any) -> tuple[Any, Any]:
    """The last state, and the passes. A step gives the next state, and then whether to go on."""

    def body(carried: Any) -> Any:
        *state, goes_on = step(*carried[0])
        return tuple(state), goes_on, carried[2] + 1

    state, _, passes = equinox.internal.while_loop(
        lambda carried: carried[1],
        body,
        (state, jnp.array(True), 0),
        max_steps=most,
        kind="checkpointed",
        checkpoints=most if keeps_all else None,
    )
    return state, passes


def sinkhorn(keeps_all: bool, scores: Any) -> Any:
    mass, zeros = -math.log(len(scores)), jnp.zeros(len(scores), scores.dtype)

    def step(old: Any, g: Any) -> Any:
        f = mass - jax.nn.logsumexp(scores + g[None], 1)
        return f, mass - jax.nn.logsumexp(scores + f[:, None], 0), abs(f - old).max() > 1e-4

    (f, _), passes = _loop(keeps_all, 512, step, zeros, zeros)
    return (f**2).sum(), passes


def equilibrium(keeps_all: bool, weight: Any, x: Any) -> Any:
    def step(old: Any) -> Any:
        z = jnp.tanh(old @ weight + x)
        return z, abs(z - old).max() > 1e-5

    (z,), passes = _loop(keeps_all, 512, step, jnp.zeros_like(x))
    return (z**2).sum(), passes


def _field(y: Any, weights: Any) -> Any:
    return jnp.tanh(jnp.tanh(y @ weights[0]) @ weights[1]) @ weights[2]


def dopri5(keeps_all: bool, y: Any, *weights: Any) -> Any:
    def step(y: Any, slope: Any, t: Any, h: Any) -> Any:
        slopes, (t, h) = [slope], jax.lax.stop_gradient((t, h))
        for row in STAGES:
            z = y + h * combine(row, slopes)
            slopes.append(_field(z, weights))
        scale = 1e-7 + 1e-6 * jnp.maximum(abs(y), abs(z))
        error = jax.lax.stop_gradient(((h * combine(ERROR, slopes) / scale) ** 2).mean() ** 0.5)
        t = t + h * (error <= 1)
        h = jnp.minimum(h * (0.9 * error**-0.2).clip(0.2, 10), END - t)
        y, slope = jnp.where(error <= 1, z, y), jnp.where(error <= 1, slopes[-1], slope)
        return y, slope, t, h, t < END - 1e-6

    start = y, _field(y, weights), jnp.float32(0), jnp.float32(0.5)
    (y, *_), passes = _loop(keeps_all, 256, step, *start)
    return (y**2).sum(), passes


def odeint(keeps_all: bool, y: Any, *weights: Any) -> Any:
    import diffrax

    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda _, y, weights: _field(y, weights)),
        diffrax.Dopri5(),
        0.0,
        END,
        None,
        y,
        weights,
        stepsize_controller=diffrax.PIDController(RTOL, ATOL),
        adjoint=diffrax.RecursiveCheckpointAdjoint(256 if keeps_all else None),
        max_steps=256,
        throw=False,
    )
    return (solution.ys[-1] ** 2).sum(), solution.stats["num_steps"]


def cg(keeps_all: bool, matrix: Any, b: Any) -> Any:
    def step(x: Any, r: Any, p: Any, old: Any) -> Any:
        image = matrix @ p
        length = old / (p @ image)
        x, r = x + length * p, r - length * image
        return x, r, r + (square := r @ r) / old * p, square, square > 1e-6

    (x, *_), passes = _loop(keeps_all, 256, step, jnp.zeros_like(b), b, b, b @ b)
    return (x**2).sum(), passes


def rope(keeps_all: bool, velocity: Any, stiffness: Any) -> Any:
    def step(x: Any, v: Any, strain: Any, k: Any) -> Any:
        gaps = jnp.roll(x, -1, 1) - x
        pull = stiffness * gaps * (1 + (gaps**2).sum(2, keepdims=True))
        v = 0.97 * v + 0.1 * (pull - jnp.roll(pull, 1, 1))
        return x + 0.1 * v, v, strain + (gaps**2).sum(), k + 1, ((v**2).mean() > 1e-4) | (k < 9)

    start = jnp.zeros_like(velocity), velocity, jnp.float32(0), jnp.int32(0)
    (_, _, strain, _), passes = _loop(keeps_all, 512, step, *start)
    return strain, passes


def ponder(keeps_all: bool, x: Any, gates: Any, news: Any, halts: Any) -> Any:
    def step(h: Any, answer: Any, left: Any) -> Any:
        keep, reset = jnp.split(jax.nn.sigmoid(h @ gates), 2, 1)
        h = keep * h + (1 - keep) * jnp.tanh((reset * h) @ news + x)
        halting = left * jax.nn.sigmoid(h @ halts - 3)
        return h, answer + halting * h, left - halting, (left - halting).max() > 0.01

    start = x, jnp.zeros_like(x), jnp.ones((len(x), 1), x.dtype)
    (_, answer, _), passes = _loop(keeps_all, 512, step, *start)
    return (answer**2).sum(), passes


def soft_means(keeps_all: bool, points: Any, centres: Any) -> Any:
    def step(centres: Any) -> Any:
        shares = jax.nn.softmax(-((points[:, None] - centres) ** 2).sum(2) / 4, 1)
        new = shares.T @ points / shares.sum(0)[:, None]
        return new, abs(new - centres).max() > 1e-4

    (centres,), passes = _loop(keeps_all, 256, step, centres)
    return (centres**2).sum(), passes


def planning(keeps_all: bool, rewards: Any) -> Any:
    def step(old: Any) -> Any:
        moves = jnp.stack([jnp.roll(old, by, dim) for dim in (0, 1) for by in (1, -1)])
        value = rewards + jax.nn.logsumexp(0.95 * moves, 0)
        return value, abs(value - old).max() >= 1e-3

    (value,), passes = _loop(keeps_all, 256, step, jnp.zeros_like(rewards))
    return (value**2).mean(), passes
