"""Objects whose state lies out of a trace's sight, as that of most of Python's own library does."""

import argparse
import asyncio
import concurrent.futures
import contextlib
import ctypes
import decimal
import fractions
import functools
import gc
import hashlib
import logging
import pathlib
import queue
import re
import statistics
import struct
import sys
import textwrap
import threading
import warnings
import zlib
from unittest import mock
from xml.etree import ElementTree

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import assert_same  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")


class Compiled(decimal.Context):
    """Its `prec` is kept by compiled code, as the attributes of an extension's objects are."""


class Wrapper:
    """Python calls its `__float__`, which is therefore not rewritten."""

    def __init__(self):
        self.inner = hashlib.sha1()

    def __float__(self):
        return float(self.inner.digest()[0])


def sent_through_a_queue():
    class Writer:
        def __float__(self):
            return sent.put(1) or 0.0

    sent = queue.Queue()
    return Writer(), sent


class OwnLogger(logging.Logger):
    def note(self):
        self.debug("a")


def raise_precision(it):
    it.prec += 1


def logger():
    return logging.Logger("opaque")


# What makes the object, what the function does with it, and what is done after each call.
CHANGED = {
    "a hash": (hashlib.sha1, lambda it: it.update(b"a"), lambda it: it.hexdigest()),
    "a hash that is read": (hashlib.sha1, lambda it: it.digest()[0], lambda it: it.update(b"a")),
    "a compressor": (
        zlib.compressobj,
        lambda it: len(it.compress(b"a")),
        lambda it: it.copy().flush(),
    ),
    "an exit stack": (
        contextlib.ExitStack,
        lambda it: bool(it.callback(int)),
        lambda it: len(it._exit_callbacks),
    ),
    "a future": (
        concurrent.futures.Future,
        lambda it: it.add_done_callback(id),
        lambda it: len(it._done_callbacks),
    ),
    "a mock": (mock.Mock, lambda it: bool(it()), lambda it: it.call_count),
    "a mock's method": (mock.Mock, lambda it: bool(it.step()), lambda it: it.step.call_count),
    "a magic mock": (mock.MagicMock, lambda it: bool(it.step()), lambda it: it.step.call_count),
    "a logger's level": (logger, lambda it: it.setLevel(10), lambda it: (it.level, it.setLevel(0))),
    "an element": (
        lambda: ElementTree.Element("a"),
        lambda it: len(ElementTree.SubElement(it, "b")),
        len,
    ),
    "an element's length": (
        lambda: ElementTree.Element("a"),
        len,
        lambda it: it.append(it.makeelement("b", {})),
    ),
    "a parser": (
        argparse.ArgumentParser,
        lambda it: it.set_defaults(a=1),
        lambda it: it._defaults.pop("a", 0),
    ),
    "a queue's size": (asyncio.Queue, lambda it: it.qsize(), lambda it: it.put_nowait(1)),
    "an exception": (ValueError, lambda it: setattr(it, "at", 3), lambda it: vars(it).pop("at", 0)),
    "an event": (threading.Event, lambda it: it.set(), lambda it: (it.is_set(), it.clear())),
    "a semaphore": (lambda: threading.Semaphore(0), lambda it: it.release(), lambda it: it._value),
    "a lock's state": (
        threading.Lock,
        lambda it: it.locked(),
        lambda it: it.release() if it.locked() else it.acquire(),
    ),
    "a cache": (
        lambda: functools.cache(int),
        lambda it: it.cache_clear(),
        lambda it: (it.cache_info().currsize, it()),
    ),
    "a wrapper": (Wrapper, float, lambda it: it.inner.update(b"a")),
    "a writer's queue": (sent_through_a_queue, lambda it: float(it[0]), lambda it: it[1].qsize()),
    "a store": (lambda: torch.distributed.HashStore(), lambda it: it.add("a", 1), id),
    "a record": (
        lambda: pytest.importorskip("numpy").zeros(1, [("a", "i4")])[0],
        lambda it: it.__setitem__("a", it["a"] + 1),
        lambda it: it.item(),
    ),
    "a context": (decimal.Context, raise_precision, lambda it: it.prec),
    "a compiled attribute": (Compiled, raise_precision, lambda it: it.prec),
}
READ = {
    "an attribute": (
        textwrap.TextWrapper,
        lambda it: it.width,
        lambda it: setattr(it, "width", it.width + 1),
    ),
    "one with a default": (decimal.Context, lambda it: getattr(it, "prec", 0), raise_precision),
    "a logger's level": (logger, lambda it: it.level, lambda it: it.setLevel(it.level + 1)),
    "a compiled attribute": (Compiled, lambda it: it.prec, raise_precision),
    "nothing": (concurrent.futures.Future, lambda it: len([it, callable(it)]) if it else 0, id),
    "a logger of its own": (lambda: OwnLogger("own"), lambda it: it.note(), id),
    "a pattern": (lambda: re.compile("a"), lambda it: bool(it.match("a")), id),
    "a fraction": (lambda: fractions.Fraction(1, 3), lambda it: float(it.limit_denominator(2)), id),
    "a format": (lambda: struct.Struct("i"), lambda it: len(it.pack(1)), lambda it: it.size),
    "a path": (lambda: pathlib.Path("a.b"), lambda it: len(it.with_suffix(".cc").name), id),
    "a distribution": (statistics.NormalDist, lambda it: it.cdf(1), id),
    "a new object": (bytes, lambda it: hashlib.sha1(it).digest()[0], id),
}


