"""Which nodes of a program the generator takes."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence

import torch

from ... import ir
from ...ir import operators
from .kernel import Kernel, new_text, setting
from .text import NotCovered, Text
from .translate import Translator, draws

BRIEF = 20_000
"""The cycles of a few launches, which is the least that a library's sort or solve takes."""

_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "convolution", "_euclidean_dist"}
# The generator's algorithms for these suit only small sizes, and its estimates know no others.
_FOR_SMALL_SIZES = ("sort", "topk", "solve", "cholesky", "linalg_inv", "det")


def uses_in(nodes: Sequence[ir.Node]) -> Counter[ir.Value]:
    everything = list(ir.walk(nodes))
    yields = (value for node in everything for region in node.regions for value in region.yields)
    return Counter(itertools.chain(yields, *(node.operands for node in everything)))


class Rules:
    """Whether the rules can translate a node, with all that is inside it."""

    def __init__(self, program: ir.Program) -> None:
        self._device = program.device
        self.uses = uses_in(program.body.nodes) + Counter(program.body.yields)
        self.cover = functools.cache(self._cover)

    def _cover(self, node: ir.Node) -> bool:
        if node.regions:
            return all(self.cover(inner) for region in node.regions for inner in region.nodes)
        return self.alone(node) is not None

    def alone(self, node: ir.Node) -> Text | None:
        """A program of one operator."""
        try:
            translator = Translator(text := new_text(self._device), None)
            translator.values |= {value: translator.input(value) for value in node.operands}
            if text.is_cuda and draws([node]):
                text.generator = (text.define("input", torch.int64, ()),) * 2
            translator.nodes([node])
            made = (v for v in node.results if v in translator.values or self.uses[v])
            text.lines += [f"output {translator.values[value]}" for value in made]
        except NotCovered:
            return None
        return text


class Coverage:
    """The operators for ordinary kernels, which leave to the libraries what those do faster."""

    def __init__(self, program: ir.Program) -> None:
        self._device, self._rules = program.device, Rules(program)
        self._plans: dict[str, Kernel] = {}
        self._opaque: set[ir.Value] = set()
        """The views that the rules cannot make."""
        for op in ir.walk(program.body.nodes):
            is_view = isinstance(op, ir.Op) and op.is_view
            if is_view and (op.operands[0] in self._opaque or not self._rules.cover(op)):
                self._opaque.add(op.results[0])
        self.has = functools.cache(self._has)

    def plan(self, text: Text) -> Kernel:
        """One kernel serves all parts that have the same text, as the layers of a model do."""
        if (key := str(text)) not in self._plans:
            self._plans[key] = Kernel(text, self._device, is_ordinary=True)
        return self._plans[key]

    def _has(self, op: ir.Op) -> bool:
        if operators.is_undefined(op) or not self._opaque.isdisjoint(op.operands):
            return False
        if any(value.type.overlaps() for value in op.results) or not (
            text := self._rules.alone(op)
        ):
            return False
        name = operators.name_of(op) if setting() != "always" else ""
        if name not in _PRODUCTS and not any(word in name for word in _FOR_SMALL_SIZES):
            return True
        try:
            code = self.plan(text).code
        except NotCovered:
            return False
        return code.cycles <= (code.separate_cycles if name in _PRODUCTS else BRIEF)
