"""One program as a graph, and a call of it."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..._capture import begin, scopes
from ..._capture.graph import Graph
from ..._errors import CaptureError, fail
from ..._frameworks import streams
from ..._frameworks.private import Private
from ..._native import Plan, Report, Run, Stream, cpu_stream
from .. import ir
from ..backend import lanes
from ..backend.generated import choose
from ..backend.generated.translate import draws
from ..backend.inductor import Kernel
from ..backend.parts import Part
from ..errors import cut_short
from ..frontend import tracebacks
from ..state.guard import Call
from ..tracing.number import TOO_WIDE
from ..tracing.trace import RaisedByPython, Unforeseen
from . import copies, interrupts, record
from .binding import Binding
from .data_guard import checker
from .ordering import Order
from .replay import Replay, no_grad_no_autocast
from .warm_up import warm_up

_raw_stream = Private("torch._C:_cuda_getCurrentRawStream")


class Options(NamedTuple):
    compile: bool
    max_iterations: int | None
    timeout: float | None
    lowering: str
    stream: Stream | None
    strict: bool
    tape_bytes: int | None
    is_region: bool = False
    only_joins: bool = False
    """Whether it is made during a capture, where nothing can run, and so Inductor is left out."""

    @property
    def may_generate(self) -> bool:
        """Whether a kernel may hold loops. A lowering asks for a graph's own."""
        return self.compile and self.lowering == "auto"

    def fuse(self, program: ir.Program) -> None:
        """The pass that makes such kernels."""
        limit, may_generate = self.max_iterations, self.may_generate
        lanes.place(program, limit, is_fused=self.compile, may_generate=may_generate)
        if may_generate:
            choose.fuse(program, limit)


def is_left_to_python(error: BaseException, options: Options) -> bool:
    """Whether a failure is the device's alone, so that Python would go on."""
    is_too_wide = type(error) is OverflowError and str(error).startswith(TOO_WIDE)
    return isinstance(error, Unforeseen) or (is_too_wide and not options.strict)


class Undone(Exception):
    """A launch has met what only Python can do, and has left no trace. It holds the failure."""


class Outputs:
    """Takes the place of a program's results, and gives the copies of its outputs as they are."""

    def __init__(self, count: int) -> None:
        self.cloned = range(count)

    def deliver(self, objects: list[Any], clones: list[torch.Tensor]) -> list[torch.Tensor]:
        return clones


