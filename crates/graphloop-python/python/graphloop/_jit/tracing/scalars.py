"""PyTorch's operations on a number of the device's, with the types and bits of a Python one."""

import array
import operator
import sys
from collections.abc import Sequence
from typing import Any

import torch

from .. import trees
from ..state.heap import no_torch_function
from .host import acts_as_number
from .number import DeviceNumber, is_numpys, read, refuse_number, tensor_of
from .symbolic import ARITHMETIC, BITWISE, COMPARISONS
from .trace import current

_SYNONYMS = {
    "div": "truediv",
    "divide": "truediv",
    "true_divide": "truediv",
    "multiply": "mul",
    "subtract": "sub",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "greater": "gt",
    "less": "lt",
}
BINARY = {*ARITHMETIC, *BITWISE, *COMPARISONS}
_SELECTING = {"where", "clamp", "clip", "clamp_min", "clamp_max"}
_STORING = {"fill", "masked_fill", "index_fill"}
_MAKING = {"tensor", "as_tensor", "asarray", "new_tensor", "scalar_tensor"}
_FILLING = {"full", "full_like", "new_full"}
_REDUCED = (torch.float16, torch.bfloat16)
# The exponents for which PyTorch does not call pow().
_POWERS = (0.5, -0.5, -1, 2, -2, 3, 0, 1)


def operation(function: Any) -> tuple[str, bool, bool]:
    """A function's plain name, whether it works in place, and whether its operands are swapped."""
    full = getattr(function, "__name__", "")
    name = full.strip("_")
    is_operator = full.startswith("__") or getattr(function, "__module__", None) == "_operator"
    if is_operator and name not in BINARY and name[1:] in BINARY | set(_SYNONYMS):
        return _SYNONYMS.get(name[1:], name[1:]), name[0] == "i", name[0] == "r"
    if name == "rsub":
        return "sub", False, True
    return _SYNONYMS.get(name, name), full.endswith("_") and not is_operator, False


