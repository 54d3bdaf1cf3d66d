"""Launching a program's generated kernels, and reporting the loops and branches inside them."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ... import _native
from ..._capture import control
from ..._native import Plan, Report
from ..._torch.random import tally
from .. import ir
from ..backend.generated.fused import FusedLanes, counts_of
from ..backend.generated.lanes import BEGIN_AGAIN, GO_ON
from ..backend.parts import Branch, Generated, Memory, Part, Steps, parts_of
from ..ir import primitives


class Launches:
    """It owns the kernels' scratch and counts, and so serves one graph."""

    def __init__(self, steps: Steps, device: torch.device) -> None:
        self._steps, self._device = steps, device
        kernels = {p: p.fused.kernel for p in parts_of(steps) if isinstance(p, Generated)}
        with torch.inference_mode(False):
            self._scratch = {part: kernel.new_scratch() for part, kernel in kernels.items()}
            sizes = [kernel.words for kernel in kernels.values()]
            self._all_words = torch.zeros(sum(sizes), dtype=torch.int64, device=device)
        self._words = dict(zip(kernels, self._all_words.split(sizes) if sizes else (), strict=True))
        self._has_constructs = any(part.fused.constructs for part in kernels)

    @property
    def tensors(self) -> list[Tensor]:
        """What the graph must keep."""
        return [self._all_words, *self._scratch.values()] if self._scratch else []

    def reset(self) -> None:
        """Comes first in each launch, since the last may have been cancelled during a pause."""
        if self._has_constructs:
            self._enqueue(self._all_words.zero_)

    def _enqueue(self, work: Any) -> None:
        control.call(work) if self._device.type == "cpu" else work()

    def capture(self, part: Generated, memory: Memory) -> None:
        """Records all the part's work in the open capture. Outside one, it runs."""
        kernel = part.fused.kernel
        paused = kernel.pause_words(self._words[part])[:1]
        label = next((each.label for each in part.fused.constructs if each.is_loop), None)
        if isinstance(part.fused, FusedLanes):
            return self._capture_lanes(part, memory, paused, label)
        with (
            tally.lent_words(self._device) if part.fused.draws else contextlib.nullcontext() as own
        ):
            launch = functools.partial(
                self._enqueue, functools.partial(self.launch, part, memory, own)
            )
            if kernel.code.pauses:
                control.capture_do_while(paused, launch, label=label, expected_iterations=1)
            else:
                launch()

    def _capture_lanes(
        self, part: Generated, memory: Memory, paused: Tensor, label: str | None
    ) -> None:
        def go_on() -> None:
            with torch.inference_mode():
                paused.zero_()
            self.launch(part, memory, None, GO_ON)

        self._enqueue(functools.partial(self.launch, part, memory, None, BEGIN_AGAIN))
        if part.fused.kernel.code.pauses:
            body = functools.partial(self._enqueue, go_on)
            control.capture_while(paused, body, label=label, expected_iterations=1)

    def launch(
        self, part: Generated, memory: Memory, generator: Tensor | None, turn: int = 0
    ) -> None:
        """Launches the kernel once."""
        op = part.ops[0]
        given = [
            ir.apply_views(part.places[v].path, memory[part.places[v].buffer]) for v in op.operands
        ]
        with torch.inference_mode():
            tensors = [
                primitives.laid_out(t, like)
                for t, like in zip(given, part.fused.types, strict=True)
            ]
            words = [generator] if generator is not None else []
            part.fused.kernel.launch(self._scratch[part], self._words[part], tensors + words, turn)
            for target, written in list(zip(given, tensors, strict=True))[len(op.reads) :]:
                if written is not target:
                    primitives.assign(target, written)

    def is_paused(self, part: Generated) -> bool:
        return bool(part.fused.kernel.pause_words(self._words[part])[0])

    def _sites(self, steps: Steps, depth: int = 0) -> Iterator[tuple[Any, int]]:
        """The graph's own constructs and the generated parts, in the order of the text."""
        for step in steps:
            if isinstance(step, Generated) or not isinstance(step, Part):
                yield step, depth
            if not isinstance(step, Part):
                yield from self._sites(
                    step.then + step.otherwise if isinstance(step, Branch) else step.body, depth + 1
                )

    def frozen(self) -> "Launches":
        """A copy that goes on reporting the latest launch, which need not have ended."""
        if not self._has_constructs:
            return self
        other = copy.copy(self)
        pieces = self._all_words.clone().split([len(words) for words in self._words.values()])
        other._words = dict(zip(self._words, pieces, strict=True))
        return other

    def report(self, own: Report) -> Report:
        """Of the latest launch, which has ended."""
        if not self._has_constructs:
            return own
        loops: list[Any] = []
        branches: list[Any] = []
        own_loops, own_branches = itertools.count(), itertools.count()
        for step, _ in self._sites(self._steps):
            if not isinstance(step, Generated):
                branches.append(next(own_branches)) if isinstance(step, Branch) else loops.append(
                    next(own_loops)
                )
                continue
            kernel, words = step.fused.kernel, self._words[step].cpu()
            around = next(own_loops) if kernel.code.pauses else 0
            counts = counts_of(step.fused.constructs, kernel.count_rows(words))
            unfinished = step.fused.unfinished(int(kernel.pause_words(words)[0]))
            for at, (label, is_loop, _) in enumerate(step.fused.constructs):
                entry = label, counts[at], at in unfinished and own.loops[around].cancelled
                (loops if is_loop else branches).append(entry)
        return _native.spliced_report(own, loops, branches)

    def explain(self, own: Plan) -> Plan:
        entries: list[Any] = []
        positions = itertools.count()
        for step, depth in self._sites(self._steps):
            if not isinstance(step, Generated):
                entries.append(next(positions))
                continue
            code = step.fused.kernel.code
            if code.pauses:
                next(positions)
            entries += [
                (c.label, c.is_loop, depth + c.depth, code.form, step.fused.reason)
                for c in step.fused.constructs
            ]
        return _native.spliced_plan(own, entries) if self._has_constructs else own
