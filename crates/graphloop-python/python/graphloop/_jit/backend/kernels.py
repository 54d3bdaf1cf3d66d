"""The compiled form of each part. Inductor's is used only once it has agreed with the operators."""

from typing import Any

import torch
from torch import Tensor

from ..._warnings import warn
from .. import ir
from ..ir import operators
from . import inductor
from .compare import Comparison, Disagreement
from .generated import kernel as generated
from .generated.text import NotCovered
from .inductor import Kernel
from .ordinary import OrdinaryKernel, text_of
from .parts import Memory, Part, run_eagerly


class Unsafe(Exception):
    """An operator could stop the GPU on the data that it was about to get."""


class Kernels:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._by_text: dict[object, Kernel | None] = {}

    def of(self, part: Part, memory: Memory) -> Kernel | None:
        """For arguments with these layouts, whose data it tries. It changes none of them."""
        tensors = [memory[buffer] for buffer in part.arguments]
        if part.ordinary:
            return self._ordinary(part, part.ordinary, [*map(ir.Type.of, tensors)])
        layouts = [(ir.Type.of(tensor), tensor.data_ptr() % 16) for tensor in tensors]
        key = part.text(), *layouts
        if key not in self._by_text:
            self._by_text[key] = self._compile(part, memory)
        return self._by_text[key]

    def _ordinary(
        self, part: Part, planned: generated.Kernel, types: list[ir.Type]
    ) -> Kernel | None:
        try:
            if [like.layout for like in types] != [b.type.layout for b in part.arguments]:
                text = text_of(part, types, self._device)
                planned = generated.Kernel(text, self._device, is_ordinary=True)
        except NotCovered:
            return None
        try:
            planned.compile()
        except NotCovered as error:
            _warn_of_failure(part, f"its kernel is {error}")
            return None
        return OrdinaryKernel(part, planned, self._device)

    def _compile(self, part: Part, memory: Memory) -> Kernel | None:
        if not (comparison := _comparison(part, memory)):
            return None
        try:
            kernel = inductor.compile_part(part, [memory[b] for b in part.arguments])
            return comparison.checked(kernel)
        except Disagreement as error:
            cause = f"gave {error}"
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            cause = f"failed with {type(error).__name__}: {first_line}"
        _warn_of_failure(part, f"Inductor {cause}")
        return None


def _warn_of_failure(part: Part, cause: str) -> None:
    warn(
        f"the work from this line on runs uncompiled, since {cause.splitlines()[0]}",
        "Its results are right. Pass compile=False if you need no compiler.",
        part.ops[0].line,
    )


def _comparison(part: Part, memory: Memory) -> Comparison | None:
    """On the data at hand, or with zeros for its integers if an index is out of range."""
    for _ in range(2):
        try:
            return Comparison(part, memory, run_safely)
        except Unsafe:
            integers = (b for b in part.arguments if not b.type.dtype.is_floating_point)
            memory = memory | {b: _zeros_like(memory[b]) for b in integers}
    return None


def _zeros_like(tensor: Tensor) -> Tensor:
    zeros = tensor.new_zeros(tensor.untyped_storage().nbytes() // tensor.itemsize)
    return zeros.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def run_safely(op: ir.Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    """Runs an operator on data that the program may never give it, or raises `Unsafe`."""
    if operators.may_fault(op):
        for index, low, size in _indices(operators.name_of(op), args):
            if index.dtype is not torch.bool and ((index < low) | (index >= size)).any():
                raise Unsafe
    return run_eagerly(op, args, kwargs)


def _indices(name: str, args: tuple[Any, ...]) -> list[tuple[Tensor, int, int]]:
    """Each tensor of indices, with its bounds."""
    if name in ("index", "index_put_") and all(i is None or i.itemsize > 1 for i in args[1]):
        pairs = zip(args[1], args[0].shape, strict=False)
        return [(index, -size, size) for index, size in pairs if index is not None]
    if name in ("index_select", "gather"):
        return [(args[2], 0, args[0].shape[args[1]] if args[0].dim() else 1)]
    if name == "embedding":
        return [(args[1], 0, len(args[0]))]
    raise Unsafe
