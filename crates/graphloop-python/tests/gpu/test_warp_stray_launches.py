"""A launch of Warp's on a stream outside the capture is refused, and one on a fork is not."""

import pytest

import graphloop as gl

wp = pytest.importorskip("warp", reason="warp is not installed")


@wp.kernel
def add_one(x: wp.array(dtype=float)):
    x[0] += 1.0


def test_a_launch_outside_the_capture_is_refused_before_it_runs():
    x, side = wp.zeros(1, dtype=float), wp.Stream()
    wp.launch(add_one, 1, [x])
    with pytest.raises(gl.CaptureError, match="missing from the graph"), gl.capture():
        wp.launch(add_one, 1, [x], stream=side)

    with gl.capture() as graph:
        side.wait_stream(wp.get_stream())
        wp.launch(add_one, 1, [x], stream=side)
        wp.get_stream().wait_stream(side)
    for _ in range(2):
        graph.launch().wait()
    wp.synchronize()
    assert x.numpy()[0] == 3
