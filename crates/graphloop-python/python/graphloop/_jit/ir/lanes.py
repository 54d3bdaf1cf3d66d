"""An operator that runs a program once for each lane, as `torch.vmap` does."""

from dataclasses import dataclass

from .op import Op
from .program import Program
from .values import Node


@dataclass(eq=False)
class Mapped:
    """Its arguments are the program's inputs, and its results are the lanes' outputs, stacked.

    It never runs: the last pass puts a kernel or masks in its place.
    """

    program: Program
    lanes: int
    batched: int
    """How many of its arguments, the first, have the lanes as their first dimension."""
    randomness: str

    @staticmethod
    def of(node: Node) -> "Mapped | None":
        return node.function if isinstance(node, Op) and type(node.function) is Mapped else None
