"""Letting the report say that a loop ended on a NaN, as it does with `gl.greater`."""

import math

import torch

from .. import ir
from ..ir import operators
from ..ir.operators import append, aten, call
from ..ir.values import BOOL
from ..refusal import Line

_FLOAT = ir.Type.scalar(torch.float32)


def report_nans(program: ir.Program) -> None:
    """Makes each test that compares floats a float itself: 1 to go on, else 0 or NaN."""
    _report(program.body, program.device)


def _report(region: ir.Region, device: torch.device) -> None:
    nodes, region.nodes = region.nodes, []
    for node in nodes:
        for inner in node.regions:
            _report(inner, device)
        if isinstance(node, ir.While) and node.results[0].type == BOOL:
            sides = [(region.nodes, node.initial), (node.body.nodes, node.body.yields)]
            found = [_comparisons(block, carried[0]) for block, carried in sides]
            if any(found):
                for (block, carried), comparisons in zip(sides, found, strict=True):
                    carried[0] = _encoded(block, carried[0], comparisons, device, node.line)
                if not node.tests_first:
                    unread = operators.undefined(_FLOAT, device, node.line)
                    node.initial[0] = append(region.nodes, unread)
                node.body.params[0], node.results[0] = ir.Value(_FLOAT), ir.Value(_FLOAT)
        region.nodes.append(node)


def _comparisons(nodes: list[ir.Node], test: ir.Value) -> list[ir.Op]:
    """Those of single floats among the nodes, from which logic alone leads to the test."""
    wanted, found = {test}, []
    for op in reversed(nodes):
        if not wanted:
            break
        if isinstance(op, ir.Op) and not wanted.isdisjoint(op.results):
            wanted |= {value for value in op.operands if value.type.dtype is torch.bool}
            is_comparison = operators.name_of(op) in operators.COMPARISONS
            if is_comparison and op.results[0].type.numel == 1 and _floats(op):
                found.append(op)
        wanted.difference_update(op.results)
    return found


def _floats(op: ir.Op) -> list[ir.Value]:
    return [value for value in op.reads if value.type.dtype.is_floating_point]


def _encoded(
    nodes: list[ir.Node], test: ir.Value, comparisons: list[ir.Op], device: torch.device, line: Line
) -> ir.Value:
    stop = append(nodes, operators.fill(0.0, _FLOAT, device, line))
    for op in comparisons:
        # At once, so that the operand need not outlive an update of its base.
        beside: list[ir.Node] = []
        for value in _floats(op):
            if value.type.shape:
                view = call(aten.view.default, (value, []), ir.Type.scalar(value.type.dtype), line)
                view.is_view, value = True, append(beside, view)
            is_nan = append(beside, call(aten.isnan.default, (value,), BOOL, line))
            stop = append(
                nodes, call(aten.masked_fill.Scalar, (stop, is_nan, math.nan), _FLOAT, line)
            )
        at = nodes.index(op) + 1
        nodes[at:at] = beside
    return append(nodes, call(aten.masked_fill.Scalar, (stop, test, 1), _FLOAT, line))
