"""What a trace has marked for differentiation: `detach`, and the user's own backward passes."""

from collections.abc import Callable

from .. import ir, trees
from ..ir import operators
from ..ir.operators import aten
from ..tracing.marks import as_before, attach, in_backward, incoming


def backward_pass(nodes: list[ir.Node], at: int) -> ir.Region:
    """That of the `attach` at this place. It yields the gradients that have been traced.

    Its parameters are the marker, and then the gradient of each output.
    """
    op = nodes[at]
    assert isinstance(op, ir.Op)
    marker, _, _, gradients, _ = op.args
    start = next(each for each in reversed(range(at)) if nodes[each].results == [marker])
    yields = [each for each in gradients if isinstance(each, ir.Value)]
    region = ir.clone_region(ir.Region([marker], nodes[start + 1 : at], yields), {})
    region.params += [ir.Value(value.type.contiguous()) for value in op.results]
    ops = (node for node in ir.walk(region.nodes) if isinstance(node, ir.Op))
    found = {
        each.results[0]: region.params[1 + each.args[1]]
        for each in ops
        if each.function is incoming and each.args[0] is region.params[0] and each.args[1] >= 0
    }
    ir.substitute(region, lambda value: found.get(value, value))
    return region


def drop_stops(program: ir.Program, is_kept: Callable[[ir.Value], bool] = lambda _: False) -> None:
    """Removes each `detach`, but for those of the values that are kept."""
    replaced: dict[ir.Value, ir.Value] = {}

    def plain(target: ir.Target) -> ir.Target:
        path = (view for view in target.path if view.function is not aten.detach.default)
        return ir.Target(target.base, tuple(path))

    for node in ir.walk(program.body.nodes):
        if isinstance(node, ir.Op) and node.bases:
            node.args, node.kwargs = trees.mapped((node.args, node.kwargs), ir.Target, plain)
        elif operators.name_of(node) == "detach" and not is_kept(source := node.operands[0]):
            replaced[node.results[0]] = replaced.get(source, source)
    for region in program.regions():
        region.nodes = [n for n in region.nodes if not n.results or n.results[0] not in replaced]
    ir.substitute(program.body, lambda value: replaced.get(value, value))


def drop_marks(program: ir.Program) -> None:
    """Leaves what the program computes. Dead code stays."""
    drop_stops(program)
    for region in program.regions():
        old, region.nodes = region.nodes, []
        for node in old:
            function, made = getattr(node, "function", None), list[ir.Op]()
            if function is attach:
                pairs = zip(node.args[1], node.results, strict=True)  # type: ignore[attr-defined]
                made = [operators.copy(source, value.type, node.line) for source, value in pairs]
            elif function is as_before:
                made = [operators.copy(node.operands[0], node.results[0].type, node.line)]
            elif function in (in_backward, incoming):
                made = [operators.fill(0, node.results[0].type, program.device, node.line)]
            for new, value in zip(made, node.results, strict=False):
                new.results = [value]
            region.nodes += made or [node]
