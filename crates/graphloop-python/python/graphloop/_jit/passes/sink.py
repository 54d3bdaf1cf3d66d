"""Moving out of a loop what only its last pass needs, such as the work of a `return` inside it."""

from collections.abc import Collection

from .. import ir
from ..ir import operators


def sink_results(program: ir.Program) -> None:
    replaced: dict[ir.Value, ir.Value] = {}
    undefined = {n.results[0] for n in ir.walk(program.body.nodes) if operators.is_undefined(n)}
    for region in program.regions():
        old, region.nodes = region.nodes, []
        for node in old:
            region.nodes.append(node)
            if isinstance(node, ir.While):
                region.nodes += _after(node, undefined, replaced)
    ir.substitute(program.body, lambda value: _last(value, replaced))


def _last(value: ir.Value, replaced: dict[ir.Value, ir.Value]) -> ir.Value:
    while value in replaced:
        value = replaced[value]
    return value


def _after(
    loop: ir.While, undefined: set[ir.Value], replaced: dict[ir.Value, ir.Value]
) -> list[ir.Node]:
    """Computes results from the values that the passes carry anyway. Dead code stays.

    Nothing is computed both inside and after, where it might round otherwise.
    """
    body = loop.body
    read = {*ir.free_values(body.nodes), *body.yields}
    makers = {value: node for node in body.nodes for value in node.results}
    columns = [*zip(loop.initial, body.params, body.yields, loop.results, strict=True)][1:]
    copies = {
        last: result for _, param, last, result in columns if param in read and last in makers
    }

    def behind(values: list[ir.Value], ends: Collection[ir.Value] = ()) -> set[object]:
        found: set[object] = set()
        while values:
            if (value := values.pop()) not in ends and (node := makers.get(value)) not in found:
                found.add(node or value)
                values += ir.free_values([node]) if node else []
        return found

    moving = {
        result: behind([last], copies)
        for first, _, last, result in columns
        if last not in copies and (not loop.tests_first or first in undefined)
    }
    fixed = [node for node in body.nodes if not _may_move(node, loop)]
    while moving:
        needed = [
            last for _, param, last, result in columns if param in read or result not in moving
        ]
        staying = behind(
            [body.yields[0], *needed, *(v for node in fixed for v in ir.free_values([node]))]
        )
        pinned = {*body.params, *fixed, *(n for n in body.nodes if n in staying and n.operands)}
        if not (stuck := [result for result, own in moving.items() if not pinned.isdisjoint(own)]):
            break
        for result in stuck:
            del moving[result]
    moved = set[object]().union(*moving.values())
    nodes = ir.clone_nodes([node for node in body.nodes if node in moved], copies)
    replaced |= {result: copies.get(last, last) for *_, last, result in columns if result in moving}
    return nodes


def _may_move(node: ir.Node, loop: ir.While) -> bool:
    """After no passes it would run on data that the program would not give it."""
    if not isinstance(node, ir.Op) or not operators.is_pure(node) or node.bases:
        return False
    is_risky = operators.may_fault(node) or "linalg" in operators.name_of(node)
    return not (loop.tests_first and is_risky)
