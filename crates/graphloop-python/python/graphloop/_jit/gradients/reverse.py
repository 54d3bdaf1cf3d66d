"""Writing a program's backward pass, which takes its branches and runs its loops in reverse.

Each region keeps what its backward pass reads on tapes of its own, a row for each time that it
runs. A loop with *checkpoints* keeps only what it carries, and only every so many passes. Its
backward pass runs each stretch between two checkpoints again, as a loop with closer ones. That is
the multi-level scheme of Dauvergne and Hascoët (2006): with L levels, n passes take L n^(1/L) rows,
and each pass is made L more times.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from .. import ir
from ..ir import operators, primitives
from ..ir.operators import aten
from ..ir.values import BOOL
from ..refusal import Line, refusal
from ..tracing.marks import attach
from . import marks, residuals, rules
from .builder import Builder, Slope, Slopes, either
from .variables import COUNT, Variable
from .weights import Factors, Weights


class Size(NamedTuple):
    """Of one loop's tapes."""

    rows: int
    levels: int = 0
    """Of checkpoints. Without any, every pass of every run of the loop has a row."""

    @property
    def passes(self) -> int:
        """How many the tapes hold."""
        return self.rows ** max(self.levels, 1)  # type: ignore[no-any-return]


Row: TypeAlias = Callable[[Builder], ir.Value]


def _first_row(out: Builder) -> ir.Value:
    return out.fill(0, COUNT)


