"""What must be caught above PyTorch's operators: reads by the host, indexing, and our numbers."""

import functools
import operator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .. import trees
from ..refusal import here, refuse
from ..state import batches
from . import (
    branches,
    checks,
    choice,
    earlier_graph,
    indexing,
    lists,
    number,
    padded_ops,
    padded_order,
    padded_rows,
    recurrent,
    scalars,
    sparse,
    text,
)
from .choice import DeviceChoice
from .number import DeviceNumber
from .sized import DeviceSized
from .symbolic import Symbolic
from .tails import DeviceTail
from .trace import Trace
from .tracer import refuse_read

_READS = {
    "item": "`.item()`",
    "tolist": "`.tolist()`",
    "numpy": "`.numpy()`",
    "__array__": "NumPy",
    "__bool__": "a test in a comprehension, a generator, a library or a function without source",
    "__int__": "`int()`",
    "__float__": "`float()`",
    "__complex__": "`complex()`",
    "__index__": "a size or a list's index",
    "__contains__": "`in`",
    "__repr__": "text",
    "__format__": "text",
    "__reduce_ex__": "pickling",
}
MOST_LISTED = 256
"""The most elements that `.tolist()` makes into numbers on the device."""
_LAYOUT_READS = ("stride", "is_contiguous", "as_strided")
_BY_LAYOUT = (*_LAYOUT_READS, "contiguous", "reshape", "reshape_as", "flatten", "ravel")
UNSURE_LAYOUT = (
    "a tensor's test decides this tensor's strides, and with them what this operation does",
    "Make it `.contiguous()` in each arm or pass, or take a `.clone()` here.",
)
_ADDRESSES = ("data_ptr", "storage_offset", "__dlpack__", "__cuda_array_interface__")
_FROM_LISTS = ("tensor", "as_tensor", "asarray", "new_tensor")


