"""Random functions with numbers, messages, lists and slices give eager's results and output."""

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_python_programs import PythonProgram, SequenceProgram  # noqa: E402
from jit_support import DEVICES, assert_same, define, seeds  # noqa: E402


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("seed", seeds(12))
def test_it_means_what_it_means_undecorated(seed, compile, device, capsys, graphs_run_as_they_are):
    program = PythonProgram(seed * 2 + compile, size=12, draws=False)
    function = define(program.text)
    jitted = gl.jit(function, compile=compile, strict=True)
    tolerance = {"rtol": 1e-7, "atol": 1e-7} if compile else {}
    try:
        for args in program.calls(device, torch.float64):
            mine = [each.clone() for each in args]
            want = function(*args), args, capsys.readouterr().out
            got = jitted(*mine), tuple(mine), capsys.readouterr().out
            assert_same(got[:2], want[:2], **tolerance)
            assert got[2] == want[2]
    finally:
        print(program.text)
    assert jitted.recordings == 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", seeds(10))
def test_its_sequences_are_pythons_and_its_results_share_memory_alike(seed, device):
    program = SequenceProgram(seed, size=10, draws=False)
    print(program.text)
    function = define(program.text)
    jitted = gl.jit(function, compile=False, strict=True)
    for args in program.calls(device, torch.float64):
        outcomes = []
        for each in (jitted, function):
            given = [tensor.clone() for tensor in args]
            results = each(*given)
            for at, vector in enumerate([*results[:3], *results[9]]):
                vector.add_(at + 1)
            outcomes.append((results, given))
        assert_same(*outcomes, rtol=1e-12, atol=1e-12)
