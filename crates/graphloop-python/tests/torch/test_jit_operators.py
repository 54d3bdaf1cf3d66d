"""Each operator that Inductor gets agrees with eager, on PyTorch's own samples of it.

On an NVIDIA GPU the same calls go to the generator's ordinary kernels.
"""

import itertools

import pytest

torch = pytest.importorskip("torch", reason="torch is not installed")
pytest.importorskip("expecttest", reason="PyTorch's operator samples need expecttest")

from jit_support import EVERYTHING, assert_same, on_gpu, strictly  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map_only  # noqa: E402

from graphloop._jit.backend import coverage  # noqa: E402
from graphloop._jit.ir import operators  # noqa: E402

# Importing the samples forbids all later tests to set PyTorch's flags.
torch.backends.flags_frozen.__globals__["__allow_nonbracketed_mutation_flag"] = True

EXACT = [
    "add",
    "sub",
    "rsub",
    "mul",
    "neg",
    "abs",
    "maximum",
    "minimum",
    "clamp",
    "clamp_min",
    "clamp_max",
    "where",
    "masked_fill",
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "logical_and",
    "logical_or",
    "logical_xor",
    "logical_not",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "bitwise_not",
    "isnan",
    "isinf",
    "full_like",
    "clone",
    "float",
    "double",
    "half",
    "bfloat16",
    "long",
    "int",
    "bool",
    "fill",
    "any",
    "all",
    "amax",
    "amin",
    "max.reduction_with_dim",
    "max.reduction_no_dim",
    "min.reduction_with_dim",
    "min.reduction_no_dim",
    "argmax",
    "argmin",
    "cat",
    "stack",
    "constant_pad_nd",
    "flip",
    "roll",
    "__getitem__",
    "index_select",
    "gather",
    "nn.functional.embedding",
    "index_put",
    "div.no_rounding_mode",
    "reciprocal",
    "floor",
    "ceil",
    "trunc",
    "sign",
    "nn.functional.relu",
    "remainder",
    "floor_divide",
    "view",
    "permute",
    "transpose",
    "t",
    "select",
    "squeeze",
    "unsqueeze",
    "expand",
]
ROUNDED = [
    "sqrt",
    "rsqrt",
    "pow",
    "exp",
    "expm1",
    "log",
    "log1p",
    "log2",
    "sin",
    "cos",
    "tanh",
    "sigmoid",
    "erf",
    "nn.functional.silu",
    "nn.functional.gelu",
    "nn.functional.softplus",
    "sum",
    "mean",
    "dot",
    "linalg.vector_norm",
    "logsumexp",
    "softmax",
    "log_softmax",
    "native_layer_norm",
    "mm",
    "addmm",
    "bmm",
    "mv",
    "nn.functional.conv1d",
    "nn.functional.conv2d",
]
WITH_GRADIENT = ("tanh", "sigmoid", "nn.functional.relu")
IN_PLACE = ("add", "sub", "mul", "div.no_rounding_mode", "masked_fill", "index_put", "fill")
INFOS = {".".join(filter(None, (i.name, i.variant_test_name))): i for i in op_db}
SPECIAL = [float("nan"), float("inf"), -float("inf"), -0.0, 1e-39, 3e38]
A_TYPE = 3
"""The samples of each type."""


def calls_of(name, device):
    """Functions, each with its arguments."""
    info, found = INFOS[name], []
    dtypes = [torch.float32, torch.float64, torch.int64, torch.int32, torch.bool]
    dtypes += [torch.float16, torch.bfloat16] * (device == "cuda")
    for dtype in (each for each in dtypes if info.supports_dtype(each, device)):
        torch.manual_seed(0)
        samples = [each for each in info.sample_inputs(device, dtype) if is_static(name, each)]
        order = torch.randperm(len(samples), generator=torch.Generator().manual_seed(len(found)))
        for at, sample in enumerate(samples[each] for each in order[:A_TYPE]):
            sample = sample.noncontiguous() if at == 1 else sample
            first = sample.input
            if (
                at == 2
                and name in EXACT
                and dtype.is_floating_point
                and name not in ("long", "int")
            ):
                first = tree_map_only(torch.Tensor, with_special_values, first)
            found += variants(name, info, (first, *sample.args), sample.kwargs)
    return found


