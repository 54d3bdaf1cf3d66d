"""Warp's fills, as the driver's own nodes."""

import ctypes
import sys
from contextlib import ExitStack
from typing import Any

from ... import _patches
from ..._native import Stream


def record_as_nodes(device: Any, stream: Stream, until: ExitStack) -> None:
    """Warp fills with a closed kernel, which cannot be guarded and holds up all work around it."""
    core = device.runtime.core
    warps = core.wp_memtile_device

    def memtile(context: int, address: int | None, element: Any, width: int, count: int) -> object:
        is_ours = core.wp_cuda_context_get_stream(context) == stream._handle
        is_plain = address and count and width in (2, 4, 8) and address % width == 0
        if not (address and is_plain and is_ours and stream._is_captured()):
            return warps(context, address, element, width, count)
        value = int.from_bytes(ctypes.string_at(element, width), sys.byteorder)
        stream._fill(address, value, width, count)
        return None

    _patches.replace(core, "wp_memtile_device", memtile, until)
