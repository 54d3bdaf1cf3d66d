"""Making one Python state out of those of several paths, with a phi for each value that differs."""

import copy
import functools
import types
from collections.abc import Callable, Collection
from typing import Any

import torch

from ..refusal import Line, refuse
from ..state import atoms, places
from ..state.heap import State, no_torch_function
from ..state.places import Contents, Place
from . import choice, growth, number, sized, tails, traced
from .choice import UNSET, DeviceChoice, Option
from .phis import Phis
from .sized import DeviceSized, Extent
from .sorts import (
    ABSENT,
    KEEP,
    MOST_OPTIONS,
    NO_VALUE,
    Mismatch,
    check_options,
    check_unset,
    is_copied,
    sort_of,
)
from .symbolic import Lost, Symbolic
from .tails import DeviceTail
from .text import Later
from .trace import Edge, Target, Trace

_GROWS = "Give it items of one shape and type: tensors without gradients, numbers, or tuples."
_FROZEN = "Keep that state in a tensor, and change the tensor."
_ADD = "Add them all beforehand."


def arrive(trace: Trace, target: Target, line: Line, falls: Edge | None) -> Any:
    """Goes on at a target that was jumped to. `falls` is the path that gets there without one."""
    edges = [*target.edges, *([falls] if falls else [])]
    target.edges.clear()
    trace.emit(target.mark)
    target.mark = traced.Mark()
    return join(trace, edges, line)


def join(trace: Trace, edges: list[Edge], line: Line) -> Any:
    """Goes on where the paths meet, and returns what they yield."""
    merge = Merge(trace, [edge.state for edge in edges], line, is_loop=False)
    value = merge.yielded([edge.value for edge in edges])
    merge.install(value)
    for path, edge in enumerate(edges):
        merge.prepare(path, edge.block, edge.move)
        edge.move.pairs += merge.pairs(path)
    return value


