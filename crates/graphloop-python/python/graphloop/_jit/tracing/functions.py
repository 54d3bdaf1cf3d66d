"""The functions of `math` and NumPy, for numbers that only the device knows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from . import number
from .number import DeviceNumber
from .trace import Unforeseen, current

_TOTAL = {"atan", "asinh", "tanh", "erf", "erfc", "atan2", "copysign", "fabs", "nextafter"}
"""They fail for no argument."""
_MAY_OVERFLOW = {"exp", "exp2", "expm1", "sinh", "cosh", "hypot"}
_PARTIAL = {"sqrt", "log", "log1p", "log2", "log10", "lgamma", "fmod", "acosh", "atanh"}
_PARTIAL |= {"sin", "cos", "tan", "asin", "acos"}
_TESTS = {"isnan", "isinf", "isfinite"}
_NUMPY_NAMES = {"absolute": "fabs", "arctan": "atan", "arctan2": "atan2"}
_RANGES = {"sin": (-1, 1), "cos": (-1, 1), "tanh": (-1, 1), "erf": (-1, 1)}
_RANGES |= dict.fromkeys(("sqrt", "exp", "exp2", "fabs", "hypot"), (0, math.inf))  # type: ignore[arg-type]


def of_math(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls it with numbers of either sort."""
    name = function.__name__
    if name in _BY_ARITHMETIC:
        return _BY_ARITHMETIC[name](*args, **kwargs)
    if name == "log" and len(args) == 2:
        top, bottom = (of_math(function, v) if _is_unknown(v) else function(v) for v in args)
        return top / bottom
    if name not in _TOTAL | _MAY_OVERFLOW | _PARTIAL | _TESTS or len(args) > 2:
        return function(*args, **kwargs)
    tensors = [number.tensor_of(arg, torch.float64) for arg in args]
    result = getattr(torch, "abs" if name == "fabs" else name)(*tensors)
    low, high = number.bounds_of(args[0])
    if name not in _TOTAL | _TESTS and not _is_safe(name, low, high):
        _check(name, tensors, result)
    bounds = (math.sqrt(low), math.inf) if name == "sqrt" and low >= 0 else None
    was_read = any(arg.was_read for arg in args if _is_unknown(arg))
    return DeviceNumber(result, bounds or _RANGES.get(name, number.UNBOUNDED), was_read=was_read)


def of_numpy(function: Any, *args: Any, **kwargs: Any) -> Any:
    """A function of NumPy's, on single floats. Where it would warn, the call is left to Python."""
    name = _NUMPY_NAMES.get(name := getattr(function, "__name__", ""), name)
    kinds = set(map(number.kind_of, args))
    if name in _NUMPY_BY_HAND and kinds <= {int, float} and float in kinds:
        return _NUMPY_BY_HAND[name](*args, **kwargs)
    is_known = name in _TOTAL | _MAY_OVERFLOW | _PARTIAL | _TESTS | {
        "minimum",
        "maximum",
        "floor",
        "ceil",
    }
    keeps_ints = float not in kinds and name in (
        "fabs",
        "fmod",
        "minimum",
        "maximum",
        "floor",
        "ceil",
    )
    if not is_known or kwargs or not kinds <= {int, float} or keeps_ints:
        number.refuse_number(f"NumPy's `{name}`")
    tensors = [number.tensor_of(arg, torch.float64) for arg in args]
    result = getattr(torch, "abs" if name == "fabs" else name)(*tensors)
    if name in _MAY_OVERFLOW | _PARTIAL:
        error = Unforeseen(f"NumPy's `{name}` gives no finite number")
        current().fail_if(~result.isfinite(), error)
    return DeviceNumber(result, was_read=True, is_numpys=True)


def _is_unknown(value: Any) -> bool:
    return isinstance(value, DeviceNumber)


def _is_safe(name: str, low: float, high: float) -> bool:
    if name in ("sin", "cos", "tan"):
        return math.isfinite(low) and math.isfinite(high)
    if name in ("exp", "exp2", "expm1"):
        return high < 700
    return name.startswith(("sqrt", "log")) and (low > 0 or (low == 0 and name == "sqrt"))


def _check(name: str, given: list[torch.Tensor], result: torch.Tensor) -> None:
    """CPython's rule: a NaN from numbers, or an infinity from finite ones, is an error."""
    first, last, trace = given[0], given[-1], current()
    is_infinite = result.isinf() & first.isfinite() & last.isfinite()
    if name in _MAY_OVERFLOW:
        trace.fail_if(is_infinite, OverflowError("math range error"))
    else:
        is_invalid = result.isnan() & ~first.isnan() & ~last.isnan()
        trace.fail_if(is_invalid | is_infinite, ValueError("math domain error"))


def _float(value: Any) -> Any:
    return value.to(float) if _is_unknown(value) else float(value)


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> DeviceNumber:
    if _is_unknown(rel_tol) or _is_unknown(abs_tol):
        number.refuse_number("the tolerance of `math.isclose`")
    math.isclose(0, 0, rel_tol=rel_tol, abs_tol=abs_tol)
    one, other = (number.tensor_of(side, torch.float64) for side in (a, b))
    gap = (one - other).abs()
    is_near = (gap <= torch.maximum(one.abs(), other.abs()) * rel_tol) | (gap <= abs_tol)
    is_close = (one == other) | (is_near & one.isfinite() & other.isfinite())
    return DeviceNumber(is_close, was_read=True)


def _numpys(value: Any) -> DeviceNumber:
    return DeviceNumber(number.tensor_of(value, torch.float64), was_read=True, is_numpys=True)


def _power_for_numpy(base: Any, exponent: Any) -> Any:
    return number.arithmetic("pow", _numpys(base), exponent)


def _is_close_for_numpy(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> DeviceNumber:
    one, other, relative, least = (_numpys(each).tensor for each in (a, b, rtol, atol))
    is_near = ((one - other).abs() <= least + relative * other.abs()) & other.isfinite()
    return DeviceNumber(is_near | (one == other), was_read=True)


_NUMPY_BY_HAND: dict[str, Callable[..., Any]] = {
    "clip": lambda *given: _numpys(DeviceNumber(torch.clamp(*(_numpys(v).tensor for v in given)))),
    "power": _power_for_numpy,
    "square": functools.partial(_power_for_numpy, exponent=2),
    "isclose": _is_close_for_numpy,
    "allclose": _is_close_for_numpy,
}
_BY_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "pow": lambda base, exponent: _float(base) ** _float(exponent),
    "degrees": lambda angle: _float(angle) * (180 / math.pi),
    "radians": lambda angle: _float(angle) * (math.pi / 180),
    "isclose": _is_close,
}
