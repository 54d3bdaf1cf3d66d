"""The two graphs of a program that needs a gradient, for one length of its tapes."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..._errors import CaptureError
from ..._frameworks.private import Private
from .. import ir
from ..errors import LimitError
from ..gradients import Halves
from ..lowering import Lowered
from ..state.guard import Call
from . import copies, record
from .binding import Inputs
from .compiler import compile_program
from .ordering import Order
from .recording import Options, Outputs, Recording
from .replay import no_grad_no_autocast
from .tapes import Kept, Tapes

_raw_stream = Private("torch._C:_cuda_getCurrentRawStream")

OUTGROWN = (
    "run again for its gradient, a loop made far more passes\n"
    "  Raise `tape_bytes`, so that no pass is made twice."
)


class _WithMessages(Outputs):
    """Those of a call that fails are made from its own objects."""

    def __init__(self, program: record.Program, skipped: int) -> None:
        super().__init__(skipped + len(program.results.cloned))
        self._results, self._skipped, self.objects = program.results, skipped, list[Any]()

    def deliver_messages(self, _: list[Any], clones: list[Tensor]) -> None:
        self._results.deliver_messages(self.objects, clones[self._skipped :])


class Taped:
    def __init__(
        self, program: record.Program, halves: Halves, options: Options, inputs: list[Tensor]
    ) -> None:
        """`inputs` are those of the program, in one call."""
        self.halves, self._program, self._options = halves, program, options
        self._tapes, self._lock = Tapes(halves, program.device), threading.RLock()
        self._order, self._stream = Order(program.device), -1
        self._copy = copies.copier(program.device, program.line)
        are_new = [each.is_argument for each in program.compiled.inputs.all]
        self._places = sorted(range(len(inputs)), key=lambda at: not are_new[at])
        """The arguments come first, as in any call."""
        self._results = _WithMessages(program, halves.returned)
        kept = self._tapes.begin(self._copy)
        own = [each.detach() for each in inputs]
        call = Call([own[at] for at in self._places] + kept.tensors, sum(are_new))
        self.forward = self._record(
            halves.forward, own + kept.tensors, call, options, self._results, program.failures
        )
        self.backward: Recording | None = None
        self._is_on_host = False
        """Whether the backward pass has an operator that cannot be captured."""

    def _record(
        self,
        half: ir.Program,
        given: list[Tensor],
        call: Call,
        options: Options,
        results: Any,
        failures: list[Any],
    ) -> Recording:
        """`given` has a tensor for each of the half's inputs."""
        program, params = self._program, half.body.params
        tensors = {value: [tensor] for value, tensor in zip(params, given, strict=True)}
        lowered = Lowered(half, tensors, [tensors[value][0] for value in half.written])
        inputs = Inputs(lowered, *call, params[len(params) - len(self.halves.shared) :])
        with record.lock:
            compiled = compile_program(
                ir.clone(half),
                inputs,
                program.line,
                options.fuse,
                has_failures=bool(failures),
                is_fused=options.compile,
            )
        changes = {"results": results, "failures": failures, "host_inputs": [], "mirrors": []}
        return Recording(dataclasses.replace(program, compiled=compiled, **changes), call, options)

    @contextlib.contextmanager
    def _in_order(self) -> Iterator[None]:
        """Puts the block's work after the last use of the tapes."""
        device = self._program.device
        with self._lock:
            if (
                device.type == "cuda"
                and (handle := _raw_stream.get()(device.index)) != self._stream
            ):
                self._order.begin(torch.cuda.current_stream(device), self._tapes.resident)
                self._stream = -1 if self._order.is_foreign else handle
                self._copy = copies.copier(device, self._program.line)
            try:
                yield
            finally:
                if self._order.is_foreign:
                    self._order.end()

    def run_forward(self, inputs: list[Tensor], objects: list[Any]) -> tuple[list[Tensor], Kept]:
        """Its outputs are right however many passes it makes. `objects` are for its messages."""
        with self._in_order():
            kept, self._results.objects = self._tapes.begin(self._copy), objects
            try:
                return self.forward.run_for(
                    [inputs[at] for at in self._places] + kept.tensors
                ), kept
            finally:
                self._results.objects = []

    def shortfall(self, kept: Kept) -> list[list[int]] | None:
        """Its loops' counts, if the call has outgrown its tapes. It waits for the call."""
        if not self.halves.limits:
            return None
        with self._in_order():
            return self.halves.shortfall(self._tapes.counts(kept))

    def run_backward(self, slopes: list[Tensor], saved: list[Tensor], kept: Kept) -> list[Any]:
        """The gradient of each of the primal's inputs, or `None`."""
        halves, generators = self.halves, self._program.generators
        states = [(each, each.get_state()) for each in generators] if halves.repeats else []
        with self._in_order():
            self._tapes.restore(kept, self._copy)
            found = self._launch_backward(slopes, saved + kept.tensors)
        *flags, is_whole = found.pop().tolist() if halves.has_flags else [True]
        for generator, state in states:
            generator.set_state(state)
        if not is_whole:
            raise LimitError(f"{self._program.line}: {OUTGROWN}")
        gradients = dict(zip(halves.reached, found, strict=True))
        gradients |= {at: None for at, flag in zip(halves.unsure, flags, strict=True) if not flag}
        return [*map(gradients.get, range(halves.inputs))]

    def _launch_backward(self, slopes: list[Tensor], others: list[Tensor]) -> list[Tensor]:
        half, options = self.halves.backward, self._options._replace(max_iterations=None)
        if not self.backward and not self._is_on_host:
            # One tensor may come twice in this call, and not in the next.
            own = [each.detach() for each in slopes + others]
            call, results = Call(own, len(slopes)), Outputs(len(half.outputs))
            try:
                self.backward = self._record(half, own, call, options, results, [])
            except CaptureError:
                if options.strict:
                    raise
                self._is_on_host = True
        if self.backward:
            return self.backward.run_for(slopes + others)  # type: ignore[no-any-return]
        with no_grad_no_autocast():
            found = ir.interpret(half, slopes + others)[len(half.written) :]
            return [each.clone() for each in found]
