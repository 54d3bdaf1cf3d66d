"""Arranging operators so that the compiler gets few and long parts."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

from .. import ir
from ..ir import operators
from ..passes.liveness import roots_of
from .generated.translate import draws

Has: TypeAlias = Callable[[ir.Op], bool]
"""Whether the compiler takes an operator."""


def inline_fills(program: ir.Program, has: Has) -> None:
    """Puts a constant before each compiled user of it, whose kernel then needs no load."""
    nodes = ir.walk(program.body.nodes)
    ops = (op for op in nodes if isinstance(op, ir.Op) and operators.name_of(op) == "full")
    fills = {op.results[0]: op for op in ops if has(op)}
    for region in program.regions():
        old, region.nodes = region.nodes, []

        def inlined(value: ir.Value, out: list[ir.Node] = region.nodes) -> ir.Value:
            if value not in fills:
                return value
            new = dataclasses.replace(fills[value], results=[ir.Value(value.type)], layer=None)
            return operators.append(out, new)

        for node in old:
            if not isinstance(node, ir.Op) or (not node.is_view and has(node)):
                node.substitute(inlined)
            region.nodes.append(node)
        region.yields = [inlined(value) for value in region.yields]


def sink_counters(program: ir.Program) -> None:
    """Delays arithmetic on carried numbers until it is needed, where it shares a kernel."""
    for region in program.regions():
        old, region.nodes = region.nodes, []
        waiting: list[ir.Node] = []
        numbers, made = {value for value in region.params if not value.type.shape}, set[ir.Value]()
        for node in old:
            is_op = isinstance(node, ir.Op) and operators.is_elementwise(node)
            if is_op and node.operands and numbers.issuperset(node.operands):
                waiting.append(node)
                numbers.update(node.results)
                made.update(node.results)
                continue
            if node.regions or getattr(node, "bases", None) or not made.isdisjoint(node.operands):
                region.nodes += waiting
                waiting, made = [], set()
            region.nodes.append(node)
        region.nodes += waiting


def group(program: ir.Program, has: Has) -> None:
    """Moves each of PyTorch's own kernels ahead of the compiled work that it does not need."""
    roots = roots_of(program)
    for region in program.regions():
        old, region.nodes = region.nodes, []
        run: list[ir.Node] = []
        made, read = set[ir.Value](), set[ir.Value]()
        layer = None
        for node in old:
            is_op = isinstance(node, ir.Op)
            is_free = made.isdisjoint(node.operands) and read.isdisjoint(getattr(node, "bases", ()))
            is_free &= not (getattr(node, "has_effect", False) and draws(run))
            if getattr(node, "layer", None) not in (None, layer):
                is_free, layer = False, getattr(node, "layer", None)
            if isinstance(node, ir.Op) and (not is_free if node.is_view else has(node)):
                run.append(node)
                made.update(node.results)
                read.update(roots.get(value, value) for value in node.operands)
                continue
            if not is_op or not is_free:
                region.nodes += run
                run, made, read = [], set(), set()
            region.nodes.append(node)
        region.nodes += run
