"""One lane's program, and the two ways to run it for many lanes: in one kernel, or under masks."""

import copy
import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable
from typing import Any

from torch import Tensor

from ... import _native
from ..._native import Plan, Report
from .. import ir, refusal
from ..backend.generated.fused import FusedLanes, constructs_of, counts_of
from ..backend.generated.lanes import LanesCode, LanesKernel
from ..backend.generated.translate import draws
from ..backend.lanes import way_for
from ..errors import cut_short
from ..frontend import tracebacks
from ..ir import operators, primitives
from ..ir.staging import NotStaged
from ..lowering import Lowered
from ..passes.batching import batch, varying
from ..state.batches import Batches
from ..state.guard import Call
from ..state.settings import is_wrapped
from . import record
from .binding import Inputs
from .compiler import compile_program
from .recording import Options, Outputs, Recording, is_left_to_python
from .recording_cache import MOST_RECORDINGS


def is_for_python(program: record.Program, codes: Tensor, options: Options) -> bool:
    """Raises the error of the first lane that has failed, unless that is left to Python."""
    if not codes.any():
        return False
    error, line = program.failures[int(codes[codes != 0][0]) - 1]
    if is_left_to_python(error, options):
        return True
    raise tracebacks.at(copy.copy(error), line)


class InOneKernel:
    """Each lane has a thread or a block. It reports as a `Recording` does, with sums over lanes."""

    run = True

    def __init__(
        self, code: LanesCode, program: record.Program, source: ir.Program, options: Options
    ) -> None:
        self.program, self._options = program, options
        self._kernel = LanesKernel(code, source.device, has_limit=bool(options.max_iterations))
        self.text = program.compiled.text or ir.show(source)
        self._constructs = constructs_of(source.body.nodes)

    def outputs(self, tensors: list[Tensor]) -> list[Tensor]:
        outputs, timeout = self._kernel.start(tensors), self._options.timeout
        if self._kernel.finish(math.inf if timeout is None else time.monotonic() + timeout):
            cut = (loop for loop in self.report().loops if loop.capped or loop.cancelled)
            raise cut_short(next(cut), self._options)
        return outputs

    def report(self) -> Report:
        return self.reporter()()

    def reporter(self) -> Callable[[], Report]:
        return functools.partial(self._report, self._kernel.counts, self._kernel.has_paused)

    def _report(self, rows: Tensor, is_cancelled: bool) -> Report:
        counts, entries = counts_of(self._constructs, rows), list[list[Any]](([], []))
        for (label, is_loop, depth), own in zip(self._constructs, counts, strict=True):
            entries[is_loop].append((label, own, is_loop and is_cancelled and not depth))
        return _native.spliced_report(None, entries[True], entries[False])

    def explain(self) -> Plan:
        form, reason = self._kernel.code.form, FusedLanes.reason
        return _native.spliced_plan(None, [(*each, form, reason) for each in self._constructs])


class Masked:
    """The lanes run together, as a recording of the batched program."""

    def __init__(
        self,
        batched: ir.Program,
        lane: "LaneProgram",
        tensors: list[Tensor],
        are_batched: list[bool],
        options: Options,
    ) -> None:
        # The lanes' own tensors are new in each call, and so come first, as arguments do.
        order = sorted(range(len(tensors)), key=lambda at: not are_batched[at])
        params, line = batched.body.params, lane.program.line
        self._layouts = [(at, params[at].type if are_batched[at] else None) for at in order]
        self._levels = len(params[order[0]].type.shape) - tensors[order[0]].dim() + 1
        call = Call(self._objects(tensors), sum(are_batched))
        held = {params[at]: [tensor] for at, tensor in zip(order, call.objects, strict=True)}
        inputs = Inputs(Lowered(batched, held, []), *call)
        results: Any = Outputs(len(batched.outputs))
        compiled = compile_program(
            batched, inputs, line, options.fuse, has_failures=False, is_fused=options.compile
        )
        program = dataclasses.replace(lane.program, compiled=compiled, results=results, mirrors=[])
        self.recording = Recording(program, call, options)

    def _objects(self, tensors: list[Tensor]) -> list[Tensor]:
        return [
            primitives.laid_out(tensors[at].reshape(like.shape), like).detach()
            if like
            else tensors[at]
            for at, like in self._layouts
        ]

    def outputs(self, tensors: list[Tensor]) -> list[Tensor]:
        made = self.recording.run_for(self._objects(tensors))
        return [tensor.flatten(0, self._levels - 1) for tensor in made]