class Reverse:
    def __init__(
        self, program: ir.Program, active: set[ir.Value], sizes: Sequence[Size], *, is_lane: bool
    ) -> None:
        """It changes the program. There is a size for each loop, in the order of the text."""
        self._device, self._active, self._is_lane = program.device, active, is_lane
        self.loops = [node for node in ir.walk(program.body.nodes) if isinstance(node, ir.While)]
        self._sizes = {loop: (at, sizes[at]) for at, loop in enumerate(self.loops)}
        for region in program.regions():
            self._count_passes(region)
        self._around: tuple[int | None, int] = None, 1
        """The loop whose passes bound the runs of the region in hand, and that bound."""
        self._weights: Weights | None = None
        self.is_short = Variable()
        """Above zero if a loop that was run again has outgrown its checkpoints."""

    def builder(self, nodes: list[ir.Node], line: Line) -> Builder:
        return Builder(nodes, self._device, line)

    def _count_passes(self, region: ir.Region) -> None:
        """Has each loop in it carry the number of passes that it has made, as its last value."""
        loops = [node for node in region.nodes if isinstance(node, ir.While)]
        for loop in loops:
            region.nodes.insert(0, zero := operators.fill(0, COUNT, self._device, loop.line))
            loop.initial += zero.results
            loop.results.append(ir.Value(COUNT))
            loop.body.params.append(counter := ir.Value(COUNT))
            body = self.builder(loop.body.nodes, loop.line)
            loop.body.yields.append(body.count(aten.add.Scalar, counter, 1))

    def region(self, region: ir.Region, slopes: Slopes, out: Builder) -> None:
        """Takes the gradients of a region's values back to those of the values that it reads."""
        after: dict[ir.Node, list[ir.Node]] = {}
        factors: Factors = {}
        for at, node in reversed([*enumerate(region.nodes)]):
            if not any(value in slopes for value in node.results):
                continue
            out.line = node.line
            if isinstance(node, ir.While):
                self._loop(node, slopes, out, self.builder(after.setdefault(node, []), node.line))
            elif isinstance(node, ir.Cond):
                self._cond(node, slopes, out)
            elif isinstance(node, ir.Op) and node.function is attach:
                self._attached(node, marks.backward_pass(region.nodes, at), slopes, out)
            elif isinstance(node, ir.Op):
                active = [value for value in node.operands if value in self._active]
                if self._weights and (slope := slopes.get(node.results[0])):
                    put_off = self._weights.take(out, node, slope, factors)
                    active = [value for value in active if value is not put_off]
                rules.backward(out, node, slopes, active)
        if self._weights:
            self._weights.append(out, factors, *self._around)
        region.nodes[:] = [each for node in region.nodes for each in (node, *after.get(node, ()))]

    def hand(
        self, values: list[ir.Value], given: list[Slope | None], slopes: Slopes, out: Builder
    ) -> None:
        for value, slope in zip(values, given, strict=False):
            if slope and value in self._active:
                out.add(slopes, value, slope)

    def _attached(self, op: ir.Op, rule: ir.Region, slopes: Slopes, out: Builder) -> None:
        given = [slopes.pop(value, None) for value in op.results]
        params = {rule.params[0]: out.fill(True, BOOL)}
        for param, slope in zip(rule.params[1:], given, strict=True):
            params[param] = out.laid_out(out.settled(slope, param)[0], param.type)
        when = either(*filter(None, given))
        if when and any(isinstance(node, ir.While) for node in ir.walk(rule.nodes)):
            # Its loops might never end on zeros.
            params[rule.params[0]] = out.flag(Slope(rule.params[0], when))
        ir.substitute(rule, lambda value: params.get(value, value))
        out.nodes += rule.nodes
        found = iter(rule.yields)
        for value, gradient in zip(op.args[2], op.args[3], strict=True):
            made = next(found) if isinstance(gradient, ir.Value) else None
            if value in self._active and isinstance(gradient, str):
                cause = f"the backward pass of an `autograd.Function` cannot be traced: {gradient}"
                raise refusal(cause, "Apply it outside the loop.", op.line)
            if value in self._active and made:
                out.add(slopes, value, rules.fitted(out, Slope(made, when, False), value))

    def keep(
        self,
        region: ir.Region,
        back: ir.Region,
        line: Line,
        rows: tuple[Row, Row] = (_first_row, _first_row),
        height: Variable | None = None,
        kept: Sequence[ir.Value] = (),
    ) -> None:
        """Gives a backward pass what it reads of its region. `rows` gives the row in each."""
        saved, again = residuals.choose(region, ir.read_from_around(back), kept)
        ahead, behind = self.builder(region.nodes, line), self.builder([], line)
        there, here, copies = rows[0](ahead), rows[1](behind), dict[ir.Value, ir.Value]()
        for value in saved:
            tape = Variable.tape(value.type, self._around[1], self._around[0], height)
            ahead.write(tape, there, value)
            copies[value] = behind.read(tape, here, value.type)
        behind.nodes += ir.clone_nodes(again, copies)
        ir.substitute(back, lambda value: copies.get(value, value))
        back.nodes[:0] = behind.nodes

    def _outer(self, node: ir.Node) -> list[ir.Value]:
        """The values from around a construct that get a gradient inside it."""
        read = (v for each in node.regions for v in ir.read_from_around(each))
        return [value for value in dict.fromkeys(read) if value in self._active]

    def _cond(self, cond: ir.Cond, slopes: Slopes, out: Builder) -> None:
        given, outer = [slopes.pop(value, None) for value in cond.results], self._outer(cond)
        arms = [self._arm(arm, given, outer, slopes, cond.line) for arm in cond.regions]
        results = [ir.Value(value.type) for value in arms[0].yields]
        out.nodes.append(ir.Cond(cond.test, arms[0], arms[1], results, cond.line, cond.is_guard))
        slopes.update(zip(outer, _slopes_in(results), strict=True))

    def _arm(
        self,
        arm: ir.Region,
        given: list[Slope | None],
        outer: list[ir.Value],
        slopes: Slopes,
        line: Line,
    ) -> ir.Region:
        back, own = ir.Region(), {value: slopes[value] for value in outer if value in slopes}
        out, height = self.builder(back.nodes, line), Variable()
        self.hand(arm.yields, given, own, out)
        self.region(arm, own, out)
        back.yields = [each for value in outer for each in out.settled(own.get(value), value)]

        def push(ahead: Builder) -> ir.Value:
            row = ahead.load(height)
            ahead.change(height, aten.add.Scalar, 1)
            return row

        def pop(behind: Builder) -> ir.Value:
            behind.change(height, aten.sub.Scalar, 1)
            return behind.load(height)

        self.keep(arm, back, line, (push, pop), height)
        return back

    def _loop(self, loop: ir.While, slopes: Slopes, out: Builder, after: Builder) -> None:
        (which, size), line = self._sizes[loop], loop.line
        places = [at for at, value in enumerate(loop.results) if value in self._active]
        outer = self._outer(loop)
        body = self._copy(loop.body) if size.levels else loop.body
        passes = loop.results[-1]
        initial = [out.test(aten.gt.Scalar, passes, 0), passes]
        for at in places:
            initial += out.settled(slopes.pop(loop.results[at], None), loop.results[at])
        initial += [each for value in outer for each in out.settled(slopes.get(value), value)]
        back = ir.Region([ir.Value(value.type) for value in initial])
        inside, stride = self.builder(back.nodes, line), size.rows ** max(size.levels - 1, 0)
        row = inside.count(aten.sub.Scalar, back.params[1], 1)
        if stride > 1:
            row = inside.count(aten.floor_divide.Scalar, row, stride)
        left = inside.count(aten.mul.Scalar, row, stride) if stride > 1 else row
        given = _slopes_in(back.params[2:])
        own = dict(zip(outer, given[len(places) :], strict=True))
        around, self._around = self._around, (None, 1) if size.levels else (which, size.rows)
        if size.levels:
            if stride > 1:
                count = inside.count(aten.sub.Tensor, back.params[1], left)
                body = self._stretch(
                    body, count, which, size._replace(levels=size.levels - 1), line
                )
            self._checkpoint(loop, body, row, stride, inside)
        weights = None if self._weights or size.levels or self._is_lane else Weights(outer)
        self._weights, start = self._weights or weights, len(back.nodes)
        self.hand([body.yields[at] for at in places], [*given], own, inside)
        self.region(body, own, inside)
        back.yields = [inside.test(aten.gt.Scalar, left, 0), left]
        for value in [*(body.params[at] for at in places), *outer]:
            back.yields += inside.settled(own.get(value), value)
        if size.levels:
            back.nodes[start:start] = body.nodes
            out.change(
                self.is_short, aten.add.Tensor, out.test(aten.gt.Scalar, passes, size.passes)
            )
        else:
            self._every_pass(loop, back, after, out)
        self._around = around
        results = [ir.Value(value.type) for value in initial]
        out.nodes.append(ir.While(initial, back, results, line, loop.tests_first))
        found = _slopes_in(results[2:])
        slopes.update(zip(outer, found[len(places) :], strict=True))
        if weights:
            self._weights = None
            weights.multiply(out, slopes)
        self.hand([loop.initial[at] for at in places], [*found], slopes, out)

    def _every_pass(self, loop: ir.While, back: ir.Region, after: Builder, out: Builder) -> None:
        counter, passes, height = loop.body.params[-1], loop.results[-1], Variable()
        after.change(height, aten.add.Tensor, passes)
        out.change(height, aten.sub.Tensor, passes)

        def push(ahead: Builder) -> ir.Value:
            return ahead.count(aten.add.Tensor, ahead.load(height), counter)

        def pop(behind: Builder) -> ir.Value:
            left = behind.count(aten.sub.Scalar, back.params[1], 1)
            return behind.count(aten.add.Tensor, behind.load(height), left)

        self.keep(loop.body, back, loop.line, (push, pop), height)

    def _copy(self, body: ir.Region) -> ir.Region:
        copies: dict[ir.Value, ir.Value] = {}
        made = ir.clone_region(body, copies)
        self._active.update(new for old, new in copies.items() if old in self._active)
        for old, new in zip(ir.walk(body.nodes), ir.walk(made.nodes), strict=True):
            if isinstance(old, ir.While) and isinstance(new, ir.While) and old in self._sizes:
                self._sizes[new] = self._sizes[old]
        return made

    def _stretch(
        self, body: ir.Region, count: ir.Value, which: int, size: Size, line: Line
    ) -> ir.Region:
        """What makes so many passes of a body."""
        params, results = ([ir.Value(value.type) for value in body.params] for _ in range(2))
        for own, *others in zip(body.params, params, results, strict=True):
            self._active.update(others if own in self._active else ())
        loop = ir.While([*params], body, [*results], line, tests_first=False)
        self._sizes[loop] = which, size
        self._count_passes(region := ir.Region(params, [loop], results))
        # Rounding must not end the stretch at another pass, so it has no test of its own.
        inside = self.builder(body.nodes, line)
        body.yields[0] = inside.test(aten.lt.Tensor, body.yields[-1], count)
        return region

    def _checkpoint(
        self, loop: ir.While, again: ir.Region, row: ir.Value, stride: int, back: Builder
    ) -> None:
        """Has a loop save what it carries, and the backward pass give that to its body's copy."""
        (which, size), counter = self._sizes[loop], loop.body.params[-1]
        ahead = self.builder([], loop.line)
        there = ahead.count(aten.floor_divide.Scalar, counter, stride) if stride > 1 else counter
        # Nothing reads a loop's test.
        back.nodes.append(unread := operators.undefined(BOOL, self._device, loop.line))
        unread.results = again.params[:1]
        for value, param in zip(loop.body.params[1:], again.params[1:], strict=False):
            tape = Variable.tape(value.type, size.rows, which)
            ahead.write(tape, there, value)
            back.emit(operators.copy(back.read(tape, row, value.type), value.type, loop.line))
            back.nodes[-1].results = [param]
        if any(getattr(node, "has_effect", False) for node in ir.walk(again.nodes)):
            like = primitives.generator_type(self._device)
            tape = Variable.tape(like, size.rows, which)
            save = ir.Op(
                primitives.generator_state,
                (self._device,),
                [ir.Value(like)],
                loop.line,
                has_effect=True,
            )
            ahead.write(tape, there, ahead.emit(save))
            state = back.read(tape, row, like)
            back.nodes.append(
                ir.Op(
                    primitives.set_generator_state,
                    (state,),
                    [],
                    loop.line,
                    picks=(),
                    has_effect=True,
                )
            )
        if stride > 1:
            saving, ahead = ir.Region([], ahead.nodes), self.builder([], loop.line)
            is_due = ahead.test(
                aten.eq.Scalar, ahead.count(aten.remainder.Scalar, counter, stride), 0
            )
            ahead.nodes.append(ir.Cond(is_due, saving, ir.Region(), [], loop.line))
        loop.body.nodes[:0] = ahead.nodes


def _slopes_in(phis: list[ir.Value]) -> list[Slope]:
    return [Slope(value, (flag,)) for value, flag in zip(phis[::2], phis[1::2], strict=True)]
