"""A loop on the device: finding what one pass hands to the next, and giving each a phi."""

from collections.abc import Callable
from typing import Any

import torch

from .. import refusal
from ..refusal import Line, refuse
from ..state import atoms, places
from ..state.heap import State
from . import compare, number, traced
from .branches import Outcome, depart, guarded
from .merge import Merge
from .number import DeviceNumber
from .phis import Phi
from .trace import Checkpoint, Trace

_DEEP = 2
_MOST_TRACES = 24
_SETTLE = "Give each variable one shape and type."


class Peel(Exception):
    """The loop's first pass is better run before it."""


def guess(trace: Trace, line: Line) -> State | None:
    """A state in which all has changed that this loop carried when it was last traced.

    Each loop traces its body twice or more, so deep in a nest this keeps the work from doubling.
    """
    known = trace.carried.get((line, len(trace.frames))) if trace.depth >= _DEEP else None
    if known is None:
        return None
    state, tracer = trace.heap.save(trace.roots()), trace.tracer
    for name in known.keys() & trace.frames[-1].cells.keys():
        place = places.Place(places.CELL, trace.frames[-1].cells[name])
        value = place.read().get(None)
        if kind := number.kind_of(value):
            blank = tracer.blank((), (), number.DTYPES[kind])
            bounds, was_read = known[name]
            state[place.key] = place, {None: DeviceNumber(blank, bounds, was_read=was_read)}
        elif (
            isinstance(value, torch.Tensor)
            and not value.requires_grad
            and not tracer.is_on_host(value)
        ):
            state[place.key] = (
                place,
                {
                    None: tracer.blank(
                        value.shape, tracer.value_of(value).stride, value.dtype, value.device
                    )
                },
            )
    return state


class DeviceLoop:
    """`one_pass` ends with the test, and the loop is entered at `start`, where that has passed."""

    def __init__(
        self, trace: Trace, line: Line, one_pass: Callable[[], Outcome], start: Checkpoint
    ) -> None:
        self._trace, self._line, self._one_pass, self._start = trace, line, one_pass, start
        self._states, self._may_grow = [start.state], False
        self.inductions: dict[traced.Value, tuple[int, int]] = {}
        """The start and the step of each int that every pass changes by the same amount."""
        self._carried: dict[str, Any] = {}
        cells = trace.frames[-1].cells.values() if trace.depth >= _DEEP else ()
        self._scratch = {id(cell) for cell in cells if not places.CELL.read(cell)}
        """Deep in a nest, no variable that a pass sets first is carried, which saves a trace."""

    def trace_it(self, samples: list[State], *, may_peel: bool, is_controlled: bool) -> None:
        """Traces the pass until what it carries is settled. `samples` are states after a pass."""
        trace, self._states = self._trace, self._states + samples
        self._may_grow = not may_peel
        # Tracing this loop twice checks those inside it too.
        checks, trace.checks_loops = trace.checks_loops, False
        try:
            while True:
                head, loop, back = self._trace_pass()
                if back is None:
                    self._inline(loop)
                    return
                if (settled := self._merged(back)).fingerprint == head.fingerprint:
                    break
                if len(self._states) > _MOST_TRACES:
                    refuse("what this loop carries changes in every pass", _SETTLE, self._line)
                self._states.append(back)
                trace.roll_back(self._start)
            is_slow = not {*map(id, head.settled)}.isdisjoint(map(id, trace.split))
            if may_peel and (is_slow or any(self._is_relaid(s, loop.body) for s in head.phis)):
                raise Peel
            if checks:
                head, loop, settled = self._again(loop)
        finally:
            trace.checks_loops = checks
        last = loop.body[-1]
        assert isinstance(last, traced.Move)
        settled.prepare(-1, loop.body, last)
        for phi, (_, (*_, end)) in zip(head.phis, settled.phis, strict=True):
            start = phi.sources[0]
            if type(start) is int and isinstance(end, DeviceNumber) and end.kind is int:
                base, factor, step = end.linear
                if trace.tracer.value_of(base) is phi.value and factor == 1:
                    self.inductions[phi.value] = start, step
        sources = (source for _, source in settled.pairs(-1))
        last.pairs += zip((phi.value for phi in head.phis), sources, strict=True)
        if is_controlled:
            trace.carried.setdefault((self._line, len(trace.frames)), self._carried)

    def _inline(self, loop: traced.Loop) -> None:
        """Puts its body in the place of a loop that never makes a second pass."""
        block = self._trace.tracer.block
        block[-1:] = loop.body
        for target in self._trace.frames[-1].open_targets():
            target.edges[:] = [
                edge._replace(block=block) if edge.block is loop.body else edge
                for edge in target.edges
            ]

    def _merged(self, *more: State) -> Merge:
        return Merge(
            self._trace,
            [*self._states, *more],
            self._line,
            is_loop=True,
            scratch=self._scratch,
            may_grow=self._may_grow,
        )

    def _again(self, first: traced.Loop) -> tuple[Merge, traced.Loop, Merge]:
        """Traces the settled pass once more, which must give the same."""
        self._trace.roll_back(self._start)
        head, loop, back = self._trace_pass()
        both = compare.fingerprint(first.body), compare.fingerprint(loop.body)
        compare.require_same(*both, "pass of this loop", self._line)
        if back is None or (settled := self._merged(back)).fingerprint != head.fingerprint:
            compare.refuse_difference("pass of this loop", self._line)
        return head, loop, settled

    def _trace_pass(self) -> tuple[Merge, traced.Loop, State | None]:
        trace, loop, back = self._trace, traced.Loop(self._line), None
        cells = trace.frames[-1].cells
        before = {name: places.CELL.read(cell).get(None) for name, cell in cells.items()}
        head = self._merged()
        head.install()
        now = {name: places.CELL.read(cell).get(None) for name, cell in cells.items()}
        self._carried = {
            name: (v.bounds, v.was_read)
            if isinstance(v, DeviceNumber)
            else (number.UNBOUNDED, False)
            for name, v in now.items()
            if not atoms.same(before[name], v)
        }
        trace.emit(entry := traced.Move(self._line, head.pairs(0)))
        head.prepare(0, trace.tracer.block, entry)
        trace.emit(loop)
        with trace.inside(loop.body):
            if outcome := guarded(trace, self._one_pass):
                depart(trace, outcome)
            else:
                back = trace.edge().state
        if refusal.fatal:
            raise refusal.fatal[0]
        return head, loop, back

    def _is_relaid(self, phi: Phi, body: traced.Block) -> bool:
        """Whether the first pass would read a tensor laid out anew, and so round otherwise."""
        first = phi.sources[0]
        if not self._trace.is_exact or not isinstance(first, torch.Tensor):
            return False
        was = self._trace.tracer.value_of(first).stride or ()
        strides = zip(first.shape, was, phi.value.stride or (), strict=True)
        if all(size < 2 or a == b for size, a, b in strides):
            return False
        ops = (op for op in traced.nodes_of(body) if isinstance(op, traced.Op))
        return any(value.root is phi.value for op in ops for value in op.reads)
