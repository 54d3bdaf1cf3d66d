"""Two PyTorch loops. The baseline replays a `CUDAGraph` of one pass, and reads the condition."""

from collections.abc import Callable

import torch

import graphloop as gl

from .race import Case


def conjugate_gradient(lowering: str) -> Case:
    """Solves a dense system of 1024 unknowns in float64."""
    torch.manual_seed(0)
    size = 1024
    factor = torch.randn(size, size, dtype=torch.float64, device="cuda")
    matrix = factor @ factor.T / size + 0.01 * torch.eye(size, device="cuda")
    b = torch.randn_like(matrix[0])
    x, residual, direction = (torch.empty_like(b) for _ in range(3))
    square, passes = b @ b, torch.zeros((), dtype=torch.int32, device="cuda")
    go_on = square > 0

    def reset() -> None:
        x.zero_()
        residual.copy_(b)
        direction.copy_(b)
        square.copy_(b @ b)
        passes.zero_()

    def step() -> None:
        image = matrix @ direction
        length = square / (direction @ image)
        x.add_(length * direction)
        residual.sub_(length * image)
        new_square = residual @ residual
        direction.mul_(new_square / square).add_(residual)
        square.copy_(new_square)
        passes.add_(1)
        torch.logical_and(new_square > 1e-16, passes < 2000, out=go_on)

    return _case(lowering, step, go_on, reset, [x, passes])


def greedy_decoder(lowering: str) -> Case:
    """Decodes 203 tokens for each of 32 sequences, with an LSTM of width 640 in float16."""
    torch.manual_seed(0)
    batch, width, words = 32, 640, 1024
    half = {"dtype": torch.float16, "device": "cuda"}
    cell = torch.nn.LSTMCell(width, width, **half).requires_grad_(False)
    embedding, projection = torch.randn(words, width, **half), torch.randn(width, words, **half)
    hidden, memory = (torch.empty(batch, width, **half) for _ in range(2))
    first = torch.arange(batch, device="cuda")
    tokens, passes = first.clone(), torch.zeros((), dtype=torch.int32, device="cuda")
    go_on = passes >= 0

    def reset() -> None:
        hidden.zero_()
        memory.zero_()
        tokens.copy_(first)
        passes.zero_()

    def step() -> None:
        new_hidden, new_memory = cell(embedding[tokens], (hidden, memory))
        hidden.copy_(new_hidden)
        memory.copy_(new_memory)
        tokens.copy_((hidden @ projection).argmax(1))
        passes.add_(1)
        torch.lt(passes, 203, out=go_on)

    return _case(lowering, step, go_on, reset, [hidden, tokens, passes])


def _case(
    lowering: str,
    step: Callable[[], None],
    go_on: torch.Tensor,
    reset: Callable[[], None],
    state: list[torch.Tensor],
) -> Case:
    reset()
    gl.warm_up(step)
    with gl.capture(lowering=lowering) as graph:
        gl.capture_do_while(go_on, step)

    one_pass = torch.cuda.CUDAGraph()
    with torch.cuda.graph(one_pass):
        step()

    def on_host(run_pass: Callable[[], None]) -> None:
        run_pass()
        while go_on.item():
            run_pass()

    return Case(
        graph,
        baseline=lambda: on_host(one_pass.replay),
        eager=lambda: on_host(step),
        reset=reset,
        synchronize=torch.cuda.synchronize,
        outcome=lambda: b"".join(tensor.cpu().numpy().tobytes() for tensor in state),
    )
