"""From a trace to the steps that a recording captures."""

from dataclasses import dataclass

import torch

from .. import gradients, ir, lowering, passes
from ..backend.kernels import Kernels
from ..backend.schedule import Schedule, schedule
from ..ir import operators
from ..lowering import lanes
from ..refusal import Line, refuse
from ..tracing.results import Results
from ..tracing.trace import Trace
from .binding import Inputs


@dataclass
class Compiled:
    schedule: Schedule
    """Its outputs are the copies that the results need, and then the code of a failure."""
    inputs: Inputs
    kernels: Kernels
    may_fail: bool
    text: str
    primal: gradients.Primal | None = None
    """If the results need a gradient, there are no steps yet, since those depend on the tapes."""


def compile_trace(
    trace: Trace, results: Results, line: Line, fuse: passes.Pass, *, is_fused: bool
) -> Compiled:
    outputs = [*results.cloned, *[trace.failure] * bool(trace.failures)]
    with torch.no_grad():
        lowered = lowering.lower(trace, outputs, line)
    program, inputs = lowered.program, Inputs(lowered, *trace.heap.call)
    lanes.outline(program, lambda lane: _optimise(lane, is_fused))
    if passes.is_verifying():
        ir.verify(program, after="lowering")
    if trace.autograd.is_following:
        needs = {
            value: tensor.is_leaf
            for value, tensors in lowered.tensors.items()
            for tensor in tensors
            if tensor.requires_grad
        }
        followed = [root in results.followed for root in outputs]
        pipeline = passes.pipeline(is_fused=is_fused, is_last=False)
        primal = gradients.prepare(program, needs, followed, pipeline, is_forced=trace.is_lane)
        _check_inputs(trace, lowered, primal, line)
        if primal:
            nothing = Schedule([], [], {}, [])
            return Compiled(nothing, inputs, Kernels(program.device), False, "", primal)
    gradients.drop_marks(program)
    has_failures = bool(trace.failures)
    return compile_program(
        program, inputs, line, fuse, has_failures=has_failures, is_fused=is_fused
    )


def _optimise(lane: ir.Program, is_fused: bool) -> None:
    gradients.drop_marks(lane)
    passes.run(lane, passes.pipeline(is_fused=is_fused))


def _check_inputs(
    trace: Trace, lowered: lowering.Lowered, primal: gradients.Primal | None, line: Line
) -> None:
    if any(tensors[1:] for tensors in lowered.tensors.values()):
        refuse("tensors overlap in memory, in a call that may need a gradient", "Clone one.", line)
    mirrors = {id(value.outside) for _, value in trace.tracer.host.mirrors}
    if primal and any(id(lowered.tensors[value][0]) in mirrors for value in primal.returned):
        refuse("a CPU tensor comes to need a gradient", "Keep it on the GPU.", line)


def compile_program(
    program: ir.Program,
    inputs: Inputs,
    line: Line,
    fuse: passes.Pass,
    *,
    has_failures: bool,
    is_fused: bool,
) -> Compiled:
    """It uses the program up."""
    passes.run(program, passes.pipeline(is_fused=is_fused))
    makers = (node for node in program.body.nodes if program.outputs[-1:] == node.results)
    may_fail = has_failures and operators.constant_of(next(makers, None)) != 0
    mapped = filter(None, map(ir.Mapped.of, ir.walk(program.body.nodes)))
    text = "\n".join(map(ir.show, [program, *(each.program for each in mapped)]))
    passes.run(program, [fuse])
    steps = schedule(program, line, is_fused=is_fused)
    return Compiled(steps, inputs, Kernels(program.device), may_fail, text)
