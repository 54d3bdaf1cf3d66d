"""A traced program: PyTorch's operators, branches, loops and forward jumps, over plain values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import torch

from ..refusal import Line
from ..trees import leaves

aten = torch.ops.aten


@dataclass(eq=False)
class Value:
    """A tensor of the program. A root owns memory, and every other value is a view of a root."""

    shape: tuple[int, ...]
    stride: tuple[int, ...] | None
    dtype: torch.dtype
    view: View | None = None
    window: Window | None = None
    outside: torch.Tensor | None = None
    """The real tensor, if it was there before the call or is a constant."""
    is_constant: bool = False
    mirrors: torch.Tensor | None = None
    """The CPU tensor of which `outside` is a copy."""
    has_unsure_layout: bool = False
    """Whether its strides, without the decorator, would depend on the path taken."""
    is_phi: bool = False
    """Whether moves write it, and no operator makes it."""

    @property
    def root(self) -> Value:
        value = self
        while value.view is not None:
            value = value.view.base
        return value

    @property
    def owner(self) -> Value:
        """The root whose memory it would be in without the decorator."""
        root = self.root
        return root.window.base.owner if root.window else root


class View(NamedTuple):
    """How a value is made from its base. It costs nothing, so it is made wherever it is used."""

    function: Any
    base: Value
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] | None = None
    item: int | None = None


class Window(NamedTuple):
    """`base.select(dim, position)` for a position on the device: a copy that is kept in step."""

    base: Value
    dim: int
    position: Value


@dataclass(eq=False)
class Op:
    """One call of an operator."""

    function: Any
    args: tuple[Any, ...]
    line: Line
    kwargs: dict[str, Any] = field(default_factory=dict)
    results: Any = None
    """What it returns, with a value for each new tensor and `None` for anything else."""
    writes: list[Value] = field(default_factory=list)
    has_effect: bool = False
    """Whether it matters beyond its tensors, as a draw or a collective does."""
    layer: object = None
    """Stands for the pass of an unrolled loop that made it, if such passes are compiled apart."""

    @property
    def reads(self) -> list[Value]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Value)]

    @property
    def makes(self) -> list[Value]:
        return [result for result in leaves(self.results) if result is not None]


Source: TypeAlias = Value | bool | int | float


@dataclass(eq=False)
class Move:
    """A parallel copy into phis, on an edge into a join."""

    line: Line
    pairs: list[tuple[Value, Source]] = field(default_factory=list)


@dataclass(eq=False)
class If:
    condition: Value
    line: Line
    then: Block = field(default_factory=list)
    otherwise: Block = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    """Repeats until a jump leaves it."""

    line: Line
    body: Block = field(default_factory=list)


@dataclass(eq=False)
class Mark:
    """Where jumps land. They come from earlier in its block, at any depth."""


@dataclass(eq=False)
class Jump:
    target: Mark


@dataclass(eq=False)
class Use:
    """Values that the caller reads after the program."""

    reads: list[Value]


Node: TypeAlias = Op | Move | If | Loop | Mark | Jump | Use
Block: TypeAlias = list[Node]


def blocks_of(node: Node) -> tuple[Block, ...]:
    if isinstance(node, If):
        return node.then, node.otherwise
    return (node.body,) if isinstance(node, Loop) else ()


def nodes_of(block: Block) -> Iterator[Node]:
    """Every node, at any depth, in the order of the text."""
    for node in block:
        yield node
        for inner in blocks_of(node):
            yield from nodes_of(inner)


def reads_of(node: Node) -> list[Value]:
    """What a node reads, without its blocks."""
    if isinstance(node, Move):
        return [source for _, source in node.pairs if isinstance(source, Value)]
    if isinstance(node, If):
        return [node.condition]
    return node.reads if isinstance(node, Op | Use) else []


def rewrite(block: Block, replace: Callable[[Node], Block]) -> None:
    """Replaces every node, at any depth, by those that `replace` returns for it."""
    for node in block:
        for inner in blocks_of(node):
            rewrite(inner, replace)
    block[:] = [new for node in block for new in replace(node)]


def flag() -> Value:
    """A new phi for one bool."""
    return Value((), (), torch.bool, is_phi=True)


def compute(block: Block, line: Line, like: Value, function: Any, *args: Any) -> Value:
    """Appends an operator whose result has the shape and type of `like`."""
    result = Value(like.shape, None if like.shape else (), like.dtype)
    block.append(Op(function, args, line, results=result))
    return result


def store(block: Block, line: Line, target: Value, source: Source) -> None:
    """Appends what overwrites all of `target`."""
    function = aten.copy_.default if isinstance(source, Value) else aten.fill_.Scalar
    block.append(Op(function, (target, source), line, writes=[target]))


def viewer(value: Value) -> Callable[[torch.Tensor], torch.Tensor]:
    """What makes a value from the tensor of its root."""
    if value.view is None:
        return lambda root: root
    function, base, args, kwargs, item = value.view
    make_base = viewer(base)

    def make(root: torch.Tensor) -> torch.Tensor:
        made = function(make_base(root), *args, **kwargs or {})
        return made if item is None else made[item]

    return make


def has_effects(block: Block) -> bool:
    """Whether it draws, or writes a tensor from before the call."""
    ops = (node for node in nodes_of(block) if isinstance(node, Op))
    return any(op.has_effect or any(v.root.outside is not None for v in op.writes) for op in ops)


def written_in(block: Block) -> set[Value]:
    """The roots that operators write in place."""
    return {value.root for op in nodes_of(block) if isinstance(op, Op) for value in op.writes}


def defined_in(block: Block) -> set[Value]:
    """The roots that operators make, and the phis that are moved into."""
    nodes = [*nodes_of(block)]
    made = {value for node in nodes if isinstance(node, Op) for value in node.makes}
    return made | {phi for node in nodes if isinstance(node, Move) for phi, _ in node.pairs}
