"""Finds the captures that a program makes anew in every frame, which are best left to Warp.

Such a graph is gone before tuning could gain anything, and a recording takes longer than Warp's own
capture. A call stack is left to Warp only while it keeps capturing the same modules, and only if
none of its graphs has needed what Warp's own lack.
"""

import functools
import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

IN_A_ROW = 4
"""The short-lived graphs after which a call stack's next capture is Warp's."""
FEW_LAUNCHES = 32
"""Tuning takes about this many."""
_MOST_STACKS = 256
_ATTRIBUTE = "_graphloop_life"


class Site:
    """A call stack that captures."""

    def __init__(self) -> None:
        self.short_lived = 0
        self.modules: frozenset[int] = frozenset()
        self.needs_graphloop = self.has_warned = False

    def is_for_warp(self) -> bool:
        """Whether its next capture is to be Warp's own."""
        # Without modules, nothing says that it is the same work each time.
        return self.short_lived >= IN_A_ROW and bool(self.modules) and not self.needs_graphloop


@functools.lru_cache(_MOST_STACKS)
def _site(_: tuple[int, ...]) -> Site:
    return Site()


def site() -> Site:
    """That of the caller."""
    stack: list[int] = []
    frame: Any = sys._getframe(1)
    while frame:
        stack += id(frame.f_code), frame.f_lasti
        frame = frame.f_back
    return _site(tuple(stack))


class _Life:
    """What becomes of one graph, which holds this."""

    def __init__(self, site: Site, modules: frozenset[int], kept: list[Any], kinds: Any) -> None:
        self.site, self.modules, self.kept, self.kinds = site, modules, kept, kinds
        self.launches, self.is_wanted = 0, False

    def note_wanted(self) -> None:
        self.is_wanted, self.site.short_lived = True, 0

    def __del__(self) -> None:
        if self.launches and not self.is_wanted and self.modules == self.site.modules:
            self.site.short_lived += 1


def follow(
    graph: object, site: Site, modules: Iterable[object], kept: list[Any], kinds: Any = ()
) -> None:
    """Watches a new graph of a site. It keeps `kept`, among which `kinds` own memory."""
    used = frozenset(map(id, modules))
    if used != site.modules:
        site.modules, site.short_lived = used, 0
    setattr(graph, _ATTRIBUTE, _Life(site, used, kept, kinds))


def note_launch(graph: object) -> None:
    """Counts a launch of any graph."""
    life = getattr(graph, _ATTRIBUTE, None)
    if life is None or life.is_wanted:
        return
    life.launches += 1
    if life.launches == FEW_LAUNCHES:
        life.note_wanted()
    elif life.launches == 1 and life.kept and _is_only_owner(life.kept, life.kinds):
        life.site.needs_graphloop = True


def note_question(graph: object) -> None:
    """A program that asks for graphloop's graph gets one from its next capture too."""
    if life := getattr(graph, _ATTRIBUTE, None):
        life.note_wanted()


def _is_only_owner(kept: list[Any], kinds: Any) -> bool:
    """Whether the program has dropped one of these, which a graph of Warp's would still use."""
    listed = Counter(map(id, kept))

    def other_references(values: list[Any]) -> list[int]:
        return [sys.getrefcount(each) - listed[id(each)] for each in values]

    # The references that counting itself adds depend on the version of Python.
    owners = [each for each in kept if isinstance(each, kinds)]
    listed.update(map(id, owners))
    return other_references([object()])[0] - 1 in other_references(owners)
