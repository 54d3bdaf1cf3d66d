"""PyTorch's FFT plans in a recording. The native module's `fft_plans.rs` keeps them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from .. import _native
from .._errors import CaptureError, fail


@contextmanager
def recording(torch: Any, device: int, kept: list[object]) -> Iterator[None]:
    """Surrounds a recording, whose graph keeps what this adds to `kept`."""
    with closing(_native.FftPlans()) as plans:
        kept.append(plans)
        yield
    if plans.are_kept:
        return
    cache = torch.backends.cuda.cufft_plan_cache[device]
    if cache.size or not cache.max_size:
        fail(
            CaptureError,
            "the graph may use an FFT plan, which this build of PyTorch could destroy under it",
            "Use a build that loads cuFFT as a shared library, as PyTorch's CUDA wheels do. If the "
            "graph has no FFT, call `torch.backends.cuda.cufft_plan_cache.clear()` first.",
        )
