"""Whose a class or a function is, and what a trace can therefore do with it."""

import builtins
import datetime
import linecache
import types
from typing import Any

from ... import _heap
from ..._user_code import is_library, is_library_class

STANDS_FOR = "_gl_stands_for"
"""Marks a function that replaces another during a trace, and holds that unless it is a method."""
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_CAPSULE = type(vars(datetime)["datetime_CAPI"])
_BUILT_IN = {*map(id, (*vars(builtins).values(), *vars(types).values(), *_heap.VIEWS, _CAPSULE))}


def is_open(kind: type) -> bool:
    """Whether a program can change a class, as it can any that is written in Python."""
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def has_finalizer(kind: type) -> bool:
    """Whether the user's code runs when an object of this type goes away."""
    return is_users_function(getattr(kind, "__del__", None))


def is_foreign(kind: type) -> bool:
    """Whether a class is a library's, or is written in C."""
    return not is_open(kind) or is_library_class(kind)


def is_extensions(kind: type) -> bool:
    """Whether a class is from outside Python and the frameworks. Many claim to be built in."""
    is_posing = kind.__module__ == "builtins" and id(kind) not in _BUILT_IN
    return is_posing or not is_library_class(kind)


def is_users_function(value: Any) -> bool:
    """Whether the user wrote it. Libraries make functions from text too, as dataclasses do."""
    if type(value) is not types.FunctionType:
        return False
    file = value.__code__.co_filename
    return not is_library(file) and (not file.startswith("<") or bool(linecache.getlines(file)))


@_heap.by_type
def is_observable(kind: type) -> bool:
    """Whether each read of such an object's attributes can be seen by patching its class."""
    if is_foreign(kind) and not str(kind.__module__).startswith(("torch.", "argparse")):
        return False
    methods = ((name, held) for base in kind.__mro__ for name, held in vars(base).items())
    has_own_reader = any(
        "__getattribute__" in (name, *held.__code__.co_names)
        for name, held in methods
        if is_users_function(held)
    )
    return is_open(kind) and type(kind).__setattr__ is type.__setattr__ and not has_own_reader