def compare(make, use, afterwards, **options):
    def function(x, it):
        x = x + 0.3 * (use(it) or 0)
        while x.sum() > 0.5:
            x = x / 2
        return x

    jitted, ours, theirs = gl.jit(function, compile=False, **options), make(), make()
    for _ in range(3):
        assert_same(jitted(torch.ones(2), ours), function(torch.ones(2), theirs))
        assert afterwards is id or afterwards(ours) == afterwards(theirs)
        assert jitted.report.loops, "the loop is on the device all the same"


@pytest.mark.parametrize("case", CHANGED)
def test_each_call_uses_such_an_object_as_python_does(case):
    compare(*CHANGED[case])


@pytest.mark.parametrize("case", READ)
def test_a_function_that_only_reads_one_is_one_graph(case):
    compare(*READ[case], strict=True)


def swap(get, put, value):
    found = get()
    put(value)
    return found


def forget_filter():
    is_there = warnings.filters[0][2] is BytesWarning
    warnings.filters[:] = [each for each in warnings.filters if each[2] is not BytesWarning]
    return is_there


LIMIT = sys.getrecursionlimit()
# What the function does, and what looks at that and takes it back.
OF_THE_PROCESS = {
    "a limit": (
        lambda: sys.setrecursionlimit(LIMIT + 1),
        lambda: swap(sys.getrecursionlimit, sys.setrecursionlimit, LIMIT),
    ),
    "the collector": (gc.disable, lambda: (gc.isenabled(), gc.enable())),
    "the path": (lambda: sys.path.append("opaque"), lambda: sys.path.remove("opaque")),
    "a filter": (lambda: warnings.simplefilter("ignore", BytesWarning), forget_filter),
    "logging": (
        lambda: logging.disable(5),
        lambda: swap(lambda: logging.root.manager.disable, logging.disable, 0),
    ),
    "the thread": (
        lambda: setattr(threading.current_thread(), "mark", 1),
        lambda: vars(threading.current_thread()).pop("mark", 0),
    ),
    "printing": (
        lambda: torch.set_printoptions(precision=2),
        lambda: (str(torch.ones(1) / 3), torch.set_printoptions(precision=4)),
    ),
}


@pytest.mark.parametrize("case", OF_THE_PROCESS)
def test_each_call_changes_a_setting_of_the_process(case):
    change, take_back = OF_THE_PROCESS[case]

    def outcome(function):
        return [(function(torch.ones(2)), take_back()) for _ in range(3)]

    def function(x):
        change()
        return x + 1

    assert_same(outcome(gl.jit(function, compile=False)), outcome(function))


def test_each_thread_is_told_its_own_name():
    function = gl.jit(
        lambda x: x * len(threading.current_thread().name), strict=True, compile=False
    )
    for name in ("a", "abc"):
        with concurrent.futures.ThreadPoolExecutor(1, name) as pool:
            assert pool.submit(function, torch.ones(())).result() == len(f"{name}_0")


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
def test_an_operator_that_takes_addresses_above_the_trace_runs_as_python():
    def copied(x):
        made = torch.empty_like(x)
        ctypes.memmove(made.data_ptr(), x.data_ptr(), x.nbytes)
        return made

    def halve(x):
        while x.sum() > 1:
            x = torch.ops.graphloop_test.copied(x) / 2
        return x

    # It is what an extension's `m.def("copied", &copied)` registers.
    library = torch.library.Library("graphloop_test", "FRAGMENT")
    library.define("copied(Tensor x) -> Tensor")
    library.impl("copied", copied, "CompositeImplicitAutograd")
    assert gl.jit(halve)(torch.ones(4)).tolist() == [0.25] * 4
