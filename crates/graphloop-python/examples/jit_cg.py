"""Conjugate gradients as a textbook writes them. The GPU decides when they have converged."""

import torch
from torch import Tensor

import graphloop as gl


@gl.jit
def cg(A: Tensor, b: Tensor) -> Tensor:
    x, r, p, rs = torch.zeros_like(b), b, b, b @ b
    while rs > 1e-10:
        Ap = A @ p
        a = rs / (p @ Ap)
        x, r = x + a * p, r - a * Ap
        old, rs = rs, r @ r
        p = r + rs / old * p
    return x


device = "cuda" if torch.cuda.is_available() else "cpu"
A = torch.diag(torch.linspace(1, 100, 256, device=device))
b = torch.ones(256, device=device)
x = cg(A, b)
print(cg.report, cg.explain(), sep="\n")
torch.testing.assert_close(A @ x, b, rtol=0, atol=1e-4)
