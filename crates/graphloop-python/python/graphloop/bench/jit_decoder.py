"""A deep Llama that samples, under `gl.jit` and as a CUDAGraph for each token.

`python -m graphloop.bench.jit_decoder [LAYERS]`. Both ways run the same compiled kernels.
"""

import contextlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache, TopPLogitsWarper

import graphloop as gl
from graphloop._jit.backend.parts import Repeat
from graphloop._jit.execution.replay import no_grad_no_autocast
from graphloop._torch.random import tally

from .race import RUNS, settle

BATCH, WIDTH, WORDS, TOKENS, END = 8, 1024, 32000, 32, 0
SEED, TUNING_SECONDS = 1, 30


def decode(model: Any, cache: Any, text: Tensor) -> None:
    done = torch.zeros(len(text), dtype=torch.bool, device=text.device)
    for k in range(2, text.shape[1]):
        position = torch.full((1, 1), k - 1, device=text.device)
        output = model(text[:, k - 1, None], position_ids=position, past_key_values=cache)
        chances = TopPLogitsWarper(0.9)(None, output.logits[:, -1].float()).softmax(-1)
        text[:, k] = torch.multinomial(chances, 1)[:, 0].masked_fill(done, END)
        done |= text[:, k] == END
        if done.all():
            break


def _with_a_graph_a_pass(recording: Any) -> Callable[[], None]:
    steps = recording.program.compiled.schedule.steps
    ((at, loop),) = ((at, step) for at, step in enumerate(steps) if isinstance(step, Repeat))
    goes_on, pool = recording.binding.buffers[loop.test], torch.cuda.graph_pool_handle()
    # A generated kernel draws by a seed and an offset on the device, which a recording lends it.
    words, start = torch.tensor([[SEED, 0]] * 2, device="cuda")
    own_draws = mock.patch.object(tally, "lent_words", lambda _: contextlib.nullcontext(words))
    before, one_pass, after = graphs = [torch.cuda.CUDAGraph() for _ in range(3)]
    for graph, parts in zip(graphs, (steps[:at], loop.body, steps[at + 1 :]), strict=True):
        with no_grad_no_autocast(), torch.cuda.graph(graph, pool), own_draws:
            recording.replay._capture(parts, None)

    def run() -> None:
        words.copy_(start)
        before.replay()
        one_pass.replay()
        while goes_on.item():
            one_pass.replay()
        if steps[at + 1 :]:
            after.replay()

    return run


@torch.no_grad()
def measure(layers: int) -> dict[str, Any]:
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 3 * WIDTH, "vocab_size": WORDS}
    config = LlamaConfig(num_hidden_layers=layers, num_attention_heads=WIDTH // 64, **sizes)
    with torch.device("cuda"):
        model, text = (
            LlamaForCausalLM(config).half().eval(),
            torch.randint(1, WORDS, (BATCH, 2 + TOKENS)),
        )
    cache = StaticCache(config, max_cache_len=128)
    model(text[:, :1], past_key_values=cache)
    jitted, outcomes = gl.jit(lambda: decode(model, cache, text), strict=True), set()

    def timed(run: Callable[[], object]) -> float:
        torch.manual_seed(SEED)
        for layer in cache.layers:
            layer.cumulative_length.fill_(1)
        text[:, 2:] = END
        torch.cuda.synchronize()
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        elapsed = time.perf_counter() - start
        outcomes.add(tuple(text.flatten().tolist()))
        return elapsed

    first_call = timed(jitted)
    recording: Any = jitted._latest
    ways = _with_a_graph_a_pass(recording), jitted
    settle(recording.graph, lambda: timed(jitted), TUNING_SECONDS)
    turns = [[timed(run) * 1e6 / TOKENS for run in ways] for _ in range(RUNS + 1)]
    baseline, graphloop = map(statistics.median, zip(*turns[1:], strict=True))
    return {
        "baseline_us_a_token": baseline,
        "graphloop_us_a_token": graphloop,
        "speedup": baseline / graphloop,
        "identical": len(outcomes) == 1,
        "lowering": jitted.explain().entries[0].form,
        "tuning": jitted.explain().tuning,
        "first_call_s": first_call,
    }


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]) if sys.argv[1:] else 30), indent=2))
