"""The ways by which a call that runs as Python reaches more code, each of which may take a twin."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch

from .. import trees
from ..frontend.intercepts import FOR_DYNAMO
from ..state import classes

Twinning = Callable[[Any], Any]
"""Gives a function's twin, or the function itself."""

_Autograd = type(torch.autograd.Function)
_BOUND = (types.MethodType, types.BuiltinMethodType)


def special(kind: type, name: str) -> types.FunctionType | None:
    """A special method of this type's objects, if it is written in Python."""
    for base in kind.__mro__:
        if method := vars(base).get(name):
            return method if type(method) is types.FunctionType else None
    return None


def constructor(kind: Any) -> types.FunctionType | None:
    """The `__init__` of a class, if that is all which a call of the class runs."""
    start = special(kind, "__init__")
    is_plain = type(kind).__call__ is type.__call__ and kind.__new__ is object.__new__
    if not start or not is_plain or start.__code__.co_name != "__init__":
        return None
    return None if inspect.isabstract(kind) or classes.has_finalizer(kind) else start


def under_disable(function: types.FunctionType) -> Any:
    """What `torch.compiler.disable` has wrapped. A decorated function is not compiled anyway."""
    return function.__globals__.get("__name__") in FOR_DYNAMO and vars(function).get("__wrapped__")


def is_apply(function: Any) -> bool:
    is_method = type(function) in _BOUND and type(function.__self__) is _Autograd
    return is_method and function.__name__ == "apply"


def applying(apply: Any, twin_of: Twinning, later: Twinning) -> Any:
    """Autograd looks up `forward` on the class, where a twin takes its place for one call."""
    kind: Any = apply.__self__
    forward = vars(kind).get("forward")
    if not isinstance(forward, staticmethod | classmethod):
        return apply
    twin = twin_of(forward.__func__)

    @functools.wraps(forward.__func__)
    def once(*args: Any, **kwargs: Any) -> Any:
        kind.forward = forward
        return twin(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        kind.forward = forward if twin is forward.__func__ else type(forward)(once)
        try:
            results = apply(*args, **kwargs)
        finally:
            kind.forward = forward
        for result in trees.leaves(results):
            context: Any = result.grad_fn if isinstance(result, torch.Tensor) else None
            if isinstance(context, kind._backward_cls) and _has_backward(kind):
                context._forward_cls = _WithBackward(kind, later(kind.backward))
        return results

    return call


def _has_backward(kind: Any) -> bool:
    return kind.backward is not torch.autograd.Function.backward


class _WithBackward:
    """An `autograd.Function`, as one node of autograd's graph sees it."""

    def __init__(self, kind: type, backward: Any) -> None:
        self._kind, self.backward = kind, backward

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kind, name)


class Factor:
    """The left side of `@`, with a twin for its method."""

    def __init__(self, value: Any, twin: Any) -> None:
        self._value, self._twin = value, twin

    def __matmul__(self, other: Any) -> Any:
        value = self._value
        if type(other) is not type(value) and isinstance(other, type(value)):
            return value @ other
        result = self._twin(value, other)
        if result is NotImplemented and type(other) is not type(value):
            reflected = getattr(type(other), "__rmatmul__", None)
            result = reflected(other, value) if reflected else result
        if result is NotImplemented:
            names = f"'{type(value).__name__}' and '{type(other).__name__}'"
            raise TypeError(f"unsupported operand type(s) for @: {names}")
        return result
