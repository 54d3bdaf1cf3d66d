"""Warnings of a recording that is probably wrong."""

import sys
import warnings
from types import FrameType
from typing import Any

from ._errors import caller


class CaptureWarning(UserWarning):
    """A capture is probably not what its author means. The graph is built all the same."""


CaptureWarning.__module__ = "graphloop"


def warn(cause: str, remedy: str, location: tuple[str, int] | None = None) -> None:
    """Warns about a line of the user's: by default, the innermost on the stack."""
    file, line = location or caller()
    issue(f"{cause} ({file}:{line})\n  {remedy}", (file, line))


def issue(message: str, location: tuple[str, int]) -> None:
    """Gives a whole message to Python's filters, as if that line had called `warnings.warn`."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename != location[0]:
        frame = frame.f_back
    names: dict[str, Any] = frame.f_globals if frame else {}
    module, seen = names.get("__name__", location[0]), names.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, CaptureWarning, *location, module, seen)
