"""The recordings of a function or a region, and the choice among them for each call."""

import gc
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch

from ..._errors import CaptureError, Error
from ..._native import Guard
from ..._warnings import CaptureWarning, warn
from .. import refusal, trees
from ..frontend import tracebacks
from ..passes import Pass
from ..refusal import Line
from ..state import settings
from ..state.bystanders import Interrupted
from ..state.heap import Heap
from ..state.numbers import Varying
from ..tracing.assumptions import Assumptions, Contradicted
from ..tracing.buffers import OutOfRoom
from ..tracing.trace import ROOM, Trace
from . import record
from .binding import LARGE
from .differentiable import Differentiable
from .record import Root
from .recording import Options, Recording, Undone, is_left_to_python

MOST_RECORDINGS = 16
"""How many it keeps. The one that was used longest ago goes first."""
WARN_AT = 8
MOST_SETBACKS = 3
"""A recording is given up when so many of its launches in a row have been left to Python."""
USES_TO_REPAY = 64
"""So many launches of a region make up for one of its recordings."""
REFUSAL_COST = 4
"""A trace that is refused counts as so many recordings that were never used again."""
LOCK_SECONDS = 1.0
"""How long a call waits for a lock. Then Python makes it, and waits as the function says."""

Found: TypeAlias = tuple[Recording, list[Any]]
"""A recording that serves a call, and the call's objects."""


class Refusal(NamedTuple):
    """Why a call runs as Python. Without a cause, there is nothing in it for the device."""

    line: Line
    cause: str = ""
    remedy: str = ""
    is_new: bool = False
    is_on_gpu: bool = False
    """Whether the trace came to a tensor on a GPU."""
    error: Exception | None = None
    """Only for `strict`, since its traceback holds the call's objects."""

    def exception(self) -> Exception:
        return self.error or refusal.refusal(self.cause, self.remedy, self.line)


class NothingToGain(Exception):
    """A region does too little with tensors to be worth a launch."""


TRANSFORMED = (
    "a transform or a mode around the call must see each operator",
    "Call the function outside it.",
)
_CHANGES = "Keep values that vary in tensors, and pad shapes to a few sizes."


