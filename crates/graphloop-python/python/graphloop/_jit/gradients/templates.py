"""The backward pass of one operator, found by tracing PyTorch's own autograd on it."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._errors import CaptureError
from .. import ir, passes, trees
from ..ir import operators, primitives
from ..ir.printer import literal
from ..lowering import ssa
from ..refusal import refusal
from ..state.heap import Heap
from ..state.numbers import Numbers, Varying
from ..tracing import number, traced
from ..tracing.autograd import is_differentiable
from ..tracing.trace import Trace

Types = Sequence[ir.Type | None]
_WITHOUT = "Detach its operands, or use another operator."


class Template(NamedTuple):
    """Its parameters are the operator's operands, its results, and the gradients of those."""

    params: list[ir.Value | None]
    nodes: list[ir.Node]
    gradients: list[ir.Value | None]
    """Of each operand."""


class _Call:
    """An operator without its values. Equal ones have the same derivative."""

    def __init__(self, op: ir.Op, wanted: Sequence[bool], device: torch.device) -> None:
        places = iter(range(len(op.reads)))
        slots = [ir.Value(value.type) for value in op.operands]
        args, kwargs = trees.mapped((op.args, op.kwargs), ir.Value, lambda _: slots[next(places)])
        self.op = ir.Op(op.function, args, [], op.line, kwargs, op.picks, slots[len(op.reads) :])
        self.wanted, self.device = tuple(wanted), device
        text = self.op.text(lambda leaf: literal(getattr(leaf, "type", leaf)))
        opaque = () if operators.is_pure(op) or operators.name_of(op) else (object(),)
        self._key = (
            op.function,
            text,
            (*(each.type for each in slots),),
            self.wanted,
            device,
            opaque,
        )

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self._key == other._key


class _Scratch(Trace):
    """A trace of one operator, on tensors that stand for a template's parameters."""

    def __init__(self, call: _Call) -> None:
        numbers = Numbers(Varying(), call.device, number.given)
        super().__init__(Heap((None, (), {}), numbers), call.device, is_exact=True)
        self._call = call

    def fail_if(self, condition: Tensor, error: BaseException) -> None:
        """A matrix that is singular here was so in the forward pass, which has said so."""

    def given(self, like: ir.Type) -> Tensor:
        tensor = self.tracer.blank(like.shape, like.stride, like.dtype)
        self._admit(self.tracer.value_of(tensor), tensor)
        return tensor

    def _admit(self, value: traced.Value, tensor: Tensor) -> None:
        value.outside, value.is_phi = tensor, False

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        op = self._call.op
        try:
            with (
                torch.inference_mode(False),
                torch.enable_grad(),
                torch.autocast(self._call.device.type, enabled=False),
                torch.autograd.set_multithreading_enabled(False),
                torch.autograd.set_detect_anomaly(False),
            ):
                yield
        except Exception as error:
            why = vars(error).get("cause") if isinstance(error, CaptureError) else error
            cause = f"the gradient of {op.function} cannot be traced: {why}".splitlines()[0]
            raise refusal(cause, _WITHOUT, op.line) from None

    def forward(self) -> tuple[list[Tensor], list[Tensor]]:
        """The operands, and the results."""
        op = self._call.op
        pairs = zip(op.operands, self._call.wanted, strict=True)
        operands = [self.given(value.type).requires_grad_(is_wanted) for value, is_wanted in pairs]
        tensors = dict(zip(op.operands, operands, strict=True))
        with self.tracer:
            # A leaf may not be written.
            bases = [_same(tensors[base]) for base in op.bases]
            args, kwargs = op.arguments(tensors.__getitem__, bases)
            returned = _TWINS.get(op.function, op.function)(*args, **kwargs)
        made = [functools.reduce(lambda held, at: held[at], pick, returned) for pick in op.picks]
        return operands, made + bases

    def forget_forward(self, results: list[Tensor]) -> list[traced.Value | None]:
        """Has what follows read the operator's results, and not compute them again."""
        op, block = self._call.op, self.program
        found = [at for at, node in enumerate(block) if getattr(node, "function", 0) is op.function]
        if not found:
            return [None] * len(results)
        values: list[Any] = [*map(self.tracer.value_of, results)]
        move = block[found[-1]] = traced.Move(op.line)
        for at, tensor in enumerate(results):
            if at >= len(op.picks):
                updated = self.tracer.value_of(self.given(ir.Type.of(tensor)))
                move.pairs.append((values[at], updated))
                values[at] = updated
            else:
                self._admit(values[at], tensor)
        return values


