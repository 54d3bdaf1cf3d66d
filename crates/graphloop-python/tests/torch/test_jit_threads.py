"""A decorated function beside the program's other threads."""

import collections
import concurrent.futures
import contextlib
import sys
import threading
import time
import types

import pytest

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import assert_same, define, strictly  # noqa: E402

import graphloop as gl  # noqa: E402
from graphloop._jit.execution import recording_cache  # noqa: E402
from graphloop._jit.state import threads  # noqa: E402
from graphloop._jit.tracing.results import Results  # noqa: E402
from graphloop._jit.tracing.tracer import Tracer  # noqa: E402

PROGRAM = """
import collections, threading

class Holder:
    pass

def shrink(x, tolerance=0.01):
    while x.abs().max() > tolerance:
        x = x / 2
    return x

stats, log, queue, seen = {{"tolerance": 0.01, "n": 0}}, [0.01], collections.deque([0]), {{-1}}
holder, lock, n = Holder(), threading.Lock(), 0
holder.tolerance, holder.n, holder.calls = 0.01, 0, 0

def main(x):
    {own}

def other():
    global n
    {other}

def count():
    return {count}
"""
# What the function does, what another thread does again and again, and what counts that.
SHARED = {
    "a dict that it reads": (
        "return shrink(x, stats['tolerance'])",
        "stats['n'] += 1",
        "stats['n']",
    ),
    "a dict that it writes": ("stats['x'] = x; return shrink(x)", "stats['n'] += 1", "stats['n']"),
    "an object that it reads": ("return shrink(x, holder.tolerance)", "holder.n += 1", "holder.n"),
    "an object that it writes": (
        "holder.calls += 1; return shrink(x)",
        "holder.n += 1",
        "holder.n",
    ),
    "a list that it reads": ("return shrink(x, log[0])", "log.append(1)", "log.count(1)"),
    "a list that it extends": ("log.append(2); return shrink(x)", "log.append(1)", "log.count(1)"),
    "a queue that it works off": (
        "queue.append(0); queue.pop(); queue[0] = -queue[0] - 1; return shrink(x)",
        "queue.append(1)",
        "queue.count(1)",
    ),
    "a set": (
        "seen.add(-2); seen.discard(-1); return shrink(x)",
        "seen.add(n); n += 1",
        "len(seen) - 1",
    ),
    "a global that varies": ("return shrink(x + 0 * n)", "n += 1", "n"),
    "a count under a lock": (
        "with lock: stats['n'] += 1000000\n    return shrink(x)",
        "with lock: stats['n'] += 1",
        "stats['n'] % 1000000",
    ),
}


@contextlib.contextmanager
def beside(work):
    """Another thread does the work again and again. Gives a list with an item for each time."""
    done, has_begun, is_over = [], threading.Event(), threading.Event()

    def repeat():
        while not is_over.wait(0.001):
            done.append(work())
            has_begun.set()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            assert has_begun.wait(30)
            yield done
        finally:
            is_over.set()
        running.result()


def before(monkeypatch, kind, name, action):
    """Does something in the middle of a trace or a call, at a method of graphloop's."""
    real = getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *args, **kwargs: (action(), real(*args, **kwargs))[1])


@pytest.fixture
def x():
    return torch.ones(3)


@pytest.mark.parametrize("case", SHARED)
def test_another_thread_loses_none_of_its_changes(case, x, monkeypatch):
    own, other, count = SHARED[case]
    function = define(PROGRAM.format(own=own, other=other, count=count))
    names, jitted = function.__globals__, strictly(function, compile=False)
    before(monkeypatch, Results, "deliver", lambda: time.sleep(0.01))
    with beside(names["other"]) as done:
        for _ in range(3):
            assert_same(jitted(x), names["shrink"](x))
            assert jitted.report.loops[0].iterations == 7
    assert names["count"]() == len(done)


def test_another_thread_never_sees_what_a_trace_has_stored(x):
    state = types.SimpleNamespace(last=x, calls=0)

    def function(x):
        state.last, state.calls = x + 1, state.calls + 1
        return x.exp().sin().cos()

    jitted = strictly(function, compile=False)
    with beside(lambda: (type(state.last), type(state.calls))) as seen:
        for _ in range(3):
            jitted(x)
    assert {*seen} == {(torch.Tensor, int)} and state.calls == 3


