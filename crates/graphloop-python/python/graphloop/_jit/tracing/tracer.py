"""Noting each of PyTorch's operators in the program, and running it on tensors without data."""

import functools
from typing import Any, NoReturn

import torch

from ..._frameworks.private import Private
from .. import trees
from ..refusal import here, refuse
from ..state import settings
from ..state.modes import no_dispatch_modes, no_torch_function
from . import schemas, traced
from .fakes import Fakes, is_fake
from .host import Host, HostScalar
from .traced import Op, Value, aten

_dispatch_mode = Private("torch.utils._python_dispatch:TorchDispatchMode")
_has_kernel = Private("torch._C:_dispatch_has_kernel_for_dispatch_key")
DispatchMode: Any = _dispatch_mode.get()

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
_RESHAPES = ("squeeze_", "unsqueeze_", "t_", "transpose_")


class OtherDevice(BaseException):
    """The trace took the function for one of the CPU, and has met a GPU."""


class Asked(BaseException):
    """A function of PyTorch's has come to a test for which the tracer has no answer yet."""


def place_of(tensor: torch.Tensor) -> object:
    """Equal for tensors with the very same elements."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def refuse_read(what: str) -> NoReturn:
    refuse(
        f"{what} needs a tensor's value on the host, and the recording would freeze it",
        "Keep it a tensor: test it with `if` or `while`, store it with `out[k] = x`, or return it.",
    )


def _on_meta(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Work on shapes alone, as forward mode does for tangents that are zero. It is not recorded."""

    def without_data(t: torch.Tensor) -> torch.Tensor:
        if t.device.type == "meta":
            return t
        return torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="meta")

    args, kwargs = trees.mapped((args, kwargs), torch.Tensor, without_data)
    return function(*args, **kwargs)


