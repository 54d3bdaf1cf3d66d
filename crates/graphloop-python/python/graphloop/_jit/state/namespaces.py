"""The names that a trace may have looked up in modules and classes: those in the code that ran."""

import builtins
import dis
import functools
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ..._user_code import is_library_module
from . import atoms, classes, places
from .places import Named, Place

OBSERVERS = ("__getattribute__", "__setattr__", "__delattr__")
"""The methods that a trace replaces, to see an object's attributes being used."""
_SETTINGS = ("argv", "path")
_WHOLESALE = {"vars", "dir", "__dict__", "attrgetter"}


class Names(NamedTuple):
    """Those of one piece of code, without the functions that it defines."""

    globals: list[str]
    imports: list[str]


@functools.lru_cache(maxsize=4096)
def names_of(code: types.CodeType) -> Names:
    steps = list(dis.get_instructions(code))
    imports = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    if "modules" in code.co_names:
        imports += [each for each in code.co_consts if isinstance(each, str)]
    return Names([step.argval for step in steps if "_GLOBAL" in step.opname], imports)


class Namespaces:
    """The user's are state like any other. Of a library's, it matters only that they stay."""

    def __init__(self, add_place: Callable[[Place], None], meet: Callable[[Any], None]) -> None:
        self._add_place, self._meet = add_place, meet
        self._names = {"forward", "__call__", "__getattr__"}
        self._spaces: dict[int, Any] = {}
        self._fixed: dict[tuple[int, str], dict[str, Any]] = {}
        self._is_wholesale = False

    def add(self, space: type | types.ModuleType) -> None:
        if isinstance(space, type):
            if not classes.is_open(space):
                return
            for other in (*space.__bases__, type(space)):
                self._meet(other)
        self._spaces[id(space)] = space
        self._look(space, self._names)
        self._look(space, self._implied(space))

    def has(self, name: str) -> bool:
        return name in self._names

    def add_names(self, names: Iterable[str]) -> None:
        if new := set(names) - self._names:
            self._names |= new
            for space in self._spaces.values():
                self._look(space, new)

    def add_code(self, code: types.CodeType, space: dict[str, Any], *, is_library: bool) -> None:
        """Adds what some code may look up. `space` holds its globals."""
        used, imports = names_of(code)
        for name in used:
            if not is_library:
                self._add_place(Place(Named(name), space))
            if is_library or name not in space:
                self._fix(space if name in space else vars(builtins), name)
        for name in _modules_named(imports, space.get("__package__") or ""):
            self._fix(sys.modules, name)
        self.add_names(code.co_names)
        if not (is_library or self._is_wholesale or _WHOLESALE.isdisjoint(code.co_names)):
            self._is_wholesale = True
            for each in self._spaces.values():
                self._look(each, self._implied(each))

    def _implied(self, space: Any) -> set[str]:
        """Names that are looked up without being spelt."""
        held = dict(vars(space))
        if isinstance(space, type):
            is_method = classes.is_users_function if classes.is_foreign(space) else callable
            return {name for name in held if name.startswith("__") and is_method(held[name])}
        if is_library_module(space) or not self._is_wholesale:
            return set()
        names = (name for name in held if not name.startswith("__"))
        return {n for n in names if type(held[n]) in (*atoms.PLAIN, float, torch.Tensor)}

    def _look(self, space: Any, names: set[str]) -> None:
        is_class, held = isinstance(space, type), places.dict_of(space)
        for name in sorted(names & held.keys()):
            if name in OBSERVERS or _is_replaced(held[name]) or _is_librarys(space):
                self._fix(held, name, space if is_class else held)
            elif name not in ("__dict__", "__weakref__", "__annotations__", "__builtins__"):
                self._add_place(Place(Named(name), space if is_class else held))

    def _fix(self, held: dict[str, Any], name: str, owner: Any = None) -> None:
        """Adds a name of a library's. What the user has put there is looked into."""
        value = held.get(name)
        is_setting = isinstance(value, list | dict) and (
            name in _SETTINGS or name.endswith("_hooks")
        )
        if name not in OBSERVERS and (is_setting or classes.is_users_function(value)):
            self._add_place(Place(Named(name), held if owner is None else owner))
            return
        self._fixed[id(held), name] = held
        if isinstance(value, type | types.ModuleType):
            self._meet(value)

    def fixed(self) -> Iterator[tuple[dict[str, Any], str]]:
        """The names that must go on holding what they do, or stay missing."""
        yield from ((held, name) for (_, name), held in self._fixed.items())
        for space in self._spaces.values():
            if isinstance(space, type) and classes.is_foreign(space):
                # It may come to override what it now inherits.
                inherited = set().union(*(vars(base) for base in space.__mro__[1:]))
                for name in (inherited & self._names) - vars(space).keys():
                    yield places.dict_of(space), name

    def closed(self) -> list[dict[str, Any]]:
        """The user's namespaces, in which no name may be added."""
        return [places.dict_of(each) for each in self._spaces.values() if not _is_librarys(each)]


def _is_replaced(value: Any) -> bool:
    return type(value) is types.FunctionType and classes.STANDS_FOR in vars(value)


def _is_librarys(space: type | types.ModuleType) -> bool:
    return classes.is_foreign(space) if isinstance(space, type) else is_library_module(space)


def _modules_named(imports: list[str], package: str) -> Iterator[str]:
    """The loaded modules that some imports may mean, be they absolute or relative."""
    parts = package.split(".")
    homes = [".".join(parts[:length]) for length in range(len(parts) + 1)]
    for name in imports:
        meant = [name.partition(".")[0], *(f"{home}.{name}".strip(".") for home in homes)]
        yield from (each for each in meant if each in sys.modules)
