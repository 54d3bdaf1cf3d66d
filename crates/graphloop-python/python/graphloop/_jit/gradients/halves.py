"""The forward and the backward program of a primal, and the memory that they share."""

from collections.abc import Sequence

import torch

from .. import ir, passes
from ..ir import operators
from ..ir.operators import aten
from ..refusal import Line
from . import activity, marks, variables
from .builder import Builder, Slope, Slopes
from .primal import Primal
from .reverse import Reverse, Size
from .variables import Variable


class Halves:
    forward: ir.Program
    """It takes the primal's inputs, and then `shared`."""
    backward: ir.Program
    """It takes the gradient of each output and, if there are several, a vector that says which of
    those are there. Then come the primal's `saved` inputs, its constants, and `shared`. It gives
    the gradients of `reached`, and then a vector of flags if there are `unsure` ones."""

    def __init__(self, primal: Primal, sizes: Sequence[Size], line: Line, *, is_lane: bool) -> None:
        self.sizes, self._line, self.inputs = sizes, line, len(primal.inputs)
        self.returned = len(primal.returned)
        self.repeats = any(size.levels for size in sizes)
        """Whether the backward pass makes passes again, from checkpoints."""
        self.forward = forward = ir.clone(primal.program)
        outputs = [forward.outputs[at] for at in primal.outputs]
        active = activity.active(forward, primal.inputs, outputs)
        reverse = Reverse(forward, active, sizes, is_lane=is_lane)
        self.totals = [Variable() for _ in sizes]
        self.longest = [Variable() for _ in sizes]
        """Each loop's passes in a call, and the most of them in a row."""
        self.backward = self._backward(primal, reverse, outputs)
        counted = [
            at for at, loop in enumerate(reverse.loops) if not active.isdisjoint(loop.results)
        ]
        self._count({reverse.loops[at]: at for at in counted})
        for program in (forward, self.backward):
            marks.drop_marks(program)
        counts = [row[at] for row in (self.totals, self.longest) for at in counted]
        variables.prune([forward, self.backward], counts)
        written = variables.stored(forward.body.nodes)
        read, own = (
            find(self.backward.body.nodes) for find in (variables.loaded, variables.stored)
        )
        scratch = [each for each in own if each.is_tape]
        kept = [each for each in read if each in written]
        limited = [
            at for at in counted if sizes[at].levels or any(v.loop == at for v in kept + scratch)
        ]
        self.scratch = {*scratch}
        """The tapes that only the backward pass uses."""
        self.limits = {
            (self.longest if sizes[at].levels else self.totals)[at]: sizes[at].passes
            for at in limited
        }
        """The counts that a call may outgrow."""
        shared = dict.fromkeys([*counts * bool(limited), *kept, *scratch])
        self.shared: list[Variable] = sorted(shared, key=lambda each: not each.is_count)
        """The counts come first."""
        self._bind(forward, [], [each for each in self.shared if each in written])
        self._bind(self.backward, self.shared, scratch)
        self._sort_out(primal)

    @property
    def nbytes(self) -> int:
        return sum(each.type.nbytes for each in self.shared)

    def shortfall(self, counts: dict[Variable, int]) -> list[list[int]] | None:
        """Each loop's `totals` and `longest`, if these counts have outgrown the tapes."""
        if all(counts[count] <= limit for count, limit in self.limits.items()):
            return None
        return [[counts.get(each, 0) for each in row] for row in (self.totals, self.longest)]

    def bytes_of(self, loop: int) -> int:
        return sum(each.type.nbytes for each in self.shared if each.loop == loop)

    def _builder(self, nodes: list[ir.Node]) -> Builder:
        return Builder(nodes, self.forward.device, self._line)

    def _backward(self, primal: Primal, reverse: Reverse, outputs: list[ir.Value]) -> ir.Program:
        back = ir.Region([ir.Value(value.type.dense()) for value in outputs])
        out, slopes = self._builder(back.nodes), Slopes()
        given: list[Slope | None] = [*map(Slope, back.params)]
        if outputs[1:]:
            back.params.append(flags := ir.Value(ir.Type((len(outputs),), (1,), torch.bool)))
            for at, value in enumerate(back.params[:-1]):
                given[at] = Slope(value, (out.view(flags, aten.select.int, 0, at),))
        reverse.hand(outputs, given, slopes, out)
        reverse.region(self.forward.body, slopes, out)
        for value in primal.inputs:
            slope, like = slopes.get(value), value.type.dense()
            back.yields += [out.laid_out(slope.value, like) if slope else out.fill(0, like)]
            back.yields += [out.flag(slope)]
        back.yields.append(out.test(aten.eq.Scalar, out.load(reverse.is_short), 0))
        constants = self.forward.constants
        reverse.keep(self.forward.body, back, self._line, kept=[*primal.saved, *constants])
        back.params += [*primal.saved, *(each for each in constants if each not in primal.saved)]
        return ir.Program(self.forward.device, back, [], dict(constants))

    def _count(self, loops: dict[ir.While, int]) -> None:
        for region in self.forward.regions():
            old, out = [*region.nodes], self._builder(region.nodes)
            region.nodes.clear()
            for node in old:
                region.nodes.append(node)
                if isinstance(node, ir.While) and node in loops:
                    out.change(self.totals[loops[node]], aten.add.Tensor, node.results[-1])
                    out.change(self.longest[loops[node]], aten.maximum.default, node.results[-1])

    def _bind(self, program: ir.Program, given: list[Variable], written: list[Variable]) -> None:
        """Makes inputs of the shared variables. The counts that are not `given` begin as zero."""
        body, start = program.body, self._builder([])
        inputs = {each: ir.Value(each.type) for each in self.shared}
        contents: dict[Variable, ir.Value] = {}
        for each in dict.fromkeys(variables.loaded(body.nodes) + variables.stored(body.nodes)):
            if each.is_count and each not in given:
                contents[each] = start.fill(0, each.type)
            elif each in inputs:
                contents[each] = inputs[each]
            else:
                contents[each] = start.emit(
                    operators.undefined(each.type, program.device, self._line)
                )
        variables.to_ssa(body, contents)
        body.nodes[:0] = start.nodes
        body.params += inputs.values()
        body.yields[:0] = [contents[each] for each in written]
        program.written[:0] = [inputs[each] for each in written]

    def _sort_out(self, primal: Primal) -> None:
        """Leaves only the flags that may differ from call to call, as one output."""
        program = self.backward
        passes.run(program, [*passes.TIDY, passes.sink_results, *passes.TIDY])
        makers = {value: node for node in program.body.nodes for value in node.results}
        *pairs, is_whole = program.outputs
        known = [operators.constant_of(makers.get(flag)) for flag in pairs[1::2]]
        self.reached = [at for at, flag in enumerate(known) if flag is not False]
        """The places of those of the primal's inputs that may get a gradient."""
        self.unsure = [at for at, flag in enumerate(known) if flag is None]
        """Those that may not. After their flags comes one that is off if the tapes ran short."""
        outputs = [pairs[2 * at] for at in self.reached]
        self.has_flags = bool(self.unsure) or self.repeats
        if self.has_flags:
            flags = [*(pairs[2 * at + 1] for at in self.unsure), is_whole]
            outputs.append(self._builder(program.body.nodes).call(aten.stack.default, flags))
        program.body.yields[len(program.written) :] = outputs
