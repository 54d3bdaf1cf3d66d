"""Making one operator, with a program of its own, of the nodes that a trace has for one lane."""

from collections.abc import Callable

import torch
from torch import Tensor

from .. import ir
from ..ir import operators
from ..ir.staging import Stager
from ..refusal import refuse
from ..tracing import traced
from ..tracing.lanes import CHANGES, gather, spread


def check_writes(block: traced.Block, prologue: traced.Block) -> None:
    """Each lane works on copies, so it may write only what it makes, and the buffers of lists."""
    for node in traced.nodes_of(block):
        arm = node.then if isinstance(node, traced.If) else []
        if not arm or not isinstance(first := arm[0], traced.Op) or first.function is not spread:
            continue
        if traced.written_in(arm) - traced.defined_in(arm[1:] + prologue):
            refuse(*CHANGES, first.line)


def outline(program: ir.Program, optimise: Callable[[ir.Program], None]) -> None:
    """`optimise` is for each lane's program."""
    for region in program.regions():
        marks = [
            (at, node)
            for at, node in enumerate(region.nodes)
            if isinstance(node, ir.Op) and node.function in (spread, gather)
        ]
        if not marks:
            continue
        (start, first), (end, last) = marks
        inside, after = region.nodes[start + 1 : end], region.nodes[end + 1 :]
        own = {value for node in (first, *inside) for value in node.results}
        if not own.isdisjoint(ir.free_values(after) + region.yields):
            refuse(*CHANGES, first.line)
        region.nodes[start : end + 1] = _mapped(first, inside, last, program.device, optimise)


def _mapped(
    first: ir.Op,
    inside: list[ir.Node],
    last: ir.Op,
    device: torch.device,
    optimise: Callable[[ir.Program], None],
) -> list[ir.Node]:
    (lanes, randomness, wholes), (_, failure, results), line = first.args, last.args, first.line
    body = ir.Region(first.results[1:], inside, [*results, failure])
    shared = ir.read_from_around(body)
    body.params += shared
    lane = ir.Program(device, ir.clone_region(body, {}), [], {})
    optimise(lane)

    _, code, *stacks = last.results
    makers = (node for node in lane.body.nodes if node.results == lane.outputs[-1:])
    may_fail = operators.constant_of(next(makers, None)) != 0
    codes = [ir.Value(ir.Type((lanes,), (1,), torch.int64))] * may_fail
    del lane.body.yields[len(made := stacks + codes) :]
    picks = tuple((at,) for at in range(len(made)))
    op = ir.Op(ir.Mapped(lane, lanes, len(wholes), randomness), (*wholes, *shared), made, line)
    op.picks, op.layer = picks, first.layer
    op.has_effect = any(isinstance(n, ir.Op) and n.has_effect for n in ir.walk(lane.body.nodes))
    nodes: list[ir.Node] = [op]
    if codes:
        found = operators.copy(Stager(device)(nodes, line, _first, *codes)[0], code.type, line)
    else:
        found = operators.fill(0, code.type, device, line)
    found.results = [code]
    return [*nodes, found]


def _first(codes: Tensor) -> Tensor:
    """That is not 0, if there is one."""
    return codes.gather(0, (codes != 0).to(torch.int32).argmax(0, keepdim=True))[0]