class Operands(TorchFunctionMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace, self._tracer = trace, trace.tracer
        trace.apply = self._apply

    def _apply(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A call with symbolic values among its arguments."""
        symbols = [leaf for leaf in trees.leaves((args, kwargs)) if isinstance(leaf, Symbolic)]
        with self:
            for symbol in symbols:
                if isinstance(symbol, DeviceChoice):
                    return _for_choice(symbol, function, args, kwargs)
                if sparse.is_sparse(symbol):
                    return sparse.call(function, args, kwargs)
                if isinstance(symbol, DeviceTail):
                    return lists.call(function, args, kwargs)
                if not isinstance(symbol, DeviceNumber | DeviceSized):
                    symbol.refuse()
            name = getattr(function, "__name__", "")
            if any(isinstance(symbol, DeviceSized) for symbol in symbols):
                return padded_ops.call(function, args, kwargs)
            if name in _BY_POSITION:
                return _BY_POSITION[name](*args, **kwargs)
            if name in padded_rows.MAKERS and symbols and not _only_fills(name, args, kwargs):
                return padded_rows.make(function, args, kwargs)
            return (
                scalars.with_numbers(function, args, kwargs)
                if symbols
                else function(*args, **kwargs)
            )

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if (autograd := self._trace.autograd).is_following:
            return autograd.call(function, args, kwargs or {}, self._call)
        return self._call(function, args, kwargs or {})

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if getattr(function, "__name__", "") in (*_FROM_LISTS, "new"):
            function, args, kwargs = scalars.with_lists(function, args, kwargs)
        name = getattr(function, "__name__", "")
        if name.removeprefix("_foreach_").strip("_") in _TAKING_NUMBERS:
            args, kwargs = _numbers_for_tensors(name, args, kwargs)
        if len(args) == 2 and not kwargs:
            args = scalars.with_cpu_scalar(function, args)
        if name in _FROM_LISTS and len(args) == 1 + (name == "new_tensor"):
            args, kwargs = scalars.without_numpys(args, kwargs)
        if name in sparse.MAKERS:
            return sparse.make(sparse.MAKERS[name], *args, **kwargs)
        if any(map(sparse.is_sparse, args[:2])) and sparse.is_work(function):
            return sparse.call(function, args, kwargs)
        symbols = [leaf for leaf in trees.leaves((args, kwargs)) if isinstance(leaf, Symbolic)]
        if not all(isinstance(symbol, DeviceNumber) for symbol in symbols):
            return self._apply(function, args, kwargs)
        if name in ("__get__", "__set__"):
            attribute = getattr(function.__self__, "__name__", "")
            if (name, attribute) == ("__set__", "data"):
                return self._set_data(*args)
            if attribute == "_version":
                refuse("`_version` changes from call to call, unseen", "Read it before the call.")
            _refuse_address(attribute)
        elif name == "__getitem__":
            return self._indexed(indexing.get, args)
        elif name == "__setitem__":
            return self._indexed(indexing.put, args)
        elif name == "__deepcopy__":
            return self._deep_copy(*args)
        elif name in _READS and self._tracer.is_on_host(args[0]):
            with self._tracer.no_dispatch_modes():
                self._tracer.host.read(args[0])
                return function(*args, **kwargs)
        elif name == "item":
            return number.read(args[0], was_read=True)
        elif name == "tolist" and args[0].numel() <= MOST_LISTED:
            return _listed(args[0])
        elif name in _DECIDING and not all(map(self._is_known, args[:2])):
            return _DECIDING[name](*args, **kwargs)
        elif (
            name in _SELECTING and not self._is_known(args[0]) and len(args) == _SELECTING[name][0]
        ):
            with self:
                return _SELECTING[name][1](*args, **kwargs)
        elif name in _READS:
            refuse_read(_READS[name])
        elif name in _ADDRESSES:
            _refuse_address(name)
        elif (
            (name in _BY_LAYOUT or "memory_format" in kwargs) and args and self._is_unsure(args[0])
        ):
            return self._by_layout(function, name, args, kwargs)
        elif function in recurrent.LAYERS and not kwargs:
            return recurrent.apply(self._tracer, function, args)
        elif name == "_make_dual" and not batches.is_under_jvp():
            # A phi would drop its tangent. That of `jvp` is in a wrapper, which no phi takes.
            refuse("the function makes a dual tensor", "Use `torch.func.jvp`.")
        elif name == "backward":
            earlier_graph.check_backward(self._trace, args[0])
        elif function is torch.autograd.grad:
            earlier_graph.watch(self._trace, *args[:2], creates_graph=kwargs["create_graph"])
        elif name in _FROM_LISTS and args and isinstance(args[-1], list | tuple):
            held = [leaf for leaf in trees.leaves(args[-1]) if isinstance(leaf, torch.Tensor)]
            if not all(map(self._tracer.is_on_host, held)):
                return scalars.from_numbers(function, args, kwargs)
            self._note_listed(args[-1])
        if symbols:
            return self._apply(function, args, kwargs)
        if name in _CALLING_BACK:
            return function(*args, **kwargs)
        return checks.with_checks(self._trace, lambda: function(*args, **kwargs))

    def _note_listed(self, items: Any) -> None:
        """PyTorch makes a tensor of a list of CPU tensors without an operator that reads them."""
        for item in filter(self._is_known, trees.leaves(items)):
            self._tracer.host.read(item)

    def _indexed(self, function: Any, args: Any) -> Any:
        self._note_listed(args[1])
        if indexing.is_plain(args[1]) and not isinstance(args[-1], DeviceNumber):
            return (operator.getitem if function is indexing.get else operator.setitem)(*args)
        with self:
            return function(*args)

    def _is_known(self, tensor: Any) -> bool:
        return isinstance(tensor, torch.Tensor) and self._tracer.is_on_host(tensor)

    def _is_unsure(self, tensor: Any) -> bool:
        is_traced = isinstance(tensor, torch.Tensor) and not self._tracer.is_real(tensor)
        return is_traced and self._tracer.value_of(tensor).root.has_unsure_layout

    def _by_layout(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """An operation that gives a view or a copy, which matters only if one is written."""
        if name in _LAYOUT_READS:
            refuse(*UNSURE_LAYOUT)
        result, value_of = function(*args, **kwargs), self._tracer.value_of
        if name in _BY_LAYOUT or name == "to":
            self._trace.maybe_copies.append((value_of(args[0]), value_of(result), here()))
        return result

    def _set_data(self, tensor: torch.Tensor, data: torch.Tensor) -> None:
        # `weight.data -= step` ends by setting the data to itself.
        if self._tracer.value_of(tensor) is not self._tracer.value_of(data):
            refuse(
                "`.data =` gives a tensor other memory", "Use `.data.copy_()` or `.data -= ...`."
            )

    def _deep_copy(self, tensor: torch.Tensor, memo: dict[int, Any]) -> torch.Tensor:
        if not tensor.is_leaf:
            raise RuntimeError(
                "only tensors that are leaves of autograd's graph can be deep copied"
            )
        return memo.setdefault(
            id(tensor), tensor.detach().clone().requires_grad_(tensor.requires_grad)
        )


def _only_fills(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    return "full" in name and isinstance(kwargs.get("fill_value", args[-1]), DeviceNumber)


def _for_choice(chosen: DeviceChoice, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    def call_with(value: Any) -> Any:
        given = trees.mapped((args, kwargs), DeviceChoice, lambda c: value if c is chosen else c)
        return function(*given[0], **given[1])

    name, is_in_place, _ = scalars.operation(function)
    if name in scalars.BINARY and len(args) == 2 and not kwargs:
        other = args[1] if args[0] is chosen else args[0]
        is_written = is_in_place and args[0] is chosen and isinstance(other, torch.Tensor)
        if not is_written and (value := choice.unified(name, chosen, other)) is not None:
            return call_with(value)
    return branches.for_each_option(chosen, call_with)


def _numbers_for_tensors(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """With numbers for the tensors that PyTorch would read on the host."""

    def read(value: Any) -> Any:
        is_unknown = isinstance(value, torch.Tensor) and text.is_unknown(value)
        return number.read(value) if is_unknown and not value.dim() else value

    bounds = (*args[1:], *kwargs.values())
    is_mixed = name.startswith(("clamp", "clip")) and any(map(number.kind_of, bounds))
    if is_mixed or name in ("arange", "narrow") or "full" in name:
        first = name != "arange"
        return (*args[:first], *map(read, args[first:])), {k: read(v) for k, v in kwargs.items()}
    return args, {k: read(v) if k in ("alpha", "beta", "value") else v for k, v in kwargs.items()}


_TAKING_NUMBERS = {"add", "sub", "addcmul", "addcdiv", "addmm", "addmv", "baddbmm", "clamp", "clip"}
_TAKING_NUMBERS |= {"full", "full_like", "new_full", "arange", "narrow"}
_CALLING_BACK = ("backward", "grad")
"""They run the user's code, and so must not be run again."""
_SELECTING: dict[str, tuple[int, Any]] = {
    "nonzero": (1, padded_order.nonzero),
    "where": (1, functools.partial(padded_order.nonzero, as_tuple=True)),
    "masked_select": (2, padded_ops.masked_select),
}
"""The functions that, with so many arguments, give a tensor whose size depends on the data."""
_BY_POSITION: dict[str, Any] = {
    "arange": padded_ops.arange,
    "select": lambda input, dim, index: input[(*[indexing.ALL] * (dim % input.dim()), index)],
    "narrow": indexing.narrow,
    "roll": indexing.roll,
}


def _listed(tensor: torch.Tensor) -> Any:
    return list(map(_listed, tensor)) if tensor.dim() else number.read(tensor, was_read=True)


def _equal(input: torch.Tensor, other: torch.Tensor) -> Any:
    # The GPU's kernel does not look for NaN in a tensor that is compared with itself.
    if input is other and input.is_cuda:
        return True
    return input.shape == other.shape and _all(input == other)


def _all(flags: torch.Tensor) -> DeviceNumber:
    return number.read(flags.all(), was_read=True)


_DECIDING: dict[str, Any] = {
    "equal": _equal,
    "allclose": lambda *args, **kwargs: _all(torch.isclose(*args, **kwargs)),
    "is_nonzero": number.truth,
}
"""PyTorch's functions that give a Python bool."""


def _refuse_address(name: str) -> None:
    if name in _ADDRESSES:
        refuse(
            "a tensor's address goes to code that gl.jit cannot see, such as a Triton kernel",
            "Wrap that code with `torch.library.custom_op`.",
        )
