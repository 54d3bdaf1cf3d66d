"""Noting in a trace what autograd would do, so that the program can be differentiated.

Operators are traced below autograd, which leaves out where it stops and which rules the user has
given it. So in a trace that *follows* autograd, a gradient flows through every operand unless that
is a `detach` view, and each `autograd.Function` brings its backward pass along.
"""

import traceback
from collections.abc import Iterable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..refusal import Line, refuse
from ..state.heap import no_torch_function
from . import traced
from .traced import Value, aten

_HOOKS = ("register_hook", "retain_grad", "register_post_accumulate_grad_hook", "grad_fn")
_IN_PLACE = {f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "pow", "mod")}
_IN_PLACE.add("__setitem__")


class MustFollow(BaseException):
    """Says whether the trace must follow autograd, or must not, and so begin again."""


class Barrier(torch.autograd.Function):
    """Stands where a backward pass inside the function would have to choose among the paths."""

    @staticmethod
    def forward(context: Any, phi: Tensor, line: Line, *sources: Tensor) -> Any:
        context.line = line
        return phi.detach()

    @staticmethod
    def backward(context: Any, *_: Any) -> Any:
        refuse(*_INSIDE, context.line)


_SHARED = (
    "an `autograd.Function` returns a view of its argument, and that view is written",
    "Return a clone.",
)
_INSIDE = (
    "a gradient is taken through a branch or loop that a tensor controls, inside the function",
    "Take it outside the decorated function.",
)


def is_differentiable(value: Any) -> bool:
    return bool(value.dtype.is_floating_point or value.dtype.is_complex)


