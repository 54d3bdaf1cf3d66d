"""What holds alike for PyTorch, CuPy and Warp."""

import ctypes
import os
import signal
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import graphloop as gl

MIB = 1 << 20


@pytest.fixture(params=["auto", "native", "switched", "host", "own"])
def capturing(request, lib):
    """A capture under each lowering, and the framework's own. It gives a function that launches."""

    @contextmanager
    def ours():
        with gl.capture(lowering=request.param) as graph:
            yield graph.launch

    return lib.own_capture if request.param == "own" else ours


class Doubling:
    """Doubles an array until it passes 1000."""

    def __init__(self, lib, size=256):
        self.lib, self.x, self.go_on = lib, lib.full(size, 1), lib.full(1, 1, "int32")

    def step(self):
        self.lib.scale_through_temporary(self.x, 2)
        self.lib.at_most(self.x, 1000, self.go_on)

    def loop(self, stream=None):
        return gl.capture_while(self.go_on, self.step, stream, max_iterations=100)

    def result(self, run, start=1):
        self.lib.fill(self.x, start)
        self.lib.fill(self.go_on, 1)
        run()
        return self.lib.values(self.x)


def test_nested_branches_under_all_four_settings(lib, capturing):
    x, first, second = lib.full(256, 1), lib.full(1, 0, "int32"), lib.full(1, 0, "int32")

    def inner(yes, no):
        return lambda array, on: gl.capture_insert_if_else(
            second,
            on,
            lambda array: lib.scale(array, yes),
            lambda array: lib.scale(array, no),
            array=array,
        )

    with capturing() as launch:
        stream = lib.current_stream()
        lib.scale(x, 7)
        gl.capture_insert_if_else(first, stream, inner(2, 13), inner(3, 11), array=x, on=stream)
        lib.scale(x, 5)
    for (a, b), want in {(1, 1): 70, (1, 0): 455, (0, 1): 105, (0, 0): 385}.items():
        for array, value in [(x, 1), (first, a), (second, b)]:
            lib.fill(array, value)
        launch()
        assert lib.values(x) == {want}


def test_doubling_until_past_1000(lib, capturing):
    work = Doubling(lib)

    def body(array):
        lib.scale(array, 2)
        lib.at_most(array, 1000, work.go_on)

    with capturing() as launch:
        gl.capture_insert_while(work.go_on, lib.current_stream(), body, array=work.x)
    assert [work.result(launch, start) for start in (1, 300, 7)] == [{1024}, {1200}, {1792}]


def test_outside_a_capture_a_loop_runs_at_once(lib):
    work = Doubling(lib)
    assert work.result(work.loop) == {1024}
    assert work.result(lambda: work.loop(lib.new_stream()), 3) == {1536}


def test_a_stream_comes_as_an_object_by_protocol_or_as_an_integer(lib):
    work, stream = Doubling(lib), lib.new_stream()
    handle, before = lib.handle(stream), lib.handle(lib.current_stream())
    for given in [stream, SimpleNamespace(__cuda_stream__=lambda: (0, handle)), handle]:
        with gl.capture(given) as graph:
            assert lib.handle(lib.current_stream()) == handle
            work.loop(given)
        assert lib.handle(lib.current_stream()) == before
        with lib.using(stream):
            assert work.result(graph.launch) == {1024}


def test_a_condition_comes_by_dlpack_alone(lib):
    work = Doubling(lib)
    first = work.x[:1]
    bare = SimpleNamespace(__dlpack__=first.__dlpack__, __dlpack_device__=first.__dlpack_device__)
    with gl.capture() as graph:
        gl.capture_while(gl.less(bare, 100), work.step, max_iterations=100)
    assert work.result(graph.launch) == {128}


def test_switch_counter_and_update(lib, lowering):
    x, passes, always = lib.full(8, 1), lib.full(1, 9, "int64"), lib.full(1, 1, "int32")

    def record(last):
        cases = [lambda: lib.scale(x, 2), lambda: lib.scale(x, 3)]

        def body():
            gl.capture_switch(passes, cases, lambda: lib.scale(x, last))

        gl.capture_while(always, body, max_iterations=4, pass_counter=passes)

    with gl.capture(lowering=lowering) as graph:
        record(5)
    assert graph.launch().wait().branches[0].taken == [1, 1, 2]
    assert lib.values(x) == {150}
    with graph.update() as update:
        record(7)
    graph.launch()
    assert (update.in_place, lib.values(x)) == (True, {150 * 294})


