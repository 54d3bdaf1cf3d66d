"""In a loop, PyTorch's operators have their own gradients on PyTorch's own samples."""

import itertools
import re

import pytest

torch = pytest.importorskip("torch", reason="torch is not installed")
pytest.importorskip("expecttest", reason="PyTorch's samples need expecttest")

from jit_support import EVERYTHING, assert_same, strictly  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map  # noqa: E402

# Their shapes depend on the data, their samples set the seed, or they read outside their argument.
LEFT_OUT = (
    "combinations|corrcoef|cov|index_put|ctc_loss|lstsq|lowrank|sparse|fractional|rrelu|normal"
    "|bernoulli|multi_head|empty|dropout|partial_views"
)
OPERATORS = [
    each
    for each in op_db
    if each.supports_autograd
    and torch.float64 in each.supported_dtypes("cpu")
    and not re.search(LEFT_OUT, each.formatted_name)
]
CHOSEN = [
    each for at, each in enumerate(OPERATORS) if EVERYTHING or not at % 8 or "hfft" in each.name
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("info", CHOSEN, ids=lambda each: each.formatted_name)
def test_on_the_cpu(info):
    *_, sample = itertools.islice(info.sample_inputs("cpu", torch.float64, requires_grad=True), 6)

    def total(passes, x):
        found = passes * 0.0
        for _ in range(passes):
            made = info.op(tree_map(torch.clone, x), *sample.args, **sample.kwargs)
            for each in tree_leaves(made):
                found = found + (each.sin().sum() if each.is_floating_point() else 0)
        return found

    given = tree_leaves((sample.input, sample.args, sample.kwargs))
    inputs = [each for each in given if getattr(each, "requires_grad", False)]
    outcomes = []
    for function in (total, strictly(total, compile=False)):
        if not (loss := function(torch.tensor(2), sample.input)).requires_grad and not outcomes:
            pytest.skip("its result has no real gradient")
        outcomes.append(torch.autograd.grad(loss, inputs, allow_unused=True))
    assert_same(outcomes[1], outcomes[0], rtol=1e-7, atol=1e-7)
