"""A decoder that samples. Its random numbers are drawn before the launch, a row for each pass."""

import torch

import graphloop as gl

WORDS, BATCH, LONGEST, END = 16, 4, 256, 0

torch.manual_seed(0)
logits = torch.randn(WORDS, WORDS, device="cuda")
noise = torch.empty(LONGEST, BATCH, WORDS, device="cuda")
text = torch.empty(LONGEST, BATCH, dtype=torch.int64, device="cuda")
tokens = torch.empty_like(text[0])
position = torch.zeros(1, dtype=torch.int64, device="cuda")
unfinished = torch.ones((), dtype=torch.bool, device="cuda")


def step() -> None:
    # The largest logit after Gumbel noise is a sample of the softmax.
    scores = logits[tokens] - noise.index_select(0, position)[0].log()
    tokens.copy_(torch.where(tokens == END, END, scores.argmax(1)))
    text.index_copy_(0, position, tokens[None])
    unfinished.copy_((tokens != END).any())


def decode() -> None:
    text.fill_(END)
    tokens.fill_(1)
    gl.capture_do_while(unfinished, step, max_iterations=LONGEST, pass_counter=position)


with gl.capture() as graph:
    decode()

texts = []
for _ in range(3):
    noise.exponential_()
    length = graph.launch().wait().loops[0].iterations
    texts.append(text.tolist())
    print(f"{length} passes, and the first sequence begins", text[:12, 0].tolist())

    decode()
    assert text.tolist() == texts[-1], "the graph differs from the direct run"
assert texts[0] != texts[1] != texts[2], "the samples repeat"
