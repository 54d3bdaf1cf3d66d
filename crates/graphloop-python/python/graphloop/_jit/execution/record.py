"""From a function and one call of it to a program that serves all calls like that one."""

import contextlib
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from ... import _patches
from ..._errors import CaptureError
from ..._frameworks.private import Private
from ..._user_code import is_library_frame
from .. import refusal, trees
from ..frontend import finalizers, sinks
from ..frontend.control_flow import callee
from ..passes import Pass
from ..refusal import Line, refuse
from ..state import bystanders, observe, scripted, settings, threads
from ..state.heap import Abandon, Heap, Restart
from ..state.numbers import Numbers, Varying
from ..tracing import compare, lanes, number, traced
from ..tracing.assumptions import Assumptions
from ..tracing.autograd import MustFollow
from ..tracing.operands import Operands
from ..tracing.own_gradients import OwnGradients
from ..tracing.results import Results
from ..tracing.trace import Trace
from ..tracing.tracer import SETTINGS, OtherDevice
from .compiler import Compiled, compile_trace

_dispatch_depth = Private("torch._C:_len_torch_dispatch_stack")
_top_hooks, _pop_hooks, _push_hooks = (
    Private(f"torch._C:_autograd._{name}_saved_tensors_default_hooks")
    for name in ("top", "pop", "push")
)

Root: TypeAlias = tuple[Any, tuple[Any, ...], dict[str, Any]]
"""A function, its arguments, and its keyword arguments."""

lock = threading.RLock()
"""Held while tracing or compiling, of which PyTorch allows one at a time."""


@dataclass
class Program:
    device: torch.device
    compiled: Compiled
    results: Results
    failures: list[tuple[BaseException, Line]]
    generators: list[torch.Generator]
    host_inputs: list[tuple[torch.Tensor, torch.Tensor]]
    mirrors: list[tuple[torch.Tensor, torch.Tensor, bool]]
    """CPU tensors, the copy of each on the GPU, and whether the program writes that."""
    questions: list[settings.Question]
    """The settings that have chosen its kernels."""
    locks: list[Any]
    """Those that the function acquires, in their order."""
    line: Line

    def needs_its_locks(self) -> bool:
        """Whether another thread could take one. A launch under a transform holds none."""
        return bool(self.locks) and not threads.is_alone()


def is_tracing() -> bool:
    """Whether this thread is part of a trace."""
    return Trace.active is not None and _dispatch_depth() > 0


@contextlib.contextmanager
def no_saved_tensor_hooks() -> Iterator[None]:
    """Those around a call, as of `checkpoint`, are not to see the tensors of a trace."""
    hooks = []
    while top := _top_hooks(True):
        hooks.append(top)
        _pop_hooks()
    try:
        yield
    finally:
        for each in reversed(hooks):
            _push_hooks(*each)


@bystanders.held_back()
@no_saved_tensor_hooks()
def record(
    root: Root,
    line: Line,
    is_compiled: bool,
    fuse: Pass,
    *,
    room: int,
    is_region: bool = False,
    is_lane: bool = False,
    varying: Varying,
    heaps: list[Heap],
    check: Callable[[Trace], None],
    follows: bool | None = False,
    assumptions: Assumptions | None = None,
) -> Program:
    """Whatever happens, `heaps` is left with the last trace's. `check` may reject a trace.

    A result can need a gradient only if the trace `follows` autograd. `None` means if it must.
    """
    function, _, kwargs = root
    assumptions = assumptions or Assumptions(are_allowed=False)
    passed = (each for each in trees.leaves(root) if isinstance(each, torch.Tensor))
    device = next((tensor.device for tensor in passed if tensor.is_cuda), torch.device("cpu"))
    rolled_failure: Exception | None = None
    arm_failure: Exception | None = None
    gradient_failure: Exception | None = None
    by_lanes, failed_maps, first_follows = set[Line](), set[Line](), follows
    while True:
        traces: list[Trace] = []
        numbers = Numbers(varying, device, number.given)
        try:
            with _alone(traces):
                for checks_loops in (True, False):
                    heap = Heap(root, numbers)
                    trace = Trace(heap, device, is_exact=not is_compiled)
                    trace.rolls_ranges, trace.checks_loops = rolled_failure is None, checks_loops
                    trace.room, heaps[:] = room, [heap]
                    trace.is_lane, trace.leaves_arms = is_lane, arm_failure is not None
                    trace.by_lanes, trace.failed_maps = by_lanes, failed_maps
                    trace.autograd.is_following = follows
                    trace.decide = assumptions.decide
                    traces.append(trace)
                    with heap.in_use() as args:
                        results = _run(trace, lambda: callee(function)(*args, **kwargs), line)
                    check(trace)
                    fingerprint = [*compare.fingerprint(trace.program), (line, results.fingerprint)]
                    if checks_loops:
                        first = fingerprint
            compare.require_same(first, fingerprint, "call", line)
            trace.autograd.may_do_without = True
            return _lower(trace, results, line, is_compiled, fuse)
        except Restart:
            continue
        except MustFollow as must:
            follows, rolled_failure, arm_failure = must.args[0], None, None
        except OtherDevice as other:
            device = other.args[0]
        except Exception as error:
            if assumptions.add(error):
                continue
            if follows and any(trace.autograd.may_do_without for trace in traces):
                follows, gradient_failure = False, arm_failure or rolled_failure or error
                rolled_failure = arm_failure = None
            elif not (arm_failure or rolled_failure) and any(trace.has_rolled for trace in traces):
                # A loop that only Python controls must work, even if it has to be unrolled.
                rolled_failure = error
            elif not failed_maps <= by_lanes:
                by_lanes |= failed_maps
                follows, gradient_failure = first_follows, None
                rolled_failure = arm_failure = None
            elif arm_failure:
                raise gradient_failure or arm_failure from arm_failure.__cause__
            elif is_region and isinstance(error, CaptureError) and traces[-1].deepest:
                arm_failure, rolled_failure = rolled_failure or error, None
            else:
                raise gradient_failure or rolled_failure or error from error.__cause__
        finally:
            refusal.fatal.clear()


