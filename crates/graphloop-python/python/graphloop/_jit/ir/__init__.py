"""A functional program in SSA form, with regions.

Straight code is PyTorch's operators. Each construct keeps its rules in its own file: how it prints,
what makes it well formed, and what it means.
"""

from .cond import Cond
from .interpreter import interpret
from .lanes import Mapped
from .loop import While
from .op import Op, Target, View, apply_views
from .printer import show
from .program import Program
from .rewriting import (
    clone,
    clone_nodes,
    clone_region,
    free_values,
    read_from_around,
    substitute,
)
from .values import Node, Region, Type, Value, walk
from .verifier import InvalidProgram, verify

__all__ = [
    "Cond",
    "InvalidProgram",
    "Mapped",
    "Node",
    "Op",
    "Program",
    "Region",
    "Target",
    "Type",
    "Value",
    "View",
    "While",
    "apply_views",
    "clone",
    "clone_nodes",
    "clone_region",
    "free_values",
    "interpret",
    "read_from_around",
    "show",
    "substitute",
    "verify",
    "walk",
]