class Tracer(DispatchMode):
    """Appends to `block`. The traced code holds real tensors and fake ones, and may mix them."""

    def __init__(self, device: torch.device, trace: Any) -> None:
        super().__init__()
        self.device, self._trace = device, trace
        self.block: traced.Block = []
        self.host = Host(trace)
        self.generators: list[torch.Generator] = []
        self.writes = 0
        """Counts the operators that write in place."""
        self.wrappers = 0
        """Counts the tensors of a transform's that have been taken for plain ones."""
        self.answers: list[tuple[bool, Exception | None]] | None = None
        """What to tell a function of PyTorch's that tests tensors, and what it raises if not so."""
        self.saved: dict[object, torch.Tensor] = {}
        """By its place, what stands for each tensor that autograd has saved before the call."""
        self.borrowed: list[tuple[torch.Tensor, torch.Tensor]] = []
        """Tensors over NumPy's memory, and what each held when it was made."""
        self._settings = [
            (names, questions, settings.answers(questions))
            for names, questions in (
                (_PRODUCTS, settings.of_products()),
                (("convolution",), settings.of_convolutions()),
            )
        ]
        """What some operators read when they run, and so not while the function has set it."""
        self._fakes = Fakes()
        self._known: dict[int, tuple[torch.Tensor, torch.Tensor, Value]] = {}
        """Each tensor that has been seen, the fake one that stands for it, and its value."""

    def is_real(self, tensor: torch.Tensor) -> bool:
        return not is_fake(tensor)

    def is_on_host(self, tensor: torch.Tensor) -> bool:
        """Whether it is a CPU tensor beside a GPU's program, where it counts as a Python value."""
        if self.device.type == "cpu" or not self.is_real(tensor) or tensor.device.type != "cpu":
            return False
        return self.host.traced_base(tensor) is None

    def value_of(self, tensor: torch.Tensor) -> Value:
        return self._entry(tensor)[2]

    def blank(
        self, shape: Any, stride: Any, dtype: torch.dtype, device: Any = None
    ) -> torch.Tensor:
        """A fake tensor that no operator of the program makes."""
        with self.no_dispatch_modes(), no_torch_function():
            fake = self._fakes.new(shape, stride, dtype, torch.device(device or self.device))
        self._known[id(fake)] = fake, fake, Value(tuple(shape), tuple(stride), dtype, is_phi=True)
        return fake

    def identify(self, tensor: torch.Tensor, fake: torch.Tensor, value: Value) -> None:
        """Has a fake tensor and a value stand for a real tensor."""
        self._known[id(fake)], self._known[id(tensor)] = (fake, fake, value), (tensor, fake, value)

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor's present value, whatever is written to it later."""
        return tensor.detach().clone()

    def opaque(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Appends a call that returns nothing, and may write all of its tensors."""
        args, kwargs = trees.mapped((args, kwargs), torch.Tensor, self.value_of)
        op = Op(function, args, here(), kwargs, has_effect=True)
        op.writes = op.reads
        self.block.append(op)

    def no_dispatch_modes(self) -> Any:
        return no_dispatch_modes()

    def _entry(self, tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, Value]:
        if id(tensor) in self._known:
            return self._known[id(tensor)]
        is_unmet = self.saved and self.is_real(tensor) and not self._trace.heap.is_old(tensor)
        if is_unmet and (saved := self.saved.get(place_of(tensor))) is not None:
            self._known[id(tensor)] = tensor, *self._entry(saved)[1:]
        elif self.is_real(tensor) and (base := self.host.traced_base(tensor)) is not None:
            with self.no_dispatch_modes(), no_torch_function():
                self.identify(tensor, *self._entry(self.host.view(tensor, base))[1:])
        else:
            self._check(tensor)
            self.wrappers += settings.is_wrapped(tensor)
            fake = self.blank(tensor.shape, tensor.stride(), tensor.dtype)
            value = self.value_of(fake)
            value.outside, value.is_phi = tensor, False
            self._known[id(tensor)] = tensor, fake, value
        return self._known[id(tensor)]

    def _check(self, tensor: torch.Tensor) -> None:
        if not self.is_real(tensor):
            refuse(*LEAK)
        self._check_device(tensor.device)
        is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        is_lazy = tensor.is_conj() or tensor.is_neg() or tensor.is_quantized or tensor.is_nested
        if tensor.layout is not torch.strided or is_lazy or not is_plain:
            refuse(
                "a tensor is sparse, nested, quantized, lazily conjugated or of a subclass",
                "Pass a plain dense tensor.",
            )

    def _check_device(self, device: torch.device) -> None:
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        if device.type == "cuda" and self.device.type == "cpu":
            raise OtherDevice(device)
        if device.type == "cpu" and self.device.type != "cpu":
            refuse_read("a copy to the CPU")
        if device.type != self.device.type or (device.index or 0) != (self.device.index or 0):
            refuse(f"the function works on both {self.device} and {device}", "Keep to one device.")

    def constant(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor whose data is known now, and is the same in every call."""
        constant = tensor.detach().to(self.device, copy=True)
        self.value_of(constant).is_constant = True
        return constant

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        with no_torch_function():
            return self._dispatch(function, args, kwargs or {})

    def _dispatch(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function.namespace in ("prim", "profiler"):
            return function(*args, **kwargs)
        if function.namespace == "aten" and _has_kernel(
            function.name(), "CompositeImplicitAutograd"
        ):
            # Inference mode leaves these whole, and what they alias depends on their arguments.
            with self:
                parts = function.decompose(*args, **kwargs)
            if parts is not NotImplemented:
                return parts
        tensors = [leaf for leaf in trees.leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        target = torch.device(kwargs.get("device") or "cpu")
        places = {target.type} if kwargs.get("device") else {t.device.type for t in tensors}
        if places == {"meta"} and self.device.type not in places:
            return _on_meta(function, args, kwargs)
        self._trace.autograd.meet(tensors)
        if target.type != "cpu":
            self._check_device(target)
        if self.device.type != "cpu":
            writes, is_on_cpu = schemas.written(function, args, kwargs), target.type == "cpu"
            if is_on_cpu and all(map(self.is_on_host, tensors)) and self.host.may_write(writes):
                return self.host.run(function, args, kwargs, writes)
            for tensor in writes:
                self.host.trace(tensor)
            is_on_cpu = is_on_cpu and all(tensor.device.type == "cpu" for tensor in tensors)
            args, kwargs = self.host.uploaded(function, args, kwargs, is_on_cpu)
        return self._special(function, args, kwargs)

    def _special(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = function.overloadpacket.__name__
        if name in ("_local_scalar_dense", "equal"):
            return self._answer(name, *args)
        for names, questions, before in self._settings:
            if name.startswith(names) and settings.answers(questions) != before:
                refuse(*SETTINGS)
        if function.namespace == "c10d":
            refuse("this collective is out of gl.jit's sight", "Call torch.distributed directly.")
        if name == "lift_fresh" and self.is_real(args[0]):
            self._check_device(args[0].device)
            if not args[0].untyped_storage().resizable():
                return self._borrow(args[0])
            if args[0].dim():
                return self.record(aten.clone.default, (self.constant(args[0]),), {})
            options = {"dtype": args[0].dtype, "device": self.device}
            return self.record(aten.full.default, ([], args[0].item()), options)
        if name.lstrip("_").startswith("unique") and not args[0].numel():
            return self._of_nothing(function, args, kwargs)
        if name == "where" and args[0].dtype is torch.uint8:
            # PyTorch's kernel takes such a mask, and its rule for shapes does not.
            with self:
                return function(args[0] != 0, *args[1:], **kwargs)
        if name == "_linalg_check_errors":
            with self:
                cause = f"{args[1]}: the matrix is singular or ill-conditioned for this operation"
                return self._trace.fail_if(args[0].any(), torch.linalg.LinAlgError(cause))
        if torch.Tag.inplace_view in function.tags:
            return self._reshape(function, name, args, kwargs)
        if name == "_new_zeros_with_same_feature_meta" and args[1].storage_offset():
            refuse("a view is written in forward mode", "Write to a `.clone()` of it.")
        if name == "as_strided" and len(args) > 3:
            base = self.value_of(args[0]).root.outside
            if base is not None and base.storage_offset():
                refuse("as_strided counts from outside its tensor", "Clone the tensor first.")
        return self.record(function, args, kwargs)

    def _answer(self, name: str, tensor: torch.Tensor, *other: torch.Tensor) -> bool:
        """A test inside one of PyTorch's functions, which `checks` finds the answer to."""
        if self.answers is None or (name != "equal" and tensor.dtype is not torch.bool):
            refuse_read("this operation")
        if other and other[0].shape != tensor.shape:
            return False
        if not self.answers:
            raise Asked
        answer, error = self.answers.pop(0)
        if error is not None:
            with self:
                holds = (tensor == other[0]).all() if other else tensor.reshape(()).clone()
                self._trace.fail_if(~holds if answer else holds, error)
        return answer

    def _of_nothing(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """An operator whose sizes would depend on the data, on a tensor that has none."""
        empty = torch.empty(args[0].shape, dtype=args[0].dtype, device="cpu")

        def made(like: torch.Tensor) -> Any:
            options = {"dtype": like.dtype, "device": args[0].device}
            return self.record(aten.full.default, (like.shape, 0), options)

        return trees.mapped(function(empty, *args[1:], **kwargs), torch.Tensor, made)

    def _borrow(self, tensor: torch.Tensor) -> torch.Tensor:
        """Stands for a tensor over the memory of a NumPy array."""
        constant = self.constant(tensor)
        made = self.record(aten.clone.default, (constant,), {})
        self.borrowed.append((tensor, constant))
        self._trace.keep_unwritten(made, "a tensor that shares a NumPy array's memory")
        return made

    def _reshape(self, function: Any, name: str, args: Any, kwargs: Any) -> torch.Tensor:
        tensor = args[0]
        is_resize = name in ("resize_", "resize_as_") and not kwargs.get("memory_format")
        if is_resize and tensor.shape == tuple(getattr(args[1], "shape", args[1])):
            return tensor
        if name not in _RESHAPES or self.is_real(tensor):
            refuse(f"{name} changes a tensor's shape or memory in place", "Make a new tensor.")
        base = self.value_of(tensor)
        with self._fakes.mode:
            function(*args)
        pure = getattr(
            getattr(aten, name[:-1]), "int" if name == "transpose_" else function._overloadname
        )
        self._know(tensor, traced.View(pure, base, tuple(args[1:])))
        return tensor

    def _know(self, fake: torch.Tensor, view: traced.View | None = None) -> Value:
        value = Value(tuple(fake.shape), fake.stride(), fake.dtype, view)
        self._known[id(fake)] = fake, fake, value
        return value

    def record(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = [
            self._entry(t) for t in trees.leaves((args, kwargs)) if isinstance(t, torch.Tensor)
        ]
        fakes = trees.mapped((args, kwargs), torch.Tensor, lambda tensor: self._entry(tensor)[1])
        returned = self._fakes.infer(function, *fakes)
        autograd = self._trace.autograd
        operand = functools.partial(autograd.value_of, is_recorded=torch.is_grad_enabled())
        plain = trees.mapped((args, kwargs), torch.Tensor, operand)
        plain_args, plain_kwargs = trees.mapped(plain, HostScalar, lambda scalar: scalar.tensor)
        if plain_kwargs.get("device") is not None:
            plain_kwargs["device"] = self.device
        plain_kwargs.pop("pin_memory", None)
        op = Op(function, plain_args, here(), plain_kwargs)
        op.writes = [operand(tensor) for tensor in schemas.written(function, args, kwargs)]
        self.writes += bool(op.writes)
        for tensor in schemas.written(function, args, kwargs):
            if self._entry(tensor)[1].shape != self.value_of(tensor).shape:
                refuse("`out=` changes a tensor's shape", "Give it the result's shape beforehand.")
        originals = {id(fake): tensor for tensor, fake, _ in given}
        memory = given[0][1].untyped_storage() if given else None

        def note(result: Any, item: int | None = None) -> Any:
            if isinstance(result, list | tuple):
                return [note(each, at) for at, each in enumerate(result)]
            if not isinstance(result, torch.Tensor) or id(result) in originals:
                return None
            if result.untyped_storage() is memory:
                return self._view(result, op, given[0][0], item)
            return self._know(result)

        op.results = note(returned)
        if any(value.root.has_unsure_layout for value in op.reads):
            for value in op.makes:
                value.has_unsure_layout = len(value.shape) > 1
        op.has_effect = self._has_effect(function, args, kwargs, returned, op)
        autograd.note_op(op, [each[0] for each in given], schemas.written(function, args, kwargs))
        if op.makes or op.writes or op.has_effect:
            self.block.append(op)
        if isinstance(returned, torch.Tensor):
            return originals.get(id(returned), returned)
        return trees.mapped(returned, torch.Tensor, lambda fake: originals.get(id(fake), fake))

    def _view(self, fake: torch.Tensor, op: Op, source: torch.Tensor, item: int | None) -> None:
        base = self.value_of(source)
        self._trace.autograd.note_view(fake, source, op.function)
        if op.reads[1:]:
            refuse(f"{op.function} makes a view from several tensors", "Use another operation.")
        if op.function in (aten.detach.default, aten.alias.default, aten.lift_fresh.default):
            self._known[id(fake)] = fake, fake, base
        elif op.function is aten.unbind.int:
            self._know(fake, traced.View(aten.select.int, base, ((*op.args, 0)[1], item)))
        else:
            self._know(fake, traced.View(op.function, base, op.args[1:], op.kwargs, item))

    def _has_effect(self, function: Any, args: Any, kwargs: Any, returned: Any, op: Op) -> bool:
        if torch.Tag.nondeterministic_seeded not in function.tags:
            is_silent = returned is None and not op.writes
            return is_silent or function.namespace == "_c10d_functional"
        named = dict(schemas.named(function, args, kwargs))
        if named.get("generator") is not None:
            self.generators.append(named["generator"])
        # Attention and recurrent layers draw only for their dropout.
        rates = [rate for name, rate in named.items() if name in ("dropout_p", "dropout")]
        return not rates or any(rates)


SETTINGS = (
    "the function changes one of PyTorch's global settings, which a launch would not",
    "Change it before the call.",
)
LEAK = (
    "a tensor from another pass or branch was kept where gl.jit cannot follow it, as in a cache",
    "Keep state in variables, lists, dicts or attributes, or fill the cache before the call.",
)
