"""One run of the rewritten function, from which a program comes."""

from __future__ import annotations

import collections
import contextlib
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from ..._errors import CaptureError
from .. import refusal
from ..refusal import Line, here
from ..state.heap import Heap, State
from . import sharing, traced
from .autograd import Autograd
from .tracer import Tracer

WHY_UNKNOWN = {
    "DeviceNumber": (
        "needs a Python number, but has one that changes under a tensor's control",
        "Keep shapes fixed. Index a tensor with it, as in `torch.stack(items)[k]`, or make it a "
        "tensor with `torch.as_tensor(k)`.",
    ),
    "DeviceChoice": (
        "needs one value, but a tensor decides its type, or whether it is None",
        "Test it with `is None` or `isinstance` first, or give it one type throughout.",
    ),
    "DeviceText": (
        "needs text that holds a value of the device's, which is made only after the launch",
        "Print it, log it, raise it or return it, and test the value itself.",
    ),
    "Later": ("needs a value that is made only after the launch", "Print it, or return it."),
    "DeviceSized": (
        "needs a fixed shape, but has a tensor whose size depends on the data",
        "Keep the shape fixed, as `torch.where` and `masked_fill` do.",
    ),
    "DeviceTail": (
        "needs a fixed number of items, but a tensor decides this list's length",
        "Index the list, loop over it, stack it or return it.",
    ),
    "DeviceSparse": ("needs a dense tensor", "Multiply a sparse matrix, and do no more with it."),
    "DeviceBar": ("needs a progress bar, which is made only after the launch", "Only move it."),
    "Clock": ("needs the time, which would be read only while recording", "Move it outside."),
    "DeviceEvent": ("needs a CUDA event that a launch would record", "Use it outside the call."),
    "Lost": ("needs a value that differs too much between paths", "Give it one shape and type."),
}
"""What to say of an operation that cannot take each sort of symbolic value."""
_SYMBOLIC = re.compile(rf"\b({'|'.join(WHY_UNKNOWN)})\b")
ROOM = 4096


class Unforeseen(CaptureError):
    """A launch has met what its recording leaves to Python."""


class RaisedByPython(Exception):
    """A launch has come to an exception after changes to Python's state, or before a `finally`.

    It is undone, and the plain function makes the call, so that all is left as Python leaves it.
    It holds that exception.
    """


class NeverReturns(Exception):
    """Every path through an expression has ended in a failure, so what follows is not reached."""


class Edge(NamedTuple):
    """One path to a place where paths meet."""

    state: State
    value: Any
    """What a `return` or an expression yields on this path."""
    move: traced.Move
    block: traced.Block
    """The one that holds the move."""


@dataclass(eq=False)
class Target:
    """A place further on, and the paths that have jumped to it so far."""

    mark: traced.Mark = field(default_factory=traced.Mark)
    edges: list[Edge] = field(default_factory=list)


@dataclass(eq=False)
class Frame:
    """A call of a rewritten function."""

    cells: dict[str, types.CellType]
    """Its own variables."""
    held: list[Any]
    """Objects that it can reach, and that its caller may hold too."""
    code: types.CodeType | None = None
    has_forked: bool = False
    targets: dict[str, list[Target]] = field(
        default_factory=lambda: {"return": [Target()], "break": [], "continue": [], "end": []}
    )
    """Where each kind of jump leads, the innermost last."""

    def open_targets(self) -> list[Target]:
        return [target for stack in self.targets.values() for target in stack]

    def count_edges(self) -> int:
        return sum(len(target.edges) for target in self.open_targets())


class Checkpoint(NamedTuple):
    state: State
    lengths: list[tuple[list[Any], int]]
    irreversible: int


