"""Choosing which of a pass's values go on the tape, and which the backward pass computes again."""

from collections.abc import Collection, Iterable

from .. import ir
from ..ir import operators


def _is_cheap(node: ir.Node | None) -> bool:
    """Whether computing it again costs less than the memory traffic that it saves."""
    if not isinstance(node, ir.Op) or not operators.is_pure(node):
        return False
    is_constant = not node.operands and len(node.results) == 1
    return node.is_view or is_constant or operators.is_elementwise(node)


def choose(
    region: ir.Region, needed: Iterable[ir.Value], kept: Collection[ir.Value] = ()
) -> tuple[list[ir.Value], list[ir.Node]]:
    """The values to save, and the nodes that then give the rest of those that are needed.

    The values around the region are at hand, and so are the parameters that are `kept`.
    """
    makers: dict[ir.Value, ir.Node | None] = {v: None for v in region.params if v not in kept}
    makers |= {value: node for node in region.nodes for value in node.results}
    wanted = {*needed}
    own = [value for value in makers if value in wanted]
    saved = {value for value in own if not _is_cheap(makers[value])}
    at_hand, again = {*saved}, set[ir.Node | None]()
    for value in own:
        behind, pending = set[ir.Value](), [value]
        while pending:
            if (each := pending.pop()) in makers and each not in at_hand and each not in behind:
                behind.add(each)
                pending += maker.operands if (maker := makers[each]) and _is_cheap(maker) else []
        sources = {each for each in behind if not _is_cheap(makers[each])}
        if sum(each.type.nbytes for each in sources) < value.type.nbytes or value.type.overlaps():
            again.update(makers[each] for each in behind - sources)
        else:
            behind = sources = behind & {value}
        saved |= sources
        at_hand |= behind
    return [v for v in makers if v in saved], [node for node in region.nodes if node in again]
