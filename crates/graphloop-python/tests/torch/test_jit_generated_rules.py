"""Each rule of the generator against PyTorch's own kernel, on PyTorch's samples for that operator.

On the CPU the host imitates the kernel. GRAPHLOOP_SAMPLES sets how many calls of each are kept.
"""

import collections
import contextlib
import functools
import importlib.util
import math
import os
import random
import sys
import types
import unittest
import warnings

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from jit_support import DEVICES, on_gpu  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from graphloop._jit import trees  # noqa: E402
from graphloop._jit.backend.generated import compilers, rules  # noqa: E402
from graphloop._jit.backend.generated.kernel import Kernel, new_text  # noqa: E402
from graphloop._jit.backend.generated.text import NotCovered  # noqa: E402

aten = torch.ops.aten
SAMPLES = int(os.environ.get("GRAPHLOOP_SAMPLES", 3))
DTYPES = ["float32", "float64", "float16", "bfloat16", "int64", "int8", "uint8", "bool"]
SHARES = 4
"""The operators fall into so many shares, each a test, so that processes can share the work."""
Like = collections.namedtuple("Like", "dtype shape stride")

# These may differ in the order of a sum, a fused multiply-add, or the last bits of a function.
INEXACT = """
exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh
atanh hypot erf erfc lgamma rsqrt pow sigmoid silu mish logaddexp xlogy lerp addcmul addcdiv elu
softplus gelu sigmoid_backward tanh_backward sum prod nansum mean logsumexp _softmax _log_softmax
var std linalg_vector_norm native_layer_norm cumsum cumprod mm bmm mv dot vdot addmm addmv baddbmm
trace convolution avg_pool2d index_add scatter_add scatter_reduce arange softplus_backward
gelu_backward _softmax_backward_data _log_softmax_backward_data mse_loss mse_loss_backward
nll_loss_forward nll_loss_backward log_sigmoid_forward _safe_softmax linalg_cross _cdist_forward
_euclidean_dist silu_backward unfold_backward
"""
SOLVES = ["_linalg_solve_ex", "linalg_inv_ex", "_linalg_det", "_linalg_slogdet"]
SOLVES += ["linalg_cholesky_ex", "cholesky_solve", "linalg_solve_triangular"]
# Where a value is infinite or huge, the order decides between NaN and infinity.
ORDERED = [*SOLVES, "_euclidean_dist", "_cdist_forward", "prod", "cumprod", "var", "std"]
ORDERED += ["native_layer_norm", "convolution"]
DIFFERENTIATED = ["sigmoid", "tanh", "relu", "softplus", "silu", "leaky_relu", "gelu", "select"]
DIFFERENTIATED += ["softmax", "log_softmax", "mse_loss", "nll_loss", "unfold"]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, math.inf, -math.inf, math.nan]


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = collections.defaultdict(list)

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        is_drawn = torch.Tag.nondeterministic_seeded in function.tags
        if rules.find(function) and not is_drawn and "empty" not in str(function):
            self.seen[function].append(
                trees.mapped((args, kwargs or {}), torch.Tensor, lambda t: t.detach().clone())
            )
        return function(*args, **kwargs or {})


@functools.cache
def operator_infos():
    # The samples import it for a base class, and use nothing of it.
    if not importlib.util.find_spec("expecttest"):
        sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)
    from torch.testing._internal.common_methods_invocations import op_db

    names = {name.partition(".")[0].strip("_") for name in rules.RULES}
    names |= {"pad", "conv1d", "conv2d", "layer_norm", "vector_norm", "getitem", "to", "matmul"}
    names |= {"solve", "inv", "det", "slogdet", "cholesky", "solve_triangular", "cross", "cdist"}
    names |= {"nll_loss", "logsigmoid", "upsample_nearest"}
    dense = [info for info in op_db if not info.name.startswith("sparse")]
    return [info for info in dense if info.name.rpartition(".")[2].strip("_") in names]


def sampled_calls(dtype, share):
    """On the CPU, where they are quick to make."""
    calls, chooser = Calls(), random.Random(0)
    for info in operator_infos()[share::SHARES]:
        if dtype in info.supported_dtypes("cpu") and "jiterator" not in info.name:
            is_derived = dtype.is_floating_point and info.name.rpartition(".")[2] in DIFFERENTIATED
            samples = list(info.sample_inputs("cpu", dtype, requires_grad=is_derived))
            for sample in chooser.sample(samples, min(4 * SAMPLES, len(samples))):
                with calls:
                    made = info(sample.input, *sample.args, **sample.kwargs)
                    if is_derived:
                        torch.autograd.grad(made, sample.input, made.detach().cos())
    for function, seen in calls.seen.items():
        usable = [call for call in seen if is_usable(function, call)]
        for args, kwargs in chooser.sample(usable, min(SAMPLES, len(usable))):
            yield function, args, kwargs
            if dtype.is_floating_point and function.overloadpacket.__name__ not in ORDERED:
                spike = functools.partial(spiked, chooser)
                yield function, trees.mapped(args, torch.Tensor, spike), kwargs


