"""Keeps containers whose length a tensor decides from code that would count them wrongly."""

import types
from collections.abc import Iterable
from typing import Any

from ... import _heap
from ..tracing.trace import Trace
from . import access

_BY_ANY_NAME = {"getattr", "vars", "__dict__"}


def handed(value: Any, names: Iterable[str] = ()) -> Any:
    """A value for code that may look into all its containers, and follow attributes so named."""
    if Trace.active is None or not Trace.active.has_gaps:
        return value
    followed, seen, ahead = {*names}, {id(value): value}, [value]
    while ahead:
        if isinstance(each := access.whole(ahead.pop()), access.CONTAINERS):
            parts = dict.values(each) if isinstance(each, dict) else each
        else:
            found = _heap.attributes_of(each) if followed else {}
            parts = (found[n] for n in found if n in followed or followed & _BY_ANY_NAME)
        new = {id(part): part for part in parts if id(part) not in seen}
        seen |= new
        ahead += new.values()
    return value


def check_frame(frame: types.FrameType) -> None:
    """For the user's code that is not rewritten, as it begins to run."""
    code, space = frame.f_code, frame.f_globals
    if Trace.active and Trace.active.has_gaps:
        given = [*frame.f_locals.values()]
        if not _only_stores(code, space, given):
            names = ("_modules", *code.co_names)
            handed([*given, *(space.get(name) for name in code.co_names)], names)


def _only_stores(code: types.CodeType, space: dict[str, Any], given: list[Any]) -> bool:
    """Whether it is a constructor that Python has generated, for a named tuple or a dataclass."""
    if str(space.get("__name__")).startswith("namedtuple_"):
        return True
    is_generated = (code.co_filename, code.co_name) == ("<string>", "__init__")
    return is_generated and bool(given) and hasattr(type(given[0]), "__dataclass_fields__")