class Recording:
    graph: Graph

    def __init__(self, program: record.Program, call: Call, options: Options) -> None:
        self.program, self.options = program, options
        self.run: Run | None = None
        """The latest launch."""
        index = {id(each): at for at, each in reversed(list(enumerate(call.objects)))}
        self.is_current = checker(program, call)
        self._mirrors = [(index.get(id(each[0])), *each) for each in program.mirrors]
        self._is_on_gpu = program.device.type == "cuda"
        has_limit = options.max_iterations is not None or options.timeout is not None
        self._must_wait = has_limit or program.compiled.may_fail or not self._is_on_gpu
        self._ordinal = program.device.index if self._is_on_gpu else None
        self._order = Order(program.device)
        self._may_undo = program.compiled.may_fail and any(
            self._is_undone(error) for error, _ in program.failures
        )
        self._handle: int | None = None
        self._layouts: object = None
        self._kernels: dict[Part, Kernel] = {}
        if options.only_joins:
            return
        self._bind(call.objects)
        if not self._must_wait:
            interrupts.watcher.add(self)

    def _is_undone(self, error: BaseException) -> bool:
        """Python goes on after a region, so it must see all that happened before an exception."""
        is_pythons = self.options.is_region or isinstance(error, RaisedByPython)
        return is_pythons or is_left_to_python(error, self.options)

    def kernels_for(self, binding: Binding) -> dict[Part, Kernel]:
        """Only a capture of our own can lend a generated kernel the generator's state."""
        kernels = self._kernels if binding.layouts == self._layouts else {}
        if scopes.is_recording():
            return kernels
        return {part: kernel for part, kernel in kernels.items() if not draws(part.ops)}

    @property
    def text(self) -> str:
        return self.program.compiled.text

    def _bind(self, objects: list[Any]) -> None:
        program, options = self.program, self.options
        on_device = (
            torch.cuda.device(program.device) if self._is_on_gpu else contextlib.nullcontext()
        )
        with record.lock, on_device, no_grad_no_autocast():
            compiled, device = program.compiled, program.device
            binding = Binding(compiled.schedule, compiled.inputs, objects, device)
            steps = compiled.schedule.steps
            if binding.layouts != self._layouts:
                binding.load(objects, self.copier())
                self._kernels = warm_up(
                    steps,
                    binding.buffers,
                    compiled.kernels,
                    device,
                    program.generators,
                    binding.tapes,
                )
                self._layouts = binding.layouts
            replay = Replay(steps, binding.buffers, self._kernels, device)
            if self._is_on_gpu:
                stream = streams.spare(program.device.index)
            else:
                stream = options.stream or streams.default_cpu()
                stream = cpu_stream() if scopes.is_recording() else stream
            with begin.capture_once(stream, options.lowering) as graph:
                begin.keep_alive([binding.buffers, replay.launches.tensors])
                replay.capture(options.max_iterations)
        self.graph, self.binding, self.replay = graph, binding, replay
        self._clones = binding.cloner(len(program.results.cloned), device)
        self._handle = None
        self._launch, self._copy = graph._launcher(stream, program.line), self.copier()

    def copier(self) -> copies.Copy:
        """For the current stream."""
        return copies.copier(self.program.device, self.program.line)

    def _follow_stream(self, handle: int) -> None:
        stream = torch.cuda.current_stream(self.program.device)
        self._order.begin(stream, [*self.binding.buffers.values(), *self.replay.launches.tensors])
        self._launch = self.graph._launcher(streams.convert(stream), self.program.line)
        # A foreign stream's handle may be a new stream's by the next call.
        self._handle, self._copy = None if self._order.is_foreign else handle, self.copier()

    def run_for(self, objects: list[Any]) -> Any:
        """Makes a call that has these objects."""
        program, binding = self.program, self.binding
        if binding.may_not_fit and not binding.fits(objects):
            self._bind(objects)
            binding = self.binding
        if self._ordinal is not None:
            handle = _raw_stream.get()(self._ordinal)
            if handle != self._handle:
                self._follow_stream(handle)
        try:
            for at, tensor, mirror, _ in self._mirrors:
                mirror.copy_(tensor if at is None else objects[at])
            binding.load(objects, self._copy)
            if self._must_wait:
                self._launch_and_wait(objects)
            else:
                self.run = self._launch(None, interrupts.watcher.cancel_for_launch())
                self._unload(objects)
            return program.results.deliver(objects, self._clones(self._copy))
        finally:
            if self._order.is_foreign:
                self._order.end()

    def _launch_and_wait(self, objects: list[Any]) -> None:
        program, binding = self.program, self.binding
        undo = self._checkpoint() if self._may_undo else None
        self.run = self._launch(self.options.timeout, None)
        try:
            self._check_limits(self.run.wait())
        except BaseException:
            self._unload(objects)
            raise
        which = program.compiled.may_fail and int(binding.outputs[-1])
        if which and undo and self._is_undone(program.failures[which - 1][0]):
            undo()
            raise Undone(*program.failures[which - 1])
        self._unload(objects)
        if which:
            program.results.deliver_messages(objects, self._clones(self._copy))
            error, line = program.failures[which - 1]
            raise tracebacks.at(copy.copy(error), line)

    def _unload(self, objects: list[Any]) -> None:
        self.binding.unload(objects)
        for at, tensor, mirror, is_written in self._mirrors:
            if is_written:
                (tensor if at is None else objects[at]).copy_(mirror)

    def _checkpoint(self) -> Callable[[], None]:
        """What puts back the generators, and the tensors that a launch writes where they lie."""
        saved = [(tensor, tensor.clone()) for tensor in self.binding.written_in_place()]
        states = [(generator, generator.get_state()) for generator in self.program.generators]

        def undo() -> None:
            for tensor, before in saved:
                tensor.copy_(before)
            for generator, state in states:
                generator.set_state(state)

        return undo

    def report(self) -> Report | None:
        """Of the latest launch, which this waits for."""
        return self.replay.launches.report(self.run.wait()) if self.run else None

    def reporter(self) -> Callable[[], Report]:
        """What gives that report, even after other launches."""
        run, launches = self.run, self.replay.launches.frozen()
        assert run
        return lambda: launches.report(run.wait())

    def explain(self) -> Plan:
        if self.options.only_joins:
            fail(CaptureError, "the function has only joined a capture", "Ask that graph.")
        return self.replay.launches.explain(self.graph.explain())

    def call_directly(self, objects: list[Any]) -> Any:
        program, binding, copier = self.program, self.binding, self.copier()
        binding.load(objects, copier)
        with no_grad_no_autocast():
            self.replay.capture(self.options.max_iterations)
        binding.unload(objects)
        return program.results.deliver(objects, self._clones(copier))

    def _check_limits(self, report: Report) -> None:
        options = self.options
        if options.max_iterations is not None or not report.converged:
            report = self.replay.launches.report(report)
        for loop in report.loops:
            if loop.capped or loop.cancelled:
                raise cut_short(loop, options)
