"""Seeing what a trace reads, in code that is rewritten and in code that is not."""

import functools
import importlib
import os
import pickle
import sys
import types
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from ... import _patches
from ..._user_code import is_library_frame
from .. import refusal
from . import opaque, outside, places
from .heap import Heap, Restart, no_dispatch_modes
from .namespaces import OBSERVERS
from .places import Place

_WHOLE = {"__dict__", "__reduce__", "__reduce_ex__", "__getstate__"}
"""Attributes through which all the others can be read."""
_IN_A_MODULE = ("_parameters", "_buffers", "_modules")
_GENERATORS = (("random", "getstate", "setstate"), ("numpy.random", "get_state", "set_state"))
TOOL = 4
"""The number under which `sys.monitoring` knows us. Python gives it no meaning."""

IsTracing = Callable[[], bool]
Check = Callable[[types.FrameType], bool]


def observe(heap: Heap, is_tracing: IsTracing, check: Check, until: ExitStack) -> None:
    """Adds to the heap what the threads of a trace come to, until the stack is closed.

    `check` is shown each piece of the user's code that begins to run, until it returns `True`.
    """
    _environment(heap, is_tracing, until)
    _imports(heap, is_tracing, until)
    _draws(heap, until)
    _code(heap, is_tracing, check, until)
    until.callback(heap.for_each_class, None)
    heap.for_each_class(lambda kind: _attributes(kind, heap, is_tracing, until))


def _attributes(kind: Any, heap: Heap, is_tracing: IsTracing, until: ExitStack) -> None:
    def observing(method: str, note: Callable[[Any, str], None]) -> Callable[..., Any]:
        own = vars(kind).get(method)

        def observer(self: Any, name: str, *value: Any) -> Any:
            if is_seen := type(self) is kind and name != "__class__" and is_tracing():
                note(self, name)
            call = own.__get__(self) if own else getattr(super(kind, self), method)
            found = call(name, *value)
            if is_seen:
                opaque.check_reader(heap, found, sys._getframe(1))
            # To another thread, a number that varies is still a number.
            is_others = id(found) in heap.numbers.symbols and heap.is_elsewhere and not is_tracing()
            return heap.numbers.real(found) if is_others else found

        return observer

    def read(owner: Any, name: str) -> None:
        if name not in _WHOLE:
            heap.read(owner, name)
            return
        frame = sys._getframe(2)
        if frame.f_globals is vars(functools):
            # A cached property, whose own name has just been asked for.
            return
        is_module = frame.f_globals is vars(torch.nn.modules.module)
        if is_module and frame.f_code.co_name in ("__getattr__", "__setattr__"):
            for each in _IN_A_MODULE:
                heap.read(owner, each)
        else:
            heap.read_whole(owner)

    for method, note in zip(OBSERVERS, (read, heap.write, heap.read), strict=True):
        _patches.replace(kind, method, observing(method, note), until)


def _code(heap: Heap, is_tracing: IsTracing, check: Check, until: ExitStack) -> None:
    def start(frame: types.FrameType) -> bool:
        """Says whether this code is now dealt with."""
        is_library = is_library_frame(frame)
        if is_library and not is_public(frame.f_globals.get("__name__")):
            return True
        has_run = is_tracing() and heap.run(frame.f_code, frame.f_globals, is_library=is_library)
        return has_run and (is_library or check(frame))

    if sys.version_info < (3, 12):
        earlier = sys.gettrace()

        def on_call(frame: types.FrameType, event: Any, argument: Any) -> Any:
            start(frame)
            return earlier and earlier(frame, event, argument)

        until.callback(sys.settrace, earlier)
        sys.settrace(on_call)
    else:

        def on_start(*_: Any) -> Any:
            return sys.monitoring.DISABLE if start(sys._getframe(1)) else None

        monitor(TOOL, [sys.monitoring.events.PY_START], on_start, until)


def monitor(tool: int, events: list[int], callback: Any, until: ExitStack) -> None:
    """Has Python 3.12 or later report these events of all code, until the stack is closed."""
    monitoring = vars(sys)["monitoring"]
    monitoring.use_tool_id(tool, "graphloop")
    until.callback(monitoring.free_tool_id, tool)
    for event in events:
        until.callback(monitoring.register_callback, tool, event, None)
        monitoring.register_callback(tool, event, callback)
    until.callback(monitoring.set_events, tool, 0)
    monitoring.restart_events()
    monitoring.set_events(tool, sum(events))


@functools.cache
def is_public(module: object) -> bool:
    """Whether it is a part of PyTorch that programs call, and may therefore patch."""
    homes = ("torch.nn.", "torch.optim.", "torch.distributions.", "torch.functional")
    return isinstance(module, str) and module.startswith(homes)


def _imports(heap: Heap, is_tracing: IsTracing, until: ExitStack) -> None:
    """A module is loaded once, so that is done for real, and the trace begins again."""
    bootstrap: Any = importlib.import_module("importlib._bootstrap")
    load = bootstrap._find_and_load
    with no_dispatch_modes():
        # Its first use imports modules itself.
        pass

    def find_and_load(name: str, *args: Any) -> Any:
        if name in sys.modules or not is_tracing():
            return load(name, *args)
        heap.for_real(lambda: load(name, *args))
        raise Restart

    _patches.replace(bootstrap, "_find_and_load", find_and_load, until)


def _draws(heap: Heap, until: ExitStack) -> None:
    """A draw is refused where it can be seen. Any other is taken back, and then refused."""

    def check(module: Any, getter: str, setter: str, before: Any) -> None:
        if heap.is_old(module) and pickle.dumps(getattr(module, getter)()) != pickle.dumps(before):
            getattr(module, setter)(before)
            refusal.fatal.append(refusal.refusal(*outside.DRAW))

    for name, getter, setter in _GENERATORS:
        if module := sys.modules.get(name):
            until.callback(check, module, getter, setter, getattr(module, getter)())


def _environment(heap: Heap, is_tracing: IsTracing, until: ExitStack) -> None:
    """Adds each variable of the environment that the user's code reads or sets."""
    kind = type(os.environ)

    def observing(method: Callable[..., Any]) -> Callable[..., Any]:
        def observer(environment: Any, name: Any, *value: Any) -> Any:
            if environment is os.environ and is_tracing() and outside.is_users_doing():
                heap.add(Place(places.Setting(name), environment))
            return method(environment, name, *value)

        return observer

    for name in ("__getitem__", "__setitem__", "__delitem__"):
        _patches.replace(kind, name, observing(getattr(kind, name)), until)
