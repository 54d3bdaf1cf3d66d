"""From a program to its steps: which operators share a part, and when memory is freed."""

import contextlib
import functools
import itertools
from dataclasses import dataclass
from typing import TypeAlias

from .. import ir, passes
from ..ir import operators, primitives
from ..passes.buffers import Buffer, assign_buffers
from ..passes.verify_buffers import verify_buffers
from ..refusal import Line
from . import coverage, grouping, hazards, ordinary
from .generated import coverage as generated
from .generated.fused import Fused
from .generated.kernel import build_all, is_on
from .generated.text import NotCovered
from .parts import Branch, Generated, Part, Place, Repeat, Steps, parts_of, steps_in

Coverage: TypeAlias = generated.Coverage | coverage.Coverage

MOST_OPERATORS = 256
"""Of an ordinary kernel. A cut costs a launch, and the pieces compile sooner, and side by side."""


@dataclass
class Schedule:
    steps: Steps
    fixed: list[Buffer]
    """The buffers that must have memory before the steps run."""
    inputs: dict[ir.Value, Buffer]
    """Those that are used."""
    outputs: list[Buffer]


def schedule(program: ir.Program, line: Line, *, is_fused: bool) -> Schedule:
    """It uses the program up."""
    covered: Coverage | None = None
    if is_fused:
        covered = (generated if is_on(program.device) else coverage).Coverage(program)
        passes.run(
            program, [functools.update_wrapper(functools.partial(_arrange, covered), _arrange)]
        )
    buffers = assign_buffers(program, line)
    if passes.is_verifying():
        ir.verify(program, after="assign_buffers")
        verify_buffers(program, buffers)
    scheduler = _Scheduler(program, buffers, covered)
    steps = scheduler.steps(program.body)
    build_all(part.ordinary for part in parts_of(steps) if part.ordinary)
    outputs = [buffers[value] for value in program.outputs]
    used = dict.fromkeys(outputs)
    for step in steps_in(steps):
        used |= dict.fromkeys(step.arguments if isinstance(step, Part) else [step.test])
    inputs = {value: buffers[value] for value in program.body.params if buffers[value] in used}
    return Schedule(steps, [buffer for buffer in used if buffer.is_fixed], inputs, outputs)


def _arrange(covered: Coverage, program: ir.Program) -> None:
    grouping.sink_counters(program)
    grouping.inline_fills(program, covered.has)
    passes.remove_dead_code(program)
    grouping.group(program, covered.has)


class _Scheduler:
    def __init__(
        self, program: ir.Program, buffers: dict[ir.Value, Buffer], covered: Coverage | None
    ) -> None:
        self._coverage, self._device = covered, program.device
        self._places = {value: Place(buffer) for value, buffer in buffers.items()}
        self._frees: dict[ir.Node, list[Buffer]] = {}
        for node in ir.walk(program.body.nodes):
            if isinstance(node, ir.Op) and node.is_view:
                buffer, path = self._places[node.args[0]]
                self._places[node.results[0]] = Place(buffer, (*path, node.view))
        self._prepare(program.body)

    def _is_work(self, node: ir.Node) -> bool:
        if not isinstance(node, ir.Op):
            return True
        if node.function is primitives.copy:
            return self._places[node.args[0]] != self._places[node.results[0]]
        if operators.is_undefined(node):
            return not self._places[node.results[0]].buffer.is_fixed
        return not node.is_view

    def _prepare(self, region: ir.Region) -> set[Buffer]:
        """Drops what needs no kernel, and finds last uses. Returns the outer buffers used."""
        region.nodes = list(filter(self._is_work, region.nodes))
        last: dict[Buffer, ir.Node] = {}
        own: list[Buffer] = []
        for node in region.nodes:
            if isinstance(node, ir.Op):
                own += [self._places[value].buffer for value in node.made]
                last |= {self._places[value].buffer: node for value in node.operands + node.results}
            for inner in node.regions:
                last |= dict.fromkeys(self._prepare(inner), node)
        for buffer in own:
            if not buffer.is_fixed:
                self._frees.setdefault(last.pop(buffer), []).append(buffer)
        return {buffer for buffer in last if not buffer.is_fixed}

    def steps(self, region: ir.Region) -> Steps:
        layers: list[object] = []

        def sort_of(node: ir.Node) -> object:
            if not isinstance(node, ir.Op) or isinstance(node.function, Fused):
                return node
            if node.layer is not None and layers[-1:] != [node.layer]:
                layers.append(node.layer)
            return self._coverage is not None and self._coverage.has(node) and max(len(layers), 1)

        steps: Steps = []
        for sort, nodes in itertools.groupby(region.nodes, sort_of):
            if isinstance(sort, ir.Op):
                steps.append(Generated([sort], self._places, self._frees, is_fused=False))
                continue
            if isinstance(sort, ir.Node):
                steps.append(self._construct(sort))
                continue
            ops = [op for op in nodes if isinstance(op, ir.Op)]
            if sort and isinstance(self._coverage, generated.Coverage):
                steps += self._ordinary(ops, self._coverage)
                continue
            for run in hazards.split(ops, self._places) if sort else [ops]:
                is_fused = bool(sort) and self._count_kernels(run) > 1
                steps.append(Part(run, self._places, self._frees, is_fused=is_fused))
        return steps

    def _ordinary(self, ops: list[ir.Op], covered: generated.Coverage) -> list[Part]:
        """One kernel, or those of its halves if it is too long, or past the generator's limits."""
        part = Part(ops, self._places, self._frees, is_fused=False)
        with contextlib.suppress(NotCovered):
            if self._count_kernels(ops) > 1 and len(ops) <= MOST_OPERATORS:
                types = [buffer.type for buffer in part.arguments]
                part.ordinary = covered.plan(ordinary.text_of(part, types, self._device))
        if part.ordinary or not (half := len(ops) // 2):
            return [part]
        return self._ordinary(ops[:half], covered) + self._ordinary(ops[half:], covered)

    def _count_kernels(self, ops: list[ir.Op]) -> int:
        """No more than PyTorch would launch."""
        is_move = ops[0].function is primitives.copy or operators.name_of(ops[0]) == "full"
        is_stored = any(self._places[value].buffer.is_fixed for value in ops[0].made)
        is_composite = operators.name_of(ops[0]) in ("logsumexp", "mm", "addmm", "mv", "dot")
        return len(ops) + (is_composite or (is_stored and not is_move))

    def _construct(self, node: ir.Node) -> Branch | Repeat:
        test, frees = self._places[node.operands[0]].buffer, self._frees.get(node, [])
        if isinstance(node, ir.Cond):
            return Branch(test, node.line, self.steps(node.then), self.steps(node.otherwise), frees)
        assert isinstance(node, ir.While)
        return Repeat(test, node.line, node.tests_first, self.steps(node.body), frees)
