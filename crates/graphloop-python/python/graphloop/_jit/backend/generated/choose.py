"""Chooses the runs with loops or branches that become one kernel each, and puts those in place."""

import itertools

from ... import ir
from ...ir import operators
from .coverage import Rules, uses_in
from .fused import Fused
from .kernel import is_on, setting
from .text import NotCovered

LONGEST = 3e9
"""A kernel can pause only between passes. This estimate means about 50 ms for each."""
APART = 20_000
"""The cycles that a few more launches take, if work beside a loop is left out of its kernel."""


def fuse(program: ir.Program, limit: int | None) -> None:
    """`limit` caps the passes of each loop."""
    if is_on(program.device):
        _Chooser(program, limit).region(program.body)


def _is_free(node: ir.Node) -> bool:
    """Whether it needs no kernel."""
    return isinstance(node, ir.Op) and (node.is_view or operators.is_undefined(node))


class _Chooser:
    def __init__(self, program: ir.Program, limit: int | None) -> None:
        self._device, self._limit = program.device, limit
        self._rules = Rules(program)

    def region(self, region: ir.Region) -> None:
        if not any(node.regions for node in region.nodes):
            return
        runs = [(key, list(run)) for key, run in itertools.groupby(region.nodes, self._rules.cover)]
        region.nodes = []
        for is_covered, run in runs:
            region.nodes += self._run(run) if is_covered else self._inside(run)

    def _inside(self, nodes: list[ir.Node]) -> list[ir.Node]:
        for node in nodes:
            for inner in node.regions:
                self.region(inner)
        return nodes

    def _run(self, run: list[ir.Node]) -> list[ir.Node]:
        """The whole run if that gains, or else each of its pieces, or their insides."""
        if not any(node.regions for node in run):
            return run
        pieces = [
            list(piece) for _, piece in itertools.groupby(run, lambda node: node.regions and node)
        ]
        for at, piece in enumerate(pieces):
            if self._is_better_apart(piece):
                before, after = (
                    [*itertools.chain(*row)] for row in (pieces[:at], pieces[at + 1 :])
                )
                return self._run(before) + piece + self._run(after)
        if (whole := self._attempt(run)) is not None:
            return whole
        if len(pieces) == 1:
            return self._inside(run)
        return [node for piece in pieces for node in self._run(piece)]

    def _is_better_apart(self, piece: list[ir.Node]) -> bool:
        """Whether straight code has products that cuBLAS makes faster, launches included."""
        products = [node for node in piece if operators.name_of(node).endswith("mm")]
        if not products or setting() == "always":
            return False
        try:
            code = Fused(products, [n.results[0] for n in products], self._device, None).kernel.code
        except NotCovered:
            return True
        return code.cycles > code.separate_cycles + APART

    def _attempt(self, run: list[ir.Node]) -> list[ir.Node] | None:
        inside = uses_in(run)
        needed = {v for node in run for v in node.results if self._rules.uses[v] > inside[v]}
        # What needs no kernel is made again after it, so that no view or garbage is written out.
        after: list[ir.Node] = []
        for node in reversed(run):
            if _is_free(node) and node.results[0] in needed:
                after.insert(0, node)
                needed = needed - {node.results[0]} | set(node.operands)
        outputs = [value for node in run for value in node.results if value in needed]
        if not outputs:
            return None
        try:
            fused = Fused(run, outputs, self._device, self._limit)
            code = fused.kernel.code
            if code.cycles > min(code.separate_cycles, LONGEST) and setting() != "always":
                return None
            fused.kernel.compile()
        except NotCovered:
            return None
        return fused.nodes() + after
