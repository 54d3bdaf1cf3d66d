"""What Inductor gets: only operators, types and layouts that the tests compare with PyTorch's.

Among those that it has got wrong, and so does not get, are remainders and rounded quotients of
floats, `arange` in 64-bit arithmetic, scans, `unfold`, `_foreach` operators, an `argmax` over
several dimensions, and operators whose real strides differ from the predicted ones.
"""

import torch

from .. import ir, trees
from ..ir import operators, primitives
from ..ir.operators import aten
from ..passes.liveness import roots_of


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ANY_TYPE = _names(
    """
    add add_ sub sub_ rsub mul mul_ neg abs maximum minimum clamp clamp_min clamp_max where
    masked_fill masked_fill_ lt le gt ge eq ne logical_and logical_or logical_xor logical_not
    bitwise_and bitwise_or bitwise_xor bitwise_not isnan isinf full clone _to_copy copy_ fill_
    sum any all amax amin max min argmax argmin
    cat stack constant_pad_nd flip roll index index_select gather embedding index_put_
    """
)
FLOATS_ONLY = _names(
    """
    div div_ reciprocal sqrt rsqrt pow floor ceil trunc sign relu exp expm1 log log1p log2 sin cos
    tanh sigmoid erf silu gelu softplus threshold_backward tanh_backward sigmoid_backward
    mean dot linalg_vector_norm logsumexp _softmax _log_softmax native_layer_norm
    mm addmm bmm mv convolution
    """
)
INTEGERS_ONLY = _names("remainder floor_divide")
VIEWS = _names("view _unsafe_view alias permute transpose t slice select squeeze unsqueeze expand")

_EXACT = {torch.bool, torch.int32, torch.int64, torch.float32, torch.float64}
# Inductor for the CPU cannot be made to round these after each operator.
_REDUCED = {torch.float16, torch.bfloat16}


def _is_plain(view: ir.View) -> bool:
    return operators.name_of(view) in VIEWS and view.function is not aten.view.dtype


class Coverage:
    def __init__(self, program: ir.Program) -> None:
        self._dtypes = _EXACT | _REDUCED if program.device.type == "cuda" else _EXACT
        self._opaque = {
            value for value in program.body.params if value.type.overlaps(by_expansion=False)
        }
        """The values that only PyTorch's own kernels may read."""
        roots = roots_of(program)
        self._divisors: set[object] = set()
        """Inductor would multiply by the inverse of one that it knows to be a constant."""
        for op in (node for node in ir.walk(program.body.nodes) if isinstance(node, ir.Op)):
            if op.is_view and (op.operands[0] in self._opaque or not _is_plain(op.view)):
                self._opaque.add(op.results[0])
            if operators.name_of(op) in ("div", "div_") and isinstance(op.args[1], ir.Value):
                self._divisors.add(roots.get(op.args[1], op.args[1]))

    def has(self, op: ir.Op) -> bool:
        values = op.operands + op.results
        if op.has_effect or not self._opaque.isdisjoint(values):
            return False
        if operators.name_of(op) == "full" and op.results[0] in self._divisors:
            return False
        if not all(value.type.dtype in self._dtypes and value.type.numel for value in values):
            return False
        if any(
            isinstance(leaf, torch.Tensor | complex) for leaf in trees.leaves((op.args, op.kwargs))
        ):
            return False
        if not all(_is_plain(view) for target in op.targets for view in target.path):
            return False
        if not all(value.type.is_dense for value in op.results):
            return False
        return op.function is primitives.copy or _has_call(op, operators.name_of(op))


def _has_call(op: ir.Op, name: str) -> bool:
    dtype, args = op.results[0].type.dtype if op.results else None, op.args
    if bool(op.bases) != name.endswith("_") or op.kwargs.get("rounding_mode"):
        return False
    if name in INTEGERS_ONLY:
        return dtype in (torch.int32, torch.int64) and type(args[1]) is int and args[1] > 0
    if name in FLOATS_ONLY:
        is_float = all(value.type.dtype.is_floating_point for value in op.operands)
        return is_float and (name != "pow" or isinstance(args[1], int | float))
    if name in ("argmax", "argmin"):
        return len(args[0].type.shape) == 1 or (*args, None)[1] is not None
    if name in ("index", "index_put_"):
        is_masked = any(index and index.type.dtype is torch.bool for index in args[1])
        return not is_masked and not any(args[3:])
    return name in ANY_TYPE