def test_nothing_allocated_later_shares_the_temporaries(lib, capturing):
    work = Doubling(lib, MIB)
    with capturing() as launch:
        work.loop()
    for _ in range(2):
        lib.empty_cache()
        others = [lib.full(size, -1) for size in [MIB, 1, 64] * 4]
        assert work.result(launch) == {1024}
        assert all(lib.values(other) == {-1} for other in others)


def is_allocated(address):
    base, size = ctypes.c_uint64(), ctypes.c_size_t()
    ask = ctypes.CDLL("libcuda.so.1").cuMemGetAddressRange_v2
    return ask(ctypes.byref(base), ctypes.byref(size), ctypes.c_uint64(address)) == 0


@pytest.mark.parametrize("own", [False, True], ids=["ours", "own"])
def test_memory_returns_when_the_graph_and_its_arrays_are_gone(lib, own, no_collector):
    always, addresses, escaped = lib.full(1, 1, "int32"), [], []

    def body():
        temporary = lib.full(16 * MIB, 2)
        escaped.append(lib.full(16, 3))
        addresses.extend(a.__cuda_array_interface__["data"][0] for a in (temporary, *escaped))

    def is_released(address, patience):
        deadline = time.monotonic() + patience
        while lib.empty_cache() or (is_allocated(address) and time.monotonic() < deadline):
            time.sleep(0.01)
        return not is_allocated(address)

    with lib.own_capture() if own else gl.capture() as graph:
        gl.capture_if(always, body)
    (graph if own else graph.launch)()
    assert lib.values(escaped[0]) == {3} and not is_released(addresses[0], 0)
    del graph
    assert not is_released(addresses[1], 0.1) and lib.values(escaped.pop()) == {3}
    assert is_released(addresses[0], 5) and is_released(addresses[1], 5)


def test_a_graph_may_be_dropped_during_another_capture(lib, capturing):
    work = Doubling(lib)
    with gl.capture() as old:
        work.loop()
    assert work.result(old.launch) == {1024}
    with capturing() as launch:
        del old
        work.loop()
    assert work.result(launch) == {1024}


def test_an_array_may_be_dropped_during_a_capture_of_a_blocking_stream(lib):
    work, old = Doubling(lib), [lib.full(MIB, 1)]
    with gl.capture(lib.new_stream()) as graph:
        gl.capture_while(work.go_on, lambda: (old.clear(), work.step()), max_iterations=100)
    assert work.result(graph.launch) == {1024}


def test_a_bad_condition_is_refused(lib, capturing):
    work = Doubling(lib)
    for condition, message in [(lib.on_host(), "host memory"), (lib.full(2, 1, "int32"), "2 elem")]:
        with pytest.raises(gl.ArgumentError, match=message), capturing():
            work.step()
            gl.capture_while(condition, work.step)


def test_an_exception_in_a_body_comes_out_as_itself(lib, capturing):
    work = Doubling(lib)
    with pytest.raises(ZeroDivisionError), capturing():
        work.step()
        gl.capture_while(work.go_on, lambda: (work.step(), 1 / 0))
    with capturing() as launch:
        work.loop()
    assert work.result(launch) == {1024}


def test_reading_a_value_in_a_body_is_an_error(lib):
    work = Doubling(lib)
    with pytest.raises(gl.CaptureError), gl.capture():
        gl.capture_while(work.go_on, lambda: (work.step(), lib.values(work.x)))
    with gl.capture() as graph:
        work.loop()
    assert work.result(graph.launch) == {1024}


def test_ctrl_c_and_a_timeout_cancel(lib, lowering):
    x, always = lib.full(8, 1), lib.full(1, 1, "int32")
    with gl.capture(lowering=lowering) as graph:
        gl.capture_while(always, lambda: lib.scale(x, 1))
        lib.scale(x, 2)
    assert graph.launch(timeout=0.02).wait().loops[0].stop == "cancelled"
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        graph.launch(timeout=20).wait()
    assert lib.values(x) == {4}
