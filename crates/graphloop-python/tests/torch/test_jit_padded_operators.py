"""On PyTorch's own samples, each operator that takes a padded tensor agrees with eager."""

import itertools

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")
pytest.importorskip("expecttest", reason="PyTorch's operator samples need expecttest")

from jit_support import EVERYTHING, assert_same, strictly  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402

LEFT_OUT = ("empty", "as_strided", "resize", "jiterator")
"""They show memory that nothing has written, or how it is laid out, or they need a GPU."""
SHARES = 8


def calls_of(info):
    torch.manual_seed(0)
    samples = info.sample_inputs("cpu", torch.float64)
    usable = (s for s in samples if isinstance(s.input, torch.Tensor) and s.input.ndim)
    dense = (s for s in usable if s.input.layout is torch.strided and s.input.numel())
    for sample in itertools.islice(dense, 8 if EVERYTHING else 2):
        rows = torch.stack([torch.full_like(sample.input, torch.nan), sample.input], 1)
        yield rows.flatten(0, 1), torch.arange(len(rows) * 2) % 2 == 1, sample.args, sample.kwargs


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("share", range(SHARES if EVERYTHING else 1))
def test_it_agrees_or_is_left_to_python(share):
    taken = 0
    for info in op_db[share::SHARES]:
        is_left_out = any(word in info.name for word in LEFT_OUT)
        if is_left_out or not info.supports_dtype(torch.float64, "cpu"):
            continue

        def call(rows, mask, args, kwargs, function=info.op):
            return function(rows[mask], *args, **kwargs)

        for given in calls_of(info):
            try:
                got = strictly(call, compile=False)(*given)
            except gl.CaptureError:
                continue
            assert_same(got, call(*given), info.name, rtol=1e-9, atol=1e-9)
            taken += 1
    assert taken > 20
