"""A `with` block whose stream is no part of the capture is refused, and a fork is not."""

import pytest

import graphloop as gl


def with_torch(block):
    torch = pytest.importorskip("torch", reason="torch is not installed")
    x, side = torch.zeros(1, device="cuda"), torch.cuda.Stream()
    current = torch.cuda.current_stream
    return x, side, current, lambda: block(torch.cuda, side), lambda one, on: one.wait_stream(on)


def with_cupy():
    cupy = pytest.importorskip("cupy", reason="cupy is not installed")
    x, side = cupy.zeros(1), cupy.cuda.Stream(non_blocking=True)
    current = cupy.cuda.get_current_stream
    return x, side, current, lambda: side, lambda one, on: one.wait_event(on.record())


KINDS = {
    "torch.cuda.stream": lambda: with_torch(lambda cuda, side: cuda.stream(side)),
    "torch's stream": lambda: with_torch(lambda _, side: side),
    "cupy's stream": with_cupy,
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_that_was_not_forked_is_refused(kind):
    x, _, current, block, _ = KINDS[kind]()
    before = current()
    with (
        pytest.raises(gl.CaptureError, match="missing from the graph") as raised,
        gl.capture(),
        block(),
    ):
        x += 1
    assert raised.value.location[0] == __file__ and current() == before
    with gl.capture(check=False), block():
        x += 1


@pytest.mark.parametrize("forks_inside", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_is_recorded(kind, forks_inside):
    x, side, current, block, wait = KINDS[kind]()

    def body():
        main = current()
        if not forks_inside:
            wait(side, main)
        with block():
            wait(side, main)
            x[...] += 1
        wait(main, side)

    x += 0
    with gl.capture() as graph:
        gl.capture_while(gl.less(x, 5), body, max_iterations=9)
    assert graph.launch().wait().loops[0].iterations == 5 == float(x[0])
