"""Unchanged Warp programs, after `graphloop.warp.install()`."""

import ctypes
import gc
import unittest
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphloop as gl
import graphloop.warp
from graphloop.warp import graph_of

wp = pytest.importorskip("warp", reason="warp is not installed")


@pytest.fixture(autouse=True)
def installed():
    graphloop.warp.install()
    yield
    graphloop.warp.uninstall()


@wp.kernel
def double_until(x: wp.array(dtype=float), going: wp.array(dtype=int), limit: float):
    x[0] = x[0] * 2.0
    going[0] = wp.where(x[0] < limit, 1, 0)


class Doubling:
    def __init__(self):
        self.x, self.going = wp.ones(1, dtype=float), wp.ones(3, dtype=int)
        wp.load_module(device=wp.get_device())

    def step(self, label=1000.0):
        wp.launch(double_until, 1, [self.x, self.going, label])

    def result(self, graph, **options):
        self.x.fill_(1), self.going.fill_(1)
        wp.synchronize()
        wp.capture_launch(graph, **options)
        wp.synchronize()
        return self.x.numpy()[0]


def test_warps_own_tests_of_loops_pass_where_the_host_decides():
    theirs = pytest.importorskip("warp.tests.test_conditional_captures", reason="Warp has no tests")
    graphloop.warp.install("host")
    suite = unittest.defaultTestLoader.loadTestsFromTestCase(theirs.TestConditionalCaptures)
    cases = [case for case in suite if "cuda" in case.id()]
    result = unittest.TestSuite(cases).run(unittest.TestResult())
    assert not result.errors and not result.skipped, "\n".join(why for _, why in result.errors)
    for case, why in result.failures:
        assert "test_error_alloc_" in case.id() and "RuntimeError not raised" in why, why
    assert len(result.failures) == 6 and result.testsRun >= 28


def test_a_loop_goes_through_graphloop_and_may_allocate(lowering):
    graphloop.warp.install(lowering)
    work = Doubling()

    def body(label):
        wp.copy(work.x, wp.clone(work.x))
        work.step(label)

    with wp.ScopedCapture() as capture:
        wp.capture_while(work.going, body, label=100.0)
    assert isinstance(capture.graph, wp.Graph) and work.result(capture.graph) == 128
    assert work.result(capture.graph, stream=wp.Stream()) == 128
    assert lowering in ("auto", graph_of(capture.graph).explain().entries[0].lowering)


def test_uninstall_gives_warp_its_calls_back_and_keeps_the_graphs():
    work = Doubling()
    with wp.ScopedCapture() as ours:
        wp.capture_while(work.going, work.step)
        with pytest.raises(gl.CaptureError, match="End the capture first"):
            ThreadPoolExecutor(1).submit(graphloop.warp.uninstall).result()
    graphloop.warp.uninstall()
    with wp.ScopedCapture() as warps:
        wp.capture_while(work.going, work.step)
    assert graph_of(ours.graph) and not graph_of(warps.graph)
    assert work.result(ours.graph) == work.result(warps.graph) == 1024
    del ours
    gc.collect()
    assert work.result(warps.graph) == 1024


def test_a_graph_that_warp_captured_earlier_is_a_body(lowering):
    graphloop.warp.uninstall()
    work = Doubling()
    with wp.ScopedCapture() as body:
        work.step()
    graphloop.warp.install(lowering)
    with wp.ScopedCapture() as capture:
        wp.capture_while(work.going, body.graph)
    del body
    gc.collect()
    assert work.result(capture.graph) == 1024


def test_a_capture_of_a_stream_that_is_not_current_is_warps_own():
    work, side = Doubling(), wp.Stream()
    with wp.ScopedCapture() as body:
        work.step()
    warned = pytest.warns(gl.CaptureWarning, match="ScopedCapture, .* not Warp's current one")
    with warned, wp.ScopedCapture(stream=side) as capture:
        wp.capture_while(work.going, body.graph, stream=side)
    assert not graph_of(capture.graph) and work.result(capture.graph) == 1024


def test_a_capture_that_begins_during_ours_may_end_after_it():
    work, side = Doubling(), wp.Stream()
    wp.capture_begin()
    with pytest.warns(gl.CaptureWarning, match="capture_begin, the capture is left to Warp"):
        wp.capture_begin(stream=side)
    work.step()
    wp.launch(double_until, 1, [work.x, work.going, 1.0], stream=side)
    graphs = wp.capture_end(), wp.capture_end(stream=side)
    assert [work.result(graph) for graph in graphs] == [2, 2]


def test_a_fork_is_joined_at_the_end_as_in_warp():
    work, side = Doubling(), wp.Stream()
    with wp.ScopedCapture() as capture:
        work.step()
        with wp.ScopedStream(side):
            work.step()
    assert work.result(capture.graph) == 4


def test_a_sort_and_a_scan_have_their_scratch(capfd):
    keys, values, sums = (
        wp.zeros(200, dtype=int),
        wp.zeros(200, dtype=int),
        wp.zeros(100, dtype=int),
    )
    yes = wp.ones(1, dtype=int)
    with wp.ScopedCapture() as capture:
        wp.capture_if(yes, lambda: wp.utils.radix_sort_pairs(keys, values, 100))
        wp.capture_if(yes, lambda: wp.utils.array_scan(keys[:100], sums))
    keys.assign(np.arange(200, 0, -1, dtype=np.int32))
    wp.capture_launch(capture.graph)
    assert sums.numpy().tolist() == np.arange(101, 201).cumsum().tolist()
    assert graph_of(capture.graph) and "warning" not in capfd.readouterr().err


