"""Tracing a loop, which runs in Python until there is a reason to hand it to the device."""

import itertools
import math
import sys
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from .. import refusal
from ..refusal import PACKAGE, Line, refuse
from ..state import places
from ..state.heap import State
from . import carrying, merge, number, traced
from .branches import BREAK, CONTINUE, END, GONE, Jump, Outcome, depart, fork, guarded
from .number import DeviceNumber
from .sized import DeviceSized
from .tails import DeviceTail
from .trace import Target, Trace

SHORT = 16
"""A range of more passes than this goes to the device even if no tensor controls it."""
MOST_PEELED = 2
"""The first passes may differ from the rest, as an optimizer's does. They run before the loop."""
MOST_UNDER_CONTROL = 64
"""A range this short is unrolled if its passes need Python's values, even if a tensor ends it."""
MOST_FOR_EXACTNESS = 1024
"""A range this short stays in Python if its integers might outgrow the device's."""
LARGE_LAYER, MANY_LAYERS = 32, 8
"""So many passes of so many operators are compiled apart, since one compilation then serves all."""
MOST_GIVEN_UP = 4
"""Each loop of a nest tries several forms, so one that is refused this often ends the trace."""
MOST_NESTED = 24
"""Loops on the device, one in another. To trace n of them takes some n * n passes."""
MOST_ATTEMPTS = 1000
"""To hand a loop to the device, among all the loops of one nest."""
MOST_PASSES = 100_000
"""Of all the loops in one trace, which runs Python some hundred times more slowly."""
MOST_UNROLLED = 20_000
"""The most operators and branches that unrolling one loop may add."""


@dataclass(frozen=True)
class Counting:
    """A range whose ends may be on the device. Its `stop` may be infinite."""

    start: Any
    stop: Any
    step: int
    item: Callable[[Any], Any] | None = None
    """What the loop takes for each value of the counter, if it is over a sequence."""

    def plain(self) -> Any:
        """As Python's own items."""
        is_endless = isinstance(self.stop, float)
        ends = (self.start, self.step) if is_endless else (self.start, self.stop, self.step)
        counter = (itertools.count if is_endless else range)(*ends)
        return [*map(self.item, counter)] if self.item else counter


