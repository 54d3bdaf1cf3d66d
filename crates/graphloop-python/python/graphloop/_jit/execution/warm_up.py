"""Running each part once before the capture, and undoing that.

Libraries thus load, plan and tune, and each compiled part is tried on real data. The walk follows
the call's own course until a loop would repeat. What it has not reached by then runs on the data
that is left, without the operators that such data could upset.
"""

import contextlib
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from ..._torch.random import tally
from .. import ir
from ..backend.inductor import Kernel
from ..backend.kernels import Kernels, Unsafe, run_safely
from ..backend.parts import Branch, Generated, Memory, Part, Steps, parts_of, run_eagerly
from ..ir import operators
from ..ir.primitives import unexpanded
from ..passes.buffers import Buffer
from .generated import Launches
from .replay import run_part


def warm_up(
    steps: Steps,
    fixed: Memory,
    kernels: Kernels,
    device: torch.device,
    generators: list[torch.Generator],
    tapes: Collection[Buffer],
) -> dict[Part, Kernel]:
    """The kernels of the parts that are compiled. What it writes to `tapes` stays."""
    parts, is_on_gpu = list(parts_of(steps)), device.type == "cuda"
    if not is_on_gpu and not any(part.is_fused or part.ordinary for part in parts):
        return {}
    states = [(generator, generator.get_state()) for generator in generators]
    written = {buffer for part in parts for buffer in part.written if buffer.is_input}
    saved = [(tensor := unexpanded(fixed[buffer]), tensor.clone()) for buffer in written - {*tapes}]
    walk = _Walk(kernels, device)
    try:
        walk.everything(steps, dict(fixed))
    finally:
        for generator, state in states:
            generator.set_state(state)
        for tensor, before in saved:
            tensor.copy_(before)
    return walk.found


class _Walk:
    def __init__(self, kernels: Kernels, device: torch.device) -> None:
        self._kernels, self._device = kernels, device
        self._is_on_course = True
        self._later: list[tuple[Steps, Memory]] = []
        self.found: dict[Part, Kernel] = {}

    def everything(self, steps: Steps, memory: Memory) -> None:
        self._follow(steps, memory)
        self._is_on_course = False
        while self._later:
            self._follow(*self._later.pop())

    def _follow(self, steps: Steps, memory: Memory) -> None:
        for step in steps:
            if isinstance(step, Part):
                self._part(step, memory)
                continue
            holds = bool(memory[step.test] > 0)
            if isinstance(step, Branch):
                taken, other = (step.then, step.otherwise)[:: 1 if holds else -1]
            else:
                taken, other = (step.body, []) if holds or not step.tests_first else ([], step.body)
            self._later += [(other, dict(memory))] if other else []
            self._follow(taken, memory)
            if not isinstance(step, Branch) and memory[step.test] > 0:
                self._is_on_course = False
            for buffer in step.frees:
                del memory[buffer]

    def _generated(self, part: Generated, memory: Memory) -> None:
        """One launch is brief, and most often gives the data that the later parts will get."""
        self._is_on_course &= self._device.type == "cuda"
        if self._is_on_course:
            launches = Launches([part], self._device)
            with tally.lent_words(self._device) as words:
                launches.launch(part, memory, words if part.fused.draws else None)
            self._is_on_course = not launches.is_paused(part)
        for buffer in () if self._is_on_course else part.written:
            memory[buffer] = (
                memory[buffer] if buffer.is_input else buffer.type.empty(self._device).zero_()
            )
        for buffer in part.frees:
            del memory[buffer]

    def _part(self, part: Part, memory: Memory) -> None:
        if isinstance(part, Generated):
            return self._generated(part, memory)
        if (part.is_fused or part.ordinary) and (kernel := self._kernels.of(part, memory)):
            self.found[part] = kernel
        # A generated kernel spares the loading of PyTorch's own.
        is_safe = self._is_on_course or not any(map(operators.may_fault, part.ops))
        is_launched = part.ordinary and is_safe and self._device.type == "cuda"
        run_part(part, self.found.get(part) if is_launched else None, memory, self._run)

    def _run(self, op: ir.Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        is_on_gpu = self._device.type == "cuda"
        if is_on_gpu and self._is_on_course:
            return run_eagerly(op, args, kwargs)
        # On the CPU nothing needs warming, and the launch will raise what has to be raised.
        with contextlib.suppress(Unsafe if is_on_gpu else Exception):
            return run_safely(op, args, kwargs)
        self._is_on_course = False
        return [value.type.empty(self._device).zero_() for value in op.made]
