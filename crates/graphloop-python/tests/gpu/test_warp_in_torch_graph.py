"""Warp's work inside `torch.cuda.graph`, under `graphloop.warp.install()`."""

import contextlib
import gc

import numpy as np
import pytest

import graphloop as gl
import graphloop.warp

wp = pytest.importorskip("warp", reason="warp is not installed")
torch = pytest.importorskip("torch", reason="torch is not installed")


@wp.kernel
def mix(source: wp.array(dtype=int), target: wp.array(dtype=int), salt: int):
    i = wp.tid()
    target[i] = (target[i] * 31 + source[i] + salt) % 10007


@wp.kernel
def count_down(left: wp.array(dtype=int)):
    left[0] = left[0] - 1


@pytest.fixture(autouse=True)
def installed():
    wp.load_module(device=wp.get_device())
    graphloop.warp.install()
    yield
    graphloop.warp.uninstall()


class Lanes:
    """Tensors that Warp sees too, and a stream that both use."""

    def __init__(self):
        self.tensors = [torch.arange(64, dtype=torch.int32, device="cuda") + k for k in range(4)]
        self.arrays = [wp.from_torch(tensor) for tensor in self.tensors]
        self.left, self.stream = wp.zeros(1, dtype=int), torch.cuda.Stream()
        self.warps = wp.stream_from_torch(self.stream)
        torch.cuda.synchronize()

    def mix(self, to, source, **where):
        wp.launch(mix, 64, [self.arrays[source], self.arrays[to], 7 * to + source], **where)

    def loop(self, body):
        self.left.fill_(3)
        wp.capture_while(self.left, lambda: (body(), wp.launch(count_down, 1, [self.left])))

    def step(self):
        for lane in (1, 2, 3):
            self.mix(lane, 0)
        temporary = wp.clone(self.arrays[3])
        self.loop(lambda: wp.launch(mix, 64, [temporary, self.arrays[2], 1]))
        self.mix(0, 2)

    @contextlib.contextmanager
    def current(self):
        with torch.cuda.stream(self.stream), wp.ScopedStream(self.warps):
            yield

    def capture(self, work, external=True):
        graph = torch.cuda.CUDAGraph()
        announce = wp.ScopedCapture(external=True) if external else contextlib.nullcontext()
        with self.current(), torch.cuda.graph(graph, stream=self.stream), announce:
            work(self)
        return graph

    def result(self):
        torch.cuda.synchronize()
        return torch.stack(self.tensors).cpu().numpy()


def check(work, directly=None, **options):
    """Three replays leave what three direct runs leave."""
    plain, captured = Lanes(), Lanes()
    with plain.current():
        for _ in range(3):
            (directly or work)(plain)
    graph = captured.capture(work, **options)
    gc.collect()
    for _ in range(3):
        graph.replay()
    assert np.array_equal(captured.result(), plain.result())


def test_warps_calls_are_recorded_by_graphloop_and_the_program_sees_no_other_stream():
    def work(it):
        it.step()
        assert wp.get_stream() is it.warps and torch.cuda.current_stream() == it.stream
        # Warp's own capture refuses this.
        it.loop(lambda: wp.launch(mix, 64, [wp.clone(it.arrays[1]), it.arrays[0], 2]))

    check(work)


def test_pytorchs_work_keeps_its_place_between_warps():
    def work(it):
        for _ in range(3):
            it.tensors[0].add_(it.tensors[1] % 5)
            it.step()
            it.tensors[1].copy_(it.tensors[2] + it.tensors[0])
            it.mix(3, 1, stream=it.warps)

    check(work)


def test_pytorchs_work_in_a_body_is_repeated():
    check(lambda it: it.loop(lambda: (it.tensors[1].add_(1), it.mix(2, 1, stream=it.warps))))


def test_pytorch_draws_other_numbers_in_each_replay():
    it, drawn = Lanes(), set()
    graph = it.capture(lambda it: (it.step(), it.tensors[0].random_(0, 1000), it.mix(1, 0)))
    for _ in range(3):
        graph.replay()
        drawn.add(it.result()[0].tobytes())
    assert len(drawn) == 3


def test_a_fork_by_either_framework_follows_warps_earlier_work():
    theirs, warps = torch.cuda.Stream(), wp.Stream()

    def work(it):
        it.step()
        theirs.wait_stream(it.stream)
        with torch.cuda.stream(theirs):
            it.tensors[1].add_(it.tensors[0])
        it.stream.wait_stream(theirs)
        it.mix(2, 1)
        with wp.ScopedStream(warps, sync_exit=True):
            it.mix(3, 2)
        it.mix(0, 3)

    check(work)


def test_graphloops_own_calls_keep_their_place():
    def work(it):
        it.step()
        gl.capture_if(it.tensors[0][:1], lambda: it.tensors[1].add_(it.tensors[0]))
        it.mix(2, 1)

    check(work)


def test_a_body_that_names_pytorchs_stream_is_refused():
    def body(it):
        with torch.cuda.stream(it.stream):
            it.tensors[0].add_(1)

    with pytest.raises(gl.UnsupportedError, match="outside the loop"):
        Lanes().capture(lambda it: it.loop(lambda: body(it)))
    check(Lanes.step)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("is_tuned", [False, True])
def test_a_graph_can_be_launched_into_the_capture(external, is_tuned):
    plain, it = Lanes(), Lanes()
    with wp.ScopedCapture() as capture:
        it.step()
    while is_tuned and graphloop.warp.graph_of(capture.graph).is_tuning:
        wp.capture_launch(capture.graph)
        plain.step()
    wp.synchronize()
    graph = it.capture(
        lambda it: (it.tensors[0].add_(1), wp.capture_launch(capture.graph)), external
    )
    capture.graph = None
    gc.collect()
    with plain.current():
        for _ in range(3):
            graph.replay()
            plain.tensors[0].add_(1)
            plain.step()
    assert np.array_equal(it.result(), plain.result())