def _alone(traces: list[Trace]) -> contextlib.AbstractContextManager[None]:
    return threads.held_back(
        lambda module: any(trace.heap.concerns(module) for trace in traces),
        lambda: [len(trace.tracer.block) for trace in traces],
    )


@contextlib.contextmanager
def _tracing(trace: Trace) -> Iterator[None]:
    set_state, real_compile = torch.set_rng_state, torch.compile

    def compile_unless_pytorchs(*args: Any, **kwargs: Any) -> Any:
        # Dynamo gives up for good on what it meets in a trace, and `scan` cannot do without it.
        is_pytorchs = args and is_tracing() and is_library_frame(sys._getframe(1))
        return args[0] if is_pytorchs else real_compile(*args, **kwargs)

    def note_rewind(state: torch.Tensor) -> None:
        if is_tracing():
            trace.rewound_at = refusal.here()
        else:
            set_state(state)

    with contextlib.ExitStack() as until:
        until.callback(setattr, Trace, "active", None)
        until.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        # Autocast would keep the fake copies of weights.
        until.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        _patches.replace(torch, "set_rng_state", note_rewind, until)
        _patches.replace(torch, "compile", compile_unless_pytorchs, until)
        scripted.keep_unfused(is_tracing, until)
        # PyTorch logs each error in shapes, though the call may never come to that operator.
        _patches.replace(
            logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True, until
        )
        Trace.active = trace
        OwnGradients(trace).watch(is_tracing, until)
        sinks.intercept(is_tracing, until)
        observe.observe(trace.heap, is_tracing, sinks.check, until)
        with trace.tracer, Operands(trace), finalizers.checked(trace, callee):
            yield


def _check_settings(trace: Trace, before: object, line: Line) -> None:
    """Refuses changes to PyTorch's own state, which a launch would not repeat."""
    if settings.answers(settings.general()) != before:
        refuse(*SETTINGS, line)
    nodes = traced.nodes_of(trace.program)
    if trace.rewound_at and any(isinstance(node, traced.Op) and node.has_effect for node in nodes):
        refuse(
            "the random generator is put back to an earlier state, which a recording cannot do",
            "Leave out `fork_rng` and `checkpoint`, or draw no random numbers in this function.",
            trace.rewound_at,
        )


def _run(trace: Trace, work: Any, line: Line) -> Results:
    """Traces one call, and leaves Python's state as it was."""
    trace.emit(traced.Move(line, [(trace.failure, 0)]))
    before, restore_settings = settings.answers(settings.general()), settings.saved()
    try:
        with _tracing(trace):
            returned = work()
            _check_settings(trace, before, line)
            trace.heap.save([])
        if restore_settings():
            refuse(*SETTINGS, line)
        if any(trace.heap.locks.values()):
            refuse("the function keeps a lock after it returns", "Acquire it outside.", line)
        results = Results(trace, trace.heap.index, returned, trace.returned_at or line)
        if refusal.fatal:
            raise refusal.fatal[0]
    except BaseException as error:
        explained = error.args[0] if isinstance(error, Abandon) else error
        if isinstance(error, Exception):
            explained = refusal.fatal[0] if refusal.fatal else trace.explain(error)
        restore_settings()
        with contextlib.suppress(CaptureError):
            trace.heap.restore({})
        if explained is error:
            raise
        raise explained.with_traceback(explained.__traceback__ or error.__traceback__) from None
    trace.heap.restore({})
    trace.finish(results.reads, results.read_in_any_case)
    return results


def _lower(trace: Trace, results: Results, line: Line, is_compiled: bool, fuse: Pass) -> Program:
    ops = [node for node in traced.nodes_of(trace.program) if isinstance(node, traced.Op)]
    operators = {str(op.function) for op in ops if op.function not in (lanes.spread, lanes.gather)}
    tracer = trace.tracer
    generators = [*tracer.generators]
    if any(op.has_effect for op in ops):
        on_gpu = tracer.device.type == "cuda"
        index = tracer.device.index
        generators.append(
            torch.cuda.default_generators[index] if on_gpu else torch.default_generator
        )
    compiled = compile_trace(trace, results, line, fuse, is_fused=is_compiled)
    return Program(
        device=tracer.device,
        compiled=compiled,
        results=results,
        failures=trace.failures,
        generators=generators,
        host_inputs=list(tracer.host.inputs.values()),
        mirrors=[
            (t, v.outside, compiled.inputs.is_written(v.outside)) for t, v in tracer.host.mirrors
        ],
        questions=settings.of_program(operators, tracer.device),
        locks=[*trace.heap.locks],
        line=line,
    )
