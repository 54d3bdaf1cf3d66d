"""What Python's objects hold, read without running any of the user's code.

These are the steps of every walk of the heap. How far a walk goes is up to its caller.
"""

import collections
import functools
import gc
import inspect
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import compress
from typing import Any, TypeVar

T = TypeVar("T")

_DICTS = (dict, collections.OrderedDict)
FUNCTION_HOLDERS = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
"""Types that hold a few values for good, with the attributes that show them."""
VIEWS = {
    types.MappingProxyType,
    types.MethodWrapperType,
    *(type(getattr(kind(), view)()) for kind in _DICTS for view in ("keys", "values", "items")),
}
"""They show another object, which they give no attribute for."""

GENERATIONS = 3
# Python 3.12 freezes a few hundred objects of its own.
_FROZEN_BY_PYTHON = 1000
# The references of a frame, of a variable, and of the call that counts them.
_FRAME_AND_CALLER = 3


def parts_of(value: Any) -> list[Any] | None:
    """What a tuple, function, method, partial, property or view holds for good. Else `None`."""
    kind = type(value)
    if issubclass(kind, tuple):
        return list(tuple.__iter__(value))
    if issubclass(kind, frozenset):
        return list(frozenset.__iter__(value))
    if kind is types.FunctionType:
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return [*(value.__closure__ or ()), *defaults]
    if kind in VIEWS:
        return gc.get_referents(value)
    if kind in FUNCTION_HOLDERS:
        return [getattr(value, name) for name in FUNCTION_HOLDERS[kind]]
    return None


def by_type(function: Callable[[type], T]) -> Callable[[type], T]:
    """Remembers the function's result for each of the latest types."""
    return functools.lru_cache(maxsize=1024)(function)


@by_type
def slots_of(kind: type) -> dict[str, Any]:
    """The descriptors of a class's `__slots__`, by name."""
    bases = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    members = (item for base in bases for item in vars(base).items())
    return {name: slot for name, slot in members if isinstance(slot, types.MemberDescriptorType)}


def attributes_of(value: Any) -> dict[str, Any]:
    """What an instance has in its `__dict__` and its slots."""
    found: dict[str, Any] = {}
    with suppress(AttributeError, TypeError):
        found.update(dict.items(object.__getattribute__(value, "__dict__")))
    kind: Any = type(value)
    for name, slot in slots_of(kind).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


def variables_of(frame: types.FrameType) -> dict[str, Any]:
    """The local variables of a frame."""
    variables = frame.f_locals
    found = dict(variables)
    # Before Python 3.13 a function's frame keeps this copy, which would keep its values alive.
    is_copy = type(variables) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(variables) <= _FRAME_AND_CALLER:
        variables.clear()
    return found


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> tuple[str, ...]:
    """The names of the globals and attributes in some code, and in the functions inside it."""
    inner = (names_in(constant) for constant in code.co_consts if type(constant) is types.CodeType)
    return tuple(dict.fromkeys([*code.co_names, *(name for names in inner for name in names)]))


def instances(kinds: Iterable[type], generation: int) -> list[Any]:
    """Those of these classes and their subclasses in one generation of the garbage collector.

    The oldest holds nearly all objects, so it takes tens of milliseconds.
    """
    objects = gc.get_objects(generation)
    if generation == GENERATIONS - 1 and gc.get_freeze_count() > _FROZEN_BY_PYTHON:
        objects = _with_frozen(objects)
    wanted = {id(each) for kind in kinds for each in _family(kind)}
    return list(compress(objects, map(wanted.__contains__, map(id, map(type, objects)))))


def promotions() -> int:
    """A count that stays the same for as long as no object enters the oldest generation."""
    return sum(generation["collections"] for generation in gc.get_stats()[1:])


def _family(kind: type) -> Iterator[type]:
    yield kind
    children: list[type] = type.__subclasses__(kind)
    for child in children:
        yield from _family(child)


def _with_frozen(objects: list[Any]) -> list[Any]:
    """The collector lists nothing that `gc.freeze` has put aside, so references are followed."""
    fresh = [*objects, sys.modules]
    # This function's own frame would make a cycle, which would keep all that it finds.
    for frame in (sys._current_frames() | {threading.get_ident(): sys._getframe(1)}).values():
        for each, _ in traceback.walk_stack(frame):
            fresh += variables_of(each).values()
    found: dict[int, Any] = {}
    while new := {id(it): it for it in filter(gc.is_tracked, fresh) if id(it) not in found}:
        found.update(new)
        fresh = gc.get_referents(*new.values())
    return list(found.values())
