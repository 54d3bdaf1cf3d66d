"""What the trace gives Python in place of a value that only the device knows."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

from ..refusal import Line, refuse
from .trace import WHY_UNKNOWN, current

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
BITWISE = ("and", "or", "xor", "lshift", "rshift")
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")


class Symbolic:
    """It is of none of Python's types, so code that the trace cannot follow fails on it."""

    __slots__ = ()
    __array_ufunc__: ClassVar[Any] = None

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return current().apply(function, args, kwargs or {})

    def refuse(self, *_: Any, what: str = "this operation") -> NoReturn:
        cause, remedy = WHY_UNKNOWN[type(self).__name__]
        refuse(f"{what} {cause}", remedy)

    def __bool__(self) -> NoReturn:
        self.refuse(what="a test in a comprehension, a generator or a library")

    def __index__(self) -> NoReturn:
        self.refuse(what="a size, a slice or a list's index")

    def __hash__(self) -> NoReturn:
        self.refuse(what="a dict or a set")

    def __repr__(self) -> NoReturn:
        self.refuse(what="text that a library makes")

    def __eq__(self, other: object) -> Any:
        self.refuse()


def with_operators(kind: Any) -> Any:
    """Gives a class Python's operators, which `Trace.apply` carries out."""

    def method(name: str, is_reflected: bool = False) -> Callable[..., Any]:
        function = getattr(operator, f"__{name}__")
        return lambda *args: current().apply(function, args[::-1] if is_reflected else args, {})

    for name in (*COMPARISONS, "neg", "pos", "abs", "invert"):
        setattr(kind, f"__{name}__", method(name))
    for name in (*BITWISE, *ARITHMETIC, "matmul"):
        setattr(kind, f"__{name}__", method(name))
        setattr(kind, f"__i{name}__", method(f"i{name}"))
        setattr(kind, f"__r{name}__", method(name, is_reflected=True))
    return kind


class Clock(Symbolic):
    """The time, or a number made from it. Many loops read it only for a message that is off."""

    __slots__ = ()

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        CLOCK.refuse()

    def _with(self, other: Any = 0) -> "Clock":
        return self if other is self or type(other) in (int, float) else self.refuse()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __round__ = _with
    __lt__ = __le__ = __gt__ = __ge__ = __float__ = __int__ = Symbolic.refuse


CLOCK = Clock()


class Lost(Symbolic):
    """What a variable holds if its values on several paths could not be merged."""

    __slots__ = ("branch", "cause", "line", "remedy")

    def __init__(self, cause: str, remedy: str, line: Line | None, branch: Line) -> None:
        self.cause, self.remedy, self.line, self.branch = cause, remedy, line, branch

    def refuse(self, *_: Any, what: str = "") -> NoReturn:
        refuse(self.cause, self.remedy, self.line, branch=self.branch)
