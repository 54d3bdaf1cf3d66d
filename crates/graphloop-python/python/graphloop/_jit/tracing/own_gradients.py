"""The user's `autograd.Function`s, whose backward passes are traced after their forward ones."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import _patches
from ..refusal import here, refuse
from ..state import atoms
from ..state.heap import no_torch_function
from . import traced
from .autograd import Barrier, is_differentiable
from .marks import attach, in_backward, incoming
from .trace import Checkpoint, Trace
from .traced import Value

_UNAWARES = "its argument has come to need a gradient by a write in place"


class OwnGradients:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._autograd = trace, trace.autograd
        self._is_in_backward = False

    def watch(self, is_tracing: Callable[[], bool], until: contextlib.ExitStack) -> None:
        """Has the calls come here. One that passes by is refused where its output is used."""
        original = vars(torch.autograd.Function)["apply"]

        def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
            real = original.__get__(None, kind)
            if kind is Barrier or not is_tracing() or not torch.is_grad_enabled():
                return real(*args, **kwargs)
            with no_torch_function():
                given = (*args, *kwargs.values())
                self._autograd.meet(each for each in given if not self._is_token(each))
            if any(isinstance(each, Tensor) for each in kwargs.values()):
                return real(*args, **kwargs)
            return (
                self._apply(real, args, kwargs)
                if self._autograd.is_following
                else real(*args, **kwargs)
            )

        if self._autograd.is_following is not False:
            _patches.replace(torch.autograd.Function, "apply", classmethod(apply), until)

    def _is_token(self, value: object) -> bool:
        """`checkpoint` passes an empty CPU tensor through a function, to have a graph made."""
        tracer = self._trace.tracer
        return isinstance(value, Tensor) and not value.numel() and tracer.is_on_host(value)

    def _apply(self, real: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._autograd.may_do_without, tracer = True, self._trace.tracer
        with no_torch_function():
            places = [
                at
                for at, arg in enumerate(args)
                if isinstance(arg, Tensor) and is_differentiable(arg) and not tracer.is_on_host(arg)
            ]
            inputs, given = [self._autograd.value_of(args[at]) for at in places], [*args]
            self._autograd.note_reads(inputs)
            for at in places if self._autograd.is_blind else ():
                if not args[at].requires_grad and not self._autograd.is_stopped(args[at]):
                    given[at] = self._autograd.stand_in(args[at]).requires_grad_()
        self._autograd.functions += 1
        try:
            returned = real(*given, **kwargs)
        finally:
            self._autograd.functions -= 1
        outputs = returned if isinstance(returned, tuple) else (returned,)
        with no_torch_function():
            tensors = [t for t in outputs if isinstance(t, Tensor) and not self._is_token(t)]
            followed = [each for each in tensors if each.grad_fn]
            context = followed[0].grad_fn if followed else None
            self._autograd.contexts.add(context)
            followed = followed or [each for each in tensors if is_differentiable(each)]
            if any(tracer.is_real(each) or any(each is arg for arg in given) for each in followed):
                if context:
                    self._autograd.refuse("an `autograd.Function` changes its argument in place")
                followed = []
            is_traced = [getattr(given[at], "requires_grad", False) for at in places]
        if not followed:
            return returned
        line, marker = here(), Value((), (), torch.bool)
        self._trace.emit(traced.Op(in_backward, (), line, results=marker))
        found: dict[int, Value] = {}
        is_once, why = False, _UNAWARES
        if context and not self._is_in_backward:
            before = self._trace.checkpoint()
            try:
                found, is_once = self._backward(context, marker, outputs, followed, before)
            except Exception as error:
                if before.irreversible != self._trace.irreversible:
                    raise
                # That matters only if a gradient comes this way.
                self._trace.roll_back(before)
                is_traced, why = [False] * len(places), vars(error).get("cause", repr(error))
        else:
            is_traced = [False] * len(places)
        gradients = [
            found.get(at, False) if is_so else why
            for at, is_so in zip(places, is_traced, strict=True)
        ]
        olds = [tracer.value_of(each) for each in followed]
        news = [self._autograd.give_new_root(each) for each in followed]
        args = marker, olds, inputs, gradients, is_once
        self._trace.emit(traced.Op(attach, args, line, results=news))
        return returned

    def _backward(
        self, context: Any, marker: Value, outputs: Any, followed: list[Tensor], before: Checkpoint
    ) -> tuple[dict[int, Value], bool]:
        """Traces a backward pass as a branch. Gives its results, and whether they end there."""
        trace, tracer, line = self._trace, self._trace.tracer, here()
        trace.emit(branch := traced.If(marker, line))
        made_before = len(trace.failures), len(trace.messages)

        def gradient_of(output: Any) -> Tensor | None:
            if not isinstance(output, Tensor):
                return None
            made = tracer.blank(*_dense(output), output.dtype, output.device)
            (value := tracer.value_of(made)).is_phi = False
            at = next((at for at, each in enumerate(followed) if each is output), -1)
            trace.emit(traced.Op(incoming, (marker, at), line, results=value))
            return made.requires_grad_(at >= 0)  # type: ignore[no-any-return]

        self._is_in_backward = True
        try:
            with trace.inside(branch.then), torch.autocast(tracer.device.type, enabled=False):
                with no_torch_function(), tracer.no_dispatch_modes():
                    slopes = [*map(gradient_of, outputs)]
                # Autograd gives no leaves, and the pass may write to them.
                returned = context.apply(*(s if s is None else s.clone() for s in slopes))
        finally:
            self._is_in_backward = False
        made = {value for op in traced.nodes_of(branch.then) for value in getattr(op, "makes", ())}
        writes = any(
            root not in made and not root.is_phi for root in traced.written_in(branch.then)
        )
        with no_torch_function():
            held = before.state.values()
            writes |= not all(atoms.same_contents(place.read(), was) for place, was in held)
        writes |= not trace.heap.changes().keys() <= before.state.keys()
        if writes or made_before != (len(trace.failures), len(trace.messages)):
            refuse("it has effects, or may raise", "")
        results = dict(enumerate(returned if isinstance(returned, tuple) else (returned,)))
        results = {at: each for at, each in results.items() if each is not None}
        with no_torch_function():
            phis = {at: Value(*_dense(t), t.dtype, is_phi=True) for at, t in results.items()}
            is_once = any(type(each.grad_fn).__name__ == "Error" for each in results.values())
        branch.then.append(
            traced.Move(line, [(phis[at], self._autograd.value_of(results[at])) for at in phis])
        )
        branch.otherwise.append(traced.Move(line, [(phi, 0) for phi in phis.values()]))
        return phis, is_once


def _dense(tensor: Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Its shape, and the strides of a contiguous tensor of that shape."""
    strides = [1]
    for size in reversed(tensor.shape):
        strides.insert(0, strides[0] * max(size, 1))
    return tuple(tensor.shape), tuple(strides[1:])
