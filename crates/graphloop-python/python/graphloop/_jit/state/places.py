"""The places where Python keeps state: variables, containers and attributes.

Each is read as a dict and written from one, so that all can be saved, compared and merged alike.
"""

import array
import collections
import contextlib
import contextvars
import ctypes
import gc
import io
import itertools
import operator
import os
import sys
import threading
import types
import weakref
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch

from ... import _heap
from ..refusal import refuse
from . import atoms, classes, scripted
from .atoms import Contents, History
from .settings import is_wrapped

_OPEN = ("SimpleNamespace", "Namespace", "Synchronized", "SynchronizedArray")
_BUFFERS = (array.array, memoryview, ctypes.Array, ctypes.Structure, *ctypes.c_int.__bases__)
_CLOSED = (
    *("torch.distributed.", "torch.cuda.", "torch._", "graphloop._"),
    *("numpy.random", "logging", "unittest.mock"),
)


class Kind:
    """A way to hold state."""

    noun: ClassVar[str]

    def read(self, owner: Any) -> Contents:
        raise NotImplementedError

    def write(self, owner: Any, contents: Contents) -> None:
        raise NotImplementedError

    def put(self, owner: Any, key: Any, value: Any) -> None:
        """Writes one entry. Only containers and objects can."""
        raise NotImplementedError

    def remove(self, owner: Any, key: Any) -> None:
        """Takes out one entry, if it is there. Only dicts, sets and objects can."""
        raise NotImplementedError


class _Cell(Kind):
    noun = "variable"

    def read(self, owner: types.CellType) -> Contents:
        try:
            return {None: owner.cell_contents}
        except ValueError:
            return {}

    def write(self, owner: types.CellType, contents: Contents) -> None:
        owner.cell_contents = contents.get(None)
        if not contents:
            del owner.cell_contents


class _Sequence(Kind):
    noun = "list"

    def read(self, owner: Any) -> Contents:
        return dict(enumerate(owner))

    def write(self, owner: Any, contents: Contents) -> None:
        owner.clear()
        owner.extend(contents.values())

    def put(self, owner: Any, key: Any, value: Any) -> None:
        owner[key] = value


class _Set(Kind):
    noun = "set"

    def read(self, owner: set[Any]) -> Contents:
        return dict.fromkeys(owner)

    def write(self, owner: set[Any], contents: Contents) -> None:
        owner.clear()
        owner.update(contents)

    def put(self, owner: set[Any], key: Any, value: Any) -> None:
        set.add(owner, key)

    def remove(self, owner: set[Any], key: Any) -> None:
        set.discard(owner, key)


class _Items(Kind):
    noun = "dict"

    def _base(self, owner: Any) -> Any:
        return collections.OrderedDict if isinstance(owner, collections.OrderedDict) else dict

    def read(self, owner: Any) -> Contents:
        return dict(self._base(owner).items(owner)) if owner else {}

    def write(self, owner: Any, contents: Contents) -> None:
        """Entries that are in their place stay, since other code may be reading them."""
        base = self._base(owner)
        for key in [key for key in base.keys(owner) if key not in contents]:
            base.__delitem__(owner, key)
        if any(held is not key for held, key in zip(base.keys(owner), contents, strict=False)):
            base.clear(owner)
        for key, value in contents.items():
            base.__setitem__(owner, key, value)

    def put(self, owner: Any, key: Any, value: Any) -> None:
        self._base(owner).__setitem__(owner, key, value)

    def remove(self, owner: Any, key: Any) -> None:
        with contextlib.suppress(KeyError):
            self._base(owner).__delitem__(owner, key)


class _Attributes(Kind):
    noun = "object"

    def read(self, owner: Any) -> Contents:
        return dict(_variables(owner))

    def write(self, owner: Any, contents: Contents) -> None:
        variables = _variables(owner)
        for name in variables.keys() - contents.keys():
            del variables[name]
        variables.update(contents)

    def put(self, owner: Any, key: Any, value: Any) -> None:
        _variables(owner)[key] = value

    def remove(self, owner: Any, key: Any) -> None:
        _variables(owner).pop(key, None)


def _variables(owner: Any) -> dict[str, Any]:
    """`vars(owner)`, without running any code of its class."""
    return object.__getattribute__(owner, "__dict__")


