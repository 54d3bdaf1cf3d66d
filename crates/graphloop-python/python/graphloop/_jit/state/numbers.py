"""Floats and integers from before a call, which become inputs once they have been seen to vary.

A number is known from call to call by its path: a hash of the reads that lead to it. For as long as
a trace runs, a symbolic value takes its place.
"""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import torch

from .modes import no_dispatch_modes, no_torch_function

Path: TypeAlias = int

MOST_INPUTS = 32
"""Each costs a call a launch."""


@dataclass(frozen=True)
class Varying:
    """What the recordings so far have shown."""

    inputs: frozenset[Path] = frozenset()
    fixed: frozenset[Path] = frozenset()
    """Those that Python needs, as it does a size."""
    last: dict[Path, Any] = field(default_factory=dict)
    """The numbers that the last recording read."""

    def varies(self, path: Path, number: Any) -> bool:
        last = self.last.get(path, number)
        has_changed = type(last) is type(number) and last != number and number == number
        return path not in self.fixed and (has_changed or path in self.inputs)

    def after_failure(self, numbers: "Numbers") -> "Varying | None":
        """What to try next, with fewer inputs. New integers are the first suspects."""
        new = numbers.inputs.keys() - self.inputs
        wholes = {path for path in new if type(numbers.inputs[path]) is int}
        suspects = wholes or new or numbers.inputs.keys()
        return replace(self, fixed=self.fixed.union(suspects)) if suspects else None

    def after(self, numbers: "Numbers", read: Iterable[tuple[Path, Any]]) -> "Varying":
        return replace(self, inputs=self.inputs.union(numbers.inputs), last=dict(read))


class Numbers:
    """Those of one call. Its traces share the tensors, so that they can be compared."""

    def __init__(
        self, varying: Varying, device: torch.device, symbol: Callable[[torch.Tensor, type], Any]
    ) -> None:
        self._varying, self._device, self._symbol = varying, device, symbol
        self._tensors: dict[Path, Any] = {}
        self.inputs: dict[Path, Any] = {}
        self.symbols: dict[int, tuple[Any, Any]] = {}
        """By its id, each symbolic value with the number that it stands for."""

    def is_input(self, path: Path, number: Any) -> bool:
        has_room = path in self.inputs or len(self.inputs) < MOST_INPUTS
        return has_room and self._varying.varies(path, number)

    def maker(self, kind: type) -> Callable[[Any], torch.Tensor | None]:
        """What gives a call the tensor for a number of this type."""
        dtype, device = torch.int64 if kind is int else torch.float64, self._device

        def make(number: Any) -> torch.Tensor | None:
            fits = type(number) is kind and (kind is not int or is_number(number))
            return torch.full((), number, dtype=dtype, device=device) if fits else None

        return make

    def add(self, path: Path, number: Any) -> tuple[Any, torch.Tensor]:
        """Its symbolic value, and the tensor in that."""
        if path not in self._tensors:
            with no_dispatch_modes(), no_torch_function():
                self._tensors[path] = self.maker(type(number))(number)
        symbol = self._symbol(self._tensors[path], type(number))
        self.inputs[path], self.symbols[id(symbol)] = number, (symbol, number)
        return symbol, self._tensors[path]

    def real(self, value: Any) -> Any:
        return self.symbols[id(value)][1] if id(value) in self.symbols else value


def is_number(value: Any) -> bool:
    """Whether the device can hold it, with its arithmetic."""
    kind = type(value)
    if kind is int:
        return -(2**62) < value < 2**62
    return kind is float or (issubclass(kind, float) and is_numpys(value))


def is_numpys(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("numpy"), "float64", None)
