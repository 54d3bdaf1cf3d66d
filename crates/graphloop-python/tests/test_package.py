"""The installed package, from processes of its own."""

import json
import subprocess
import sys

import pytest

import graphloop as gl


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)


def test_importing_it_imports_no_framework():
    names = python("-c", "import graphloop, sys; print(*sys.modules)").stdout.split()
    assert "graphloop" in names and not {"numpy", "torch", "cupy", "triton", "warp"} & set(names)


def test_every_public_name_is_listed_and_documented():
    assert {name for name in vars(gl) if name[0] != "_"} - {"testing", "bench", "warp"} == set(
        gl.__all__
    )
    assert all(getattr(gl, name).__doc__ for name in gl.__all__)


def test_it_brings_the_program():
    solved = python("-m", "graphloop", "jacobi", "--backend=cpu", "--size=64", "--json")
    assert json.loads(solved.stdout)["backend"] == "cpu"
    assert python("-m", "graphloop", "--no-such-option").returncode == 2


def test_the_interpreter_exits_while_a_loop_runs():
    script = """
import numpy, graphloop as gl
with gl.capture(gl.cpu_stream()) as graph:
    gl.capture_while(numpy.ones(1, bool), lambda: gl.call(int))
assert not graph.launch().finishes_within(0.05)
"""
    ended = python("-c", script)
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.skipif(gl.has_gpu(), reason="this machine has a GPU")
def test_without_a_gpu_the_benchmark_invents_no_row():
    results = json.loads(python("-m", "graphloop.bench", "--json").stdout)
    assert (results["rows"], len(results["skipped"])) == ([], 54)
    named = python("-m", "graphloop.bench", "--case", "torch-cg")
    assert (named.returncode, named.stderr) == (1, "error: torch-cg: there is no GPU\n")
