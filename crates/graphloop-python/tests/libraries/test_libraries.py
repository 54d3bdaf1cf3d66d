"""Other people's libraries give eager's results under `gl.jit`, and loop on the device."""

import importlib.util
import os
import warnings

import pytest

import graphloop as gl
from graphloop.bench.__main__ import LIBRARIES

torch = pytest.importorskip("torch", reason="torch is not installed")

from graphloop.bench import library_programs  # noqa: E402

HAS_GPU = gl.has_gpu() and torch.cuda.is_available()
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="no GPU"))]
ON_THE_HOST = {"lib-lbfgs"}
"""Those whose main loop is still Python's."""
IN_REGIONS = {"lib-appnp"}
"""The others are one graph each."""


def make(case, device):
    package = LIBRARIES[case]
    if not os.environ.get("GRAPHLOOP_REQUIRE_LIBRARIES") and not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    return library_programs.make(case.removeprefix("lib-").replace("-", "_"), device)


def heard(function, argument):
    """The result or the exception of a call, and its warnings."""
    torch.manual_seed(1)
    with torch.no_grad(), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            result = function(argument.clone())
        except (AssertionError, RuntimeError, ValueError) as error:
            result = repr(error)
    kinds = (UserWarning, RuntimeWarning)
    theirs = (
        w for w in said if issubclass(w.category, kinds) and w.category is not gl.CaptureWarning
    )
    return result, [(str(each.message), each.filename, each.lineno) for each in theirs]


def assert_same(jitted, argument):
    (got, said), (want, meant) = heard(jitted, argument), heard(jitted.__wrapped__, argument)
    assert said == meant
    if isinstance(want, str):
        assert got == want
    else:
        torch.testing.assert_close(got, want, equal_nan=True, rtol=1e-3, atol=1e-4)
    return want, meant


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", LIBRARIES)
def test_it_gives_eagers_results(case, device):
    function, argument = make(case, device)
    # A library may warn, or fill a cache, only in its first call.
    heard(function, argument)
    jitted = gl.jit(function, compile=False)
    assert_same(jitted, argument)
    assert_same(jitted, argument)
    recordings = jitted.recordings
    assert_same(jitted, argument * 0.9 if argument.is_floating_point() else argument.flip(0))
    assert jitted.recordings == recordings
    plan = jitted.explain()
    assert isinstance(plan, gl.Plan) or case in IN_REGIONS | ON_THE_HOST, plan
    # A loop over a list may be unrolled in a function that is one graph.
    is_on_device = isinstance(plan, gl.Plan) or any(e.iterations > 4 for e in jitted.report.loops)
    stays = [each for each in getattr(plan, "in_python", ()) if each.kind == "loop"]
    assert (is_on_device and not stays) or case in ON_THE_HOST, plan


@pytest.mark.parametrize("device", DEVICES)
def test_sinkhorn_warns_exactly_when_it_does_not_converge(device):
    function, costs = make("lib-sinkhorn", device)
    jitted = gl.jit(function, compile=False)
    assert [bool(assert_same(jitted, costs * scale)[1]) for scale in (1, 40, 1)] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["lib-dopri5", "lib-linear-cg"])
def test_a_solver_complains_of_nan_as_it_does_in_eager(case, device):
    function, argument = make(case, device)
    jitted = gl.jit(function, compile=False)
    for scale in (1, torch.nan, 1):
        result, said = assert_same(jitted, argument * scale)
        assert (isinstance(result, str) or bool(said)) == (scale != 1)
