"""From nodes of the IR, with their loops and branches, to the generator's text."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from ... import ir, trees
from ...ir import operators, primitives
from . import rules, updates
from .text import NotCovered, Tensor, Text, require, type_of


def draws(nodes: Sequence[ir.Node]) -> bool:
    return any(isinstance(node, ir.Op) and node.has_effect for node in ir.walk(nodes))


class _Values(dict[ir.Value, Tensor]):
    def __missing__(self, value: ir.Value) -> Tensor:
        raise NotCovered("a result that its operator's rule does not make")


class Translator:
    def __init__(self, text: Text, limit: int | None) -> None:
        self.text, self._limit = text, "" if limit is None else f"limit {limit}"
        self.values = _Values()

    def input(self, value: ir.Value) -> Tensor:
        return self.text.input(value.type.dtype, value.type.shape, value.type.stride)

    @contextlib.contextmanager
    def drawing(self) -> Iterator[None]:
        """Adds an argument with the generator's seed and offset, which the block moves on."""
        text = self.text
        require(text.is_cuda, "a draw on the CPU")
        words = text.define("input", torch.int64, [2])
        text.generator = words.view([], [0]), words.view([], [1])
        yield
        text.lines.append(f"output {text.choose([2], 'i0 - 1', *text.generator)} over {words}")

    def nodes(self, nodes: Sequence[ir.Node]) -> None:
        for node in nodes:
            if isinstance(node, ir.Op):
                made = self._op(node)
            else:
                made = self._while(node) if isinstance(node, ir.While) else self._cond(node)
            self.values.update(pair for pair in zip(node.results, made, strict=True) if pair[1])

    def _given(self, tree: Any) -> Any:
        require(
            not any(isinstance(leaf, torch.Tensor) for leaf in trees.leaves(tree)), "a CPU tensor"
        )
        return trees.mapped(tree, ir.Value, self.values.__getitem__)

    def _op(self, op: ir.Op) -> list[Tensor]:
        args, kwargs = self._given((op.args, op.kwargs))
        likes = [value.type for value in op.results]
        if op.function is primitives.generator_state and self.text.generator:
            return [self.text.choose([2], "i0 - 1", *self.text.generator)]
        if op.function is primitives.set_generator_state and self.text.generator:
            self._set_offset([args[0].view([], [1])])
            return []
        require(likes, str(op.function))
        like = likes[0]
        if op.function is primitives.copy:
            return [args[0].to(like.dtype).expand(like.shape)]
        if op.function is primitives.undefined:
            return [self.text.constant(0, like.dtype, like.shape)]
        if op.function is primitives.strided:
            return [updates.strided(args[0], op.args[0].type, *op.args[1:])]
        require(kwargs.get("generator") is None and operators.name_of(op), str(op.function))
        if not op.bases:
            require(
                op.picks in (((),), tuple(zip(range(len(likes))))), "some results of an operator"
            )
            return rules.lower(self.text, op.function, args, kwargs, likes)
        require(not op.picks and op.targets == list(op.args[:1]), f"this form of {op.function}")

        def change(old: Tensor, own: ir.Type) -> Tensor:
            # In place, PyTorch computes in the wider type, and rounds after.
            name, others = operators.name_of(op), [v.type for v in op.reads]
            is_plain = (
                name in ("copy_", "fill_", "masked_fill_")
                or torch.Tag.pointwise not in op.function.tags
            )
            fits = all(
                t.dtype in (own.dtype, torch.bool) or (own.shape and not t.shape) for t in others
            )
            require(is_plain or fits, "a change in place by a wider type")
            return rules.lower(
                self.text, operators.pure_twin(op.function), (old, *args[1:]), kwargs, [own]
            )[0]

        return [updates.updated(self.text, self.values[op.bases[0]], like, op.args[0].path, change)]

    def _offset(self, node: ir.Node) -> list[Tensor]:
        """The generator's offset, if the construct must carry it."""
        return [self.text.generator[1]] if self.text.generator and draws([node]) else []

    def _set_offset(self, offset: Sequence[Tensor]) -> None:
        if offset and self.text.generator:
            self.text.generator = self.text.generator[0], offset[0]

    def _region(
        self, node: ir.Node, region: ir.Region, offset: Sequence[Tensor], tests: int
    ) -> None:
        self._set_offset(offset)
        self.nodes(region.nodes)
        yields = [self.values[value] for value in region.yields[:tests] + region.yields]
        self.text.lines.append(" ".join(map(str, ["yield", *yields, *self._offset(node)])))
        self._set_offset(offset)

    def _while(self, node: ir.While) -> list[Tensor]:
        initial = [self.values[value] for value in node.initial] + self._offset(node)
        test = initial[0] if node.tests_first else initial[0].like(1)
        carried, count = (
            [self.text.fresh(each.dtype, each.shape) for each in initial],
            len(node.initial),
        )
        pairs = ", ".join(f"{phi} = {first}" for phi, first in zip(carried, initial, strict=True))
        self.text.lines.append(f"while {test} [{pairs}] {self._limit}")
        self.values.update(zip(node.body.params, carried, strict=False))
        self._region(node, node.body, carried[count:], 1)
        return carried[:count]

    def _cond(self, node: ir.Node) -> list[Tensor]:
        if not isinstance(node, ir.Cond):
            raise NotCovered(type(node).__name__)
        offset, count = self._offset(node), len(node.results)
        likes: list[Any] = [*(value.type for value in node.results), *offset]
        results = [self.text.fresh(like.dtype, like.shape) for like in likes]
        types = ", ".join(f"{each} {type_of(each.dtype, each.shape)}" for each in results)
        self.text.lines.append(f"if {self.values[node.test]} [{types}]")
        for arm in node.regions:
            self._region(node, arm, offset, 0)
        self._set_offset(results[count:])
        return results[:count]
