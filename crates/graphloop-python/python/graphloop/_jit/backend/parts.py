"""The steps of a program once it has buffers: straight parts, branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from .. import ir
from ..ir import operators, primitives
from ..ir.printer import literal
from ..passes.buffers import Buffer
from ..refusal import Line
from .generated.fused import Fused
from .generated.kernel import Kernel

Memory: TypeAlias = dict[Buffer, Tensor]
Run: TypeAlias = Callable[[ir.Op, tuple[Any, ...], dict[str, Any]], list[Tensor]]
"""Gives the new tensors of an operator that has these arguments."""

_EFFICIENT_ATTENTION = "efficient_attention_backward"


class Place(NamedTuple):
    """Where a value lies."""

    buffer: Buffer
    path: tuple[ir.View, ...] = ()


def run_eagerly(op: ir.Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
    is_attention = operators.name_of(op).endswith(_EFFICIENT_ATTENTION)
    if is_attention and not torch.cuda.is_current_stream_capturing():
        # Outside a capture it reads its dropout's seed on the host, wherever that lies.
        args = tuple(a.cpu() if isinstance(a, Tensor) and not a.dim() else a for a in args)
    return op.run(args, kwargs)


class Part:
    """Operators in a row, which read and write buffers."""

    def __init__(
        self,
        ops: list[ir.Op],
        places: dict[ir.Value, Place],
        frees: dict[ir.Node, list[Buffer]],
        *,
        is_fused: bool,
    ) -> None:
        self.ops, self.places, self._frees = ops, places, frees
        self.is_fused = is_fused
        """Whether it is for Inductor."""
        self.ordinary: Kernel | None = None
        """Or its generated kernel, for arguments that have their buffers' strides."""
        self.latest = ops[0]
        """The operator that `evaluate` last began."""
        self.frees = [buffer for op in ops for buffer in frees.get(op, ())]
        arguments, made = dict[Buffer, None](), dict[Buffer, None]()
        for op in ops:
            arguments |= {b: None for b in self.buffers(op.operands) if b not in made}
            for buffer in self.buffers(op.made):
                (arguments if buffer.is_fixed else made)[buffer] = None
        self.arguments = list(arguments)
        """The buffers that have memory before it runs."""
        assigned = {buffer for op in ops for buffer in self.buffers(op.results)}
        self.written = [buffer for buffer in arguments if buffer in assigned]
        freed = set(self.frees)
        self.results = [buffer for buffer in made if buffer not in freed]
        """The buffers that it allocates for later steps."""

    def buffers(self, values: list[ir.Value]) -> list[Buffer]:
        return [self.places[value].buffer for value in values]

    def evaluate(self, memory: Memory, run: Run = run_eagerly, *, stores: bool = True) -> None:
        """Without `stores`, a fixed buffer's new contents replace it in `memory`, as others do."""

        def read(value: ir.Value) -> Tensor:
            buffer, path = self.places[value]
            return ir.apply_views(path, memory[buffer])

        for op in self.ops:
            self.latest, targets = op, self.buffers(op.made)
            args, kwargs = op.arguments(read, [memory[base] for base in self.buffers(op.bases)])
            is_stored = stores and len(targets) == 1 and targets[0].is_fixed
            if is_stored and op.function is primitives.copy:
                primitives.assign(memory[targets[0]], args[0])
            elif is_stored and operators.name_of(op) == "full":
                memory[targets[0]].fill_(args[1])
            else:
                _keep(memory, targets, run(op, args, kwargs), stores)
            for buffer in self._frees.get(op, ()):
                del memory[buffer]

    def text(self) -> str:
        """The same for two parts that do the same to their arguments."""
        numbers = {buffer: at for at, buffer in enumerate(self.arguments)}

        def name(leaf: object) -> str:
            if not isinstance(leaf, ir.Value):
                return literal(leaf)
            buffer, path = self.places[leaf]
            return f"%{numbers.setdefault(buffer, len(numbers))}{path or ''}"

        lines = [
            f"{[(name(value), value.type) for value in op.results]} = {op.text(name)}"
            for op in self.ops
        ]
        return "\n".join([*lines, str([numbers[buffer] for buffer in self.results])])


class Generated(Part):
    """One generated kernel, which may hold loops and branches."""

    @property
    def fused(self) -> Fused:
        return self.ops[0].function


def _keep(memory: Memory, buffers: list[Buffer], tensors: list[Tensor], stores: bool) -> None:
    for buffer, tensor in zip(buffers, tensors, strict=True):
        if not stores or not buffer.is_fixed:
            memory[buffer] = tensor
        elif tensor is not None:
            primitives.assign(memory[buffer], tensor)


@dataclass(eq=False)
class Branch:
    test: Buffer
    line: Line
    then: Steps
    otherwise: Steps
    frees: list[Buffer] = field(default_factory=list)


@dataclass(eq=False)
class Repeat:
    test: Buffer
    line: Line
    tests_first: bool
    body: Steps
    frees: list[Buffer] = field(default_factory=list)


Steps: TypeAlias = list[Part | Branch | Repeat]


def steps_in(steps: Steps) -> Iterator[Part | Branch | Repeat]:
    """At any depth."""
    for step in steps:
        yield step
        if not isinstance(step, Part):
            yield from steps_in(
                step.body if isinstance(step, Repeat) else step.then + step.otherwise
            )


def parts_of(steps: Steps) -> Iterator[Part]:
    return (step for step in steps_in(steps) if isinstance(step, Part))
