"""The manual's programs do the same on a second launch as on the first, and its chart is fair."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from graphloop._frameworks.private import OLDEST

ROOT = Path(__file__).parents[3]
CHART = ROOT / "xtask/chart.py"

pytestmark = pytest.mark.skipif(not (ROOT / "docs").exists(), reason="the manual is not here")


def test_the_program_for_the_cpu_backend_starts_afresh():
    page = (ROOT / "docs/python.md").read_text()
    programs = re.findall(r"```python\n(import numpy.*?)```", page, re.DOTALL)
    assert programs
    for program in programs:
        exec(program, names := {})
        first = names["graph"].launch().wait().loops[0].iterations
        assert names["graph"].launch().wait().loops[0].iterations == first > 0


def test_the_extras_ask_for_the_releases_that_are_supported():
    asked = re.findall(
        r'^(\w+)\S* = \["\S+>=(\d+)\.(\d+)"\]', (ROOT / "pyproject.toml").read_text(), re.M
    )
    assert {(name, (int(major), int(minor))) for name, major, minor in asked} == set(OLDEST.items())


def chart_of(folder, cases, device="H200"):
    times = {"graphloop_us": 2, "baseline_us": 8, "jax_default_us": 9, "graph_a_pass_us": 6}
    core = {"backend": "cuda", "device": "H200", "driver": "CUDA 13.0", "rows": []}
    python = {"device": device, "rows": [{"case": case, **times} for case in cases]}
    files = [folder / "core.json", folder / "python.json"]
    for file, result in zip(files, (core, python), strict=True):
        file.write_text(json.dumps(result))
    command = [sys.executable, CHART, *files]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_the_chart_takes_each_programs_fastest_peer(tmp_path):
    rows = json.loads(chart_of(tmp_path, runpy.run_path(CHART)["PROGRAMS"]).stdout)["rows"]
    speedups = {row["case"]: row["speedup"] for row in rows}
    assert speedups["Sinkhorn (over torch.compile)"] == 3
    assert speedups["MuJoCo humanoid, 1 world (over Warp)"] == 4


def test_the_chart_refuses_missing_rows_and_mixed_machines(tmp_path):
    assert "no row for jit-cg-stencil" in chart_of(tmp_path, ["jit-cg-dense"]).stderr
    assert "the other from H100" in chart_of(tmp_path, [], device="H100").stderr