def _own_line() -> Line:
    """That of the statement, even in PyTorch's own code, unless it is one of this package's."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    frame = next(each for each in frames if not each.f_code.co_filename.startswith(PACKAGE))
    return Line(frame.f_code.co_filename, frame.f_lineno)


class Loop:
    """`test` says whether to go on, and `body` runs one pass."""

    def __init__(self, trace: Trace, otherwise: Callable[[], Outcome] | None) -> None:
        self.trace, self.frame, self.line = trace, trace.frames[-1], _own_line()
        self.otherwise = otherwise
        self.breaks, self.continues = Target(), Target()
        self.ends = Target() if otherwise else self.breaks
        self.length: float = math.inf
        """How many passes it makes at most."""
        self.bound: float = math.inf
        """The same, by what is known of a range's ends on the device."""
        self.roll_after = MOST_UNDER_CONTROL
        """After how many passes to try the device, if no tensor has taken control."""
        self.most_unrolled: float = MOST_UNDER_CONTROL
        self._layers: list[traced.Block] = []
        self._failure: Exception | None = None
        self._settles_at = -1
        """After how many passes to try the device once more."""

    def test(self) -> bool | DeviceNumber:
        raise NotImplementedError

    def body(self) -> Outcome:
        raise NotImplementedError

    def after_rolling(self, inductions: dict[traced.Value, tuple[int, int]]) -> None:
        """Called when a loop that no tensor controls has gone to the device."""

    def run(self) -> Outcome:
        targets = {"break": self.breaks, "continue": self.continues, "end": self.ends}
        for kind, target in targets.items():
            self.frame.targets[kind].append(target)
        site = self.line, len(self.trace.frames)
        try:
            outcome: Outcome = guarded(self.trace, self._passes, self.breaks, self.ends)
            del self.trace.given_up[site]
        except Exception:
            self.trace.given_up[site] += bool(refusal.fatal)
            raise
        finally:
            for kind in targets:
                self.frame.targets[kind].pop()
        for layer in self._layers if len(self._layers) >= MANY_LAYERS else ():
            for op in layer:
                if isinstance(op, traced.Op):
                    op.layer = layer[0]
        if self.otherwise:
            outcome = self._land(self.ends, END, outcome)
            self.frame.targets["end"].append(self.breaks)
            try:
                if outcome is None:
                    outcome = guarded(self.trace, self.otherwise, self.breaks)
                elif outcome is BREAK:
                    outcome = None
                return self._land(self.breaks, None, outcome)
            finally:
                self.frame.targets["end"].pop()
        return self._land(self.breaks, BREAK, None if outcome is END else outcome)

    def _land(self, target: Target, arriving: Outcome, outcome: Outcome) -> Outcome:
        """Merges the paths to a target. `arriving` is the jump that leads there."""
        outcome = None if outcome is arriving else outcome
        if not target.edges:
            return outcome
        falls = self.trace.edge() if outcome is None else None
        if outcome is BREAK and target is self.ends:
            self.trace.jump(self.breaks)
        elif outcome is not None:
            depart(self.trace, outcome)
        merge.arrive(self.trace, target, self.line, falls)
        return None

    def _decide(self) -> Outcome:
        goes_on = self.test()
        if isinstance(goes_on, DeviceNumber):
            return fork(self.trace, goes_on, (lambda: None, lambda: END))
        return None if goes_on else END

    def _body_alone(self) -> Outcome:
        block = self.trace.tracer.block
        start = len(block)
        self.trace.traced_passes += 1
        if self.trace.traced_passes > MOST_PASSES:
            refuse("loops on Python values make too many passes", "Run them beforehand.", self.line)
        outcome = guarded(self.trace, self.body, self.continues)
        if len(block) - start >= LARGE_LAYER and not torch.is_grad_enabled():
            self._layers.append(block[start:])
        return self._land(self.continues, CONTINUE, outcome)

    def _pass(self) -> Outcome:
        """One pass and the test after it. `None` means that another may follow."""
        return self._body_alone() or self._decide()

    def _passes(self) -> Jump:
        trace, edges = self.trace, self.frame.count_edges()
        outcome = self._decide()
        if outcome is None and (guess := carrying.guess(trace, self.line)):
            if self._try_device([guess], is_controlled=True):
                return GONE
            self._failure = None
        start, passes, tries = len(trace.tracer.block), 0, 0
        while outcome is None:
            is_controlled = self.frame.count_edges() > edges
            is_long = passes >= self.roll_after and len(trace.tracer.block) > start
            is_due = tries <= MOST_PEELED or passes == self._settles_at
            if (is_controlled or (is_long and trace.rolls_ranges)) and is_due:
                tries, trace.settles_after = tries + 1, 0
                if self._try_device([], is_controlled=is_controlled, is_last=tries > MOST_PEELED):
                    return GONE
                if tries == MOST_PEELED + 1:
                    self._settles_at = passes + trace.settles_after
            is_over = tries > MOST_PEELED and passes >= self._settles_at
            self._check_size(is_controlled and is_over, len(trace.tracer.block) - start)
            before = trace.checkpoint() if passes == 0 and not is_controlled else None
            outcome, passes = self._pass(), passes + 1
            if before and outcome is None and before.irreversible == trace.irreversible:
                is_controlled = self.frame.count_edges() > edges
                is_long = self.roll_after == 0 and len(trace.tracer.block) > start
                if is_controlled or (is_long and trace.rolls_ranges):
                    # The pass was a probe, and the loop on the device can make it too.
                    after, tries = trace.heap.save(trace.roots()), 1
                    trace.roll_back(before)
                    if self._try_device([after], is_controlled=is_controlled):
                        return GONE
                    outcome = self._pass()
        return outcome

    def _check_size(self, has_given_up: bool, size: int) -> None:
        is_hopeless = has_given_up and self.length > self.most_unrolled
        if self._failure and (is_hopeless or size > MOST_UNROLLED):
            refusal.fatal.append(self._failure)
            raise self._failure
        if size > MOST_UNROLLED:
            refuse(*TOO_LONG, self.line)

    def _try_device(
        self, samples: list[State], *, is_controlled: bool, is_last: bool = False
    ) -> bool:
        trace = self.trace
        start, failures = trace.checkpoint(), len(trace.failures)
        trace.attempts = trace.attempts + 1 if trace.passes else 0
        trace.attempts += MOST_ATTEMPTS * (len(trace.passes) >= MOST_NESTED)
        if trace.attempts > MOST_ATTEMPTS:
            refuse("loops nest too deep", "Write them as fewer loops.", self.line)
        trace.passes.append(min(self.length, self.bound))
        try:
            loop = carrying.DeviceLoop(trace, self.line, self._pass, start)
            loop.trace_it(samples, may_peel=not is_last, is_controlled=is_controlled)
            may_overflow = any(
                type(error) is OverflowError and error.args[0] is number.TOO_WIDE
                for error, _ in trace.failures[failures:]
            )
            if may_overflow and not is_controlled and self.length <= MOST_FOR_EXACTNESS:
                raise carrying.Peel
        except Exception as error:
            is_final = isinstance(error, RecursionError) or trace.attempts > MOST_ATTEMPTS
            is_final |= max(trace.given_up.values(), default=0) > MOST_GIVEN_UP
            error = refusal.fatal[0] if refusal.fatal else trace.explain(error)
            trace.attempts += MOST_ATTEMPTS * is_final
            if is_final or start.irreversible != trace.irreversible:
                refusal.fatal.append(error)
                raise error from None
            if not isinstance(error, carrying.Peel):
                self._failure = error
            trace.roll_back(start)
            return False
        finally:
            trace.passes.pop()
        if not is_controlled:
            trace.has_rolled = True
            self.after_rolling(loop.inductions)
        return True


