"""A layer that iterates until it settles, trained through its loop."""

import torch
from torch import Tensor

import graphloop as gl

torch.manual_seed(0)
layer = torch.nn.Linear(8, 8, dtype=torch.float64, device="cuda")


@gl.jit
def settle(x: Tensor) -> Tensor:
    z = torch.zeros_like(x)
    while True:
        old, z = z, torch.tanh(layer(z) / 2 + x)
        if (z - old).abs().max() < 1e-12:
            return z


x = torch.randn(4, 8, dtype=torch.float64, device="cuda", requires_grad=True)
assert torch.autograd.gradcheck(settle, x)

optimizer, losses = torch.optim.SGD(layer.parameters(), lr=1.0), []
for _ in range(30):
    optimizer.zero_grad()
    loss = (settle(x) - x.sin() / 2).square().mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}\n{settle.explain()}")
assert losses[-1] < 0.75 * losses[0]