def test_a_body_is_called_once_as_in_warp():
    work, calls = Doubling(), []
    with wp.ScopedCapture() as capture:
        wp.capture_while(work.going, lambda: calls.append(work.step()))
    assert len(calls) == 1 and work.result(capture.graph) == 1024


@pytest.mark.parametrize("mode", ["THREAD_LOCAL", "GLOBAL", "RELAXED"])
def test_only_a_relaxed_capture_lets_its_thread_allocate_from_the_driver(mode):
    driver, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    wp.capture_begin(capture_mode=wp.CaptureMode[mode])
    code = driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(4))
    if mode == "RELAXED":
        assert graph_of(wp.capture_end()) and code == driver.cuMemFree_v2(address) == 0
    else:
        with pytest.raises(gl.CaptureError, match="CUDA graph capture failed"):
            wp.capture_end()
        assert code == 900
    work = Doubling()
    with wp.ScopedCapture() as capture:
        work.step()
    assert work.result(capture.graph) == 2


def test_a_capture_in_a_second_context_is_warps_own_and_that_may_end_during_ours():
    work, core = Doubling(), wp.get_device().runtime.core
    context = core.wp_cuda_context_create(0)
    core.wp_cuda_context_pop_current()
    with wp.ScopedDevice(wp.map_cuda_device("second", context)):
        x = wp.zeros(4)
        with pytest.warns(gl.CaptureWarning, match="primary"), wp.ScopedCapture() as theirs:
            x.fill_(3.0)
        wp.capture_launch(theirs.graph)
        assert not graph_of(theirs.graph) and x.numpy()[0] == 3
    with wp.ScopedCapture(capture_mode=wp.CaptureMode.RELAXED) as ours:
        work.step()
        del x, theirs
        wp.unmap_cuda_device("second")
        gc.collect()
        core.wp_cuda_context_destroy(context)
    assert graph_of(ours.graph) and work.result(ours.graph) == 2


def test_a_copy_reads_and_keeps_a_pageable_array():
    source, target = wp.full(1 << 20, 2.0, device="cpu"), wp.zeros(1 << 20)
    with wp.ScopedCapture() as capture:
        wp.copy(target, source)
    source.fill_(5.0)
    kept = weakref.ref(source)
    del source
    wp.capture_launch(capture.graph)
    assert kept() is not None and set(target.numpy()) == {5}


def test_a_library_may_pause_the_capture():
    from warp._src.context import capture_pause, capture_resume

    work = Doubling()
    with wp.ScopedCapture() as capture:
        work.step()
        paused = capture_pause()
        table = wp.array([3.0], dtype=float)
        capture_resume(paused)
        wp.copy(work.x, table)
        wp.capture_while(work.going, work.step)
    assert table.numpy()[0] == 3 and work.result(capture.graph) == 1536


def test_warps_conjugate_gradient_has_the_same_bits():
    from warp.optim.linear import cg

    matrix = wp.array(np.diag(np.arange(1.0, 65)) + 0.01, dtype=wp.float64)

    def solve():
        x = wp.zeros(64, dtype=wp.float64)
        cg(matrix, wp.ones(64, dtype=wp.float64), x, tol=1e-10, check_every=0)
        return x.numpy()

    ours = solve()
    graphloop.warp.uninstall()
    assert np.array_equal(ours, solve()) and np.allclose(matrix.numpy() @ ours, 1)


def test_an_exception_in_a_body_leaves_warp_able_to_capture():
    work = Doubling()
    with pytest.raises(ZeroDivisionError), wp.ScopedCapture():
        wp.capture_while(work.going, lambda: 1 / 0)
    with pytest.raises(TypeError, match="Warp array of int32"), wp.ScopedCapture():
        wp.capture_if(work.x, work.step)
    assert not wp.get_device().is_capturing
    with wp.ScopedCapture() as capture:
        wp.capture_while(work.going, work.step)
    assert graph_of(capture.graph) and work.result(capture.graph) == 1024


def frames(work, count=8):
    """Captures, launches and drops a graph in each frame. Says which were Warp's own."""
    are_warps = []
    for _ in range(count):
        with wp.ScopedCapture() as capture:
            after = work()
        after() if after else None
        wp.capture_launch(capture.graph)
        are_warps.append(type(capture.graph) is wp.Graph)
    return are_warps


def test_a_capture_that_is_made_in_every_frame_is_left_to_warp():
    it = Doubling()
    with pytest.warns(gl.CaptureWarning, match="made anew") as warnings:
        # The fourth graph is dropped only once the fifth capture has begun.
        assert frames(it.step) == [False] * 5 + [True] * 3
    assert it.x.numpy()[0] == 2**8 and len(warnings) == 1
    assert frames(lambda: wp.capture_while(it.going, it.step))[-1]
    graphloop.warp.install(tuning=False)
    assert not any(frames(it.step))


def test_it_stays_if_it_needs_what_warps_graphs_lack():
    it, held = Doubling(), []

    def with_an_earlier_array_that_is_dropped():
        wp.copy(it.x, held[0])
        return lambda: held.__setitem__(0, wp.full(1, 5.0))

    held.append(wp.full(1, 5.0))
    assert not any(frames(with_an_earlier_array_that_is_dropped))
    assert not any(frames(lambda: wp.capture_if(it.going, lambda: wp.copy(it.x, wp.full(1, 3.0)))))
    assert it.x.numpy()[0] == 3
