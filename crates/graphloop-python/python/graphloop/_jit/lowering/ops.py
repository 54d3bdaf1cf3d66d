"""One traced operator in the IR's terms: views become operators, and writes become updates."""

from collections.abc import Callable

import torch

from .. import ir, trees
from ..ir import operators, primitives
from ..ir.operators import aten
from ..refusal import Line, refuse
from ..tracing import traced

_FILLS = {"zeros": 0, "ones": 1, "zeros_like": 0, "ones_like": 1, "new_zeros": 0, "new_ones": 1}
_FILLS |= {"_efficientzerotensor": 0, "_new_zeros_with_same_feature_meta": 0}
_FILLS_WITH_ARGUMENT = {"scalar_tensor": 0, "full": 1, "full_like": 1, "new_full": 2}
_SMALL_ROW = 16


def type_of(value: traced.Value) -> ir.Type:
    stride = value.stride
    if stride is None:
        stride = torch.empty(value.shape, device="meta").stride()
    plain = ir.Type(value.shape, tuple(stride), value.dtype)
    return plain if value.outside is None else _with_small_gaps(plain)


def _with_small_gaps(like: ir.Type) -> ir.Type:
    """The type of a copy of an input, which for one column of a matrix is not the matrix's size.

    Gaps stay, and long rows keep their alignment, so that PyTorch picks the same kernels.
    """
    stride, dims = list(like.stride), range(len(like.shape))
    old_end = old_next = new_next = 1
    for dim in sorted((d for d in dims if like.shape[d] > 1 and stride[d]), key=stride.__getitem__):
        size, step = like.shape[dim], stride[dim]
        if step < old_end:
            return like
        gap = step - old_next
        if gap:
            gap = 1 if new_next < _SMALL_ROW else (gap - 1) % _SMALL_ROW + 1
        stride[dim] = new_next + gap
        old_end, old_next, new_next = old_end + (size - 1) * step, size * step, size * stride[dim]
    return ir.Type(like.shape, tuple(stride), like.dtype)


def steps_to(value: traced.Value, line: Line) -> list[tuple[ir.View, ir.Type]]:
    """The views that lead from a value's root to it, each with its result's type."""
    if value.view is None:
        return []
    function, base, args, kwargs, item = value.view
    like, name = type_of(value), getattr(function, "__name__", "")
    if item is not None and "split" in name:
        sizes, dim = (*args, 0)[:2]
        start = sizes * item if isinstance(sizes, int) else sum(sizes[:item])
        view = ir.View(aten.slice.Tensor, (dim, start, start + value.shape[dim]))
    elif item is None and function is not aten.as_strided.default:
        view = ir.View(function, args, kwargs or {})
    else:
        return [(_by_address(value, line), like)]
    return [*steps_to(base, line), (view, like)]


def _by_address(value: traced.Value, line: Line) -> ir.View:
    root, link = type_of(value.root), value
    while link.view and link.view.function is not primitives.strided:
        link = link.view.base
    if link.view or not root.is_dense:
        cause = "as_strided reads the memory of a tensor that has gaps, or overlaps another"
        refuse(cause, "Clone the tensor first.", line)
    view = traced.viewer(value)(root.empty("meta"))
    return ir.View(primitives.strided, (ir.Type.of(view), view.storage_offset() * view.itemsize))


def translate(
    op: traced.Op, read: Callable[[traced.Value], ir.Value], device: torch.device
) -> tuple[ir.Op, list[traced.Value]]:
    """The operator, and the root that each of its results gives new contents."""
    name = operators.name_of(op)
    if name in _FILLS or name in _FILLS_WITH_ARGUMENT:
        number = _FILLS[name] if name in _FILLS else op.args[_FILLS_WITH_ARGUMENT[name]]
        if not op.writes:
            new = operators.fill(number, type_of(op.results), device, op.line)
            new.layer = op.layer
            return new, [op.results]
    roots = list(dict.fromkeys(value.root for value in op.writes))
    places, written = {root: at for at, root in enumerate(roots)}, set(op.writes)

    def operand(value: traced.Value) -> ir.Value | ir.Target:
        if value not in written:
            return read(value)
        return ir.Target(places[value.root], tuple(view for view, _ in steps_to(value, op.line)))

    args, kwargs = trees.mapped((op.args, op.kwargs), traced.Value, operand)
    bases, made = [read(root) for root in roots], _picks(op.results, ())
    results = [ir.Value(type_of(value)) for value in made.values()]
    results += [ir.Value(base.type) for base in bases]
    new = ir.Op(op.function, args, results, op.line, kwargs, tuple(made), bases)
    new.has_effect, new.layer = op.has_effect, op.layer
    return new, [*made.values(), *roots]


def _picks(results: object, pick: tuple[int, ...]) -> dict[tuple[int, ...], traced.Value]:
    if isinstance(results, traced.Value):
        return {pick: results}
    items = enumerate(results if isinstance(results, list | tuple) else ())
    return {key: value for at, item in items for key, value in _picks(item, (*pick, at)).items()}
