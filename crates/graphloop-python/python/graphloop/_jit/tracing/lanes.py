"""Tracing the function of a `torch.vmap` once, for one lane that stands for all.

The lane's nodes lie between the marks `spread` and `gather`, in an arm of their own that is always
taken. So no jump from before them guards a part of them, and none of theirs leaves.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..refusal import here, refuse
from ..state import atoms
from ..state.batches import Batches, map_tensors, tree_map
from ..state.heap import State
from ..state.modes import no_dispatch_modes, no_torch_function
from ..state.settings import is_wrapped
from . import traced
from .branches import GONE, guarded
from .number import DeviceNumber
from .trace import Trace
from .traced import Op, Value, aten

CHANGES = (
    "the lanes of `torch.vmap` print, or change what was there before them",
    "Return what each lane makes, and do the rest after the call.",
)
_GRADIENT = (
    "a gradient may flow through lanes of `torch.vmap` that a tensor controls",
    "Call it under `torch.no_grad()` if none is needed.",
)


def spread(lanes: int, randomness: str, wholes: Any) -> NoReturn:
    """A token, and then one lane of each of these tensors. It never runs."""
    raise NotImplementedError


def gather(token: Any, failure: Any, results: Any) -> NoReturn:
    """A token, the first lane's failure that has one, and all lanes' results. It never runs."""
    raise NotImplementedError


def call(trace: Trace, function: Any, twin: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Takes the place of the function under `vmap`. `twin` is what a trace calls for it."""
    if trace.autograd.is_following:
        trace.autograd.refuse(*_GRADIENT)
    if not (batches := Batches.around()):
        refuse("`torch.vmap` has no lanes", "Leave out the call where the batch is empty.")
    with batches:
        lane = _Lane(trace, batches)
        args, kwargs = map_tensors(lane.of, (args, kwargs))
        before = _Surroundings(trace, [function, args, kwargs])
        result = lane.run(lambda: twin(*args, **kwargs))
        if before.have_changed():
            refuse(*CHANGES, lane.line)
        result, stacked = lane.finish(result)
    return map_tensors(
        lambda each: batches.wrapped([each])[0] if id(each) in stacked else each, result
    )


class _Surroundings:
    """What one traced lane would change once, and a Python loop once for each lane."""

    def __init__(self, trace: Trace, held: list[Any]) -> None:
        self._trace, self._counts = trace, (len(trace.messages), trace.irreversible)
        self._state: State = trace.heap.save([*trace.roots(), *held])

    def have_changed(self) -> bool:
        trace = self._trace
        if self._counts != (len(trace.messages), trace.irreversible):
            return True
        with no_torch_function():
            are_same = (atoms.same_contents(p.read(), was) for p, was in self._state.values())
            return not all(are_same) or bool(trace.heap.changes().keys() - self._state.keys())


