"""The objects from before a call that its trace has read, and the steps of a guard on them.

A container counts as read as soon as it is met. An object's attribute counts when it is asked for,
and a global when code that names it begins to run.
"""

import builtins
import collections
import enum
import functools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ..._heap import slots_of
from . import atoms, classes, places, scripted
from .guard import Pattern, Steps
from .namespaces import Namespaces
from .numbers import Numbers, Path, is_number
from .places import Contents, Kind, Named, Place, parts_of
from .walk import Key, Walk

_NESTING = (list, tuple, dict)


class Reads(Walk):
    def __init__(self, root: tuple[Any, ...], numbers: Numbers) -> None:
        """The root is a function, its arguments, and its keyword arguments."""
        super().__init__()
        self.numbers, self._paths = numbers, {id(root): 0}
        self._seen_numbers: list[tuple[Key, Any, Path, Any]] = []
        self._replaced: list[Place] = []
        self._given, self.arguments = root[1], [*root[1]]
        """With symbolic values for the numbers that vary."""
        self.steps = Steps(root)
        self.namespaces = Namespaces(self.add_place, self._meet)
        self.unread: dict[Key, set[str]] = {}
        """For each place that is read by name, the names that have not been asked for."""
        self.classes: dict[type, None] = {}
        """Those of the objects that have such places."""
        self.objection: tuple[str, str] | None = None
        """Why the trace must not go on: it has met what it could change, and not put back."""
        self.packages: set[str] = set()
        self._asked: set[tuple[int, str]] = set()

    def add_root(self) -> None:
        self._meet(self.steps.objects[0])
        others = []
        while self._waiting:
            value = self._waiting.popleft()
            self._open(value) if type(value) in _NESTING else others.append(value)
        self.steps.end_arguments()
        self._waiting += others
        self.add(())

    def add_package(self, module: object) -> None:
        self.packages.add(str(module).partition(".")[0])

    def add_place(self, place: Place) -> None:
        if place.key not in self.places:
            self._guard(place, self._save(place))

    def _save(self, place: Place) -> Contents:
        contents = super()._save(place)
        if places.holds_anything(place) and place.kind is not places.TAGS:
            read = place.kind.read
            if symbols := self._symbols(place.key, place.owner, contents, read):
                contents.update(symbols)
                self._replaced.append(place)
                place.kind.write(place.owner, contents)
        return contents

    def _symbols(self, key: Key, owner: Any, contents: Contents, read: Any) -> Contents:
        """Those for the numbers that vary. The guard puts each in a tensor."""
        symbols, home = {}, self._paths.get(id(owner), id(owner))
        for name, number in contents.items():
            if is_number(number) and (name is None or type(name) in (str, int)):
                self._seen_numbers.append((key, name, path := hash((home, name)), number))
                if self.numbers.is_input(path, number):
                    symbols[name], tensor = self.numbers.add(path, number)
                    make = self.numbers.maker(type(number))
                    self.add_answer(
                        functools.partial(_tensor_for, make, read, name), [owner], tensor
                    )
        return symbols

    def numbers_read(self) -> Iterator[tuple[Path, Any]]:
        for key, name, path, number in self._seen_numbers:
            if name not in self.unread.get(key, ()):
                yield path, number

    def put_back_numbers(self) -> None:
        for place in self._replaced:
            place.restore({name: self.numbers.real(held) for name, held in place.read().items()})

    def add_answer(self, function: Callable[..., Any], given: list[Any], answer: Any) -> None:
        """Adds what `function(given)` has returned, which the guard asks again."""
        index = self.steps.index
        numbers = {at: index[id(each)] for at, each in enumerate(given) if id(each) in index}
        fixed = [None if at in numbers else each for at, each in enumerate(given)]

        def ask(*bound: Any) -> Any:
            found = dict(zip(numbers, bound, strict=True))
            return function([found.get(at, each) for at, each in enumerate(fixed)])

        self._step("test", ask, tuple(numbers.values()), [answer])

    def is_unread(self, owner: Any, name: str) -> bool:
        return (id(owner), name) not in self._asked and any(
            (kind, id(owner)) in self.unread for kind in places.BY_NAME
        )

    def add_attribute(self, owner: Any, name: str) -> None:
        """Adds one of an object's attributes as it was before the call, or that it was missing."""
        if not self.is_unread(owner, name):
            return
        self._asked.add((id(owner), name))
        for kind in places.BY_NAME:
            if (key := (kind, id(owner))) in self.unread:
                self.unread[key].discard(name)
                contents = self.places[key][1]
                held = [contents[name]] if name in contents else []
                if kind is places.ATTRIBUTES:
                    self._step("variable", owner, name, held)
                elif name in slots_of(type(owner)):
                    self._step("attribute", owner, name, held)

    def add_attributes(self, owner: Any) -> None:
        for kind in places.BY_NAME:
            if self.unread.pop((kind, id(owner)), None) is not None:
                self._guard(*self.places[kind, id(owner)])

    def _step(self, read: str, owner: Any, argument: Any, values: Iterable[Any]) -> None:
        home = self._paths.get(id(owner), id(owner)), argument if type(argument) is str else read
        patterns = []
        for at, value in enumerate(values):
            patterns.append(pattern := self._pattern(value))
            if pattern[0] == "new":
                self._paths[id(value)] = hash((home, at))
        self.steps.append(read, owner, argument, patterns)

    def _pattern(self, value: Any) -> Pattern:
        if id(value) in self.numbers.symbols:
            return "equal", _Anything()
        is_atom = atoms.atom(value) is not None
        if is_atom and not atoms.has_own_class(value):
            return "value", value
        self._meet(value)
        if is_atom and (isinstance(value, enum.Enum) or not hasattr(value, "__dict__")):
            return "value", value
        has_structure = places.kinds_of(type(value)) or parts_of(value) is not None
        is_bound = has_structure or places.why_unwatchable(value)
        return self.steps.bind(value) if is_bound else ("value", value)

    def _open(self, value: Any) -> None:
        kind = type(value)
        if kind is types.ModuleType:
            self.add_package(vars(value).get("__name__"))
        elif isinstance(value, type):
            self.add_package(value.__module__)
        if isinstance(value, type | types.ModuleType):
            self.namespaces.add(value)
            return
        if value is vars(builtins):
            # Every dict of globals holds it, and the trace itself changes it for a while.
            self.namespaces.add(builtins)
            return
        if classes.is_open(kind):
            self._meet(kind)
        if objection := places.why_unwatchable(value):
            self.objection = objection
            return
        if atoms.atom(value) is not None:
            if id(value) not in self.steps.index:
                return
            self.steps.append("through", value, _atom_of, [("equal", atoms.atom(value))])
        if scripted.is_scripted(kind):
            # It is known by its identity, since another with the same attributes has other code.
            self.add_place(Place(places.SCRIPTED, value))
        for each in places.kinds_of(kind):
            place = Place(each, value)
            if each in places.BY_NAME and classes.is_observable(kind):
                self.unread[place.key] = set(self._save(place))
                self.classes[kind] = None
            else:
                self.add_place(place)
        self._open_parts(value)

    def _open_parts(self, value: Any) -> None:
        kind, names = type(value), []
        if kind is types.FunctionType:
            code = value.__code__
            fixed = {"__code__": code, "__globals__": value.__globals__}
            for name, held in fixed.items():
                self.steps.append("attribute", value, name, [("value", held)])
            names += ["__closure__"] * bool(code.co_freevars)
            names += ["__defaults__"] * bool(code.co_argcount)
            names += ["__kwdefaults__"] * bool(code.co_kwonlyargcount)
            if classes.is_users_function(value):
                self.add_place(Place(places.ATTRIBUTES, value))
        elif kind is types.MethodType:
            names += ["__func__", "__self__"]
        elif value is self._given:
            key, given = (places.SEQUENCE, id(value)), dict(enumerate(value))
            self.arguments[:] = (given | self._symbols(key, value, given, tuple)).values()
            self._step("elements", value, None, self.arguments)
        elif isinstance(value, tuple):
            self._step("elements", value, None, value)
        elif (parts := parts_of(value)) is not None:
            self._step("through", value, parts_of, parts)
            if kind is functools.partial:
                self.add_place(Place(places.ATTRIBUTES, value))
        elif isinstance(value, collections.defaultdict):
            names.append("default_factory")
        for name in names:
            self._step("attribute", value, name, [getattr(value, name)])

    def _guard(self, place: Place, contents: Contents) -> None:
        kind, owner = place
        is_plain_tensor = type(owner) in (torch.Tensor, torch.nn.Parameter)
        if kind is places.ATTRIBUTES or (kind is places.TAGS and is_plain_tensor):
            self._step("variables", owner, None, atoms.flat(contents))
        elif kind is places.ITEMS and not (contents and isinstance(owner, collections.OrderedDict)):
            self._step("items", owner, None, atoms.flat(contents))
        elif kind is places.SEQUENCE:
            self._step("elements", owner, None, contents.values())
        elif kind is places.CELL:
            self._step("attribute", owner, "cell_contents", contents.values())
        elif isinstance(kind, Named):
            self._step("key", places.dict_of(owner), kind.name, contents.values())
        elif kind is places.AUTOGRAD:
            self._guard_tensor(owner, contents)
        elif kind is places.HOOKS and all(getattr(owner, n) is None for n in places.HOOKS.NAMES):
            for name in places.HOOKS.NAMES:
                self._step("attribute", owner, name, [None])
        else:
            self._step("through", owner, functools.partial(_flat, kind), atoms.flat(contents))

    def _guard_tensor(self, tensor: torch.Tensor, contents: Contents) -> None:
        self.steps.tensors.append(tensor)
        if tensor.requires_grad:
            self._step("attribute", tensor, "is_leaf", [tensor.is_leaf])
            self.add_place(Place(places.HOOKS, tensor))
        if tensor.is_leaf:
            self._step("attribute", tensor, "grad", [contents["grad"]])


class _Anything:
    __hash__ = None  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return True


def _tensor_for(make: Any, read: Any, name: Any, owners: list[Any]) -> torch.Tensor | None:
    return make(read(*owners)[name])


def _flat(kind: Kind, owner: Any) -> list[Any]:
    return atoms.flat(kind.read(owner))


def _atom_of(value: Any) -> list[object]:
    return [atoms.atom(value)]
