"""The gradient of a matrix that every pass multiplies by, as one product after the loop.

A pass would add `left.T @ right` to it. That takes a launch or a barrier for little work, and reads
and writes the whole matrix. So the pass appends the two factors to tapes instead.
"""

from collections.abc import Collection

from .. import ir
from ..ir import operators
from ..ir.operators import aten
from ..ir.values import BOOL
from .builder import Builder, Slope, Slopes
from .variables import Variable

SMALL = 1 << 20
"""Factors of more bytes than this, and than the matrix, make a product that fills the GPU."""

Factors = dict[tuple[ir.Value, int], list[tuple[ir.Value, ir.Value]]]
"""Those of one region, by their matrix and their rows."""


def _matrix(out: Builder, tape: Variable, used: ir.Value) -> ir.Value:
    """Its rows one below the other, with zeros for those that are not in use."""
    rows = tape.type.shape[0]
    like = ir.Type((rows,), (1,), used.type.dtype)
    places = out.emit(
        operators.call(aten.arange.default, (rows,), like, out.line, device=out.device)
    )
    is_unused = out.view(out.call(aten.ge.Tensor, places, used), aten.view.default, [-1, 1, 1])
    out.store(tape, out.update(aten.masked_fill_.Scalar, out.load(tape), is_unused, 0))
    return out.view(out.load(tape), aten.view.default, [-1, tape.type.shape[-1]])


class Weights:
    """For one loop that no other is around."""

    def __init__(self, invariants: Collection[ir.Value]) -> None:
        self._invariants = {*invariants}
        self._tapes: list[tuple[ir.Value, Variable, int, Variable, Variable]] = []
        """Each matrix, the runs of a region, its products in each run, and their factors."""
        self._flags: dict[ir.Value, Variable] = {}

    def take(self, out: Builder, op: ir.Op, slope: Slope, factors: Factors) -> ir.Value | None:
        """The operand whose gradient it has put off, if any."""
        if operators.name_of(op) not in ("mm", "addmm", "mv") or op.kwargs or op.bases:
            return None
        first, second = op.args[-2:]
        weight, other = (second, first) if second in self._invariants else (first, second)
        if weight not in self._invariants or weight.type.dim != 2 or other is weight:
            return None
        size = other.type.nbytes + slope.value.type.nbytes
        if weight.type.dtype.is_complex or size > max(SMALL, weight.type.nbytes):
            return None
        # What an arm that was not taken has computed may be NaN.
        pair = [out.clean(slope._replace(value=other, is_clean=False)), out.clean(slope)]
        if weight is first:
            view = (aten.t.default,) if other.type.dim == 2 else (aten.unsqueeze.default, 0)
            pair = [out.view(each, *view) for each in reversed(pair)]
        factors.setdefault((weight, pair[0].type.shape[0]), []).append((pair[0], pair[1]))
        flag = self._flags.setdefault(weight, Variable(BOOL))
        out.store(flag, out.test(aten.logical_or.default, out.load(flag), out.flag(slope)))
        return weight  # type: ignore[no-any-return]

    def append(self, out: Builder, factors: Factors, loop: int | None, runs: int) -> None:
        """At the end of a region that runs at most so often."""
        if not factors:
            return
        run = out.load(cursor := Variable())
        out.change(cursor, aten.add.Scalar, 1)
        for (weight, _), pairs in factors.items():
            left, right = (Variable.tape(each.type, runs * len(pairs), loop) for each in pairs[0])
            self._tapes.append((weight, cursor, len(pairs), left, right))
            for at, pair in enumerate(pairs):
                row = out.count(aten.add.Scalar, out.count(aten.mul.Scalar, run, len(pairs)), at)
                out.write(left, row, pair[0])
                out.write(right, row, pair[1])

    def multiply(self, out: Builder, slopes: Slopes) -> None:
        """After the loop."""
        for weight, cursor, products, *tapes in self._tapes:
            used = out.count(aten.mul.Scalar, out.load(cursor), products)
            left, right = (_matrix(out, tape, used) for tape in tapes)
            # It is made in the matrix's own layout.
            is_turned = weight.type.stride[0] < weight.type.stride[1]
            one, other = (right, left) if is_turned else (left, right)
            product = out.call(aten.mm.default, out.view(one, aten.t.default), other)
            product = out.view(product, aten.t.default) if is_turned else product
            out.add(slopes, weight, Slope(product, (out.load(self._flags[weight]),)))
