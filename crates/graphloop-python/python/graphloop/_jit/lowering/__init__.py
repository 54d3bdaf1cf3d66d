"""From a trace, with its writes, views and jumps, to the functional IR."""

from typing import NamedTuple

import torch

from .. import ir
from ..refusal import Line, refuse
from ..tracing import traced
from ..tracing.operands import UNSURE_LAYOUT
from ..tracing.trace import Trace
from ..tracing.tracer import LEAK
from . import aliases, lanes, liveness, overlap, ssa, windows


class Lowered(NamedTuple):
    program: ir.Program
    tensors: dict[ir.Value, list[torch.Tensor]]
    """The real tensors in each input: one, or several that overlap."""
    written: list[torch.Tensor]


def lower(trace: Trace, outputs: list[traced.Value], line: Line) -> Lowered:
    """The program whose outputs are these roots' last contents. It uses the trace up."""
    block = trace.program
    if strays := liveness.Liveness(block).at_start:
        nodes = traced.nodes_of(block)
        users = (node for node in nodes if any(v.root in strays for v in traced.reads_of(node)))
        refuse(*LEAK, getattr(next(users), "line", line))
    ops = (op for op in traced.nodes_of(block) if isinstance(op, traced.Op))
    owners = dict.fromkeys(value.owner for op in ops for value in op.writes)
    written = [root.outside for root in owners if root.outside is not None]
    blocks = overlap.join(block, set(owners))
    windows.connect(block)
    aliases.keep_in_step(block)
    changed = traced.written_in(block)
    lanes.check_writes(block, trace.prologue)
    for one, other, at in trace.maybe_copies:
        if one.owner in changed or other.owner in changed:
            refuse(*UNSURE_LAYOUT, at)
    liveness.prune(block)
    program, inputs = ssa.construct(block, outputs, trace.tracer.device, line)
    tensors = {
        value: blocks.get(root, [root.outside])  # type: ignore[list-item]
        for root, value in inputs.items()
    }
    # A write through a phi reaches the tensors that the phi may stand for.
    written += [root.outside for root in changed - blocks.keys() if root.outside is not None]
    return Lowered(program, tensors, written)
