"""What the tests of `torch.vmap` share."""

import os

import pytest
import torch
from jit_support import on_gpu


@pytest.fixture(name="device", params=["cpu", "cpu-imitated", pytest.param("cuda", marks=on_gpu)])
def each_device(request, monkeypatch, graphs_run_as_they_are):
    if request.param == "cpu-imitated":
        monkeypatch.setenv("GRAPHLOOP_KERNELS", "always")
    return request.param.partition("-")[0]


def has_kernels(device):
    return device == "cuda" or os.environ.get("GRAPHLOOP_KERNELS") == "always"


def looped(function, *batches):
    results = [function(*lane) for lane in zip(*batches, strict=True)]
    device = batches[0].device
    return tuple(
        torch.stack([torch.as_tensor(v, device=device) for v in row])
        for row in zip(*results, strict=True)
    )


def assert_form(jitted, form, device):
    if has_kernels(device):
        assert {entry.form for entry in jitted.explain().entries} == {form}


def shrink(x, floor):
    k = 0
    while x.abs().max() > floor:
        x, k = x / 2 if k % 2 else x - x.sign() / 8, k + 1
    return x, k


def is_masked(jitted, lanes):
    return f"bool[{lanes}]" in jitted.ir()


def walk_table(table, at, divisor):
    """Lanes that have ended hold an index that is out of range, and a divisor of 0."""
    seen, total = torch.zeros(2, 3, device=at.device).T, at * 0
    while at < len(table):
        seen[at % 3, 1] += table.gather(0, at[None])[0]
        if divisor != 0:
            total = total + 100 // divisor
            while total % 4:
                total = total + 1
        elif at == 2:
            break
        at, divisor = at + 2, divisor // 2
    return seen.T.reshape(6), total