class Recordings:
    def __init__(
        self,
        line: Line,
        options: Options,
        patience: float,
        check: Callable[[Trace], None] = lambda _: None,
    ) -> None:
        """After `patience` recordings in a row that no later call used, it seldom makes more.

        `check` may reject a finished trace, before it is compiled.
        """
        self._line, self._options, self._patience, self._check = line, options, patience, check
        self._kept: list[tuple[Guard, Recording]] = []
        """The one that was used last comes first."""
        self._refused: list[tuple[Guard, Refusal]] = []
        self._unused: list[Recording] = []
        self._wasted: float = 0
        self._denied = 0
        self._last_refusal: Refusal | None = None
        self._varying, self._room = Varying(), ROOM
        is_whole = not (options.strict or options.is_region or options.only_joins)
        self._assumptions = Assumptions(are_allowed=is_whole)
        self._setbacks: dict[Recording, int] = {}
        self.lock = threading.RLock()
        """Held from finding a recording to the end of its call, since calls share its buffers."""
        self.count = 0
        self.latest: Recording | None = None

    def find(self, root: Root) -> Found | None:
        for at, (guard, recording) in enumerate(self._kept):
            if (objects := guard.bind(root)) is not None and recording.is_current(objects):
                if at:
                    self._kept.insert(0, self._kept.pop(at))
                if self._options.is_region:
                    # One call may enter it many times, so a single use proves little.
                    self._wasted = max(0, self._wasted - 1 / USES_TO_REPAY)
                elif self._unused and recording in self._unused:
                    self._unused.clear()
                    self._wasted = self._denied = 0
                return recording, objects
        return None

    def call(self, root: Root, held: tuple[Any, ...] = ()) -> Any:
        """Makes a call on the device, and gives its result, or a `Refusal` if Python must.

        The caller has `lock`. Of the program's own locks, the call has taken those in `held`.
        """
        while True:
            if isinstance(found := self.find(root) or self.make(root), Refusal):
                return found
            self.latest = recording = found[0]
            for lock in recording.program.locks:
                if lock not in held:
                    return self._call_with(root, held, lock)
            try:
                result = recording.run_for(found[1])
            except Undone as undone:
                if refused := self._after_undoing(root, recording, *undone.args):
                    return refused
            else:
                if self._setbacks:
                    self._setbacks.pop(recording, None)
                return result

    def _call_with(self, root: Root, held: tuple[Any, ...], lock: Any) -> Any:
        """What the function reads is checked again, since the lock may protect it."""
        # Its holder may be about to call the function too.
        self.lock.release()
        try:
            is_held = lock.acquire(timeout=LOCK_SECONDS)
        finally:
            self.lock.acquire()
        if not is_held:
            return Refusal(self._line)
        try:
            return self.call(root, (*held, lock))
        finally:
            lock.release()

    def _after_undoing(
        self, root: Root, recording: Recording, error: BaseException, line: Line
    ) -> Refusal | None:
        """Without a refusal, the call is to be recorded again."""
        if isinstance(error, Contradicted):
            self._assumptions.revise(line)
            del self._kept[0]
            return None
        if isinstance(error, OutOfRoom):
            self._room *= 8
            del self._kept[0]
            return None
        if not is_left_to_python(error, self._options):
            return Refusal(line)
        refused = _refusal_for(error, line)
        self._setbacks[recording] = self._setbacks.get(recording, 0) + 1
        if self._setbacks[recording] >= MOST_SETBACKS and not self._options.strict:
            del self._setbacks[recording]
            self._refused.insert(0, (self._kept.pop(0)[0], refused))
        return refused._replace(is_new=True)

    def refusal_of(self, root: Root) -> Refusal | None:
        """Why such a call is known to run as Python."""
        for guard, refused in self._refused:
            if guard.bind(root) is not None:
                return refused
        return Refusal(self._line, *TRANSFORMED) if settings.is_transformed() else None

    def make(self, root: Root) -> Found | Refusal:
        """For a call that has found nothing."""
        if refused := self.refusal_of(root):
            return refused
        if self._wasted >= self._patience:
            self._denied += 1
            if self._denied < MOST_RECORDINGS or self._denied.bit_count() != 1:
                cause = "each call brings new shapes, types or Python values"
                return self._last_refusal or Refusal(self._line, cause, _CHANGES)
        # Another thread's trace patches classes and parts of PyTorch, until it ends.
        with record.lock:
            if Trace.active:
                return Refusal(self._line, *TRANSFORMED)
            made = self.find(root) or self._record_with_numbers(root)
        given = (each for each in trees.leaves(root) if isinstance(each, torch.Tensor))
        if any(tensor.numel() * tensor.element_size() > LARGE for tensor in given):
            # A trace is full of cycles, which would keep its arguments until the next collection.
            gc.collect()
        return made

    def _record_with_numbers(self, root: Root) -> Found | Refusal:
        heaps: list[Heap] = []
        varying: Varying | None = self._varying
        while varying:
            try:
                found = self._record(root, varying, heaps)
            except Interrupted as interrupted:
                raise interrupted.args[0] from None
            except Exception as error:
                is_the_drivers = isinstance(error, Error) and not isinstance(error, CaptureError)
                if is_the_drivers or isinstance(error, CaptureWarning):
                    raise
                failure = tracebacks.cleaned(error)
                varying = varying.after_failure(heaps[-1].numbers) if heaps else None
            else:
                self._varying = heaps[-1].learnt(varying)
                return self._keep(found, heaps[-1])
        return self._refuse(failure, heaps)

    def _trace(
        self, root: Root, varying: Varying, heaps: list[Heap], fuse: Pass, **how: Any
    ) -> record.Program:
        """Also makes room for the program's recording. `how` goes to `record.record`."""
        line, is_compiled = self._line, self._options.compile
        program = record.record(
            root, line, is_compiled, fuse, room=self._room, varying=varying, heaps=heaps, **how
        )
        del self._kept[MOST_RECORDINGS - 1 :]
        return program

    def _record(self, root: Root, varying: Varying, heaps: list[Heap]) -> Found:
        program = self._trace(
            root,
            varying,
            heaps,
            self._options.fuse,
            is_region=self._options.is_region,
            check=self._check,
            follows=None,
            assumptions=self._assumptions,
        )
        kind: Any = Differentiable if program.compiled.primal else Recording
        return kind(program, heaps[-1].call, self._options), heaps[-1].call.objects

    def _keep(self, found: Found, heap: Heap) -> Found:
        recording = found[0]
        # Not earlier, since a compiler's first use patches parts of PyTorch.
        self._kept.insert(0, (heap.guard(recording.program.questions), recording))
        self._unused = [recording, *self._unused[: MOST_RECORDINGS - 1]]
        self.count, self._wasted, self._last_refusal = self.count + 1, self._wasted + 1, None
        if self.count >= WARN_AT and self.count.bit_count() == 1:
            warn(
                f"this code has been recorded {self.count} times, once for each new set of "
                "shapes, types and Python values that it has read",
                _CHANGES,
                self._line,
            )
        return found

    def _refuse(self, error: Exception, heaps: list[Heap]) -> Refusal:
        refused = Refusal(self._line) if isinstance(error, NothingToGain) else _refusal_for(error)
        met = heaps[-1].call.objects if heaps else ()
        is_on_gpu = any(isinstance(each, torch.Tensor) and each.is_cuda for each in met)
        refused = refused._replace(is_on_gpu=is_on_gpu)
        self._wasted, self._last_refusal = self._wasted + REFUSAL_COST, refused
        if heaps and not self._options.strict:
            # Any other error may be the function's own, for these very shapes and values.
            self._refused.insert(0, (heaps[-1].guard(is_loose=_is_ours(error)), refused))
            del self._refused[MOST_RECORDINGS:]
        return refused._replace(error=error if self._options.strict else None, is_new=True)


def _is_ours(error: BaseException) -> bool:
    return isinstance(error, CaptureError) and "remedy" in vars(error)


def _refusal_for(error: BaseException, line: Line | None = None) -> Refusal:
    if _is_ours(error):
        parts = vars(error)
        return Refusal(Line(*parts["location"]), parts["cause"], parts["remedy"])
    if line:
        return Refusal(line, str(error), "Keep to the values that the device can hold.")
    cause = f"tracing it raised {type(error).__name__}: {error}".splitlines()[0]
    return Refusal(refusal.line_of(error), cause, "Pass `strict=True` to see the traceback.")