class _Fleeting(Kind):
    """Attributes whose dict is not always the same one, as a thread's own are."""

    noun = "object"

    def read(self, owner: Any) -> Contents:
        try:
            return dict(getattr(owner, "__dict__", ()))
        except ReferenceError:
            return {}

    def write(self, owner: Any, contents: Contents) -> None:
        vars(owner).clear()
        vars(owner).update(contents)


class _Tags(Kind):
    """The attributes that a program has given a tensor."""

    noun = "tensor"

    def read(self, owner: Any) -> Contents:
        kind = type(owner)
        if kind in (torch.Tensor, torch.nn.Parameter) or not vars(owner):
            return dict(vars(owner))
        # Those that a subclass keeps for itself, as the tensors of a trace do, are left out.
        declared = getattr(kind, "__annotations__", ())
        tags = (item for item in vars(owner).items() if not item[0].startswith("_"))
        return {name: tag for name, tag in tags if name not in declared and not hasattr(kind, name)}

    def write(self, owner: Any, contents: Contents) -> None:
        for name in self.read(owner):
            del vars(owner)[name]
        vars(owner).update(contents)


class _Indirect(Kind):
    """What a context variable or a weak reference holds."""

    noun = "variable"

    def read(self, owner: Any) -> Contents:
        with contextlib.suppress(LookupError):
            is_weak = isinstance(owner, weakref.ref)
            return {None: weakref.ref.__call__(owner) if is_weak else owner.get()}
        return {}

    def write(self, owner: Any, contents: Contents) -> None:
        if isinstance(owner, contextvars.ContextVar) and contents:
            owner.set(contents[None])
        elif not isinstance(owner, weakref.ref):
            refuse("the function sets a context variable", "Set it before the call.")


class _Slots(Kind):
    noun = "object"

    def read(self, owner: Any) -> Contents:
        contents = {}
        for name, slot in _heap.slots_of(type(owner)).items():
            with contextlib.suppress(AttributeError):
                contents[name] = slot.__get__(owner)
        return contents

    def write(self, owner: Any, contents: Contents) -> None:
        for name, slot in _heap.slots_of(type(owner)).items():
            slot.__set__(owner, contents.get(name))
            if name not in contents:
                slot.__delete__(owner)

    def put(self, owner: Any, key: Any, value: Any) -> None:
        _heap.slots_of(type(owner))[key].__set__(owner, value)

    def remove(self, owner: Any, key: Any) -> None:
        with contextlib.suppress(AttributeError):
            _heap.slots_of(type(owner))[key].__delete__(owner)


class _Array(Kind):
    noun = "NumPy array"

    def read(self, owner: Any) -> Contents:
        plain = sys.modules["numpy"].asarray(owner)
        data = dict(enumerate(plain.flat)) if plain.dtype == object else {"bytes": plain.tobytes()}
        return {"type": str(plain.dtype), "shape": str(plain.shape), **data}

    def write(self, owner: Any, contents: Contents) -> None:
        numpy = sys.modules["numpy"]
        plain = numpy.asarray(owner)
        if "bytes" in contents:
            plain.flat = numpy.frombuffer(contents["bytes"], plain.dtype)
        else:
            for at, index in enumerate(numpy.ndindex(plain.shape)):
                plain[index] = contents[at]


class _Memory(Kind):
    """The bytes of an `array.array`, a `memoryview` or a value of `ctypes`."""

    noun = "array"

    def read(self, owner: Any) -> Contents:
        return {None: bytes(memoryview(owner))}

    def write(self, owner: Any, contents: Contents) -> None:
        if isinstance(owner, array.array):
            owner[:] = array.array(owner.typecode, contents[None])
        else:
            memoryview(owner).cast("B")[:] = contents[None]


class _Scripted(Kind):
    noun = "module"

    def read(self, owner: Any) -> Contents:
        return scripted.read(owner)

    def write(self, owner: Any, contents: Contents) -> None:
        scripted.write(owner, contents)


