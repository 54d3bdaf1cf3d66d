"""Changes to other libraries that last only while they are needed."""

import ctypes
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_IMMUTABLE_TYPE = 1 << 8


def _set(owner: Any, name: str, value: object) -> None:
    if isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE:
        # An extension's type refuses assignment, but its methods are entries of a plain dict.
        gc.get_referents(vars(owner))[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
    else:
        setattr(owner, name, value)


def replace(owner: Any, name: str, value: object, until: ExitStack) -> None:
    """Sets an attribute of an object, a class or a module, until the stack is closed."""
    if name in vars(owner):
        until.callback(_set, owner, name, vars(owner)[name])
    else:
        until.callback(delattr, owner, name)
    _set(owner, name, value)


class Shared:
    """Changes that all threads see: made for their first user, and undone after their last."""

    def __init__(self, make: Callable[[ExitStack], None]) -> None:
        self._make, self._lock = make, threading.RLock()
        self._users: list[object] = []
        self._undo = ExitStack()

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Keeps the changes for the block."""
        user = object()
        try:
            with self._lock:
                self._users.append(user)
                if len(self._users) == 1:
                    self._make(self._undo)
            yield
        finally:
            with self._lock:
                self._users = [other for other in self._users if other is not user]
                if not self._users and not sys.is_finalizing():
                    self._undo.close()
