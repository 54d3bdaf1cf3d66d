"""Two loops for `torch.vmap`, and the same for `jax.vmap`. Each returns its passes last."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .jit_programs import ERROR, STAGES, combine
from .sizes import USUAL, Scale

END, TOLERANCE, FIRST_STEP = 3, 1e-6, 1e-3
MOST_PASSES = 400


def _try_step(xp: Any, rho: Any, y: Any, slope: Any, h: Any) -> tuple[Any, Any, Any]:
    """A step of Dormand and Prince on Lorenz's equations, the slope after it, and its error."""
    slopes = [slope]
    for row in STAGES:
        z = y + h * combine(row, slopes)
        slopes.append(_field(xp, rho, z))
    scale = TOLERANCE + TOLERANCE * xp.maximum(abs(y), abs(z))
    return z, slopes[-1], xp.sqrt(((h * combine(ERROR, slopes) / scale) ** 2).mean())


def _field(xp: Any, rho: Any, y: Any) -> Any:
    return xp.stack([10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])


def _next_step(xp: Any, h: Any, error: Any, t: Any) -> Any:
    return xp.minimum(h * (0.9 * error**-0.2).clip(0.2, 10), END - t)


def lorenz(rho: Tensor) -> tuple[Tensor, int]:
    """An adaptive solve, for one value of the parameter."""
    y = torch.eye(3, device=rho.device)[0]
    slope, t, h, k = (
        _field(torch, rho, y),
        torch.zeros_like(rho),
        torch.full_like(rho, FIRST_STEP),
        0,
    )
    while t < END - 1e-6:
        z, next_slope, error = _try_step(torch, rho, y, slope, h)
        if error <= 1:
            y, slope, t = z, next_slope, t + h
        h, k = _next_step(torch, h, error, t), k + 1
    return y, k


def jax_lorenz(rho: Any) -> tuple[Any, Any]:
    import jax
    import jax.numpy as jnp

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        y, slope, t, h, k = state
        z, next_slope, error = _try_step(jnp, rho, y, slope, h)
        y, slope, t = (
            jnp.where(error <= 1, *pair) for pair in ((z, y), (next_slope, slope), (t + h, t))
        )
        return y, slope, t, _next_step(jnp, h, error, t), k + 1

    y = jnp.eye(3, dtype="float32")[0]
    first = y, _field(jnp, rho, y), jnp.float32(0), jnp.float32(FIRST_STEP), jnp.int32(0)
    last = jax.lax.while_loop(lambda state: state[2] < END - 1e-6, step, first)
    return last[0], last[-1]


def escape(a: Tensor, b: Tensor) -> tuple[int]:
    """How long the orbit of one point stays near the Mandelbrot set."""
    x, y, k = torch.zeros_like(a), torch.zeros_like(a), 0
    while (x * x + y * y < 4) & (k < MOST_PASSES):
        x, y, k = x * x - y * y + a, 2 * x * y + b, k + 1
    return (k,)


def jax_escape(a: Any, b: Any) -> tuple[Any]:
    import jax
    import jax.numpy as jnp

    *_, k = jax.lax.while_loop(
        lambda s: (s[0] * s[0] + s[1] * s[1] < 4) & (s[2] < MOST_PASSES),
        lambda s: (s[0] * s[0] - s[1] * s[1] + a, 2 * s[0] * s[1] + b, s[2] + 1),
        (jnp.float32(0), jnp.float32(0), jnp.int32(0)),
    )
    return (k,)


def data(name: str, scale: Scale = USUAL) -> list[Any]:
    """The lanes' arguments, as NumPy's arrays."""
    if name == "lorenz":
        return [np.linspace(0, 21, scale.of(32768), dtype="float32")]
    side = scale.of(512, 2)
    grids = np.meshgrid(np.linspace(-2, 1, side), np.linspace(-1.5, 1.5, side))
    return [grid.astype("float32").ravel() for grid in grids]
