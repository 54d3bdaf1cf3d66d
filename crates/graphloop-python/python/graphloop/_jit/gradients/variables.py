"""Variables and tapes, which the passes read and write freely and which go into SSA form last."""

from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from .. import ir, passes
from ..refusal import Line

COUNT = ir.Type.scalar(torch.int64)


@dataclass(eq=False)
class Variable:
    """One that is no tape holds what was last stored in it. A count starts at zero."""

    type: ir.Type = COUNT
    is_count: bool = True
    is_tape: bool = False
    """Whether it has a row for each of several passes."""
    height: "Variable | None" = None
    """How many of those rows are in use."""
    loop: int | None = None
    """The loop whose passes decide how many it needs."""

    @staticmethod
    def tape(
        like: ir.Type, rows: int, loop: int | None, height: "Variable | None" = None
    ) -> "Variable":
        """What holds so many values of a type."""
        if rows == 1:
            return Variable(like.dense(), is_count=False, loop=loop)
        whole = ir.Type((rows, *like.shape), (), like.dtype).contiguous()
        return Variable(whole, is_count=False, is_tape=True, height=height, loop=loop)


def _load(variable: Variable, is_for_update: bool) -> NoReturn:
    raise NotImplementedError


def _store(variable: Variable, value: Any) -> NoReturn:
    raise NotImplementedError


def load(variable: Variable, line: Line, *, is_for_update: bool = False) -> ir.Op:
    """One that only leads to a store in the same variable does not keep that alive."""
    return ir.Op(_load, (variable, is_for_update), [ir.Value(variable.type)], line)


def store(variable: Variable, value: ir.Value, line: Line) -> ir.Op:
    return ir.Op(_store, (variable, value), [], line, picks=(), has_effect=True)


def _calls(nodes: list[ir.Node], function: Any) -> list[ir.Op]:
    return [op for op in ir.walk(nodes) if isinstance(op, ir.Op) and op.function is function]


def loaded(nodes: list[ir.Node]) -> list[Variable]:
    return [*dict.fromkeys(op.args[0] for op in _calls(nodes, _load))]


def stored(nodes: list[ir.Node]) -> list[Variable]:
    return [*dict.fromkeys(op.args[0] for op in _calls(nodes, _store))]


def prune(programs: list[ir.Program], kept: list[Variable]) -> None:
    """Drops the variables that none of the programs reads, and all that only they need."""
    while True:
        for program in programs:
            passes.remove_dead_code(program)
        nodes = [node for program in programs for node in program.body.nodes]
        read = {*kept, *(op.args[0] for op in _calls(nodes, _load) if not op.args[1])}
        if not (dead := [op for op in _calls(nodes, _store) if op.args[0] not in read]):
            return
        for op in dead:
            op.has_effect = False


def to_ssa(region: ir.Region, contents: dict[Variable, ir.Value]) -> None:
    """`contents` has what each variable holds before the region, and then what it holds after."""
    _promote(region, contents, {})


def _promote(
    region: ir.Region, contents: dict[Variable, ir.Value], found: dict[ir.Value, ir.Value]
) -> None:
    nodes, region.nodes = region.nodes, []
    for node in nodes:
        node.substitute(lambda value: found.get(value, value))
        if isinstance(node, ir.Op) and node.function is _load:
            found[node.results[0]] = contents[node.args[0]]
        elif isinstance(node, ir.Op) and node.function is _store:
            contents[node.args[0]] = node.args[1]
        else:
            region.nodes.append(node)
            if node.regions:
                _carry(node, contents, found)
    region.yields = [found.get(value, value) for value in region.yields]


def _carry(
    node: ir.Node, contents: dict[Variable, ir.Value], found: dict[ir.Value, ir.Value]
) -> None:
    changed = stored([node])
    for region in node.regions:
        inside = dict(contents)
        if isinstance(node, ir.While):
            node.initial += [contents[each] for each in changed]
            inside |= {each: ir.Value(each.type) for each in changed}
            region.params += [inside[each] for each in changed]
        _promote(region, inside, found)
        region.yields += [inside[each] for each in changed]
    contents |= {each: ir.Value(each.type) for each in changed}
    node.results += [contents[each] for each in changed]
