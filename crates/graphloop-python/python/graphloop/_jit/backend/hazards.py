"""Cutting a run of operators so that no compiler gets a graph that overwrites what it still reads.

A compiler may compute any value late, inside the kernel that uses it. So a part may write one of
its arguments only if each element of that is read for nothing but the same element of other values,
or for a reduction. Its kernels are then right however they are fused.
"""

import itertools
from typing import TypeAlias

from .. import ir
from ..ir import operators
from ..passes.buffers import Buffer
from .parts import Place

Places: TypeAlias = dict[ir.Value, Place]
UNROLLED = 8
"""Inductor writes out a reduction of fewer elements, which then fuses as elementwise work does."""
_NEGLIGIBLE = 1024
"""So many bytes cost less than a kernel."""
_PRODUCTS = ("mm", "addmm", "bmm", "mv", "convolution")


def split(ops: list[ir.Op], places: Places) -> list[list[ir.Op]]:
    runs = []
    while hazard := _first_hazard(ops, places):
        at = _best_cut(ops, places, *hazard)
        runs.append(ops[:at])
        ops = ops[at:]
    return [*runs, ops]


def _is_long_reduction(op: ir.Op) -> bool:
    """Whether its result is kept in memory. A short one is computed wherever it is used."""
    if not operators.is_reduction(op):
        return False
    return op.reads[0].type.numel >= UNROLLED * op.results[0].type.numel


def _ends_a_kernel(op: ir.Op) -> bool:
    return _is_long_reduction(op) or operators.name_of(op) in _PRODUCTS


def _first_hazard(ops: list[ir.Op], places: Places) -> tuple[int, int] | None:
    """The first and the last place at which a cut would avoid it."""
    stored = {b for op in ops for v in op.results if (b := places[v].buffer).is_fixed or op.bases}
    origins: dict[Buffer, set[Buffer]] = {}
    """For what the run has computed, the arguments of which it may yet read the same element."""
    last_read, last_stray = dict[Buffer, int](), dict[Buffer, int]()
    written, updated = set[Buffer](), set[Buffer]()
    for at, op in enumerate(ops):
        is_elementwise, aligned, strays = operators.is_elementwise(op), set[Buffer](), set[Buffer]()
        bases = [places[value].buffer for value in op.bases]
        for value in op.reads + [v for v in op.bases if places[v].buffer in origins]:
            buffer, path = places[value]
            if buffer in updated:
                return at, at
            last_read[buffer] = at
            # A single element cannot be read at another index.
            sources = origins.get(buffer, {buffer} & stored if buffer.type.numel > 1 else set())
            last_read |= dict.fromkeys(sources, at)
            if not path and is_elementwise and value.type.shape == op.results[0].type.shape:
                aligned |= sources
            elif path or not _is_long_reduction(op):
                strays |= sources
        if strays & written:
            return at, at
        last_stray |= dict.fromkeys(strays, at)
        for buffer in bases:
            if buffer not in origins:
                if buffer in last_read:
                    return min(last_read[buffer] + 1, at), at
                updated.add(buffer)
        for buffer in (places[value].buffer for value in op.results):
            if buffer in last_stray or (buffer in updated and buffer not in bases):
                return min(last_stray.get(buffer, at) + 1, at), at
            written.add(buffer)
            if buffer not in updated:
                origins[buffer] = aligned
    return None


def _best_cut(ops: list[ir.Op], places: Places, first: int, last: int) -> int:
    """Where a kernel ends anyway if there is such a place, and the fewest bytes must be stored."""
    made: dict[Buffer, int] = {}
    crossings: dict[tuple[Buffer, int], int] = {}
    for at, op in enumerate(ops):
        for buffer in (places[value].buffer for value in op.operands):
            if buffer in made:
                crossings[buffer, made[buffer]] = at
        for buffer in (places[value].buffer for value in op.results):
            made.pop(buffer, None)
            made |= {} if _ends_a_kernel(op) else {buffer: at}
    changes = [0] * (len(ops) + 1)
    for (buffer, start), end in crossings.items():
        changes[start + 1] += buffer.type.nbytes
        changes[end + 1] -= buffer.type.nbytes
    crossing = list(itertools.accumulate(changes))
    cuts = range(first, last + 1)
    natural = [at for at in cuts if _ends_a_kernel(ops[at - 1])] or cuts
    return min(natural, key=lambda at: crossing[at] // _NEGLIGIBLE)
