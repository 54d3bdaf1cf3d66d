"""A decorated function under `torch.vmap`: each lane has its own branches and trip counts.

The function is traced for one lane, and one generated kernel runs that program for all of them.
"""

import copy
import itertools
import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import _native
from ..._native import Plan, Report
from .. import ir, refusal
from ..backend.generated import choose
from ..backend.generated.fused import constructs_of
from ..backend.generated.lanes import LanesKernel
from ..backend.generated.text import NotCovered
from ..backend.generated.translate import draws
from ..errors import cut_short
from ..frontend import tracebacks
from ..ir import operators
from ..state import settings
from ..state.heap import Heap
from ..state.numbers import Varying
from ..tracing import traced
from ..tracing.trace import Trace
from . import joining, record
from .batches import Batches, is_wrapped, map_tensors, tree_map
from .record import Root
from .recording import Options, is_left_to_python
from .recording_cache import MOST_RECORDINGS, NothingToGain, Recordings, Refusal

PLAIN = object()
"""The answer for a call that is to run as plain Python under the transform."""
_REASON = "each lane of torch.vmap runs by itself"


class LaneProgram:
    """One lane's program, with a kernel for each number and layout of lanes."""

    program: record.Program

    def __init__(self, options: Options) -> None:
        self._options = options
        self._kernels: dict[object, LanesKernel | None] = {}
        self.needs_own_control = False
        """Whether PyTorch's own batching has failed on it."""

    def take(self, program: ir.Program) -> None:
        """The last pass: it keeps the program, and leaves nothing for a graph to do."""
        self._body, self._writes = program.body, bool(program.written)
        self._constructs, self.draws = constructs_of(program.body.nodes), draws(program.body.nodes)
        nodes: list[ir.Node] = []
        line = next((node.line for node in program.body.nodes), refusal.here())
        yields = [
            operators.append(nodes, operators.undefined(v.type, program.device, line))
            for v in program.body.yields
        ]
        program.body = ir.Region(program.body.params, nodes, yields)

    @property
    def text(self) -> str:
        return self.program.compiled.text

    @property
    def is_pure(self) -> bool:
        """Whether a call does nothing but give its result, and perhaps draw."""
        return not self._writes and not self.program.results.has_effects

    def is_current(self, objects: list[Any]) -> bool:
        """It has no kernel if it has constants on the CPU, and nothing else rests on those."""
        return True

    def _kernel(
        self, lanes: int, tensors: list[Tensor], are_batched: list[bool]
    ) -> LanesKernel | None:
        key = lanes, *are_batched, *map(Tensor.stride, tensors)
        if key not in self._kernels:
            self._kernels = dict(list(self._kernels.items())[1 - MOST_RECORDINGS :])
            values = [each.value for each in self.program.compiled.inputs.all]
            strides = [
                t.stride() if is_batched else (0, *t.stride())
                for t, is_batched in zip(tensors, are_batched, strict=True)
            ]
            try:
                inputs = dict(zip(values, strides, strict=True))
                self._kernels[key] = LanesKernel(
                    self._body, inputs, lanes, self.program.device, self._options.max_iterations
                )
            except NotCovered:
                self._kernels[key] = None
        return self._kernels[key]

    def run(
        self, lanes: int, objects: list[Any], batched: dict[int, Tensor]
    ) -> list[Tensor] | None:
        """All lanes' outputs, if a kernel gives them. `batched` goes by the first lane's `id`."""
        program, options, device = self.program, self._options, self.program.device
        firsts = [each.of(objects) for each in program.compiled.inputs.all]
        is_allowed = options.compile and options.lowering == "auto" and choose.is_on(device)
        if (
            not is_allowed
            or self.draws
            or program.host_inputs
            or any(map(is_wrapped.get(), firsts))
        ):
            return None
        tensors = [batched.get(id(first), first).to(device) for first in firsts]
        if not (kernel := self._kernel(lanes, tensors, [id(first) in batched for first in firsts])):
            return None
        deadline = math.inf if options.timeout is None else time.monotonic() + options.timeout
        outputs, self._counts, self._is_cancelled = kernel.run(tensors, deadline)
        self._form = kernel.form
        if self._is_cancelled or options.max_iterations is not None:
            for loop in self.report().loops:
                if loop.capped or loop.cancelled:
                    raise cut_short(loop, options)
        if program.compiled.may_fail and len(codes := outputs[-1][outputs[-1] != 0]):
            error, line = program.failures[int(codes[0]) - 1]
            if is_left_to_python(error, options):
                return None
            raise tracebacks.at(copy.copy(error), line)
        return outputs

    def report(self) -> Report:
        """Of the latest run, summed over its lanes."""
        counts, entries = iter(self._counts), list[list[Any]](([], []))
        for label, is_loop, depth in self._constructs:
            own = [*itertools.islice(counts, 2 + is_loop)]
            entries[is_loop].append((label, own, is_loop and self._is_cancelled and not depth))
        return _native.spliced_report(None, entries[True], entries[False])

    def explain(self) -> Plan:
        return _native.spliced_plan(
            None, [(*each, self._form, _REASON) for each in self._constructs]
        )