class _Hooks(Kind):
    """The functions that autograd calls with a tensor's gradient."""

    noun = "tensor"
    NAMES = ("_backward_hooks", "_post_accumulate_grad_hooks")

    def read(self, owner: torch.Tensor) -> Contents:
        hooks = ((getattr(owner, name) or {}).values() for name in self.NAMES)
        return dict(enumerate(itertools.chain(*hooks)))

    def write(self, owner: Any, contents: Contents) -> None:
        """Takes away those that were added. One that was removed comes back through its handle."""
        kept = collections.Counter(map(id, contents.values()))
        for hooks in (getattr(owner, name) or {} for name in self.NAMES):
            for key, hook in list(hooks.items()):
                kept[id(hook)] -= 1
                if kept[id(hook)] < 0:
                    del hooks[key]
        refuse(*REHOOK)


class _Autograd(Kind):
    noun = "tensor"

    def read(self, owner: torch.Tensor) -> Contents:
        stride = owner.stride() if owner.layout is torch.strided else ()
        history = History(owner.shape, stride, owner.grad_fn)
        grad = owner.grad if history.grad_fn is None else None
        return {"history": history, "requires_grad": owner.requires_grad, "grad": grad}

    def write(self, owner: torch.Tensor, contents: Contents) -> None:
        if owner.is_leaf:
            owner.requires_grad, owner.grad = contents["requires_grad"], contents["grad"]

    def rewind(self, owner: torch.Tensor, contents: Contents) -> None:
        """Puts a tensor back as it was."""
        if contents["history"].grad_fn is None and owner.grad_fn is not None:
            with contextlib.suppress(RuntimeError):
                owner.detach_()
        self.write(owner, contents)
        if self.read(owner)["history"] != contents["history"]:
            refuse(*HISTORY)


class _Iterator(Kind):
    """Enough of an iterator to see that it has advanced."""

    noun = "iterator"

    def read(self, owner: Any) -> Contents:
        if isinstance(owner, types.GeneratorType):
            frame = owner.gi_frame
            return {None: frame.f_lasti, **frame.f_locals} if frame else {}
        count = repr(owner) if isinstance(owner, itertools.count) else operator.length_hint(owner)
        return {None: count, **dict(enumerate(gc.get_referents(owner)))}

    def write(self, owner: Any, contents: Contents) -> None:
        refuse(*ADVANCE)


@dataclass(frozen=True)
class Setting(Kind):
    """One variable of the environment."""

    noun = "variable"
    name: str

    def read(self, owner: Any) -> Contents:
        return {self.name: owner.get(self.name)}

    def write(self, owner: Any, contents: Contents) -> None:
        owner.pop(self.name, None)
        owner.update(item for item in contents.items() if item[1] is not None)


@dataclass(frozen=True)
class Named(Kind):
    """One name in a module's globals or in a class."""

    noun = "global"
    name: str

    def read(self, owner: Any) -> Contents:
        names = dict_of(owner)
        return {self.name: names[self.name]} if self.name in names else {}

    def write(self, owner: Any, contents: Contents) -> None:
        if isinstance(owner, dict):
            owner.pop(self.name, None)
            owner.update(contents)
        elif contents:
            setattr(owner, self.name, contents[self.name])
        else:
            delattr(owner, self.name)


def dict_of(space: Any) -> dict[str, Any]:
    """The very dict that holds the names of a class or a module."""
    if isinstance(space, dict):
        return space
    return gc.get_referents(vars(space))[0] if isinstance(space, type) else vars(space)


CELL, SEQUENCE, SET, ITEMS = _Cell(), _Sequence(), _Set(), _Items()
ATTRIBUTES, SLOTS, ARRAY, AUTOGRAD = _Attributes(), _Slots(), _Array(), _Autograd()
ITERATOR, TAGS, INDIRECT, MEMORY, HOOKS = _Iterator(), _Tags(), _Indirect(), _Memory(), _Hooks()
FLEETING, SCRIPTED = _Fleeting(), _Scripted()
BY_NAME = (ATTRIBUTES, SLOTS)
REHOOK = ("the function adds or removes a hook of a tensor", "Do that before the call.")
ADVANCE = (
    "an iterator is advanced in a way that a recording cannot repeat",
    "Put its items in a tensor, and index that.",
)
FILE = ("the function reaches an open file", "Read it before the call.")
WRAPPED = (
    "the function reaches a tensor of `torch.vmap` or `torch.func` that is not among its arguments",
    "Pass it as an argument.",
)
FOREIGN_ARRAY = (
    "the function reaches another framework's array, whose work gl.jit cannot see",
    "Make it a tensor before the call, with `torch.from_dlpack`.",
)
HISTORY = (
    "under a tensor's control, work in place changes a tensor's shape or its gradient's path",
    "Detach what you add in place, as in `total += loss.detach()`, or rebind the name.",
)


