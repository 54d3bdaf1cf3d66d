"""Appending operators to a region: arithmetic on counts, rows of tapes, and sums of gradients."""

import functools
from typing import Any, NamedTuple

import torch

from .. import ir, trees
from ..ir import operators
from ..ir.operators import aten
from ..ir.values import BOOL
from ..refusal import Line
from . import variables
from .variables import COUNT, Variable


class Slope(NamedTuple):
    """The gradient of a value. Autograd has none where the path that was taken does not use it.

    That differs from zeros: those would turn an infinite derivative into a NaN, and would make an
    optimizer take a step.
    """

    value: ir.Value
    when: tuple[ir.Value, ...] = ()
    """It is there if one of these flags is set. Without them, it always is."""
    is_clean: bool = True
    """Whether it is zero where it is not there. Otherwise it may be anything."""


Slopes = dict[ir.Value, Slope]


class Builder:
    def __init__(self, nodes: list[ir.Node], device: torch.device, line: Line) -> None:
        self.nodes, self.device, self.line = nodes, device, line

    def emit(self, op: ir.Op) -> ir.Value:
        return operators.append(self.nodes, op)

    def call(self, function: Any, *args: Any) -> ir.Value:
        """An operator that gives one new tensor."""
        types = trees.mapped(args, ir.Value, lambda value: value.type)
        like = _result_of(
            function, *(tuple(each) if type(each) is list else each for each in types)
        )
        return self.emit(operators.call(function, args, like, self.line))

    def count(self, function: Any, *args: Any) -> ir.Value:
        return self.emit(operators.call(function, args, COUNT, self.line))

    def test(self, function: Any, *args: Any) -> ir.Value:
        return self.emit(operators.call(function, args, BOOL, self.line))

    def view(self, base: ir.Value, function: Any, *args: Any) -> ir.Value:
        return operators.view_along(self.nodes, base, (ir.View(function, args),), self.line)

    def update(self, function: Any, base: ir.Value, *args: Any, path: Any = ()) -> ir.Value:
        return self.emit(operators.update(function, base, args, self.line, path))

    def fill(self, number: Any, like: ir.Type) -> ir.Value:
        return self.emit(operators.fill(number, like, self.device, self.line))

    def laid_out(self, value: ir.Value, like: ir.Type) -> ir.Value:
        is_right = value.type.layout == like.layout
        return value if is_right else self.emit(operators.copy(value, like, self.line))

    def load(self, variable: Variable) -> ir.Value:
        return self.emit(variables.load(variable, self.line))

    def store(self, variable: Variable, value: ir.Value) -> None:
        self.nodes.append(variables.store(variable, value, self.line))

    def change(self, count: Variable, function: Any, operand: Any) -> None:
        old = self.emit(variables.load(count, self.line, is_for_update=True))
        self.store(count, self.count(function, old, operand))

    def _row(self, tape: Variable, row: ir.Value) -> list[ir.Value]:
        """A launch that runs past a tape's end stays within it, and is found out afterwards."""
        within = self.count(aten.clamp_max.default, row, tape.type.shape[0] - 1)
        return [self.view(within, aten.unsqueeze.default, 0)]

    def write(self, tape: Variable, row: ir.Value, value: ir.Value) -> None:
        if not tape.is_tape:
            return self.store(tape, self.laid_out(value, tape.type))
        old = self.emit(variables.load(tape, self.line, is_for_update=True))
        new = self.view(value, aten.unsqueeze.default, 0)
        self.store(tape, self.update(aten.index_put_.default, old, self._row(tape, row), new))

    def read(self, tape: Variable, row: ir.Value, like: ir.Type) -> ir.Value:
        found = self.load(tape)
        if tape.is_tape:
            rows = self.call(aten.index.Tensor, found, self._row(tape, row))
            found = self.view(rows, aten.select.int, 0, 0)
        return self.laid_out(found, like)

    def flag(self, slope: Slope | None) -> ir.Value:
        """Whether it is there."""
        if slope is None or not slope.when:
            return self.fill(slope is not None, BOOL)
        return functools.reduce(functools.partial(self.test, aten.logical_or.default), slope.when)

    def clean(self, slope: Slope) -> ir.Value:
        """With zeros if it is not there."""
        if slope.is_clean or not slope.when:
            return slope.value
        zero = self.fill(0, ir.Type.scalar(slope.value.type.dtype))
        return self.call(aten.where.self, self.flag(slope), slope.value, zero)

    def settled(self, slope: Slope | None, of: ir.Value) -> list[ir.Value]:
        """It and its flag, in the one form that a phi can hold."""
        like = of.type.dense()
        value = self.fill(0, like) if slope is None else self.laid_out(self.clean(slope), like)
        return [value, self.flag(slope)]

    def add(self, slopes: Slopes, value: ir.Value, new: Slope) -> None:
        if (old := slopes.get(value)) is None:
            slopes[value] = new
        elif {*old.when} == {*new.when}:
            total = self.call(aten.add.Tensor, old.value, new.value)
            slopes[value] = Slope(total, old.when, old.is_clean and new.is_clean)
        else:
            total = self.call(aten.add.Tensor, self.clean(old), self.clean(new))
            slopes[value] = Slope(total, either(old, new))


@functools.lru_cache(maxsize=1024)
def _result_of(function: Any, *types: Any) -> ir.Type:
    return ir.Type.of(function(*trees.mapped(types, ir.Type, lambda like: like.empty("meta"))))


def either(*slopes: Slope) -> tuple[ir.Value, ...]:
    """When at least one of them is there."""
    flags = dict.fromkeys(flag for slope in slopes for flag in slope.when)
    return (*flags,) if all(slope.when for slope in slopes) else ()
