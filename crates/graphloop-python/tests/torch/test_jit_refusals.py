"""Under `strict`, what a recording cannot do is refused at its line, and leaves no trace."""

import random
import traceback

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import DEVICES, assert_same, check, define  # noqa: E402

HEAD = """\
import functools, itertools, random, time, torch
state, history, ticks = {"n": 0}, [], itertools.count()
weight = torch.ones(4, requires_grad=True, device=DEVICE)

@functools.cache
def cached(x):
    return x + 1

def main(x):
    x.add_(1)
"""
LOOP = "while x.sum() > 1:\n    x = x / 2\n    "
COUNTED = "for k in range(1000):\n    x = x / 2\n    if x.sum() < 1: break\n    "

# The code, whose line with `#!` is at fault, and words of the message.
CASES = {
    "shape": (f"{LOOP}x = x[None]".replace("/ 2", "/ 2 #!"), "shape or type"),
    "append": (f"{LOOP}history.append(abs) #!", "list's length"),
    "unique": ("return x.unique() #!", "depends on the data"),
    "roll": ("return x[x > 0].roll(1, 0) #!", "depends on the data"),
    "caught": (f"{LOOP}try: x.data_ptr() #!\n    except Exception: pass", "address"),
    "iterator": (f"{LOOP}if x[0] > 3:\n        x = x - next(ticks) #!", "iterator"),
    "random": ("return x * random.random() #!", "random number"),
    "hidden random": (f"{LOOP}x = x * next(iter(random.random, 2)) #!", "second pass"),
    "clock": ("return x * time.time() #!", "only while recording"),
    "file": ("import os\nreturn x * os.path.exists('STOP') #!", "`exists` would run only"),
    "path": ("from pathlib import Path\nPath('a').with_name('b').read_text() #!", "`read_text`"),
    "checkpoint": ("torch.save(x, 'missing/x.pt') #!", "`save` would run only"),
    "event": (f"import threading\n{LOOP}if threading.Event().is_set(): break #!", "`is_set`"),
    "queue": ("import queue\nreturn x * queue.SimpleQueue().qsize() #!", "`qsize`"),
    "globals": ("return x * globals()['state']['n'] #!", "cannot watch"),
    "eval": ("return eval('x * weight') #!", "cannot watch"),
    "hook": ("weight.register_hook(lambda gradient: -gradient) #!\nreturn x", "a hook"),
    "seed": ("torch.manual_seed(1) #!", "seeded"),
    "cache": ("return cached(x * 2) #!", "cache"),
    "version": ("return x * weight._version #!", "_version"),
    "database": ("import sqlite3\nsqlite3.connect(':memory:') #!", "`connect`"),
    "gradient": ("(x * weight).sum().backward()\nreturn x * weight #!", "needs a gradient"),
    "gradient through": (
        f"x = x * weight\n{LOOP.replace(':', ': #!')}pass\nx.sum().backward()",
        "gradient is taken through",
    ),
    "strides": (f"m = x.view(2, 2) + 0\n{LOOP}m = m.t()\nm.contiguous().add_(1) #!", "strides"),
    "size": (f"{COUNTED}x = x + torch.eye(k).sum() #!", "Python number"),
    "filter": ("return [part for part in x if part > 0] #!", "comprehension"),
    "finally": (f"{LOOP}try: #!\n        if x[0] > 3: break\n    finally: x = x + 0", "leaves"),
    "identity": ("y = x if x.sum() > 1 else -x\nreturn y is x #!", "one object"),
    "shared view": ("y = x[:2] if x.sum() > 1 else x[2:]\ny += 1 #!", "share memory"),
    "shared list": (
        "a, b = [x], [-x]\nc = a if x[0] > 1 else b #!\nc[0] = x\nreturn b",
        "which list",
    ),
    "numpy random": ("import numpy\nreturn x * numpy.random.default_rng(0).random() #!", "random"),
    "rewind": ("with torch.random.fork_rng([]): x = torch.rand_like(x) #!", "put back"),
    "recursion": ("f = lambda x: f(x / 2) if x.sum() > 1 else x #!\nreturn f(x)", "recursion"),
    "data": ("x.data = x + 1 #!", "other memory"),
    "address": ("return x.data_ptr() #!", "address"),
}