class Merge(Phis):
    """In a loop, the first state is that at its start. The cells in `scratch` are not carried."""

    def __init__(
        self,
        trace: Trace,
        states: list[State],
        line: Line,
        *,
        is_loop: bool,
        scratch: Collection[int] = (),
        may_grow: bool = False,
    ) -> None:
        how = "changes between the passes of the loop" if is_loop else "depends on the path taken"
        super().__init__(trace, len(states), line, is_loop=is_loop)
        self._states, self._how, self._may_grow = states, f"{how} at {line}", may_grow
        self.settled: list[torch.Tensor] = []
        """The flags of the choices that are one only because a loop's first pass differs."""
        self._made: dict[tuple[int, ...], tuple[int, Any]] = {}
        self._copies: list[tuple[Any, list[Any]]] = []
        self._merged: State = {}
        self._failed: list[tuple[Place, Mismatch]] = []
        self._names = {id(cell): name for name, cell in trace.frames[-1].cells.items()}
        for key, (place, _) in {k: v for state in states for k, v in state.items()}.items():
            held = [trace.heap.contents(state, key) for state in states]
            contents = [each for each in held if each is not None]
            if id(place.owner) in scratch:
                self._merged[key] = place, {None: self._lost(place, None, Mismatch(*NO_VALUE))}
            elif len(contents) == len(states):
                self._place(place, contents)

    def _place(self, place: Place, contents: list[Contents]) -> None:
        if all(atoms.same_contents(contents[0], other) for other in contents[1:]):
            self._merged[place.key] = place, contents[0]
            return
        self.fingerprint.append(place.key)
        merged = self._attempt(lambda: self._contents(place, contents))
        if isinstance(merged, Mismatch):
            self._failed.append((place, merged))
        else:
            self._merged[place.key] = place, merged

    def _attempt(self, work: Callable[[], Any]) -> Any:
        """What it gives, or else its mismatch, and then it has left nothing behind."""
        lists: list[list[Any]] = [self.fingerprint, self.phis, self._copies, self.settled]
        lists += self._work
        lengths, made = list(map(len, lists)), len(self._made)
        try:
            return work()
        except Mismatch as mismatch:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            while len(self._made) > made:
                self._made.popitem()
            self.fingerprint.append("lost")
            return mismatch

    def _lost(self, place: Place, key: Any, why: Mismatch, line: Line | None = None) -> Lost:
        if why.lost is not None:
            return why.lost
        name = self._names.get(id(place.owner), key)
        what = "an outer variable" if name is None else f"`{name}`"
        return Lost(f"for {what}, {why.args[0]} {self._how}", why.args[1], line, self._line)

    def _contents(self, place: Place, contents: list[Contents]) -> Contents:
        if place.kind is places.ITERATOR:
            raise Mismatch("how far an iterator has got", places.ADVANCE[1])
        if place.kind is places.AUTOGRAD:
            return self._gradients(contents)
        if not places.holds_anything(place):
            first, *others = (each for each in contents if each is not ABSENT)
            if all(atoms.same_contents(first, other) for other in others):
                return first
            raise Mismatch(f"what a {place.kind.noun} holds", _FROZEN)
        if type(place.owner) in tails.GROWING:
            lists = [each if each is ABSENT else [*each.values()] for each in contents]
            if _may_differ_in_length(lists):
                return self._growing(lists, place)
        merged, work = {}, self._variable if place.kind is places.CELL else self._value
        for key in self._keys(place, contents):
            values = [each.get(key, UNSET) if each is not ABSENT else each for each in contents]
            self.fingerprint.append(atoms.atom(key) or id(key))
            merged[key] = self._attempt(functools.partial(work, values))
            if isinstance(why := merged[key], Mismatch):
                if place.kind is not places.CELL and any(map(_is_missing, values)):
                    raise Mismatch(f"which entries a {place.kind.noun} has", _ADD)
                merged[key] = self._lost(place, key, why)
        return merged

    def _growing(self, lists: list[Any], place: Place) -> Contents:
        """A list whose first items stay as they are, and whose others make a tail."""
        known = _count_known(lists) if type(place.owner) is list else 0
        tail = self._tail(lists, known, getattr(place.owner, "maxlen", None))
        heads = [each if each is ABSENT else dict(enumerate(each[:known])) for each in lists]
        return self._contents(place, heads) | {known: tail}

    def _grown_tuple(self, tuples: list[Any]) -> tuple[Any, ...]:
        known = _count_known(tuples)
        tail = self._tail([each if each is ABSENT else [*each] for each in tuples], known)
        return (*self._columns(tuples, known, lambda each: each[:known]), tail)

    def _tail(self, lists: list[Any], known: int, size: int | None = None) -> DeviceTail:
        """Of the items after the known ones. There are never more than `size`."""
        present = [each for each in lists if each is not ABSENT]
        ends = [item for each in present for item in each[known:]]
        layouts = [e.layout if isinstance(e, DeviceTail) else tails.layout_of(e) for e in ends]
        if (layout := tails.common(layouts)) is None or (size or 0) > self._trace.room:
            raise Mismatch("a list's length", _GROWS)
        rows = self._on_each_path(lists, lambda each: tails.columns_of(each[known:], layout))
        width = len(next(row for row in rows if row is not ABSENT))
        columns: list[DeviceSized] = []
        for at in range(width):
            values = [row if row is ABSENT else row[at] for row in rows]
            extent = columns[0].extent if columns else None
            columns.append(self._padded(values, 0, extent, is_own=True, size=size))
        self._trace.has_gaps = True
        return DeviceTail(layout, columns)

    def _padded(
        self,
        values: list[Any],
        axis: int,
        extent: Extent | None = None,
        *,
        is_own: bool = False,
        size: int | None = None,
    ) -> DeviceSized:
        """The phi of tensors of several lengths. With `is_own`, nothing else holds them."""
        trace, loop = self._trace, self._line if self._is_loop else None
        options = [o for v in values if v is not ABSENT for _, o in choice.options_of(v)]
        size = extent.size if extent else size
        size, grown_at = (size, None) if size else growth.room_for(trace, options, axis, loop)
        pad = sized.padded_to if is_own else functools.partial(growth.padded, trace)
        padded = self._on_each_path(values, lambda value: pad(value, axis, size))
        data, lengths = self._columns(padded, 2, lambda each: (each.padded, each.extent.length))
        self.fingerprint.append((axis, size))
        return DeviceSized(data, axis, extent or Extent(size, lengths, grown_at=grown_at))

    def _keys(self, place: Place, contents: list[Contents]) -> list[Any]:
        """Those that any path has, in the order of all."""
        contents = [each for each in contents if each is not ABSENT]
        keys = list(dict.fromkeys(key for each in contents for key in each))
        if place.kind is places.CELL or all(_agree_on(keys, each) for each in contents):
            return keys
        if place.kind is places.SEQUENCE:
            raise Mismatch("a list's length", _GROWS)
        is_ordered = all(_agree_on([k for k in keys if k in each], each) for each in contents)
        may_lack = place.kind is places.ATTRIBUTES or (place.kind is places.ITEMS and is_ordered)
        # What every pass adds is better served by running the first pass before the loop.
        is_unsure = any(choice.may_be_unset(held) for each in contents for held in each.values())
        if not may_lack or (self._is_loop and not is_unsure):
            raise Mismatch(f"which entries a {place.kind.noun} has", _ADD)
        self._trace.has_gaps = True
        return keys

    def _gradients(self, contents: list[Contents]) -> Contents:
        first, grads = contents[0], [each["grad"] for each in contents]
        others = [key for key in first if key != "grad"]
        if not all(atoms.same(first[key], each[key]) for each in contents for key in others):
            raise Mismatch("a tensor's shape or its gradient's path", places.HISTORY[1])
        if len({grad is None for grad in grads}) > 1:
            raise Mismatch("whether a tensor has a gradient", "Clear it at the start of a pass.")
        return {**first, "grad": self._value(grads)}

    def yielded(self, values: list[Any]) -> Any:
        try:
            return self._value(values)
        except Mismatch as mismatch:
            what, remedy = mismatch.args
        refuse(f"in the result, {what} {self._how}", remedy, self._line, branch=self._line)

    def _variable(self, values: list[Any]) -> Any:
        check_unset(values)
        return self._value(values)

    def _value(self, values: list[Any]) -> Any:
        """The phi of one value from each path. On some it may be absent, and so never read."""
        present = [value for value in values if value is not ABSENT]
        if _agree(present) and (len(present) == len(values) or self._is_everywhere(present[0])):
            self.fingerprint.append(None)
            return present[0]
        for value in present:
            if isinstance(value, Lost):
                raise Mismatch(value.cause, value.remedy, lost=value)
        ids = tuple(map(id, values))
        if ids not in self._made and self._is_growing_tuple(present):
            grown = self._grown_tuple(values)
            self._made[ids] = len(self._made), grown
        if ids not in self._made:
            rows = [self._by_sort(value, path) for path, value in enumerate(values)]
            options = [option for row in rows for _, option in row.values()]
            sorts = {sort: option for row in rows for sort, (_, option) in row.items()}
            if (axis := self._growing_axis(options, len(sorts))) is not None:
                made: Any = self._padded(values, axis)
            elif len(sorts) > 1:
                made = self._choice(values, rows, sorts)
            else:
                made = self._alike(values, present)
            self._made[ids] = len(self._made), made
        order, made = self._made[ids]
        self.fingerprint.append(order)
        return made

    def _is_growing_tuple(self, values: list[Any]) -> bool:
        if any(type(each) is not tuple for each in values):
            return False
        return _may_differ_in_length(values) if self._is_loop else any(map(tails.tail_of, values))

    def _growing_axis(self, options: list[Any], sorts: int) -> int | None:
        padded = [each for each in options if isinstance(each, DeviceSized)]
        if not padded and sorts <= (1 if self._may_grow else MOST_OPTIONS):
            return None
        axis = growth.axis_of(options)
        # A slice is a view, and its padded copy would not be.
        is_slice = any(self._trace.tracer.value_of(each.padded).view for each in padded)
        if padded and (axis is None or (is_slice and not self._may_grow)):
            raise Mismatch("a tensor whose size depends on the data", KEEP)
        return axis

    def _is_everywhere(self, value: Any) -> bool:
        """Whether a value that some paths hold means the same on the others."""
        if atoms.atom(value) is not None or self._trace.heap.is_old(value):
            return True
        if isinstance(value, torch.Tensor):
            tracer = self._trace.tracer
            return tracer.is_real(value) and tracer.host.traced_base(value) is None
        if isinstance(value, tuple | Symbolic):
            return False
        keys = [(holder, id(value)) for holder in places.kinds_of(type(value))]
        return all(key in state for key in keys for state in self._states)

    def _by_sort(self, value: Any, path: int) -> dict[object, Any]:
        options = [] if value is ABSENT else choice.options_of(value)
        # In a loop, a list that is made anew with another length is one that grows.
        is_list = any(isinstance(option[1], list) for option in options) and not self._is_loop
        state = self._trace.heap.old | self._states[path] if is_list else None
        row = {sort_of(option[1], state): option for option in options}
        if len(row) < len(options):
            raise Mismatch("which object it is", KEEP)
        return row

    def _choice(self, values: list[Any], rows: list[Any], sorts: dict[object, Any]) -> DeviceChoice:
        start = [option for _, option in rows[0].values()] if self._is_loop else None
        check_options(self._trace.heap, [*sorts.values()], start)
        options = []
        for sort, sample in sorts.items():
            pairs = [row.get(sort, (False, ABSENT)) if row else (ABSENT,) * 2 for row in rows]
            flags, held = map(list, zip(*pairs, strict=True))
            self.fingerprint.append(atoms.atom(sample) or type(sample))
            options.append(Option(self._value(flags), self._value(held)))
        if not any(isinstance(value, DeviceChoice) for value in values[1:]):
            self.settled += [is_taken.tensor for is_taken, _ in options]
        return DeviceChoice(options)

    def _alike(self, values: list[Any], present: list[Any]) -> Any:
        """The phi of values of one sort."""
        first = present[0]
        if kind := number.kind_of(first):
            return self._number(values, kind)
        if isinstance(first, torch.Tensor):
            with no_torch_function():
                return self._tensor(values)
        if isinstance(first, tuple):
            items = self._columns(values, len(first), lambda value: value)
            return getattr(type(first), "_make", type(first))(items)
        if isinstance(first, Later):
            args = self._columns(values, len(first.args), lambda value: value.args)
            return type(first)(first.function, *args)
        if isinstance(first, types.FunctionType | types.MethodType):
            return first
        if not is_copied(first):
            remedy = "Use a number or a tensor for it, or do the work in each arm."
            raise Mismatch(f"which {type(first).__name__} it is", remedy)
        return self._container(values, first)

    def _columns(self, values: list[Any], length: int, parts: Callable[[Any], Any]) -> list[Any]:
        rows = [[value] * length if value is ABSENT else parts(value) for value in values]
        return [self._value(list(column)) for column in zip(*rows, strict=True)]

    def _container(self, values: list[Any], first: Any) -> Any:
        for value in values:
            if self._trace.heap.is_old(value):
                self._trace.heap.read_whole(value)
        made, pairs = copy.copy(first), list(zip(self._states, values, strict=True))
        if any(all(a is b for a, b in zip(values, c, strict=True)) for _, c in self._copies):
            raise Mismatch("an object that holds itself", "Hold the changing parts elsewhere.")
        self._copies.append((made, values))
        for holder in places.kinds_of(type(first)):
            held = [
                value if value is ABSENT else self._held(state, Place(holder, value))
                for state, value in pairs
            ]
            holder.write(made, self._contents(Place(holder, made), held))
        return made

    def _held(self, state: State, place: Place) -> Contents:
        contents = self._trace.heap.contents(state, place.key)
        if contents is None:
            raise Mismatch(f"which {type(place.owner).__name__} it is", KEEP)
        return contents

    def install(self, yielded: Any = None) -> None:
        """Makes the merged state Python's. What could not be merged is refused when it is used."""
        trace, heap = self._trace, self._trace.heap
        heap.restore(self._merged)
        for place, mismatch in self._failed:
            self._abandon(place, mismatch, [*trace.roots(with_own=False), yielded])
        if self._copies:
            with no_torch_function():
                self._freeze(heap.save([*trace.roots(), yielded]))

    def _abandon(self, place: Place, why: Mismatch, roots: list[Any]) -> None:
        """Gives up a place that cannot be merged, unless code outside this frame could see it."""
        heap, cells, own = self._trace.heap, self._trace.frames[-1].cells, self._names
        line = heap.changed_at.get(id(place.owner))
        if place.key in heap.old or place.key in heap.save(roots, beyond=own):
            refuse(f"{why.args[0]} {self._how}", why.args[1], line or self._line, branch=self._line)
        for cell in cells.values():
            if place.key in heap.reach(places.CELL.read(cell).values(), beyond=own):
                cell.cell_contents = self._lost(Place(places.CELL, cell), None, why, line)

    def _freeze(self, live: State) -> None:
        """A merged container is a copy, which is right until it or its original is changed."""
        heap = self._trace.heap
        for made, values in self._copies:
            sources = [value for value in values if value is not ABSENT]
            self._trace.stands_for[id(made)] = [made, *sources]
            others = [theirs for other, theirs in self._copies if other is not made]
            is_shared = any(
                a is b is not ABSENT
                for theirs in others
                for a, b in zip(values, theirs, strict=True)
            )
            for holder in places.kinds_of(type(made)):
                alive = [s for s in sources if (holder, id(s)) in live or heap.is_old(s)]
                for each in [made, *alive] if alive or is_shared else []:
                    heap.frozen.append((Place(holder, each), holder.read(each), self._line))


def _agree(values: list[Any]) -> bool:
    return all(atoms.same(values[0], value) for value in values[1:])


def _agree_on(keys: list[Any], contents: Contents) -> bool:
    return len(keys) == len(contents) and all(map(atoms.same, keys, contents))


def _count_known(lists: list[Any]) -> int:
    """How many items all of them have before any tail."""
    return min(len(each) - bool(tails.tail_of(each)) for each in lists if each is not ABSENT)


def _may_differ_in_length(lists: list[Any]) -> bool:
    lists = [each for each in lists if each is not ABSENT]
    return len(set(map(len, lists))) > 1 or any(map(tails.tail_of, lists))


def _is_missing(value: Any) -> bool:
    return value is UNSET or choice.may_be_unset(value)
