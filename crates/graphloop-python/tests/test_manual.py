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
CHART, REFERENCE = ROOT / "xtask/chart.py", ROOT / "xtask/api_reference.py"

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
    times = {"graphloop_us": 2, "baseline_us": 16, "jax_default_us": 1, "graph_a_pass_us": 8}
    slow = {"case": "chain-3", "graphloop_us": 2, "baseline_us": 1}
    core = {"backend": "cuda", "device": "H200", "driver": "CUDA 13.0", "rows": [slow]}
    python = {"device": device, "rows": [{"case": f"{case}-a", **times} for case in cases]}
    files = [folder / "core.json", folder / "python.json"]
    for file, result in zip(files, (core, python), strict=True):
        file.write_text(json.dumps(result))
    command = [sys.executable, CHART, *files]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_the_chart_has_the_mean_and_the_worst_of_all_rows_beside_their_fastest_peers(tmp_path):
    rows = json.loads(chart_of(tmp_path, runpy.run_path(CHART)["FAMILIES"]).stdout)["rows"]
    speedups = [(row["case"], row["speedup"]) for row in rows]
    assert speedups[0] == ("All: mean of 9", pytest.approx((4**8 / 2) ** (1 / 9)))
    assert speedups[1] == ("loses: chain-3", 0.5)
    assert ("worst: grad-a", 4) in speedups


def test_the_chart_refuses_missing_rows_and_mixed_machines(tmp_path):
    assert "no row for: Gradients" in chart_of(tmp_path, ["jit"]).stderr
    assert "and from H100" in chart_of(tmp_path, [], device="H100").stderr


def test_the_api_reference_is_that_of_the_docstrings():
    page = runpy.run_path(REFERENCE)["page"]()
    assert (ROOT / "docs/api.md").read_text() == page, f"run: python {REFERENCE} > docs/api.md"


def test_each_public_member_and_parameter_is_described():
    script, missing = runpy.run_path(REFERENCE), []
    for things in script["public"]().values():
        for name, thing in things.items():
            is_class = isinstance(thing, type)
            parts = script["members"](thing) if is_class else [(name, thing, thing.__doc__)]
            for part, function, text in parts:
                is_like_another = re.search(r"^As `|See `|are those of `", text or "")
                given = script["parameters"](function) if function and not is_like_another else ()
                missing += [] if text else [(name, part)]
                missing += [(part, p.name) for p in given if not re.search(rf"\b{p.name}\b", text)]
    assert not missing
