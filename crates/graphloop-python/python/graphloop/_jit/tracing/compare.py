"""Comparing two traces of the same code. If they differ, Python holds state that we cannot see."""

from typing import Any, NoReturn, TypeAlias

import torch

from .. import trees
from ..refusal import Line, refuse
from ..state.modes import no_dispatch_modes, no_torch_function
from . import traced

Fingerprint: TypeAlias = list[tuple[Line | None, object]]


def fingerprint(block: traced.Block) -> Fingerprint:
    """Each node's line, and all that it does, with its values and marks numbered in order."""
    numbers: dict[int, int] = {}

    def name(part: Any) -> object:
        if isinstance(part, torch.Tensor):
            return (
                part.dtype,
                part.shape,
                repr(part.tolist()) if part.numel() < 64 else _digest(part),
            )
        if isinstance(part, traced.Value) and part.view:
            return trees.mapped(tuple(part.view), (traced.Value, float), name)
        if isinstance(part, traced.Value) and part.outside is not None:
            if part.is_constant:
                return name(part.outside)
            # Not by its id, since the parts of a sparse matrix are new objects each time.
            real = part.outside if part.mirrors is None else part.mirrors
            return real.data_ptr(), part.shape, part.stride, part.dtype
        if isinstance(part, torch.Generator):
            return part.device
        return repr(part) if isinstance(part, float) else numbers.setdefault(id(part), len(numbers))

    def describe(node: traced.Node) -> object:
        if isinstance(node, traced.Op):
            return node.function, node.args, node.kwargs, node.results
        if isinstance(node, traced.Move):
            return node.pairs
        sizes = [len(inner) for inner in traced.blocks_of(node)]
        return (
            type(node),
            traced.reads_of(node),
            sizes,
            node if isinstance(node, traced.Mark) else None,
        )

    kinds = (traced.Value, traced.Mark, torch.Tensor, torch.Generator, float)
    with no_dispatch_modes(), no_torch_function():
        return [
            (getattr(node, "line", None), trees.mapped(describe(node), kinds, name))
            for node in traced.nodes_of(block)
        ]


def _digest(tensor: torch.Tensor) -> int:
    return hash(bytes(tensor.cpu().flatten().contiguous().view(torch.uint8).tolist()))


def require_same(first: Fingerprint, second: Fingerprint, what: str, line: Line) -> None:
    for (one, does), (other, also_does) in zip(first, second, strict=False):
        if does != also_does:
            refuse_difference(what, other or one or line)
    if len(first) != len(second):
        refuse_difference(what, line)


def refuse_difference(what: str, line: Line) -> NoReturn:
    refuse(
        f"Python state that changes makes a second {what} differ from the first, and a recording "
        "would freeze it",
        "Keep that state in a tensor, or pass it as an argument.",
        line,
    )
