"""The phis of numbers and tensors: the memory of each, and what every path copies into it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..refusal import Line
from ..state import places
from . import number, traced
from .number import DeviceNumber
from .sorts import ABSENT, Mismatch
from .trace import Trace


class Phi(NamedTuple):
    value: traced.Value
    sources: list[Any]
    """A tensor or a number for each path."""


class Phis:
    def __init__(self, trace: Trace, paths: int, line: Line, *, is_loop: bool) -> None:
        self._trace, self._line, self._is_loop = trace, line, is_loop
        self._work: list[traced.Block] = [[] for _ in range(paths)]
        """What each path must do before its copies."""
        self.phis: list[Phi] = []
        self.fingerprint: list[object] = []
        """Equal for two merges whose phis stand in the same places."""

    def _on_each_path(self, values: list[Any], work: Callable[[Any], Any]) -> list[Any]:
        done = []
        for block, value in zip(self._work, values, strict=True):
            with self._trace.aside(block):
                done.append(value if value is ABSENT else work(value))
        return done

    def _number(self, values: list[Any], kind: type) -> DeviceNumber:
        tracer = self._trace.tracer
        if kind is int and any(isinstance(v, int) and not -(2**63) <= v < 2**63 for v in values):
            raise Mismatch("an integer of more than 64 bits", "Use a float.")
        phi = tracer.blank((), (), number.DTYPES[kind])
        self.phis.append(Phi(tracer.value_of(phi), values))
        was_read = any(isinstance(value, DeviceNumber) and value.was_read for value in values)
        bounds = [number.bounds_of(value) for value in values if value is not ABSENT]
        low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
        if self._is_loop:
            # Widening: a bound holds for good, or gives way to 0 and then to none.
            kept = low if low == bounds[0][0] else 0 if low >= 0 else -math.inf
            low, high = kept if kind is int else -math.inf, math.inf
        self.fingerprint.append((kind, was_read, low))
        is_known = all(each[0] <= each[1] for each in bounds)
        made = DeviceNumber(phi, (low, high) if is_known else number.UNBOUNDED, was_read=was_read)
        made.is_numpys = any(map(number.is_numpys, values))
        self.fingerprint.append(made.is_numpys)
        self._trace.stands_for[id(made)] = [made, *(v for v in values if v is not ABSENT)]
        return made

    def _tensor(self, values: list[Any]) -> torch.Tensor:
        tracer = self._trace.tracer
        for path, value in enumerate(values):
            if value is not ABSENT and tracer.is_on_host(value):
                values = [*values[:path], self._traced(value, path), *values[path + 1 :]]
        tensors = [value for value in values if value is not ABSENT]
        like = tensors[min(1, len(tensors) - 1)]
        # Dynamo's marks are hints to it alone.
        tags = (name for tensor in tensors for name in places.TAGS.read(tensor))
        if any(not name.startswith("_dynamo_") for name in tags):
            raise Mismatch("a tensor with attributes of its own", "Keep them beside the tensor.")
        with tracer.no_dispatch_modes():
            layout = torch.empty_strided(like.shape, like.stride(), device="meta")
            stride = torch.empty_like(layout).stride()
        phi = tracer.blank(like.shape, stride, like.dtype, like.device)
        self.phis.append(Phi(tracer.value_of(phi), values))
        tracer.value_of(phi).has_unsure_layout = any(
            tracer.value_of(tensor).root.has_unsure_layout
            or any(
                n > 1 and a != b
                for n, a, b in zip(like.shape, tensor.stride(), stride, strict=True)
            )
            for tensor in tensors
        )
        self.fingerprint.append(tracer.value_of(phi).has_unsure_layout)
        phi = self._trace.autograd.for_phi(phi, tensors, self._line)
        self.fingerprint.append((like.shape, stride, like.dtype, phi.requires_grad, phi.is_leaf))
        self._trace.stands_for[id(phi)] = [phi, *tensors]
        return phi

    def _traced(self, tensor: torch.Tensor, path: int) -> torch.Tensor:
        """A CPU tensor that one path has computed while tracing."""
        host = self._trace.tracer.host
        if not host.is_of_a_pass(tensor):
            return host.trace(tensor)
        with self._trace.aside(self._work[path]):
            copied = tensor.to(self._trace.tracer.device).cpu()
            self._trace.keep_unwritten(copied, "a CPU tensor that a pass has made")
        return copied

    def prepare(self, path: int, block: traced.Block, move: traced.Move) -> None:
        """Puts what a path must do before its copies into its block."""
        if self._work[path]:
            at = next(at for at in reversed(range(len(block))) if block[at] is move)
            block[at:at] = self._work[path]

    def pairs(self, path: int) -> list[tuple[traced.Value, traced.Source]]:
        """What one of the paths must copy."""
        return [(phi.value, _source_of(self._trace, phi.sources[path])) for phi in self.phis]


def _source_of(trace: Trace, value: Any) -> traced.Source:
    if value is ABSENT:
        return 0
    tensor = value.tensor if isinstance(value, DeviceNumber) else value
    kind = number.kind_of(tensor)
    return kind(value) if kind else trace.autograd.source_of(tensor)
