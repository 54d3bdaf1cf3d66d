"""A decoder that samples. Its random numbers come from a seed and the loop's pass counter."""

import torch
import triton
import triton.language as tl

import graphloop as gl

WORDS, BATCH, LONGEST, END = 16, 4, 256, 0

torch.manual_seed(0)
logits = torch.randn(WORDS, WORDS, device="cuda")
text = torch.empty(LONGEST, BATCH, dtype=torch.int64, device="cuda")
tokens = torch.empty_like(text[0])
seed, position = (torch.zeros(1, dtype=torch.int64, device="cuda") for _ in range(2))
unfinished = torch.ones((), dtype=torch.bool, device="cuda")


@triton.jit
def draw(out, seed, position, SIZE: tl.constexpr):  # type: ignore[no-untyped-def]
    index = tl.arange(0, SIZE)
    tl.store(out + index, tl.rand(tl.load(seed), tl.load(position) * SIZE + index))


def step() -> None:
    uniform = torch.empty(BATCH, WORDS, device="cuda")
    draw[(1,)](uniform, seed, position, BATCH * WORDS)
    # The largest logit after Gumbel noise is a sample of the softmax.
    scores = logits[tokens] - (-uniform.log()).log()
    tokens.copy_(torch.where(tokens == END, END, scores.argmax(1)))
    text.index_copy_(0, position, tokens[None])
    unfinished.copy_((tokens != END).any())


def decode() -> None:
    text.fill_(END)
    tokens.fill_(1)
    gl.capture_do_while(unfinished, step, max_iterations=LONGEST, pass_counter=position)


gl.warm_up(decode)
with gl.capture() as graph:
    decode()

texts = []
for _ in range(3):
    seed.add_(1)
    length = graph.launch().wait().loops[0].iterations
    texts.append(text.tolist())
    print(f"{length} passes, and the first sequence begins", text[:12, 0].tolist())

    decode()
    assert text.tolist() == texts[-1], "the graph differs from the direct run"
assert texts[0] != texts[1] != texts[2], "the samples repeat"
