"""The two graphs of a program that needs a gradient, for one length of its tapes."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..._errors import CaptureError
from .. import ir
from ..errors import LimitError
from ..gradients import Halves
from ..lowering import Lowered
from ..state.guard import Call
from ..tracing.trace import Unforeseen
from . import copies, record
from .binding import Inputs
from .compiler import compile_program
from .ordering import Order
from .recording import Options, Outputs, Recording, Undone
from .replay import no_grad_no_autocast
from .tapes import Kept, Tapes


class OutOfTape(Unforeseen):
    """A launch has made more passes than its tapes hold. It holds the counts of those."""


class Taped:
    def __init__(self, program: record.Program, halves: Halves, options: Options) -> None:
        assert program.compiled.primal
        self.halves, self._program, self._options = halves, program, options
        self._primal, self._tapes = program.compiled.primal, Tapes(halves.shared, program.device)
        self._lock, self._order = threading.RLock(), Order(program.device)
        self._stream: object = None
        self._copy: copies.Copy = copies.on_host
        self.forward: Recording | None = None
        self.backward: Recording | None = None
        self._is_on_host = False
        """Whether the backward pass has an operator that cannot be captured."""

    @contextlib.contextmanager
    def _in_order(self) -> Iterator[copies.Copy]:
        """Puts the block's work after the last use of the tapes."""
        device = self._program.device
        stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        if stream is not None and (stream != self._stream or self._order.is_foreign):
            self._order.begin(stream, self._tapes.resident[:1])
            self._stream, self._copy = stream, copies.copier(device, self._program.line)
        try:
            yield self._copy
        finally:
            if self._order.is_foreign:
                self._order.end()

    def _record(
        self, half: ir.Program, given: list[Tensor], call: Call, options: Options, **changes: Any
    ) -> Recording:
        """`given` has a tensor for each of the half's inputs."""
        program, tensors = self._program, dict(zip(half.body.params, given, strict=True))
        scratch = half.body.params[len(given) - len(self.halves.shared) :]
        written = [tensors[value] for value in half.written]
        inputs = Inputs(
            Lowered(half, {v: [t] for v, t in tensors.items()}, written), *call, scratch
        )
        with record.lock:
            compiled = compile_program(
                ir.clone(half),
                inputs,
                program.line,
                options.fuse,
                has_failures=bool(changes["failures"]),
                is_fused=options.compile,
            )
        return Recording(dataclasses.replace(program, compiled=compiled, **changes), call, options)

    def record_forward(self, call: Call, kept: Kept | None = None) -> Recording:
        program, skipped = self._program, len(self._primal.returned)
        shared = (kept or self._tapes.begin(self._copy)).tensors
        given = [each.of(call.objects) for each in program.compiled.inputs.all]
        short = [(OutOfTape(), program.line)] * self.halves.may_run_short
        self.forward = self._record(
            self.halves.forward,
            given + shared,
            Call(call.objects + shared, call.passed),
            # Python must make the changes that need a gradient, if there is an exception.
            self._options._replace(is_region=self._options.is_region or bool(skipped)),
            results=Outputs(skipped + len(program.results.cloned), skipped, program.results),
            failures=program.failures + short,
        )
        return self.forward

    def run_forward(self, call: Call) -> tuple[list[Tensor], Kept]:
        """Raises `OutOfTape`, and leaves no trace then."""
        with self._lock, self._in_order() as copy:
            kept = self._tapes.begin(copy)
            forward = self.forward or self.record_forward(call, kept)
            try:
                return forward.run_for(call.objects + kept.tensors), kept
            except Undone as undone:
                if not isinstance(undone.args[0], OutOfTape):
                    raise
                counts = self._tapes.counts(kept)
        rows = self.halves.totals, self.halves.longest
        raise OutOfTape(*([counts.get(each, 0) for each in row] for row in rows))

    def run_backward(self, slopes: list[Tensor], saved: list[Tensor], kept: Kept) -> list[Any]:
        """The gradient of each of the primal's inputs, or `None`."""
        halves, generators = self.halves, self._program.generators
        is_repeated = any(size.levels for size in halves.sizes)
        states = [(each, each.get_state()) for each in generators] if is_repeated else []
        with self._lock, self._in_order() as copy:
            self._tapes.restore(kept, copy)
            found = self._launch_backward(slopes, saved + kept.tensors)
            *flags, is_whole = found.pop().tolist() if halves.has_flags else [True]
        for generator, state in states:
            generator.set_state(state)
        if not is_whole:
            raise LimitError(
                f"{self._program.line}: run again for its gradient, a loop made far more passes\n"
                "  Raise `tape_bytes`, so that no pass is made twice."
            )
        gradients = dict(zip(halves.reached, found, strict=True))
        gradients |= {at: None for at, flag in zip(halves.unsure, flags, strict=True) if not flag}
        return [gradients.get(at) for at in range(len(self._primal.inputs))]

    def _launch_backward(self, slopes: list[Tensor], others: list[Tensor]) -> list[Tensor]:
        half = self.halves.backward
        if not self.backward and not self._is_on_host:
            # One tensor may come twice in this call, and not in the next.
            own = [each.detach() for each in slopes + others]
            try:
                self.backward = self._record(
                    half,
                    own,
                    Call(own, len(slopes)),
                    self._options._replace(max_iterations=None),
                    results=Outputs(len(half.outputs)),
                    failures=[],
                    host_inputs=[],
                    mirrors=[],
                )
            except CaptureError:
                if self._options.strict:
                    raise
                self._is_on_host = True
        if self.backward:
            return self.backward.run_for(slopes + others)  # type: ignore[no-any-return]
        with no_grad_no_autocast():
            found = ir.interpret(half, slopes + others)[len(half.written) :]
            return [each.clone() for each in found]
