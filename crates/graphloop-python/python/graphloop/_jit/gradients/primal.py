"""Finding whether a program needs a gradient, and preparing it for differentiation."""

from dataclasses import dataclass

from .. import ir, passes
from ..ir import operators, primitives
from ..ir.operators import append, aten
from ..refusal import refusal
from ..tracing.marks import as_before, attach
from . import activity, marks, templates

_UNSEEN = (
    "what needs a gradient is written in place to a detached tensor",
    "Write to a `.clone()` of that.",
)


@dataclass
class Primal:
    program: ir.Program
    """Simplified, and still with its marks."""
    inputs: list[ir.Value]
    """Those that get a gradient."""
    outputs: list[int]
    """The places of the outputs that have one."""
    returned: list[ir.Value]
    """The inputs whose new contents need a gradient. Those are now the first outputs."""
    saved: list[ir.Value]
    """The inputs that autograd would save, and so would see a change in."""


def prepare(
    program: ir.Program,
    needs: dict[ir.Value, bool],
    followed: list[bool],
    pipeline: list[passes.Pass],
    *,
    is_forced: bool,
) -> Primal | None:
    """Without a gradient to take, the program stays as it is, unless it `is_forced`.

    `needs` has the inputs that need one, and says which are leaves. `followed` says whether one
    may come back through each output.
    """
    varies, body = activity.varying(program, needs), program.body
    finals = dict(zip(program.written, body.yields, strict=False))
    returned = [each for each, final in finals.items() if final in varies and not needs.get(each)]
    outputs = [finals.pop(each) for each in returned] + program.outputs
    places = [at for at, is_so in enumerate([True] * len(returned) + followed) if is_so]
    if not (places := [at for at in places if outputs[at] in varies]) and not is_forced:
        return None
    program.written, body.yields = [*finals], [*finals.values(), *outputs]
    for region in program.regions():
        region.nodes = [new for node in region.nodes for new in _seen_writes(node, varies)]
    marks.drop_stops(program, varies.__contains__)
    for region in program.regions():
        region.nodes = [new for node in region.nodes for new in _whole_updates(node, varies)]
    active = activity.active(program, needs, [program.outputs[at] for at in places])
    saved = _saved(program, active).difference(finals, returned)
    passes.run(program, pipeline)
    inputs = [value for value in body.params if value in needs and value in active]
    return Primal(program, inputs, places, returned, [v for v in body.params if v in saved])


def _saved(program: ir.Program, active: set[ir.Value]) -> set[ir.Value]:
    """What the gradients of operators read, and the tensors that this is a view of at first."""
    found, behind = list[ir.Value](), dict[ir.Value, ir.Value]()
    for region in program.regions():
        for at, node in enumerate(region.nodes):
            if isinstance(node, ir.While):
                behind.update(zip(node.body.params, node.initial, strict=True))
            if not isinstance(node, ir.Op):
                continue
            if node.is_view or node.function is primitives.copy:
                behind[node.results[0]] = node.args[0]
            elif node.function is attach and not active.isdisjoint(node.results):
                found += ir.free_values(marks.backward_pass(region.nodes, at).nodes)
            elif node.function is not as_before and not active.isdisjoint(node.results):
                wanted = [value in active for value in node.operands]
                found += templates.saved_operands(node, wanted, program.device)
    seen = set[ir.Value | None]([None])
    while found:
        if (value := found.pop()) not in seen:
            seen.add(value)
            found += [behind[value]] if value in behind else []
    return {value for value in program.body.params if value in seen}


def _seen_writes(node: ir.Node, varies: set[ir.Value]) -> list[ir.Node]:
    """Has the gradient pass by a write that autograd does not see."""
    if not isinstance(node, ir.Op) or not activity.is_unseen_write(node):
        return [node]
    if not varies.isdisjoint(node.reads):
        raise refusal(*_UNSEEN, node.line)
    before, after, detach = list[ir.Node](), list[ir.Node](), (ir.View(aten.detach.default),)
    for at, base in enumerate(node.bases):
        if base in varies:
            node.bases[at] = operators.view_along(before, base, detach, node.line)
            result = node.results[place := len(node.picks) + at]
            node.results[place] = ir.Value(result.type)
            after.append(ir.Op(as_before, (node.results[place], base), [result], node.line))
    return [*before, node, *after]


def _whole_updates(node: ir.Node, varies: set[ir.Value]) -> list[ir.Node]:
    """Makes an update through a view one of a whole tensor, which a plain copy puts back."""
    if not isinstance(node, ir.Op) or varies.isdisjoint(node.results) or node.picks:
        return [node]
    if len(node.bases) != 1 or node.targets != [*node.args[:1]] or not node.args[0].path:
        return [node]
    if node.function is aten.copy_.default:
        return [node]
    nodes, target, line = list[ir.Node](), node.args[0], node.line
    view = operators.view_along(nodes, node.bases[0], target.path, line)
    old = append(nodes, operators.copy(view, view.type.dense(), line))
    back = operators.update(
        aten.copy_.default, node.bases[0], (ir.Value(old.type),), line, target.path
    )
    back.results, node.results = node.results, [back.args[1]]
    node.args, node.bases = (ir.Target(0), *node.args[1:]), [old]
    return [*nodes, node, back]