def with_numbers(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls one of PyTorch's functions, some of whose arguments are the device's numbers."""
    name, is_in_place, is_swapped = operation(function)
    args = args[::-1] if is_swapped else args
    if name.startswith("foreach_"):
        return _for_each(name.removeprefix("foreach_"), is_in_place, args, kwargs)
    if kwargs.keys() == {"other"} or kwargs.keys() == {"exponent"}:
        args, kwargs = (*args, *kwargs.values()), {}
    if name == "truediv" and kwargs == {"rounding_mode": "floor"}:
        name, kwargs = "floordiv", {}
    if name in BINARY and len(args) == 2 and not kwargs:
        return binary(name, *args, is_in_place=is_in_place)
    tensors = [leaf for leaf in trees.leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    device = current().tracer.device
    is_beside = device.type != "cpu" and all(tensor.device.type == "cpu" for tensor in tensors)
    if is_beside and tensors and name not in _MAKING | _FILLING:
        moved = trees.mapped((args, kwargs), torch.Tensor, lambda tensor: tensor.to(device))
        result = with_numbers(function, moved[0][::-1] if is_swapped else moved[0], moved[1])
        return args[0].copy_(result) if is_in_place else result.cpu()
    if name in _SELECTING:
        return _select(function, name, args, kwargs)
    if name in _STORING:
        given = trees.mapped((args, kwargs), DeviceNumber, lambda n: tensor_of(n, args[0].dtype))
        return function(*given[0], **given[1])
    if name in _MAKING:
        return from_numbers(function, args, kwargs)
    if name in _FILLING:
        return _filled(function, name, args, kwargs)
    if name in _SCALING and isinstance(args[0], torch.Tensor) and "out" not in kwargs:
        like = function(*_samples(args), **_samples(kwargs)) if not is_in_place else args[0]
        wide = trees.mapped(args, torch.Tensor, lambda t: t.to(working(like.dtype)))
        result = _SCALING[name](*wide, **kwargs)
        return args[0].copy_(result) if is_in_place else result.to(like.dtype)
    refuse_number(f"`{getattr(function, '__name__', function)}`")


def working(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in _REDUCED else dtype


def _samples(tree: Any) -> Any:
    return trees.mapped(tree, DeviceNumber, _sample)


def _add(tensor: torch.Tensor, other: Any, *, alpha: Any = 1) -> torch.Tensor:
    other = other if isinstance(other, torch.Tensor) else tensor_of(other, tensor.dtype)
    return torch.addcmul(tensor, other, tensor_of(alpha, tensor.dtype))


def _add_product(tensor: torch.Tensor, one: Any, other: Any, *, value: Any) -> torch.Tensor:
    if tensor.is_cuda:
        return _add(tensor, one * other, alpha=value)
    return torch.addcmul(tensor, one * value, other)


def _add_quotient(tensor: torch.Tensor, one: Any, other: Any, *, value: Any) -> torch.Tensor:
    return (
        _add(tensor, one / other, alpha=value) if tensor.is_cuda else tensor + one * value / other
    )


def _with_product(tensor: torch.Tensor, one: Any, other: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    # With a `beta` of 0, PyTorch does not let a NaN through.
    scale = tensor_of(beta, tensor.dtype)
    return _add(torch.where(scale == 0, 0, tensor * scale), one @ other, alpha=alpha)


def _leaky_relu(tensor: torch.Tensor, negative_slope: Any, inplace: bool = False) -> torch.Tensor:
    if inplace:
        refuse_number("`leaky_relu` in place")
    return torch.where(tensor > 0, tensor, tensor * negative_slope)


def _soft_shrink(tensor: torch.Tensor, lambd: Any) -> torch.Tensor:
    current().fail_if(
        tensor_of(lambd < 0, torch.bool), RuntimeError("lambda must be greater or equal to 0")
    )
    limit = tensor_of(lambd, tensor.dtype)
    inside = torch.where(tensor < -limit, tensor + limit, tensor * 0)
    return torch.where(tensor > limit, tensor - limit, inside)


_SCALING: dict[str, Any] = {
    "add": _add,
    "sub": lambda tensor, other, *, alpha=1: _add(tensor, other, alpha=-alpha),
    "addcmul": _add_product,
    "addcdiv": _add_quotient,
    "lerp": lambda start, end, weight: torch.lerp(start, end, tensor_of(weight, start.dtype)),
    "fmod": lambda tensor, other: torch.fmod(tensor, tensor_of(other, tensor.dtype)),
    "leaky_relu": _leaky_relu,
    "softshrink": _soft_shrink,
    **dict.fromkeys(("addmm", "addmv", "baddbmm"), _with_product),
}
"""Operators that take a number in the type in which they compute, in the order of their kernels."""


def _for_each(name: str, is_in_place: bool, args: Any, kwargs: dict[str, Any]) -> Any:
    """One of the operators that take lists, an item at a time."""
    keyword = {"addcmul": "value", "addcdiv": "value"}.get(name)
    method = getattr(torch.Tensor, name + "_" * is_in_place)
    results = []
    for at in range(len(next(each for each in args if isinstance(each, list | tuple)))):
        row = [each[at] if isinstance(each, list | tuple) else each for each in args]
        more = {keyword: row.pop()} if keyword and len(row) == 4 else {}
        is_plain = not any(isinstance(v, DeviceNumber) for v in trees.leaves((row, kwargs, more)))
        call = method if is_plain else lambda *a, **k: with_numbers(method, a, k)
        results.append(call(*row, **kwargs, **more))
    return None if is_in_place else tuple(results)


def _sample(value: Any) -> Any:
    return value.kind(1) if isinstance(value, DeviceNumber) else value


def binary(name: str, left: Any, right: Any, *, is_in_place: bool = False) -> torch.Tensor:
    """An operator between a tensor and a number."""
    is_first = isinstance(left, torch.Tensor)
    tensor, number = (left, right) if is_first else (right, left)
    if not isinstance(tensor, torch.Tensor):
        refuse_number("a function of PyTorch's without a tensor")
    if name == "truediv" and not is_first:
        return binary("mul", tensor.reciprocal(), number)
    dtype = torch.result_type(tensor, _sample(number))
    if name == "truediv" and not (dtype.is_floating_point or dtype.is_complex):
        dtype = torch.get_default_dtype()
    # Arithmetic on 16-bit floats is done in 32 bits, and takes the number in as many.
    is_gpu = tensor.device.type == "cuda"
    is_widened = name in ("mul", "truediv") or (is_gpu and name in ("add", "sub", "floordiv"))
    inner = torch.float32 if dtype in _REDUCED and is_widened else dtype
    scalar, wide = tensor_of(number, inner).to(tensor.device), tensor.to(inner)
    if name == "truediv" and is_gpu:
        result = wide * tensor_of(number, torch.float64).reciprocal().to(inner)
    elif name == "pow" and is_first and dtype.is_floating_point:
        result = wide.pow(scalar)
        for power in _POWERS:
            result = torch.where(number.tensor.to(wide.device) == power, wide.pow(power), result)
    else:
        result = getattr(operator, f"__{name}__")(*((wide, scalar) if is_first else (scalar, wide)))
    result = result.to(dtype) if result.dtype is inner else result
    if is_in_place and not torch.can_cast(result.dtype, tensor.dtype):
        raise RuntimeError(f"result type {result.dtype} can't be cast to {tensor.dtype}")
    return tensor.copy_(result) if is_in_place else result


def with_cpu_scalar(function: Any, args: Any) -> Any:
    """The operands, with a number for a traced CPU scalar where the GPU's kernel rounds so."""
    name, tracer = operation(function)[0], current().tracer
    if name not in ("add", "sub", "mul", "truediv") or tracer.device.type == "cpu":
        return args
    if not all(isinstance(arg, torch.Tensor) for arg in args) or args[0].device == args[1].device:
        return args
    tensor, scalar = args if args[1].device.type == "cpu" else args[::-1]
    if tracer.is_on_host(scalar) or scalar.requires_grad or not acts_as_number(scalar, tensor):
        return args
    is_divisor = name == "truediv" and scalar is args[1] and not operation(function)[2]
    if not is_divisor and (tensor.dtype not in _REDUCED or name == "truediv"):
        return args
    return tuple(read(arg) if arg is scalar else arg for arg in args)


def _select(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
    choices = [*args, *kwargs.values()]
    if name == "where":
        del choices[0 if function is torch.where else 1]
    samples = [_sample(choice) for choice in choices if choice is not None]
    dtypes = {torch.result_type(samples[0], sample) for sample in samples[1:]}
    dtype = max(dtypes, key=lambda dtype: (dtype.is_floating_point, dtype.itemsize))
    sorts = (DeviceNumber, int, float)
    args, kwargs = trees.mapped((args, kwargs), sorts, lambda number: tensor_of(number, dtype))
    return function(*args, **kwargs)


def _filled(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
    """A new tensor that is full of a number."""
    numbers = [leaf for leaf in trees.leaves((args, kwargs)) if isinstance(leaf, DeviceNumber)]
    if len(numbers) != 1 or numbers[0] is not kwargs.get("fill_value", args[-1]):
        refuse_number(f"the size in `{name}`")
    args, kwargs = _samples((args, kwargs))
    made = function(*args, **kwargs)
    with torch.no_grad():
        return made.copy_(numbers[0].tensor)


_FLAT = (str, bytes, bytearray, memoryview, array.array, range)
"""Sequences that can hold no tensor."""


def with_lists(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """A call of `torch.tensor` or its like, with its data last, and any tensors of that in lists.

    PyTorch would read such tensors without an operator, and so out of our sight.
    """

    def listed(data: Any) -> Any:
        is_sequence = isinstance(data, Sequence) and not isinstance(data, _FLAT)
        return [*map(listed, data)] if is_sequence else data

    kwargs = dict(kwargs)
    args = *args, *(kwargs.pop(name) for name in ("data", "obj") if name in kwargs)
    data = listed(args[-1]) if args else None
    if isinstance(data, list) and any(isinstance(v, torch.Tensor) for v in trees.leaves(data)):
        function = torch.Tensor.new_tensor if function.__name__ == "new" else function
        args = *args[:-1], data
    return function, args, kwargs


def without_numpys(args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """For `torch.tensor` and its like, which make a tensor of NumPy's scalar out of our sight."""
    numpy, (*head, data) = sys.modules.get("numpy"), args
    if numpy is None or not isinstance(data, numpy.number | numpy.bool_):
        return args, kwargs
    dtype = kwargs.get("dtype") or (None if head else getattr(torch, data.dtype.name))
    return (*head, data.item()), {**kwargs, "dtype": dtype}


def from_numbers(function: Any, args: Any, kwargs: dict[str, Any]) -> torch.Tensor:
    """`torch.tensor` and its like, of a number or of nested lists of numbers and tensors."""
    kwargs, is_method = dict(kwargs), function.__name__ == "new_tensor"
    *head, data = args if len(args) > is_method else (*args, kwargs.pop("data"))

    def sample(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return sys.modules["numpy"].float64(1) if is_numpys(leaf) else _sample(leaf)
        with current().tracer.no_dispatch_modes():
            return torch.zeros(leaf.shape, dtype=leaf.dtype, device="cpu")

    samples = trees.mapped(data, (DeviceNumber, torch.Tensor), sample)
    with current().tracer.no_dispatch_modes(), no_torch_function():
        options = {"dtype": kwargs.get("dtype") or (head[0].dtype if head else None)}
        like = (torch.tensor if is_method else function)(samples, device="cpu", **options)
    device = kwargs.get("device") or (head[0].device if head else torch.get_default_device())
    elements = [
        leaf.detach().reshape(()).to(current().tracer.device, like.dtype)
        if isinstance(leaf, torch.Tensor)
        else tensor_of(leaf, like.dtype)
        for leaf in trees.leaves(data)
    ]
    made = torch.stack(elements).view(like.shape).to(device)
    return made.requires_grad_() if kwargs.get("requires_grad") else made