def is_usable(function, call):
    tensors = [leaf for leaf in trees.leaves(call) if isinstance(leaf, torch.Tensor)]
    if any(t.layout != torch.strided or t.numel() > 3000 for t in tensors):
        return False
    # The CPU's vector library gives NaN where the quotient overflows.
    if function in (aten.remainder.Tensor, aten.fmod.Tensor):
        return not any(((t != 0) & (t.double().abs() < 1e-30)).any() for t in tensors)
    # Which of two updates of one element wins is not defined.
    if function in (aten.scatter.src, aten.index_put.default, aten.index_copy.default):
        args = call[0]
        index = args[1][0] if function is aten.index_put.default else args[2]
        return index is not None and len(index.unique()) == index.numel()
    return True


def spiked(chooser, tensor):
    if not tensor.is_floating_point():
        return tensor
    values = [
        chooser.choice(SPECIAL) if chooser.random() < 0.3 else x for x in tensor.flatten().tolist()
    ]
    return torch.tensor(values, dtype=tensor.dtype, device=tensor.device).view(tensor.shape)


def lowered(text, function, args, kwargs, wanted):
    """Adds one call to a text, and returns the new arguments and the pairs of results."""
    tensors = []

    def given(tensor):
        tensors.append(tensor)
        return text.input(tensor.dtype, tensor.shape, tensor.stride())

    likes = [Like(each.dtype, each.shape, each.stride()) for each in wanted]
    made = rules.lower(text, function, *trees.mapped((args, kwargs), torch.Tensor, given), likes)
    text.lines += [f"output {each}" for each in made if each]
    pairs = [
        (want.new_empty(want.shape), want) for each, want in zip(made, wanted, strict=True) if each
    ]
    return tensors + [got for got, _ in pairs], pairs


def run(text, tensors, device, *, is_ordinary=False):
    kernel = Kernel(text, device, layout=(2, 32, 8, 1), is_ordinary=is_ordinary)
    kernel.compile()
    if device.type == "cpu" and torch.version.cuda:
        compilers.for_gpu(kernel.code.source, (7, 5))
    kernel.launch(
        kernel.new_scratch(), torch.zeros(kernel.words, dtype=torch.int64, device=device), tensors
    )


def difference(function, args, kwargs, got, want):
    name = function.overloadpacket.__name__
    is_scaled = name in ("add", "sub", "rsub") and kwargs.get("alpha", [*args, 1][2]) != 1
    is_inexact = want.is_floating_point() and (
        name in INEXACT.split() + SOLVES or is_scaled or "reduce" in kwargs
    )
    # The CPU's vector library rounds a root, and its remainder divides first.
    is_inexact |= want.is_floating_point() and not want.is_cuda and name in ("sqrt", "remainder")
    unit = torch.finfo(want.dtype).eps * (4 if want.itemsize == 2 else 64) if is_inexact else 0
    unit *= 30 if name in (*SOLVES, "_euclidean_dist") else 1
    size = want.double().nan_to_num(0, 0, 0).abs().max().item() + 1
    is_off = ~torch.isclose(got, want, unit, unit * size, equal_nan=True) if unit else got != want
    if not (is_off := is_off & ~(got.isnan() & want.isnan())).any():
        return None

    def brief(tensor):
        is_aligned = tensor.shape == want.shape
        return tensor[is_off][:4].tolist() if is_aligned else (tensor.dtype, *tensor.shape)

    call = trees.mapped((args, kwargs), torch.Tensor, brief)
    return f"{function}{call} gives {brief(got)}, not {brief(want)}"


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("device", DEVICES)
def test_rules_agree_with_pytorch(device, dtype, share):
    place, cases = torch.empty(0, device=device).device, []
    # oneDNN's activations have their own idea of infinity, and cuDNN would round to 19 bits.
    with (
        warnings.catch_warnings(),
        torch.backends.mkldnn.flags(False, allow_tf32=None),
        torch.backends.cudnn.flags(False),
    ):
        warnings.simplefilter("ignore")
        for function, *call in sampled_calls(getattr(torch, dtype), share):
            args, kwargs = trees.mapped(call, torch.Tensor, lambda tensor: tensor.to(place))
            takes_device = any(each.name == "device" for each in function._schema.arguments)
            kwargs |= {"device": place} if takes_device else {}
            # Some samples are of forms that only the CPU has.
            wanted = []
            with contextlib.suppress(*[RuntimeError] * (device != "cpu")):
                wanted += trees.leaves(function(*args, **kwargs))
            if not wanted:
                continue
            try:
                lowered(alone := new_text(place), function, args, kwargs, wanted)
            except NotCovered:
                continue
            try:
                Kernel(alone, place, layout=(1, 32, 0, 1))
            except NotCovered as error:
                # Only an operator that the generator lacks for this type may get so far.
                assert " makes " in str(error), f"{function}{args}: {error}\n{alone}"
            else:
                cases.append((function, args, kwargs, wanted))
    assert len({case[0] for case in cases}) > 90 // SHARES

    differences = []
    for start in range(0, len(cases), 60):
        text, batch = new_text(place), cases[start : start + 60]
        lowerings = [lowered(text, *case) for case in batch]
        run(
            text,
            [tensor for own, _ in lowerings for tensor in own],
            place,
            is_ordinary=start % 120 > 0,
        )
        for (*call, _), (_, pairs) in zip(batch, lowerings, strict=True):
            differences += [difference(*call, *pair) for pair in pairs]
    assert not (found := list(filter(None, differences))), "\n".join(found)


