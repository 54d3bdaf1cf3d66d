"""Activity analysis: the values between an input that needs a gradient and an output."""

import collections
from collections.abc import Iterable

from .. import ir
from ..ir.operators import aten
from ..tracing.autograd import is_differentiable
from ..tracing.marks import as_before, attach
from . import templates


def is_unseen_write(op: ir.Op) -> bool:
    """Whether it writes a tensor behind autograd's back."""
    return any(view.function is aten.detach.default for each in op.targets for view in each.path)


def sources(op: ir.Op) -> list[ir.Value]:
    """The operands that a gradient may go to."""
    if op.function is aten.detach.default:
        return []
    if op.function is as_before:
        return op.operands[1:]
    return op.args[2] if op.function is attach else op.operands


def _phis(program: ir.Program) -> Iterable[tuple[ir.Value, ir.Value]]:
    """Each value that becomes another at the edge of a region, with that other."""
    for node in ir.walk(program.body.nodes):
        for region in node.regions:
            yield from zip(region.yields, node.results, strict=True)
        if isinstance(node, ir.While):
            yield from zip(node.initial, node.results, strict=True)
            yield from zip(node.results, node.body.params, strict=True)


def varying(program: ir.Program, inputs: Iterable[ir.Value]) -> set[ir.Value]:
    """The values that depend on the inputs, as autograd sees it."""
    following, users = collections.defaultdict(list), collections.defaultdict(list)
    for source, phi in _phis(program):
        following[source].append(phi)
    for node in ir.walk(program.body.nodes):
        if isinstance(node, ir.Op):
            for value in sources(node):
                users[value].append(node)
    found, pending = set[ir.Value](), collections.deque(inputs)
    ops: dict[ir.Op, None] = {}
    while pending or ops:
        if not pending:
            del ops[op := next(iter(ops))]
            if found.issuperset(op.results):
                continue
            if op.function in (attach, as_before) or is_unseen_write(op):
                vary: Iterable[bool] = [is_differentiable(value.type) for value in op.results]
            else:
                wanted = [value in found for value in op.operands]
                vary = templates.varying_results(op, wanted, program.device)
            pending += (value for value, does in zip(op.results, vary, strict=True) if does)
        elif (value := pending.popleft()) not in found:
            found.add(value)
            pending += following[value]
            ops |= dict.fromkeys(users[value])
    return found


def active(
    program: ir.Program, inputs: Iterable[ir.Value], outputs: Iterable[ir.Value]
) -> set[ir.Value]:
    """The values that lie between the two. A carried value is so both inside its loop and after."""
    varies, before = varying(program, inputs), collections.defaultdict(list)
    for source, phi in _phis(program):
        before[phi].append(source)
    for node in ir.walk(program.body.nodes):
        if isinstance(node, ir.Op):
            before.update(dict.fromkeys(node.results, sources(node)))
        elif isinstance(node, ir.While):
            for result, param in zip(node.results, node.body.params, strict=True):
                before[result].append(param)
    found, pending = set[ir.Value](), [*outputs]
    while pending:
        if (value := pending.pop()) in varies and value not in found:
            found.add(value)
            pending += before[value]
    return found
