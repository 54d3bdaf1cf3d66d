"""The test by which a call finds a recording: that all which the trace read is alike.

It goes by structure, so another object of the same class with the same contents passes too.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import torch

from ..._frameworks.private import Private
from ..._native import Guard
from . import atoms
from .settings import Question

_TensorGuards = Private("torch._C._dynamo.guards:TensorGuards")

Pattern: TypeAlias = tuple[str, object]
Step: TypeAlias = tuple[str, int | tuple[object], object, list[Pattern]]


class Call(NamedTuple):
    objects: list[Any]
    """The tensors, containers and other objects. A guard gives them in one order."""
    passed: int
    """How many of those, the first, are the arguments or lie in their lists, tuples and dicts."""


class Steps:
    """A guard in the making. The native module's `guard.rs` explains its steps and patterns."""

    def __init__(self, root: object) -> None:
        self.objects: list[Any] = [root]
        self.index = {id(root): 0}
        self.tensors: list[torch.Tensor] = []
        self.passed = 0
        self._steps: list[Step] = []
        self._arguments_end = 0

    def bind(self, value: Any) -> Pattern:
        if id(value) in self.index:
            return "bound", self.index[id(value)]
        self.index[id(value)] = len(self.objects)
        self.objects.append(value)
        return "new", type(value)

    def append(self, read: str, owner: Any, argument: object, patterns: list[Pattern]) -> None:
        self._steps.append((read, self.index.get(id(owner), (owner,)), argument, patterns))

    def end_arguments(self) -> None:
        self.passed, self._arguments_end = len(self.objects), len(self._steps)

    def guard(
        self,
        questions: Iterable[Question],
        names: Iterable[tuple[dict[str, Any], str]],
        *,
        is_loose: bool,
    ) -> Guard:
        """With these too, whose answers and values must stay what they are now.

        A loose one passes over shapes, numbers and the data in arrays, which seldom change whether
        a function can be traced.
        """
        numbers = [self.index[id(tensor)] for tensor in self.tensors]
        # The arguments differ most often, so they come first.
        steps = self._steps[: self._arguments_end]
        steps += self._test([number for number in numbers if number < self.passed], is_loose)
        steps += [("answer", (ask,), args, [("equal", ask(*args))]) for ask, args in questions]
        steps += [
            ("key", (held,), name, [("value", held[name])] if name in held else [])
            for held, name in names
        ]
        steps += self._steps[self._arguments_end :]
        steps += self._test([number for number in numbers if number >= self.passed], is_loose)
        if is_loose:
            steps = [step for step in steps if not _compares_data(step)]
        return Guard(steps, _is_like if is_loose else atoms.same)

    def _test(self, numbers: list[int], is_loose: bool) -> list[Step]:
        test = _tensor_test(
            [self.objects[number] for number in numbers], _sort if is_loose else _layout
        )
        return [("test", (test,), tuple(numbers), [("value", True)])] if numbers else []


def _compares_data(step: Step) -> bool:
    return step[0] == "through" and all(word == "value" for word, _ in step[3])


def _is_like(one: Any, other: Any) -> bool:
    return (type(one) is type(other) and type(one) in (int, float)) or atoms.same(one, other)


def _sort(tensor: torch.Tensor) -> tuple[object, ...]:
    flags = tensor.requires_grad, tensor.is_conj(), tensor.is_neg()
    return tensor.layout, tensor.dtype, tensor.device, flags


def _layout(tensor: torch.Tensor) -> tuple[object, ...]:
    """How a tensor's memory is read."""
    return tensor.shape, tensor.layout is torch.strided and tensor.stride(), _sort(tensor)


def _tensor_test(
    tensors: list[torch.Tensor], describe: Callable[[torch.Tensor], object]
) -> Callable[..., bool]:
    """That as many tensors have the descriptions of these."""
    layouts = [describe(tensor) for tensor in tensors]

    def are_alike(*given: torch.Tensor) -> bool:
        return all(describe(tensor) == was for tensor, was in zip(given, layouts, strict=True))

    plain = (torch.Tensor, torch.nn.Parameter)
    if not all(type(t) in plain and t.layout is torch.strided for t in tensors):
        return are_alike
    # PyTorch's own test is far quicker, but also says no for what does not matter here.
    are_same = _TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    return lambda *given: are_same(*given) or are_alike(*given)
