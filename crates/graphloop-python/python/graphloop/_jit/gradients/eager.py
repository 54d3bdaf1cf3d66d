"""Running a primal as plain PyTorch under autograd, which can then take any further derivative."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import ir
from ..tracing.marks import as_before, attach, in_backward, incoming
from . import marks


def run_with_autograd(program: ir.Program, inputs: list[Tensor]) -> list[Tensor]:
    """Its outputs."""
    return _Machine(program.device, {}).run(program.body, inputs)[len(program.written) :]


class _Machine:
    def __init__(self, device: torch.device, tensors: dict[ir.Value, Tensor]) -> None:
        self._device, self._tensors = device, tensors

    def read(self, value: ir.Value) -> Tensor:
        return self._tensors[value]

    def run(self, region: ir.Region, params: list[Tensor]) -> list[Tensor]:
        self._tensors.update(zip(region.params, params, strict=True))
        for at, node in enumerate(region.nodes):
            if not isinstance(node, ir.Op):
                made = node.interpret(self)
            elif node.function is attach:
                made = self._attach(node, marks.backward_pass(region.nodes, at))
            elif node.function in (in_backward, incoming):
                made = [node.results[0].type.empty(self._device).zero_()]
            elif node.function is as_before:
                new, old = map(self.read, node.operands)
                made = [*_Attached.apply(lambda _, slopes: slopes, [new], old)]
            elif node.is_choice:
                made = [self.read(node.args[1 if self.read(node.args[0]) else 2])]
            else:
                made = node.interpret(self)
            self._tensors.update(zip(node.results, made, strict=True))
        return [*map(self.read, region.yields)]

    def _attach(self, op: ir.Op, rule: ir.Region) -> list[Tensor]:
        _, outputs, inputs, gradients, is_once = op.args
        given = [*map(self.read, inputs)]
        around = {value: self.read(value) for value in ir.read_from_around(rule)}

        def backward(attached: list[Tensor], slopes: list[Tensor]) -> list[Tensor | None]:
            if why := next((each for each in gradients if isinstance(each, str)), None):
                needs = (t.requires_grad for t, g in zip(given, gradients, strict=True) if g == why)
                if any(needs):
                    raise NotImplementedError(f"{op.line}: a second derivative of this: {why}")
            # A saved output has the history that it got from the function.
            saved = {v: t for v, t in zip(outputs, attached, strict=True) if v not in inputs}
            params = [torch.ones((), dtype=torch.bool), *(each.contiguous() for each in slopes)]
            found = iter(_Machine(self._device, around | saved).run(rule, params))
            return [next(found) if isinstance(each, ir.Value) else None for each in gradients]

        kind = _Once if is_once else _Attached
        values = [self.read(value).detach() for value in outputs]
        return [*kind.apply(backward, values, *given)]


class _Attached(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, backward: Callable[..., Any], values: list[Tensor], *_: Tensor
    ) -> Any:
        context.rule, outputs = backward, [each.clone() for each in values]
        context.save_for_backward(*outputs)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> Any:
        return None, None, *context.rule(context.saved_tensors, slopes)


class _Once(_Attached):
    backward = staticmethod(torch.autograd.function.once_differentiable(_Attached.backward))
