"""Handing the PTX of Triton, CuPy and Warp kernels to the library, which makes twins of them."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from . import _native, _streams
from ._errors import ArgumentError, UnsupportedError, fail, type_name

_WARP_BLOCK = 256


class _Compiled(NamedTuple):
    device: int
    function: int
    name: str
    ptx: str | bytes
    fmad: bool
    owner: object
    """What keeps the function loaded."""


# Never emptied: after an unload, the driver could give a function's handle to another kernel.
_adopted: dict[tuple[int, int], tuple[_native.Kernel, object]] = {}


def make_guardable(*kernels: Any) -> None:
    """Lets these kernels have the `guarded` lowering on the current GPU, from now on.

    Each is a Triton kernel, a `cupy.RawKernel` or a Warp kernel. That covers the Triton variants
    and the Warp block sizes that have been launched, and Warp's default one. A kernel that cannot
    be guarded raises `UnsupportedError`.
    """
    for kernel in kernels:
        packages = (kind.__module__.partition(".")[0] for kind in type(kernel).__mro__)
        read = next((_READERS[package] for package in packages if package in _READERS), _unknown)
        for compiled in read(kernel):
            _adopt(compiled)


def _adopt(compiled: _Compiled) -> None:
    device, function, name, ptx, fmad, owner = compiled
    if (device, function) not in _adopted:
        text = ptx.encode() if isinstance(ptx, str) else ptx
        _adopted[device, function] = (
            _streams.spare(device)._adopt(function, text, name, fmad),
            owner,
        )
    if why := _adopted[device, function][0].why_not_guardable:
        _refuse(name, why)


def _refuse(name: str, why: str, remedy: str = "") -> NoReturn:
    fail(UnsupportedError, f"the kernel {name} is not guardable: {why}", remedy)


def _unknown(kernel: Any) -> NoReturn:
    cause = f"{type_name(kernel)} is not a Triton kernel, a cupy.RawKernel or a Warp kernel"
    fail(ArgumentError, cause)


def _triton(kernel: Any) -> Iterator[_Compiled]:
    device = _streams.current_device("torch")
    # Autotuners and heuristics wrap the kernel.
    inner = kernel
    while not hasattr(inner, "device_caches") and hasattr(inner, "fn"):
        inner = inner.fn
    if hasattr(inner, "device_caches"):
        variants = list(inner.device_caches[device][0].values())
    else:
        variants = [kernel] if hasattr(kernel, "asm") else _unknown(kernel)
    variants = [variant for variant in variants if variant.function is not None]
    if not variants:
        fail(ArgumentError, "the Triton kernel has not been compiled", "Launch it once first.")
    for variant in variants:
        if "ptx" not in variant.asm:
            _refuse(variant.name, "it was not compiled through PTX")
        if getattr(variant.metadata, "ptx_options", None):
            _refuse(variant.name, "it has ptx_options, which its twin would lack")
        fmad = variant.metadata.enable_fp_fusion
        yield _Compiled(device, variant.function, variant.name, variant.asm["ptx"], fmad, variant)


def _cupy(kernel: Any) -> Iterator[_Compiled]:
    cupy = importlib.import_module("cupy")
    if not isinstance(kernel, cupy.RawKernel):
        _unknown(kernel)
    state, function, device = kernel.__getstate__(), kernel.kernel, cupy.cuda.Device()
    if str(state["file_path"]).endswith(".ptx"):
        ptx = Path(state["file_path"]).read_bytes()
    elif state["file_path"] or kernel.backend != "nvrtc":
        _refuse(kernel.name, "it was neither compiled by NVRTC nor loaded from PTX")
    elif state["jitify"] or state["translate_cucomplex"]:
        _refuse(kernel.name, "CuPy rewrites its source, for jitify or translate_cucomplex")
    else:
        # CuPy keeps only machine code, so this compiles the source again with the same options.
        options = cupy._core.core.assemble_cupy_compiler_options(kernel.options)
        options += ("-ftz=true", "--device-as-default-execution-space")
        options += (f"-arch=compute_{device.compute_capability}",)
        program = cupy.cuda.compiler._NVRTCProgram(
            kernel.code, name_expressions=state["name_expressions"], method="ptx"
        )
        ptx = program.compile(options)[0]
    fmad = not any(option.lstrip("-") == "fmad=false" for option in kernel.options)
    yield _Compiled(device.id, function.ptr, kernel.name, ptx, fmad, function)


def _warp(kernel: Any) -> Iterator[_Compiled]:
    warp = importlib.import_module("warp")
    if not isinstance(kernel, warp.Kernel):
        _unknown(kernel)
    variants = list(kernel.overloads.values()) if kernel.is_generic else [kernel]
    if not variants:
        fail(ArgumentError, "the generic Warp kernel has no overload", "Launch it once first.")
    device, module = warp.get_cuda_device(_streams.current_device("warp")), kernel.module
    # A module is compiled once for each block size that it is launched with.
    blocks = {block for context, block in module.execs if context == device.context}
    for block in sorted(blocks | {_WARP_BLOCK}):
        loaded = module.load(device, block)
        if loaded is None:
            _refuse(kernel.key, "its module does not compile")
        path = _warp_ptx(warp, module, loaded)
        if not path.exists():
            remedy = 'Set warp.config.cuda_output = "ptx" before the module is loaded.'
            _refuse(kernel.key, "Warp's cache does not have its PTX", remedy)
        mangle = getattr(loaded, "get_kernel_mangled_name", warp.Kernel.get_mangled_name)
        for variant in variants:
            function = loaded.get_kernel_hooks(variant).forward
            name = f"{mangle(variant)}_cuda_kernel_forward"
            yield _Compiled(device.ordinal, function, name, path.read_bytes(), True, loaded)


def _warp_ptx(warp: Any, module: Any, loaded: Any) -> Path:
    """Where the PTX of a loaded module should be."""
    device = loaded.device
    if not getattr(loaded, "binary_path", None):
        # Earlier releases do not note the file.
        stem = f"wp_{module.name}_{loaded.module_hash.hex()[:7]}"
        arch = min(device.arch, warp.config.ptx_target_arch or device.runtime.default_ptx_arch)
        return Path(warp.config.kernel_cache_dir, stem, f"{stem}.sm{arch}.ptx")
    path = Path(loaded.binary_path).with_suffix(".ptx")
    if not path.exists() and path.is_relative_to(warp.config.kernel_cache_dir):
        # On a driver that is older than its compiler, Warp keeps only machine code.
        options = module.resolved_options[loaded.block_dim]
        module._compile(device, path.parent, path.name, loaded.compile_arch, options=options)
    return path


_READERS = {"triton": _triton, "cupy": _cupy, "warp": _warp}
