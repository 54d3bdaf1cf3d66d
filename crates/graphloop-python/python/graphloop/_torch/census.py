"""The storages behind PyTorch's tensors."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from .._frameworks.private import Private
from .._memory.arena import Span
from .._memory.census import Census, Owner, unknown
from . import snapshots, workspaces
from .snapshots import DEFAULT_POOL

_plain_tensors = Private("torch._C:DisableTorchFunction")

# The tensors that a sparse one is made of, by its layout.
_BY_ROWS = ("crow_indices", "col_indices", "values")
_BY_COLUMNS = ("ccol_indices", "row_indices", "values")
_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": _BY_ROWS,
    "torch.sparse_bsr": _BY_ROWS,
    "torch.sparse_csc": _BY_COLUMNS,
    "torch.sparse_bsc": _BY_COLUMNS,
}


class OnDevice(Census):
    """A storage stands for its tensors, to which `swap_tensors` allows no weak reference."""

    def __init__(self, torch: Any) -> None:
        super().__init__()
        self._torch, self.kinds = torch, (torch.Tensor, torch.UntypedStorage)

    def handles(self, arrays: list[Any]) -> Iterable[Any]:
        return storages(self._torch, arrays)

    def owner(self, handle: Any) -> Owner:
        return Owner(Span(_address(handle), handle.nbytes()), handle)

    def unexplained(self, device: int, is_embedded: bool) -> Callable[[list[Owner]], set[object]]:
        if not snapshots.has_pools():
            return unknown
        segments = [s for s in _segments(device) if not (is_embedded and _is_private(s))]
        live: set[object] = {block["address"] for block in snapshots.live_blocks(segments)}
        live -= workspaces.addresses()
        return lambda owners: live - {owner.span.address for owner in owners}

    def not_to_keep(self, device: int, is_embedded: bool) -> Iterable[Span]:
        segments = _segments(device) if is_embedded and snapshots.has_pools() else []
        return [Span(s["address"], s["total_size"]) for s in segments if _is_private(s)]

    def vacant(self, device: int) -> Iterable[Span]:
        segments = _segments(device) if snapshots.has_pools() else []
        blocks = (block for segment in segments for block in segment["blocks"])
        return [Span(b["address"], b["size"]) for b in blocks if b["state"] != "active_allocated"]


class Pinned(Census):
    is_pinned = True

    def __init__(self, torch: Any) -> None:
        super().__init__()
        self._torch, self.kinds = torch, (torch.Tensor,)
        self._count = 0

    def unexplained(self, device: int, is_embedded: bool) -> Callable[[list[Owner]], set[object]]:
        # This allocator lists no blocks, so each new count of its allocations calls for a search.
        count = self._torch.cuda.host_memory_stats().get("active_requests.allocated", 0)
        new, self._count = {count} - {self._count}, count
        return lambda _: new

    def handles(self, arrays: list[Any]) -> Iterable[Any]:
        found = []
        with _plain_tensors():
            for tensor in arrays:
                with suppress(RuntimeError, ValueError):
                    found += [tensor.untyped_storage()] if tensor.is_cpu else []
        return [storage for storage in found if storage.device.type == "cpu" and _address(storage)]

    def owner(self, handle: Any) -> Owner:
        return Owner(Span(_address(handle), handle.nbytes()), handle)


def storages(torch: Any, arrays: list[Any]) -> list[Any]:
    """Those on a GPU that some tensors and storages keep."""
    found = [each for each in arrays if isinstance(each, torch.UntypedStorage)]
    with _plain_tensors():
        tensors = [each for each in arrays if isinstance(each, torch.Tensor) and each.is_cuda]
        for tensor in _with_autograds(tensors):
            # Batched tensors and wrappers, among others, have no storage to show.
            with suppress(RuntimeError, ValueError):
                names = _PARTS.get(str(tensor.layout))
                parts = [getattr(tensor, name)() for name in names] if names else [tensor]
                found += [part.untyped_storage() for part in parts]
    return [storage for storage in found if storage.device.type == "cuda" and _address(storage)]


def _address(storage: Any) -> int:
    try:
        return int(storage.data_ptr())
    except RuntimeError:
        return 0


def _segments(device: int) -> list[dict[str, Any]]:
    return [segment for segment in snapshots.segments() if segment["device"] == device]


def _is_private(segment: dict[str, Any]) -> bool:
    return tuple(segment["segment_pool_id"]) != DEFAULT_POOL


def _with_autograds(tensors: list[Any]) -> Iterator[Any]:
    """The tensors, their gradients, and what is saved for their backward passes."""
    yield from tensors
    ahead, seen = [], set()
    for tensor in tensors:
        # PyTorch refuses to name the node of a view that it cannot differentiate anyway.
        with suppress(RuntimeError):
            if tensor.requires_grad and (node := tensor.grad_fn) is not None:
                ahead.append(node)
            elif tensor.requires_grad and tensor.grad is not None:
                yield tensor.grad
    while ahead:
        if (node := ahead.pop()) is None or node in seen:
            continue
        seen.add(node)
        with suppress(RuntimeError):
            ahead += (earlier for earlier, _ in node.next_functions)
            kind: Any = type(node)
            for saved in (getattr(node, name) for name in _names_of_saved(kind)):
                held = (one.data for one in (saved if isinstance(saved, tuple) else [saved]))
                yield from (one for one in held if hasattr(one, "untyped_storage"))


@functools.lru_cache(maxsize=1024)
def _names_of_saved(kind: type) -> list[str]:
    """These show a saved tensor without running the hook that would unpack it."""
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
