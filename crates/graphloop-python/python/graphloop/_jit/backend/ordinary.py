"""A straight part as one of the generator's ordinary kernels."""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor

from ..._torch.random import tally
from .. import ir
from .generated import updates
from .generated.kernel import Kernel, new_text
from .generated.text import Text, require
from .generated.translate import Translator, draws
from .parts import Part


def text_of(part: Part, types: Sequence[ir.Type], device: torch.device) -> Text:
    """For arguments of these types. Its results follow, and then the generator's words."""
    translator = Translator(text := new_text(device), None)
    arguments = {
        buffer: text.input(like.dtype, like.shape, like.stride)
        for buffer, like in zip(part.arguments, types, strict=True)
    }
    arguments |= {buffer: translator.input(buffer.values[0]) for buffer in part.results}
    held = dict(arguments)
    with translator.drawing() if draws(part.ops) else contextlib.nullcontext():
        for op in part.ops:
            for value in op.operands:
                buffer, path = part.places[value]
                tensor, like = held[buffer], buffer.type
                for step in path:
                    tensor, like = updates.viewed(tensor, like, step)
                translator.values[value] = tensor
            translator.nodes([op])
            made = (value for value in op.results if value in translator.values)
            held |= {part.places[value].buffer: translator.values[value] for value in made}
    for buffer, like in zip(part.arguments, types, strict=True):
        require(buffer not in part.written or not like.overlaps(), "a write to an expanded tensor")
    text.lines += [f"output {held[b]} over {arguments[b]}" for b in part.written + part.results]
    return text


class OrdinaryKernel:
    """Takes a part's arguments, and returns its results."""

    def __init__(self, part: Part, kernel: Kernel, device: torch.device) -> None:
        self._kernel, self._device, self._draws = kernel, device, draws(part.ops)
        self._results = [buffer.values[0].type for buffer in part.results]

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        kernel, device = self._kernel, self._device
        results = [like.empty(device) for like in self._results]
        scratch = torch.empty(kernel.code.scratch_bytes, dtype=torch.uint8, device=device)
        with tally.lent_words(device) if self._draws else contextlib.nullcontext() as words:
            tensors = [*arguments, *results] if words is None else [*arguments, *results, words]
            # It has neither counts nor pause words.
            kernel.launch(scratch, scratch, tensors)
        return results
