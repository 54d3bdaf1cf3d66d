"""The nodes that a call adds to autograd's graph, also under the transforms of `torch.func`.

The first derivative runs on the device. Any further one runs the program again as plain PyTorch.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..._frameworks.private import Private
from ..._warnings import warn
from .. import gradients
from ..refusal import refusal
from ..state.batches import transforms

_keeps_graph = Private("torch._C:_autograd._get_current_graph_task_keep_graph")
_is_old_batch = Private("torch._C:_functorch.is_legacy_batchedtensor")

Draws: TypeAlias = list[tuple[torch.Generator, Tensor]]
"""Generators, and their states before a call."""
Backward: TypeAlias = Callable[[tuple[Tensor | None, ...]], list[Any]]
"""From the gradients of one call's outputs to those of its inputs."""
Forward: TypeAlias = Callable[..., tuple[list[Tensor], Backward]]
"""Makes a call, and gives all its outputs."""


@contextlib.contextmanager
def drawing_again(draws: Draws) -> Iterator[None]:
    states = [(generator, generator.get_state()) for generator, _ in draws]
    try:
        for generator, state in draws:
            generator.set_state(state)
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)


class Launch:
    """One call, until its backward pass."""

    backward: Backward

    def __init__(self, recording: Any, inputs: list[Tensor], lanes: tuple[int, ...] = ()) -> None:
        """`lanes` are the first dimensions of all its tensors, one for each `vmap`."""
        self.recording, self.inputs, self.lanes = recording, inputs, lanes
        self.in_lanes: Launch | None = None
        """The launch that has made it, under `vmap`."""
        self._versions = [0 if each.is_inference() else each._version for each in inputs]
        self._draws = [(each, each.get_state()) for each in recording.program.generators]

    def backward_in_python(self, inputs: Any, slopes: Any) -> list[Tensor | None]:
        """As a function of these tensors that autograd can follow."""
        recording = self.recording
        line, device = recording.program.line, recording.program.device
        cause = "this derivative of the function runs as plain PyTorch, with its tests on the host"
        if recording.options.strict:
            raise refusal(cause, "Leave out `strict`.", line)
        if not recording.has_warned:
            recording.has_warned = True
            warn(cause, "Only a first derivative in reverse mode runs on the device.", line)
        pairs = zip(self.inputs, self._versions, strict=True)
        if any(not each.is_inference() and each._version != version for each, version in pairs):
            raise RuntimeError(
                f"{line}: one of the variables needed for gradient computation has been modified "
                "by an inplace operation: a second derivative needs all that the function has read"
            )
        with drawing_again(self._draws), torch.autocast(device.type, enabled=False):
            outputs = self._with_autograd([*inputs], len(self.lanes))
        return _gradients(outputs, [inputs[at] for at in recording.followed], slopes, True)

    def _with_autograd(self, inputs: list[Tensor], levels: int) -> list[Tensor]:
        primal = self.recording.primal
        if levels:
            lanes = (self._with_autograd([*each], levels - 1) for each in zip(*inputs, strict=True))
            return [*map(torch.stack, zip(*lanes, strict=True))]
        outputs = gradients.run_with_autograd(primal.program, inputs)
        return [outputs[at] for at in primal.outputs]

    def for_all_inputs(self, found: Any) -> tuple[Tensor | None, ...]:
        by_place = dict(zip(self.recording.followed, found, strict=True))
        return tuple(map(by_place.get, range(len(self.inputs))))


def _gradients(outputs: Any, inputs: Any, slopes: Any, is_followed: bool) -> list[Tensor | None]:
    pairs = [
        (output, slope)
        for output, slope in zip(outputs, slopes, strict=True)
        if output is not None and slope is not None and output.requires_grad
    ]
    wanted = [each for each in inputs if each is not None and each.requires_grad]
    if not pairs or not wanted:
        return [None] * len(inputs)
    outputs, slopes = zip(*pairs, strict=True)
    found = torch.autograd.grad(
        outputs, wanted, slopes, allow_unused=True, create_graph=is_followed
    )
    by_input = dict(zip(map(id, wanted), found, strict=True))
    return [by_input.get(id(each)) for each in inputs]


def call(launch: Launch, forward: Forward) -> list[Tensor]:
    """Makes the call, and gives all its outputs."""
    outputs: list[Tensor] = []
    recording = launch.recording
    made = _Jit.apply(launch, forward, outputs, *(launch.inputs[at] for at in recording.followed))
    for at, output in zip(recording.primal.outputs, made, strict=True):
        outputs[at] = output
    return outputs


def call_transformed(launch: Launch, forward: Forward) -> list[Tensor]:
    """The same for inputs that transforms have wrapped. `forward` gets lanes, and plain ones."""
    return [*_Transformed.apply(launch, forward, *launch.inputs)]


def _begin(context: Any, launch: Launch, inputs: Any) -> None:
    context.launch = launch
    context.set_materialize_grads(False)
    # Autograd then looks for changes in these, and says so if its graph has been freed.
    saved = (inputs[at] for at in launch.recording.saved)
    context.save_for_backward(*[each for each in saved if not each.is_inference()], _TOKEN)


