"""Which captures stay Warp's own, and the warning that says so."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ... import _native
from ..._capture import scopes
from ..._capture.recording import is_launched_without_upload
from ..._errors import caller
from ..._frameworks import streams
from ..._warnings import warn


class Reason(NamedTuple):
    cause: str
    remedy: str = "It runs as it does without graphloop."


ANOTHER_IS_OPEN = Reason("another capture is open", "End that one first.")
NEEDS_ITS_STREAM = Reason("that call needs PyTorch's own stream")
IS_REPEATED = Reason(
    "it is made anew every few launches, which is too soon for another plan to pay",
    "It runs as it does without graphloop. To gain, capture once and launch many times.",
)


def reason(warp: Any, given: dict[str, Any], can_loop: Callable[[], bool]) -> Reason | None:
    """Why graphloop cannot serve `capture_begin` with these arguments, if it cannot."""
    if given.get("apic"):
        return Reason("Warp records its own list of calls with apic=True")
    stream = given.get("stream")
    device = warp.get_device(given.get("device")) if stream is None else stream.device
    if not device.is_cuda:
        return Reason("it is of the CPU")
    if not _native.has_gpu():
        return Reason("graphloop cannot use this GPU", "`graphloop doctor` says why.")
    # A recording makes its stream and its device current, which Warp's capture does not.
    if device != warp.get_device() or stream not in (None, device.stream):
        return Reason("its stream is not Warp's current one", "Put wp.ScopedStream around it.")
    if not device.is_primary:
        return Reason("its CUDA context is not the GPU's primary one")
    if device.captures or scopes.innermost():
        return ANOTHER_IS_OPEN
    if _is_for_jax():
        return Reason("Warp's JAX callback launches the graph from native code")
    if not device.stream.cuda_stream:
        return Reason("it is of the legacy default stream", "Put wp.ScopedStream around it.")
    if not given.get("external"):
        return ANOTHER_IS_OPEN if device.stream.is_capturing else None
    outer = streams.convert(device.stream)
    if not (outer._is_captured() and is_launched_without_upload(outer) and can_loop()):
        return Reason("external=True is served only inside torch.cuda.graph, from CUDA 12.4")
    return None


class Warnings:
    """Gives one for each line and reason, although a program may capture in every frame."""

    def __init__(self) -> None:
        self._given: set[tuple[tuple[str, int], Reason]] = set()

    def warn_once(self, why: Reason) -> None:
        if (key := (caller(), why)) not in self._given:
            self._given.add(key)
            cause = f"at {_warps_call()}, the capture is left to Warp, because {why.cause}"
            warn(cause, why.remedy)


def _warps_frames() -> list[Any]:
    """Those between graphloop and the code that called Warp, innermost first."""
    frames = []
    frame: Any = sys._getframe()
    while frame and (name := frame.f_globals.get("__name__", "")).startswith(
        ("graphloop.", "warp.")
    ):
        if name.startswith("warp."):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _warps_call() -> str:
    """The function or class of Warp's that the program called."""
    for frame in reversed(_warps_frames()):
        owner = frame.f_locals.get("self")
        return f"Warp's {frame.f_code.co_name if owner is None else type(owner).__name__}"
    return "Warp's capture_begin"


def _is_for_jax() -> bool:
    return any(".jax" in frame.f_globals["__name__"] for frame in _warps_frames())
