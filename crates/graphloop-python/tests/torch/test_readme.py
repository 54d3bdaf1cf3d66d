"""The README's program runs as it is pasted, with a GPU or without, as do the lines after it."""

import re
import runpy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch", reason="torch is not installed")

README = Path(__file__).parents[4] / "README.md"


@pytest.mark.skipif(not README.exists(), reason="the manual is not here")
@pytest.mark.filterwarnings("error::graphloop.CaptureWarning")
def test_it_solves_differentiates_and_maps(tmp_path, capsys):
    program, lines = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)
    _, gradient, mapped, _ = lines.splitlines()
    more = ["many = torch.stack([b, A[0]])", f"lanes = {mapped}", gradient]
    (file := tmp_path / "readme.py").write_text("\n".join([program, *more]))
    names = runpy.run_path(str(file))
    inverse = 1 / names["A"].diag()
    assert "stop: condition" in capsys.readouterr().out
    torch.testing.assert_close(names["lanes"], names["many"] * inverse, rtol=0, atol=1e-4)
    torch.testing.assert_close(names["b"].grad, inverse, rtol=0, atol=1e-3)
