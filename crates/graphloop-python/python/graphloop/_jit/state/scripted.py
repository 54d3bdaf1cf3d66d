"""The attributes of a TorchScript module and of those inside it, which C++ keeps."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch

from ... import _patches
from ..._frameworks.private import Private
from .. import trees
from . import atoms
from .atoms import Contents, Skeleton

_iterators = Private("torch._C:_jit_debug_module_iterators")
_CALLABLES = Private("torch._C:ScriptMethod"), Private("torch._C:ScriptFunction")
_TYPES = {("torch", "ScriptModule"), ("torch", "ScriptMethod")}
WITH_OBJECT = (
    "a TorchScript module holds an object whose state gl.jit cannot watch",
    "Call the module as it was before it was scripted.",
)


def is_scripted(kind: type) -> bool:
    """Whether it is that of such a module, or of one of its methods."""
    return (kind.__module__, kind.__name__) in _TYPES


def keep_unfused(is_tracing: Callable[[], bool], until: ExitStack) -> None:
    """TorchScript fuses code that has run a few times. A trace cannot see such a kernel, which
    would be launched on tensors that have no memory. So what it has learnt is dropped."""

    def afresh(run: Callable[..., Any]) -> Callable[..., Any]:
        def call(code: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not is_tracing():
                return run(code, *args, **kwargs)
            code._debug_flush_compilation_cache()
            try:
                return run(code, *args, **kwargs)
            finally:
                code._debug_flush_compilation_cache()

        return call

    until.enter_context(torch.jit.optimized_execution(False))
    for kind in (each.get() for each in _CALLABLES):
        _patches.replace(kind, "__call__", afresh(kind.__call__), until)


def _module(owner: Any) -> Any:
    return owner.owner if type(owner).__name__ == "ScriptMethod" else owner


def _attributes(owner: Any) -> Iterator[tuple[str, Any]]:
    found = _iterators(_module(owner))["named_attributes_r"]
    return ((path, value) for path, value in found if not is_scripted(type(value)))


def holds_an_object(owner: Any) -> bool:
    leaves = trees.leaves([value for _, value in _attributes(owner)])
    return any(not isinstance(leaf, torch.Tensor) and atoms.atom(leaf) is None for leaf in leaves)


def read(owner: Any) -> Contents:
    """A container is a new copy each time, so its tensors get entries of their own."""
    contents: Contents = {}
    for path, value in _attributes(owner):
        if isinstance(value, list | tuple | dict):
            tensors = (leaf for leaf in trees.leaves(value) if isinstance(leaf, torch.Tensor))
            contents |= {f"{path} {at}": tensor for at, tensor in enumerate(tensors)}
            value = Skeleton(trees.mapped(value, torch.Tensor, lambda _: ...))
        contents[path] = value
    return contents


def write(owner: Any, contents: Contents) -> None:
    for path, _ in [*_attributes(owner)]:
        module, (*parents, name) = _module(owner), path.split(".")
        for parent in parents:
            module = module.getattr(parent)
        module.setattr(name, _rebuilt(contents, path))


def _rebuilt(contents: Contents, path: str) -> Any:
    if type(value := contents[path]) is not Skeleton:
        return value
    tensors = (contents[f"{path} {at}"] for at in range(len(contents)))
    return trees.mapped(value.container, type(...), lambda _: next(tensors))