def test_a_thread_that_wakes_in_the_middle_of_a_line_waits_there(x, monkeypatch):
    found, gate = {"scale": 2}, threading.Lock()

    def store():
        found["is_open"] = gate.acquire()

    def let_through():
        if not opened:
            opened.append(gate.release())
            threading.Event().wait(0.1)

    opened, thread = [], threading.Thread(target=store)
    gate.acquire(), thread.start()
    while sys._current_frames()[thread.ident].f_code is not store.__code__:
        time.sleep(0.001)
    time.sleep(0.05)
    before(monkeypatch, Tracer, "record", let_through)
    assert_same(strictly(lambda x: x * found["scale"], compile=False)(x), x * 2)
    thread.join()
    assert found == {"scale": 2, "is_open": True}


def test_the_threads_of_an_unrelated_package_go_on(x, monkeypatch):
    text = "def main(beats, is_over):\n    while not is_over.wait(0.001): beats.append(1)"
    heartbeat = define(text, file="/site-packages/heartbeat.py")
    heartbeat.__globals__["__name__"] = "heartbeat"
    beats, gained, is_over = [], [], threading.Event()

    def look():
        start = len(beats)
        for _ in range(5000):
            # It is busy, so that no thread is let go for its sake.
            if sum(range(100_000)) and len(beats) > start + 2:
                break
        gained.append(len(beats) - start)

    (thread := threading.Thread(target=heartbeat, args=(beats, is_over))).start()
    before(monkeypatch, Tracer, "record", look)
    try:
        assert_same(strictly(lambda x: x + 1, compile=False)(x), x + 1)
    finally:
        is_over.set(), thread.join()
    assert min(gained) > 2


def test_a_trace_that_waits_for_another_thread_does_not_hang(x, monkeypatch):
    monkeypatch.setattr(threads, "PATIENCE", 0.1)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        before(monkeypatch, Tracer, "record", lambda: pool.submit(lambda: 1).result(30))
        assert_same(strictly(lambda x: x + 1, compile=False)(x), x + 1)


def test_threads_are_left_without_a_trace_function(x):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        had = pool.submit(sys.gettrace).result(), threading.gettrace()
        strictly(lambda x: x + 1, compile=False)(x)
        assert (pool.submit(sys.gettrace).result(), threading.gettrace()) == had


@pytest.mark.parametrize("make", [threading.Lock, threading.RLock])
@pytest.mark.parametrize("is_mapped", [False, True])
def test_each_call_holds_the_lock_that_the_function_takes(make, is_mapped, x, monkeypatch):
    lock = make()

    def function(x):
        with lock:
            while x.sum() > 0.1:
                x = x / 2
        return x

    def is_free():
        return lock.acquire(blocking=False) and not lock.release()

    jitted, free = strictly(function, compile=False), []
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(is_free).result()
        before(monkeypatch, Results, "deliver", lambda: free.append(pool.submit(is_free).result()))
        for _ in range(2):
            got = torch.vmap(jitted)(x[None])[0] if is_mapped else jitted(x)
            assert_same(got, function(x))
        assert free == [False, False] and pool.submit(is_free).result()


def test_a_call_that_cannot_have_the_lock_does_what_python_does(x, monkeypatch):
    lock = threading.Lock()

    def function(x):
        if not lock.acquire(blocking=False):
            return -x
        lock.release()
        return x + 1

    monkeypatch.setattr(recording_cache, "LOCK_SECONDS", 0.01)
    jitted = gl.jit(function, compile=False)
    for _ in range(2):
        with lock:
            assert_same(jitted(x), -x)
        assert_same(jitted(x), x + 1)


def change(items, x):
    """Each sort of change to a container, some of them under a tensor's control."""
    if isinstance(items, dict):
        items["b"] = x + 1
        items["new"] = items.pop("a")
        if x.sum() > 0:
            items["late"] = items["c"] = 5
    else:
        items[1] = x + 1
        items.pop()
        items.pop()
        if isinstance(items, list):
            while x.sum() > 1:
                items.append(x := x / 2)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, list, collections.deque])
def test_a_container_is_left_as_python_leaves_it(kind, x):
    jitted = strictly(change, compile=False)
    for given in (x, -x, 4 * x):
        start = {"a": 1, "b": 2, "c": 3, "d": 4}
        got, want = (kind(start if issubclass(kind, dict) else [x, x, 3, 4]) for _ in range(2))
        jitted(got, given), change(want, given)
        assert_same(*([*it.items()] if isinstance(it, dict) else [*it] for it in (got, want)))
