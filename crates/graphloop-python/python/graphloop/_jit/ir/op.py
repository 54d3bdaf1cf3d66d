"""One call of an operator."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..refusal import Line
from ..trees import leaves, mapped
from . import primitives
from .values import Machine, Node, Value


@dataclass(frozen=True)
class View:
    """A view operator with all of its arguments but the tensor."""

    function: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)


def apply_views(path: tuple[View, ...], tensor: Any) -> Any:
    for view in path:
        tensor = view.function(tensor, *view.args, **view.kwargs)
    return tensor


@dataclass(frozen=True)
class Target:
    """An argument that an operator writes: a view of a fresh copy of one of its `bases`."""

    base: int
    path: tuple[View, ...] = ()


@dataclass(eq=False)
class Op(Node):
    """Its results are the tensors that it returns, and then the updated copy of each base."""

    function: Any
    args: tuple[Any, ...]
    results: list[Value]
    line: Line
    kwargs: dict[str, Any] = field(default_factory=dict)
    picks: tuple[tuple[int, ...], ...] = ((),)
    """Where each new tensor lies in the nested sequences that it returns."""
    bases: list[Value] = field(default_factory=list)
    is_view: bool = False
    """Whether its result needs no memory but its operand's."""
    has_effect: bool = False
    """Draws and collectives keep their order, and run even if their results are unused."""
    is_choice: bool = False
    """Whether it is a select that stands for a branch, whose other arm gets no gradient at all."""
    layer: object = None
    """Stands for the pass of an unrolled loop that made it, if such passes are compiled apart."""

    @property
    def reads(self) -> list[Value]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Value)]

    @property
    def targets(self) -> list[Target]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Target)]

    @property
    def operands(self) -> list[Value]:
        return self.reads + self.bases

    @property
    def made(self) -> list[Value]:
        return self.results[: len(self.picks)]

    @property
    def updated(self) -> list[Value]:
        return self.results[len(self.picks) :]

    @property
    def view(self) -> View:
        return View(self.function, self.args[1:], self.kwargs)

    def substitute(self, change: Callable[[Value], Value]) -> None:
        self.args, self.kwargs = mapped((self.args, self.kwargs), Value, change)
        self.bases = [change(base) for base in self.bases]

    def arguments(
        self, read: Callable[[Value], Any], bases: list[Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """With tensors for its values. It will write `bases` in place."""

        def given(leaf: Value | Target) -> Any:
            if isinstance(leaf, Value):
                return read(leaf)
            return apply_views(leaf.path, bases[leaf.base])

        return mapped((self.args, self.kwargs), (Value, Target), given)

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        """The new tensors, laid out as their types say."""
        returned = self.function(*args, **kwargs)
        made = [functools.reduce(operator.getitem, pick, returned) for pick in self.picks]
        if self.is_view:
            return made
        return [primitives.laid_out(t, v.type) for t, v in zip(made, self.made, strict=True)]

    def text(self, name: Callable[[object], str]) -> str:
        def argument(leaf: object) -> str:
            if isinstance(leaf, list | tuple):
                return f"[{', '.join(map(argument, leaf))}]"
            if not isinstance(leaf, Target):
                return name(leaf)
            steps = (f".{call(view.function, view.args, view.kwargs)}" for view in leaf.path)
            return f"&{name(self.bases[leaf.base])}{''.join(steps)}"

        def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
            named = (f"{key}={argument(value)}" for key, value in kwargs.items())
            return f"{_name_of(function)}({', '.join([*map(argument, args), *named])})"

        picks = "" if self.picks in ((), ((),)) else argument(self.picks)
        return "effect " * self.has_effect + call(self.function, self.args, self.kwargs) + picks

    def faults(self) -> Iterator[str]:
        if [value.type.layout for value in self.updated] != [b.type.layout for b in self.bases]:
            yield "an updated copy has another type than its base"
        if {target.base for target in self.targets} != set(range(len(self.bases))):
            yield "its targets and its bases do not match"
        schema = getattr(self.function, "_schema", None)
        if schema is not None and schema.is_mutable and not self.bases:
            formals = (each for each in schema.arguments if each.alias_info)
            if any(isinstance(each.type, torch.TensorType) for each in formals):
                yield "it writes a value"
        if self.is_view and (self.operands != list(self.args[:1]) or len(self.results) != 1):
            yield "a view has one operand and one result"

    def interpret(self, machine: Machine) -> list[torch.Tensor]:
        bases = [primitives.copy(machine.read(base), base.type) for base in self.bases]
        return self.run(*self.arguments(machine.read, bases)) + bases


def _name_of(function: Any) -> str:
    is_operator = hasattr(function, "_schema")
    name = str(function) if is_operator else getattr(function, "__name__", type(function).__name__)
    return name.removeprefix("aten.").removesuffix(".default")
