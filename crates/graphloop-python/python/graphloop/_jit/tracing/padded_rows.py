"""Any function that works on each place along a padded axis apart, as on the rows of a batch."""

import math
from typing import Any

import torch

from .. import trees
from . import apart, buffers, number, probes
from .number import DeviceNumber
from .sized import DeviceSized, Extent
from .trace import Unforeseen, current

MAKERS = ("zeros", "ones", "empty", "full", "new_zeros", "new_ones", "new_empty", "new_full")
_TAKING_SIZES = ("view", "reshape", "unflatten", "expand", "broadcast_to")


def call(function: Any, args: Any, kwargs: dict[str, Any], first: DeviceSized, what: str) -> Any:
    """`what` names it in a refusal."""
    extent, watcher = first.extent, apart.Watcher()
    leaves = [*trees.leaves((args, kwargs))]
    gaps = [number.difference(n, extent.length) for n in leaves if isinstance(n, DeviceNumber)]
    if gaps and (function.__name__ not in _TAKING_SIZES or set(gaps) != {0}):
        first.refuse(what=f"{what} with such a number")
    try:
        probe = probes.run(function, args, kwargs, probes.PROBE, watcher)
        axes = [_axis_in(each) for each in trees.leaves(probe)]
    except (apart.Mixes, RuntimeError, TypeError, ValueError):
        first.refuse(what=what)
    if number.bounds_of(extent.length)[0] < 1:
        _require_rows(function, args, kwargs, extent, watcher)

    def operand(value: DeviceSized | DeviceNumber) -> Any:
        if isinstance(value, DeviceNumber):
            return extent.size
        value = value.laid_out(extent)
        if watcher.only_views:
            return value.padded
        return value.filled_with_first(int(value.is_floating_point()))

    given, named = trees.mapped((args, kwargs), (DeviceSized, DeviceNumber), operand)
    result = function(*given, **named)
    made = [DeviceSized(*pair, extent) for pair in zip(trees.leaves(result), axes, strict=True)]
    if not watcher.only_views:
        _keep_apart(made, given)
    return made[0] if isinstance(result, torch.Tensor) else type(result)(made)


def _axis_in(probe: Any) -> int:
    if not isinstance(probe, torch.Tensor) or probes.PROBE not in probe.shape:
        raise apart.Mixes
    return apart.axis_of(probe)


def _keep_apart(made: list[DeviceSized], given: Any) -> None:
    """A view of an operand's copy would not show a write to the operand."""
    value_of = current().tracer.value_of
    roots = {value_of(t).root for t in trees.leaves(given) if isinstance(t, torch.Tensor)}
    for each in made:
        if value_of(each.padded).root in roots:
            each.refuse(what="this view")


def _require_rows(
    function: Any, args: Any, kwargs: Any, extent: Extent, watcher: apart.Watcher
) -> None:
    """Leaves a call without rows to Python, if that raises or if the padding alone might."""
    try:
        probes.run(function, args, kwargs, 0)
    except (RuntimeError, IndexError, ValueError):
        watcher.may_raise = True
    if watcher.may_raise:
        error = Unforeseen("a tensor whose size depends on the data is empty")
        current().fail_if(number.tensor_of(extent.length == 0, torch.bool), error)


def make(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A new tensor, of which the device holds one size."""
    length, *others = (n for n in trees.leaves((args, kwargs)) if isinstance(n, DeviceNumber))
    low, high = length.bounds
    if others or length.kind is not int or not 0 < high < math.inf:
        number.refuse_number(f"the size in `{function.__name__}`")
    if low < 0:
        current().fail_if(length.tensor < 0, Unforeseen("a size is negative"))
    probe = probes.run(function, args, kwargs | {"device": "meta"}, probes.PROBE)
    if not probe.nbytes or buffers.rows_for(current(), probe.nbytes // probes.PROBE, high) < high:
        number.refuse_number(f"the size in `{function.__name__}`")
    given, named = trees.mapped((args, kwargs), DeviceNumber, lambda _: int(high))
    extent = Extent(int(high), number.within(length, 0, high))
    return DeviceSized(function(*given, **named), apart.axis_of(probe), extent)
