"""The one place that lists the frameworks, and the call that picks among their kernels."""

from typing import Any

from . import _adoption, _frameworks
from ._cupy import adoption as cupy
from ._cupy.framework import CuPy
from ._errors import ArgumentError, UnsupportedError, fail, type_name
from ._torch.framework import Torch
from ._triton import adoption as triton
from ._warp import adoption as warp
from ._warp.framework import Warp

_frameworks.register(Torch, CuPy, Warp)
_adoption.watchers.update(
    {
        "triton": triton.watch_launches,
        "torch._inductor.runtime.triton_heuristics": triton.watch_inductor,
        "warp": warp.watch_launches,
    }
)
_adoption.at_start.append(cupy.adopt_loaded)
cupy.watch_loads()

_VARIANTS = {"triton": triton.variants, "cupy": cupy.variants, "warp": warp.variants}


def make_guardable(*kernels: Any) -> None:
    """Lets these kernels have the `guarded` lowering on the current GPU, from now on.

    A capture adopts the kernels whose PTX is at hand by itself. This also compiles PTX that is not,
    and makes the twins now.

    Each of the `kernels` is a Triton kernel, a `cupy.RawKernel` or a Warp kernel. That covers the
    Triton variants and the Warp block sizes that have been launched, and Warp's default one. A
    kernel that cannot be guarded raises `UnsupportedError`.
    """
    for kernel in kernels:
        packages = (kind.__module__.partition(".")[0] for kind in type(kernel).__mro__)
        find = next((_VARIANTS[package] for package in packages if package in _VARIANTS), None)
        variants = find(kernel) if find else None
        if variants is None:
            cause = f"{type_name(kernel)} is not a Triton kernel, a cupy.RawKernel or a Warp kernel"
            fail(ArgumentError, cause)
        for module, function, name in variants:
            adopted = module.adopt(function, name)
            if adopted and (why := adopted.make_twin()):
                fail(UnsupportedError, f"the kernel {name} is not guardable: {why}", module.remedy)
