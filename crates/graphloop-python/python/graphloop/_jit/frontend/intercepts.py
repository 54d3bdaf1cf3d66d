"""What a call in rewritten code really calls."""

import collections
import dataclasses
import functools
import inspect
import sys
import types
import weakref
from typing import Any

import torch
import torch.distributed

from .. import trees
from ..refusal import here, refuse
from ..state import batches, caches, classes, opaque, outside
from ..tracing import branches, functions, lanes, lists, padded_rows, text, traced
from ..tracing.choice import DeviceChoice
from ..tracing.symbolic import Symbolic
from ..tracing.tails import tail_of
from ..tracing.trace import Trace, current
from . import (
    access,
    convert,
    effects,
    finalizers,
    progress,
    reporting,
    source,
    standins,
    substitutes,
    unaware,
)

_WRITTEN_IN_PYTHON = (types.FunctionType, functools.partialmethod)
_CACHED = type(functools.cache(len))
_BY_FRAME = {*map(id, (locals, vars, dir, super, sys._getframe, inspect.currentframe))}
_BY_IDENTITY = {id(id), id(callable)}
_CALLING = {*map(id, (map, filter, functools.reduce))}
"""Their first argument is a function that they call."""
FOR_DYNAMO = ("torch._compile", "torch._dynamo.eval_frame")
"""Their wrappers only say whether `torch.compile` may have a function."""
_CONTAINERS = (list, tuple, dict, collections.deque, types.SimpleNamespace)
_HOLDERS = (*_CONTAINERS, BaseException, slice, functools.partial)
_CONVERSIONS = {"float": float, "int": int, "bool": bool}
_SUMMARIES = ("mean", "sum", "min", "max", "std")
_PASSING_ON = ("torch", "graphloop", "copy", "functools", "contextlib", "collections", "typing")
"""Packages whose Python functions hand a symbolic value on as it is."""
_HOLDING = {*map(id, (object.__setattr__, dataclasses.replace))}


def callee(function: Any) -> Any:
    kind = type(function)
    if Trace.active is None or id(function) in _BY_FRAME:
        return function
    if kind is types.FunctionType and (real := vars(function).get(classes.STANDS_FOR)):
        return callee(real)
    if id(function) in substitutes.BY_ID:
        return substitutes.BY_ID[id(function)]
    if kind is types.MethodType and isinstance(function.__self__, substitutes.DeviceEvent):
        return function
    if of_a_bar := progress.stand_in_for(function):
        return of_a_bar
    if kind is DeviceChoice:
        return lambda *a, **k: branches.for_each_option(function, lambda f: callee(f)(*a, **k))
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if kind is _CACHED and outside.is_users_doing():
        # One that logs or warns "once" must do so only if the device gets here.
        wrapped = function.__wrapped__
        is_plain = isinstance(wrapped, types.FunctionType) and current().is_controlled
        if is_plain and source.returns_nothing(wrapped):
            return functools.partial(reporting.afterwards, function)
        trace = current()
        may_fill = not (trace.is_controlled or traced.has_effects(trace.program))
        return functools.partial(caches.ask, trace.heap, may_fill, function)
    if _is_apply(function):
        return functools.partial(_opaque, _with_rewritten_steps(function.__self__).apply)
    if special := effects.stand_in_for(function):
        return special
    opaque.check_call(current().heap, function)
    if kind.__name__ == "ScriptFunction" and (plain := _unscripted(function)):
        return plain
    if kind is types.FunctionType and function.__code__ is batches.MAPPED:
        return functools.partial(_map, function)
    if kind is types.FunctionType and function.__globals__.get("__name__") in FOR_DYNAMO:
        function = getattr(function, "__wrapped__", function)
        kind = type(function)
    if kind is types.FunctionType and convert.is_rewritten(twin := convert.traceable(function)):
        return finalizers.adopting(twin) if inspect.isgeneratorfunction(twin) else twin
    if kind is types.MethodType:
        if isinstance(function.__self__, torch.Tensor) and function.__name__ == "tolist":
            # A tensor without data has one of its own.
            return functools.partial(torch.Tensor.tolist, function.__self__)
        return types.MethodType(callee(function.__func__), function.__self__)
    if function is weakref.finalize or function is weakref.ref:
        return functools.partial(_refer_weakly, function)
    if function is object.__new__:
        return finalizers.adopting(function)
    if isinstance(function, type):
        has_finalizer = classes.has_finalizer(function)
        is_in_python = isinstance(inspect.getattr_static(function, "__init__"), _WRITTEN_IN_PYTHON)
        if kind.__call__ is type.__call__ and (is_in_python or has_finalizer):
            return functools.partial(_construct, function)
        if has_finalizer:
            refuse(finalizers.CAUSE, finalizers.REMEDY)
        if call := access.method(function, "__call__"):
            return call
    elif call := access.method(function, "__call__"):
        return call
    return functools.partial(_opaque, function)


