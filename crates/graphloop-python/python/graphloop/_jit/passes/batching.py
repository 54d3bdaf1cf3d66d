"""From one lane's program to that of many lanes, which run together under masks.

A value that may differ between lanes gets the lanes as its first dimension, and PyTorch's batching
rules give its operator. A loop whose test differs runs while any lane is active, and the others
keep their values. A branch whose test differs runs each arm that some lane takes, and selects.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from .. import ir
from ..ir import operators, primitives
from ..ir.operators import aten
from ..ir.staging import NotStaged, Stager
from ..refusal import Line

_BY_INDEX = ("index", "gather", "scatter", "embedding", "take", "put")


def batch(
    program: ir.Program, lanes: int, batched: Collection[ir.Value], randomness: str
) -> ir.Program:
    """A new program, in which these inputs and all that it yields have the types of `lanes_of`.

    It writes no input, but still yields their last values. `randomness` is as for `torch.vmap`.
    Raises `NotStaged`, or the error of a batching rule.
    """
    batcher = _Batcher(lanes, varying(program, batched, randomness), randomness, program.device)
    params = [batcher.define(value) for value in program.body.params]
    body = batcher.region(program.body, params, None, [True] * len(program.body.yields))
    constants = {batcher.new[value]: tensor for value, tensor in program.constants.items()}
    return ir.Program(program.device, body, [], constants)


def lanes_of(like: ir.Type, lanes: int) -> ir.Type:
    """Each lane keeps its strides, on which its views depend."""
    return ir.Type((lanes, *like.shape), (max(like.extent, 1), *like.stride), like.dtype)


def varying(program: ir.Program, inputs: Collection[ir.Value], randomness: str) -> set[ir.Value]:
    """The values that may differ between the lanes that are active."""
    found, before = set(inputs), -1
    while before < (before := len(found)):
        for node in ir.walk(program.body.nodes):
            if isinstance(node, ir.Op):
                draws_apart = node.has_effect and randomness == "different"
                if draws_apart or not found.isdisjoint(node.operands):
                    found.update(node.results)
                continue
            rows = [node.results, *(region.yields for region in node.regions)]
            test, phis = node.operands[0], [node.results]
            if isinstance(node, ir.While):
                rows, test = [*rows, node.initial], node.body.params[0]
                phis.append(node.body.params)
            for at, column in enumerate(zip(*rows, strict=True)):
                if test in found or not found.isdisjoint(column):
                    found.update(row[at] for row in phis)
    return found


def _results(op: ir.Op, operands: list[ir.Value], blank: Any, *tensors: Tensor) -> list[Tensor]:
    """What an operator gives for one lane. An update gives the new contents of its target."""
    read = dict(zip(operands, tensors, strict=True)).__getitem__
    args, kwargs = op.arguments(read, [*map(read, op.bases)])
    name = operators.name_of(op)
    if op.function is primitives.copy:
        return [args[0].to(args[1].dtype).expand(args[1].shape)]
    if not op.bases:
        returned = op.function(*args, **kwargs)
        return [functools.reduce(operator.getitem, pick, returned) for pick in op.picks]
    if name in ("copy_", "fill_", "zero_"):
        new = args[1] if args[1:] else 0
        new = new if isinstance(new, Tensor) else torch.full_like(args[0], new)
    elif op.has_effect:
        new = op.function(blank(args[0]), *args[1:], **kwargs)
    else:
        new = (operators.pure_twin(op.function) or _no_rule)(*args, **kwargs)
    return [new.to(args[0].dtype).expand(args[0].shape)]


def _no_rule(*_: Any, **__: Any) -> Tensor:
    raise NotStaged("a change in place")


class _Batcher:
    """A mask holds the active lanes, of which there is at least one, or is `None` for all."""

    def __init__(
        self, lanes: int, differing: set[ir.Value], randomness: str, device: torch.device
    ) -> None:
        self._lanes, self._varying, self._randomness = lanes, differing, randomness
        self._device, self._stager = device, Stager(device)
        self._out: list[ir.Node] = []
        self._line = Line("", 0)
        self.new: dict[ir.Value, ir.Value] = {}

    def define(self, old: ir.Value) -> ir.Value:
        like = lanes_of(old.type, self._lanes) if old in self._varying else old.type
        self.new[old] = ir.Value(like)
        return self.new[old]

    def _stage(self, code: Callable[..., Any], *inputs: ir.Value) -> ir.Value:
        return self._stager(self._out, self._line, code, *inputs)[0]

    def _laid_out(self, value: ir.Value, like: ir.Type) -> ir.Value:
        if value.type.layout == like.layout:
            return value
        return operators.append(self._out, operators.copy(value, like, self._line))

    def _read(self, old: ir.Value, is_batched: bool) -> ir.Value:
        new = self.new[old]
        return self._laid_out(new, lanes_of(old.type, self._lanes)) if is_batched else new

    def _select(self, mask: ir.Value, one: ir.Value, other: ir.Value) -> ir.Value:
        ones = [1] * (len(one.type.shape) - 1)
        mask = self._stage(lambda lanes: lanes.view(-1, *ones), mask) if ones else mask
        return operators.append(self._out, operators.select(mask, one, other, self._line))

    def _within(self, mask: ir.Value | None, test: Callable[[Tensor], Tensor], of: ir.Value) -> Any:
        """The active lanes for which a test holds."""
        if mask is None:
            return self._stage(test, of)
        return self._stage(lambda active, tensor: active & test(tensor), mask, of)

    def region(
        self,
        old: ir.Region,
        params: list[ir.Value],
        mask: ir.Value | None,
        are_batched: list[bool],
        finish: Callable[[list[ir.Value]], list[ir.Value]] = list,
    ) -> ir.Region:
        around, self._out, line = self._out, [], self._line
        for node in old.nodes:
            self._line = node.line
            if isinstance(node, ir.Op):
                self._op(node, mask)
            elif isinstance(node, ir.While):
                self._while(node, mask)
            else:
                assert isinstance(node, ir.Cond)
                self._cond(node, mask)
        yields = finish([*map(self._read, old.yields, are_batched)])
        nodes, self._out, self._line = self._out, around, line
        return ir.Region(params, nodes, yields)

    def _op(self, op: ir.Op, mask: ir.Value | None) -> None:
        if op.has_effect and not operators.name_of(op):
            raise NotStaged(str(op.function))
        if self._varying.isdisjoint(op.results + op.operands):
            self._out.append(dataclasses.replace(op, results=[*map(self.define, op.results)]))
            return self._out[-1].substitute(self.new.__getitem__)
        if op.is_choice and [v.type.shape for v in op.reads] == [
            (),
            *[op.results[0].type.shape] * 2,
        ]:
            test, *arms = op.args
            like = lanes_of(op.results[0].type, self._lanes)
            one, other = (self._laid_out(self.new[arm], like) for arm in arms)
            self.new[op.results[0]] = self._select(self.new[test], one, other)
            return
        path = tuple(view for target in op.targets for view in target.path)
        if primitives.strided in (op.function, *(view.function for view in path)):
            raise NotStaged("a view of raw memory")
        if op.bases and (op.picks or op.targets != list(op.args[:1])):
            raise NotStaged("a change of several tensors")
        operands = list(dict.fromkeys(op.operands))
        given = [self._read(value, value in op.bases) for value in operands]
        dims = [0 if value in self._varying or value in op.bases else None for value in operands]
        bases = [given[operands.index(base)] for base in op.bases]
        if mask and operators.may_fault(op):
            given = self._harmless(op, given, dims, mask)

        def blank(target: Tensor) -> Tensor:
            """For a draw to fill. It has lanes only if they draw apart."""
            if self._randomness == "different":
                return target.clone()
            return aten.empty.memory_format(target.shape, dtype=target.dtype, device=self._device)

        def many(*tensors: Tensor) -> Any:
            # The first argument tells `vmap` of the lanes, where no operand does.
            mapped = torch.vmap(
                lambda _, *own: _results(op, operands, blank, *own), (0, *dims), 0, self._randomness
            )
            return mapped(torch.empty(self._lanes, device=self._device), *tensors)

        made = self._stager(self._out, op.line, many, *given)
        if op.bases:
            views: list[Any] = []
            self._stager(
                views, op.line, torch.vmap(functools.partial(ir.apply_views, path)), *bases
            )
            if not all(view.is_view for view in views):
                raise NotStaged("a write to this view")
            path = tuple(view.view for view in views)
            update = operators.update(aten.copy_.default, bases[0], (made[0],), op.line, path)
            self.new[op.results[0]] = operators.append(self._out, update)
            return
        for old, new in zip(op.results, made, strict=True):
            like = lanes_of(old.type, self._lanes)
            own = ir.Type(old.type.shape, new.type.stride[1:], new.type.dtype)
            self.new[old] = (
                new if op.is_view and own.layout == old.type.layout else self._laid_out(new, like)
            )

    def _harmless(
        self, op: ir.Op, given: list[ir.Value], dims: list[int | None], mask: ir.Value
    ) -> list[ir.Value]:
        """Lanes that are not active borrow the operands of one that is, which cannot fail."""
        is_by_index = any(word in operators.name_of(op) for word in _BY_INDEX)

        def borrowed(active: Tensor, tensor: Tensor) -> Tensor:
            lender = tensor.index_select(0, active.to(torch.int32).argmax(0, keepdim=True))
            return torch.where(active.view(-1, *[1] * (tensor.dim() - 1)), tensor, lender)

        return [
            value
            if dim is None or (is_by_index and value.type.dtype.is_floating_point)
            else self._laid_out(self._stage(borrowed, mask, value), value.type)
            for value, dim in zip(given, dims, strict=True)
        ]

    def _while(self, node: ir.While, mask: ir.Value | None) -> None:
        are_batched = [value in self._varying for value in node.results]
        initial = [*map(self._read, node.initial, are_batched)]
        params, results = ([*map(self.define, row)] for row in (node.body.params, node.results))
        if not are_batched[0]:
            body = self.region(node.body, params, mask, are_batched)
            self._out.append(ir.While(initial, body, results, node.line, node.tests_first))
            return

        def goes_on(active: ir.Value | None, carried: list[ir.Value]) -> list[ir.Value]:
            if carried is initial and not node.tests_first:
                still = self._within(
                    active, lambda t: torch.ones_like(t, dtype=torch.bool), carried[0]
                )
                return [self._stage(lambda t: t.new_ones(()), carried[0]), still, *carried]
            still = self._within(active, lambda test: test > 0, carried[0])
            return [self._stage(_any_or_nan, still, carried[0]), still, *carried]

        def finish(yields: list[ir.Value]) -> list[ir.Value]:
            return goes_on(active, [*map(functools.partial(self._select, active), yields, params)])

        first = goes_on(mask, initial)
        own = [ir.Value(value.type) for value in first[:2]]
        active = own[1]
        body = self.region(node.body, own + params, active, are_batched, finish)
        results[:0] = [ir.Value(value.type) for value in own]
        self._out.append(ir.While(first, body, results, node.line))

    def _cond(self, node: ir.Cond, mask: ir.Value | None) -> None:
        are_batched = [value in self._varying for value in node.results]
        test = self.new[node.test]
        if node.test not in self._varying:
            then, otherwise = (self.region(arm, [], mask, are_batched) for arm in node.regions)
            results = [*map(self.define, node.results)]
            self._out.append(ir.Cond(test, then, otherwise, results, node.line, node.is_guard))
            return
        sides = []
        for arm, takes in zip(node.regions, (torch.clone, torch.logical_not), strict=True):
            active = self._within(mask, takes, test)
            is_taken, body = (
                self._stage(torch.any, active),
                self.region(arm, [], active, are_batched),
            )
            skipped = ir.Region()
            for value in body.yields:
                unread = operators.undefined(value.type, self._device, node.line)
                skipped.yields.append(operators.append(skipped.nodes, unread))
            sides.append([ir.Value(value.type) for value in body.yields])
            self._out.append(ir.Cond(is_taken, body, skipped, sides[-1], node.line))
        for old, one, other in zip(node.results, *sides, strict=True):
            self.new[old] = self._select(test, one, other)


def _any_or_nan(active: Tensor, tests: Tensor) -> Tensor:
    """The test of all lanes. Once none goes on, it keeps any lane's NaN for the report."""
    if not tests.is_floating_point():
        return active.any()
    return aten.masked_fill.Scalar(tests.clamp(max=0).sum(), active.any(), 1)
