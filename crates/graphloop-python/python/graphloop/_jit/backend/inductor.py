"""Compiling a part with Inductor, on a device for which the generator has no kernels."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
import torch.fx
from torch import Tensor

from ..._frameworks.private import Private
from .. import ir
from ..ir import operators
from ..ir.operators import aten
from .hazards import UNROLLED
from .parts import Part

_compile = Private("torch._inductor:compile")
_options = Private("torch._inductor:list_options")
_graph_pass = Private("torch._inductor.custom_graph_pass:CustomGraphPass")
_make_fx = Private("torch.fx.experimental.proxy_tensor:make_fx")
_GraphPass: Any = _graph_pass.get()

Kernel: TypeAlias = Callable[..., Sequence[Tensor]]
"""Takes a part's arguments, and returns its results."""

_ALSO_VIEWS = (operator.getitem, aten._unsafe_view.default)
_ALWAYS = {
    "triton.cudagraphs": False,
    "unroll_reductions_threshold": UNROLLED,
    # These drop roundings, fold `x * 0`, or approximate a quotient.
    "pattern_matcher": False,
    "joint_graph_constant_folding": False,
    "eager_numerics.division_rounding": True,
    "eager_numerics.disable_ftz": True,
    # These have given wrong results.
    "triton.mix_order_reduction": False,
    "loop_ordering_after_fusion": False,
    # An index out of range would end the process from a worker's thread.
    "cpp.threads": 1,
}


class _ReadBeforeWriting(_GraphPass):
    """Puts back the clones that a swap needs.

    Inductor drops clones, and then writes its inputs one after another at the end. Where one of
    those writes copies an input that is written too, it could get the new value.
    """

    def __call__(self, graph: torch.fx.Graph) -> None:
        writes = [node for node in graph.nodes if node.target is aten.copy_.default]
        written = {_base(write.args[0]) for write in writes}
        for write in writes:
            source = write.args[1]
            if _base(source) in written:
                with graph.inserting_before(writes[0]):
                    clone = graph.call_function(aten.clone.default, (source,))
                clone.meta["val"] = source.meta["val"].clone()
                write.update_arg(1, clone)

    def uuid(self) -> str:
        """What Inductor's cache knows it by."""
        return "graphloop: read before writing, 1"


def _base(node: Any) -> Any:
    while getattr(node.target, "is_view", False) or node.target in _ALSO_VIEWS:
        node = node.args[0]
    return node


def _must_round_each_step(op: ir.Op) -> bool:
    """Whether it has 16-bit floats, or may be Python's arithmetic, which has no multiply-add."""
    types = [value.type for value in op.operands + op.results]
    is_number = operators.name_of(op) == "mul" and types[-1] == ir.Type.scalar(torch.float64)
    return is_number or any(t.dtype in (torch.float16, torch.bfloat16) for t in types)


def compile_part(part: Part, tensors: list[Tensor]) -> Kernel:
    def run(op: ir.Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Tensor]:
        if op.function is aten.reciprocal.default:
            # Inductor's own is approximate, whatever its settings.
            return [torch.ones_like(args[0]) / args[0]]
        return op.run(args, kwargs)

    def function(*given: Tensor) -> list[Tensor]:
        before = dict(zip(part.arguments, given, strict=True))
        part.evaluate(memory := dict(before), run, stores=False)
        for buffer in part.written:
            if memory.get(buffer, before[buffer]) is not before[buffer]:
                before[buffer].copy_(memory[buffer])
        return [memory[buffer] for buffer in part.results]

    wanted: dict[str, Any] = dict(_ALWAYS)
    wanted["emulate_precision_casts"] = any(map(_must_round_each_step, part.ops))
    options = {name: wanted[name] for name in sorted(wanted.keys() & set(_options()))}
    options["post_grad_custom_post_pass"] = _ReadBeforeWriting()
    return _compile(_make_fx(function, tracing_mode="fake")(*tensors), tensors, options)
