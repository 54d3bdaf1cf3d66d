"""One loop of a function that runs as Python, with its recordings."""

import types
from typing import Any

import torch

from ..frontend import progress
from ..frontend.source import RUNTIME
from ..regions.outline import Region
from ..reports import Launches
from ..state import places
from ..tracing import traced
from ..tracing.trace import Trace
from .recording import Options
from .recording_cache import NothingToGain, Recordings, Refusal

FEWEST_OPERATORS = 32
"""A loop that is unrolled to fewer is not worth a launch and its compilation."""
MANY_ENTRIES, FEWEST_PASSES = 8, 2
_YIELDS = ("it yields to code that runs as Python", "Append the items to a list, and return that.")
_OVER_ITEMS = (
    "it goes over Python's own items, and hands no tensor from pass to pass",
    "Stack the items in a tensor, and index that in a loop over a `range`.",
)


class Site:
    TRIES = 2
    """How often one call tries a loop that has no recording yet."""
    PATIENCE = 6

    def __init__(self, region: Region, options: Options, is_on_gpu: bool) -> None:
        """In a function that works on a GPU, a loop on CPU tensors is best left as it is."""
        self.region, self._is_on_gpu = region, is_on_gpu
        self.recordings = Recordings(region.line, options, self.PATIENCE, self._check)
        self.refusal: Refusal | None = None
        """Why it last ran in Python, if it did."""
        self.is_controlled = self.has_warned = self.is_brief = self._is_passed_over = False

    @property
    def is_worth_explaining(self) -> bool:
        has_cause = bool(self.refusal and self.refusal.cause)
        return has_cause and (self.is_controlled or not self._is_passed_over)

    def review(self, entries: int, launches: Launches) -> None:
        """Leaves it to Python if a call has entered it often, and for hardly a pass."""
        self.is_brief = (
            entries >= MANY_ENTRIES and launches.passes(self.region.line) < FEWEST_PASSES
        )
        if self.is_brief:
            cause = "it ends too soon to pay for a launch"
            self.refusal = Refusal(self.region.line, cause, "Put the loop around it on the device.")

    def run(
        self, function: types.FunctionType, given: dict[str, Any], launches: Launches
    ) -> dict[str, Any] | None:
        results: dict[str, Any] = {}
        values = [given.get(name, results) for name in self.region.inputs]
        root, recordings = (function, (results, _keep, *values), dict[str, Any]()), self.recordings
        self._is_passed_over = self.region.yields or not self._carries_tensors(function, given)
        if self._is_passed_over:
            self.refusal = Refusal(
                self.region.line, *(_YIELDS if self.region.yields else _OVER_ITEMS)
            )
            return None
        with recordings.lock:
            self.refusal = recordings.call(root)
            if self.refusal:
                return None
            assert recordings.latest
            launches.add(recordings.latest)
        return results

    def _carries_tensors(self, function: types.FunctionType, given: dict[str, Any]) -> bool:
        if self.region.carried is None:
            return True
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        variables = given | {name: places.CELL.read(cell) for name, cell in cells}
        items = given.get(self.region.items or "")
        if self.region.ends_by_data and (type(items) is range or progress.is_bar(type(items))):
            return True
        carried: list[Any] = [variables.get(name) for name in self.region.carried]
        shallow = [[*each.values()] if type(each) is dict else each for each in carried]
        held = (
            leaf for each in shallow for leaf in (each if type(each) in (list, tuple) else [each])
        )
        return any(isinstance(leaf, torch.Tensor) for leaf in held)

    def _check(self, trace: Trace) -> None:
        if self._is_on_gpu and trace.tracer.device.type == "cpu":
            raise NothingToGain
        nodes = list(traced.nodes_of(trace.program))
        operators = sum(isinstance(node, traced.Op) for node in nodes)
        if operators < FEWEST_OPERATORS and not any(isinstance(n, traced.Loop) for n in nodes):
            raise NothingToGain


def _keep(results: dict[str, Any], variables: types.FunctionType) -> None:
    """Stores the variables that a lambda closes over."""
    for name, cell in zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True):
        if name != RUNTIME and (contents := places.CELL.read(cell)):
            results[name] = contents[None]
