"""Replacing the update of a whole tensor by the pure operator, which fuses and speculates."""

import torch

from .. import ir, trees
from ..ir import operators


def purify(program: ir.Program) -> None:
    for region in program.regions():
        region.nodes = [new for node in region.nodes for new in _pure(node, program.device)]


def _pure(node: ir.Node, device: torch.device) -> list[ir.Node]:
    if not isinstance(node, ir.Op) or node.has_effect or node.picks or not node.bases:
        return [node]
    name, like = operators.name_of(node), node.results[0].type
    if node.targets != [ir.Target(0)] or node.args[:1] != (ir.Target(0),) or not like.is_dense:
        return [node]
    source = node.args[1] if len(node.args) > 1 else 0
    if name in ("copy_", "fill_") and isinstance(source, ir.Value):
        new = operators.copy(source, like, node.line)
    elif name in ("fill_", "zero_") and type(source) in (bool, int, float):
        new = operators.fill(source, like, device, node.line)
    else:
        function = operators.pure_twin(node.function)
        new = operators.call(
            function, (*node.bases, *node.args[1:]), like, node.line, **node.kwargs
        )
        if function is None or not _keeps_type(new):
            return [node]
    new.results, new.layer = node.results, node.layer
    return [new]


def _keeps_type(op: ir.Op) -> bool:
    """In place, a wider result would have been rounded."""
    if not operators.is_elementwise(op):
        return False
    like = op.results[0].type
    others = [leaf for leaf in trees.leaves(op.args) if isinstance(leaf, ir.Value)]
    return all(
        other.type.dtype in (like.dtype, torch.bool) or (like.shape and not other.type.shape)
        for other in others
    )
