"""What a call writes to an object from before it: just the entries that it has changed.

Another thread may change the others while the launch runs.
"""

import collections
from dataclasses import dataclass
from typing import Any

from ..state import atoms, places
from ..state.places import Contents, Kind, Place
from .choice import UNSET
from .tails import DeviceTail

_KEYED = (places.ITEMS, places.SET, *places.BY_NAME)


@dataclass(frozen=True)
class Entries(Kind):
    """Some of a dict's, a set's or an object's. Those that are `UNSET` are taken out."""

    whole: Kind

    def write(self, owner: Any, contents: Contents) -> None:
        for key, value in contents.items():
            if value is UNSET:
                self.whole.remove(owner, key)
            else:
                self.whole.put(owner, key, value)


@dataclass(frozen=True)
class _End(Kind):
    """The items that a list gains, in place of those that it had in some range."""

    lost: range

    def write(self, owner: Any, contents: Contents) -> None:
        for at in reversed(self.lost):
            del owner[at]
        owner.extend(contents.values())


def narrowed(place: Place, was: Contents, now: Contents) -> list[tuple[Kind, Contents]]:
    """The writes that take a place from what it held to what it holds."""
    if place.kind is places.SEQUENCE and type(place.owner) in (list, collections.deque):
        ends = (at for at, item in now.items() if isinstance(item, DeviceTail))
        kept = min(len(was), next(ends, len(now)))
        replaced = {at: now[at] for at in range(kept) if not atoms.same(was[at], now[at])}
        rest = {at: now[at] for at in range(kept, len(now))}
        return [(Entries(place.kind), replaced), (_End(range(kept, len(was))), rest)]
    if place.kind in _KEYED and (place.kind is places.SET or _keeps_order(was, now)):
        lost = {key: UNSET for key in was if key not in now}
        new = {key: v for key, v in now.items() if key not in was or not atoms.same(was[key], v)}
        return [(Entries(place.kind), lost | new)]
    return [(place.kind, now)]


def _keeps_order(was: Contents, now: Contents) -> bool:
    return all(map(atoms.same, (key for key in was if key in now), now))
