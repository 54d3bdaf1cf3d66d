"""An `if` whose arms leave states that cannot be merged, as two kinds of solver are.

Outside any other branch or loop, a recording may assume one arm. A launch that comes to the other
is undone, and the next recording assumes that one.
"""

from typing import Any

from ..refusal import Line, here
from . import choice
from .branches import GONE, fork
from .number import DeviceNumber
from .trace import Trace, Unforeseen

MOST_ASSUMED = 4


class Contradicted(Unforeseen):
    """A launch has come to the arm that its recording leaves out."""


class Assumptions:
    """Those of one function."""

    def __init__(self, *, are_allowed: bool) -> None:
        self._are_allowed = are_allowed
        self._arms: dict[Line, bool] = {}
        self._met: set[Line] = set()

    def decide(self, trace: Trace, test: DeviceNumber) -> bool | DeviceNumber:
        """The test of an `if`, as a bool if it is assumed."""
        if trace.depth or not self._are_allowed:
            return test
        self._met.add(line := here())
        if (holds := self._arms.get(line)) is None:
            return test

        def leave() -> Any:
            trace.fail(Contradicted("this test has not given what it did before"), line)
            return GONE

        fork(trace, test, (lambda: None, leave) if holds else (leave, lambda: None))
        choice.settle(trace, test, holds)
        return holds

    def add(self, error: Exception) -> bool:
        """Assumes that the test fails whose branch has caused a refusal, if there is such a one."""
        line: Any = vars(error).get("branch")
        if line not in self._met or line in self._arms or len(self._arms) >= MOST_ASSUMED:
            return False
        self._arms[line] = False
        return self._are_allowed

    def revise(self, line: Line) -> None:
        """Once a test has gone both ways, nothing more is assumed."""
        self._are_allowed &= not self._arms[line]
        self._arms[line] = True