TOO_LONG = (
    "this loop is too long to unroll",
    "Loop over a `range`, and index tensors with its counter.",
)


class While(Loop):
    def __init__(self, trace: Trace, test: Any, body: Any, otherwise: Any) -> None:
        super().__init__(trace, otherwise)
        self._test, self._body = test, body

    def test(self) -> Any:
        return self._test()

    def body(self) -> Any:
        return self._body()


class Range(Loop):
    def __init__(self, trace: Trace, counting: Counting, body: Any, otherwise: Any) -> None:
        super().__init__(trace, otherwise)
        self._counting, self._body = counting, body
        self._next = types.CellType(counting.start)
        if isinstance(counting.start, int) and isinstance(counting.stop, int):
            self.length = max(0, -((counting.start - counting.stop) // counting.step))
            self.roll_after = 0 if self.length > SHORT else SHORT
            self.most_unrolled = self.length if counting.item else MOST_UNDER_CONTROL
        else:
            low, high = (counting.start, counting.stop)[:: 1 if counting.step > 0 else -1]
            span = number.bounds_of(high)[1] - number.bounds_of(low)[0]
            self.bound = max(span, 1) if span < math.inf else math.inf

    def run(self) -> Outcome:
        name = f"the counter of loop {len(self.frame.targets['break'])} at {self.line}"
        self.frame.cells[name] = self._next
        try:
            return super().run()
        finally:
            del self.frame.cells[name]

    def test(self) -> Any:
        stop, step = self._counting.stop, self._counting.step
        if isinstance(stop, float):
            return True
        return self._next.cell_contents < stop if step > 0 else self._next.cell_contents > stop

    def body(self) -> Any:
        (start, stop, step, item_at), item = vars(self._counting).values(), self._next.cell_contents
        if isinstance(item, DeviceNumber):
            first, (low, high) = number.bounds_of(start), number.bounds_of(stop)
            # The test has passed, so the counter lies between the start and the stop.
            item = number.within(item, *((first[0], high - 1) if step > 0 else (low + 1, first[1])))
        self._next.cell_contents = item + step
        return self._body(item_at(item) if item_at else item)

    def after_rolling(self, inductions: dict[traced.Value, tuple[int, int]]) -> None:
        """Python knows what each counter ends at, if the range's end was the only exit."""
        if self.length == math.inf or len(self.ends.edges) != 1 or self.frame.count_edges() > 2:
            return
        state, value_of = self.ends.edges[0].state, self.trace.tracer.value_of
        counter = state[places.CELL, id(self._next)][1][None]
        if not isinstance(counter, DeviceNumber):
            return
        start, step = inductions[value_of(counter.linear[0])]
        before_last = self.length - 1 - (start - self._counting.start) // step

        def final(held: Any) -> Any:
            if isinstance(held, DeviceTail):
                extent = replace(held.columns[0].extent, length=final(held.length))
                return DeviceTail(
                    held.layout, [DeviceSized(c.padded, 0, extent) for c in held.columns]
                )
            if isinstance(held, DeviceSized) and held.extent.is_prefix:
                length = final(held.extent.length)
                is_known = isinstance(length, int)
                return held.padded.narrow(held.axis, 0, length) if is_known else held
            if not isinstance(held, DeviceNumber) or held.kind is not int:
                return held
            base, factor, offset = held.linear
            if (induction := inductions.get(value_of(base))) is None:
                return held
            return factor * (induction[0] + induction[1] * before_last) + offset

        made: dict[int, tuple[Any, Any]] = {}
        for _, contents in state.values():
            for key, held in contents.items():
                contents[key] = made.setdefault(id(held), (held, final(held)))[1]


class Each(Loop):
    """A loop over what cannot be indexed on the device, which is always unrolled."""

    def __init__(
        self, trace: Trace, items: Any, body: Any, otherwise: Any, *, is_brief: bool = False
    ) -> None:
        """A brief one gives up once there is a reason to try the device."""
        super().__init__(trace, otherwise)
        self._items, self._body, self._is_brief = items, body, is_brief

    def body(self) -> Any:
        return self._body(self._item)

    def _passes(self) -> Jump:
        trace, items = self.trace, iter(self._items)
        start, edges = len(trace.tracer.block), self.frame.count_edges()
        self.frame.held.append(None if items is self._items else self._items)
        try:
            for passes, self._item in enumerate(items):
                most = MOST_PEELED if self.frame.count_edges() > edges else MOST_UNDER_CONTROL
                if self._is_brief and passes >= most:
                    raise carrying.Peel
                if outcome := self._body_alone():
                    return outcome
                self._check_size(False, len(trace.tracer.block) - start)
        finally:
            self.frame.held.pop()
        return END
