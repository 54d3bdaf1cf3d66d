"""A recording whose results need a gradient, and its place in autograd's graph."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._capture.graph import Graph
from ..._native import Report, Run
from .. import gradients
from ..ir import primitives
from ..reports import Explanation
from ..state.guard import Call
from . import derivatives, record
from .derivatives import Launch
from .recording import Options, Recording, checker
from .taped import OutOfTape, Taped

CPU_BUDGET = 1 << 30
GPU_SHARE = 8
"""By default a call's tapes take up to this part of the GPU's memory."""


class Differentiable:
    """It serves calls as a `Recording` does."""

    def __init__(self, program: record.Program, call: Call, options: Options) -> None:
        primal = program.compiled.primal
        assert primal
        self.program, self.options, self.primal, self._passed = (
            program,
            options,
            primal,
            call.passed,
        )
        self._inputs, device = program.compiled.inputs.all, program.device
        places = {each.value: at for at, each in enumerate(self._inputs)}
        self.followed, self._returned, self._written = (
            [places[value] for value in row]
            for row in (primal.inputs, primal.returned, primal.program.written)
        )
        """Where the inputs that get a gradient stand among all."""
        constants = [each for each in primal.program.constants if each not in primal.saved]
        self._saved = [places[value] for value in primal.saved + constants]
        self._slopes = [primal.program.outputs[at].type.dense() for at in primal.outputs]
        self.is_current, self.has_warned = checker(program, call), False
        self._budget = options.tape_bytes or (
            torch.cuda.get_device_properties(device).total_memory // GPU_SHARE
            if device.type == "cuda"
            else CPU_BUDGET
        )
        self._make = functools.partial(
            gradients.Halves, primal, failures=len(program.failures), line=program.line
        )
        with record.lock, record.no_saved_tensor_hooks():
            halves = gradients.first_halves(primal.program, self._make, self._budget)
        self._counts: list[list[int]] = [[0] * len(halves.sizes)] * 2
        """The most passes that each loop has made in all, and in a row."""
        self._taped = Taped(program, halves, options)
        self._forward = self._taped.record_forward(call)
        self._present = functools.lru_cache(functools.partial(torch.tensor, device=device))
        self._zeros = functools.cache(lambda at: self._slopes[at].empty(device).zero_())

    def inputs_of(self, objects: list[Any]) -> list[Tensor]:
        return [each.of(objects) for each in self._inputs]

    def run_for(self, objects: list[Any], wrapped: Callable[[Any], Any] | None = None) -> Any:
        """Makes a call that has these objects. `wrapped` gives each as a transform has it."""
        theirs = [*map(wrapped, objects)] if wrapped else objects
        with torch.enable_grad():
            given = self.inputs_of(theirs)
            inputs = [*given]
            for at in self._returned + self._written:
                inputs[at] = inputs[at].clone()
            launch = Launch(self, objects, inputs)
            outputs = derivatives.apply(launch, is_transformed=bool(wrapped))
            clones, launch.outputs = launch.outputs, []
            for at, output in zip(self.primal.outputs, outputs, strict=True):
                clones[at] = output
            for at, new in zip(self._returned, clones, strict=False):
                given[at].copy_(new)
            return self.program.results.deliver(theirs, clones[len(self._returned) :])

    def forward(self, launch: Launch, objects: list[Any]) -> list[Tensor]:
        """Gives the outputs that have a gradient, and leaves all with the launch."""
        before = self._taped, self._counts
        while True:
            try:
                launch.outputs, kept = self._taped.run_forward(Call(objects, self._passed))
                break
            except OutOfTape as short:
                self._grow(short.args)
            except torch.OutOfMemoryError:
                # Shorter calls still fit.
                self._taped, self._counts = before
                raise
            finally:
                self._forward = self._taped.forward or self._forward
        launch.run_backward = functools.partial(self._taped.run_backward, kept=kept)
        return [launch.outputs[at] for at in self.primal.outputs]

    def _grow(self, counts: tuple[list[int], ...]) -> None:
        self._counts = [
            [*map(max, old, new)] for old, new in zip(self._counts, counts, strict=True)
        ]
        with record.lock, record.no_saved_tensor_hooks():
            halves = gradients.larger_halves(
                self.primal.program, self._make, self._budget, self._taped.halves, *self._counts
            )
        self._taped = Taped(self.program, halves, self.options)

    def saved_of(self, inputs: list[Tensor]) -> list[Tensor]:
        return [inputs[at] for at in self._saved]

    def slopes_for(self, given: tuple[Tensor | None, ...]) -> list[Tensor]:
        """The outputs' gradients, as the backward program takes them."""
        slopes = [
            self._zeros(at)
            if each is None
            else primitives.laid_out(each.resolve_conj().resolve_neg(), like)
            for at, (each, like) in enumerate(zip(given, self._slopes, strict=True))
        ]
        flags = tuple(each is not None for each in given)
        return [*slopes, self._present(flags)] if flags[1:] else slopes

    @property
    def tape_bytes(self) -> int:
        return self._taped.halves.nbytes

    @property
    def run(self) -> Run | None:
        return self._forward.run

    def report(self) -> Report | None:
        return self._forward.report()

    def reporter(self) -> Callable[[], Report]:
        return self._forward.reporter()

    @property
    def _halves(self) -> list[Recording]:
        """The backward pass is recorded when it is first needed."""
        return [half for half in (self._forward, self._taped.backward) if half]

    @property
    def graphs(self) -> list[Graph]:
        return [half.graph for half in self._halves]

    def explain(self) -> Explanation:
        return Explanation([half.explain() for half in self._halves])

    @property
    def text(self) -> str:
        return "\n".join(half.text for half in self._halves)
