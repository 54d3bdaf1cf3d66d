"""The progress bars of tqdm, which are messages: they are made and moved after the launch."""

import functools
import sys
import types
from collections.abc import Callable, Sized
from typing import Any

from ..refusal import refuse
from ..state.walk import Holder
from ..tracing import messages, text
from ..tracing.branches import Outcome
from ..tracing.loops import Counting
from ..tracing.symbolic import Symbolic
from ..tracing.text import Later
from ..tracing.trace import current

METHODS = (
    "update",
    "refresh",
    "reset",
    "close",
    "set_postfix",
    "set_postfix_str",
    "set_description",
    "set_description_str",
)


class DeviceBar(Symbolic, Holder):
    """A bar that the call makes."""

    __slots__ = ("disable", "iterable", "kind", "slot")

    def __init__(self, kind: Any, iterable: Any = None, desc: Any = None, **options: Any) -> None:
        self.kind, self.iterable, self.disable = kind, iterable, options.get("disable") is True
        self.slot: list[Any] = []
        """Each launch has a list in its place, which holds the real bar."""
        file = options.get("file")
        if file not in (None, sys.stdout, sys.stderr) and not current().heap.is_old(file):
            refuse("a bar writes to a file that was opened in the call", "Open it before the call.")
        if options.get("total") is None and isinstance(iterable, Sized):
            options["total"] = len(iterable)
        _post(self, functools.partial(_make, kind), (desc,), options)

    def over(self, iterable: Any) -> "DeviceBar":
        """The same bar, around what is made of each of its items."""
        other = object.__new__(DeviceBar)
        other.kind, other.disable, other.slot = self.kind, self.disable, self.slot
        other.iterable = iterable
        return other

    def held(self) -> list[Any]:
        return [self.iterable]

    def __getattr__(self, name: str) -> Any:
        if name == "write":
            return self.kind.write
        return _method(self, name) if name in METHODS else object.__getattribute__(self, name)

    def __enter__(self) -> "DeviceBar":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __iter__(self) -> Any:
        """For what is not a `for` statement, such as `zip`. That is unrolled."""
        for item in self.iterable.plain() if isinstance(self.iterable, Counting) else self.iterable:
            yield item
            self.update()
        self.close()

    def __len__(self) -> int:
        return len(self.iterable)


def is_bar(kind: Any) -> bool:
    """Whether it is one of tqdm's own classes."""
    base = getattr(sys.modules.get("tqdm.std"), "tqdm", None)
    is_derived = isinstance(base, type) and isinstance(kind, type) and issubclass(kind, base)
    return is_derived and kind.__module__.startswith("tqdm")


def stand_in_for(function: Any) -> Any:
    """What stands for a bar's class or method, if this is one."""
    if is_bar(function):
        return functools.partial(DeviceBar, function)
    if type(function) is not types.MethodType:
        return None
    owner, name = function.__self__, function.__name__
    if isinstance(owner, DeviceBar):
        return function
    if is_bar(owner) and name == "write":
        return lambda *args, **kwargs: messages.post(current(), text.call(function, args, kwargs))
    return _method(owner, name) if is_bar(type(owner)) and name in METHODS else None


def check_read(owner: Any, name: str) -> None:
    if id(owner) in current().bars and name not in (*METHODS, "disable", "write"):
        refuse(f"`{name}` is read of a bar that moves after the launch", "Count in a variable.")


def iterate(bar: Any, body: Any, otherwise: Any, loop: Callable[..., Outcome]) -> Outcome:
    """`for item in bar`, which counts each pass when the next begins."""
    begun: list[None] = []

    def step(last: Any) -> Callable[..., Outcome]:
        def run(*item: Any) -> Outcome:
            _post(bar, _advance, (), {}, begun)
            return last(*item) if last else None

        return run

    if bar.disable:
        return loop(bar.iterable, body, otherwise)
    _post(bar, lambda _, begun: begun.clear(), (), {}, begun)
    outcome = loop(bar.iterable, step(body), step(otherwise))
    if outcome is None:
        _method(bar, "close")()
    return outcome


def _method(bar: Any, name: str) -> Callable[..., None]:
    return lambda *args, **kwargs: _post(bar, _call, (name, *args), kwargs)


def _post(bar: Any, function: Any, args: Any, kwargs: dict[str, Any], *lists: list[Any]) -> None:
    """Each launch makes the lists anew."""
    if bar.disable:
        return
    if not isinstance(bar, DeviceBar):
        current().bars.add(id(bar))
    given = bar.slot if isinstance(bar, DeviceBar) else bar
    later = Later(
        functools.partial(_deliver, function),
        given,
        text.snapshot(args),
        text.snapshot(kwargs),
        *lists,
    )
    messages.post(current(), later)


def _deliver(function: Any, bar: Any, args: Any, kwargs: dict[str, Any], *lists: Any) -> None:
    function(bar, *lists, *args, **kwargs)


def _make(kind: type, slot: list[Any], desc: Any, /, **options: Any) -> None:
    slot.clear()
    slot.append(kind(None, desc, **options))


def _call(bar: Any, name: str, /, *args: Any, **kwargs: Any) -> None:
    getattr(bar[0] if type(bar) is list else bar, name)(*args, **kwargs)


def _advance(bar: Any, begun: list[None]) -> None:
    _call(bar, "update") if begun else begun.append(None)
