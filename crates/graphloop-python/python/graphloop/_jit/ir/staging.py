"""Turning straight PyTorch code into nodes, by running it on tensors without data."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._frameworks.private import Private
from .. import trees
from ..refusal import Line
from .op import Op, Target
from .operators import aten
from .values import Node, Type, Value

_FakeTensorMode = Private("torch._subclasses.fake_tensor:FakeTensorMode")
_DispatchMode = Private("torch.utils._python_dispatch:TorchDispatchMode")
_Mode: Any = _DispatchMode.get()

MOST_OPERATORS = 1000


class NotStaged(Exception):
    """The code does what the IR's operators cannot."""


class _Recorder(_Mode):
    def __init__(self, line: Line) -> None:
        super().__init__()
        self._line = line
        self.nodes: list[Node] = []
        self.values: dict[int, tuple[Tensor, Value]] = {}
        self._alone: set[int] = set()
        """The new tensors that have no views, and so can be changed in place."""

    def value_of(self, tensor: Tensor) -> Any:
        return self.values.get(id(tensor), (None, tensor))[1]

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = function(*args, **kwargs or {})
        is_one = isinstance(returned, Tensor)
        items = [returned] if is_one else returned if isinstance(returned, list | tuple) else []
        made = {(at,)[is_one:]: t for at, t in enumerate(items) if isinstance(t, Tensor)}
        is_view = function.is_view or function is aten._unsafe_view.default
        is_update = function._schema.is_mutable
        if is_update and not (args and returned is args[0] and id(returned) in self._alone):
            raise NotStaged(f"{function} on a tensor that shares its memory")
        if (is_view and not is_one) or "as_strided" in str(function):
            raise NotStaged(str(function))
        if len(self.nodes) > MOST_OPERATORS:
            raise NotStaged("so many operators")
        if made:
            given, named = trees.mapped((args, kwargs or {}), Tensor, self.value_of)
            results = [Value(Type.of(tensor)) for tensor in made.values()]
            op = Op(function, given, results, self._line, named, tuple(made), is_view=is_view)
            op.has_effect = torch.Tag.nondeterministic_seeded in function.tags
            if is_update:
                op.args, op.picks, op.bases = (Target(0), *given[1:]), (), [given[0]]
            self.nodes.append(op)
            self.values |= {id(t): (t, v) for t, v in zip(made.values(), results, strict=True)}
            if is_view:
                self._alone.discard(id(args[0]))
            else:
                self._alone.update(map(id, made.values()))
        return returned


class Stager:
    def __init__(self, device: torch.device) -> None:
        self._device, self._fake = device, _FakeTensorMode(allow_non_fake_inputs=True)

    def __call__(
        self, nodes: list[Node], line: Line, code: Callable[..., Any], *inputs: Value
    ) -> Sequence[Value]:
        """Appends what `code` does to tensors of these values' types, and gives its results."""
        recorder = _Recorder(line)
        with self._fake, torch.no_grad():
            tensors = [value.type.empty(self._device) for value in inputs]
            recorder.values = {id(t): (t, v) for t, v in zip(tensors, inputs, strict=True)}
            with recorder:
                returned = code(*tensors)
        nodes += recorder.nodes
        return [recorder.value_of(tensor) for tensor in trees.leaves(returned)]
