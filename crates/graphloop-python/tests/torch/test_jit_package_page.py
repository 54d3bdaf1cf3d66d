"""The program on the wheel's own page runs as it stands."""

import runpy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch", reason="torch is not installed")

PAGE = Path(__file__).parents[2] / "README.md"


@pytest.mark.skipif(not PAGE.exists(), reason="the page is not here")
def test_the_program_loops_on_the_device(tmp_path):
    (file := tmp_path / "page.py").write_text(
        PAGE.read_text().split("```python")[1].split("```")[0]
    )
    names = runpy.run_path(str(file))
    root = names["square_root"](torch.tensor([4.0, 9.0], device=names["device"]))
    assert root.tolist() == pytest.approx([2, 3])
    assert names["square_root"].report.loops[0].iterations > 2
