"""Tensors without data, and the results that operators have on them."""

import functools
import threading
from typing import Any

import torch

from ..._frameworks.private import Private
from .. import trees
from ..refusal import refuse
from .host import HostScalar

_fake_mode = Private("torch._subclasses.fake_tensor:FakeTensorMode")
_fake = Private("torch._subclasses.fake_tensor:FakeTensor")
_dynamic_shape = Private("torch._subclasses.fake_tensor:DynamicOutputShapeException")
_needs_data = Private("torch._subclasses.fake_tensor:DataDependentOutputException")
_no_meta = Private("torch._subclasses.fake_tensor:UnsupportedOperatorException")


@functools.cache
def _outlast_threads() -> None:
    """Without a GPU, PyTorch 2.11 keeps a stand-in for CUDA on the first thread that uses fakes.

    Once that thread has ended, any other that uses them crashes. So the first is one that stays.
    """

    def stay() -> None:
        try:
            with _fake_mode():
                pass
        finally:
            is_set.set()
        threading.Event().wait()

    if threading.current_thread() is not threading.main_thread() and not torch.cuda.is_available():
        is_set = threading.Event()
        threading.Thread(target=stay, name="graphloop-fakes", daemon=True).start()
        is_set.wait()


def is_fake(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, _fake.get())


class Fakes:
    def __init__(self) -> None:
        _outlast_threads()
        self.mode = _fake_mode(allow_fallback_kernels=True)
        # Compiled code that asks for their addresses must raise, where it would be given 0.
        self.mode._allow_unsafe_data_ptr_access = False
        self._inferred: dict[object, tuple[Any, ...]] = {}
        """The type of the result of each call that makes one tensor. PyTorch's cache is slower."""

    def new(self, shape: Any, stride: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
        meta = torch.empty_strided(shape, stride, dtype=dtype, device="meta")
        return _fake.get()(self.mode, meta, device)

    def infer(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        fakes = args, kwargs
        key = _signature(function, *fakes)
        if known := self._inferred.get(key):
            return self.new(*known)
        args, kwargs = trees.mapped(fakes, HostScalar, lambda s: self.mode.from_tensor(s.tensor))
        try:
            with self.mode:
                made = function(*args, **kwargs)
            if key and _is_plain_and_new(made, (args, kwargs)):
                self._inferred[key] = made.shape, made.stride(), made.dtype, made.fake_device
            return made
        except _dynamic_shape.get():
            cause = f"the shape of the result of {function} depends on the data"
            remedy = "Keep the shape fixed, as `torch.where` and `masked_fill` do."
        except _needs_data.get():
            cause = f"{function} gives the host a value that depends on the data"
            remedy = "Use an operation that returns a tensor, such as `(a == b).all()`."
        except _no_meta.get():
            cause = f"PyTorch cannot tell the shape of the result of {function}"
            remedy = "Give it one with torch.library.register_fake."
        refuse(cause, remedy)


def _signature(function: Any, args: Any, kwargs: dict[str, Any]) -> object | None:
    """Equal for calls on fake tensors whose results are alike, if this can be told."""

    def part(value: Any) -> object:
        if isinstance(value, _fake.get()):
            flags = value.storage_offset(), value.is_conj(), value.is_neg()
            return value.shape, value.stride(), value.dtype, value.fake_device, flags
        if isinstance(value, list | tuple):
            return tuple(map(part, value))
        return type(value), value

    if function.namespace != "aten" or function._schema.is_mutable or function.is_view:
        return None
    return function, part(args), tuple(kwargs), part([*kwargs.values()]), torch.get_default_dtype()


def _is_plain_and_new(made: Any, given: Any) -> bool:
    if type(made) is not _fake.get() or made.layout is not torch.strided or made.storage_offset():
        return False
    tensors = (leaf for leaf in trees.leaves(given) if isinstance(leaf, torch.Tensor))
    is_new = all(tensor.untyped_storage() is not made.untyped_storage() for tensor in tensors)
    return is_new and not (made.is_conj() or made.is_neg() or made._is_zerotensor())
