"""A trace repeats no effect and loses none, even of code that it does not rewrite."""

import gc
import os
import signal
import warnings

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import assert_same, define  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")

HEAD = """\
import copy, csv, gzip, json, logging, os, pickle, random, sys, threading, warnings, weakref
import torch
from os import mkdir
from warnings import warn
log = []

class Noted:
    def __del__(self):
        log.append("gone")

class Idle:
    def __init__(self, is_on):
        self.is_on = is_on
    def __del__(self):
        if self.is_on:
            log.append("closed")

def items():
    try:
        yield from (1, 2, 3)
    finally:
        log.append("finally")

def shrink(x):
    while x.sum() > 1:
        x = x / 2
    return x

def main(x, folder, file, sheet, kept):
    result = x
    if x[0] > 0:
        {effect}
    return shrink(result)

class Hidden:
    def __new__(cls, folder, file):
        {hidden}
        return 1
"""
IN_SOURCE = {
    "__del__": "Noted()",
    "__del__ that depends on the object": "Idle(True)",
    "__del__ of a copy": "copy.copy(kept)",
    "weakref.finalize": "weakref.finalize(Idle(False), log.append, 'finalized')",
    "a generator's finally": "rest = items(); next(rest)",
    "a file's own method": "file.write('a')",
    "the standard output's": "sys.stdout.write('a')",
    "json": "json.dump([1], file)",
    "csv": "sheet.writerow([1, 2])",
    "gzip": "gzip.open(folder + '/log', 'ab').close()",
    "os": "os.mkdir(f'{folder}/{len(os.listdir(folder))}')",
    "a warning of PyTorch's": "torch.nn.functional.softmax(x)",
}
HIDDEN = {
    "open": "with open(folder + '/log', 'a') as own: own.write('a')",
    "write": "file.write('a')",
    "print": "print('a')",
    "logging": "logging.getLogger('effects').warning('a')",
    "warnings.warn": "warnings.warn('a')",
    "warn": "warn('a')",
    "mkdir": "mkdir(f'{folder}/{len(os.listdir(folder))}')",
    "a thread": "(t := threading.Thread(target=os.mkdir, args=[f'{folder}/a'])).start(); t.join();"
    " os.rename(f'{folder}/a', f'{folder}/{len(os.listdir(folder))}')",
    "an object with __del__": "Noted()",
    "a draw": "return random.random()",
}
CASES = {name: (effect, "pass") for name, effect in IN_SOURCE.items()} | {
    f"hidden {name}": ("result = x * Hidden(folder, file)", effect)
    for name, effect in HIDDEN.items()
}


@pytest.mark.parametrize("case", CASES)
def test_an_effect_happens_as_often_as_in_python(case, tmp_path, capsys):
    import csv
    import logging
    import random

    def outcome(decorate, folder):
        effect, hidden = CASES[case]
        function = define(HEAD.format(effect=effect, hidden=hidden))
        names, run = function.__globals__, decorate(function)
        handler, logger = logging.Handler(), logging.getLogger("effects")
        logged = []
        handler.emit = lambda record: logged.append(record.msg)
        logger.addHandler(handler)
        folder.mkdir(), random.seed(0)
        with open(folder / "file", "w") as file, warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            given = str(folder), file, "sheet" in effect and csv.writer(file), names["Noted"]()
            results = [run(torch.full((4,), value), *given) for value in (3.0, -1.0, 5.0, 7.0)]
            gc.collect()
        logger.removeHandler(handler)
        sizes = {each.name: each.is_file() and each.stat().st_size for each in folder.iterdir()}
        said = [str(each.message) for each in said if each.category is UserWarning]
        return (
            results,
            [*names["log"]],
            sorted(sizes.items()),
            said,
            logged,
            capsys.readouterr().out,
        )

    want = outcome(lambda function: function, tmp_path / "plain")
    assert_same(outcome(gl.jit(compile=False), tmp_path / "jitted"), want)


def test_a_finalizer_that_does_nothing_keeps_the_function_one_graph():
    function = define(HEAD.format(effect="Idle(False); sum(items())", hidden="pass"))
    function.__globals__["items"] = lambda: (k for k in (1, 2))
    x = torch.ones(4)
    assert_same(gl.jit(function, compile=False, strict=True)(x, *[None] * 4), x / 4)


def test_other_garbage_is_finalized_outside_a_trace():
    gone = []

    class Litter:
        def __del__(self):
            gone.append(None)

    def function(x, gone):
        for _ in range(40):
            if x.sum() > 1:
                x = x / 2
        return x + 0 * isinstance(gone, list)

    gc.collect()
    litter = Litter()
    litter.itself = litter
    del litter
    gl.jit(function, compile=False)(torch.ones(4), gone)
    gc.collect()
    assert gone == [None] and gc.isenabled()


@pytest.mark.parametrize("raises", [False, True])
def test_a_signal_is_handled_outside_a_trace(raises, monkeypatch):
    from graphloop._jit.execution import record

    handled, check = [], record._check_settings

    def handle(*_):
        handled.append(None)
        if raises:
            raise TimeoutError

    def signalling(*args, kill=os.kill):
        kill(os.getpid(), signal.SIGUSR1)
        check(*args)

    monkeypatch.setattr(record, "_check_settings", signalling)
    earlier, jitted = signal.signal(signal.SIGUSR1, handle), gl.jit(lambda x: x + 1, compile=False)
    try:
        if raises:
            with pytest.raises(TimeoutError):
                jitted(torch.ones(2))
        else:
            assert_same(jitted(torch.ones(2)), torch.full((2,), 2.0))
        assert handled == [None] and signal.getsignal(signal.SIGUSR1) is handle
    finally:
        signal.signal(signal.SIGUSR1, earlier)


def test_an_optimizer_that_is_first_made_in_a_trace_still_works_outside():
    def function(x):
        optimizer = torch.optim.Rprop([weight := torch.nn.Parameter(x.clone())])
        for _ in range(3):
            weight.grad = x * 1
            optimizer.step()
        return weight.detach()

    assert_same(gl.jit(function, compile=False)(torch.ones(2)), function(torch.ones(2)))


def test_a_change_to_a_librarys_class_is_made_in_each_call(monkeypatch):
    def function(x):
        torch.nn.Identity.calls += 1
        return x + 1

    monkeypatch.setattr(torch.nn.Identity, "calls", 0, raising=False)
    jitted = gl.jit(function, compile=False)
    for count in (1, 2, 3):
        jitted(torch.ones(2))
        assert torch.nn.Identity.calls == count