class _Same(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor) -> Tensor:
        return tensor.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient


def _same(tensor: Tensor) -> Any:
    return _Same.apply(tensor) if tensor.requires_grad else tensor


_TWINS: dict[Any, Callable[..., Tensor]] = {
    primitives.copy: lambda source, like: source.to(like.dtype).expand(like.shape)
}


def varying_results(op: ir.Op, wanted: Sequence[bool], device: torch.device) -> Sequence[bool]:
    """Which results need a gradient, if these operands do."""
    floats = [is_differentiable(value.type) for value in op.results]
    is_plain = op.is_view or operators.is_elementwise(op) or operators.name_of(op) in ("mm", "sum")
    if is_plain or not any(floats):
        return floats
    return _probe(_Call(op, wanted, device))


@functools.lru_cache(maxsize=4096)
def _probe(call: _Call) -> list[bool]:
    scratch = _Scratch(call)
    with scratch.recording():
        return [getattr(each, "requires_grad", False) for each in scratch.forward()[1]]


def template_of(op: ir.Op, wanted: Sequence[bool], slopes: Types, device: torch.device) -> Template:
    """`slopes` has the type of each result's gradient, if it has one."""
    is_draw = torch.Tag.nondeterministic_seeded in getattr(op.function, "tags", ())
    if op.has_effect and not is_draw:
        raise refusal(f"a gradient would go through {op.function}", _WITHOUT, op.line)
    formals = getattr(getattr(op.function, "_schema", None), "arguments", ())
    if dict(zip((each.name for each in formals), op.args, strict=False)).get(_KEPT) is False:
        raise refusal("attention was traced without its gradient in view", _WITHOUT, op.line)
    return _template(_Call(op, wanted, device), tuple(slopes))


_KEPT = "compute_log_sumexp"


@functools.lru_cache(maxsize=4096)
def _template(call: _Call, slopes: Types) -> Template:
    scratch = _Scratch(call)
    value_of = scratch.tracer.value_of
    with scratch.recording():
        operands, results = scratch.forward()
        params = [*map(value_of, operands), *scratch.forget_forward(results)]
        given = [like and scratch.given(like) for like in slopes]
        params += [None if each is None else value_of(each) for each in given]
        pairs = [p for p in zip(results, given, strict=True) if p[1] is not None]
        pairs = [(result, slope) for result, slope in pairs if result.requires_grad]
        leaves = [each for each in operands if each.requires_grad]
        found: Any = [None] * len(leaves)
        if pairs:
            outputs, inputs = zip(*pairs, strict=True)
            with scratch.tracer:
                found = torch.autograd.grad(outputs, leaves, inputs, allow_unused=True)
                # Other templates take these for plain tensors.
                found = [t if t is None else t.resolve_conj().resolve_neg() for t in found]
        by_leaf = {
            id(leaf): value_of(t) for leaf, t in zip(leaves, found, strict=True) if t is not None
        }
        scratch.emit(traced.Use([*by_leaf.values()]))
        program, names = ssa.construct(
            scratch.program, [*by_leaf.values()], call.device, call.op.line
        )
        if not names.keys() <= {*params}:
            raise NotImplementedError("it needs a constant")
    program.body.yields, program.written = program.outputs, []
    passes.remove_dead_code(program)
    gradients = dict(zip(by_leaf, program.outputs, strict=True))
    return Template(
        [names.get(param) if param else None for param in params],
        program.body.nodes,
        [gradients.get(id(each)) for each in operands],
    )


def saved_operands(op: ir.Op, wanted: Sequence[bool], device: torch.device) -> list[ir.Value]:
    """Those that autograd would keep, and would not let the user change."""
    if op.is_view or op.function in (primitives.copy, operators.aten.copy_.default):
        return []
    slopes = [v.type.dense() if is_differentiable(v.type) else None for v in op.results]
    template = template_of(op, wanted, slopes, device)
    read = {*ir.free_values(template.nodes)}
    return [value for value, param in zip(op.reads, template.params, strict=False) if param in read]
