"""The memory that a graph works on: the caller's tensors where they lie, or copies of them."""

import weakref
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from ..._frameworks.private import Private
from .. import ir
from ..backend.parts import Memory
from ..backend.schedule import Schedule
from ..ir import primitives
from ..lowering import Lowered, overlap
from .copies import Cloner, Copy, Loader, is_block

_storage_at = Private("torch._C:_construct_storage_from_data_pointer")

LARGE = 64 << 20
"""An argument of more bytes than this is used where it lies, as long as it stays there."""
SMALL = 1 << 20
"""A tensor of no more bytes than this is copied as soon as a call has another in its place."""
MOST_MOVES = 2
"""A tensor that has turned up elsewhere this often is copied from then on."""


class Input:
    """One of the caller's tensors, or a constant."""

    def __init__(self, value: ir.Value, tensor: Tensor, at: int | None) -> None:
        self.value, self.at, self.fixed = value, at, tensor if at is None else None
        self.span, self.is_written = overlap.span(tensor), False
        self.overlaps = False
        """Whether it is one of several in a block, which copies of them would tear apart."""
        self.is_argument = self.is_tape = False
        """A tape is always used where it lies, and its contents need never be put back."""
        self.moves, self.first = 0, weakref.ref(tensor)

    def of(self, objects: list[Any]) -> Any:
        return self.fixed if self.at is None else objects[self.at]


def _picker(inputs: list[Input]) -> Callable[[list[Any]], list[Any]]:
    """What finds these inputs among a call's objects, without a call for each."""
    places = [(each.at, each.fixed) for each in inputs]
    return lambda objects: [fixed if at is None else objects[at] for at, fixed in places]


class Inputs:
    """A program's inputs, and where each call has them. It keeps none of a call's tensors."""

    def __init__(
        self, lowered: Lowered, objects: list[Any], passed: int, tapes: Collection[ir.Value] = ()
    ) -> None:
        index = {id(each): at for at, each in reversed(list(enumerate(objects)))}
        written = set(map(id, lowered.written))
        self.all: list[Input] = []
        for value, tensors in lowered.tensors.items():
            for tensor in tensors:
                self.all.append(new := Input(value, tensor, index.get(id(tensor))))
                new.is_written, new.overlaps = id(tensor) in written, len(tensors) > 1
                new.is_tape = value in tapes
                new.is_argument = new.at is not None and new.at < passed
                new.moves = MOST_MOVES * (new.is_argument and tensor.nbytes <= LARGE)
        self._pick = _picker(self.all)
        self.may_differ = bool(written) and len(self.all) > 1
        """Whether there can be a call whose tensors overlap otherwise."""
        self._addresses = [tensor.data_ptr() for tensor in self._pick(objects)]
        self._overlaps = self._groups(self._addresses)

    def is_written(self, tensor: Tensor) -> bool:
        return any(each.is_written and each.fixed is tensor for each in self.all)

    def _groups(self, addresses: list[int]) -> object:
        extents = zip(addresses, self.all, strict=True)
        found = overlap.groups((start, each.span, each.is_written) for start, each in extents)
        return sorted((group, addresses[group[0][0]] % 16) for group in found)

    def overlap_as_recorded(self, objects: list[Any]) -> bool:
        addresses = [tensor.data_ptr() for tensor in self._pick(objects)]
        if addresses != self._addresses and self._groups(addresses) != self._overlaps:
            return False
        self._addresses = addresses
        return True


def borrowed(address: int, size: int, like: ir.Type, device: torch.device) -> Tensor:
    """A tensor on memory that it does not keep. A call checks the address before it launches."""
    empty = torch.empty(0, dtype=like.dtype, device=device)
    return empty.set_(_storage_at(address, device, size), 0, like.shape, like.stride)


