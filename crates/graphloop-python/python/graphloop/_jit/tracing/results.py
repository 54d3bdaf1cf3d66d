"""What a call leaves behind, made anew after each launch: its result and its changes to state."""

import copy
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import torch

from ..refusal import Line, refuse
from ..state import atoms, classes, places
from ..state.places import Place
from . import changes, messages, origins, tails, text, traced
from .choice import UNSET, DeviceChoice
from .number import DTYPES, DeviceNumber, as_numpys
from .sized import DeviceSized
from .symbolic import Lost, Symbolic
from .tails import DeviceTail, tail_of
from .trace import WHY_UNKNOWN, Trace


class Launch:
    """One call's objects, and the copies of the program's outputs that it hands out."""

    __slots__ = ("clones", "finder", "made", "objects")

    def __init__(self, objects: list[Any], clones: list[torch.Tensor]) -> None:
        self.objects, self.clones = objects, clones
        self.made: dict[int, Any] = {}
        self.finder: origins.Finder | None = None


Maker: TypeAlias = Callable[[Launch], Any]


class Results:
    def __init__(self, trace: Trace, index: dict[int, int], returned: Any, line: Line) -> None:
        self.reads: list[traced.Value] = []
        self.fingerprint: list[object] = []
        """All that does not come from the device."""
        self.cloned: dict[traced.Value, int] = {}
        """The roots of which a call hands out copies, and the place of each among those."""
        self._trace, self._index, self._line = trace, index, line
        self._makers: dict[int, tuple[Any, Maker]] = {}
        for shared, was in trace.tracer.borrowed:
            if shared.numpy().tobytes() != was.numpy().tobytes():
                refuse("a NumPy array changes while a tensor shares it", "Copy the array.", line)
        self._messages = trace.messages
        self._has_history = self._has_leaf = False
        self.followed: set[traced.Value] = set()
        """The roots through which a gradient may come back."""
        self._tensors: dict[traced.Value, None] = {}
        """The roots that the caller gets as tensors."""
        self._parts = self._by_id(p for each in trace.messages for p in messages.parts_of(each))
        self._tensors.clear()
        self._has_lists = False
        self.read_in_any_case, self.reads = self.reads, []
        """What the messages need, which are made even if the call fails."""
        self._changes = [
            (kind, self._old(place.owner), self._contents(Place(kind, place.owner), contents))
            for place, was, now in trace.heap.effects()
            for kind, contents in changes.narrowed(place, was, now)
        ]
        stored = {*self._tensors}
        self._returned = self._maker(returned, is_returned=True)
        if self._has_history and self._has_leaf:
            trace.autograd.may_do_without = True
            cause = "a tensor that the function has made a leaf of autograd's graph outlives it"
            refuse(cause, "Detach it.", line)
        has_tensors = self._tensors or self._has_lists
        self._resolve = self._resolver(stored) if has_tensors and not trace.is_lane else None
        del self._trace, self._makers, self._tensors

    def _resolver(self, stored: set[traced.Value]) -> Callable[[Launch], None] | None:
        """What finds the results that are not new tensors, or not different ones."""
        trace, roots = self._trace, [*self._tensors]
        found = origins.Origins(trace, roots, has_lists=self._has_lists)
        if not found.results and not self._has_lists:
            return None
        self._stores_picked = not stored.isdisjoint(found.results)
        self.followed.update(found.results)
        if vector := found.emit(self._line, trace.tracer.device):
            self.reads.append(vector)
            at = self.cloned.setdefault(vector, len(self.cloned))
        spots = [self.cloned[root] for root in found.results]
        olds, steps = [self._old(value.outside) for value in found.old], found.steps

        def resolve(launch: Launch) -> None:
            objects = Launch(launch.objects, [])
            launch.finder = origins.Finder(steps, lambda which: olds[which](objects))
            if spots:
                launch.finder.replace(launch.clones, spots, launch.clones[at].tolist())

        return resolve

    @property
    def has_effects(self) -> bool:
        """Whether a call changes Python's state, or makes messages."""
        return bool(self._changes or self._messages)

    def deliver(
        self, objects: list[Any], clones: list[torch.Tensor], *, is_captured: bool = False
    ) -> Any:
        """In a capture, a returned tensor that a test picks is a copy, which each launch fills."""
        launch = Launch(objects, clones)
        if self._resolve and (not is_captured or self._stores_picked):
            self._resolve(launch)
        for kind, owner, contents in self._changes:
            kind.write(owner(launch), contents(launch))
        if self._messages:
            messages.deliver(self._messages, lambda part: self._parts[id(part)](launch))
        return self._returned(launch)

    def deliver_messages(self, objects: list[Any], clones: list[torch.Tensor]) -> None:
        """Those of a call that has failed. The last may raise its exception."""
        launch = Launch(objects, clones)
        messages.deliver(self._messages, lambda part: self._parts[id(part)](launch))

    def _by_id(self, values: Iterable[Any]) -> dict[int, Maker]:
        return {id(value): self._maker(value) for value in values}

    def _old(self, value: Any) -> Maker:
        at = self._index.get(id(value))
        self.fingerprint.append(id(value))
        return (lambda _: value) if at is None else lambda launch: launch.objects[at]

    def _contents(
        self, place: Place, contents: places.Contents, is_returned: bool = False
    ) -> Maker:
        if place.kind is places.AUTOGRAD:
            if contents["history"].grad_fn is not None:
                self._refuse_gradient("a tensor that is changed in place")
            contents = {key: value for key, value in contents.items() if key != "history"}
        if place.kind is places.ITERATOR:
            refuse(*places.ADVANCE, self._line)
        if place.kind is places.HOOKS:
            refuse(*places.REHOOK, self._trace.heap.changed_at.get(id(place.owner), self._line))
        items = [(self._maker(key), self._maker(v, is_returned)) for key, v in contents.items()]
        if any(isinstance(value, DeviceTail) for value in contents.values()):
            if not tail_of([*contents.values()]):
                refuse(*WHY_UNKNOWN["DeviceTail"], self._line)
            *firsts, last = (value for _, value in items)
            return lambda launch: dict(enumerate([*(v(launch) for v in firsts), *last(launch)]))
        if isinstance(place.kind, changes.Entries):
            return lambda launch: {key(launch): value(launch) for key, value in items}
        return lambda launch: {
            key(launch): made for key, value in items if (made := value(launch)) is not UNSET
        }

    def _maker(self, value: Any, is_returned: bool = False) -> Maker:
        """A number that is returned stays on the device, unless the function has read it."""
        if isinstance(value, DeviceNumber):
            tensor, is_left = self._maker(value.tensor), is_returned and not value.was_read
            self._tensors.pop(self._trace.tracer.value_of(value.tensor).root, None)
            self.fingerprint.append(is_left)
            if value.is_numpys and not is_left:
                return lambda launch: as_numpys(tensor(launch).item())
            return tensor if is_left else lambda launch: tensor(launch).item()
        if (plain := atoms.atom(value)) is not None:
            self.fingerprint.append(plain)
            return lambda _: value
        if id(value) in self._index or self._trace.heap.is_old(value):
            return self._old(value)
        if id(value) not in self._makers:
            key = id(value)
            # What holds itself finds the object that is being filled.
            self._makers[key] = value, lambda launch: launch.made[key]
            self._makers[key] = value, _once(key, self._new(value, is_returned))
        return self._makers[id(value)][1]

    def _new(self, value: Any, is_returned: bool) -> Maker:
        kind = type(value)
        self.fingerprint.append(kind)
        if isinstance(value, Lost):
            refuse(value.cause, value.remedy, value.line or self._line, branch=value.branch)
        if isinstance(value, DeviceChoice):
            return self._chosen(value, is_returned)
        if isinstance(value, DeviceTail):
            return self._items(value)
        if isinstance(value, DeviceSized):
            value = text.real(value)
        if isinstance(value, text.Later):
            leaves = self._by_id(text.leaves(value))
            return lambda launch: text.render(value, lambda leaf: leaves[id(leaf)](launch))
        if isinstance(value, Symbolic):
            cause, remedy = WHY_UNKNOWN[kind.__name__]
            refuse(f"what outlives the call {cause}", remedy, self._line)
        if isinstance(value, torch.Tensor):
            return self._tagged(value) if places.TAGS.read(value) else self._tensor(value)
        if type(value) is tuple and tail_of(value):
            *firsts, last = (self._maker(item, is_returned) for item in value)
            return lambda launch: (*(item(launch) for item in firsts), *last(launch))
        if isinstance(value, tuple | frozenset):
            items, make = (
                [self._maker(item, is_returned) for item in value],
                getattr(kind, "_make", kind),
            )
            return lambda launch: make([item(launch) for item in items])
        holders = places.kinds_of(kind)
        is_code = places.parts_of(value) is not None and kind is not slice
        if (
            is_code
            or places.ITERATOR in holders
            or kind is types.CellType
            or classes.has_finalizer(kind)
        ):
            refuse(
                f"a {kind.__name__} that was made in the call outlives it",
                "Return and keep only tensors, plain values, and containers or objects of those.",
                self._line,
            )
        if isinstance(value, Symbolic):
            value.refuse(what="what the call leaves behind")
        if not holders:
            return lambda _: value
        filled = [(w, self._contents(Place(w, value), w.read(value), is_returned)) for w in holders]
        model, key = copy.copy(value), id(value)

        def make_object(launch: Launch) -> Any:
            made = launch.made[key] = copy.copy(model)
            for holder, contents in filled:
                holder.write(made, contents(launch))
            return made

        return make_object

    def _items(self, tail: DeviceTail) -> Maker:
        known, layout = dict(self._tensors), tail.layout
        parts = [self._maker(part) for part in text.real(tail).args]
        # The caller gets copies of the columns' rows.
        self._tensors, self._has_lists = known, self._has_lists or tails.has_tensors(layout)

        def make_items(launch: Launch) -> list[Any]:
            named = launch.finder.real if launch.finder else lambda copy, _: copy
            return tails.items_from(layout, *(part(launch) for part in parts), named=named)

        return make_items

    def _chosen(self, choice: DeviceChoice, is_returned: bool) -> Maker:
        device = self._trace.tracer.device
        is_read = any(isinstance(v, DeviceNumber) and v.was_read for _, v in choice.options)

        def option(value: Any) -> Maker:
            maker = self._maker(value, is_returned)
            if not is_returned or is_read or type(value) not in DTYPES or _is_huge(value):
                return maker
            return lambda _: torch.full((), value, dtype=DTYPES[type(value)], device=device)

        options = [(self._maker(flag), option(value)) for flag, value in choice.options]
        *others, (_, last) = options
        return lambda launch: next((v for flag, v in others if flag(launch)), last)(launch)

    def _tagged(self, tensor: torch.Tensor) -> Maker:
        plain = self._tensor(tensor)
        tags = self._contents(Place(places.TAGS, tensor), places.TAGS.read(tensor))

        def make_tagged(launch: Launch) -> torch.Tensor:
            places.TAGS.write(made := plain(launch), tags(launch))
            return made

        return make_tagged

    def _tensor(self, tensor: torch.Tensor) -> Maker:
        tracer, autograd = self._trace.tracer, self._trace.autograd
        self._has_history |= tensor.grad_fn is not None
        if tensor.grad_fn is not None and not autograd.is_following:
            self._refuse_gradient("a result")
        if tracer.is_on_host(tensor):
            tracer.host.read(tensor)
            return lambda _: tensor.clone()
        value = autograd.value_of(tensor)
        root, view = value.root, traced.viewer(value)
        is_followed = bool(autograd.is_following) and value is tracer.value_of(tensor)
        self.followed |= {root} if is_followed else set()
        whole: Maker
        if root.outside is None or root.is_constant:
            self.reads.append(value)
            at = self.cloned.setdefault(root, len(self.cloned))
            whole = lambda launch: launch.clones[at]  # noqa: E731
            if tensor.device.type == "cpu" and tracer.device.type != "cpu":
                whole = _once(id(root), lambda launch: launch.clones[at].cpu())
            else:
                self._tensors[root] = None
        else:
            original = self._old(root.outside if root.mirrors is None else root.mirrors)
            take = torch.ops.aten.alias if is_followed else torch.Tensor.detach
            whole = lambda launch: take(original(launch))  # noqa: E731
        if not autograd.is_own_leaf(tensor):
            return whole if value is root else lambda launch: view(whole(launch))
        self._has_leaf = True
        grad, is_parameter = self._maker(tensor.grad), isinstance(tensor, torch.nn.Parameter)

        def make_leaf(launch: Launch) -> torch.Tensor:
            leaf = view(whole(launch)).detach().requires_grad_()
            leaf = torch.nn.Parameter(leaf) if is_parameter else leaf
            leaf.grad = grad(launch)
            return leaf

        return make_leaf

    def _refuse_gradient(self, what: str) -> None:
        refuse(
            f"{what} needs a gradient, in a function that takes gradients itself",
            "Detach it, or take all gradients outside the function.",
            self._line,
        )


def _is_huge(value: Any) -> bool:
    return type(value) is int and value.bit_length() > 63


def _once(key: int, maker: Maker) -> Maker:
    def make(launch: Launch) -> Any:
        if key not in launch.made:
            launch.made[key] = maker(launch)
        return launch.made[key]

    return make
