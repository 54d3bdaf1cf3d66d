"""Gradients under `torch.vmap`: each half of one lane's program is a kernel that runs all lanes.

Where there are no such kernels, the lanes run one by one.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .. import gradients, ir, passes
from ..backend.generated.kernel import is_on
from ..backend.generated.lanes import LanesCode
from ..backend.generated.text import NotCovered, require
from ..errors import LimitError
from ..ir import primitives
from . import record
from .differentiable import Differentiable
from .lane_programs import InOneKernel, is_for_python
from .recording_cache import MOST_RECORDINGS
from .taped import OUTGROWN


class _Kernels:
    """Of both halves, for one number of lanes and one length of the tapes."""

    def __init__(self, one: Differentiable, sizing: gradients.Sizing, lanes: int) -> None:
        self.sizing, self._one, self._lanes = sizing, one, lanes
        self._kernels: dict[object, InOneKernel] = {}

    def tapes(self) -> list[Tensor]:
        device = self._one.program.device
        return [
            _in_lanes(each.type, self._lanes).empty(device) for each in self.sizing.halves.shared
        ]

    def kernel(self, half: ir.Program, tensors: list[Tensor]) -> InOneKernel:
        """Raises `NotCovered`."""
        key = half, *map(Tensor.stride, tensors)
        if key not in self._kernels:
            options, program = self._one.options, ir.clone(half)
            if half is self.sizing.halves.backward:
                options = options._replace(max_iterations=None)
            with record.lock:
                passes.run(program, passes.pipeline(is_fused=True))
                strides = dict(zip(program.body.params, map(Tensor.stride, tensors), strict=True))
                limit, written = options.max_iterations, program.written
                code = LanesCode(program.body, strides, self._lanes, program.device, limit, written)
                code.kernel.compile()
                self._kernels[key] = InOneKernel(code, self._one.program, program, options)
        return self._kernels[key]


def _in_lanes(like: ir.Type, lanes: int) -> ir.Type:
    return ir.Type((lanes, *like.shape), (like.numel, *like.stride), like.dtype)


class LaneGradients:
    """All tensors have the lanes as their first dimension, and what those share is expanded."""

    def __init__(self, one: Differentiable) -> None:
        self._one = one
        self._kernels: dict[int, _Kernels | None] = {}

    def forward(self, lanes: int, inputs: list[Tensor]) -> tuple[list[Tensor], Any]:
        """All outputs, and the backward pass."""
        if self._kernels.get(lanes, True):
            try:
                if found := self._in_kernels(lanes, inputs):
                    return found
            except NotCovered:
                self._kernels[lanes] = None
        calls = [self._one.forward([*row], [], [*row]) for row in zip(*inputs, strict=True)]

        def backward(slopes: list[Any]) -> list[Any]:
            rows = [
                own(tuple(each if each is None else each[at] for each in slopes))
                for at, (_, own) in enumerate(calls)
            ]
            return [*map(_stacked, zip(*rows, strict=True))]

        return [*map(torch.stack, zip(*(outputs for outputs, _ in calls), strict=True))], backward

    def _in_kernels(self, lanes: int, inputs: list[Tensor]) -> Any:
        one = self._one
        program, options = one.program, one.options
        require(options.may_generate and is_on(program.device), "this")
        require(not program.generators, "a draw")
        if not (kernels := self._kernels.get(lanes)):
            with record.lock, record.no_saved_tensor_hooks():
                sizing = gradients.Sizing(one.primal, one.budget, program.line, lanes)
            kernels = _Kernels(one, sizing, lanes)
        while True:
            halves, tapes = kernels.sizing.halves, kernels.tapes()
            one.in_lanes = kernels.kernel(halves.forward, inputs + tapes)
            outputs = one.in_lanes.outputs(inputs + tapes)
            if program.failures and is_for_python(program, outputs.pop(), options):
                return None
            counts = {v: t for v, t in zip(halves.shared, tapes, strict=True) if v.is_count}
            most = torch.stack([*counts.values()]).amax(1).tolist() if halves.limits else []
            if not (short := halves.shortfall(dict(zip(counts, most, strict=False)))):
                break
            with record.lock, record.no_saved_tensor_hooks():
                kernels = _Kernels(one, kernels.sizing.larger(*short), lanes)
        self._kernels = dict([*self._kernels.items()][1 - MOST_RECORDINGS :]) | {lanes: kernels}
        others = [inputs[at] for at in one.saved] + tapes
        # It is made now, since it would be too late for another way in the backward pass.
        kernel = kernels.kernel(halves.backward, self._slopes(lanes, None, "meta") + others)
        return outputs, functools.partial(self._backward, lanes, halves, kernel, others)

    def _slopes(self, lanes: int, given: list[Any] | None, device: Any) -> list[Tensor]:
        likes = [_in_lanes(like, lanes) for like in self._one.slopes]
        slopes = [
            like.empty(device).zero_() if each is None else primitives.copy(each, like)
            for like, each in zip(likes, given or [None] * len(likes), strict=True)
        ]
        flags = torch.tensor([each is not None for each in given or likes], device=device)
        return [*slopes, flags.expand(lanes, -1)] if likes[1:] else slopes

    def _backward(
        self, lanes: int, halves: Any, kernel: InOneKernel, others: list[Tensor], given: list[Any]
    ) -> list[Any]:
        program = self._one.program
        found = kernel.outputs(self._slopes(lanes, given, program.device) + others)
        flags = found.pop() if halves.has_flags else None
        gradients = dict(zip(halves.reached, found, strict=True))
        if flags is not None:
            *are_there, is_short = torch.cat([flags[:, :-1], ~flags[:, -1:]], 1).any(0).tolist()
            if is_short:
                raise LimitError(f"{program.line}: {OUTGROWN}")
            for which, at in enumerate(halves.unsure):
                mask = flags[:, which].view(-1, *[1] * (gradients[at].dim() - 1))
                gradients[at] = gradients[at].where(mask, 0) if are_there[which] else None
        return [*map(gradients.get, range(halves.inputs))]


def _stacked(lanes: Any) -> Tensor | None:
    if (some := next((each for each in lanes if each is not None), None)) is None:
        return None
    return torch.stack([torch.zeros_like(some) if each is None else each for each in lanes])
