"""The frameworks that the program has imported. The package itself never imports one first."""

import sys
from collections.abc import Callable

from .base import Framework
from .cupy import CuPy
from .torch import Torch
from .warp import Warp

_KINDS: dict[str, Callable[[], Framework]] = {"torch": Torch, "cupy": CuPy, "warp": Warp}
_known: dict[str, Framework | None] = {}


def name_of(value: object) -> str | None:
    """The framework that an array, a stream or a kernel belongs to."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((package for package in packages if package in _KINDS), None)


def active(first: str | None = None) -> list[Framework]:
    """Those that are imported and have a GPU, the one of this name in front."""
    found: list[Framework] = []
    for name, kind in _KINDS.items():
        if name not in _known and sys.modules.get(name) is not None:
            new = kind()
            _known[name] = new if new.has_gpu() else None
        if framework := _known.get(name):
            found.insert(0 if name == first else len(found), framework)
    return found


def owner_of(value: object) -> Framework | None:
    """The framework that `value` belongs to, if that has a GPU."""
    name = name_of(value)
    return next((framework for framework in active() if framework.name == name), None)
