"""Where a padded axis goes in a call, found by giving it a size that nothing else has."""

import contextlib
from typing import Any

import torch

from .. import trees
from ..state.heap import no_torch_function
from .number import DeviceNumber
from .sized import DeviceSized
from .trace import current

PROBE = 1_000_003
"""A prime, which shows where a padded axis goes when it stands for its size."""


def run(function: Any, args: Any, kwargs: Any, size: int, mode: Any = None) -> Any:
    """The function on tensors without data, with this size for all that the device holds."""

    def probe(value: Any) -> Any:
        if isinstance(value, DeviceNumber):
            return size
        shape = [*(value.padded if isinstance(value, DeviceSized) else value).shape]
        if isinstance(value, DeviceSized):
            shape[value.axis] = size
        return torch.empty(shape, dtype=value.dtype, device="meta")

    with current().tracer.no_dispatch_modes(), no_torch_function(), torch.inference_mode(False):
        kinds = torch.Tensor, DeviceSized, DeviceNumber
        args, kwargs = trees.mapped((args, kwargs), kinds, probe)
        with mode or contextlib.nullcontext():
            return function(*args, **kwargs)


def probed(function: Any, args: Any, kwargs: Any, first: DeviceSized) -> Any:
    """The function's result on tensors without data, whose padded axes have the probe's size."""
    try:
        return run(function, trees.mapped(args, DeviceNumber, lambda n: n.kind(1)), kwargs, PROBE)
    except (RuntimeError, TypeError):
        first.refuse(what="this mix of shapes")


def axis_in(probe: torch.Tensor, first: DeviceSized) -> int | None:
    """Where the padded axis has gone, or `None` if it has been summed away."""
    found = [at for at, size in enumerate(probe.shape) if size and size % PROBE == 0]
    if len(found) > 1 or any(probe.shape[at] != PROBE for at in found):
        first.refuse(what="this result")
    return found[0] if found else None
