"""Types, values, regions, and what all nodes have in common."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import torch

from ..refusal import Line


@dataclass(frozen=True)
class Type:
    """The strides are eager's, since they decide what a view means and how a kernel adds."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> Type:
        return Type(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    @staticmethod
    def scalar(dtype: torch.dtype) -> Type:
        return Type((), (), dtype)

    @property
    def dim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel * self.dtype.itemsize

    @property
    def layout(self) -> object:
        """Equal for two types that put each element at the same place."""
        steps = (step for size, step in zip(self.shape, self.stride, strict=True) if size > 1)
        return self.shape, tuple(steps) if self.numel else (), self.dtype

    @property
    def extent(self) -> int:
        """The elements from its first to its last in memory."""
        sides = zip(self.shape, self.stride, strict=True)
        return 1 + sum((size - 1) * step for size, step in sides) if self.numel else 0

    def overlaps(self, *, by_expansion: bool = True) -> bool:
        """Whether two indices may lead to one element. A stride of 0 counts `by_expansion`."""
        end = 1
        for step, size in sorted(zip(self.stride, self.shape, strict=True)):
            if size > 1 and step < end and (step or by_expansion):
                return True
            end += (size - 1) * step
        return False

    def contiguous(self) -> Type:
        return Type.of(torch.empty(self.shape, dtype=self.dtype, device="meta"))

    @property
    def is_dense(self) -> bool:
        """Whether its elements fill their memory, with no gaps or overlaps."""
        return not self.numel or (self.extent == self.numel and not self.overlaps())

    def dense(self) -> Type:
        """With the dimensions in the same order in memory, and no gaps or overlaps."""
        return Type.of(torch.empty_like(self.empty("meta")))

    def empty(self, device: torch.device | str) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device=device)


BOOL = Type.scalar(torch.bool)


@dataclass(eq=False)
class Value:
    """A tensor that is defined once, and never changes."""

    type: Type


@dataclass(eq=False)
class Region:
    """An arm or a body. It may also read the values that are defined around it."""

    params: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)


class Machine(Protocol):
    """What a node needs of the interpreter."""

    def read(self, value: Value) -> torch.Tensor: ...

    def run(self, region: Region, params: list[torch.Tensor]) -> list[torch.Tensor]: ...


class Node(ABC):
    line: Line
    results: list[Value]

    @property
    @abstractmethod
    def operands(self) -> list[Value]:
        """What it reads, apart from what its regions read."""

    @property
    def regions(self) -> tuple[Region, ...]:
        return ()

    @abstractmethod
    def substitute(self, change: Callable[[Value], Value]) -> None:
        """Replaces its operands."""

    @abstractmethod
    def text(self, name: Callable[[object], str]) -> str:
        """Its line in a listing, without its results."""

    @abstractmethod
    def faults(self) -> Iterator[str]:
        """The ways in which it is ill formed."""

    @abstractmethod
    def interpret(self, machine: Machine) -> list[torch.Tensor]:
        """Its results."""


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    """Every node, at any depth, in the order of the text."""
    pending = list(nodes)[::-1]
    while pending:
        yield (node := pending.pop())
        for region in reversed(node.regions):
            pending += reversed(region.nodes)


def agree(*rows: list[Value]) -> bool:
    """Whether lists of values have the same types, one by one."""
    first, *others = ([value.type.layout for value in row] for row in rows)
    return all(other == first for other in others)
