"""What `graphloop.warp.install()` does to Warp, as far as that can be seen without a GPU."""

import inspect
import re
import warnings

import pytest

import graphloop as gl
import graphloop.warp

wp = pytest.importorskip("warp", reason="warp is not installed")


@pytest.fixture(autouse=True)
def uninstall():
    yield
    graphloop.warp.uninstall()


def test_uninstall_undoes_any_number_of_installs():
    before = dict(vars(wp))
    graphloop.warp.install()
    graphloop.warp.install("host", tuning=False)
    assert wp.capture_while is not before["capture_while"]
    graphloop.warp.uninstall()
    assert all(vars(wp)[name] is value for name, value in before.items())


@pytest.mark.parametrize(
    "name",
    ["capture_end", "capture_launch", "capture_if", "capture_while", "capture_debug_dot_print"],
)
def test_a_call_keeps_warps_parameters(name):
    def parameters():
        return [
            (p.name, p.default) for p in inspect.signature(getattr(wp, name)).parameters.values()
        ]

    warps = parameters()
    graphloop.warp.install()
    assert parameters() == warps


def test_a_wrong_option_changes_nothing():
    before = wp.capture_begin
    with pytest.raises(gl.ArgumentError, match="fastest"):
        graphloop.warp.install("fastest")
    with pytest.raises(TypeError, match="speed"):
        graphloop.warp.install(speed=1)
    assert wp.capture_begin is before


def test_a_capture_that_is_left_to_warp_warns_once_and_names_the_call():
    graphloop.warp.install()
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        for _ in range(3):
            line = inspect.currentframe().f_lineno + 1
            with wp.ScopedCapture(device="cpu"):
                pass
            wp.capture_begin(device="cpu", apic=True)
            wp.capture_end(device="cpu")
    assert [(each.filename, each.lineno - line) for each in given] == [(__file__, 0), (__file__, 2)]
    assert "ScopedCapture, the capture is left to Warp, because it is of" in str(given[0].message)
    assert re.search("Warp's capture_begin, .* with apic=True", str(given[1].message))


def test_work_on_the_cpu_stays_warps():
    graphloop.warp.install()
    with wp.ScopedDevice("cpu"):
        going, x = wp.ones(1, dtype=int), wp.zeros(1)
        with pytest.warns(gl.CaptureWarning, match="of the CPU"), wp.ScopedCapture() as capture:
            wp.capture_while(going, lambda value: (x.fill_(value), going.zero_()), value=3.0)
        assert graphloop.warp.graph_of(capture.graph) is None and x.numpy()[0] == 0
        wp.capture_launch(capture.graph)
    assert x.numpy()[0] == 3


def test_an_old_release_gets_one_plain_error(monkeypatch):
    before = wp.capture_begin
    monkeypatch.setattr(wp, "__version__", "1.16.0")
    with pytest.raises(gl.UnsupportedError, match=r"needs warp 1\.20 or later, not 1\.16\.0"):
        graphloop.warp.install()
    assert wp.capture_begin is before