class _Lane:
    def __init__(self, trace: Trace, batches: Batches) -> None:
        self._trace, self._tracer, self._batches = trace, trace.tracer, batches
        self.line = here()
        self._lanes: dict[int, Tensor] = {}
        self._wholes: dict[Value, Tensor] = {}
        """For each of the lane's roots, the tensor of all lanes."""
        self._block: traced.Block = []
        self._failure, self._end = Value((), (), torch.int64, is_phi=True), traced.Mark()

    def of(self, tensor: Tensor) -> Tensor:
        """An argument, as one lane has it."""
        if is_wrapped(tensor) and id(tensor) not in self._lanes:
            self._check(whole := self._batches.unwrapped(tensor))
            lane = self._blank(whole.shape[1:], whole.stride()[1:], whole.dtype)
            self._tracer.value_of(lane).is_phi = False
            self._lanes[id(tensor)], self._wholes[self._tracer.value_of(lane)] = lane, whole
        return self._lanes.get(id(tensor), tensor)

    def _check(self, tensor: Tensor) -> None:
        self._trace.autograd.meet([tensor])
        if tensor.requires_grad and torch.is_grad_enabled():
            refuse(*_GRADIENT)
        if tensor.device.type != self._tracer.device.type:
            refuse("`torch.vmap` has lanes in a CPU tensor", "Keep that tensor on the GPU.")

    def _blank(self, shape: Any, stride: Any, dtype: torch.dtype, *lanes: int) -> Tensor:
        """With its dimensions in the same order in memory, and no gaps."""
        with no_dispatch_modes(), no_torch_function():
            like = torch.empty(shape, device="meta")
            like = like if stride is None else torch.empty_strided(shape, stride, device="meta")
            dense = (*[max(like.numel(), 1) for _ in lanes], *torch.empty_like(like).stride())
        return self._tracer.blank((*lanes, *shape), dense, dtype)

    def run(self, work: Callable[[], Any]) -> Any:
        """A failure ends the lane alone."""
        trace = self._trace
        outer = trace.failure, trace.end, trace.is_lane
        trace.failure, trace.end, trace.is_lane = self._failure, self._end, True
        try:
            with trace.inside(self._block):
                result = guarded(trace, work)
        finally:
            trace.failure, trace.end, trace.is_lane = outer
        if result is GONE:
            refuse("every lane of `torch.vmap` raises an exception", "Mend its input.", self.line)
        return tree_map(lambda v: v.tensor if isinstance(v, DeviceNumber) else v, result)

    def finish(self, result: Any) -> tuple[Any, set[int]]:
        """Emits the lanes. Gives the result, and the ids of its tensors that now have them all."""
        own, values = traced.defined_in(self._block), dict[int, Value]()

        def note(tensor: Tensor) -> Tensor:
            if not self._tracer.is_on_host(tensor):
                value = self._tracer.value_of(tensor)
                if value.root in own or value.root in self._wholes:
                    self._check(tensor)
                    values[id(tensor)] = value
            return tensor

        map_tensors(note, result)
        roots = [*dict.fromkeys(value.root for value in values.values() if value.root in own)]
        wholes = self._wholes | dict(zip(roots, self._emit(roots), strict=True))
        made = {key: self._viewed(value, wholes[value.root]) for key, value in values.items()}
        return map_tensors(lambda t: made.get(id(t), t), result), {*map(id, made.values())}

    def _viewed(self, value: Value, whole: Tensor) -> Tensor:
        whole = torch.vmap(traced.viewer(value))(whole) if value.view else whole
        return self._batches.split([whole])[0]

    def _emit(self, roots: list[Value]) -> list[Tensor]:
        trace, line, lanes = self._trace, self.line, self._batches.lanes
        nodes = [*traced.nodes_of(self._block)]
        modes = {*self._batches.randomness()}
        draws = any(isinstance(node, Op) and node.has_effect for node in nodes)
        if draws and ("error" in modes or len(modes) > 1):
            cause = "the lanes of `torch.vmap` draw random numbers"
            refuse(cause, "Give each `vmap` one `randomness`, 'different' or 'same'.", line)

        # A lane that fails leaves zeros.
        lasts = [Value(root.shape, root.stride, root.dtype, is_phi=True) for root in roots]
        stacks = [self._blank(root.shape, root.stride, root.dtype, lanes) for root in roots]
        code = self._tracer.blank((), (), torch.int64)
        phis = [*map(self._tracer.value_of, (code, *stacks))]
        began, ended = (Value((), (), torch.bool) for _ in range(2))
        gathered = [Value(phi.shape, phi.stride, phi.dtype) for phi in phis]
        wholes = [*map(self._tracer.value_of, self._wholes.values())]
        read = dict.fromkeys(value.root for node in nodes for value in traced.reads_of(node))
        own = traced.defined_in(self._block)
        arm: traced.Block = [
            Op(spread, (lanes, min(modes), wholes), line, results=[began, *self._wholes]),
            traced.Move(line, [(phi, 0) for phi in (self._failure, *lasts)]),
            *self._block,
            traced.Move(line, [*zip(lasts, roots, strict=True)]),
            self._end,
            Op(gather, (began, self._failure, lasts), line, results=[ended, *gathered]),
            # So that no write is taken for needless which the caller or the next lane would see.
            traced.Use([ended, *self._wholes, *(root for root in read if root not in own)]),
            traced.Move(line, [*zip(phis, gathered, strict=True)]),
        ]
        always = traced.compute(self._tracer.block, line, began, aten.full.default, (), True)
        trace.emit(traced.If(always, line, arm, [traced.Move(line, [(phi, 0) for phi in phis])]))
        if any(isinstance(node, traced.Jump) and node.target is self._end for node in nodes):
            leave: traced.Block = [traced.Move(line, [(trace.failure, phis[0])])]
            has_failed = self._tracer.value_of(code != 0)
            trace.emit(traced.If(has_failed, line, [*leave, traced.Jump(trace.end)]))
        return stacks
