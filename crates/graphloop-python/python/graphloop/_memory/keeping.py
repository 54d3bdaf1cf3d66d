"""Keeps the earlier arrays that a recording uses, so that none is freed under its graph.

No framework tells which arrays its kernels were given, but the recorded nodes hold their addresses.
So all arrays are held while the recording lasts, and then only those that a node points into.
"""

from bisect import bisect_left
from collections.abc import Iterable
from functools import partial

from .arena import Span
from .census import Census, Owner, unknown

Used = tuple[list[int], list[int]] | None
"""The addresses in some nodes, of device memory and of pinned memory.

It is `None` if the driver does not show them, and then every array is kept.
"""


class Addresses:
    """A set of addresses that can be asked about ranges."""

    def __init__(self, addresses: Iterable[int]) -> None:
        self.sorted = sorted(set(addresses))

    def meet(self, span: Span) -> bool:
        """Whether one of them lies in the span."""
        return bool(self._within(span))

    def without(self, spans: Iterable[Span]) -> "Addresses":
        """Those that lie in none of the spans."""
        gone = {index for span in spans for index in self._within(span)}
        return Addresses(at for index, at in enumerate(self.sorted) if index not in gone)

    def _within(self, span: Span) -> range:
        return range(bisect_left(self.sorted, span.address), bisect_left(self.sorted, span.end))


class Keeping:
    """The arrays of one recording."""

    def __init__(self, censuses: list[Census], device: int, is_embedded: bool) -> None:
        self._censuses, self._where = censuses, (device, is_embedded)
        self._held = [owner for census in censuses for owner in census.everything(*self._where)]

    def close(self, used: list[Used], own: list[Span]) -> list[object]:
        """What the graph must keep. `own` is the memory of its arenas."""
        held, known = self._held, [each for each in used if each is not None]
        if len(known) < len(used):
            found = (owner for census in self._censuses for owner in census.of(unknown))
            return [owner.value for owner in (*held, *found)]
        device = Addresses(at for each in known for at in each[0]).without(own)
        pinned = Addresses(at for each in known for at in each[1])
        for census in self._censuses if device.sorted else ():
            device = device.without(census.not_to_keep(*self._where))
        kept = [owner for owner in held if device.meet(owner.span) or pinned.meet(owner.span)]
        pinned = pinned.without(owner.span for owner in kept)
        device = device.without(owner.span for owner in kept)
        for census in self._censuses if device.sorted else ():
            device = device.without(census.vacant(self._where[0]))
        # The rest is another library's memory that an array wraps, or was allocated meanwhile.
        for census in self._censuses:
            if (wanted := pinned if census.is_pinned else device).sorted:
                found_now = census.of(partial(_unexplained, wanted))
                kept += (owner for owner in found_now if wanted.meet(owner.span))
        return [owner.value for owner in kept]

    def blocks(self, kept: list[object]) -> list[Span]:
        """The blocks of the frameworks' allocators that some of these owners stand for."""
        return [block for census in self._censuses for block in census.blocks(kept)]


def _unexplained(wanted: Addresses, owners: list[Owner]) -> list[int]:
    return wanted.without(owner.span for owner in owners).sorted