def _base(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _is_users_own(history: Any) -> bool:
    """Whether a node of autograd's is that of a `Function`, in Python or in an extension."""
    if isinstance(history, torch.autograd.function.BackwardCFunction):
        return history._forward_cls is not Barrier
    return type(history).__name__ == "CppFunction" and "CppNode" in history.name()


def _is_checkpoints() -> bool:
    """Whether `checkpoint` itself is asking, which changes no gradient."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return next(m for m in modules if not m.startswith("graphloop.")) == "torch.utils.checkpoint"


class Autograd:
    def __init__(self, trace: Any) -> None:
        self._trace = trace
        self.is_following: bool | None = False
        """`None` asks for `MustFollow` as soon as that is needed."""
        self.may_do_without = False
        """Whether a trace that does not follow might get further than this one."""
        self._detached: set[int] = set()
        self._unrecorded: set[int] = set()
        """The tensors that `detach` has made, and the views that were taken without grad mode."""
        self._picked: set[int] = set()
        """The phis that may be a tensor from before the call which needs a gradient."""
        self._stops: dict[Value, Value] = {}
        self._born: dict[Value, int] = {}
        """How often the heap had been saved when each root was made."""
        self._hidden: set[Value] = set()
        """The roots whose writes PyTorch's own record of the trace lacks."""
        self._shares: dict[Value, Value] = {}
        self._stale: set[Value] = set()
        """The roots whose memory a function's output shares, and those that a write has missed."""
        self._data: set[Value] = set()
        """The roots that need a gradient, and that `.data` has handed out."""
        self.contexts: set[object] = set()
        """Those of the calls of an `autograd.Function` that have been traced."""
        self.functions = 0
        """How many calls of an `autograd.Function` are under way."""
        self._new: object = None
        """What the last operator has made, if that was a factory."""
        self.is_blind = False
        """Whether one of those has been read, so that tensors may need gradients unawares."""

    def meet(self, tensors: Iterable[Any]) -> None:
        """Looks at tensors that are about to be used."""
        tracer = self._trace.tracer
        if self.is_following is False or not torch.is_grad_enabled():
            return
        for tensor in tensors:
            if isinstance(tensor, Tensor) and tensor.requires_grad and self._is_old(tensor):
                if self.is_following is None:
                    raise MustFollow(True)
                if tracer.is_real(tensor) and tensor.device.type == "cpu" != tracer.device.type:
                    refuse("a CPU tensor needs a gradient", "Move it to the GPU before the call.")

    def would_lose(self, tensor: Any) -> bool:
        """Whether a tensor needs a gradient that a loop on the device would not give it."""
        self.meet([tensor])
        return bool(tensor.requires_grad) and not (self.is_following and torch.is_grad_enabled())

    def may_reach(self, tensor: Tensor) -> bool:
        """Whether a gradient may come to it."""
        return is_differentiable(tensor) and bool(tensor.requires_grad or self.is_following)

    def is_stopped(self, tensor: Tensor) -> bool:
        """Whether no gradient goes from this tensor to the memory that it is a view of."""
        if id(tensor) in self._unrecorded:
            return True
        # Autograd itself detaches what it saves, and gives the history back to it.
        return id(tensor) in self._detached and _base(tensor).is_leaf

    def value_of(self, tensor: Tensor, *, is_recorded: bool = True) -> Value:
        """As an operand. `is_recorded` says whether grad mode is on."""
        value: Value = self._trace.tracer.value_of(tensor)
        if not self.is_following or not is_differentiable(value):
            return value
        if value.root in self._stale:
            self.refuse(*_SHARED)
        with no_torch_function():
            if is_recorded and not self.functions:
                self._check_history(tensor)
            return value if is_recorded and not self.is_stopped(tensor) else self._stopped(value)

    def _check_history(self, tensor: Tensor) -> None:
        """Refuses the output of a `Function` whose call has not been seen."""
        # It may be a view, which was taken without grad mode.
        made = tensor if id(tensor) in self._unrecorded else _base(tensor)
        history = None if self._trace.tracer.is_real(made) else made.grad_fn
        if history not in self.contexts and _is_users_own(history):
            self.refuse("an `autograd.Function` is applied in C++, or by code without source")

    def source_of(self, tensor: Tensor) -> Value:
        """As a phi takes it. A result that is an old tensor differs from that tensor detached."""
        value = self.value_of(tensor)
        with no_torch_function():
            is_old = getattr(value.root.outside, "requires_grad", False) and not self.is_following
            return self._stopped(value) if is_old and not tensor.requires_grad else value

    def for_phi(self, phi: Tensor, sources: list[Tensor], line: Line) -> Tensor:
        """Gives a new phi the history that it needs."""
        self.meet(sources)
        self.note_reads(map(self._trace.tracer.value_of, sources))
        followed = [tensor for tensor in sources if tensor.requires_grad]
        if not followed:
            return phi
        if self.is_following is None and any(map(self._is_old, followed)):
            # Grad mode is off, so it needs a gradient only if it is that very tensor.
            self._picked.add(id(phi))
        elif all(t.is_leaf and not self._is_old(t) and t.grad is None for t in followed):
            pass
        else:
            with torch.enable_grad():
                return Barrier.apply(phi, line, *followed)  # type: ignore[no-any-return]
        return phi.requires_grad_()

    def _is_old(self, tensor: Tensor) -> bool:
        """Whether it is a tensor from before the call, or may be, or is a view of such a one."""
        base = _base(tensor)
        return self._trace.tracer.is_real(base) or id(base) in self._picked

    def is_own_leaf(self, tensor: Tensor) -> bool:
        """Whether the function has made it a leaf of autograd's graph."""
        return tensor.requires_grad and tensor.is_leaf and id(_base(tensor)) not in self._picked

    def _stopped(self, value: Value) -> Value:
        if value not in self._stops:
            view = traced.View(aten.detach.default, value)
            self._stops[value] = Value(value.shape, value.stride, value.dtype, view)
        return self._stops[value]

    def note_view(self, view: Tensor, source: Tensor, function: Any) -> None:
        if function is aten.detach.default and self._trace.tracer.value_of(source) is self._new:
            # PyTorch's factories hand out a detached copy of what they make.
            return
        if id(source) in self._unrecorded and function is not aten.detach.default:
            self._unrecorded.add(id(view))
        elif function is aten.detach.default or id(source) in self._detached:
            self._detached.add(id(view))
        elif not torch.is_grad_enabled():
            self._unrecorded.add(id(view))

    def note_op(self, op: traced.Op, given: list[Tensor], written: list[Tensor]) -> None:
        """Comes before autograd gives the written tensors a new history."""
        if self.is_following and (op.makes or op.writes):
            is_factory = not op.reads or op.function.overloadpacket.__name__.endswith("_like")
            self._new = op.results if is_factory else None
            self._born |= dict.fromkeys(op.makes, self._trace.heap.saves)
            self.note_reads(each for each in op.reads if each not in op.writes)
        for value in op.writes if self.is_following else ():
            self._note_write(value)
        if written and torch.is_grad_enabled() and any(tensor.requires_grad for tensor in given):
            is_real = (self._trace.tracer.is_real(_base(each)) for each in written)
            if any(is_real) and "batch_norm" not in op.function.overloadpacket.__name__:
                self.refuse("a tensor from before the call gets a gradient's path in place")

    def _note_write(self, value: Value) -> None:
        is_stopped = value.view and value.view.function is aten.detach.default
        if is_stopped and value.root in self._data and not self.functions:
            # Autograd would not notice, and would compute with what is there later.
            self.refuse("a tensor that needs a gradient is written through `.data`")
        root: Value | None = value.root
        while root := self._shares.get(root):  # type: ignore[arg-type]
            if root.outside is not None or root.is_phi:
                self.refuse(*_SHARED)
            self._stale.add(root)

    def note_reads(self, values: Iterable[Any]) -> None:
        self.is_blind |= any(isinstance(v, Value) and v.owner in self._hidden for v in values)

    def refuse(self, cause: str, remedy: str = "Do that outside the function.") -> NoReturn:
        self.may_do_without = True
        refuse(cause, remedy)

    def call(self, function: Any, args: Any, kwargs: dict[str, Any], proceed: Any) -> Any:
        """A call of one of PyTorch's functions, which `proceed` makes."""
        name = getattr(function, "__name__", "")
        if name in ("__get__", "__set__"):
            name = getattr(function.__self__, "__name__", "") + "_" * (name == "__set__")
        self._new = None
        if name in _HOOKS and not self._trace.tracer.is_real(args[0]) and not _is_checkpoints():
            self.refuse(f"`{name}` reaches into autograd's graph, which a recording does not make")
        if name == "data" and args[0].requires_grad:
            self._data.add(self._trace.tracer.value_of(args[0]).root)
        if name == "backward":
            # It is a step of training, which keeps its gradients to itself.
            raise MustFollow(False)
        if name == "grad" and function is torch.autograd.grad:
            self.may_do_without = True
            if self.is_blind:
                refuse(*_INSIDE)
            return proceed(function, args, kwargs)
        if name == "requires_grad_":
            wanted = (*args, *kwargs.values(), True)[1]
            if self._trace.tracer.is_real(args[0]) and args[0].requires_grad != wanted:
                self.refuse("`requires_grad` is changed on a tensor from before the call")
            return proceed(function, args, kwargs)
        is_in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        with no_torch_function():
            stand_in = self._for_write(*args[:1]) if is_in_place or kwargs.get("inplace") else None
        if stand_in is not None:
            result = proceed(function, (stand_in, *args[1:]), kwargs)
            return args[0] if result is stand_in else result
        return proceed(function, args, kwargs)

    def _for_write(self, tensor: Any = None) -> Tensor | None:
        """What takes a write in the place of a tensor whose history could not be put back."""
        tracer = self._trace.tracer
        if not isinstance(tensor, Tensor) or not torch.is_grad_enabled():
            return None
        if not is_differentiable(tensor) or tracer.is_on_host(tensor):
            return None
        self.meet([tensor])
        owner, base = tracer.value_of(tensor).owner, _base(tensor)
        is_young = self._born.get(owner) == self._trace.heap.saves
        is_error = base.requires_grad and base.is_leaf
        if is_error or (is_young and not tracer.value_of(tensor).root.window):
            return None
        self._hidden.add(owner)
        return self.stand_in(tensor)

    def stand_in(self, tensor: Tensor) -> Tensor:
        """The same memory without a history."""
        tracer = self._trace.tracer
        made: Tensor = tracer.blank(tensor.shape, tensor.stride(), tensor.dtype, tensor.device)
        tracer.identify(made, made, tracer.value_of(tensor))
        if self.is_stopped(tensor):
            self._unrecorded.add(id(made))
        return made

    def give_new_root(self, output: Tensor) -> Value:
        """Gives a tensor a root of its own."""
        old = self._trace.tracer.value_of(output)
        new = Value(old.shape, old.stride, old.dtype)
        if old.view:
            self._trace.keep_unwritten(output, "a view that an `autograd.Function` has returned")
            self._shares[new] = old.root
        self._trace.tracer.identify(output, output, new)
        self._born[new] = self._trace.heap.saves
        self._detached.discard(id(output))
        self._unrecorded.discard(id(output))
        return new
