"""A recording whose results need a gradient."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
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
from .binding import LARGE
from .data_guard import checker
from .derivatives import Backward, Draws, drawing_again
from .recording import Options, Recording
from .taped import Taped
from .tapes import Kept

CPU_BUDGET = 1 << 30
GPU_SHARE = 8
"""By default a call's tapes take up to this part of the GPU's memory."""
MOST_COPIES = 32
"""A call that would have to copy more inputs, to be able to run again later, waits instead."""


class Differentiable:
    """It serves calls as a `Recording` does."""

    def __init__(
        self, program: record.Program, call: Call, options: Options, *, is_lazy: bool = False
    ) -> None:
        """If it `is_lazy`, nothing is compiled before the first call."""
        primal = program.compiled.primal
        assert primal
        self.program, self.primal, self.has_warned = program, primal, False
        self._inputs, device = program.compiled.inputs.all, program.device
        places = {each.value: at for at, each in enumerate(self._inputs)}
        constants = [each for each in primal.program.constants if each not in primal.saved]
        self.followed, self.saved, self._returned, self._written = (
            [places[value] for value in row]
            for row in (
                primal.inputs,
                primal.saved + constants,
                primal.returned,
                primal.program.written,
            )
        )
        """Where the inputs that get a gradient stand among all."""
        index = {id(each): at for at, each in enumerate(call.objects)}
        mirrors = {id(mirror): (index.get(id(t)), t) for t, mirror, _ in program.mirrors}
        self._mirrors = {
            at: mirrors[id(each.fixed)]
            for at, each in enumerate(self._inputs)
            if id(each.fixed) in mirrors
        }
        self.changes_inputs = bool(self._returned or self._written)
        # After an exception, only Python can leave those as they should be.
        is_undone = bool(self._returned) or not self._mirrors.keys().isdisjoint(self._written)
        self.options = options._replace(is_region=options.is_region or is_undone)
        self.is_current = checker(program, call)
        self.budget = options.tape_bytes or (
            torch.cuda.get_device_properties(device).total_memory // GPU_SHARE
            if device.type == "cuda"
            else CPU_BUDGET
        )
        self._loose = sorted(
            {*places.values()}.difference(self.saved, self._returned, self._written)
        )
        """The inputs that the user may change before the backward pass."""
        size = sum(self._inputs[at].value.type.nbytes for at in self._loose)
        self._must_wait = size > LARGE or len(self._loose) > MOST_COPIES
        self.slopes = [primal.program.outputs[at].type.dense() for at in primal.outputs]
        self._present = functools.lru_cache(functools.partial(torch.tensor, device=device))
        self._zeros = functools.cache(lambda at: self.slopes[at].empty(device).zero_())
        with record.lock, record.no_saved_tensor_hooks():
            self._sizing = gradients.Sizing(primal, self.budget, program.line)
        self._is_recorded = False
        if not is_lazy:
            self._record(self.inputs_of(call.objects))
        self.in_lanes: Any = None
        """What reports on the last call, if that was one kernel under `vmap`."""

    def _record(self, inputs: list[Tensor]) -> None:
        self._taped = self._latest = Taped(self.program, self._sizing.halves, self.options, inputs)
        self._is_recorded = True

    def _host_tensor(self, at: int, objects: list[Any]) -> Tensor:
        place, fixed = self._mirrors[at]
        return fixed if place is None else objects[place]  # type: ignore[no-any-return]

    def inputs_of(self, objects: list[Any]) -> list[Tensor]:
        inputs = [each.of(objects) for each in self._inputs]
        for at in self._mirrors:
            inputs[at] = torch.empty_like(inputs[at]).copy_(self._host_tensor(at, objects))
        return inputs

    def run_for(self, objects: list[Any]) -> Any:
        """Makes a call that has these objects."""
        with contextlib.nullcontext() if torch.is_grad_enabled() else torch.enable_grad():
            given = self.inputs_of(objects)
            inputs = [*given] if self.changes_inputs else given
            for at in self._returned + self._written:
                inputs[at] = inputs[at].clone()
            launch = derivatives.Launch(self, inputs)
            clones = derivatives.call(
                launch, functools.partial(self.forward, given, objects, inputs)
            )
            for at, new in zip(self._returned, clones, strict=False):
                given[at].copy_(new)
            for at in self._mirrors.keys() & self._written if self._mirrors else ():
                self._host_tensor(at, objects).copy_(given[at])
            return self.program.results.deliver(objects, clones[len(self._returned) :])

    def forward(
        self, given: list[Tensor], objects: list[Any], before: list[Tensor]
    ) -> tuple[list[Tensor], Backward]:
        """All outputs. `before` has the inputs as they are before the call."""
        if not self._is_recorded:
            self._record(given)
        draws = [(each, each.get_state()) for each in self.program.generators]
        taped, self._latest, self.in_lanes = self._taped, self._taped, None
        outputs, kept = taped.run_forward(given, objects)
        call = _Call(taped, kept, [*before], draws)
        if self._must_wait:
            self._complete(call)
        elif taped.halves.limits:
            for at in self._loose:
                call.inputs[at] = primitives.copy(before[at], self._inputs[at].value.type)
        return outputs, functools.partial(self._backward, call)

    def _complete(self, call: "_Call") -> None:
        """Makes a call again if it has outgrown its tapes."""
        while counts := call.taped.shortfall(call.kept):
            with record.lock, record.no_saved_tensor_hooks(), drawing_again(call.draws):
                inputs, taped = [*call.inputs], self._taped
                for at in self._written:
                    inputs[at] = primitives.copy(inputs[at], self._inputs[at].value.type)
                sizing = self._sizing
                if taped is call.taped:
                    sizing = sizing.larger(*counts)
                    taped = Taped(self.program, sizing.halves, self.options, inputs)
                call.taped, call.kept = taped, taped.run_forward(inputs, [])[1]
                # Not earlier, so that shorter calls still fit if memory has run out.
                self._sizing, self._taped, self._latest = sizing, taped, taped

    def _backward(self, call: "_Call", given: tuple[Tensor | None, ...]) -> list[Any]:
        slopes = [
            self._zeros(at) if each is None else primitives.laid_out(_plain(each), like)
            for at, (each, like) in enumerate(zip(given, self.slopes, strict=True))
        ]
        if given[1:]:
            slopes.append(self._present(tuple(each is not None for each in given)))
        saved = [call.inputs[at] for at in self.saved]
        self._complete(call)
        return call.taped.run_backward(slopes, saved, call.kept)

    @property
    def tape_bytes(self) -> int:
        return self._taped.halves.nbytes

    @property
    def run(self) -> Run | None:
        return self._latest.forward.run

    def report(self) -> Report | None:
        return self._latest.forward.report()

    def reporter(self) -> Callable[[], Report]:
        return self._latest.forward.reporter()

    @property
    def _halves(self) -> list[Recording]:
        """The backward pass is recorded when it is first needed."""
        return [half for half in (self._latest.forward, self._latest.backward) if half]

    @property
    def graphs(self) -> list[Graph]:
        return [half.graph for half in self._halves]

    def explain(self) -> Explanation:
        return Explanation([half.explain() for half in self._halves])

    @property
    def text(self) -> str:
        return "\n".join(half.text for half in self._halves)


@dataclass
class _Call:
    """One call, with all that it takes to make it again."""

    taped: Taped
    kept: Kept
    inputs: list[Tensor]
    draws: Draws


def _plain(tensor: Tensor) -> Tensor:
    return tensor.resolve_conj().resolve_neg()
