"""A run of nodes as one operator, which one generated kernel computes."""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ... import ir
from ...ir import operators
from .kernel import Kernel, new_text
from .lanes import LanesCode
from .text import Text, require
from .translate import Translator, draws

IN_PLACE = 1 << 16
"""An update of a tensor with more bytes than this saves the copy of it."""


class Construct(NamedTuple):
    """A loop or branch inside a kernel."""

    label: str
    is_loop: bool
    depth: int


def constructs_of(nodes: Sequence[ir.Node], depth: int = 0) -> list[Construct]:
    """In the order of the text."""
    found = []
    for node in nodes:
        if node.regions:
            found.append(Construct(str(node.line), isinstance(node, ir.While), depth))
        for region in node.regions:
            found += constructs_of(region.nodes, depth + 1)
    return found


def counts_of(constructs: Sequence[Construct], rows: torch.Tensor) -> list[list[int]]:
    """Each construct's counts over all of a kernel's rows. A loop's last holds bits."""
    rows, found, end = rows.cpu(), [], 0
    totals = rows.tolist()[0] if len(rows) == 1 else rows.sum(0).tolist()
    for each in constructs:
        start, end = end, end + 2 + each.is_loop
        if each.is_loop and len(rows) > 1:
            totals[end - 1] = functools.reduce(int.__or__, rows[:, end - 1].unique().tolist())
        found.append(totals[start:end])
    return found


def _origins(nodes: Sequence[ir.Node]) -> dict[ir.Value, ir.Value]:
    """For the result of an update, a loop or a branch, the value that it began as."""
    origins: dict[ir.Value, ir.Value] = {}
    for node in nodes:
        if isinstance(node, ir.Op):
            pairs = [*zip(node.updated, node.bases, strict=True)]
        elif isinstance(node, ir.While):
            pairs = [*zip(node.results, node.initial, strict=True)]
        else:
            arms = [(_origins(arm.nodes), arm.yields) for arm in node.regions]
            firsts = ([inside.get(value, value) for value in yields] for inside, yields in arms)
            pairs = [(v, a) for v, a, b in zip(node.results, *firsts, strict=True) if a is b]
        origins |= {result: origins.get(first, first) for result, first in pairs}
    return origins


class Fused:
    """Its arguments are its inputs, and then a target for each output. Raises `NotCovered`."""

    def __init__(
        self,
        nodes: Sequence[ir.Node],
        outputs: Sequence[ir.Value],
        device: torch.device,
        limit: int | None,
    ) -> None:
        self._nodes, self._outputs, self._device, self._limit = nodes, outputs, device, limit
        self.constructs, self.draws = constructs_of(nodes), draws(nodes)
        require(not any(value.type.overlaps() for value in outputs), "an expanded result")
        free, origins = ir.free_values(nodes), _origins(nodes)
        large = (value for value in outputs if value.type.nbytes > IN_PLACE)
        updates = {origins[value]: value for value in large if origins.get(value) in free}
        self._bases = {output: base for base, output in updates.items()}
        self._inputs = [value for value in free if value not in updates]
        self.types = [value.type for value in (*self._inputs, *outputs)]
        """Of its arguments. A later pass may hand it a copy of one that has other strides."""
        self.kernel = Kernel(self._text(), device)
        """If it draws, its last argument holds the generator's seed and offset."""

    def _text(self) -> Text:
        translator = Translator(text := new_text(self._device), self._limit)
        translator.values |= {value: translator.input(value) for value in self._inputs}
        # Declared as inputs, so that all arguments keep their order.
        targets = [translator.input(value) for value in self._outputs]
        for value, target in zip(self._outputs, targets, strict=True):
            translator.values |= {self._bases[value]: target} if value in self._bases else {}
        with translator.drawing() if self.draws else contextlib.nullcontext():
            translator.nodes(self._nodes)
        for value, target in zip(self._outputs, targets, strict=True):
            text.lines.append(f"output {translator.values[value]} over {target}")
        return text

    def unfinished(self, paused_in: int) -> list[int]:
        """The positions of the constructs that are open, by the first pause word."""
        path: list[int] = []
        for at, each in enumerate(self.constructs):
            path[each.depth :] = [at]
            paused_in -= each.is_loop
            if each.is_loop and not paused_in:
                return path
        return []

    @property
    def reason(self) -> str:
        """Why it is one kernel, for `explain()`."""
        gain = self.kernel.code.separate_cycles / self.kernel.code.cycles
        return f"all its work is covered, and separate kernels would take {gain:.1f} times as long"

    def nodes(self) -> list[ir.Node]:
        """What stands for the run in the program."""
        line, made = self._nodes[0].line, list[ir.Node]()
        bases = [
            self._bases.get(value)
            or operators.append(made, operators.undefined(value.type, self._device, line))
            for value in self._outputs
        ]
        args = (*self._inputs, *map(ir.Target, range(len(bases))))
        return [
            *made,
            ir.Op(
                self, args, list(self._outputs), line, picks=(), bases=bases, has_effect=self.draws
            ),
        ]


class FusedLanes(Fused):
    """A `Mapped` operator, whose lanes each have a thread or a block."""

    reason = "each lane of torch.vmap runs by itself"

    def __init__(self, op: ir.Op, lane: ir.Program, code: LanesCode) -> None:
        self._nodes, self._device, self._bases = [op], lane.device, {}
        self._inputs, self._outputs = [op.args[at] for at in code.used], op.results
        self.constructs, self.draws = constructs_of(lane.body.nodes), False
        self.types = [value.type for value in self._inputs] + code.outputs
        self.kernel = code.kernel

    def unfinished(self, paused_in: int) -> list[int]:
        """Its word tells only whether some lane has paused."""
        return [at for at, each in enumerate(self.constructs) if paused_in and not each.depth]
