"""Comparing a decorated function with the undecorated one."""

import contextlib
import copy
import linecache
import os
import zlib
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

import graphloop as gl

HAS_GPU = gl.has_gpu() and torch.cuda.is_available()
on_gpu = pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=on_gpu)]
ROUNDING = {"rtol": 2e-4, "atol": 1e-5}
EVERYTHING = os.environ.get("GRAPHLOOP_JIT_EVERYTHING") == "1"
"""Whether to compile all that can be on the CPU too, which takes many minutes."""


def seeds(count):
    """Those of the random programs."""
    return range(*map(int, os.environ.get("GRAPHLOOP_JIT_SEEDS", f"0:{count}").split(":")))


def strictly(function, **options):
    """Falling back to Python would hide a fault."""
    return gl.jit(function, strict=True, **options)


def define(text, name="main", file=None):
    """A function from text, whose source is kept as a notebook keeps a cell's."""
    file = file or f"<cell {abs(hash(text))}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    names = {"__name__": "__main__"}
    exec(compile(text, file, "exec"), names)
    return names[name]


def assert_same(got, want, path="the result", **tolerance):
    """Bit for bit, unless there is a tolerance. A Python number may have become a tensor."""
    if isinstance(want, dict):
        assert list(got) == list(want), path
        got, want = list(got.values()), list(want.values())
    if isinstance(want, list | tuple):
        assert type(got) is type(want) and len(got) == len(want), path
        for at, (one, other) in enumerate(zip(got, want, strict=True)):
            assert_same(one, other, f"{path}[{at}]", **tolerance)
    elif isinstance(want, torch.Tensor):
        tolerance = tolerance or {"rtol": 0, "atol": 0}
        torch.testing.assert_close(
            got, want, equal_nan=True, **tolerance, msg=lambda m: f"{path}: {m}"
        )
    else:
        got = got.item() if isinstance(got, torch.Tensor) and not got.dim() else got
        assert got == (pytest.approx(want) if tolerance else want), path


def generator_state():
    return [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if HAS_GPU else [])]


def check(function, *calls, tolerance=None, **options):
    """Makes each call both ways, and compares the results, the arguments and the generator.

    Without `compile`, it does so compiled, and then uncompiled for eager's very bits.
    """
    if "compile" not in options:
        with _inductor_for_a_share(function, calls):
            check(function, *calls, tolerance=tolerance or ROUNDING, compile=True, **options)
    jitted = gl.jit(function, **{"compile": False, "strict": True, **options})
    for seed, args in enumerate(calls):
        outcomes = []
        for each in (function, jitted):
            given = copy.deepcopy(args if isinstance(args, tuple) else (args,))
            torch.manual_seed(seed)
            outcomes.append((each(*given), given, generator_state()))
        want, got = outcomes
        assert_same(got[0], want[0], **tolerance or {})
        assert_same(got[1], want[1], "the arguments", **tolerance or {})
        assert_same(got[2], want[2], "the generator")
    return jitted


def without_inductor():
    """Inductor takes seconds for each part on a CPU. This tests all but Inductor itself."""
    return mock.patch("graphloop._jit.backend.inductor._compile", lambda graph, *_: graph)


def _inductor_for_a_share(function, calls):
    is_on_gpu = any(getattr(leaf, "is_cuda", False) for leaf in tree_leaves(calls))
    is_chosen = zlib.crc32(getattr(function, "__qualname__", "").encode()) % 8 == 0
    return contextlib.nullcontext() if is_on_gpu or is_chosen or EVERYTHING else without_inductor()


def outcome_with_gradients(function, args, seed=0, parameters=()):
    """Its results, and the gradients of a weighted sum of all but every third of those."""
    given = copy.deepcopy(args)
    torch.manual_seed(seed)
    results = function(*given)
    used = [each for at, each in enumerate(tree_leaves(results)) if at % 3 != 2]
    used = [each for each in used if getattr(each, "requires_grad", False)]
    weights = (torch.arange(each.numel()).to(each).cos().view(each.shape) for each in used)
    loss = sum((each * weight).real.sum() for each, weight in zip(used, weights, strict=True))
    inputs = [each for each in tree_leaves(given) if getattr(each, "requires_grad", False)]
    inputs = [each for each in inputs if each.is_leaf] + [*parameters]
    found = torch.autograd.grad(loss, inputs, allow_unused=True) if used else [None] * len(inputs)
    return results, [*found], generator_state()


def check_gradients(function, *calls, parameters=(), around=lambda each: each, **options):
    """Makes each call and takes its gradients both ways, compiled and not."""
    tolerance = {"rtol": 1e-7, "atol": 1e-9}
    for is_compiled in [options.pop("compile")] if "compile" in options else (True, False):
        jitted = gl.jit(function, **{"compile": is_compiled, "strict": True, **options})
        with _inductor_for_a_share(function, calls):
            for seed, args in enumerate(calls):
                want, got = (
                    outcome_with_gradients(around(each), args, seed, parameters)
                    for each in (function, jitted)
                )
                assert_same(got[0], want[0], **tolerance)
                assert_same(got[1], want[1], "the gradients", **tolerance)
                assert_same(got[2], want[2], "the generator")
    return jitted