_TOKEN = torch.empty(0, device="cpu")


def _backward(context: Any, slopes: tuple[Tensor | None, ...], inputs: Any = None) -> list[Any]:
    _ = context.saved_tensors
    launch: Launch = context.launch
    if not _keeps_graph():
        del context.launch
    given, inputs = [each for each in slopes if each is not None], inputs or launch.inputs
    if not given:
        return [None] * len(launch.recording.followed)
    if any(map(_is_old_batch.get(), given)):
        is_followed = torch.is_grad_enabled()
        with torch.enable_grad():
            found = launch.backward_in_python([each.view_as(each) for each in inputs], slopes)
        return [each if each is None or is_followed else each.detach() for each in found]
    if torch.is_grad_enabled() or transforms():
        return [*_Backward.apply(launch, len(slopes), *slopes, *inputs)]
    return launch.backward(slopes)


class _Jit(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, launch: Launch, forward: Forward, outputs: Any, *_: Tensor) -> Any:
        outputs[:], launch.backward = forward()
        _begin(context, launch, launch.inputs)
        return tuple(outputs[at] for at in launch.recording.primal.outputs)

    @staticmethod
    def backward(context: Any, *slopes: Tensor | None) -> Any:
        return None, None, None, *_backward(context, slopes)


def _in_lanes(size: int, tensors: Any, dims: Any) -> list[Any]:
    """With the lanes as the first dimension of each."""
    return [
        t if t is None else t.expand(size, *t.shape) if dim is None else t.movedim(dim, 0)
        for t, dim in zip(tensors, dims, strict=True)
    ]


def _first_dims(tensors: Any) -> tuple[Any, Any]:
    return tuple(tensors), tuple(None if each is None else 0 for each in tensors)


class _Transformed(torch.autograd.Function):
    """It takes all inputs and gives all outputs, since the transforms wrap each of them."""

    @staticmethod
    def forward(launch: Launch, forward: Forward, *inputs: Tensor) -> Any:
        outputs, launch.backward = forward(launch.lanes, [*inputs])
        return tuple(outputs)

    @staticmethod
    def setup_context(context: Any, inputs: Any, outputs: Any) -> None:
        launch, _, *context.inputs = inputs
        _begin(context, launch, context.inputs)
        places = launch.recording.primal.outputs
        context.mark_non_differentiable(*(t for at, t in enumerate(outputs) if at not in places))

    @staticmethod
    def backward(context: Any, *slopes: Tensor | None) -> Any:
        launch = getattr(context, "launch", None)
        own = tuple(slopes[at] for at in launch.recording.primal.outputs) if launch else ()
        found = _backward(context, own, context.inputs)
        assert launch
        return None, None, *launch.for_all_inputs(found)

    @staticmethod
    def vmap(info: Any, dims: Any, launch: Launch, forward: Forward, *inputs: Tensor) -> Any:
        if launch.recording.program.generators and info.randomness != "different":
            raise RuntimeError("vmap: with a gradient, draws need randomness='different'")
        inputs = _in_lanes(info.batch_size, inputs, dims[2:])  # type: ignore[assignment]
        launch.in_lanes = Launch(launch.recording, [*inputs], (info.batch_size, *launch.lanes))
        return _first_dims(call_transformed(launch.in_lanes, forward))


class _Backward(torch.autograd.Function):
    """A backward pass that may be differentiated, or mapped. It takes slopes, and then inputs."""

    @staticmethod
    def forward(launch: Launch, count: int, *tensors: Any) -> Any:
        return tuple(launch.backward(tensors[:count]))

    @staticmethod
    def setup_context(context: Any, inputs: Any, _: Any) -> None:
        context.launch, context.count, *context.tensors = inputs
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *outer: Tensor | None) -> Any:
        is_followed, count = torch.is_grad_enabled(), context.count
        with torch.enable_grad():
            # Views of their own, so that each gets only the gradient of this use.
            tensors = [t if t is None else t.view_as(t) for t in context.tensors]
            inner = context.launch.backward_in_python(tensors[count:], tensors[:count])
            return None, None, *_gradients(inner, tensors, outer, is_followed)

    @staticmethod
    def vmap(info: Any, dims: Any, launch: Launch, count: int, *tensors: Any) -> Any:
        tensors = _in_lanes(info.batch_size, tensors, dims[2:])  # type: ignore[assignment]
        if launch.in_lanes and any(dim is not None for dim in dims[2 + count :]):
            return _first_dims(_Backward.apply(launch.in_lanes, count, *tensors))
        # Only the slopes have lanes, as under `jacrev`.
        lanes = [
            _Backward.apply(launch, count, *(t if t is None else t[at] for t in tensors))
            for at in range(info.batch_size)
        ]
        rows = zip(*lanes, strict=True)
        return _first_dims([None if row[0] is None else torch.stack(row) for row in rows])
