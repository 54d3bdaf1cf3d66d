"""Whether one of PyTorch's functions treats each place along a padded axis apart from the others.

The function runs on tensors without data, and each operator that it comes to must do so.
"""

import math
from typing import Any

import torch

from .. import trees
from . import schemas
from .probes import PROBE
from .tracer import DispatchMode

_RESHAPES = {"view", "_unsafe_view", "_reshape_alias"}
_ANYWHERE = {"alias", "detach", "t", "transpose", "permute", "unsqueeze", "expand", "repeat"}
_ANYWHERE |= {"clone", "_to_copy", "copy", "fill", "zero", "masked_fill", "stack", "embedding"}
_ANYWHERE |= {"empty", "zeros", "ones", "full", "new_empty", "new_zeros", "new_ones", "new_full"}
_ANYWHERE |= {"empty_like", "zeros_like", "ones_like", "full_like", "leaky_relu", "_prelu_kernel"}
_ANYWHERE |= {"complex", "polar", "view_as_real", "view_as_complex", "_conj", "diag_embed"}
_ANYWHERE |= {"mm", "bmm", "mv", "addmm", "baddbmm", "addmv", "_cdist_forward"}
"""These mix places only along an axis that they take away, or repeat."""
_FACTORING = {"linalg_inv_ex", "linalg_cholesky_ex", "_linalg_det", "_linalg_slogdet"}
_SOLVING = {"_linalg_solve_ex", "linalg_solve_triangular", "cholesky_solve"}
_ALONG = {"cat", "slice", "select", "split", "split_with_sizes", "unbind", "squeeze", "diagonal"}
_ALONG |= {"flip", "roll", "sort", "topk", "kthvalue", "median", "nanmedian", "index_select"}
_ALONG |= {"sum", "nansum", "mean", "prod", "any", "all", "var", "std", "var_mean", "std_mean"}
_ALONG |= {"max", "min", "amax", "amin", "argmax", "argmin", "aminmax", "logsumexp"}
_ALONG |= {"cumsum", "cumprod", "cummax", "cummin", "logcumsumexp", "_softmax", "_log_softmax"}
_ALONG |= {"norm", "linalg_vector_norm", "linalg_cross", "glu", "unsafe_split"}
_PAIRED = {"gather", "scatter", "scatter_add", "scatter_reduce"}
"""These work along an axis too, and pair the places of their tensors along the others."""


class Mixes(Exception):
    """An operator may mix the places, or tell them from one another."""


class Watcher(DispatchMode):
    """Follows the axis whose size is a multiple of the probe's."""

    def __init__(self) -> None:
        super().__init__()
        self.only_views, self.may_raise = True, False
        self._outer: dict[int, tuple[torch.Tensor, int]] = {}
        """For an axis into which others have been merged, the size of those that came before."""

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = function.overloadpacket.__name__.removesuffix("_"), kwargs or {}
        if name == "_linalg_check_errors":
            self.may_raise = True
            return None
        if torch.Tag.nondeterministic_seeded in function.tags:
            raise Mixes
        result = function(*args, **kwargs)
        given, made = _carriers((args, kwargs)), _carriers(result)
        if not given and not made:
            return result
        self.only_views &= function.is_view
        outers = {self._outer.get(id(each), (each, 1))[1] for each in given} or {1}
        sizes = {each.shape[axis_of(each)] for each in (*given, *made)}
        if len(outers) > 1 or not made or made[0] is not next(trees.leaves(result)):
            raise Mixes
        outer = outers.pop()
        if name in _RESHAPES:
            outer = _outer_after(given[0], outer, made[0])
        elif len(sizes) > 1 or not (
            torch.Tag.pointwise in function.tags
            or _is_apart(name, dict(schemas.named(function, args, kwargs)), given)
        ):
            raise Mixes
        self._outer |= {id(each): (each, outer) for each in made}
        return result


def axis_of(tensor: torch.Tensor) -> int:
    """The padded axis of a tensor that has one."""
    found = [at for at, size in enumerate(tensor.shape) if size and size % PROBE == 0]
    if len(found) != 1 or tensor.shape[found[0]] % PROBE**2 == 0:
        raise Mixes
    return found[0]


def _carries(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and any(n and n % PROBE == 0 for n in value.shape)


def _carriers(tree: Any) -> list[torch.Tensor]:
    return [*filter(_carries, trees.leaves(tree))]


def _outer_after(tensor: torch.Tensor, outer: int, view: torch.Tensor) -> int:
    before, axis = outer * math.prod(tensor.shape[: axis_of(tensor)]), axis_of(view)
    outer, rest = divmod(before, math.prod(view.shape[:axis]) or 1)
    if rest or not outer or view.shape[axis] // PROBE % outer:
        raise Mixes
    return outer


def _is_apart(name: str, named: dict[str, Any], given: list[torch.Tensor]) -> bool:
    """For an operator that has left the axis as long as it was."""
    tensors = [leaf for leaf in trees.leaves(named) if isinstance(leaf, torch.Tensor)]
    if name in _ANYWHERE or name in _FACTORING:
        return name != "embedding" or not _carries(named["weight"])
    if name in _SOLVING:
        # Otherwise the real length could decide whether the right side is a batch of vectors.
        return all(_carries(t) or (t.ndim == 2 and t is named.get("A")) for t in tensors)
    if name in _ALONG or (name in _PAIRED and len(tensors) == len(given)):
        dims = [*trees.leaves([value for key, value in named.items() if key.startswith("dim")])]
        is_known = bool(dims) and None not in dims
        is_beside = is_known and all(axis_of(t) != dim % t.ndim for t in given for dim in dims)
        return is_beside or (name == "slice" and named["step"] == 1)
    if name == "index":
        indices = named["indices"][axis_of(named["self"]) :] if _carries(named["self"]) else []
        return not _carriers(named["indices"]) and all(each is None for each in indices[:1])
    if name in ("tril", "triu"):
        return axis_of(given[0]) < given[0].ndim - 2
    if name == "constant_pad_nd":
        return not any(named["pad"][2 * (given[0].ndim - 1 - axis_of(given[0])) :][:2])
    if name == "native_batch_norm":
        return not named["training"]
    return name in ("bucketize", "searchsorted") and given == [named["self"]]