def _check(trace: Trace) -> None:
    if not any(
        isinstance(node, traced.Loop | traced.If) for node in traced.nodes_of(trace.program)
    ):
        raise NothingToGain


class Lanes(Recordings):
    """A function's programs for one lane."""

    def _record(self, root: Root, varying: Varying, heaps: list[Heap]) -> Any:
        made = LaneProgram(self._options)
        made.program = record.record(
            root,
            self._line,
            True,
            made.take,
            room=self._room,
            is_region=False,
            is_lane=True,
            varying=varying,
            heaps=heaps,
            check=_check,
        )
        del self._kept[MOST_RECORDINGS - 1 :]
        return made, heaps[-1].call.objects

    def run(self, root: Root, call_one: Callable[..., Any]) -> tuple[Any, LaneProgram | None]:
        """The result or `PLAIN`, and the program if its kernel ran. `call_one` is a plain call."""
        if not (batches := Batches.around()) or not batches.lanes or joining.is_on_gpu():
            return PLAIN, None
        function, args, kwargs = root
        batched, originals, seen = dict[int, Tensor](), dict[int, Tensor](), dict[int, Tensor]()

        def first_lane(tensor: Tensor) -> Tensor:
            if id(tensor) not in seen and is_wrapped(tensor):
                whole = batches.unwrapped(tensor)
                first = seen[id(tensor)] = whole[0]
                batched[id(first)], originals[id(first)] = whole, tensor
            return seen.get(id(tensor), tensor)

        with batches.suspended(), self.lock:
            lane = _mapped(first_lane, args, kwargs)
            if not batched or settings.is_transformed():
                return PLAIN, None
            found: Any = self.find((function, *lane)) or self.make((function, *lane))
            if isinstance(found, Refusal) or not found[0].is_pure:
                return PLAIN, None
            program, objects = found
            outputs = program.run(batches.lanes, objects, batched)
            outputs = outputs and [*map(batches.split, outputs)]
        if outputs:
            objects = [originals.get(id(each), each) for each in objects]
            return program.program.results.deliver(
                objects, [*map(batches.wrapped, outputs)]
            ), program
        if program.draws and not batches.allow_own_draws():
            return PLAIN, None
        if not program.needs_own_control:
            try:
                return function(*args, **kwargs), None
            except RuntimeError:
                program.needs_own_control = True
        return _one_by_one(
            batches,
            lambda at: call_one(
                *_mapped(lambda t: batched[id(t)][at] if id(t) in batched else t, *lane)
            ),
        ), None


def _mapped(change: Callable[[Tensor], Tensor], args: Any, kwargs: Any) -> tuple[Any, Any]:
    return tuple(map_tensors(change, each) for each in args), {
        name: map_tensors(change, each) for name, each in kwargs.items()
    }


def _one_by_one(batches: Batches, run_lane: Callable[[int], Any]) -> Any:
    def stacked(*leaves: Any) -> Any:
        is_same = not isinstance(leaves[0], Tensor) and all(leaf == leaves[0] for leaf in leaves)
        return leaves[0] if is_same else batches.split(torch.stack([*map(torch.as_tensor, leaves)]))

    with batches.suspended():
        results = tree_map(stacked, *map(run_lane, range(batches.lanes)))
    return map_tensors(batches.wrapped, results)
