"""Making the rewritten twin of a function that traced code calls."""

import weakref
from types import CellType, CodeType, FunctionType
from typing import Any

from ..._user_code import is_library
from ..tracing.trace import current
from . import source
from .rewrite import BLOCK, pushing, rewrite

RUNTIME = CellType()
"""Holds `control_flow`, which rewritten code calls, and which itself has code rewritten."""

# Library code that tests tensors, or through which a call reaches the user's code.
_REWRITTEN = (
    f"{__package__}.standins",
    "torch._functorch.functional_call",
    "torch._linalg_utils",
    "torch._lowrank",
    "torch.amp.",
    "torch.distributions.",
    "torch.nn.modules.",
    "torch.nn.utils.",
    "torch.optim.",
    "torch.utils._contextlib",
    "torch.utils.checkpoint",
)
_ONCE_FOR_ALL = ("_patch_step_function",)
"""What of that sets up a class at its first use, and is best done for real."""

# By identity, since two files may hold equal code. An entry goes when its code does.
_twins: dict[int, CodeType | None] = {}
_inner: set[int] = set()


def traceable(function: Any) -> Any:
    """What the trace calls for a Python function, on whose globals it then relies."""
    if not is_library(function.__code__.co_filename):
        current().heap.watch(function)
    return converted(function) or function


def is_rewritten(function: FunctionType) -> bool:
    return source.RUNTIME in function.__code__.co_freevars


def converted(function: FunctionType) -> FunctionType | None:
    """The function with its control flow rewritten, or `None` if it has no source."""
    code = function.__code__
    is_wanted = str(function.__globals__.get("__name__")).startswith(_REWRITTEN)
    is_wanted &= code.co_name not in _ONCE_FOR_ALL
    if is_rewritten(function) or (is_library(code.co_filename) and not is_wanted):
        return function
    if id(code) not in _twins:
        _twins[id(code)] = _twin(function)
        weakref.finalize(code, _twins.pop, id(code), None)
    twin = _twins[id(code)]
    if twin is None:
        return None
    return source.function_of(twin, function, RUNTIME)


def pusher(generator: FunctionType) -> FunctionType | None:
    """A generator function as one that hands each item to a consumer, if it can be that."""
    found, code = source.find(generator), generator.__code__
    if found is None or (node := pushing(found.node)) is None:
        return None
    twin = _named(source.build(found._replace(node=node), code), code.co_name)
    return source.function_of(twin, generator, RUNTIME)


def is_block(code: CodeType) -> bool:
    """Whether this is a piece of the function that called it."""
    return id(code) in _inner


def _twin(function: FunctionType) -> CodeType | None:
    found, code = source.find(function), function.__code__
    if found is None:
        return None
    return _named(source.build(found._replace(node=rewrite(found.node)), code), code.co_name)


def _named(code: CodeType, name: str) -> CodeType:
    """Gives blocks the name of their function, which tracebacks show."""

    def renamed(inner: CodeType) -> CodeType:
        if not inner.co_name.startswith(BLOCK):
            return _named(inner, inner.co_name)
        block = _named(inner, name)
        _inner.add(id(block))
        weakref.finalize(block, _inner.discard, id(block))
        return block

    constants = tuple(renamed(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_name=name, co_consts=constants)
