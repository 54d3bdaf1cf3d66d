"""Calls the bodies of loops and branches, and refuses those that no graph could stand for."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from ... import _native
from ..._errors import CaptureError, fail
from ..._memory import Mark
from ..._memory.arena import Span
from ..._memory.keeping import Addresses, Used
from .. import origins
from ..scopes import Scope
from . import calls
from .changes import Rebinding, Watch, address_of, changed_numbers
from .reach import Reach

_IN_PLACE = (
    "Write the result in place: `x.copy_(...)` in PyTorch, `x[...] = ...` in CuPy, "
    "`wp.copy(x, ...)` in Warp."
)
_IF_SKIPPED = f"{_IN_PLACE} If nothing reads the old array, set the name to None before the body."
_IF_NO_PASS = f"{_IF_SKIPPED} If the loop always makes a pass, use capture_do_while."
_ON_DEVICE = (
    "A graph repeats one recording, so Python would not change it again. Keep it in a device array "
    "and update that in place, or use the loop's pass_counter. If no pass depends on it, record "
    "with check=False."
)
# How long a number must stand still by itself, for its changes to count as the body's.
_QUIET_SECONDS = (0.02, 0.5)


def _is_on(scope: Scope) -> bool:
    return scope.is_recording and not scope.is_repeating and _native.checks_loops(scope.stream)


def _refuse_skipped(watch: Watch, rebindings: list[Rebinding], remedy: str = _IF_SKIPPED) -> None:
    if rebindings:
        cause = (
            f"the body rebinds {watch.listed([it.path for it in rebindings])} to another array, "
            "which stays unwritten in a launch that skips the body"
        )
        fail(CaptureError, cause, remedy)


def call_arm(scope: Scope, body: object, kwargs: dict[str, Any], run: Callable[[], None]) -> None:
    """Calls, through `run`, a body that runs once or not at all."""
    if not callable(body) or not _is_on(scope):
        run()
        return
    watch = Watch(body, kwargs, scope.stream.backend != "cpu")
    before = watch.names()
    run()
    if before.arrays:
        _refuse_skipped(watch, watch.rebindings(before, watch.names()))


@contextmanager
def loop(
    scope: Scope,
    body: object,
    kwargs: dict[str, Any],
    run: Callable[[], None],
    tested: list[Any],
    may_skip: bool,
) -> Iterator[Callable[[], None]]:
    """Surrounds the recording of a loop, and yields what the library is to call for `run`.

    `tested` are the arrays of its condition.
    """
    if not _is_on(scope):
        yield run
        return
    checked = _Loop(scope, Watch(body, kwargs, scope.stream.backend != "cpu"), tested, may_skip)
    try:
        with scope.memory.rehearsing() as checked.is_outermost:
            yield lambda: checked.call(run)
    except CaptureError as error:
        # The library can name only a kernel's argument.
        if checked.is_comparing and (hint := checked.hint()):
            error.args = (f"{error}\n  {hint}",)
        raise
    finally:
        scope.is_repeating = False


class _Loop:
    """The calls of one loop's body.

    There are two, and a third if those leave a doubt. Each is a rehearsal, without the copies that
    shelter arrays, since where arrays lie may differ. If it needs any, one more call records them.
    """

    is_outermost: bool

    def __init__(self, scope: Scope, watch: Watch, tested: list[Any], may_skip: bool) -> None:
        self._scope, self._watch, self._tested, self._may_skip = scope, watch, tested, may_skip
        self._count, self._is_final, self.is_comparing = 0, False, False
        self._mark: Mark = scope.memory.mark()
        self._before: Reach = watch.state()
        self._calls: list[calls.Call] = []
        # The blocks that the last call made and gave a name.
        self._left: dict[int, Span] = {}
        # The paths that every call so far has changed, and those that the latest has rebound.
        self._numbers: set[int] = set()
        self._read: set[int] = set()
        self._rebound: list[int] = []

    def call(self, run: Callable[[], None]) -> None:
        """Makes the next call."""
        scope, self.is_comparing = self._scope, False
        self._count += 1
        if self._count > 1:
            scope.is_repeating = True
            scope.memory.rewind(self._mark)
        if self._is_final:
            scope.memory.end_rehearsal()
            run()
            return
        first_use, first_pool, began = len(scope.used), len(scope.pools()), time.monotonic()
        first_scalar = len(scope.scalars)
        with calls.compared_with(self._calls if self._count > 1 else None) as self._calls:
            _native.clear_stack()
            run()
            seconds, after = time.monotonic() - began, self._watch.state()
            made = scope.memory.made_since(self._mark, but=self._left.values())
            made += scope.pooled(first_pool) + self._new_scalars(scope.scalars[first_scalar:])
            _native.add_temporaries(scope.stream, made)
            has_doubts = self._examine(after, scope.used[first_use:], seconds)
            self.is_comparing = self._count > 1
        if self._count > 1 and has_doubts:
            _native.record_again(scope.stream, False)
        elif self._count > 1 and self.is_outermost and scope.memory.lacks_shelters:
            self._is_final = True
            _native.record_again(scope.stream, True)

    def _new_scalars(self, scalars: list[object]) -> list[Span]:
        """NumPy allocates from no arena, so what the body could not reach before is its own."""
        spans = [Span(it.address, it.size) for scalar in scalars for it in origins.of(scalar)]
        earlier = Addresses(address_of(it) or 0 for it in self._before.arrays.values() if spans)
        return [span for span in spans if not earlier.meet(span)]

    def hint(self) -> str:
        """What Python has seen the body change."""
        if self._rebound:
            names = self._watch.listed(self._rebound)
            return f"The body rebinds {names}, which may be the cause. {_IN_PLACE}"
        changed = self._watch.listed(list(self._numbers))
        return f"The body changes {changed} in every pass." if changed else ""

    def _examine(self, after: Reach, used: list[Used], seconds: float) -> bool:
        """Refuses what is certainly wrong, and returns whether another call must settle a doubt."""
        before, watch, memory = self._before, self._watch, self._scope.memory
        rebindings, changed = watch.rebindings(before, after), changed_numbers(before, after)
        self._rebound = [it.path for it in rebindings]
        if self._count == 1:
            self._numbers = changed
            self._examine_first(rebindings)
        else:
            self._numbers &= changed
            self._drop_others_numbers(after, seconds)
            # A node that names an array of the last pass reads it, unless that is in its padding.
            left = {at: self._left[at] for at in self._rebound if at in self._left}
            named = Addresses(at for each in used if each and left for at in each[0])
            read = {at for at, span in left.items() if None in used or named.meet(span)}
            self._read = read if self._count == 2 else self._read & read
            self._refuse_reading(self._exchanged(rebindings, before))
        new = {at: it for at, it in after.arrays.items() if it is not before.arrays.get(at)}
        blocks = memory.blocks_since(self._mark, {at: address_of(it) for at, it in new.items()})
        kept = {at: span for at, span in self._left.items() if at in after.arrays and at not in new}
        self._left, self._before = kept | blocks, after
        if self._count == 3:
            self._refuse_reading(list(self._read))
            if self._numbers:
                cause = f"the body changes {watch.listed(list(self._numbers))} in every pass"
                fail(CaptureError, cause, _ON_DEVICE)
        return bool(self._numbers or self._read)

    def _examine_first(self, rebindings: list[Rebinding]) -> None:
        tested = {address_of(array) for array in self._tested} if rebindings else set()
        if stale := [it.path for it in rebindings if address_of(it.old) in tested]:
            self._fail(stale, "the loop would go on testing the old one")
        if self._may_skip:
            _refuse_skipped(self._watch, rebindings, _IF_NO_PASS)

    def _exchanged(self, rebindings: list[Rebinding], before: Reach) -> list[int]:
        """The names that have gone to an array which another name held, as in a swap."""
        earlier = {id(array) for array in before.arrays.values()} if rebindings else set()
        return [it.path for it in rebindings if id(it.new) in earlier]

    def _drop_others_numbers(self, after: Reach, seconds: float) -> None:
        """Forgets the numbers that change without the body, by another thread's doing."""
        if self._numbers:
            least, most = _QUIET_SECONDS
            time.sleep(min(least + 2 * seconds, most))
            self._numbers -= changed_numbers(after, self._watch.state())

    def _refuse_reading(self, paths: list[int]) -> None:
        if paths:
            self._fail(paths, "every pass of a launch would read the same one")

    def _fail(self, paths: list[int], result: str) -> NoReturn:
        cause = f"the body rebinds {self._watch.listed(paths)} to another array, but {result}"
        fail(CaptureError, cause, _IN_PLACE)
