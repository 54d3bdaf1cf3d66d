"""A decorated function under `torch.vmap`: each lane has its own branches and trip counts.

The function is traced for one lane, and that program then runs for all of them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._capture import scopes
from ..state import settings
from ..state.batches import Batches, map_tensors, tree_map
from ..state.heap import Heap
from ..state.numbers import Varying
from ..state.settings import is_wrapped
from ..tracing import traced
from ..tracing.trace import Trace
from . import captured, joining
from .lane_programs import LaneProgram
from .record import Root
from .recording_cache import NothingToGain, Recordings, Refusal

PLAIN = object()
"""The answer for a call that is to run as plain Python under the transform."""
_NO_DRAWS = (
    "vmap: the function draws random numbers. Pass randomness='different' or 'same' to torch.vmap."
)


def check_control(trace: Trace) -> None:
    nodes = traced.nodes_of(trace.program)
    if not any(isinstance(node, traced.Loop | traced.If) for node in nodes):
        raise NothingToGain


def _check(trace: Trace) -> None:
    if trace.autograd.is_following:
        trace.autograd.refuse("a result may need a gradient")
    check_control(trace)


class Lanes(Recordings):
    """A function's programs for one lane."""

    _captures = False
    """Whether a call has had lanes in tensors that were no arguments."""
    is_refused = False
    """Whether one lane could not be traced, perhaps since it calls `vmap` in its turn."""

    def _record(self, root: Root, varying: Varying, heaps: list[Heap]) -> Any:
        made = LaneProgram(self._options)
        program = self._trace(
            root, varying, heaps, made.take, is_lane=True, check=_check, follows=None
        )
        made.bind(program, heaps[-1].call)
        return made, heaps[-1].call.objects

    def run(
        self, root: Root, call_one: Callable[[Any, Any], Any], *, needs_gradient: bool = False
    ) -> tuple[Any, Any]:
        """The result or `PLAIN`, and what reports on a launch.

        `call_one` makes a plain call, from its arguments and its keyword arguments. If the call
        `needs_gradient`, its program tells only whether the lanes must run one by one.
        """
        if not (batches := Batches.around()) or joining.is_on_gpu() or scopes.is_recording():
            return PLAIN, None
        function, args, kwargs = root
        batched: dict[int, Tensor] = {}
        originals: dict[int, Tensor] = {}
        firsts: dict[int, Tensor] = {}

        def first_lane(tensor: Tensor) -> Tensor:
            if (first := firsts.get(id(tensor))) is not None:
                return first
            if not is_wrapped(tensor):
                return tensor
            whole = batches.unwrapped(tensor)
            first = firsts[id(tensor)] = whole[0]
            batched[id(first)], originals[id(first)] = whole, tensor
            return first

        with batches, self.lock:
            lane: Any = function, *mapped_arguments(first_lane, args, kwargs)
            find = torch.no_grad()(self._find) if needs_gradient else self._find
            found, has_captured = find(lane, first_lane, batched)
            if not found or type(found) is Refusal:
                self.is_refused |= bool(found and found.cause)
                return PLAIN, None
            program, objects = found
            if program.draws and "error" in batches.randomness():
                raise RuntimeError(_NO_DRAWS)
            inputs = program.inputs(objects)
            is_apart = needs_gradient or program.program.needs_its_locks()
            if ran := None if is_apart else program.run(batches, inputs, batched):
                outputs = batches.split(ran[0])
            elif (
                has_captured
                or not program.has_own_control(inputs, batched)
                or (program.draws and "same" in batches.randomness())
            ):
                return PLAIN, None
            else:
                results = _one_by_one(batches, lane, batched, call_one)
        if not ran:
            return map_tensors(lambda tensor: batches.wrapped([tensor])[0], results), None
        outputs = batches.wrapped(outputs)
        for at in program.written:
            originals[id(inputs[at])].copy_(outputs.pop(0))
        objects = [originals.get(id(each), each) for each in objects]
        return program.program.results.deliver(objects, outputs), ran[1]

    def _find(
        self, lane: Root, first_lane: Callable[[Tensor], Tensor], batched: dict[int, Tensor]
    ) -> tuple[Any, bool]:
        """The program or its refusal, and whether tensors that are no arguments have lanes."""
        found: Any = not self._captures and (self.find(lane) or self.refusal_of(lane))
        if found and (type(found) is Refusal or not self._misses_lanes(found)):
            return found, False
        with captured.replaced(lane, first_lane) as has_captured:
            found = batched and (self.find(lane) or self._make(lane))
        self._captures |= has_captured
        return found, has_captured

    def _misses_lanes(self, found: Any) -> bool:
        """Whether a tensor that is no argument has lanes, where it had none in the trace."""
        return any(map(is_wrapped.get(), found[0].inputs(found[1])))

    def _make(self, lane: Root) -> Any:
        """Unless something else is around the call too."""
        return not settings.is_transformed() and self.make(lane)


def mapped_arguments(change: Callable[[Tensor], Tensor], args: Any, kwargs: Any) -> tuple[Any, Any]:
    args = tuple([change(a) if type(a) is Tensor else map_tensors(change, a) for a in args])
    return args, {name: map_tensors(change, each) for name, each in kwargs.items()}


def _one_by_one(
    batches: Batches, first: Root, batched: dict[int, Tensor], call_one: Callable[..., Any]
) -> Any:
    def run_lane(at: int) -> Any:
        return call_one(
            *mapped_arguments(lambda t: batched[id(t)][at] if id(t) in batched else t, *first[1:])
        )

    def stacked(*leaves: Any) -> Any:
        if not isinstance(leaves[0], Tensor) and all(leaf == leaves[0] for leaf in leaves):
            return leaves[0]
        return batches.split([torch.stack([*map(torch.as_tensor, leaves)])])[0]

    return tree_map(stacked, *map(run_lane, range(batches.lanes)))
