"""Loops that cannot do what their author means are recorded, with a warning."""

import inspect
import warnings

import numpy as np
import pytest

import graphloop as gl

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("counter", [None, np.zeros(1, np.int64)])
def test_an_empty_capped_loop_is_refused_or_else_warned_of_at_its_line(stream, counter):
    flag = np.ones(1, np.int32)
    with pytest.raises(gl.CaptureError, match="missing from the graph"), gl.capture(stream):
        gl.capture_while(flag, int, max_iterations=3, pass_counter=counter)
    with pytest.warns(gl.CaptureWarning) as caught, gl.capture(stream, check=False) as graph:
        line = inspect.currentframe().f_lineno + 1
        gl.capture_while(flag, int, max_iterations=3, label="idle", pass_counter=counter)
    [warning] = caught
    assert (warning.filename, warning.lineno) == (__file__, line)
    assert f'in while "idle" ({__file__}:{line})\n' in str(warning.message)
    assert "body is empty" in str(warning.message)
    assert graph.launch().wait().loops[0].iterations == 3


def test_a_warning_that_is_an_error_leaves_the_stream_usable(stream):
    x = np.ones(1)
    with pytest.raises(gl.CaptureWarning), gl.capture(stream, check=False):
        gl.capture_if(gl.less(x, 8), lambda: gl.capture_while(gl.less(x, 8), int, None, 3))
    with gl.capture(stream) as graph:
        gl.capture_while(gl.less(x, 8), lambda: gl.call(np.add, x, x, out=x))
    assert graph.launch().wait().loops[0].iterations == 3


def test_the_default_filter_shows_a_line_once(stream):
    flag = np.ones(1, np.int32)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(3):
            with gl.capture(stream, check=False):
                gl.capture_while(flag, int, max_iterations=3)
    assert len(caught) == 1


def test_a_condition_on_a_value_that_nobody_holds_is_warned_of(stream):
    r, k = np.ones(4), np.zeros(1, np.int64)

    def record(condition):
        with gl.capture(stream):
            halve = lambda: gl.call(np.multiply, r, 0.5, out=r)  # noqa: E731
            gl.capture_while(condition, halve, max_iterations=20, pass_counter=k)

    def norm():
        return np.array([np.linalg.norm(r)])

    with pytest.warns(gl.CaptureWarning, match="never writes its condition"):
        record(gl.greater(norm(), 1e-3))
    with pytest.warns(gl.CaptureWarning, match="never writes the value of comparison 2"):
        record(gl.all_of(gl.less(k, 9), gl.greater(norm(), 1e-3)))
    # A call may write whatever Python can reach, and a bound or a switch may well be constant.
    held = norm()
    record(gl.greater(held, 1e-3))
    record(gl.greater(r[:1], 1e-3))
    record(gl.all_of(gl.greater(r[:1], norm()), np.ones(1, bool)))
