"""A graph owns what CuPy's caches give it."""

import gc
import importlib

import numpy
import pytest

import graphloop as gl

cupy = pytest.importorskip("cupy", reason="cupy is not installed")
cupyx = pytest.importorskip("cupyx", reason="cupy is not installed")


def test_a_graph_keeps_an_fft_plan_that_is_evicted():
    x, always = cupy.arange(3 * 1009, dtype="complex64"), cupy.ones(1, "int32")
    want = cupy.fft.fft(x)
    out = cupy.zeros_like(want)
    with gl.capture() as graph:
        gl.capture_if(always, lambda: cupy.copyto(out, cupy.fft.fft(x)))
    cupy.fft.config.clear_plan_cache()
    others = [cupy.fft.fft(cupy.ones(size, "complex64")) for size in (1013, 2 * 1019, 3 * 1021)]
    graph.launch().wait()
    assert others and out.tolist() == want.tolist()


def test_a_pinned_temporary_is_the_graphs_own():
    x, always = cupy.zeros(4, "float32"), cupy.ones(1, "int32")

    def pinned(value):
        array = cupyx.empty_pinned(4, "float32")
        array[...] = value
        return array

    with gl.capture() as graph:
        gl.capture_if(always, lambda: upload(x, pinned(3)))
    later = [pinned(-1) for _ in range(8)]
    graph.launch().wait()
    assert (x.tolist(), len(later)) == ([3] * 4, 8)


@pytest.mark.parametrize("plan", ["cached", "given"])
def test_two_graphs_run_one_transform_side_by_side(plan):
    fft = importlib.import_module("cupyx.scipy.fft")
    # A prime length needs a work area.
    size, graphs, counts = 100_003, [], []
    given = fft.get_fft_plan(cupy.ones(size, "complex64")) if plan == "given" else None
    for seed in range(2):
        x = cupy.sin(cupy.arange(size, dtype="float32") * (seed + 1)).astype("complex64")
        k, wrong = cupy.zeros(1, "int64"), cupy.zeros(1, "int64")
        want = fft.fft(x, plan=given)
        wrong += (want != want).any()

        def body(x, want, wrong):
            wrong += (fft.fft(x, plan=given) != want).any()

        with gl.capture(tuning=False) as graph:
            gl.capture_while(gl.less(k, 300), body, pass_counter=k, x=x, want=want, wrong=wrong)
        graphs.append(graph), counts.append(wrong)
    cupy.cuda.Device().synchronize()
    for run in [graph.launch(stream=cupy.cuda.Stream(non_blocking=True)) for graph in graphs]:
        assert run.wait().loops[0].iterations == 300
    assert [int(count[0]) for count in counts] == [0, 0]
    assert bool((fft.fft(x, plan=given) == want).all())


@pytest.mark.parametrize("is_old", [False, True])
def test_an_array_is_kept_that_has_the_size_of_memory_without_an_owner(is_old):
    x = cupy.zeros(128, "float32")
    x += x
    bare = cupy.cuda.alloc(x.nbytes)
    with gl.capture():
        x += x
    del bare
    sources = [cupy.full_like(x, 3)]
    if is_old:
        gc.collect()
    with gl.capture() as graph:
        x += sources.pop()
    later = [cupy.full_like(x, -1) for _ in range(8)]
    graph.launch().wait()
    assert (set(x.tolist()), len(later)) == ({3}, 8)


def upload(x, source):
    # CuPy's own copies from the host refuse a capture.
    runtime, stream = cupy.cuda.runtime, cupy.cuda.get_current_stream().ptr
    runtime.memcpyAsync(x.data.ptr, source.ctypes.data, x.nbytes, runtime.memcpyDefault, stream)


@pytest.mark.parametrize("take", [list.pop, lambda sources: sources[0]], ids=["during", "after"])
def test_an_earlier_pinned_array_is_kept_whenever_it_is_dropped(take):
    x, sources = cupy.zeros(4, "float32"), [cupyx.zeros_pinned(4, "float32")]
    sources[0][...] = 3
    with gl.capture() as graph:
        upload(x, take(sources))
    sources.clear()
    later = [cupyx.zeros_pinned(4, "float32") for _ in range(8)]
    graph.launch().wait()
    assert (x.tolist(), len(later)) == ([3] * 4, 8)


def test_an_upload_from_pageable_memory_is_refused():
    x, source = cupy.zeros(4, "float32"), numpy.ones(4, "float32")
    for way in (lambda: upload(x, source), lambda: x.set(source), lambda: cupy.asarray(source)):
        with pytest.raises(gl.CaptureError, match=r"pageable|between the host and"), gl.capture():
            way()
