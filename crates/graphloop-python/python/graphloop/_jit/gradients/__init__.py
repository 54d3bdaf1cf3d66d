"""Reverse-mode differentiation of the IR.

    primal -> reverse -> halves

`primal` finds what needs a gradient. `reverse` writes the backward pass, and has the forward pass
keep what that reads. `halves` makes a program of each, with the tapes that `sizing` allows.
"""

from .eager import run_with_autograd
from .halves import Halves
from .marks import drop_marks
from .primal import Primal, prepare
from .sizing import Sizing
from .variables import Variable

__all__ = [
    "Halves",
    "Primal",
    "Sizing",
    "Variable",
    "drop_marks",
    "prepare",
    "run_with_autograd",
]