_CONTAINERS: dict[type, Kind] = {
    list: SEQUENCE,
    collections.deque: SEQUENCE,
    bytearray: SEQUENCE,
    set: SET,
    dict: ITEMS,
}


class Place(NamedTuple):
    kind: Kind
    owner: Any

    @property
    def key(self) -> tuple[Kind, int]:
        return self.kind, id(self.owner)

    def read(self) -> Contents:
        return self.kind.read(self.owner)

    def restore(self, contents: Contents) -> None:
        if not atoms.same_contents(self.read(), contents):
            (AUTOGRAD.rewind if self.kind is AUTOGRAD else self.kind.write)(self.owner, contents)


def holds_anything(place: Place) -> bool:
    """Whether a symbolic value can be put there."""
    is_open = place.kind in (CELL, SEQUENCE, ITEMS, ATTRIBUTES, SLOTS, TAGS)
    return isinstance(place.kind, Named) or (is_open and not isinstance(place.owner, bytearray))


@_heap.by_type
def kinds_of(kind: type) -> tuple[Kind, ...]:
    """The places that an object of this type has. With none, only its identity counts."""
    if issubclass(kind, torch.Tensor):
        return AUTOGRAD, TAGS
    if issubclass(kind, threading.local) or kind in weakref.ProxyTypes:
        return (FLEETING,)
    if issubclass(kind, contextvars.ContextVar | weakref.ref):
        return (INDIRECT,)
    if kind is types.CellType:
        return (CELL,)
    if "numpy" in sys.modules and issubclass(kind, sys.modules["numpy"].ndarray):
        return (ARRAY, *[ATTRIBUTES] * bool(kind.__dictoffset__))
    if issubclass(kind, _BUFFERS):
        return (MEMORY,)
    if kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__"):
        return (ITERATOR,)
    found: list[Kind] = [way for base, way in _CONTAINERS.items() if issubclass(kind, base)]
    if _shows_attributes(kind):
        found += [ATTRIBUTES] * bool(kind.__dictoffset__)
        found += [SLOTS] * bool(_heap.slots_of(kind))
    return tuple(found)


def _shows_attributes(kind: type) -> bool:
    if issubclass(kind, type | types.ModuleType):
        return False
    modules = [str(base.__module__) for base in kind.__mro__]
    if any(module.startswith(_CLOSED) for module in modules):
        return issubclass(kind, torch.nn.Module)
    is_container = (
        classes.is_open(kind) and issubclass(kind, Collection) and kind is not type(os.environ)
    )
    if is_container or kind.__name__ in _OPEN:
        return True
    return modules[0].startswith(("torch.", "numpy")) or not classes.is_foreign(kind)


def parts_of(value: Any) -> list[Any] | None:
    """What an object holds for good, or `None` if it is of no kind that does."""
    kind = type(value)
    if (parts := _heap.parts_of(value)) is not None or kinds_of(kind):
        return parts
    if kind is types.BuiltinMethodType and kinds_of(type(value.__self__)):
        return [value.__name__, value.__self__]
    if callable(value) and not isinstance(value, type):
        names = _heap.attributes_of(value)
        return [names["__wrapped__"]] if "__wrapped__" in names else None
    return None


def why_unwatchable(value: Any) -> tuple[str, str] | None:
    """The cause and the remedy, if a trace could change an old object and not put it back."""
    kind = type(value)
    if isinstance(value, io.IOBase):
        return None if value.closed or not value.readable() else FILE
    if kind is types.BuiltinMethodType and isinstance(value.__self__, io.IOBase):
        return FILE
    if issubclass(kind, torch.Tensor) and is_wrapped(value):
        return WRAPPED
    if scripted.is_scripted(kind) and scripted.holds_an_object(value):
        return scripted.WITH_OBJECT
    if hasattr(kind, "__cuda_array_interface__") and not issubclass(kind, torch.Tensor):
        return FOREIGN_ARRAY
    return ADVANCE if hasattr(kind, "__next__") and kinds_of(kind) in ((), (ITERATOR,)) else None