class LaneProgram:
    """It finds a way to run for each number and layout of lanes."""

    program: record.Program

    def __init__(self, options: Options) -> None:
        self._options = options
        self._ways: dict[object, InOneKernel | Masked | None] = {}

    def take(self, program: ir.Program) -> None:
        """The last pass: it keeps the program, and leaves nothing for a graph to do."""
        self.source, self.draws = dataclasses.replace(program), draws(program.body.nodes)
        nodes: list[ir.Node] = []
        line = next((node.line for node in program.body.nodes), refusal.here())
        yields = [
            operators.append(nodes, operators.undefined(v.type, program.device, line))
            for v in program.body.yields
        ]
        program.body = ir.Region(program.body.params, nodes, yields)

    def bind(self, program: record.Program, call: Call) -> None:
        """Completes it, with the record of the call that has been traced."""
        self.program, inputs = program, program.compiled.inputs.all
        index = {id(each): at for at, each in enumerate(call.objects)}
        originals = {id(mirror): tensor for tensor, mirror, _ in program.mirrors}
        sources = (originals.get(id(each.fixed), each.of(call.objects)) for each in inputs)
        self._places = [(at := index.get(id(t)), t if at is None else None) for t in sources]
        values = [each.value for each in inputs]
        self.written = [values.index(value) for value in self.source.written]
        """The inputs whose last values come before the outputs."""
        is_tied = program.host_inputs or any(each.overlaps for each in inputs)
        self._is_plain = not is_tied and not program.results.has_effects

    def is_current(self, objects: list[Any]) -> bool:
        """It runs no lanes if it has constants on the CPU, so only overlaps matter."""
        inputs = self.program.compiled.inputs
        return not inputs.may_differ or inputs.overlap_as_recorded(objects)

    def inputs(self, objects: list[Any]) -> list[Tensor]:
        """Those of the first lane."""
        return [fixed if at is None else objects[at] for at, fixed in self._places]

    def has_own_control(self, firsts: list[Tensor], batched: dict[int, Tensor]) -> bool:
        """Whether a test may differ between lanes, which PyTorch's own batching refuses."""
        inputs = zip(self.program.compiled.inputs.all, firsts, strict=True)
        differing = [each.value for each, first in inputs if id(first) in batched]
        found = varying(self.source, differing, "different")
        return any(
            node.regions
            and (node.results if isinstance(node, ir.While) else node.operands)[0] in found
            for node in ir.walk(self.source.body.nodes)
        )

    def run(
        self, batches: Batches, firsts: list[Tensor], batched: dict[int, Tensor]
    ) -> tuple[list[Tensor], Any] | None:
        """All lanes' outputs, and what reports on them. `batched` goes by the first lane's `id`."""
        program, tensors = self.program, []
        if not self._is_plain:
            return None
        for first in firsts:
            if (tensor := batched.get(id(first), first)) is first and is_wrapped(first):
                return None
            tensors.append(tensor if tensor.is_cuda else tensor.to(program.device))
        key = *batches.sizes, self.draws and batches.randomness(), *map(Tensor.stride, tensors)
        if (way := self._ways.get(key, self)) is self:
            self._ways = dict(list(self._ways.items())[1 - MOST_RECORDINGS :])
            with record.lock:
                are_batched = [id(first) in batched for first in firsts]
                way = self._ways[key] = self._way(batches, tensors, are_batched)
        if not isinstance(way, InOneKernel | Masked):
            return None
        outputs = way.outputs(tensors)
        if program.compiled.may_fail and is_for_python(program, outputs[-1], self._options):
            return None
        return outputs, way.recording if isinstance(way, Masked) else way

    def _way(
        self, batches: Batches, tensors: list[Tensor], are_batched: list[bool]
    ) -> InOneKernel | Masked | None:
        if not all(are_batched[at] for at in self.written):
            return None
        source, options = self.source, self._options
        inputs = zip(self.program.compiled.inputs.all, tensors, are_batched, strict=True)
        strides = {each.value: (0,) * (not has_lanes) + t.stride() for each, t, has_lanes in inputs}
        masked, limit = lambda: self._masked(batches, are_batched), options.max_iterations
        way = way_for(
            source, strides, batches.lanes, masked, limit, may_generate=options.may_generate
        )
        if isinstance(way, LanesCode):
            return InOneKernel(way, self.program, source, options)
        return Masked(way, self, tensors, are_batched, options) if way else None

    def _masked(self, batches: Batches, are_batched: list[bool]) -> ir.Program | None:
        """Nested calls of `vmap` make one row of lanes, unless they draw by different rules."""
        values = [each.value for each in self.program.compiled.inputs.all]
        program = dataclasses.replace(self.source, body=dataclasses.replace(self.source.body))
        program.body.params = values
        modes = batches.randomness() if self.draws else ("different",)
        sizes = batches.sizes if len({*modes}) > 1 else [batches.lanes]
        try:
            for lanes, mode in reversed([*zip(sizes, modes, strict=False)]):
                batched = set(itertools.compress(program.body.params, are_batched))
                program = batch(program, lanes, batched, mode)
        except (NotStaged, RuntimeError):
            return None
        return program
