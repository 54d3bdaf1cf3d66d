"""Which tensor a result really is, where a test has picked it.

The program hands out a copy of such a tensor, and Python may write to it. So each phi that leads to
a result gets a shadow, an integer that names the tensor which it holds.

A name is a number with digits after it. The number is -1 for the first tensor from before the call
and so on, or a ticket that is drawn where a tensor is made. Its digit is 0. Each view that is taken
adds the digit of that view, and `x[k]` adds `k` before it. The name 0 is of a tensor that nothing
else can be.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, int64

from ..refusal import Line
from . import traced
from .trace import Trace
from .traced import Block, Move, Node, Op, Source, Value, aten

_NUMBER, _FLAG = Value((), (), int64), Value((), (), torch.bool)


class Step(NamedTuple):
    """How a tensor is taken from another."""

    take: Callable[[Tensor, int], Tensor]
    positions: int


def _base_of(value: Value) -> Value | None:
    if value.view:
        return value.root
    return value.window.base if value.window and all(value.shape) else None


def _step_to(value: Value) -> Step:
    if value.window and not value.view:
        base, dim, _ = value.window
        length = value.shape[dim]
        return Step(lambda whole, at: whole.narrow(dim, at, length), max(base.shape[dim], 1))
    view = traced.viewer(value)
    return Step(lambda whole, _: view(whole), 1)


class Origins:
    def __init__(self, trace: Trace, results: list[Value], *, has_lists: bool) -> None:
        """With `has_lists`, the caller gets the items of a list that has grown, too."""
        program = self._program = trace.program
        made = {value for op in traced.nodes_of(program) for value in getattr(op, "makes", ())}
        self._listed = {name: item for name, item in trace.listed.items() if name in made}
        self._sources = collections.defaultdict[Value, list[Value]](list)
        items = [*self._listed.values()]
        self._sources.update((value, items) for value in trace.taken)
        for move in traced.nodes_of(program):
            for phi, source in move.pairs if isinstance(move, Move) else ():
                self._sources[phi] += [source] if isinstance(source, Value) else []
        behind = {result: self._behind(result) for result in results}
        counts = collections.Counter(value for values in behind.values() for value in values)
        for item in self._listed.values() if has_lists else ():
            # A list may have one tensor twice.
            counts.update(self._behind(item) * 2)
        roots = (value for value in counts if _base_of(value) is None)
        leaves = [value for value in roots if not value.is_phi and value not in trace.taken]
        self.old = [value for value in leaves if trace.heap.is_old(value.outside)]
        self._shared = [value for value in leaves if counts[value] > 1 and value.outside is None]
        named = self._ahead({*self._shared, *self.old}, [*counts])
        self.results = [result for result in results if result in named]
        """Those that may be an old tensor, or share memory with one another."""
        self._named = [value for value in counts if value in named]
        taken = (value for value in self._named if _base_of(value) is not None)
        self._digits = {value: digit for digit, value in enumerate(taken, 1)}
        self.steps = [*map(_step_to, self._digits)]
        self._radix = len(self.steps) + 1
        phis = (value for value in self._named if value.is_phi)
        self._names: dict[Value, Source] = {phi: Value((), (), int64, is_phi=True) for phi in phis}
        self._names |= {value: name for value, name in trace.taken.items() if value in named}
        self._names |= {value: -at * self._radix for at, value in enumerate(self.old, 1)}

    def _before(self, value: Value) -> list[Value]:
        base = _base_of(value)
        return self._sources[value] if base is None else [base]

    def _behind(self, result: Value) -> list[Value]:
        """It, and all that it may be, or be a view of."""
        found, seen = [result], {result}
        for value in found:
            new = [*dict.fromkeys(each for each in self._before(value) if each not in seen)]
            found += new
            seen.update(new)
        return found

    def _ahead(self, leaves: set[Value], among: list[Value]) -> set[Value]:
        """The values that these are behind."""
        users = collections.defaultdict[Value, list[Value]](list)
        for value in among:
            for earlier in self._before(value):
                users[earlier].append(value)
        found, pending = set(leaves), [*leaves]
        while pending:
            new = {*users[pending.pop()]} - found
            found |= new
            pending += new
        return found

    def emit(self, line: Line, device: torch.device) -> Value | None:
        """Adds the shadows to the program, and gives a vector of the results' names."""
        self._options = {"dtype": int64, "device": device}
        start: Block = []
        counter = self._value(start, line, 0)
        traced.rewrite(self._program, functools.partial(self._with_tickets, counter))
        traced.rewrite(self._program, self._with_shadows)
        self._program[:0] = start
        if not self.results:
            return None
        end = self._program
        names = [self._value(end, line, self._name(end, line, each)) for each in self.results]
        return traced.compute(
            end, line, Value((len(names),), (1,), int64), aten.stack.default, names
        )

    def _value(self, block: Block, line: Line, name: Source) -> Value:
        if isinstance(name, Value):
            return name
        block.append(op := Op(aten.full.default, ([], name), line, dict(self._options)))
        op.results = Value((), (), int64)
        return op.results

    def _with_tickets(self, counter: Value, node: Node) -> Block:
        block = [node]
        if isinstance(node, Op):
            for value in [each for each in self._shared if each in node.makes]:
                block.append(
                    Op(aten.add_.Scalar, (counter, self._radix), node.line, writes=[counter])
                )
                ticket = traced.compute(block, node.line, _NUMBER, aten.clone.default, counter)
                self._names[value] = ticket
        return block

    def _with_shadows(self, node: Node) -> Block:
        block: Block = []
        if isinstance(node, Move):
            node.pairs += [
                (shadow, self._name(block, node.line, source) if isinstance(source, Value) else 0)
                for phi, source in node.pairs
                if isinstance(shadow := self._names.get(phi), Value)
            ]
        elif (
            isinstance(node, Op)
            and isinstance(node.results, Value)
            and node.results in self._listed
        ):
            name = self._name(block, node.line, self._listed[node.results])
            node = Op(
                aten.clone.default,
                (self._value(block, node.line, name),),
                node.line,
                results=node.results,
            )
        return [*block, node]

    def _name(self, block: Block, line: Line, value: Value) -> Source:
        """Appends what computes it."""
        base = _base_of(value)
        if base is None or value not in self._digits:
            return self._names.get(value, 0)
        digit, name = self._digits[value], self._name(block, line, base)
        positions = self.steps[digit - 1].positions
        if not isinstance(name, Value) and positions == 1:
            return name * self._radix + digit

        def compute(function: Any, *args: Any, like: Value = _NUMBER) -> Value:
            return traced.compute(block, line, like, function, *args)

        name = self._value(block, line, name)
        longer = compute(
            aten.add.Scalar, compute(aten.mul.Scalar, name, positions * self._radix), digit
        )
        if positions > 1:
            assert value.window
            first = traced.View(aten.select.int, value.window.position, (0, 0))
            at = compute(aten.remainder.Scalar, Value((), (), int64, first), positions)
            longer = compute(aten.add.Tensor, longer, compute(aten.mul.Scalar, at, self._radix))
        # Views of views may go round a loop for ever.
        size, limit = compute(aten.abs.default, name), 2**62 // (positions * self._radix)
        tests = (aten.gt.Scalar, size, 0), (aten.lt.Scalar, size, limit)
        fits = compute(
            aten.logical_and.default, *(compute(*t, like=_FLAG) for t in tests), like=_FLAG
        )
        return compute(aten.where.self, fits, longer, self._value(block, line, 0))


class Finder:
    """Gives the real tensors of one launch, for copies and their names."""

    def __init__(self, steps: list[Step], old: Callable[[int], Tensor]) -> None:
        self._steps, self._old, self._known = steps, old, dict[int, Tensor]()

    def replace(self, clones: list[Tensor], places: list[int], names: list[int]) -> None:
        # A view's name is longer than its base's.
        for at, name in sorted(zip(places, names, strict=True), key=lambda pair: abs(pair[1])):
            clones[at] = self.real(clones[at], name)

    def real(self, copy: Tensor, name: int) -> Tensor:
        if not name:
            return copy
        found = self._find(name)
        self._known[name] = copy if found is None else found
        return self._known[name]

    def _find(self, name: int) -> Tensor | None:
        rest, digit = divmod(name, len(self._steps) + 1)
        if name in self._known or (not digit and name >= 0):
            return self._known.get(name)
        if not digit:
            return self._old(-rest - 1)
        take, positions = self._steps[digit - 1]
        whole = self._find(rest // positions)
        return None if whole is None else take(whole, rest % positions)