class Trace:
    """Only one is under way at a time, and autograd's threads take part in it."""

    active: Trace | None = None

    def __init__(self, heap: Heap, device: torch.device, *, is_exact: bool) -> None:
        self.heap, self.tracer = heap, Tracer(device, self)
        self.autograd = Autograd(self)
        self.program = self.tracer.block
        self.frames: list[Frame] = []
        self.is_exact = is_exact
        """Whether eager's bits are promised."""
        self.rolls_ranges = True
        """Whether a long loop goes to the device though no tensor controls it."""
        self.has_rolled = False
        self.is_lane = False
        """Whether it is for one lane of `torch.vmap`, whose results are stacked."""
        self.by_lanes: set[Line] = set()
        """The calls of `torch.vmap` that get our lanes, since PyTorch's batching has failed."""
        self.failed_maps: set[Line] = set()
        self.leaves_arms = False
        """Whether an arm that cannot be traced becomes a failure, after which Python takes over."""
        self.checks_loops = True
        self.carried: dict[tuple[Line, int], dict[str, Any]] = {}
        """The variables that each loop, at each depth of calls, was found to carry."""
        self.depth = self.deepest = 0
        """How many of the device's branches and loops are open, and the most that were."""
        self.passes: list[float] = []
        """The most passes of each open loop of the device's."""
        self.given_up: collections.Counter[tuple[Line, int]] = collections.Counter()
        """How often in a row each loop, at each depth of calls, has been refused."""
        self.recursive: list[traced.If] = []
        """The branches of calls that a function has made of itself, after a tensor's test."""
        self.settles_after = 0
        """After how many passes a test of a counter, as in `min(k, 5)`, would go one way."""
        self.traced_passes = 0
        self.attempts = 0
        """How often a loop of this nest has been tried on the device."""
        self.handlers: list[Callable[[BaseException], bool]] = []
        """For each open `try` or `with`, whether it may catch an exception."""
        self.cleanups = 0
        """How many blocks are open that run more code on their way out."""
        self.apply: Callable[[Any, Any, dict[str, Any]], Any]
        """Calls an operator or a function of PyTorch's, with symbolic values as arguments."""
        self.decide: Callable[[Trace, Any], Any]
        """Gives the test of an `if`, or the bool that it is assumed to be."""
        self.room = ROOM
        """How many rows a buffer gets, if nothing says how many it needs."""
        self.prologue: traced.Block = []
        """What makes those buffers."""
        self.split: list[torch.Tensor] = []
        """The flags of the choices for whose options an operation had to be traced apart."""
        self.sparse: dict[int, tuple[torch.Tensor, ...]] = {}
        """The dense parts of each sparse matrix that has been used."""
        self.copied: list[sharing.Copied] = []
        self.listed: dict[traced.Value, traced.Value] = {}
        """For what stands for each name in a growing list, the tensor that it is to name."""
        self.taken: dict[traced.Value, traced.Value] = {}
        """The name of each tensor that has been taken out of such a list."""
        self.has_gaps = False
        """Whether a tensor decides which entries some container has."""
        self.irreversible = 0
        """Counts the steps that a checkpoint cannot undo, such as writing a CPU tensor."""
        self.stands_for: dict[int, list[Any]] = {}
        """Each merged object, and then the ones that it may be."""
        self.maybe_copies: list[tuple[traced.Value, traced.Value, Line]] = []
        """Pairs of which the device's path decides whether one is a view of the other."""
        self.finalizers: list[tuple[Callable[[], Any], Line]] = []
        """What finds each new object that has one, and where that was made."""
        self.bars: set[int] = set()
        """The ids of the progress bars from before the call that messages move."""
        self.messages: list[Any] = []
        """Calls such as `print`, which are made after each launch."""
        self.stdout, self.filters, self.showing = sys.stdout, [*warnings.filters], showing()
        """Where those go, unless the function redirects them."""
        self.rewound_at: Line | None = None
        """Where a library has put back the state of the random generators."""
        self.returned_at: Line | None = None
        """The latest `return` statement."""
        self.raised: BaseException | None = None
        """What the latest `raise` statement raised."""
        self.failures: list[tuple[BaseException, Line]] = []
        self.failure = traced.Value((), (), torch.int64, is_phi=True)
        """0, or which of `failures`, counting from 1, has ended the program."""
        self.end = traced.Mark()

    @property
    def is_controlled(self) -> bool:
        """Whether a tensor decides if the code at this point runs."""
        return self.depth > 0 or any(frame.count_edges() for frame in self.frames)

    def emit(self, node: traced.Node) -> None:
        self.tracer.block.append(node)

    @contextlib.contextmanager
    def inside(self, block: traced.Block) -> Iterator[None]:
        """Sends what is traced to an arm or a body."""
        outer, self.tracer.block = self.tracer.block, block
        self.depth += 1
        self.deepest = max(self.deepest, self.depth)
        try:
            yield
        finally:
            self.tracer.block = outer
            self.depth -= 1

    @contextlib.contextmanager
    def aside(self, block: traced.Block) -> Iterator[None]:
        """Sends what is traced to another block, under no new control."""
        outer, self.tracer.block = self.tracer.block, block
        try:
            yield
        finally:
            self.tracer.block = outer

    def keep_unwritten(self, tensor: torch.Tensor, what: str) -> None:
        """Refuses the program if it writes the tensor after its latest operator."""
        self.copied.append(
            sharing.Copied(self.tracer.value_of(tensor), self.tracer.block[-1], what)
        )

    def finish(self, reads: list[traced.Value], in_any_case: list[traced.Value]) -> None:
        """Ends the program, with what the caller reads of a call that ends well, and of any."""
        sharing.check(self.program, self.copied)
        self.program[:0] = self.tracer.host.prologue + self.prologue
        self.program += [traced.Use(reads), self.end]
        if in_any_case := [self.failure] * bool(self.failures) + in_any_case:
            self.program.append(traced.Use(in_any_case))

    def roots(self, *, with_own: bool = True) -> list[Any]:
        frames = self.frames if with_own else self.frames[:-1]
        cells = [cell for frame in frames for cell in frame.cells.values()]
        return [*cells, *(held for frame in self.frames for held in frame.held)]

    def edge(self, value: Any = None, *, is_return: bool = False) -> Edge:
        """Ends a path here. What it must copy is filled in when the paths are merged."""
        move = traced.Move(here())
        self.emit(move)
        state = self.heap.save([*self.roots(with_own=not is_return), value])
        return Edge(state, value, move, self.tracer.block)

    def jump(self, target: Target, value: Any = None) -> None:
        is_return = target is self.frames[-1].targets["return"][0]
        target.edges.append(self.edge(value, is_return=is_return))
        self.emit(traced.Jump(target.mark))

    def fail(self, error: BaseException, line: Line) -> None:
        """Ends this path, so that a call which takes it raises `error`."""
        if not isinstance(error, Unforeseen | RaisedByPython):
            if any(may_catch(error) for may_catch in self.handlers):
                error = Unforeseen(f"{type(error).__name__} is raised, and the function catches it")
            elif self.cleanups or self.heap.changes():
                error = RaisedByPython(error.with_traceback(None))
        self.failures.append((error.with_traceback(None), line))
        self.emit(traced.Move(line, [(self.failure, len(self.failures))]))
        self.emit(traced.Jump(self.end))

    def fail_if(self, condition: torch.Tensor, error: BaseException) -> None:
        branch = traced.If(self.tracer.value_of(condition), here())
        self.emit(branch)
        with self.inside(branch.then):
            self.fail(error, branch.line)

    def explain(self, error: Exception) -> Exception:
        """A refusal in place of an error that only the trace has caused, or else that error."""
        line = refusal.line_of(error)
        names = [type(arg).__name__ for arg in error.args if type(arg).__name__ in WHY_UNKNOWN]
        if names and error is self.raised:
            return refusal.refusal("the function raises in every call", "Mend its input.", line)
        if not names and isinstance(error, TypeError | AttributeError | IndexError | ValueError):
            names = _SYMBOLIC.findall(" ".join(a for a in error.args if isinstance(a, str)))
        if names:
            cause, remedy = WHY_UNKNOWN[names[0]]
            return refusal.refusal(f"this {cause}", remedy, line)
        if isinstance(error, NeverReturns):
            return refusal.refusal("every path raises an exception", "Mend its input.", line)
        if isinstance(error, RecursionError) and (self.deepest > 8 or self.recursive):
            cause = (
                "loops and branches nest too deep, or a tensor decides how deep a recursion goes"
            )
            return refusal.refusal(cause, "Write the recursion as one loop.", line)
        return error

    def may_be(self, value: Any) -> list[Any]:
        """A value, and all the objects that it stands for on one path or another."""
        found, pending = {}, [value]
        while pending:
            if id(value := pending.pop()) not in found:
                found[id(value)] = value
                pending += self.stands_for.get(id(value), [None])[1:]
        return list(found.values())

    def checkpoint(self) -> Checkpoint:
        lists: list[list[Any]] = [self.tracer.block, self.heap.frozen, refusal.fatal]
        lists += [self.messages, self.failures, self.maybe_copies, self.prologue, self.recursive]
        lists += [target.edges for target in self.frames[-1].open_targets()]
        lengths = [(each, len(each)) for each in lists]
        return Checkpoint(self.heap.save(self.roots()), lengths, self.irreversible)

    def roll_back(self, checkpoint: Checkpoint) -> None:
        for each, length in checkpoint.lengths:
            del each[length:]
        self.heap.restore(checkpoint.state)


def showing() -> tuple[Any, Any]:
    """What takes a warning that passes the filters. `catch_warnings(record=True)` changes it."""
    return warnings.showwarning, vars(warnings).get("_showwarnmsg_impl")


def current() -> Trace:
    if Trace.active is None:
        raise refusal.refusal(
            "something that was made inside a gl.jit function is used after its recording",
            "Return tensors and plain values, and keep nothing else.",
        )
    return Trace.active