def variants(name, info, args, kwargs):
    if "alpha" in kwargs and name in EXACT:
        # With another, it is a multiply-add.
        kwargs = kwargs | {"alpha": True if kwargs["alpha"] is True else 2}
    if name in ("remainder", "floor_divide"):
        args = args[0], 3
    if name == "pow":
        args = args[0], (2, 3, 0.5, -1.5)[args[0].numel() % 4 if args[0].is_floating_point() else 0]
    if name == "rsub" and args[0].dtype is torch.bool:
        return []
    found = [(info.op, args, kwargs)]
    if name in IN_PLACE and is_in_place_too(info.op(*args, **kwargs), args[0]):
        found.append((through_a_view(info.inplace_variant), args, kwargs))
    if name in WITH_GRADIENT and args[0].is_floating_point():
        found.append((gradient(info.op), args, kwargs))
    return found


def is_static(name, sample):
    """Whether its shapes are known without its data, and it changes no argument."""
    others = [x for x in tree_leaves(sample.args) if isinstance(x, torch.Tensor)]
    is_masked = name in ("__getitem__", "index_put") and any(x.dtype is torch.bool for x in others)
    is_odd = "max_norm" in sample.kwargs or "device" in sample.kwargs
    device = tree_leaves(sample.input)[0].device
    return not is_masked and not is_odd and all(x.device == device for x in others)


def is_in_place_too(result, first):
    return (result.shape, result.dtype) == (first.shape, first.dtype)


def through_a_view(method):
    def update(first, *args, **kwargs):
        both = torch.stack([first, first])
        method(both[1], *args, **kwargs)
        both[0] = both[1].clone()
        return both

    return update


def gradient(function):
    def differentiate(first):
        leaf = first.detach().requires_grad_()
        return torch.autograd.grad(function(leaf), leaf, first)

    return differentiate


def with_special_values(tensor):
    flat = tensor.flatten().clone()
    flat[::2][: len(SPECIAL)] = flat.new_tensor(SPECIAL)[: len(flat[::2])]
    return flat.view(tensor.shape)


def run_all(calls):
    """Each result is also widened, which shows if a fused kernel has skipped its rounding."""
    results = [tree_leaves(function(*args, **kwargs)) for function, args, kwargs in calls]
    return [[(each, each.double()) for each in leaves] for leaves in results]


def compare(name, device):
    calls = calls_of(name, device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        got, want = strictly(run_all)(calls), run_all(calls)
    for call, ours, theirs in zip(calls, got, want, strict=True):
        for (result, widened), (expected, _) in zip(ours, theirs, strict=True):
            is_exact = name in EXACT or not result.is_floating_point()
            size = 0 if is_exact else torch.finfo(result.dtype).eps * (4, 64)[result.itemsize > 2]
            scale = (
                float(expected.double().nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0
            )
            assert_same(result, expected, str(call), rtol=size, atol=size * max(scale, 1))
            assert_same(widened, result.double(), f"the rounding of {call}")


def test_the_samples_reach_all_that_the_compiler_gets_on_the_cpu(
    graphs_run_as_they_are, monkeypatch
):
    reached, has = set(), coverage.Coverage.has

    def noting(self, op):
        if answer := has(self, op):
            reached.add(operators.name_of(op))
        return answer

    monkeypatch.setattr(coverage.Coverage, "has", noting)
    for name in EXACT + ROUNDED:
        compare(name, "cpu")
    assert not (coverage.ANY_TYPE | coverage.FLOATS_ONLY | coverage.INTEGERS_ONLY) - reached


@pytest.mark.parametrize(
    "name", [*itertools.islice(EXACT + ROUNDED, 0, None, 1 if EVERYTHING else 8)]
)
def test_compiled_on_the_cpu(name):
    compare(name, "cpu")


@on_gpu
@pytest.mark.parametrize("name", EXACT + ROUNDED)
def test_compiled_on_cuda(name):
    compare(name, "cuda")
