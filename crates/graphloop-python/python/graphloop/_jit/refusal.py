"""Saying no, at the line of the user's code that cannot be recorded."""

import linecache
import os
import sys
import traceback
from types import FrameType
from typing import NamedTuple, NoReturn

from .._errors import CaptureError
from .._user_code import is_library

PACKAGE = os.path.dirname(__file__) + os.sep

fatal: list[Exception] = []
"""Errors that end the trace under way, even if the traced code catches them."""


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"


def here() -> Line:
    """The innermost line on the stack that is no library's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno or 0) if frame else Line("<autograd>", 0)


def line_of(error: BaseException) -> Line:
    """The innermost line of a traceback that is no library's."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [Line(frame.f_code.co_filename, number) for frame, number in frames]
    return next((line for line in reversed(lines) if not is_library(line.file)), None) or here()


def refusal(cause: str, remedy: str, line: Line | None = None) -> CaptureError:
    """The error for something that a recording cannot do as the function would."""
    line = line or here()
    text = linecache.getline(*line).strip()
    shown = f"\n      {text}" if text else ""
    error = CaptureError(f"{line.file}:{line.number}: {cause}{shown}\n  {remedy}")
    error.location = (line.file, line.number)
    vars(error).update(cause=cause, remedy=remedy)
    return error


def refuse(
    cause: str, remedy: str, line: Line | None = None, *, branch: Line | None = None
) -> NoReturn:
    """Ends the trace with that error. `branch` is where paths parted that cannot be merged."""
    error = refusal(cause, remedy, line)
    vars(error)["branch"] = branch
    fatal.append(error)
    raise error