def _map(mapped: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls what `torch.vmap` has returned. PyTorch's own batching is tried first."""
    trace, line = current(), here()
    if trace.is_lane or batches.transforms():
        return _opaque(mapped, *args, **kwargs)
    if line in trace.by_lanes:
        mapped = batches.remapped(
            mapped, lambda f: functools.partial(lanes.call, trace, f, callee(f))
        )
    wrappers = trace.tracer.wrappers
    try:
        result = _opaque(mapped, *args, **kwargs)
    except Exception:
        trace.failed_maps.add(line)
        raise
    if trace.tracer.wrappers > wrappers:
        trace.failed_maps.add(line)
    return result


def _unscripted(function: Any) -> Any:
    """What stands for a function of TorchScript's that has its source, and changes no list."""
    plain = getattr(function, "_torchdynamo_inline", None)
    kinds = {each.name: str(each.type) for each in function.schema.arguments}
    if not inspect.isfunction(plain) or not convert.converted(plain):
        return None
    if any(kind.startswith(("List", "Dict", "Optional[float")) for kind in kinds.values()):
        return None
    conversions = {name: _CONVERSIONS.get(kind) for name, kind in kinds.items()}
    return lambda *args, **kwargs: callee(standins.scripted)(plain, conversions, args, kwargs)


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    made = finalizers.adopt(kind.__new__(kind, *args, **kwargs))
    if isinstance(made, kind):
        start = access.method(made, "__init__") or made.__init__
        (callee(start) if isinstance(start, functools.partial) else start)(*args, **kwargs)
    return made


def _refer_weakly(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if any(each is not None for each in args[1:]) and outside.is_users_doing():
        refuse(finalizers.CAUSE, finalizers.REMEDY)
    return kind(*args, **kwargs)


def _is_apply(function: Any) -> bool:
    """Whether it is the `apply` that an `autograd.Function` has from PyTorch."""
    if not inspect.isroutine(function) or getattr(function, "__name__", "") != "apply":
        return False
    owner = getattr(function, "__self__", None)
    if not isinstance(owner, type) or not issubclass(owner, torch.autograd.Function):
        return False
    own = owner.__mro__[: owner.__mro__.index(torch.autograd.Function)]
    return all("apply" not in vars(base) for base in own)


def _with_rewritten_steps(kind: Any) -> Any:
    """A subclass of an `autograd.Function`, whose steps C code calls."""
    names = [name for name in ("forward", "backward", "setup_context") if _defines(kind, name)]
    for name in names:
        current().heap.read(kind, name)
    steps = {name: staticmethod(callee(getattr(kind, name))) for name in names}
    return type(kind)(kind.__name__, (kind,), {**steps, "__module__": __name__})


def _defines(kind: Any, name: str) -> bool:
    step = getattr(kind, name)
    return step is not getattr(torch.autograd.Function, name) and inspect.isfunction(
        getattr(step, "__func__", step)
    )


def _opaque(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls code that is not rewritten, and so knows nothing of symbolic values."""
    owner: Any = function.__self__ if type(function) is types.BuiltinMethodType else None
    name, given = getattr(function, "__name__", ""), (*args, *kwargs.values())
    if id(function) in _CALLING and args and args[0] is not None:
        args = callee(args[0]), *args[1:]
    if isinstance(owner, str) and name in ("format", "join"):
        args = tuple(map(list, args)) if name == "join" else args
        return text.made(getattr(str, name), owner, *args, **kwargs)
    if isinstance(owner, dict) and name == "get":
        return access.present(function(*args), lambda: function(*args))
    if tail_of(owner):
        return lists.call_method(
            owner, name, *(map(access.whole, args) if name == "extend" else args)
        )
    only_holds = _only_holds(function, owner)
    if not only_holds and id(function) not in _BY_IDENTITY:
        opaque.check_use(current().heap, given)
    is_torch = inspect.isbuiltin(function) and getattr(torch, name, None) is function
    if is_torch and args and tail_of(args[0]):
        return current().apply(function, args, kwargs)
    module = str(getattr(function, "__module__", None) or type(function).__module__)
    if module.startswith("numpy") and len(given) == 1 and type(given[0]) is collections.deque:
        given = ([*given[0]],)
    if module.startswith("numpy") and any(isinstance(v, Symbolic) for v in trees.leaves(given)):
        if name in _SUMMARIES and len(given) == 1 and isinstance(given[0], list | tuple):
            return lists.summary(name, *given)
        return branches.split_call(functools.partial(functions.of_numpy, function), args, kwargs)
    if name != "append" and id(function) not in _HOLDING:
        # What only stores its keyword arguments does not count or copy them.
        for each in (owner, *(args if only_holds else given)):
            (access.whole if only_holds else unaware.handed)(each)
    if (is_torch or isinstance(owner, torch.Tensor)) and name in padded_rows.MAKERS:
        given = (*trees.leaves(given),)
    if only_holds or not any(isinstance(each, Symbolic) for each in given):
        return function(*args, **kwargs)
    if isinstance(owner, torch.Tensor):
        return current().apply(getattr(torch.Tensor, name), (owner, *args), kwargs)
    if is_torch:
        return current().apply(function, args, kwargs)
    if any(isinstance(each, DeviceChoice) for each in given):
        return branches.split_call(functools.partial(_opaque, function), args, kwargs)
    if inspect.isfunction(function) and module.partition(".")[0] not in _PASSING_ON:
        # It may ask for the value's type, and go another way without a word.
        next(each for each in given if isinstance(each, Symbolic)).refuse(what=f"`{name}`")
    return function(*args, **kwargs)


def _only_holds(function: Any, owner: Any) -> bool:
    """Whether it stores its arguments, and does not look at them."""
    if isinstance(function, type):
        return issubclass(function, _HOLDERS)
    return isinstance(owner, _CONTAINERS) or id(function) in _HOLDING
