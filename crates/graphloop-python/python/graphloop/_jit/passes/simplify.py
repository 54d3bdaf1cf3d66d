"""One walk that folds logic, removes needless phis, and shares common subexpressions."""

import torch

from .. import ir
from ..ir import operators, primitives
from ..ir.operators import aten, constant_of, is_undefined, name_of
from ..ir.printer import literal
from ..ir.values import BOOL


def simplify(program: ir.Program) -> None:
    # A loop's phis are judged after its body, which a second walk then brings up to date.
    simplifier = _Simplifier(program.device)
    while simplifier.is_stale:
        simplifier.is_stale = False
        simplifier.region(program.body)


class _Simplifier:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._replaced: dict[ir.Value, ir.Value] = {}
        self._makers: dict[ir.Value, ir.Node] = {}
        self._available: dict[object, ir.Op] = {}
        self.is_stale = True

    def _find(self, value: ir.Value) -> ir.Value:
        while value in self._replaced:
            value = self._replaced[value]
        return value

    def _constant(self, value: ir.Value) -> object:
        return constant_of(self._makers.get(value))

    def _is_undefined(self, value: ir.Value) -> bool:
        return is_undefined(self._makers.get(value))

    def region(self, region: ir.Region) -> None:
        nodes, region.nodes, outer = region.nodes, [], len(self._available)
        for node in nodes:
            self._node(node, region.nodes)
        region.yields = [self._find(value) for value in region.yields]
        while len(self._available) > outer:
            self._available.popitem()

    def _node(self, node: ir.Node, out: list[ir.Node]) -> None:
        node.substitute(self._find)
        if isinstance(node, ir.Op):
            self._op(node, out)
        elif isinstance(node, ir.Cond):
            self._cond(node, out)
        elif isinstance(node, ir.While):
            self._loop(node, out)

    def _emit(self, op: ir.Op, out: list[ir.Node]) -> ir.Value:
        self._op(op, out)
        return self._find(op.results[0])

    def _op(self, op: ir.Op, out: list[ir.Node]) -> None:
        if (folded := self._fold(op, out)) is not None:
            self._replaced[op.results[0]] = folded
            return
        # Two updates of one base would each need a copy of it anyway.
        if operators.is_pure(op) and not op.bases and "empty" not in name_of(op):
            earlier = self._available.setdefault(_key(op), op)
            if earlier is not op:
                self._replaced.update(zip(op.results, earlier.results, strict=True))
                return
        self._makers.update(dict.fromkeys(op.results, op))
        out.append(op)

    def _fold(self, op: ir.Op, out: list[ir.Node]) -> ir.Value | None:
        """An existing or simpler value that equals the operator's result."""
        if len(op.results) != 1 or op.bases:
            return None
        name, like, operands = name_of(op), op.results[0].type, op.reads
        if name == "clone" or op.function is primitives.copy:
            # The copy of a view stays, or a later update of its base would copy all of that.
            is_view = getattr(self._makers.get(operands[0]), "is_view", False)
            return operands[0] if operands[0].type == like and not is_view else None
        if name in ("view", "_unsafe_view", "alias", "expand", "slice"):
            return operands[0] if operands[0].type == like else None
        if name in ("any", "all") and like == BOOL and not operands[0].type.numel:
            return self._emit(operators.fill(name == "all", BOOL, self._device, op.line), out)
        if op.function is aten.where.self and len(operands) == 3:
            return self._select(op, out, *operands)
        if like != BOOL or any(value.type != BOOL for value in operands):
            return None
        if name in ("logical_not", "bitwise_not"):
            if (known := self._constant(operands[0])) is not None:
                return self._emit(operators.fill(not known, BOOL, self._device, op.line), out)
            return self._negated(operands[0])
        if name in ("logical_and", "logical_or", "bitwise_and", "bitwise_or") and operands[1:]:
            absorbing = name.endswith("or")
            for one, other in (operands, operands[::-1]):
                if (known := self._constant(one)) is not None:
                    return one if known is absorbing else other
                if self._negated(one) is other:
                    return self._emit(operators.fill(absorbing, BOOL, self._device, op.line), out)
            return operands[0] if operands[0] is operands[1] else None
        return None

    def _negated(self, value: ir.Value) -> ir.Value | None:
        maker = self._makers.get(value)
        is_not = maker is not None and name_of(maker) == "logical_not"
        return maker.operands[0] if maker and is_not and maker.operands[0].type == BOOL else None

    def _select(
        self, op: ir.Op, out: list[ir.Node], test: ir.Value, one: ir.Value, other: ir.Value
    ) -> ir.Value | None:
        like = op.results[0].type
        if test.type == BOOL and (known := self._constant(test)) is not None:
            chosen = one if known else other
            return chosen if chosen.type.layout == like.layout else None
        if test.type != BOOL or not one.type.layout == other.type.layout == like.layout:
            return None
        if one is other or self._is_undefined(other):
            return one
        if self._is_undefined(one):
            return other
        if (plain := self._negated(test)) is not None:
            return self._emit(operators.select(plain, other, one, op.line), out)
        if like != BOOL:
            return None

        def logic(function: object, *args: ir.Value) -> ir.Value:
            return self._emit(operators.call(function, args, BOOL, op.line), out)

        for chosen, rest, is_first in ((one, other, True), (other, one, False)):
            if (known := is_first if chosen is test else self._constant(chosen)) is not None:
                when = test if known is is_first else logic(aten.logical_not.default, test)
                function = aten.logical_or.default if known else aten.logical_and.default
                return logic(function, when, rest)
        return None

    def _cond(self, cond: ir.Cond, out: list[ir.Node]) -> None:
        if (known := self._constant(cond.test)) is not None:
            arm = cond.then if known else cond.otherwise
            for node in arm.nodes:
                self._node(node, out)
            self._replaced.update(zip(cond.results, arm.yields, strict=True))
            return
        for arm in cond.regions:
            self.region(arm)
        inside = {v: node for arm in cond.regions for node in arm.nodes for v in node.results}
        # Constants cost nothing, so they need not keep a phi in the branch.
        for value, node in list(inside.items()):
            if isinstance(node, ir.Op) and (is_undefined(node) or constant_of(node) is not None):
                del inside[value]
                self._op(node, out)
                self.is_stale |= value in self._replaced
        for arm in cond.regions:
            arm.nodes = [n for n in arm.nodes if not n.results or n.results[0] in inside]
            arm.yields = [self._find(value) for value in arm.yields]
        is_empty, kept = not cond.then.nodes and not cond.otherwise.nodes, dict[object, int]()
        for at, pair in enumerate(zip(cond.then.yields, cond.otherwise.yields, strict=True)):
            result, is_outer = cond.results[at], inside.keys().isdisjoint(pair)
            is_free = pair[0] is pair[1] or any(map(self._is_undefined, pair))
            if is_outer and (is_empty or is_free or result.type == BOOL):
                select = operators.select(cond.test, *pair, cond.line)
                self._replaced[result] = self._emit(select, out)
            elif kept.setdefault(pair, at) != at:
                self._replaced[result] = cond.results[kept[pair]]
        for row in (cond.results, cond.then.yields, cond.otherwise.yields):
            row[:] = [row[at] for at in kept.values()]
        if not is_empty:
            out.append(cond)

    def _loop(self, loop: ir.While, out: list[ir.Node]) -> None:
        body = loop.body
        self.region(body)
        if self._constant(loop.initial[0]) is True:
            unread = operators.undefined(BOOL, self._device, loop.line)
            loop.tests_first, loop.initial[0] = False, self._emit(unread, out)
        kept, by_yield = [0], dict[ir.Value, list[int]]()
        for at in range(1, len(loop.initial)):
            first, param, last = loop.initial[at], body.params[at], body.yields[at]
            twins = by_yield.setdefault(last, [])
            if last is param or last is first:
                self._replaced[param] = self._replaced[loop.results[at]] = first
            elif (twin := self._twin(loop, at, twins)) is not None:
                self._replaced[param] = body.params[twin]
                self._replaced[loop.results[at]] = loop.results[twin]
            else:
                kept.append(at)
                twins.append(at)
        self.is_stale |= len(kept) < len(loop.initial)
        loop.keep(kept)
        out.append(loop)

    def _twin(self, loop: ir.While, at: int, others: list[int]) -> int | None:
        """Which of the carried values with the same yield also begins as this one does."""
        first = loop.initial[at]
        for other in others:
            if self._is_undefined(loop.initial[other]):
                loop.initial[other] = first
            if loop.initial[other] is first or self._is_undefined(first):
                return other
        return None


def _key(op: ir.Op) -> object:
    """Equal for two operators that compute the same. `1`, `1.0` and `True` are not."""

    def frozen(tree: object) -> object:
        if isinstance(tree, list | tuple):
            return tuple(map(frozen, tree))
        return tree if isinstance(tree, ir.Value | ir.Type) else literal(tree)

    arguments = frozen((op.args, sorted(op.kwargs.items())))
    return op.function, arguments, op.picks, op.is_choice, tuple(value.type for value in op.results)
