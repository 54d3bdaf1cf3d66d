"""Finds the Warp objects that own memory, for a graph to keep those that it uses."""

from collections.abc import Iterable, Iterator
from typing import Any

from .. import _frameworks
from .._frameworks import streams
from .._memory.arena import Span
from .._memory.census import Census, Owner


class OnDevice(Census):
    """Arrays, and the structures that kernels know by the address of their descriptor."""

    def __init__(self, warp: Any) -> None:
        super().__init__()
        self.kinds = (warp.array, warp.Bvh, warp.HashGrid, warp.Mesh, warp.Volume)

    def handles(self, arrays: list[Any]) -> Iterable[Any]:
        return [each for each in arrays if _span(each).size and each.device.is_cuda]

    def owner(self, handle: Any) -> Owner:
        return Owner(_span(handle), handle)

    def blocks(self, values: list[Any]) -> Iterator[Span]:
        """Those of the other frameworks' arrays that Warp's wrap."""
        for array in values:
            fields = vars(array) if isinstance(array, self.kinds) else {}
            wrapped = fields.get("_tensor", fields.get("_ref"))
            if wrapped is None or isinstance(wrapped, self.kinds) or not array.device.is_cuda:
                continue
            # While a framework's stream is captured, its blocks may have had other neighbours.
            owner, device = _frameworks.owner_of(wrapped), array.device.ordinal
            is_idle = owner and not streams.current(device, owner.name)[0]._is_captured()
            if owner and is_idle and (origin := owner.origin(wrapped, is_alone=False)):
                yield Span(origin.address, origin.size)


class OnHost(OnDevice):
    """Arrays of the CPU. A graph's copies may use pageable ones too."""

    is_pinned = True

    def __init__(self, warp: Any) -> None:
        super().__init__(warp)
        self.kinds = (warp.array,)

    def handles(self, arrays: list[Any]) -> Iterable[Any]:
        return [each for each in arrays if _span(each).size and not each.device.is_cuda]

    def holding(self, address: int) -> list[object]:
        """The arrays that an address lies in."""

        def holders(owners: list[Owner]) -> list[object]:
            return [value for span, value in owners if span.address <= address < span.end]

        return holders(self.of(lambda owners: () if holders(owners) else [address]))


def _span(value: Any) -> Span:
    """It is empty for a type annotation, and for an object that is still being made."""
    fields = vars(value)
    if fields.get("device") is None:
        return Span(0, 0)
    if address := fields.get("ptr"):
        return Span(address, fields.get("capacity") or 0)
    descriptor = fields.get("id")
    return Span(descriptor, 1) if isinstance(descriptor, int) and descriptor else Span(0, 0)
