"""Taking `torch.vmap`'s batches off a call's arguments, and putting them back on its results."""

import math
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._frameworks.private import Private

_layers = Private("torch._C:_functorch.get_interpreter_stack")
_pop = Private("torch._C:_functorch.pop_dynamic_layer_stack")
_push = Private("torch._C:_functorch.push_dynamic_layer_stack")
_as_vmap = Private("torch._C:_functorch.CVmapInterpreterPtr")
_VMAP = Private("torch._C:_functorch.TransformType.Vmap")
_GRAD = Private("torch._C:_functorch.TransformType.Grad")
_JVP = Private("torch._C:_functorch.TransformType.Jvp")
_unwrap = Private("torch._C:_functorch._unwrap_batched")
_wrap = Private("torch._C:_functorch._add_batch_dim")
transforms = Private("torch._C:_functorch.get_dynamic_layer_stack_depth")
tree_map = Private("torch.utils._pytree:tree_map")

MAPPED = torch.vmap(len).__code__
"""The code of each function that `torch.vmap` returns."""


def reverse_mode_layers() -> list[Any]:
    """The transforms around this call, if each is `grad` or `vmap`."""
    layers = _layers.get()() or []
    return layers if all(each.key() in (_VMAP.get(), _GRAD.get()) for each in layers) else []


def takes_gradient(layers: list[Any]) -> bool:
    return any(each.key() == _GRAD.get() for each in layers)


def is_under_jvp() -> bool:
    """Whether that is the innermost transform."""
    return any(each.key() == _JVP.get() for each in (_layers.get()() or [])[-1:])


class Suspended:
    """A block without the transforms."""

    __slots__ = ("_levels", "_saved")

    def __init__(self, layers: list[Any]) -> None:
        self._levels = [layer.level() for layer in layers]

    def __enter__(self) -> None:
        pop = _pop.get()
        self._saved = [pop() for _ in self._levels]

    def __exit__(self, *_: object) -> None:
        for layer in reversed(self._saved):
            _push.get()(layer)


class Batches(Suspended):
    """The calls of `vmap` around this one, the outermost first. Their lanes count as one row."""

    __slots__ = ("_layers", "lanes", "sizes")

    def __init__(self, layers: list[Any]) -> None:
        # What `_as_vmap` gives points into a layer, and does not keep it alive.
        self._layers = layers
        super().__init__(layers)
        self.sizes = [_as_vmap.get()(layer).batchSize() for layer in layers]
        self.lanes: int = math.prod(self.sizes)

    @staticmethod
    def around() -> "Batches | None":
        """Unless another transform is among them, or there are no lanes."""
        layers, vmap = _layers.get()(), _VMAP.get()
        for layer in layers:
            if layer.key() != vmap:
                return None
        return batches if (batches := Batches(layers)).lanes else None

    def randomness(self) -> tuple[str, ...]:
        return tuple(_as_vmap(layer).randomness().name.lower() for layer in self._layers)

    def unwrapped(self, tensor: Tensor) -> Tensor:
        """With the lanes as its first dimension. The transforms must be suspended."""
        dims: list[int | None] = []
        for level in reversed(self._levels):
            tensor, dim = _unwrap.get()(tensor, level)
            dims.insert(0, dim)
        if dims == [0]:
            return tensor
        for at, dim in enumerate(dims):
            tensor = tensor.unsqueeze(at) if dim is None else tensor.movedim(at + dim, at)
        return tensor.expand(*self.sizes, *tensor.shape[len(dims) :]).flatten(0, len(dims) - 1)

    def split(self, tensors: list[Tensor]) -> list[Tensor]:
        """With a dimension for each `vmap` in place of their first."""
        return [t.unflatten(0, self.sizes) for t in tensors] if len(self.sizes) > 1 else tensors

    def wrapped(self, tensors: list[Tensor]) -> list[Tensor]:
        """Of what `split` has given."""
        wrap = _wrap.get()
        for level in self._levels:
            tensors = [wrap(tensor, 0, level) for tensor in tensors]
        return tensors


def remapped(mapped: Any, change: Callable[[Any], Any]) -> Any:
    """What `torch.vmap` would have returned for `change` of its function."""
    cells = dict(zip(MAPPED.co_freevars, mapped.__closure__, strict=True))
    function = cells["func"].cell_contents
    is_nested = getattr(function, "__code__", None) is MAPPED
    cells["func"] = types.CellType(remapped(function, change) if is_nested else change(function))
    return types.FunctionType(MAPPED, mapped.__globals__, None, None, tuple(cells.values()))


def map_tensors(change: Any, value: Any) -> Any:
    """Over the arguments that `vmap` looks into, and quickly for a plain tensor."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, int | float | str | None):
        return value
    changed: list[bool] = []

    def leaf(each: Any) -> Any:
        new = change(each) if isinstance(each, torch.Tensor) else each
        changed.append(new is not each)
        return new

    made = tree_map(leaf, value)
    return made if any(changed) else value
