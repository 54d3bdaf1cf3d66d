"""Gradients that the function takes through work which was done before the call.

Autograd then reads the tensors that its nodes have saved, and those are new in each call. So each
call walks the same nodes, and what they hold counts as the function's own state.
"""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from .. import trees
from ..refusal import refuse
from ..state import places
from .trace import Trace
from .tracer import place_of

_OPAQUE = ("CopySlices", "CppFunction")
_DETACH = "Detach the tensor that you pass in, or compute it inside the function."


def _old_tensors(trace: Trace) -> list[Tensor]:
    """Those with a history."""
    old = trace.heap.old.values()
    return [p.owner for p, held in old if p.kind is places.AUTOGRAD and held["history"].grad_fn]


def _following(node: Any) -> list[Any]:
    return [each for each, _ in node.next_functions if each is not None]


def _behind(starts: Iterable[Any]) -> Iterator[Any]:
    """The nodes that these lead to, each after all that it leads to itself."""
    seen: set[Any] = {None}
    pending = [(node, False) for node in starts]
    while pending:
        node, is_done = pending.pop()
        if is_done:
            yield node
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((each, False) for each in _following(node))]


def _edge(tensor: Tensor) -> Any:
    return torch.autograd.graph.get_gradient_edge(tensor)


def _between(outputs: list[Tensor], inputs: list[Tensor]) -> dict[Any, None]:
    """The nodes that the gradient of these outputs runs, on its way to these inputs."""
    ends, found = {_edge(each).node for each in inputs}, dict[Any, None]()
    for node in _behind(each.grad_fn for each in outputs):
        if any(each in ends or each in found for each in _following(node)):
            found[node] = None
    return found


def check_backward(trace: Trace, outputs: Any) -> None:
    """Refuses gradients that would land where they could not be taken back."""
    earlier = {each.grad_fn for each in _old_tensors(trace)}
    for node in _behind(output.grad_fn for output in trees.leaves(outputs)):
        leaf = getattr(node, "variable", None)
        is_unseen = leaf is not None and trace.tracer.is_real(leaf) and not trace.heap.is_old(leaf)
        if node in earlier or is_unseen:
            refuse("`backward()` reaches work that was done before the call", _DETACH)


def watch(trace: Trace, outputs: Any, inputs: Any, *, creates_graph: bool) -> None:
    """For a call of `torch.autograd.grad`."""
    if not (old := _old_tensors(trace)):
        return
    outputs, inputs = ([*trees.leaves(each)] for each in (outputs, inputs))
    if not all(isinstance(each, Tensor) for each in outputs + inputs):
        refuse("a gradient is taken of an edge of autograd's graph", "Pass tensors.")
    with trace.tracer.no_dispatch_modes():
        inputs = [each for each in inputs if trace.tracer.is_real(each) and each.requires_grad]
        nodes = _between(outputs, inputs)
    if not (starts := [each for each in old if each.grad_fn in nodes]):
        return
    if creates_graph:
        refuse("a second derivative may go through work that was done before the call", _DETACH)
    ask = functools.partial(_describe, len(starts))
    _, _, saved, is_plain = trace.heap.add_answer(ask, starts + inputs)
    if not is_plain:
        cause = "a gradient goes through an `autograd.Function`, or a change of a view in place"
        refuse(f"{cause}, from before the call", _DETACH)
    trace.tracer.saved |= {place_of(each): each for each in saved}


@functools.cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_saved_")]


def _describe(count: int, given: list[Tensor]) -> tuple[Any, ...]:
    """What the nodes from the first tensors to the others do, and the tensors that they hold."""
    nodes = {node: at for at, node in enumerate(_between(given[:count], given[count:]))}
    edges = [_edge(each)[:2] for each in given]
    names = nodes | {node: -1 - at for at, (node, _) in enumerate(edges) if node not in nodes}
    saved: dict[object, tuple[int, Tensor]] = {}

    def plain(held: Any) -> Any:
        if isinstance(held, tuple):
            return tuple(map(plain, held))
        if not isinstance(held, Tensor):
            return held
        if not held.dim() and not held.is_cuda and not held.requires_grad:
            # It may be one of Python's numbers, which a trace takes as a constant.
            return held.item(), saved.setdefault(place_of(held), (len(saved), held.detach()))[0]
        return [saved.setdefault(place_of(held), (len(saved), held.detach()))[0]]

    def describe(node: Any) -> object:
        following = [(names.get(each), at) for each, at in node.next_functions]
        return (
            node.name(),
            following,
            [plain(getattr(node, n)) for n in _saved_names(node.__class__)],
        )

    own = torch.autograd.function.BackwardCFunction
    is_plain = not any(isinstance(n, own) or type(n).__name__ in _OPAQUE for n in nodes)
    ends = [(names[node], at) for node, at in edges]
    # As text, which a guard compares at once.
    return repr([*map(describe, nodes)]), repr(ends), [t for _, t in saved.values()], is_plain
