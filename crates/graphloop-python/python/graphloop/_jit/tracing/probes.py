"""Where a padded axis goes in a call, found by giving it a size that nothing else has."""

from typing import Any

import torch

from .. import trees
from ..state.heap import no_torch_function
from .number import DeviceNumber
from .sized import DeviceSized
from .trace import current

_PROBE = 1_000_003
"""A prime, which shows where a padded axis goes when it stands for its size."""


def probed(function: Any, args: Any, kwargs: Any, first: DeviceSized) -> Any:
    """The function's result on tensors without data, whose padded axes have the probe's size."""

    def probe(value: Any) -> Any:
        if isinstance(value, DeviceNumber):
            return value.kind(1)
        shape = [_PROBE if isinstance(size, DeviceNumber) else size for size in value.shape]
        if isinstance(value, DeviceSized):
            shape[value.axis] = _PROBE
        return torch.empty(shape, dtype=value.dtype, device="meta")

    with current().tracer.no_dispatch_modes(), no_torch_function():
        args, kwargs = trees.mapped((args, kwargs), (torch.Tensor, DeviceSized), probe)
        try:
            return function(*args, **kwargs)
        except (RuntimeError, TypeError):
            first.refuse(what="this mix of shapes")


def axis_in(probe: torch.Tensor, first: DeviceSized) -> int | None:
    """Where the padded axis has gone, or `None` if it has been summed away."""
    found = [at for at, size in enumerate(probe.shape) if size and size % _PROBE == 0]
    if len(found) > 1 or any(probe.shape[at] != _PROBE for at in found):
        first.refuse(what="this result")
    return found[0] if found else None
