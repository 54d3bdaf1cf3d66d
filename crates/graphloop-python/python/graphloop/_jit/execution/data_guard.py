"""Whether a call that has passed a program's guard also has the data that the program relies on."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._frameworks.private import Private
from .. import ir
from ..state.guard import Call
from . import record

_has_storage = Private("torch._C:_has_storage")

Test = Callable[[list[Any]], bool]
"""Takes a call's objects."""


def checker(program: record.Program, call: Call) -> Test:
    """What tells if a call has the same constants on the CPU, and inputs that overlap alike."""
    index = {id(each): at for at, each in reversed(list(enumerate(call.objects)))}
    tests: list[Test] = []
    for tensor, before in program.host_inputs:
        if id(tensor) in index:
            tests.append(_holds(index[id(tensor)], before))
            continue
        # It is a view that the function has taken, and another call would take it of its own.
        bases = _bases(tensor, call)
        around = [(at, base) for at, base in bases if _lies_in(tensor, base)]
        tests += [_view_holds(at, base, tensor, before) for at, base in around]
        if not around:
            tests += [_stays(at, base) for at, base in bases] + [_still_holds(tensor, before)]
    for tensor, *_ in program.mirrors:
        tests += [_stays(*each) for each in _bases(tensor, call) if id(tensor) not in index]
    if program.compiled.inputs.may_differ:
        tests.append(program.compiled.inputs.overlap_as_recorded)

    def is_current(objects: list[Any]) -> bool:
        return not tests or all(test(objects) for test in tests)

    return tests[0] if len(tests) == 1 else is_current


def _bases(view: Tensor, call: Call) -> list[tuple[int, Tensor]]:
    """The call's tensors in the same storage, each with its place."""
    memory = view.untyped_storage()
    return [
        (at, each)
        for at, each in enumerate(call.objects)
        if isinstance(each, Tensor) and _has_storage(each) and each.untyped_storage() is memory
    ]


def _lies_in(view: Tensor, base: Tensor) -> bool:
    start = view.storage_offset() - base.storage_offset()
    end = start + ir.Type.of(view).extent
    is_alike = all(
        read(view) == read(base) for read in (Tensor.type, Tensor.is_conj, Tensor.is_neg)
    )
    return is_alike and start >= 0 and end <= ir.Type.of(base).extent


def _holds(at: int, before: Tensor) -> Test:
    return lambda objects: torch.equal(objects[at], before)


def _still_holds(tensor: Tensor, before: Tensor) -> Test:
    return lambda _: torch.equal(tensor, before)


def _view_holds(at: int, base: Tensor, view: Tensor, before: Tensor) -> Test:
    shape, stride, start = view.shape, view.stride(), view.storage_offset() - base.storage_offset()
    address = base.data_ptr()

    def holds(objects: list[Any]) -> bool:
        if (given := objects[at]).data_ptr() == address:
            return torch.equal(view, before)
        return torch.equal(given.as_strided(shape, stride, given.storage_offset() + start), before)

    return holds


def _stays(at: int, base: Tensor) -> Test:
    """The program keeps a view of that memory, so no other tensor can come to have its address."""
    address = base.data_ptr()
    return lambda objects: bool(objects[at].data_ptr() == address)