@pytest.mark.parametrize("device", DEVICES)
def test_arithmetic_with_python_numbers_is_exact(device):
    torch.manual_seed(0)
    place, numbers = torch.empty(0, device=device).device, [0.1, -3, 7.3e-3, 1 / 3, 1234.567]
    functions = [
        aten.add.Tensor,
        aten.sub.Tensor,
        aten.rsub.Scalar,
        aten.mul.Tensor,
        aten.div.Tensor,
    ]
    functions += [
        aten.lt.Scalar,
        aten.clamp_min.default,
        aten.fmod.Scalar,
        aten.floor_divide.default,
    ]
    text, pairs, tensors = new_text(place), [], []
    for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
        x = torch.cat([torch.randn(300) * 30, torch.tensor(numbers)]).to(place, dtype)
        for function in functions[: None if dtype.itemsize > 2 else -1]:
            for number in numbers:
                want = function(x, number)
                tensors += lowered(text, function, (x, number), {}, [want])[0]
                pairs.append((f"{function} {dtype} {number}", tensors[-1], want))
    run(text, tensors, place)
    assert not [name for name, got, want in pairs if not torch.equal(got, want)]


DRAWS = [
    (aten.uniform.default, lambda x: (x, -0.3, 1.7)),
    (aten.rand_like.default, lambda x: (x,)),
    (aten.normal_functional.default, lambda x: (x, 0.3, 1.7)),
    (aten.randn_like.default, lambda x: (x,)),
    (aten.normal.Tensor_float, lambda x: (x, 0.3)),
    (aten.bernoulli.p, lambda x: (x, 0.3)),
    (aten.exponential.default, lambda x: (x, 1.3)),
    (aten.multinomial.default, lambda x: (x, 1)),
    (aten.randint.low, lambda x: (-5, 1000, x.shape)),
]


@on_gpu
@pytest.mark.parametrize("dtype", DTYPES[:4])
def test_draws_have_eagers_bits_on_cuda(dtype):
    place = torch.device("cuda", torch.cuda.current_device())
    generator, text = torch.cuda.default_generators[place.index], new_text(place)
    weights = [
        torch.rand(shape, device=place).to(getattr(torch, dtype))
        for shape in [(5,), (16, 1000), (1501, 1003)]
    ]
    generator.manual_seed(2**40 + 12345).set_offset(2**34 - 8)
    text.generator = (
        text.constant(2**40 + 12345, torch.int64),
        text.constant(2**34 - 8, torch.int64),
    )
    pairs, tensors = [], []
    for function, arguments in DRAWS:
        for x in weights:
            kwargs = {"device": place} if function is aten.randint.low else {}
            want = function(*arguments(x), **kwargs)
            tensors += lowered(text, function, arguments(x), kwargs, [want])[0]
            pairs.append((f"{function} {x.shape}", tensors[-1], want))
    text.lines.append(f"output {text.generator[1]}")
    run(text, [*tensors, offset := torch.zeros((), dtype=torch.int64, device=place)], place)
    assert not [
        (name, (got != want).sum()) for name, got, want in pairs if not torch.equal(got, want)
    ]
    assert offset == generator.get_offset()