class Binding:
    def __init__(
        self, schedule: Schedule, inputs: Inputs, objects: list[Any], device: torch.device
    ) -> None:
        used = [each for each in inputs.all if each.value in schedule.inputs]
        self._written = [each for each in used if each.is_written and not each.is_tape]
        self.tapes = {schedule.inputs[each.value] for each in used if each.is_tape}
        self._copied, self._pinned = list[Input](), list[Input]()
        for each in used:
            # One of PyTorch's tensors of zeros has no memory.
            is_copied = each.moves >= MOST_MOVES or not each.of(objects).data_ptr()
            is_copied &= not each.overlaps and not each.is_tape
            (self._copied if is_copied else self._pinned).append(each)
        self._pick_pinned, self._pick_written = _picker(self._pinned), _picker(self._written)
        self.may_not_fit = bool(self._pinned)
        """Whether there can be a call that it does not serve."""
        self._addresses = [tensor.data_ptr() for tensor in self._pick_pinned(objects)]
        self._inputs = schedule.inputs
        with torch.inference_mode(False):
            self.buffers: Memory = self._in_place(objects, device)
            for buffer in schedule.fixed:
                if buffer not in self.buffers:
                    self.buffers[buffer] = buffer.type.empty(device)
                    primitives.unexpanded(self.buffers[buffer]).zero_()
        blocks = dict.fromkeys(each for each in self._copied if self._is_block(each, objects))
        self._loader = Loader([self._buffer(each) for each in blocks])
        self._pick_blocks = _picker(list(blocks))
        self._scattered = [each for each in self._copied if each not in blocks]
        self._returning = [each for each in self._copied if each.is_written]
        self.outputs = [self.buffers[buffer] for buffer in schedule.outputs]
        self.layouts = [(t.stride(), t.data_ptr() % 16) for t in map(self._buffer, used)]
        """All that compiled parts take as given."""

    def cloner(self, count: int, device: torch.device) -> Callable[[Copy], list[Tensor]]:
        """What copies the first outputs."""
        return Cloner(self.outputs[:count], device).clones

    def _buffer(self, each: Input) -> Tensor:
        return self.buffers[self._inputs[each.value]]

    def _in_place(self, objects: list[Any], device: torch.device) -> Memory:
        members: dict[ir.Value, list[Tensor]] = {}
        for each in self._pinned:
            members.setdefault(each.value, []).append(each.of(objects))
        return {
            self._inputs[value]: borrowed(
                *overlap.bounds(tensors),
                value.type if tensors[1:] else ir.Type.of(*tensors),
                device,
            )
            for value, tensors in members.items()
        }

    def _is_block(self, each: Input, objects: list[Any]) -> bool:
        """Whether it can be copied byte for byte, in every call that has this one's key."""
        ours, theirs = self._buffer(each), each.of(objects)
        are_alike = (ours.stride(), ours.device) == (theirs.stride(), theirs.device)
        return each.at is not None and are_alike and is_block(ours)

    def written_in_place(self) -> list[Tensor]:
        written = (each for each in self._pinned if each.is_written and not each.is_tape)
        return [primitives.unexpanded(self._buffer(each)) for each in written]

    def fits(self, objects: list[Any]) -> bool:
        """Whether it serves a call. Counts the moves of tensors that are not where they were."""
        addresses = [tensor.data_ptr() for tensor in self._pick_pinned(objects)]
        if addresses == self._addresses:
            return True
        for each, now, before in zip(self._pinned, addresses, self._addresses, strict=True):
            # One that is new in each call may well have had the last one's address this time.
            is_new = (tensor := each.of(objects)) is not each.first()
            each.moves += MOST_MOVES if is_new and tensor.nbytes <= SMALL else now != before
        return False

    def load(self, objects: list[Any], copy: Copy) -> None:
        self._loader.load(self._pick_blocks(objects), copy)
        for each in self._scattered:
            primitives.assign(self._buffer(each), each.of(objects).detach())

    def unload(self, objects: list[Any]) -> None:
        """Hands the caller the changes that were made in place."""
        for each in self._returning:
            primitives.assign(each.of(objects).detach(), self._buffer(each))
        if self._written:
            torch.autograd.graph.increment_version(self._pick_written(objects))
