"""Objects of Python's own library and of extensions, whose state a trace cannot watch or put back.

A function may pass one on, and read its attributes. To do more with it takes Python.
"""

import contextlib
import decimal
import inspect
import logging
import struct
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ... import _heap
from ..._user_code import is_library_class, is_library_frame
from ..refusal import refusal, refuse
from . import classes, outside, places, scripted
from .heap import Abandon, Heap

_CONSTANT = {
    *("builtins", "types", "typing", "abc", "enum", "inspect", "dataclasses", "collections"),
    *("operator", "functools", "re", "string", "struct", "pathlib"),
    *("fractions", "statistics", "datetime", "uuid", "ipaddress"),
}
"""Modules whose objects no method changes."""
_CONSTANT_CLASSES = (decimal.Decimal, contextlib.nullcontext, contextlib.suppress)
_DEALT_WITH = {"io", "os", "logging", "thread", "weakref"}
"""Modules whose calls have stand-ins, or are refused by name."""
_VALUES_AND_CODE: Any = (tuple, frozenset, str, bytes, int, float, complex, type, Callable)
_OF_FRAMEWORKS = {"ScriptObject", "ScriptList", "ScriptDict", "Store", "void", "SeedSequence"}
"""Classes of PyTorch and NumPy that have such state."""
_CONFIGURING = ("set", "add", "remove")
_WITH_NAMES = type | types.ModuleType | types.FunctionType
"""Their attributes are watched in other ways."""


def _home(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


@_heap.by_type
def _is_unwatched(kind: type) -> bool:
    is_standard = _home(kind) in sys.stdlib_module_names
    return is_standard and not places.kinds_of(kind) and not issubclass(kind, _WITH_NAMES)


@_heap.by_type
def _has_hidden_state(kind: type) -> bool:
    if classes.is_extensions(kind):
        # It has room for more than a list of weak references, and is neither a value nor code.
        has_room = kind.__basicsize__ > object.__basicsize__ + struct.calcsize("P")
        is_python = kind.__dictoffset__ or places.kinds_of(kind)
        return has_room and not is_python and not issubclass(kind, _VALUES_AND_CODE)
    if _home(kind) in ("torch", "numpy"):
        is_watched = places.kinds_of(kind) or scripted.is_scripted(kind)
        return not is_watched and any(base.__name__ in _OF_FRAMEWORKS for base in kind.__mro__)
    is_known = _home(kind).lstrip("_") in _CONSTANT | _DEALT_WITH or kind in _CONSTANT_CLASSES
    return _is_unwatched(kind) and not is_known


@_heap.by_type
def _compiled_attributes(kind: type) -> frozenset[str]:
    """Those that an extension keeps for such an object."""
    if is_library_class(kind) or issubclass(kind, torch.Tensor | type):
        return frozenset()
    members = {name: held for base in reversed(kind.__mro__) for name, held in vars(base).items()}
    found = (name for name, held in members.items() if _is_compiled(held) and name[:2] != "__")
    return frozenset(found) - _heap.slots_of(kind).keys()


def _is_compiled(descriptor: Any) -> bool:
    if issubclass(kind := type(descriptor), property):
        return inspect.isbuiltin(descriptor.fget)
    if kind in (types.GetSetDescriptorType, types.MemberDescriptorType):
        return True
    has_compiled_setter = type(getattr(kind, "__set__", None)) is types.WrapperDescriptorType
    return has_compiled_setter and classes.is_extensions(kind)


def _refuse(value: Any) -> None:
    if outside.is_users_doing():
        refuse(*_why(value))


def _why(value: Any) -> tuple[str, str]:
    cause = f"this `{type(value).__name__}` has state that gl.jit cannot watch"
    return cause, "Use it before or after the call."


def check_reader(heap: Heap, found: Any, frame: types.FrameType) -> None:
    """Rewritten code reads attributes through ours. What other code does with one is not seen."""
    if _has_hidden_state(type(found)) and heap.is_old(found) and not is_library_frame(frame):
        raise Abandon(refusal(*_why(found)))


def check_use(heap: Heap, values: Iterable[Any]) -> None:
    """For what is handed to code that is not rewritten."""
    for value in values:
        if _has_hidden_state(type(value)) and heap.is_old(value):
            _refuse(value)


def check_call(heap: Heap, function: Any) -> None:
    """For what is called, which may be a method."""
    owner = getattr(function, "__self__", None) if inspect.isroutine(function) else function
    check_use(heap, [owner])
    if _is_logger(owner) and function.__name__.startswith(_CONFIGURING):
        _refuse(owner)


def check_write(heap: Heap, owner: Any, name: str) -> None:
    """Before an attribute is set or deleted."""
    is_hidden = _is_unwatched(type(owner)) or name in _compiled_attributes(type(owner))
    if _is_logger(owner) or (is_hidden and heap.is_old(owner)):
        _refuse(owner)


def _is_logger(value: Any) -> bool:
    """One is from before the call even if the trace has just asked for it by name."""
    return issubclass(type(value), logging.Filterer) and _is_unwatched(type(value))


def read(heap: Heap, owner: Any, name: str, found: Any) -> Any:
    """An attribute that has been found, which each call then reads again unless it is a method."""
    is_hidden = _has_hidden_state(type(owner)) or name in _compiled_attributes(type(owner))
    is_asked = _is_logger(owner) or (is_hidden and heap.is_old(owner))
    if not is_asked or inspect.isroutine(found) or not hasattr(owner, name):
        return found
    return heap.add_answer(lambda given: getattr(given[0], name), [owner])
