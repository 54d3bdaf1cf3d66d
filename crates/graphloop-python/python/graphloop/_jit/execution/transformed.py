"""A call that needs a gradient under `torch.func.grad` or `torch.vmap`, in any order and number."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._capture import scopes
from ..._frameworks.private import Private
from ..refusal import Line
from ..state import batches, settings
from ..state.heap import Heap
from ..state.numbers import Varying
from ..tracing.trace import Trace
from . import captured, derivatives, joining
from .differentiable import Differentiable
from .lane_gradients import LaneGradients
from .lanes import PLAIN, Lanes, check_control, mapped_arguments
from .record import Root
from .recording import Options
from .recording_cache import NothingToGain, Recordings, Refusal

_unwrapped = Private("torch._C:_functorch.get_unwrapped")
_batch_dim = Private("torch._C:_functorch.maybe_get_bdim")
_is_batched = Private("torch._C:_functorch.is_batchedtensor")


class _Mappable(Differentiable):
    @functools.cached_property
    def _in_lanes(self) -> LaneGradients:
        return LaneGradients(self)

    def forward_in(self, lanes: tuple[int, ...], inputs: list[Tensor]) -> Any:
        if not lanes:
            return self.forward(inputs, [], inputs)
        flat = functools.partial(Tensor.flatten, start_dim=0, end_dim=len(lanes) - 1)
        outputs, backward = self._in_lanes.forward(math.prod(lanes), [*map(flat, inputs)])

        def split(tensors: Any) -> list[Any]:
            return [t if t is None or not lanes[1:] else t.unflatten(0, lanes) for t in tensors]

        return split(outputs), lambda slopes: split(
            backward([s if s is None else flat(s) for s in slopes])
        )


def _check(trace: Trace) -> None:
    check_control(trace)
    if not trace.autograd.is_following:
        raise NothingToGain


class Transformed(Recordings):
    """A function's programs for one lane, of tensors without their wrappers."""

    _is_forced = False
    """Whether a program without a gradient is wanted too, since nothing else can run its lanes."""

    def _record(self, root: Root, varying: Varying, heaps: list[Heap]) -> Any:
        fuse, follows = self._options.fuse, self._is_forced or None
        program = self._trace(
            root, varying, heaps, fuse, is_lane=True, check=_check, follows=follows
        )
        call = heaps[-1].call
        return _Mappable(program, call, self._options, is_lazy=True), call.objects

    def run(self, root: Root) -> tuple[Any, Any]:
        """The result or `PLAIN`, and what reports on a launch."""
        layers = batches.reverse_mode_layers()
        if not layers or joining.is_on_gpu() or scopes.is_recording():
            return PLAIN, None
        function, args, kwargs = root
        plain: dict[int, Tensor] = {}
        originals: dict[int, Tensor] = {}

        def first_lane(tensor: Tensor) -> Tensor:
            if id(tensor) not in plain and settings.is_wrapped(tensor):
                plain[id(tensor)] = _first_lane(tensor)
                originals[id(plain[id(tensor)])] = tensor
            return plain.get(id(tensor), tensor)

        with batches.Suspended(layers), self.lock:
            self._is_forced = batches.takes_gradient(layers)
            lane: Any = function, *mapped_arguments(first_lane, args, kwargs)
            with captured.replaced(lane, first_lane):
                found: Any = self.find(lane) or (not settings.is_transformed() and self.make(lane))
        if not found or type(found) is Refusal:
            return PLAIN, None
        recording, objects = found
        if recording.changes_inputs or recording.program.results.has_effects:
            return PLAIN, None
        if recording.program.needs_its_locks():
            return PLAIN, None
        # The call may reach a wrapped tensor where the one that was traced had a plain one.
        if any(isinstance(each, Tensor) and settings.is_wrapped(each) for each in objects):
            return PLAIN, None
        objects = [originals.get(id(each), each) for each in objects]
        launch = derivatives.Launch(recording, recording.inputs_of(objects))
        outputs = derivatives.call_transformed(launch, recording.forward_in)
        return recording.program.results.deliver(objects, outputs), recording.in_lanes or recording


def _first_lane(tensor: Tensor) -> Tensor:
    """It needs a gradient if any transform, or autograd around them all, takes one."""
    needs, dims = tensor.requires_grad, []
    while settings.is_wrapped(tensor):
        dims += [_batch_dim(tensor)] if _is_batched(tensor) else []
        tensor = _unwrapped(tensor)
        needs |= tensor.requires_grad
    tensor = tensor.detach()
    for dim in reversed(dims):
        tensor = tensor.select(dim, 0)
    return tensor.detach().requires_grad_(needs)


class UnderTransforms:
    """A function's programs for calls under transforms, with gradients or without."""

    def __init__(self, line: Line, options: Options, patience: float) -> None:
        options = options._replace(strict=False, is_region=False)
        self._lanes = Lanes(line, options, patience)
        self._transformed = Transformed(line, options, patience)

    @property
    def count(self) -> int:
        return self._lanes.count + self._transformed.count

    @property
    def is_refused(self) -> bool:
        return self._lanes.is_refused

    def run(self, root: Root, call_one: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
        """As `Lanes.run`."""
        ran = self._lanes.run(root, call_one)
        if ran[0] is PLAIN:
            ran = self._transformed.run(root)
        if ran[0] is PLAIN and self.is_refused and torch.is_grad_enabled():
            ran = self._lanes.run(root, call_one, needs_gradient=True)
        return ran
