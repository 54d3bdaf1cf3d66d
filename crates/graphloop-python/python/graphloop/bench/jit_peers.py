"""The same six loops as a first state and a step, which is how JAX and a CUDAGraph need them.

`xp` holds the few operations whose names differ. A step returns whether to go on after its state.
"""

import math
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch

from .jit_programs import ERROR, MOST_PASSES, STAGES, combine

Loop: TypeAlias = tuple[tuple[Any, ...], Callable[..., tuple[Any, ...]]]

_WITH_WHILE = {
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
}
_CONCURRENT = {
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    "xla_gpu_command_buffer_unroll_loops": True,
}
JAX_FORMS: dict[str, dict[str, Any]] = {
    "jax_default_us": {},
    "jax_while_us": _WITH_WHILE,
    "jax_concurrent_us": _WITH_WHILE | _CONCURRENT,
}
"""XLA's options: its own; for loops in WHILE nodes; and for those with kernels side by side."""


def import_jax(*, is_x64: bool = True) -> Any:
    """With PyTorch's precision, and with memory left for PyTorch."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", is_x64)
    jax.config.update("jax_default_matmul_precision", "highest")
    return jax


def _cg(apply: Any, b: Any, tolerance: float) -> Loop:
    def step(x: Any, r: Any, p: Any, square: Any) -> tuple[Any, ...]:
        image = apply(p)
        length = square / (p * image).sum()
        x, r = x + length * p, r - length * image
        new = (r * r).sum()
        return x, r, r + new / square * p, new, new > tolerance

    return (b * 0, b, b, (b * b).sum()), step


def cg_dense(xp: Any, matrix: Any, b: Any) -> Loop:
    return _cg(lambda p: matrix @ p, b, 1e-16)


def cg_stencil(xp: Any, b: Any) -> Loop:
    def laplace(p: Any) -> Any:
        q = xp.pad(p)
        return 4 * p - q[:-2, 1:-1] - q[2:, 1:-1] - q[1:-1, :-2] - q[1:-1, 2:]

    return _cg(laplace, b, 1e-6)


def sinkhorn(xp: Any, scores: Any) -> Loop:
    mass = -math.log(len(scores))

    def step(old: Any, g: Any) -> tuple[Any, ...]:
        f = mass - xp.logsumexp(scores + g[None], 1)
        return f, mass - xp.logsumexp(scores + f[:, None], 0), abs(f - old).max() > 1e-4

    return (scores[0] * 0, scores[0] * 0), step


def kmeans(xp: Any, points: Any, centres: Any) -> Loop:
    def step(old: Any) -> tuple[Any, ...]:
        nearest = ((points[:, None] - old[None]) ** 2).sum(2).argmin(1)
        members = xp.float32(nearest[:, None] == xp.arange(len(old)))
        new = members.T @ points / (members.sum(0)[:, None] + 1e-9)
        return new, abs(new - old).max() > 1e-5

    return (centres,), step


def dopri5(xp: Any, y: Any, *weights: Any) -> Loop:
    def field(y: Any) -> Any:
        return xp.tanh(xp.tanh(y @ weights[0]) @ weights[1]) @ weights[2]

    def step(y: Any, slope: Any, t: Any, h: Any) -> tuple[Any, ...]:
        slopes = [slope]
        for row in STAGES:
            z = y + h * combine(row, slopes)
            slopes.append(field(z))
        scale = 1e-7 + 1e-6 * xp.maximum(abs(y), abs(z))
        error = ((h * combine(ERROR, slopes) / scale) ** 2).mean() ** 0.5
        is_taken = error <= 1
        y, slope, t = (
            xp.where(is_taken, z, y),
            xp.where(is_taken, slopes[-1], slope),
            t + h * is_taken,
        )
        return y, slope, t, xp.minimum(h * (0.9 * error**-0.2).clip(0.2, 10), 5 - t), t < 5 - 1e-6

    return (y, field(y), y[0, 0] * 0, y[0, 0] * 0 + 0.5), step


def lstm(xp: Any, tokens: Any, steps: Any, *weights: Any) -> Loop:
    embedding, from_input, from_hidden, to_words = weights
    width = embedding.shape[1]

    def step(h: Any, c: Any, tokens: Any, k: Any) -> tuple[Any, ...]:
        gates = embedding[tokens] @ from_input + h @ from_hidden
        forget, write, new, show = (gates[:, at * width : (at + 1) * width] for at in range(4))
        c = xp.sigmoid(forget) * c + xp.sigmoid(write) * xp.tanh(new)
        h = xp.sigmoid(show) * xp.tanh(c)
        return h, c, (h @ to_words).argmax(1), k + 1, k + 1 < steps

    zeros = embedding[: len(tokens)] * 0
    return (zeros, zeros, tokens, steps * 0), step


def with_jax(loop: Callable[..., Loop]) -> Callable[..., Any]:
    """A function of JAX's arrays that returns the first item of the state, and the passes."""
    import jax
    import jax.numpy as jnp

    xp = SimpleNamespace(
        **{name: getattr(jnp, name) for name in ("tanh", "where", "maximum", "minimum", "arange")},
        sigmoid=jax.nn.sigmoid,
        logsumexp=jax.nn.logsumexp,
        pad=lambda array: jnp.pad(array, 1),
        float32=lambda array: array.astype("float32"),
    )

    def solve(*args: Any) -> tuple[Any, Any]:
        first, step = loop(xp, *args)
        last, passes = jax.lax.while_loop(
            lambda state: state[0][-1] & (state[1] < MOST_PASSES),
            lambda state: (step(*state[0][:-1]), state[1] + 1),
            ((*first, jnp.array(True)), 0),
        )
        return last[0], passes

    return solve


def with_a_graph_a_pass(loop: Callable[..., Loop], *args: torch.Tensor) -> Callable[[], object]:
    """Replays a CUDAGraph of the compiled step, and reads its test, in each pass."""
    xp = SimpleNamespace(
        **{name: getattr(torch, name) for name in ("tanh", "where", "maximum", "minimum")},
        sigmoid=torch.sigmoid,
        logsumexp=torch.logsumexp,
        arange=lambda count: torch.arange(count, device="cuda"),
        pad=lambda tensor: torch.nn.functional.pad(tensor, (1, 1, 1, 1)),
        float32=lambda tensor: tensor.float(),
    )
    first, step = loop(xp, *args)
    first += (torch.tensor(True, device="cuda"),)
    state = [tensor.clone() for tensor in first]

    def put(values: tuple[torch.Tensor, ...]) -> None:
        for old, new in zip(state, values, strict=True):
            old.copy_(new)

    torch.compiler.reset()
    one_pass, graph = (
        torch.compile(lambda: put(step(*state[:-1])), fullgraph=True),
        torch.cuda.CUDAGraph(),
    )
    one_pass()
    with torch.cuda.graph(graph):
        one_pass()

    def run(_keep: object = one_pass) -> None:
        put(first)
        for _ in range(MOST_PASSES):
            graph.replay()
            if not state[-1].item():
                break

    return run
