"""Strided views, and writes through views, as pure operators."""

from collections.abc import Sequence
from typing import Any

import torch

from ... import ir
from ...ir import primitives
from ...ir.operators import aten
from . import rules
from .text import Tensor, Text, dims, require

_INVERSES = {
    aten.select.int: aten.select_scatter.default,
    aten.slice.Tensor: aten.slice_scatter.default,
}


def _places(inside: ir.Type, like: ir.Type, start: int) -> list[str]:
    """The index into a dense tensor of each element of a strided view of its memory."""
    require(inside.is_dense and like.dtype is inside.dtype, "a view of raw memory")
    address = " + ".join(
        [
            str(start),
            *(
                f"{dim} * {step}"
                for dim, step in zip(dims(len(like.shape)), like.stride, strict=True)
            ),
        ]
    )
    return [
        f"({address}) / {max(step, 1)} mod {size}"
        for size, step in zip(inside.shape, inside.stride, strict=True)
    ]


def strided(base: Tensor, own: ir.Type, like: ir.Type, offset: int) -> Tensor:
    """`primitives.strided`, on a base whose type is `own`."""
    return base.view(like.shape, _places(own, like, offset // like.dtype.itemsize))


def viewed(base: Tensor, own: ir.Type, step: ir.View) -> tuple[Tensor, ir.Type]:
    """A view of a base whose type is `own`, with its type."""
    if step.function is primitives.strided:
        return strided(base, own, *step.args), step.args[0]
    like = ir.Type.of(step.function(own.empty("meta"), *step.args, **step.kwargs))
    return rules.lower(base.text, step.function, (base, *step.args), step.kwargs, [like])[0], like


def updated(text: Text, base: Tensor, own: ir.Type, path: Sequence[ir.View], change: Any) -> Tensor:
    """The base, with `change(view, its type)` in place of the view at the end of the path."""
    if not path:
        return change(base, own)
    step = path[0]
    view, like = viewed(base, own, step)
    new = updated(text, view, like, path[1:], change)
    if step.function is primitives.strided:
        require(0 not in like.stride, "a write to an expanded tensor")
        return base.scatter("set", new, _places(own, like, step.args[1] // like.dtype.itemsize))
    if step.function in _INVERSES:
        return rules.lower(
            text, _INVERSES[step.function], (base, new, *step.args), step.kwargs, [own]
        )[0]
    # Which elements a view takes does not depend on the strides.
    plain = torch.empty(own.shape, dtype=own.dtype, device="meta")
    taken = step.function(plain, *step.args, **step.kwargs)
    require(
        ir.Type.of(taken).is_dense or step.function is aten.diagonal.default,
        "a write to this view",
    )
    if taken.numel() == plain.numel():
        return strided(new, ir.Type.of(taken), ir.Type.of(plain), 0)
    return base.scatter(
        "set unique",
        new,
        _places(ir.Type.of(plain), ir.Type.of(taken), int(taken.storage_offset())),
    )
