"""How long the tapes are: a guess at first, and then what calls have needed, within a budget."""

import copy
import math
from collections.abc import Sequence

import torch

from .. import ir
from ..refusal import Line
from .halves import Halves
from .primal import Primal
from .reverse import Size

FIRST_ROWS, FIRST_BYTES = 256, 64 << 20
"""What a loop's first tapes hold, unless that takes more than so much memory."""
INNER_PASSES = 4
"""The first guess for each run of a loop inside another."""
MOST_LEVELS = 4
"""Each level costs the time of one more forward pass, and four fit a million passes in 128 rows."""
_HEADROOMS = (2, 1.2, 1)
"""Longer tapes mean a new compilation, so they are made with room to spare if the budget allows."""


class Sizing:
    halves: Halves

    def __init__(self, primal: Primal, budget: int, line: Line, lanes: int = 0) -> None:
        """Under `vmap`, so many lanes share the budget."""
        self._primal, self._line, self._lanes = primal, line, lanes
        self._budget, self._depths = budget / max(lanes, 1), _depths(primal.program.body.nodes)
        self._totals = self._longest = [0] * len(self._depths)
        self._make([Size(FIRST_ROWS * INNER_PASSES ** min(each, 3)) for each in self._depths])
        first = min(FIRST_BYTES / max(lanes, 1), self._budget)
        if (share := first / max(self._taken(), 1)) < 1:
            self._make([Size(max(2, int(size.rows * share))) for size in self.halves.sizes])

    def _make(self, sizes: Sequence[Size]) -> None:
        self.halves = Halves(self._primal, sizes, self._line, is_lane=bool(self._lanes))

    def _taken(self) -> int:
        return sum(map(self.halves.bytes_of, range(len(self._depths))))

    def larger(self, totals: list[int], longest: list[int]) -> "Sizing":
        """For calls in which each loop makes so many passes in all, and so many in a row."""
        new = copy.copy(self)
        new._totals = [*map(max, self._totals, totals)]
        new._longest = [*map(max, self._longest, longest)]
        if self.halves.repeats or not new._keep_every_pass():
            new._keep_checkpoints()
        return new

    def _keep_every_pass(self) -> bool:
        rows = [self.halves.bytes_of(at) / size.rows for at, size in enumerate(self.halves.sizes)]
        for room in _HEADROOMS:
            sizes = [Size(max(2, math.ceil(total * room))) for total in self._totals]
            needed = sum(row * size.rows for row, size in zip(rows, sizes, strict=True))
            if needed <= self._budget or (room == 1 and not _may_repeat(self._primal.program)):
                self._make(sizes)
                return True
        return False

    def _keep_checkpoints(self) -> None:
        """With the fewest levels that fit, or else in as little memory as can be."""
        # Run again by other kernels, an inner loop may round otherwise, and take a few more passes.
        pairs = zip(self._longest, self._depths, strict=True)
        spans = [passes + (2 + passes // 16) * bool(depth) for passes, depth in pairs]
        levels = [max(size.levels, 1) for size in self.halves.sizes]
        while True:
            for room in _HEADROOMS:
                self._make(
                    [Size(_root(n * room, k), k) for n, k in zip(spans, levels, strict=True)]
                )
                if self._taken() <= self._budget:
                    return
            deeper = [
                at
                for at, (rows, k) in enumerate(self.halves.sizes)
                if k < MOST_LEVELS and (k + 1) * _root(spans[at], k + 1) < k * rows
            ]
            if not any(map(self.halves.bytes_of, deeper)):
                return
            levels[max(deeper, key=self.halves.bytes_of)] += 1


def _depths(nodes: list[ir.Node], depth: int = 0) -> list[int]:
    """How many loops lie around each loop."""
    found = []
    for node in nodes:
        found += [depth] * (is_loop := isinstance(node, ir.While))
        for region in node.regions:
            found += _depths(region.nodes, depth + is_loop)
    return found


def _root(passes: float, levels: int) -> int:
    """The fewest rows with which so many levels hold them."""
    rows = max(2, int(passes ** (1 / levels)))
    return rows + (rows**levels < passes)


def _may_repeat(program: ir.Program) -> bool:
    """Whether its loops have no effects but draws from the default generator."""
    loops = [node for node in ir.walk(program.body.nodes) if isinstance(node, ir.While)]
    ops = (node for node in ir.walk(loops) if isinstance(node, ir.Op) and node.has_effect)
    return all(
        torch.Tag.nondeterministic_seeded in getattr(op.function, "tags", ())
        and op.kwargs.get("generator") is None
        for op in ops
    )
