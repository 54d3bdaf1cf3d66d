"""The tensors that a function has besides its arguments: in closures, and in modules.

A transform can wrap those too, as `torch.vmap` does the parameters of an ensemble.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from ..._user_code import is_library
from .. import trees
from ..state.batches import map_tensors
from .record import Root

Slot = tuple[Any, Callable[[Any], None]]
"""What something holds, and what replaces that."""


@contextlib.contextmanager
def replaced(root: Root, change: Callable[[Tensor], Tensor]) -> Iterator[bool]:
    """Changes them where they are held, for a while. It tells whether that has changed any."""
    slots = ((value, put, map_tensors(change, value)) for value, put in _slots(root))
    changed = [slot for slot in slots if slot[2] is not slot[0]]
    try:
        for _, put, new in changed:
            put(new)
        yield bool(changed)
    finally:
        for value, put, _ in changed:
            put(value)


def _slots(root: Root) -> Iterator[Slot]:
    pending, seen = [*trees.leaves(root)], set[int]()
    while pending:
        if id(holder := pending.pop()) in seen:
            continue
        seen.add(id(holder))
        if isinstance(holder, nn.Module):
            own = vars(holder)
            pending += holder.children()
            for held in (own, own["_parameters"], own["_buffers"]):
                tensors = ((name, v) for name, v in held.items() if isinstance(v, Tensor))
                yield from ((v, functools.partial(held.__setitem__, name)) for name, v in tensors)
        elif isinstance(holder, types.MethodType):
            pending += holder.__func__, holder.__self__
        elif isinstance(holder, functools.partial):
            pending += trees.leaves((holder.func, holder.args, holder.keywords))
        elif type(holder) is types.FunctionType and not is_library(holder.__code__.co_filename):
            pending += map(holder.__globals__.get, holder.__code__.co_names)
            for cell in holder.__closure__ or ():
                # A variable may have no value yet.
                with contextlib.suppress(ValueError):
                    pending += trees.leaves(value := cell.cell_contents)
                    yield value, functools.partial(setattr, cell, "cell_contents")
        elif type(holder) is types.FunctionType or hasattr(type(holder), "_latest"):
            pending.append(vars(holder).get("__wrapped__"))
