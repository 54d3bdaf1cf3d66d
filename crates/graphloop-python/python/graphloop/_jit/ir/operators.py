"""What the passes know about operators, and how they make new calls of them."""

from typing import Any

import torch

from ..refusal import Line
from . import primitives
from .op import Op, Target, View
from .values import Node, Type, Value

aten = torch.ops.aten

COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
REDUCTIONS = {"sum", "mean", "prod", "any", "all", "max", "min", "amax", "amin", "argmax", "argmin"}
REDUCTIONS |= {"dot", "linalg_vector_norm", "logsumexp"}
_ALSO_ELEMENTWISE = {"_to_copy", "clone", "floor_divide", "masked_fill", "where"}
# An operator with one of these in its name may stop the GPU if its data is not what it should be.
_MAY_DEVICE_ASSERT = (
    *("index", "gather", "scatter", "embedding", "take", "put", "assert", "loss", "entropy"),
    *("multinomial", "bernoulli", "poisson", "normal", "unpool", "repeat_interleave", "search"),
)
_DIVIDING = ("div", "floor_divide", "remainder", "fmod")
_PURE_NAMES = {"normal_": "normal_functional"}
_OWN = (primitives.copy, primitives.undefined, primitives.strided)


def name_of(node: object) -> str:
    """That of an ATen operator, without its overload. It is empty for anything else."""
    function: Any = getattr(node, "function", None)
    return function.overloadpacket.__name__ if getattr(function, "namespace", "") == "aten" else ""


def is_pure(op: Op) -> bool:
    """Whether equal operands are sure to give equal results. A custom operator's may not."""
    return not op.has_effect and (op.function in _OWN or bool(name_of(op)))


def pure_twin(function: Any) -> Any:
    """The operator that returns what this one writes into its first argument, if there is one."""
    name = function.overloadpacket.__name__ if getattr(function, "namespace", "") == "aten" else ""
    packet = name.endswith("_") and getattr(aten, _PURE_NAMES.get(name, name[:-1]), None)

    def formals(overload: Any) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in overload._schema.arguments]

    twins = (getattr(packet, overload) for overload in packet.overloads()) if packet else ()
    return next((twin for twin in twins if formals(twin) == formals(function)), None)


def is_elementwise(op: Op) -> bool:
    """Whether each element of its one result comes from the operands' elements at its index."""
    if op.bases or op.is_view or len(op.results) != 1:
        return False
    if not (name := name_of(op)):
        return op.function is primitives.copy
    return torch.Tag.pointwise in op.function.tags or name in _ALSO_ELEMENTWISE


def is_reduction(op: Op) -> bool:
    return name_of(op) in REDUCTIONS and not is_elementwise(op) and not op.bases


def is_undefined(node: Node | None) -> bool:
    return isinstance(node, Op) and node.function is primitives.undefined


def may_fault(op: Op) -> bool:
    """Whether it must never run on data that the program would not give it."""
    if not (name := name_of(op)):
        return op.function not in _OWN
    if name.rstrip("_") in _DIVIDING and not op.results[0].type.dtype.is_floating_point:
        return isinstance(op.args[1], Value) or op.args[1] == 0
    return any(word in name for word in _MAY_DEVICE_ASSERT)


def constant_of(node: Node | None) -> Any:
    """The bool or integer that a node gives as a tensor of no dimensions, or else `None`."""
    if not isinstance(node, Op) or node.function is not aten.full.default:
        return None
    like, number = node.results[0].type, node.args[1]
    if like.shape or like.dtype not in (torch.bool, torch.int64):
        return None
    return bool(number) if like.dtype is torch.bool else int(number)


def call(function: Any, args: tuple[Any, ...], like: Type, line: Line, **kwargs: Any) -> Op:
    return Op(function, args, [Value(like)], line, kwargs)


def fill(number: Any, like: Type, device: torch.device, line: Line) -> Op:
    """Its number is one that the type holds exactly."""
    number = torch.full((), number, dtype=like.dtype, device="cpu").item()
    return call(
        aten.full.default, (like.shape, number), like, line, dtype=like.dtype, device=device
    )


def copy(source: Value, like: Type, line: Line) -> Op:
    return call(primitives.copy, (source, like), like, line)


def undefined(like: Type, device: torch.device, line: Line) -> Op:
    return call(primitives.undefined, (like, device), like, line)


def select(test: Value, one: Value, other: Value, line: Line) -> Op:
    return Op(aten.where.self, (test, one, other), [Value(one.type)], line, is_choice=True)


def update(
    function: Any, base: Value, args: tuple[Any, ...], line: Line, path: tuple[View, ...] = ()
) -> Op:
    """An operator that writes its first argument, which is this view of the base."""
    return Op(function, (Target(0, path), *args), [Value(base.type)], line, picks=(), bases=[base])


def view_along(nodes: list[Node], base: Value, path: tuple[View, ...], line: Line) -> Value:
    """Appends the views, and returns the last."""
    for view in path:
        like = Type.of(view.function(base.type.empty("meta"), *view.args, **view.kwargs))
        op = call(view.function, (base, *view.args), like, line, **view.kwargs)
        op.is_view, base = True, append(nodes, op)
    return base


def append(nodes: list[Node], op: Op) -> Value:
    """Appends an operator, and returns its one result."""
    nodes.append(op)
    return op.results[0]
