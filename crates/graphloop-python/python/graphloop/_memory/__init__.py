"""The memory of a recording: who owns it, and when it may be used again."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .._native import Allocations, Stream
from .arena import Allocator, Layout, Span
from .pool import Pool
from .reuse import Point, Reuse
from .shelter import Shelter

# Each later arm copies what the earlier arms sheltered, so a large switch stops sharing.
_MOST_SHELTERS = 16

Mark = list[tuple[Reuse, Point]]


class Scratch:
    """What the frameworks allocate during one recording. All that it uses is added to `kept`."""

    def __init__(self, stream: Stream, kept: list[object], pool: Pool, is_embedded: bool) -> None:
        self._stream, self._kept, self._pool, self._is_embedded = stream, kept, pool, is_embedded
        # Only CUDA lets a copy be put at the start of another's graph.
        self._may_share = not is_embedded or stream.backend == "cuda"
        self._bounds = Allocations()
        self._reuses: list[Reuse] = []
        # The shelters made within the top level, and then each open construct and body in turn.
        self._sheltered: list[list[Shelter]] = [[]]
        self._is_rehearsing = False
        self.lacks_shelters = False
        """Whether a rehearsal has left out a shelter."""

    @contextmanager
    def serving(self, allocator: Allocator) -> Iterator[None]:
        """Surrounds the recording, for one framework."""
        reuse = Reuse(allocator, self._pool.take(allocator.name), self._is_embedded)
        self._kept += [self._pool, reuse.used]
        self._reuses.append(reuse)
        try:
            yield
        finally:
            self._reuses.remove(reuse)
            self._pool.give(allocator.name, reuse.close())

    def open(self) -> None:
        """The first step of a recording."""
        self._stream._bound_by(self._bounds)

    @contextmanager
    def construct(self) -> Iterator[None]:
        """Surrounds a control call."""
        for reuse in self._reuses:
            reuse.allocator.before_cut()
        self._sheltered.append([])
        try:
            yield
        finally:
            inside = self._sheltered.pop()
        for shelter in inside:
            shelter.restore(self._stream)
        self._sheltered[-1] += inside

    @contextmanager
    def body(self) -> Iterator[None]:
        """Surrounds one body of a control call."""
        of_construct = self._sheltered[-1]
        for shelter in of_construct:
            shelter.restore(self._stream)
        for reuse in self._reuses:
            reuse.open_body(self._may_share and len(of_construct) < _MOST_SHELTERS)
        self._sheltered.append([])
        try:
            yield
        finally:
            of_construct += self._sheltered.pop()
            clashes: list[Span] = []
            for reuse in self._reuses:
                reuse.allocator.before_cut()
                clashes += reuse.close_body()
        if self._is_rehearsing:
            self.lacks_shelters |= bool(clashes)
        else:
            of_construct += (Shelter(self._stream, span) for span in clashes)
        for shelter in of_construct:
            shelter.save(self._stream)

    @contextmanager
    def rehearsing(self) -> Iterator[bool]:
        """Surrounds the calls of a checked loop's body, and yields whether it is the outermost."""
        is_outermost, self._is_rehearsing = not self._is_rehearsing, True
        try:
            yield is_outermost
            assert not (is_outermost and self.lacks_shelters), "the last call was a rehearsal"
        finally:
            if is_outermost:
                self.end_rehearsal()
        for reuse in self._reuses:
            reuse.settle()

    def end_rehearsal(self) -> None:
        """Makes bodies get their shelters again."""
        self._is_rehearsing = self.lacks_shelters = False

    def mark(self) -> Mark:
        """The moment before a loop's body."""
        return [(reuse, reuse.point()) for reuse in self._reuses]

    def rewind(self, mark: Mark) -> None:
        """Gives the next call of that body the memory that the last one had."""
        for reuse, point in mark:
            reuse.rewind(point)

    def made_since(self, mark: Mark, but: Iterable[Span]) -> list[Span]:
        """The memory in which the last call may have made arrays. Those of `but` are earlier."""
        arenas = [arena for reuse, point in mark for arena in reuse.since(point)]
        earlier = {*but, *(span for _, then, _ in arenas for span in then)}
        return _without([span for owned, _, _ in arenas for span in owned], sorted(earlier))

    def blocks_since(self, mark: Mark, addresses: dict[int, int | None]) -> dict[int, Span]:
        """The block that holds each address, if the last call's arenas have gained it."""
        arenas = (arena for reuse, point in mark for arena in reuse.since(point))
        blocks = sorted(span for _, then, now in arenas for span in set(now) - set(then))
        found = {}
        for key, address in addresses.items():
            begun = bisect_right(blocks, address or 0, key=lambda block: block.address)
            if address and begun and address < blocks[begun - 1].end:
                found[key] = blocks[begun - 1]
        return found

    def owned(self) -> list[Span]:
        """All the memory that the recording has allocated from so far."""
        return [span for layout in self._layouts() for span in layout.owned]

    def _layouts(self) -> Iterator[Layout]:
        return (arena.layout() for reuse in self._reuses for arena in reuse.used)

    def add_bounds(self, blocks: list[Span]) -> None:
        """Tells apart allocations that the driver takes for one, and that outlast the recording."""
        self._bounds.add([*blocks])

    def close(self) -> None:
        """The last step of a recording."""
        for reuse in self._reuses:
            reuse.allocator.before_cut()
            self._bounds.add([*reuse.allocator.bounds()])
        self._kept += self._sheltered[0]
        if not self._is_embedded:
            self.save_at_start(self._stream)

    def save_at_start(self, stream: Stream) -> None:
        """Makes the graph that `stream` is capturing begin by filling the shelters."""
        for shelter in self._sheltered[0]:
            shelter.save(stream, at_start=True)


def _without(spans: list[Span], holes: list[Span]) -> list[Span]:
    """What is left of the spans. The holes are sorted, and each lies within one span or outside."""
    left = []
    for start, size in spans:
        end = start + size
        first = bisect_right(holes, start - 1, key=lambda hole: hole.address)
        last = bisect_right(holes, end - 1, key=lambda hole: hole.address)
        for hole in holes[first:last]:
            left.append(Span(start, hole.address - start))
            start = max(start, hole.end)
        left.append(Span(start, end - start))
    return [span for span in left if span.size > 0]
