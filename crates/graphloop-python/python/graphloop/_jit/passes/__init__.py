"""Rewrites of a program that keep its meaning, in their order."""

import functools
import os
from collections.abc import Callable
from typing import TypeAlias

from .. import ir
from .constant_folding import fold_constants
from .dead_code import remove_dead_code
from .hoist import hoist_invariants
from .if_conversion import convert_branches
from .nan_report import report_nans
from .purify import purify
from .ranges import fold_by_ranges
from .simplify import simplify
from .sink import sink_results

__all__ = ["TIDY", "is_verifying", "pipeline", "remove_dead_code", "run", "sink_results"]

Pass: TypeAlias = Callable[[ir.Program], None]

TIDY: list[Pass] = [simplify, remove_dead_code]


def is_verifying() -> bool:
    """Whether the verifiers run after each pass, as they do in graphloop's own tests."""
    return os.environ.get("GRAPHLOOP_VERIFY") == "1"


def pipeline(*, is_fused: bool, is_last: bool = True) -> list[Pass]:
    """`is_fused` says whether a compiler will join neighbouring operators into one kernel.

    Unless it `is_last`, another will follow, and the loops' tests stay bools.
    """
    convert = functools.update_wrapper(
        functools.partial(convert_branches, is_fused=is_fused), convert_branches
    )
    return [
        *([purify, fold_constants] if is_fused else []),
        *TIDY,
        fold_by_ranges,
        *TIDY,
        convert,
        *TIDY,
        sink_results,
        *TIDY,
        *([report_nans] if is_last else []),
        hoist_invariants,
        *TIDY,
    ]


def run(program: ir.Program, passes: list[Pass]) -> None:
    for each in passes:
        each(program)
        if is_verifying():
            ir.verify(program, after=each.__name__)
