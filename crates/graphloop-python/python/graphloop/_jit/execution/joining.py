"""A call during somebody's capture, whose work becomes part of that graph."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..._capture import begin, control, scopes
from ..._frameworks import streams
from ..._native import gpu_stream
from ..refusal import Line, refusal
from ..tracing.trace import RaisedByPython
from .binding import Binding
from .recording import Recording
from .replay import Replay, no_grad_no_autocast

_READS = ("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "cpu")
_OUTSIDE = "Call it outside the capture."

_in_foreign_graphs: set[Recording] = set()
"""Their kernels and constants must last, and nothing tells when such a graph has gone."""


def is_on_gpu() -> bool:
    """Whether this thread's work on the GPU is being captured."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


@contextlib.contextmanager
def beside_capture() -> Iterator[None]:
    """The block's work on the GPU is done for real, and has ended when the block does."""
    captured, side = (
        streams.convert(torch.cuda.current_stream()),
        _side(torch.cuda.current_device()),
    )
    mode = captured._swap_capture_mode(None)
    try:
        with torch.cuda.stream(torch.cuda.ExternalStream(side._handle)):
            yield
            torch.cuda.current_stream().synchronize()
    finally:
        captured._swap_capture_mode(mode)


_side = functools.cache(gpu_stream)


class _NoReads(TorchFunctionMode):
    def __init__(self, line: Line) -> None:
        super().__init__()
        self._line = line

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _READS:
            cause = "this function hands Python a tensor's value, which a capture does not have"
            raise refusal(cause, f"Return the tensor itself. Or: {_OUTSIDE.lower()}", self._line)
        return function(*args, **kwargs or {})


def join(recording: Recording, objects: list[Any]) -> Any:
    """Its results hold their values after each launch of that graph."""
    program, options = recording.program, recording.options
    compiled, device = program.compiled, program.device
    if (device.type == "cuda") != is_on_gpu():
        cause = "this function's tensors are not on the device of the open capture"
        raise refusal(cause, _OUTSIDE, program.line)
    if options.max_iterations is not None or options.timeout is not None:
        cause = "in a capture, nothing could raise LimitError for this function"
        raise refusal(cause, "Leave out its limits, and give the launch a timeout.", program.line)
    if program.mirrors:
        cause = "this function reads or writes a CPU tensor in each call, which a capture cannot"
        raise refusal(cause, "Move that tensor to the GPU.", program.line)
    for error, line in program.failures if compiled.may_fail else ():
        error = error.args[0] if isinstance(error, RaisedByPython) else error
        if not isinstance(error, IndexError):
            cause = f"a tensor decides whether {type(error).__name__} is raised, in a capture"
            raise refusal(cause, _OUTSIDE, line)
    with no_grad_no_autocast():
        binding = Binding(compiled.schedule, compiled.inputs, objects, device)
        outputs = binding.outputs[: len(program.results.cloned)]
        results = [torch.empty_like(output) for output in outputs]
    with _NoReads(program.line):
        returned = program.results.deliver(objects, results, is_captured=True)

    def finish() -> None:
        if compiled.may_fail:
            # As PyTorch itself reports an index on the device.
            torch._assert_async(binding.outputs[-1] == 0, "index out of range")
        binding.unload(objects)
        for result, output in zip(results, outputs, strict=True):
            result.copy_(output)

    def on_stream(work: Any, *args: Any) -> None:
        work(*args) if device.type == "cuda" else control.call(torch.inference_mode()(work), *args)

    begin.keep_alive(recording, binding, objects, results)
    if not scopes.is_recording():
        _in_foreign_graphs.add(recording)
    with no_grad_no_autocast():
        on_stream(binding.load, objects, recording.copier())
        kernels = recording.kernels_for(binding)
        replay = Replay(compiled.schedule.steps, binding.buffers, kernels, device)
        begin.keep_alive(replay.launches.tensors)
        replay.capture(None)
        on_stream(finish)
    return returned