def text_of(case, device):
    lines = CASES[case][0].split("\n")
    return HEAD.replace("DEVICE", repr(device)) + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", CASES)
def test_it_is_refused_at_its_line(case, device):
    text, words = text_of(case, device), CASES[case][1]
    function, x = define(text), torch.ones(4, device=device)
    with pytest.raises(gl.CaptureError, match=words) as raised:
        gl.jit(function, compile=False, strict=True)(x)
    line = next(at for at, line in enumerate(text.splitlines(), 1) if "#!" in line)
    assert raised.value.location == (function.__code__.co_filename, line)
    assert str(raised.value).splitlines()[-1].endswith(".")
    names = function.__globals__
    assert (x.tolist(), names["state"], names["history"]) == ([1] * 4, {"n": 0}, [])
    assert names["weight"].grad is None


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", sorted(CASES.keys() - {"address", "clock", "shape"}))
def test_by_default_it_runs_as_python(case, device):
    outcomes = []
    for decorate in (lambda function: function, gl.jit(compile=False)):
        function, x = define(text_of(case, device)), torch.ones(4, device=device)
        random.seed(0), torch.manual_seed(0)
        decorated, names = decorate(function), function.__globals__
        for _ in range(2):
            try:
                result = decorated(x)
            except (OSError, RuntimeError, TypeError) as error:
                result = repr(error)
            outcomes.append([result, x.clone(), dict(names["state"]), [*names["history"]]])
            outcomes[-1] += random.random(), next(names["ticks"]), names["weight"].grad
    assert_same(outcomes[2:], outcomes[:2])


@pytest.mark.parametrize("change", ["add", "add again", "add in a branch", "remove"])
def test_a_refused_change_of_hooks_is_undone(change):
    weight = torch.ones(4, requires_grad=True)

    def double(gradient):
        return gradient * 2

    def main(x):
        if change == "add":
            weight.register_post_accumulate_grad_hook(lambda weight: weight.grad.zero_())
        elif change == "remove":
            handle.remove()
        elif change == "add again" or x.sum() > 1:
            weight.register_hook(double)
        return x + weight.detach()

    def gradient():
        weight.grad = None
        weight.sum().backward()
        return weight.grad.tolist()

    handle = weight.register_hook(double)
    with pytest.raises(gl.CaptureError, match="adds or removes a hook"):
        gl.jit(main, compile=False, strict=True)(torch.ones(4))
    assert gradient() == [2] * 4
    handle.remove()
    assert gradient() == [1] * 4


def test_missing_source_is_refused():
    names = {}
    exec("def main(x):\n    return x + 1 if x > 0 else x", names)
    with pytest.raises(gl.CaptureError, match="source of main is missing"):
        gl.jit(names["main"], strict=True)(torch.ones(1))
    check(names["main"], torch.ones(1), strict=False)


def test_source_that_was_edited_is_refused():
    old = define("def main(x):\n    return x + 1 if x else x\n", file="<edited>")
    define("def main(x):\n    return x - 1 if x else x\n", file="<edited>")
    with pytest.raises(gl.CaptureError, match="has changed"):
        gl.jit(old, strict=True)(torch.ones(1))


def test_lambdas_on_one_line_are_told_apart():
    for function in (lambda x: x + 1 if x > 0 else x, lambda x: x - 1 if x > 0 else x):
        check(function, torch.ones(1))


def helper(x):
    while x.sum() > 1:
        if x[0] > 0:
            x = x @ x.new_ones(3)
    return x


def outer(x):
    return helper(x)


def out_of_range(x):
    for k in range(100):
        x[k] = 0


@pytest.mark.parametrize("function", [outer, out_of_range])
def test_a_traceback_shows_the_users_lines(function):
    shown = []
    for each in (function, gl.jit(function, compile=False, strict=True)):
        with pytest.raises((RuntimeError, IndexError)) as raised:
            each(torch.ones(4))
        frames = traceback.extract_tb(raised.tb)
        shown.append([frame.line for frame in frames if frame.filename == __file__])
    assert shown[0] == shown[1]
