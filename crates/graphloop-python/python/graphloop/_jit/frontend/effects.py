"""Functions that reach outside the program: each is refused, put off, or asked again."""

import functools
import gc
import inspect
import logging
import pprint
import random
import sys
import types
import warnings
from typing import Any

import torch
import torch.distributed

from .. import trees
from ..refusal import here, refuse
from ..state import opaque, outside
from ..state.namespaces import OBSERVERS
from ..tracing import text
from ..tracing.trace import current
from . import reporting, substitutes

_SEEDING = ("manual_seed", "manual_seed_all", "seed", "seed_all", "set_rng_state", "set_state")
_RESIZING = ("append", "extend", "insert", "pop", "add")
_HOOKING = ("register_hook", "register_post_accumulate_grad_hook")
_SLOTS = (types.WrapperDescriptorType, types.MethodWrapperType)
_WARN = warnings.warn
_FILTERING = (warnings.filterwarnings, warnings.simplefilter)
_BY_TEXT = (eval, exec, globals)
_ASKED = {"torch", *sys.stdlib_module_names} - {"builtins"}
_COLLECTIVES = (
    *("all_reduce", "reduce", "broadcast", "gather", "scatter", "send", "recv"),
    *("all_gather", "all_gather_into_tensor", "reduce_scatter", "reduce_scatter_tensor"),
    *("all_to_all", "all_to_all_single", "all_gather_single", "reduce_scatter_single"),
)


def stand_in_for(function: Any) -> Any:
    """What stands for a function that reaches outside the program, if this is one."""
    if not inspect.isroutine(function) and function is not torch.Generator:
        return None
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    home = owner if isinstance(owner, type) else type(owner)
    home = next((base for base in home.__mro__ if name in vars(base)), home)
    module = str(getattr(function, "__module__", None) or home.__module__)
    if isinstance(owner, random.Random) or module.startswith("numpy.random"):
        refuse(*outside.DRAW)
    if name in OBSERVERS and isinstance(function, _SLOTS):
        return functools.partial(outside.use_attribute, current().heap, function)
    if name in outside.LOCKING and module == "_thread":
        return functools.partial(outside.use_lock, current().heap, function)
    if function is _WARN:
        return reporting.warn
    if function in _FILTERING:
        # The trace sets the filter for good, so a call that finds it gone must record again.
        current().heap.questions[_filters, ()] = None
    if outside.is_current(name, module) and outside.is_users_doing():
        return functools.partial(_asked_again, function)
    if function is gc.collect:
        # It would run the finalizers of other objects as a part of the trace.
        return lambda generation=2: 0
    if function in (pprint.pprint, pprint.pp, warnings.warn_explicit):
        return functools.partial(reporting.afterwards, function)
    is_torch = module.partition(".")[0] == "torch"
    if function is torch.Generator or (name in _SEEDING and is_torch):
        refuse(
            "a generator is made or seeded, which a recording cannot repeat",
            "Do that before the call.",
        )
    if (
        is_torch
        and name in _COLLECTIVES
        and module.startswith("torch.distributed.distributed_c10d")
    ):
        return functools.partial(_collective, function)
    if is_torch and name in ("synchronize", "stream", "set_stream", "barrier"):
        refuse(f"`{name}` is the host's business, and cannot be recorded", "Move it outside.")
    if name in _HOOKING or (name in _RESIZING and isinstance(owner, list | dict | set)):
        current().heap.changed_at[id(owner)] = here()
    if stand_in := _for_outside(function, name, module):
        return stand_in
    if type(function) is types.BuiltinFunctionType and not is_torch:
        if module == "math":
            return functools.partial(substitutes.of_math, function)
        if module.lstrip("_").partition(".")[0] not in sys.stdlib_module_names:
            return functools.partial(_extension, function)
    return None


def _for_outside(function: Any, name: str, module: str) -> Any:
    """What stands for a function that deals with what no walk finds, if this is one."""
    heap, owner = current().heap, getattr(function, "__self__", None)
    package = module.partition(".")[0]
    is_logger = isinstance(owner, logging.Logger | logging.LoggerAdapter) or module == "logging"
    is_log = is_logger and (name in reporting.LEVELS or name == "exception")
    is_changing, is_by_text = outside.is_changing(function, name, module), function in _BY_TEXT
    is_question = package in _ASKED and outside.is_question(heap, function, name)
    # What libraries log, time and ask is about themselves, and they cope without it.
    if not (is_log or is_changing or is_by_text or is_question) or not outside.is_users_doing():
        return None
    if is_changing or (is_log and name == "exception"):
        refuse(f"`{name}` would run only while recording", "Move it outside the function.")
    if is_by_text:
        refuse(
            f"`{name}` reaches variables that gl.jit cannot watch",
            "Name them in the code, or keep them in a dict of your own.",
        )
    if is_log:
        return functools.partial(reporting.log, function)
    return functools.partial(outside.ask, heap, function)


def _filters() -> tuple[Any, ...]:
    return tuple(warnings.filters)


def _asked_again(function: Any, *args: Any) -> Any:
    return current().heap.add_answer(lambda given: function(*given), [*args])


def _extension(function: Any, *args: Any, **kwargs: Any) -> Any:
    if any(map(text.is_unknown, trees.leaves((args, kwargs)))):
        refuse(
            f"`{function.__name__}` is compiled code, whose work gl.jit cannot see",
            "Wrap it with `torch.library.custom_op`.",
        )
    opaque.check_use(current().heap, (*args, *kwargs.values()))
    return function(*args, **kwargs)


class _Done:
    """The handle of an asynchronous collective, which is recorded as an ordinary one."""

    def wait(self, timeout: Any = None) -> bool:
        return True


def _collective(function: Any, *args: Any, **kwargs: Any) -> _Done | None:
    named = inspect.signature(function).bind(*args, **kwargs).arguments
    is_async = named.pop("async_op", False)
    current().tracer.opaque(function, (), dict(named))
    return _Done() if is_async else None
