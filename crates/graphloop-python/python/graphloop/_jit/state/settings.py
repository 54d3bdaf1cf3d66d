"""PyTorch's global settings that change what a function does."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

from ..._frameworks.private import Private

Question: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]
"""A function that reads a setting, and its arguments."""

_precision = Private("torch._C:_get_fp32_precision_getter")
_is_deterministic = Private("torch._C:_get_deterministic_algorithms")
_is_any_autocast = Private("torch._C:_is_any_autocast_enabled")
_count_modes = Private("torch._C:_len_torch_function_stack")
_mode_at = Private("torch._C:_get_function_stack_at")
_count_dispatch_modes = Private("torch._C:_len_torch_dispatch_stack")
_has_transform = Private("torch._C:_are_functorch_transforms_active")
_layers = Private("torch._C:_functorch.get_interpreter_stack")
is_wrapped = Private("torch._C:_functorch.is_functorch_wrapped_tensor")
_is_scripting = Private("torch._C:_is_tracing")
_DefaultDevice = Private("torch.utils._device:DeviceContext")
_current_gpu = Private("torch._C:_cuda_getDevice")


def _getters(*names: str) -> list[Private]:
    return [Private(f"torch._C:_get_{name}") for name in names]


_BLAS = _getters(
    "blas_preferred_backend",
    "cublas_allow_bf16_reduced_precision_reduction",
    "cublas_allow_fp16_accumulation",
    "cublas_allow_fp16_reduced_precision_reduction",
)
_CONVOLUTION = _getters("cudnn_benchmark", "cudnn_deterministic", "cudnn_enabled", "mkldnn_enabled")
_ATTENTION = _getters(
    *(f"{kernel}_sdp_enabled" for kernel in ("cudnn", "flash", "math", "mem_efficient")),
    "math_sdp_allow_fp16_bf16_reduction",
    "sdp_priority_order",
)
_SOLVERS = _getters("linalg_preferred_backend")


def _asking(getters: Iterable[Private]) -> list[Question]:
    return [(getter.get(), ()) for getter in getters]


def answers(questions: Iterable[Question]) -> tuple[Any, ...]:
    return tuple(function(*args) for function, args in questions)


def of_products() -> list[Question]:
    """Those that a matrix product reads when it runs."""
    return [*_asking(_BLAS), (_precision.get(), ("cuda", "matmul"))]


def of_convolutions() -> list[Question]:
    """Those that a convolution reads when it runs."""
    return [*_asking(_CONVOLUTION), *((_precision.get(), ("cuda", op)) for op in ("conv", "rnn"))]


def of_program(operators: set[str], device: torch.device) -> list[Question]:
    """Those that have chosen the kernels of these operators. Calls pay to watch only these."""

    def has(*words: str) -> bool:
        return any(word in name for name in operators for word in words)

    is_opaque = any(not name.startswith("aten.") for name in operators)
    found = _asking([_current_gpu] if device.type == "cuda" else [])
    if is_opaque or has("mm", "mv", "dot"):
        found += _asking(_BLAS)
    if is_opaque or has("conv", "batch_norm", "rnn", "lstm", "gru", "grid_sampler", "ctc"):
        found += of_convolutions()
    # The plainest form of attention leaves only its softmax to be known by.
    if is_opaque or has("attention", "_safe_softmax"):
        found += _asking(_ATTENTION)
    if is_opaque or has("linalg", "cholesky", "solve"):
        found += _asking(_SOLVERS)
    return found


def general() -> list[Question]:
    """Those that may change which operators any function runs."""
    found: list[Question] = [
        (torch.is_grad_enabled, ()),
        (torch.is_inference_mode_enabled, ()),
        (torch.get_default_dtype, ()),
        (_precision.get(), ("cuda", "matmul")),
        *_asking([_is_deterministic, _is_any_autocast]),
    ]
    for device in ("cuda", "cpu") if _is_any_autocast() else ():
        found.append((torch.is_autocast_enabled, (device,)))
        found += [(torch.get_autocast_dtype, (device,))] * torch.is_autocast_enabled(device)
    return found


def _attribute(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


_SETTABLE: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_default_device, torch.set_default_device),
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    (torch.get_num_threads, torch.set_num_threads),
    *(
        _attribute(torch.backends.cudnn, name)
        for name in ("enabled", "benchmark", "deterministic", "allow_tf32")
    ),
]


def saved() -> Callable[[], bool]:
    """What puts back the settings that programs set by hand, and says whether it had to."""
    before = []
    for get, put in _SETTABLE:
        # PyTorch's older getters of precision refuse to answer once its newer setters are in use.
        with contextlib.suppress(RuntimeError):
            before.append((get, put, get()))

    def restore() -> bool:
        changed = []
        for get, put, was in before:
            with contextlib.suppress(RuntimeError):
                changed += [put(was)] if get() != was else []
        return bool(changed)

    return restore


def _modes() -> list[tuple[type, object]]:
    """Those above the operators, of which the default device is one."""
    modes = map(_mode_at.get(), range(_count_modes()))
    return [(type(mode), getattr(mode, "device", None)) for mode in modes]


def _transforms() -> list[Question]:
    return [
        *_asking([_count_dispatch_modes, _has_transform, _is_scripting]),
        (vars(forward_ad).get, ("_current_level",)),
    ]


def is_transformed() -> bool:
    """Whether something around the call must see each operator, as `vmap` and `make_fx` must."""
    *are_active, dual_level = answers(_transforms())
    has_mode = any(kind is not _DefaultDevice.get() for kind, _ in _modes())
    return any(are_active) or dual_level >= 0 or has_mode


def is_differentiating() -> bool:
    """Whether forward mode, or any transform of `torch.func` but `vmap`, is around the call."""
    kinds = (layer.key().name for layer in _layers() or ())
    return vars(forward_ad)["_current_level"] >= 0 or any(kind != "Vmap" for kind in kinds)


def of_every_call() -> list[Question]:
    """The general ones, and those that tell what surrounds a call."""
    modes: Question = (_modes if _count_modes() else _count_modes.get()), ()
    return [*general(), *_transforms(), modes]
