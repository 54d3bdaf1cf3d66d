"""Python numbers that only the device knows, with Python's arithmetic."""

from __future__ import annotations

import abc
import math
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ..._user_code import is_library
from ..refusal import refuse
from ..state import numbers
from .symbolic import ARITHMETIC, BITWISE, COMPARISONS, Symbolic
from .trace import WHY_UNKNOWN, Unforeseen, current

DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
TOO_WIDE = "an integer under a tensor's control needs more than 64 bits"
_LIMIT = 2.0**63
_EXACT = 2**53
"""Each integer up to this is a float too."""
MOST_SETTLING = 16
"""The most passes that run before a loop so that its counter is past some small number."""
Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)


def refuse_number(what: str) -> NoReturn:
    cause, remedy = WHY_UNKNOWN["DeviceNumber"]
    refuse(f"{what} {cause}", remedy)


class DeviceNumber(Symbolic):
    """A bool, an int or a float, held in a tensor of no dimensions that is never written."""

    __slots__ = ("bounds", "is_numpys", "kind", "linear", "reveals", "tensor", "was_read")

    def __init__(
        self,
        tensor: torch.Tensor,
        bounds: Bounds = UNBOUNDED,
        *,
        was_read: bool = False,
        is_numpys: bool = False,
    ) -> None:
        self.tensor = tensor
        self.kind: type = next(kind for kind, dtype in DTYPES.items() if dtype is tensor.dtype)
        self.bounds = (0, 1) if self.kind is bool else bounds
        """What is known of its range, which saves checks on the device."""
        self.was_read = was_read
        """Whether it comes from `.item()`, so that the caller expects a Python number."""
        self.is_numpys = is_numpys and self.kind is float
        """Whether it is a `numpy.float64`, which warns where a float raises."""
        self.linear: tuple[torch.Tensor, int, int] = tensor, 1, 0
        """An int is this tensor, times a factor, plus an offset."""
        self.reveals: tuple[Any, list[bool]] | None = None
        """For a test such as `x is None`: the choice `x`, and the options for which it holds."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` goes by, in code of the user's that is not rewritten."""
        frame: Any = sys._getframe(1)
        frame = frame.f_back if frame.f_globals is vars(abc) else frame
        return DeviceNumber if is_library(frame.f_code.co_filename) else self.kind

    def to(self, kind: type) -> DeviceNumber:
        if kind is self.kind and not self.is_numpys:
            return self
        bounds = self.bounds
        if (self.kind, kind) == (float, int):
            trace, bounds = current(), (bounds[0] - 1, bounds[1] + 1)
            trace.fail_if(self.tensor.isnan(), ValueError("cannot convert float NaN to integer"))
            infinite = OverflowError("cannot convert float infinity to integer")
            if max(map(abs, bounds)) >= _LIMIT:
                trace.fail_if(self.tensor.isinf(), infinite)
                trace.fail_if(self.tensor.abs() >= _LIMIT, OverflowError(f"{TOO_WIDE} here"))
        return DeviceNumber(self.tensor.to(DTYPES[kind]), bounds, was_read=self.was_read)

    def _unary(self, function: Callable[[Any], Any], bounds: Bounds) -> DeviceNumber:
        tensor = self.to(float if self.kind is float else int).tensor
        return DeviceNumber(
            function(tensor), bounds, was_read=self.was_read, is_numpys=self.is_numpys
        )

    def __neg__(self) -> DeviceNumber:
        return self._unary(operator.neg, (-self.bounds[1], -self.bounds[0]))

    def __pos__(self) -> DeviceNumber:
        return self._unary(lambda tensor: tensor, self.bounds)

    def __abs__(self) -> DeviceNumber:
        return self._unary(abs, (0, max(map(abs, self.bounds))))

    def __invert__(self) -> DeviceNumber:
        return self._unary(operator.invert, UNBOUNDED)

    def _whole(self, rounding: Callable[[Any], Any]) -> DeviceNumber:
        return (self._unary(rounding, self.bounds) if self.kind is float else self).to(int)

    def __floor__(self) -> DeviceNumber:
        return self._whole(torch.floor)

    def __ceil__(self) -> DeviceNumber:
        return self._whole(torch.ceil)

    def __trunc__(self) -> DeviceNumber:
        return self._whole(torch.trunc)

    def __round__(self, digits: int | None = None) -> DeviceNumber:
        return self._whole(torch.round) if digits is None else refuse_number("rounding to digits")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return arithmetic("floordiv", self, other), arithmetic("mod", self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return arithmetic("floordiv", other, self), arithmetic("mod", other, self)

    def __deepcopy__(self, _: Any) -> DeviceNumber:
        return self

    def __float__(self) -> NoReturn:
        refuse_number("this function")

    __int__ = __float__


def kind_of(value: Any) -> type | None:
    """`bool`, `int` or `float` for a number that has their arithmetic, and otherwise `None`."""
    if isinstance(value, DeviceNumber):
        return value.kind
    if isinstance(value, int | float):
        return bool if isinstance(value, bool) else int if isinstance(value, int) else float
    return int if type(value) is getattr(sys.modules.get("numpy"), "int64", int) else None


def is_numpys(value: Any) -> bool:
    return value.is_numpys if isinstance(value, DeviceNumber) else numbers.is_numpys(value)


def as_numpys(value: Any) -> Any:
    """A float of either sort, as a `numpy.float64`."""
    if isinstance(value, DeviceNumber):
        return DeviceNumber(value.tensor, value.bounds, was_read=True, is_numpys=True)
    return sys.modules["numpy"].float64(value)


def given(tensor: torch.Tensor, kind: type) -> DeviceNumber:
    """A number from before the call."""
    return DeviceNumber(tensor, was_read=True, is_numpys=kind not in DTYPES)


def widest(*kinds: type | None) -> type:
    return next(kind for kind in (float, int, bool) if kind in kinds)


def bounds_of(value: Any) -> Bounds:
    return value.bounds if isinstance(value, DeviceNumber) else (value, value)


def within(value: Any, low: float, high: float) -> Any:
    """The number, which is known to lie in this range here."""
    if not isinstance(value, DeviceNumber):
        return value
    bounds = max(low, value.bounds[0]), min(high, value.bounds[1])
    known = DeviceNumber(value.tensor, bounds, was_read=value.was_read, is_numpys=value.is_numpys)
    known.linear = value.linear
    return known


def tensor_of(value: Any, dtype: torch.dtype) -> torch.Tensor:
    """A number of either sort as a tensor, which must not be written."""
    if isinstance(value, DeviceNumber):
        return value.tensor.to(dtype)
    if dtype is torch.int64 and not -_LIMIT <= value < _LIMIT:
        refuse(TOO_WIDE, "Use a float.")
    if dtype.is_floating_point and abs(value := float(value)) > torch.finfo(dtype).max:
        return torch.full((), value, dtype=torch.float64, device=current().tracer.device).to(dtype)
    return torch.full((), value, dtype=dtype, device=current().tracer.device)


def read(tensor: torch.Tensor, *, was_read: bool = False) -> DeviceNumber:
    """What `tensor.item()` would give."""
    if tensor.numel() != 1:
        raise RuntimeError(f"a Tensor with {tensor.numel()} elements cannot be converted to Scalar")
    if tensor.is_complex():
        refuse("a complex number is read from the device", "Keep it a tensor.")
    kind = float if tensor.is_floating_point() else bool if tensor.dtype is torch.bool else int
    tensor = tensor.detach().reshape(()).to(current().tracer.device)
    is_right = tensor.dtype is DTYPES[kind]
    held = current().tracer.copy(tensor) if is_right else tensor.to(DTYPES[kind])
    return DeviceNumber(held, was_read=was_read)


def truth(value: Any) -> bool | DeviceNumber:
    """What `bool(value)` would give for a number or a tensor."""
    if isinstance(value, DeviceNumber):
        return value.to(bool)
    if not isinstance(value, torch.Tensor) or current().tracer.is_on_host(value):
        return bool(value)
    if value.numel() != 1:
        count = "more than one value" if value.numel() else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {count} is ambiguous")
    return read(value) if value.dtype is torch.bool else read(value != 0)


def negate(test: Any) -> Any:
    if not isinstance(test, DeviceNumber):
        return not test
    opposite = DeviceNumber(~test.tensor, was_read=test.was_read)
    if test.reveals:
        opposite.reveals = test.reveals[0], [not holds for holds in test.reveals[1]]
    return opposite


def difference(one: Any, other: Any) -> int | None:
    """`one - other` for two ints, if that is the same in every call."""
    (a, factor, offset), (b, other_factor, other_offset) = map(_linear, (one, other))
    return offset - other_offset if a is b and factor == other_factor else None


def _linear(value: Any) -> tuple[Any, int, int]:
    return value.linear if isinstance(value, DeviceNumber) else (None, 0, int(value))


def arithmetic(name: str, left: Any, right: Any) -> Any:
    """One of Python's binary operators, on two numbers of which the device holds one or both."""
    if not is_numpys(left) and not is_numpys(right):
        return _arithmetic(name, left, right)
    handlers = current().handlers
    handlers.append(lambda error: isinstance(error, ArithmeticError))
    try:
        result = _arithmetic(name, left, right)
    finally:
        handlers.pop()
    if isinstance(result, DeviceNumber):
        result.is_numpys = result.kind is float
    return result


def _arithmetic(name: str, left: Any, right: Any) -> Any:
    kinds, function = (kind_of(left), kind_of(right)), getattr(operator, f"__{name}__")
    if None in kinds:
        return NotImplemented
    kind = widest(*kinds)
    if name in BITWISE and kind is float:
        return NotImplemented
    if kind is bool and name not in ("and", "or", "xor"):
        kind = int
    was_read = any(getattr(side, "was_read", False) for side in (left, right))
    if name in COMPARISONS:
        result = _compare(function, kind, left, right)
        return result if isinstance(result, bool) else DeviceNumber(result, was_read=was_read)
    if name == "truediv" or (name == "pow" and kind is int and _is_inverse(right)):
        kind = float
    _check(name, kind, left, right)
    # PyTorch takes shortcuts with a Python float, such as multiplying by its inverse.
    is_plain = not isinstance(right, DeviceNumber) and kind is int and abs(right) < _LIMIT
    first = tensor_of(left, DTYPES[kind])
    other = int(right) if is_plain else tensor_of(right, DTYPES[kind])
    if name == "pow" and kind is float:
        result = _power(left, right, first, other)
    elif name == "mod" and kind is float:
        # PyTorch gives a remainder of zero the sign of the dividend.
        result = torch.copysign(first % other, other)
    elif name == "rshift" and bounds_of(right)[1] > 63:
        result = first >> tensor_of(right, torch.int64).clamp(max=63)
    else:
        result = function(first, other)
    low, high = _range(name, bounds_of(left), bounds_of(right))
    made = DeviceNumber(result, (low, high - (name == "mod" and kind is int)), was_read=was_read)
    if kinds == (int, int) and name in ("add", "sub", "mul"):
        made.linear = _combined(name, _linear(left), _linear(right)) or made.linear
        if made.linear[1] == 0:
            return made.linear[2]
    return made


def _combined(name: str, left: Any, right: Any) -> Any:
    base = right[0] if left[0] is None else left[0]
    if name == "mul":
        known, unknown = (left, right) if left[0] is None else (right, left)
        return (base, unknown[1] * known[2], unknown[2] * known[2]) if known[0] is None else None
    function = getattr(operator, name)
    is_related = right[0] is None or right[0] is base
    return (base, function(left[1], right[1]), function(left[2], right[2])) if is_related else None


def _is_wide(value: Any) -> bool:
    """Whether it is an int that a float may not hold."""
    return kind_of(value) is int and max(map(abs, bounds_of(value))) > _EXACT


def _compare(function: Any, kind: type, left: Any, right: Any) -> Any:
    if kind is int and (gap := difference(left, right)) is not None:
        return function(gap, 0)
    (low, high), (least, most) = bounds_of(left), bounds_of(right)
    if kind is int and (high < least or low > most) and max(abs(least), abs(most)) < _EXACT:
        return function(0, 1) if high < least else function(1, 0)
    if kind is int:
        _note_settling(*((left, right) if isinstance(left, DeviceNumber) else (right, left)))
    for known, is_first in ((left, True), (right, False)):
        if kind is int and not isinstance(known, DeviceNumber) and abs(known) >= _LIMIT:
            return function(known, 0) if is_first else function(0, known)
    result = function(tensor_of(left, DTYPES[kind]), tensor_of(right, DTYPES[kind]))
    other = right if kind_of(left) is int else left
    is_near = max(map(abs, bounds_of(other))) >= _EXACT and bounds_of(other)[0] != math.inf
    if kind is not float or not (_is_wide(left) or _is_wide(right)) or not is_near:
        return result
    # Python compares an int with a float exactly. If they round alike, the float is whole.
    floats = [tensor_of(side, torch.float64) for side in (left, right)]
    wholes = [
        tensor_of(side, torch.int64) if kind_of(side) is int else held.to(torch.int64)
        for side, held in zip((left, right), floats, strict=True)
    ]
    beyond = function(0, 1) if kind_of(left) is int else function(1, 0)
    tied = torch.where(floats[0] >= _LIMIT, beyond, function(*wholes))
    return torch.where(floats[0] == floats[1], tied, result)


def _note_settling(counter: DeviceNumber, known: Any) -> None:
    (low, high), trace = counter.bounds, current()
    if type(known) is int and not counter.was_read and known - low < MOST_SETTLING < high - known:
        trace.settles_after = max(trace.settles_after, int(known - low) + 1)


def _power(left: Any, right: Any, base: torch.Tensor, exponent: Any) -> torch.Tensor:
    """A float to a power, which fails where Python's does."""
    trace, (low, high), (least, most) = current(), bounds_of(left), bounds_of(right)
    is_known = not isinstance(right, DeviceNumber)
    result = base * base if is_known and right == 2 else base**exponent
    if least < 0 and low <= 0 <= high:
        is_pole = (base == 0) & (exponent < 0) & exponent.isfinite()
        trace.fail_if(is_pole, _error_of(operator.pow, 0.0, -1.0))
    if low < 0 and kind_of(right) is float and not (is_known and float(right).is_integer()):
        is_complex = (base < 0) & base.isfinite() & (exponent != exponent.floor())
        error = Unforeseen("a negative number to a fractional power is complex")
        trace.fail_if(is_complex & ~exponent.isnan(), error)
    is_tame = (least >= 0 and (most <= 1 or max(-low, high) <= 1)) or (low >= 1 and most <= 1)
    if not is_tame:
        overflows = result.isinf() & base.isfinite() & exponent.isfinite()
        trace.fail_if(overflows, _error_of(operator.pow, 1e300, 2.0))
    return result


def _error_of(function: Callable[..., Any], *args: Any) -> Exception:
    """What this version of Python raises for a call."""
    try:
        function(*args)
    except (ArithmeticError, ValueError) as error:
        return error
    raise AssertionError(function)


def _range(name: str, left: Bounds, right: Bounds) -> Bounds:
    if name == "mod" and right[0] > 0:
        return 0, right[1]
    if name in ("add", "sub", "mul") or (name == "truediv" and right[0] > 0):
        corners = [getattr(operator, name)(float(a), float(b)) for a in left for b in right]
        return UNBOUNDED if any(map(math.isnan, corners)) else (min(corners), max(corners))
    if name == "floordiv" and left[0] >= 0 and right[0] >= 1:
        return 0, left[1] / right[0] if right[0] < math.inf else left[1]
    if name != "pow" or left[0] < 0:
        return UNBOUNDED
    if left[1] <= 1 and right[0] >= 0:
        return 0, 1
    return (1, math.inf) if left[0] >= 1 and right[0] >= 0 else (0, math.inf)


def _is_inverse(exponent: Any) -> bool:
    """Whether a power of two integers is a float."""
    low, high = bounds_of(exponent)
    if low < 0 <= high:
        error = Unforeseen("an int to a negative power is a float")
        current().fail_if(exponent.tensor < 0, error)
    return high < 0


def _check(name: str, kind: type, left: Any, right: Any) -> None:
    """Has the call raise where Python would, or where 64 bits are too few."""
    sides, function = (bounds_of(left), bounds_of(right)), getattr(operator, f"__{name}__")
    samples = [kind_of(side) or int for side in (left, right)]
    if name in ("truediv", "floordiv", "mod") and sides[1][0] <= 0 <= sides[1][1]:
        _require(right != 0, _error_of(function, samples[0](1), samples[1](0)))
    if name in ("lshift", "rshift") and sides[1][0] < 0:
        _require(right >= 0, _error_of(function, 1, -1))
    if name == "truediv" and float not in samples:
        # Python rounds the quotient of two ints once.
        for side in filter(_is_wide, (left, right)):
            _require(abs(side) <= _EXACT, OverflowError("ints of over 53 bits are divided"))
    if kind is not int or name not in ("add", "sub", "mul", "pow", "lshift"):
        return
    sizes = [max(map(abs, side)) for side in sides]
    # No loop runs for long enough to overflow by small steps.
    is_step = name in ("add", "sub") and min(sizes) < 2**20
    is_sign = name in ("mul", "pow") and (sizes[0] <= 1 or (name == "mul" and sizes[1] <= 1))
    if is_step or is_sign or max(map(abs, _range(name, *sides))) < _LIMIT:
        return
    a, b = tensor_of(left, torch.float64), tensor_of(right, torch.float64)
    size = (a * b.exp2() if name == "lshift" else function(a, b)).abs()
    current().fail_if(size >= _LIMIT, OverflowError(TOO_WIDE))


def _require(holds: Any, error: Exception) -> None:
    if isinstance(holds, DeviceNumber):
        current().fail_if(~holds.tensor, error)
    elif not holds:
        current().raised = error
        raise error


def _operator(name: str, is_reflected: bool) -> Callable[[DeviceNumber, Any], Any]:
    function = getattr(operator, f"__{name}__")

    def method(self: DeviceNumber, other: Any) -> Any:
        left, right = (other, self) if is_reflected else (self, other)
        if isinstance(other, torch.Tensor):
            return current().apply(function, (left, right), {})
        if kind_of(other) is None and type(other).__module__ in ("numpy", "fractions", "decimal"):
            refuse_number(f"arithmetic with a {type(other).__name__}")
        return arithmetic(name, left, right)

    return method


for _name in COMPARISONS + BITWISE + ARITHMETIC:
    setattr(DeviceNumber, f"__{_name}__", _operator(_name, False))
    if _name not in COMPARISONS:
        setattr(DeviceNumber, f"__r{_name}__", _operator(_name, True))
