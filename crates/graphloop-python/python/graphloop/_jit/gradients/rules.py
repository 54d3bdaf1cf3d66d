"""Taking gradients back through one operator.

Most go by autograd's own formulas. Those here choose a path, or change one row of a gradient in
place where autograd would make a whole new one in each pass.
"""

from collections.abc import Collection
from typing import Any

import torch

from .. import ir
from ..ir import operators, primitives
from ..ir.operators import aten
from ..tracing.marks import as_before
from . import templates
from .builder import Builder, Slope, Slopes, either


def backward(out: Builder, op: ir.Op, slopes: Slopes, active: Collection[ir.Value]) -> None:
    """Adds to the gradients of its operands, from those of its results."""
    given = [slopes.pop(value, None) for value in op.results]
    found = _own(out, op, given[0], slopes, active) if given[0] and not given[1:] else None
    for value, slope in _by_template(out, op, given, active) if found is None else found:
        if value in active:
            out.add(slopes, value, slope)


Found = list[tuple[ir.Value, Slope]]


def _by_template(
    out: Builder, op: ir.Op, given: list[Slope | None], active: Collection[ir.Value]
) -> Found:
    present = [slope for slope in given if slope]
    values = [slope and (out.clean(slope) if present[1:] else slope.value) for slope in given]
    wanted = [value in active for value in op.operands]
    template = templates.template_of(
        op, wanted, [v.type if v else None for v in values], out.device
    )
    pairs = zip(template.params, [*op.operands, *op.results, *values], strict=True)
    copies = {param: value for param, value in pairs if param and value}
    out.nodes += (nodes := ir.clone_nodes(template.nodes, copies))
    for node in nodes:
        node.line = op.line
    is_clean = op.is_view and all(slope.is_clean for slope in present)
    return [
        (value, Slope(copies[gradient], either(*present), is_clean))
        for value, gradient in zip(op.operands, template.gradients, strict=True)
        if gradient
    ]


def fitted(out: Builder, slope: Slope, source: ir.Value) -> Slope:
    """The gradient of a value that was broadcast and cast."""
    own = slope.value.type
    if (own.shape, own.dtype) == (source.type.shape, source.type.dtype):
        return slope
    op = operators.copy(source, own.dense(), out.line)
    ((_, found),) = _by_template(out, op, [slope], [source])
    return found._replace(is_clean=slope.is_clean)


def _own(
    out: Builder, op: ir.Op, slope: Slope, slopes: Slopes, active: Collection[ir.Value]
) -> Found | None:
    def back_to(source: ir.Value, value: ir.Value) -> Found:
        return (
            [(source, fitted(out, slope._replace(value=value), source))] if source in active else []
        )

    if op.function is primitives.copy:
        return back_to(op.args[0], slope.value)
    if op.function is as_before:
        return [(op.args[1], slope)]
    if op.is_choice:
        tests = op.args[0], out.test(aten.logical_not.default, op.args[0])
        flags = [out.test(aten.logical_and.default, out.flag(slope), test) for test in tests]
        pairs = zip(op.args[1:], flags, strict=True)
        return [(arm, Slope(slope.value, (flag,), False)) for arm, flag in pairs]
    if op.function in (aten.index.Tensor, aten.index_select.default):
        return _of_row(out, op, slope, slopes)
    if op.function is aten.copy_.default and not op.bases[0].type.overlaps():
        (base,), path, source = op.bases, op.args[0].path, op.args[1]
        whole = out.laid_out(slope.value, base.type)
        view = operators.view_along(out.nodes, whole, path, out.line)
        if not isinstance(source, ir.Value) or source.type.dim > view.type.dim:
            return None
        found = back_to(source, out.emit(operators.copy(view, view.type.dense(), out.line)))
        zeros = out.fill(0, view.type.contiguous())
        cleared = out.update(aten.copy_.default, whole, zeros, path=path)
        return [*found, (base, slope._replace(value=cleared))]
    if op.function is aten.index_put_.default and op.args[0] == ir.Target(0):
        (base,), (_, indices, source, *adds) = op.bases, op.args
        if not isinstance(source, ir.Value) or not _are_integers(indices):
            return None
        whole = out.laid_out(slope.value, base.type.dense())
        rows = out.call(aten.index.Tensor, whole, indices)
        if source.type.dim > rows.type.dim:
            return None
        if not any(adds):
            whole = out.update(aten.index_put_.default, whole, indices, out.fill(0, rows.type))
        return [*back_to(source, rows), (base, slope._replace(value=whole))]
    return None


def _are_integers(indices: list[Any]) -> bool:
    given = (each for each in indices if each is not None)
    return all(isinstance(each, ir.Value) and each.type.dtype is torch.int64 for each in given)


def _of_row(out: Builder, op: ir.Op, slope: Slope, slopes: Slopes) -> Found | None:
    source, indices = op.args[0], op.args[-1]
    if op.function is aten.index_select.default:
        if not source.type.dim or indices.type.dim != 1:
            return None
        indices = [None] * (op.args[1] % source.type.dim) + [indices]
    if not _are_integers(indices) or any(each and each.type.numel != 1 for each in indices):
        return None
    old = slopes.get(source)
    whole, _ = out.settled(old, source)
    row = out.call(aten.add.Tensor, out.call(aten.index.Tensor, whole, indices), out.clean(slope))
    whole = out.update(aten.index_put_.default, whole, indices, row)
    slopes[source] = Slope(whole, either(old or slope, slope))
    return []
