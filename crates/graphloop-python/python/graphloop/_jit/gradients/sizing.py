"""How long the tapes are: a guess at first, and then what calls have needed, within a budget."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

from .. import ir
from .halves import Halves
from .reverse import Size

Make: TypeAlias = Callable[[Sequence[Size]], Halves]

FIRST_ROWS, FIRST_BYTES = 256, 32 << 20
"""What a loop's first tapes hold, unless that takes more than so much memory."""
INNER_PASSES = 4
"""The first guess for each run of a loop inside another."""
MOST_LEVELS = 4
"""Each level costs the time of one more forward pass, and four fit a million passes in 128 rows."""
_HEADROOMS = (2, 1.2, 1)
"""Longer tapes mean a new compilation, so they are made with room to spare if the budget allows."""


def _depths(nodes: list[ir.Node], depth: int = 0) -> list[int]:
    """How many loops lie around each loop."""
    found = []
    for node in nodes:
        found += [depth] * (is_loop := isinstance(node, ir.While))
        for region in node.regions:
            found += _depths(region.nodes, depth + is_loop)
    return found


def first_halves(program: ir.Program, make: Make, budget: int) -> Halves:
    depths = _depths(program.body.nodes)
    halves = make([Size(FIRST_ROWS * INNER_PASSES ** min(depth, 3)) for depth in depths])
    taken = sum(map(halves.bytes_of, range(len(depths))))
    if (share := min(FIRST_BYTES, budget) / max(taken, 1)) >= 1:
        return halves
    return make([Size(max(2, int(size.rows * share))) for size in halves.sizes])


def larger_halves(
    program: ir.Program, make: Make, budget: int, old: Halves, totals: list[int], longest: list[int]
) -> Halves:
    """For calls in which each loop makes so many passes in all, and so many in a row."""
    may_repeat = _may_repeat(program)
    if not any(size.levels for size in old.sizes):
        rows = [old.bytes_of(at) / size.rows for at, size in enumerate(old.sizes)]
        for room in _HEADROOMS:
            sizes = [Size(max(2, math.ceil(total * room))) for total in totals]
            if sum(row * size.rows for row, size in zip(rows, sizes, strict=True)) <= budget:
                return make(sizes)
        if not may_repeat:
            return make([Size(max(2, 2 * total)) for total in totals])
    # Run again by other kernels, an inner loop may round otherwise, and take a pass or two more.
    depths = _depths(program.body.nodes)
    spans = [n + (2 + n // 16) * bool(depth) for n, depth in zip(longest, depths, strict=True)]
    levels = [max(size.levels, 1) for size in old.sizes]
    while True:
        for room in _HEADROOMS:
            sizes = [Size(_root(n * room, k), k) for n, k in zip(spans, levels, strict=True)]
            halves = make(sizes)
            if sum(map(halves.bytes_of, range(len(sizes)))) <= budget:
                return halves
        deeper = [
            at
            for at, (rows, k) in enumerate(sizes)
            if k < MOST_LEVELS
            and (k + 1) * _root(spans[at], k + 1) < k * rows
            and halves.bytes_of(at)
        ]
        if not deeper:
            return halves
        levels[max(deeper, key=halves.bytes_of)] += 1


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
