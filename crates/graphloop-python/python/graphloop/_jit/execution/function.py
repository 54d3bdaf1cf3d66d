"""A call of a decorated function: as one graph if it can be, and otherwise as Python."""

import inspect
import math
import types
from typing import Any

import torch

from ..._capture import scopes
from ..._errors import CaptureError, fail
from ..._native import Plan, Report
from .. import refusal
from ..frontend.control_flow import callee
from ..frontend.convert import converted
from ..refusal import Line
from ..reports import Explanation, InPython, Totals
from ..state import batches, settings
from . import joining, record
from .host_call import Host, HostCall
from .lane_programs import InOneKernel
from .lanes import PLAIN
from .record import Root
from .recording import Options, Recording
from .recording_cache import MOST_RECORDINGS, TRANSFORMED, Found, Recordings, Refusal
from .transformed import UnderTransforms

_UNCHECKED = 30
"""How many calls pass between two checks, while nothing of a function has reached the device."""
_WITH_GRADIENT = (
    "in a capture, a result needs a gradient, whose tape could not grow",
    "Call it outside the capture, or under `torch.no_grad()`.",
)


class Function:
    def __init__(self, function: Any, options: Options) -> None:
        self._function, self._options = function, options
        self._own = _defining(function)
        code = self._own and self._own.__code__
        self._line = Line(code.co_filename, code.co_firstlineno) if code else refusal.here()
        patience = math.inf if options.strict else MOST_RECORDINGS
        self._whole, self._host = Recordings(self._line, options, patience), Host(options)
        self._joined = Recordings(self._line, options._replace(only_joins=True), math.inf)
        self._transformed = UnderTransforms(self._line, options, patience)
        self.latest: Recording | InOneKernel | HostCall | None = None
        self._unchecked = 0
        self._transforms = batches.transforms.get()

    @property
    def count(self) -> int:
        return self._whole.count + self._joined.count + self._transformed.count + self._host.count

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if record.is_tracing():
            return callee(self._function)(*args, **kwargs)
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.call)(args, kwargs)
        root, whole = (self._function, args, kwargs), self._whole
        if self._transforms():
            mapped, launched = self._transformed.run(root, self.call)
            if mapped is not PLAIN:
                # Lanes that were called one by one have left the last one's.
                self.latest = launched or self.latest
                return mapped
        if self._unchecked > 0 and not scopes.is_recording():
            self._unchecked -= 1
            return self._function(*args, **kwargs)
        with whole.lock:
            if scopes.is_recording() or joining.is_on_gpu():
                return self._join(root)
            try:
                result = whole.call(root)
            finally:
                self.latest = whole.latest
        if type(result) is not Refusal:
            return result
        if not result.cause and not result.error:
            # The launch has come to an exception, and has been undone.
            return self._function(*args, **kwargs)
        if self._options.strict:
            raise self._without_source() or result.exception()
        self.latest = call = self._host.begin(result)
        is_plain = not settings.is_differentiating() and not self._transformed.is_refused
        if result[1:3] == TRANSFORMED and is_plain:
            return self._function(*args, **kwargs)
        try:
            return call.run(self._function, args, kwargs)
        finally:
            # It may have called itself.
            self.latest = call
            self._unchecked = _UNCHECKED * (self._host.is_idle and not self.count)

    def _join(self, root: Root) -> Any:
        found = self._whole.find(root) or self._whole.refusal_of(root)
        if not found and joining.is_on_gpu():
            if not self._joined.find(root):
                with joining.beside_capture():
                    found = self._joined.make(root)
            # Its numbers must be made inside the capture.
            found = self._joined.find(root) or found
        found = found or self._whole.make(root)
        if not isinstance(found, Refusal) and found[0].program.compiled.primal:
            found = Refusal(self._line, *_WITH_GRADIENT)
        if isinstance(found, Refusal):
            if self._options.strict or not joining.is_on_gpu():
                raise found.exception()
            self.latest = self._host.begin(found)
            return self._function(*root[1], **root[2])
        self.latest = found[0]
        return joining.join(*found)

    def _without_source(self) -> Exception | None:
        if not self._own or converted(self._own):
            return None
        cause = f"the source of {self._own.__name__} is missing, or has changed since it was loaded"
        return refusal.refusal(
            cause, "Define it in a file or a notebook, and load it again.", self._line
        )

    def report(self) -> Report | Totals | None:
        if isinstance(latest := self.latest, HostCall):
            return latest.launches.report()
        return latest.report() if latest else None

    def recordings_used(self) -> list[Recording | InOneKernel]:
        """By the last call."""
        if (latest := self.latest) is None:
            fail(CaptureError, "the function has not been recorded yet", "Call it first.")
        return [*latest.launches.recordings] if isinstance(latest, HostCall) else [latest]

    def explain(self) -> Plan | Explanation:
        plans = [recording.explain() for recording in self.recordings_used()]
        if not isinstance(call := self.latest, HostCall):
            return plans[0]
        in_python = [InPython("function", self._line, *call.refusal[:3])]
        for site in call.sites:
            assert site.refusal
            in_python.append(InPython("loop", site.region.line, *site.refusal[:3]))
        return Explanation(plans, in_python)

    def find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Found | None:
        return self._whole.find((self._function, args, kwargs))

    def call_directly(self, args: Any) -> Any:
        """A call that has been recorded, with its parts run as the host reads each condition."""
        with self._whole.lock:
            found = self.find(tuple(args), {})
            assert found
            return found[0].call_directly(found[1])


def _defining(function: Any) -> types.FunctionType | None:
    """The user's own function, under its decorators or in its module."""
    function = inspect.unwrap(function)
    function = getattr(function, "forward", function)
    function = getattr(function, "__func__", getattr(function, "func", function))
    return function if isinstance(function, types.FunctionType) else None
