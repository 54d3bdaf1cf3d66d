"""Every wait can be ended, and what a launch uses outlives it. On the cpu backend."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
from test_graph import eventually

import graphloop as gl

RING = 256


def loop(cap=None, on_pass=lambda: None):
    def body():
        gl.call(on_pass)
        gl.call(time.sleep, 0.001)

    gl.capture_while(np.ones(1, bool), body, max_iterations=cap)


def endless(stream, lowering="native", **options):
    with gl.capture(stream, lowering) as graph:
        loop(**options)
    return graph


@contextmanager
def ctrl_c():
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        yield


@contextmanager
def on_alarm(handler):
    earlier = signal.signal(signal.SIGALRM, lambda *_: handler())
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, earlier)


@pytest.fixture
def hosted(stream):
    """A graph, and the reports of its `host` launch, which another thread is in."""
    began, cancel, reports = threading.Event(), gl.Cancel(), []
    graph = endless(stream, "host", on_pass=began.set)
    thread = threading.Thread(target=lambda: reports.append(graph.launch(cancel=cancel).wait()))
    thread.start()
    began.wait()
    yield graph, reports
    cancel.cancel()
    thread.join()


def test_a_timeout_and_ctrl_c_reach_a_launch_that_waits_for_a_slot(stream):
    graph = endless(stream)
    runs = [graph.launch() for _ in range(RING)]
    with pytest.raises(gl.CancelledError, match="nothing was enqueued"):
        graph.launch(timeout=0.01)
    assert not runs[0].finishes_within(0)
    with ctrl_c():
        graph.launch()
    assert all(run.wait().loops[0].cancelled for run in runs)


def test_ctrl_c_reaches_synchronize(stream):
    run = endless(stream).launch()
    with ctrl_c():
        stream.synchronize()
    assert run.wait().loops[0].cancelled


def test_ctrl_c_reaches_the_launch_of_another_graph_that_is_ahead(stream):
    short = endless(stream, cap=1)
    ahead = endless(stream).launch()
    with ctrl_c():
        short.launch().wait()
    assert ahead.wait().loops[0].cancelled


def test_a_timeout_and_ctrl_c_reach_a_launch_behind_another_threads(hosted):
    graph, reports = hosted
    with pytest.raises(gl.CancelledError, match="another thread"):
        graph.launch(timeout=0.01)
    assert not reports
    with ctrl_c():
        graph.launch()
    assert eventually(lambda: reports) and reports[0].loops[0].cancelled


def test_other_calls_do_not_wait_for_another_threads_launch(hosted, stream):
    graph, reports = hosted
    assert "host" in repr(graph) and "host" in graph.diagram().text() and not graph.is_tuning
    graph.pin()
    with graph.update(gl.cpu_stream()) as update:
        loop(cap=2)
    assert not update.in_place and not reports


def test_graphs_that_share_a_stream_with_a_host_launch_still_run(hosted, stream):
    calls = []
    with gl.capture(gl.cpu_stream()) as graph:
        gl.call(calls.append, True)
    graph.launch(stream=stream).wait()
    assert calls == [True] and not hosted[1]


def test_a_signal_handler_may_look_at_the_graph(stream):
    cancel, seen, once = gl.Cancel(), [], [signal.SIGALRM]

    def look():
        seen.append(graph.explain().entries[0].lowering)
        with pytest.raises(gl.ArgumentError, match="within its own launch"):
            graph.launch()
        cancel.cancel()

    graph = endless(stream, "host", on_pass=lambda: once and os.kill(os.getpid(), once.pop()))
    with on_alarm(look):
        assert graph.launch(cancel=cancel).wait().loops[0].cancelled
    assert seen == ["host"]


def test_a_launch_that_races_an_update_is_right_or_refused(stream):
    n, done, outcomes = np.zeros(1), threading.Event(), set()

    def count():
        gl.call(n.fill, 0)
        gl.capture_while(gl.less(n, 5), lambda: gl.call(np.add, n, 1, out=n), max_iterations=9)

    def launch():
        while not done.is_set():
            try:
                outcomes.add(graph.launch().wait().loops[0].iterations)
            except gl.CaptureError:
                time.sleep(0)

    with gl.capture(stream) as graph:
        count()
    threads = [threading.Thread(target=launch) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(150):
            with graph.update():
                count()
            time.sleep(0.001)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert outcomes == {5}


@pytest.mark.parametrize("how", ["drop", "update"])
def test_what_only_a_body_holds_outlives_the_last_launch(stream, how, no_collector):
    def record(array):
        gl.capture_while(np.ones(1, bool), lambda: (array, gl.call(time.sleep, 0.001)))

    array, cancel = np.ones(1), gl.Cancel()
    watched = weakref.ref(array)
    with gl.capture(stream) as graph:
        record(array)
    del array
    graph.launch(cancel=cancel)
    if how == "update":
        with graph.update():
            record(None)
    else:
        del graph
    time.sleep(0.02)
    is_kept = watched() is not None
    cancel.cancel()
    assert is_kept and eventually(lambda: watched() is None)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_records_its_own_graphs_and_is_refused_its_parents(stream):
    def child():
        for call in (inherited.launch, run.wait, stream.synchronize):
            with pytest.raises(gl.UnavailableError, match="before this process was forked"):
                call()
        assert endless(gl.cpu_stream()).launch(timeout=0.02).wait().loops[0].cancelled
        assert endless(gl.cpu_stream(), "auto", cap=3).launch().wait().loops[0].iterations == 3

    inherited = endless(stream)
    run = inherited.launch(timeout=60)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    run.cancel()
    assert process.exitcode == 0
    assert run.wait().loops[0].cancelled


def test_the_interpreter_exits_beside_a_running_loop_and_in_a_forked_child():
    program = """
import os, time, numpy as np, graphloop as gl
with gl.capture(gl.cpu_stream()) as graph:
    gl.capture_while(np.ones(1, bool), lambda: gl.call(time.sleep, 0.001))
graph.launch()
time.sleep(0.02)
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", program], check=True, timeout=60)


def test_graphs_are_dropped_while_other_threads_come_and_go():
    program = """
import threading, numpy as np, graphloop as gl
stream, done = gl.cpu_stream(), threading.Event()
def come_and_go():
    while not done.is_set():
        thread = threading.Thread()
        thread.start()
        thread.join()
for _ in range(3):
    threading.Thread(target=come_and_go, daemon=True).start()
for _ in range(3000):
    with gl.capture(stream):
        gl.capture_if(np.ones(1, bool), lambda: gl.call(int))
done.set()
"""
    # The debug allocator overwrites the state of a thread that has ended.
    environment = {**os.environ, "PYTHONMALLOC": "debug"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=100)
