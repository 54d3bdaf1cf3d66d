"""The nodes that a call adds to autograd's graph, also under the transforms of `torch.func`.

The first derivative runs on the device. Any further one runs the program again as plain PyTorch.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..._frameworks.private import Private
from ..._warnings import warn
from .. import gradients
from ..refusal import refusal
from ..state import settings

_keeps_graph = Private("torch._C:_autograd._get_current_graph_task_keep_graph")
_is_old_batch = Private("torch._C:_functorch.is_legacy_batchedtensor")


class Launch:
    """One call, until its backward pass."""

    run_backward: Callable[..., list[Any]]

    def __init__(self, recording: Any, objects: list[Any], inputs: list[Tensor]) -> None:
        self.recording, self.objects, self.inputs = recording, objects, inputs
        self.outputs: list[Tensor] = []
        self.versions = [0 if each.is_inference() else each._version for each in inputs]
        self.draws = [(each, each.get_state()) for each in recording.program.generators]

    @property
    def followed(self) -> list[Tensor]:
        return [self.inputs[at] for at in self.recording.followed]

    def forward(self) -> tuple[Tensor, ...]:
        objects, self.objects = self.objects, []
        self.plain = self.recording.inputs_of(objects)
        return tuple(self.recording.forward(self, objects))

    def backward(self, slopes: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
        saved = self.recording.saved_of(self.plain)
        return tuple(self.run_backward(self.recording.slopes_for(slopes), saved))

    @contextlib.contextmanager
    def _drawing_again(self) -> Iterator[None]:
        states = [(generator, generator.get_state()) for generator, _ in self.draws]
        try:
            for generator, state in self.draws:
                generator.set_state(state)
            yield
        finally:
            for generator, state in states:
                generator.set_state(state)

    def backward_in_python(self, followed: Any, slopes: Any) -> list[Tensor | None]:
        """As a function of these tensors that autograd can follow."""
        recording, inputs = self.recording, [*self.inputs]
        line, primal = recording.program.line, recording.primal
        cause = "this derivative of the function runs as plain PyTorch, with its tests on the host"
        if recording.options.strict:
            raise refusal(cause, "Leave out `strict`.", line)
        if not recording.has_warned:
            recording.has_warned = True
            warn(cause, "Only a first derivative in reverse mode runs on the device.", line)
        pairs = zip(inputs, self.versions, strict=True)
        if any(not each.is_inference() and each._version != version for each, version in pairs):
            raise RuntimeError(
                f"{line}: one of the variables needed for gradient computation has been modified "
                "by an inplace operation: a second derivative needs all that the function has read"
            )
        for at, tensor in zip(recording.followed, followed, strict=True):
            inputs[at] = tensor
        device = recording.program.device
        with self._drawing_again(), torch.autocast(device.type, enabled=False):
            outputs = gradients.run_with_autograd(primal.program, inputs)
        return _gradients([outputs[at] for at in primal.outputs], followed, slopes, True)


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


def apply(launch: Launch, *, is_transformed: bool) -> Any:
    """Makes the call, and gives the outputs that have a gradient."""
    return (_Transformable if is_transformed else _Jit).apply(launch, *launch.followed)


def _begin(context: Any, launch: Launch) -> None:
    context.launch = launch
    context.set_materialize_grads(False)
    # Autograd then looks for changes in these, and says so if its graph has been freed.
    saved = launch.recording.saved_of(launch.inputs)
    context.save_for_backward(*[each for each in saved if not each.is_inference()], _TOKEN)


_TOKEN = torch.empty(0, device="cpu")


class _Jit(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, launch: Launch, *_: Tensor) -> Any:
        outputs = launch.forward()
        _begin(context, launch)
        return outputs

    @staticmethod
    def backward(context: Any, *slopes: Tensor | None) -> Any:
        _ = context.saved_tensors
        launch: Launch = context.launch
        if not _keeps_graph():
            del context.launch
        given = [each for each in slopes if each is not None]
        if not given:
            return (None,) * (1 + len(launch.followed))
        if any(map(_is_old_batch.get(), given)):
            is_followed = torch.is_grad_enabled()
            with torch.enable_grad():
                followed = [each.view_as(each) for each in launch.followed]
                found = launch.backward_in_python(followed, slopes)
            return None, *(each if each is None or is_followed else each.detach() for each in found)
        if torch.is_grad_enabled() or settings.is_transformed():
            return None, *_Backward.apply(launch, len(slopes), *slopes, *launch.followed)
        return None, *launch.backward(slopes)


class _Transformable(_Jit):
    """The same in the form that `torch.func` asks for, which takes longer to call."""

    @staticmethod
    def forward(launch: Launch, *_: Tensor) -> Any:  # type: ignore[override]
        return launch.forward()

    @staticmethod
    def setup_context(context: Any, inputs: Any, _: Any) -> None:
        _begin(context, inputs[0])


class _Backward(torch.autograd.Function):
    """A backward pass that may be differentiated, or mapped."""

    @staticmethod
    def forward(launch: Launch, count: int, *tensors: Any) -> Any:
        return launch.backward(tensors[:count])

    @staticmethod
    def setup_context(context: Any, inputs: Any, _: Any) -> None:
        context.launch, context.count, *tensors = inputs
        context.set_materialize_grads(False)
        context.save_for_backward(*tensors)

    @staticmethod
    def backward(context: Any, *outer: Tensor | None) -> Any:
        is_followed, count = torch.is_grad_enabled(), context.count
        with torch.enable_grad():
            # Views of their own, so that each gets only the gradient of this use.
            tensors = [t if t is None else t.view_as(t) for t in context.saved_tensors]
            inner = context.launch.backward_in_python(tensors[count:], tensors[:count])
            return None, None, *_gradients(inner, tensors, outer, is_followed)

    @staticmethod
    def vmap(info: Any, dims: Any, launch: Launch, count: int, *tensors: Any) -> Any:
        """Only the slopes have lanes, as under `jacrev`."""
        pairs = [*zip(tensors, dims[2:], strict=True)]
        lanes = [
            _Backward.apply(
                launch, count, *(t if dim is None else t.select(dim, at) for t, dim in pairs)
            )
            for at in range(info.batch_size)
        ]
        found = tuple(
            None if row[0] is None else torch.stack(row) for row in zip(*lanes, strict=True)
        )
        return found, tuple(None if each is None else 0 for each in found)
