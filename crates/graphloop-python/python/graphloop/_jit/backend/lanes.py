"""How many lanes run one program: in one generated kernel, or together under masks."""

import contextlib
import math
from collections.abc import Callable

from .. import ir, passes
from ..ir import operators
from ..ir.staging import NotStaged
from ..passes.batching import batch
from ..refusal import refuse
from .generated import choose
from .generated.fused import Fused, FusedLanes
from .generated.kernel import is_on
from .generated.lanes import LanesCode
from .generated.text import NotCovered, require

IDLING = 1.5
"""A guess of how many times the mean lane's passes the longest lane makes."""


def way_for(
    program: ir.Program,
    strides: dict[ir.Value, tuple[int, ...]],
    lanes: int,
    masked: Callable[[], ir.Program | None],
    limit: int | None,
    *,
    may_generate: bool,
) -> LanesCode | ir.Program | None:
    """A compiled kernel, or what `masked` gives, whichever seems faster. See `LanesCode`."""
    try:
        require(may_generate and is_on(program.device), "these options")
        planned = LanesCode(program.body, strides, lanes, program.device, limit)
        require((cycles := planned.kernel.code.cycles) <= choose.LONGEST, "lanes of this size")
    except NotCovered:
        return masked()
    batched = None if planned.is_by_threads else masked()
    if not batched or cycles <= IDLING * _cycles(batched):
        with contextlib.suppress(NotCovered):
            planned.kernel.compile()
            return planned
    return batched


def _cycles(program: ir.Program) -> float:
    """An estimate of its time."""
    outputs = dict.fromkeys(value for value in program.outputs if value not in program.body.params)
    try:
        code = Fused(program.body.nodes, [*outputs], program.device, None).kernel.code
    except NotCovered:
        return math.inf
    return min(code.cycles, code.separate_cycles)


def place(program: ir.Program, limit: int | None, *, is_fused: bool, may_generate: bool) -> None:
    """Replaces each `Mapped` operator."""
    has_masks = False
    for region in program.regions():
        old, region.nodes = region.nodes, []
        for node in old:
            if not (mapped := ir.Mapped.of(node)):
                region.nodes.append(node)
                continue
            assert isinstance(node, ir.Op)
            way = _way(node, mapped, limit, may_generate)
            if isinstance(way, LanesCode):
                region.nodes += FusedLanes(node, mapped.program, way).nodes()
            else:
                passes.run(way, passes.pipeline(is_fused=is_fused))
                region.nodes += _inlined(way, node)
                has_masks = True
    passes.run(program, passes.TIDY if has_masks else [])


def _way(
    op: ir.Op, mapped: ir.Mapped, limit: int | None, may_generate: bool
) -> LanesCode | ir.Program:
    lane, params = mapped.program, mapped.program.body.params

    def masked() -> ir.Program | None:
        with contextlib.suppress(NotStaged, RuntimeError):
            return batch(lane, mapped.lanes, params[: mapped.batched], mapped.randomness)
        return None

    strides = {
        param: (0,) * (at >= mapped.batched) + given.type.stride
        for at, (param, given) in enumerate(zip(params, op.args, strict=True))
    }
    way = way_for(lane, strides, mapped.lanes, masked, limit, may_generate=may_generate)
    if way is None:
        cause = "the lanes of `torch.vmap` have an operator that can run only for one at a time"
        refuse(cause, "Use operators that `torch.vmap` has rules for.", op.line)
    return way


def _inlined(batched: ir.Program, op: ir.Op) -> list[ir.Node]:
    body, nodes = batched.body, list[ir.Node]()
    copies = {
        param: given
        if given.type.layout == param.type.layout
        else operators.append(nodes, operators.copy(given, param.type, op.line))
        for param, given in zip(body.params, op.args, strict=True)
    }
    nodes += ir.clone_nodes(body.nodes, copies)
    for last, result in zip(body.yields, op.results, strict=True):
        nodes.append(copy := operators.copy(copies[last], result.type, op.line))
        copy.results = [result]
    return nodes
