"""A loop of Warp kernels, made guardable. The baseline is a graph with Warp's `capture_while`."""

# Warp's annotations are calls.
# mypy: disable-error-code="valid-type"

import warp as wp

import graphloop as gl

from .race import Case

SIZE, PASSES = 4096, 1001


@wp.kernel
def shift(source: wp.array(dtype=float), target: wp.array(dtype=float)) -> None:
    i = wp.tid()
    target[i] = source[(i + 300) % SIZE] + 1.0


@wp.kernel
def decide(passes: wp.array(dtype=int), go_on: wp.array(dtype=int)) -> None:
    passes[0] = passes[0] + 1
    go_on[0] = wp.where(passes[0] < PASSES, 1, 0)


def chain(lowering: str) -> Case:
    """1001 passes of three small kernels, each of which needs the one before."""
    x, y = wp.zeros(SIZE, dtype=float), wp.zeros(SIZE, dtype=float)
    passes, go_on = wp.zeros(1, dtype=int), wp.ones(1, dtype=int)

    def reset() -> None:
        x.zero_()
        passes.zero_()
        go_on.fill_(1)

    def step() -> None:
        wp.launch(shift, SIZE, [x, y])
        wp.launch(shift, SIZE, [y, x])
        wp.launch(decide, 1, [passes, go_on], block_dim=1)

    gl.warm_up(step)
    gl.make_guardable(shift, decide)
    with gl.capture(lowering=lowering) as graph:
        gl.capture_while(go_on, step)

    with wp.ScopedCapture() as own:
        wp.capture_while(go_on, step)

    return Case(
        graph,
        baseline=lambda: wp.capture_launch(own.graph),
        eager=lambda: wp.capture_while(go_on, step),
        reset=reset,
        synchronize=wp.synchronize_device,
        outcome=lambda: x.numpy().tobytes() + passes.numpy().tobytes(),
    )
