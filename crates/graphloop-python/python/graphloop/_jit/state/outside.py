"""What a function learns from beyond the objects that a walk finds: it is watched, or refused."""

import _thread
import pathlib
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from typing import Any

from ..._user_code import is_library_frame
from ..refusal import PACKAGE, refuse
from . import atoms, classes, places
from .heap import Heap

_CHANGING = {
    *("time", "datetime", "secrets", "uuid"),
    *("glob", "shutil", "tempfile", "subprocess", "socket", "select", "queue"),
    *("sqlite3", "dbm", "shelve", "mmap", "http", "ssl", "zipfile", "tarfile", "signal", "fcntl"),
    "atexit",
    *("cupy", "cupyx", "warp"),
}
LOCKING = ("acquire", "release", "__enter__", "__exit__")
_STATUS = ("is_set", "is_alive", "done", "poll", "wait", "result", "get", "get_nowait", "recv")
_SIGNALS = (
    "set",
    "clear",
    "notify",
    "notify_all",
    "wait_for",
    "submit",
    "put",
    "put_nowait",
    "send",
)
_FILES = ("load", "loadtxt", "genfromtxt", "fromfile", "save", "savez", "savetxt")
_TRANSFERS = ("write", "writelines", "read", "readline", "readlines")
SYSTEM_CALLS = (
    *("open", "write", "truncate", "ftruncate", "mkdir", "rmdir", "remove", "unlink", "rename"),
    *("replace", "link", "symlink", "chmod", "chown", "utime", "chdir", "mkfifo"),
    *("system", "fork", "posix_spawn", "kill", "killpg"),
)
"""The functions of `os` that change something."""
DRAW = (
    "Python or NumPy draws a random number, which the recording would freeze",
    "Draw it with PyTorch on the device, or pass it in as a tensor.",
)
_CHANGING_NAMES = {
    **dict.fromkeys(
        ("threading", "multiprocessing", "concurrent", "asyncio"), (*_STATUS, *_SIGNALS, *LOCKING)
    ),
    "thread": ("locked",),
    "numpy": (*_FILES, "seterr", "set_printoptions", "setflags"),
    "torch": (*_FILES, "set_printoptions", "done", "set_result", "set_exception"),
    "gc": ("enable", "disable", "isenabled", "freeze", "unfreeze"),
    "logging": ("disable", "basicConfig", "captureWarnings"),
    "functools": ("cache_clear", "cache_info"),
    "io": _TRANSFERS,
    "genericpath": ("exists", "lexists", "isfile", "isdir", "getsize", "getmtime"),
    "posix": ("stat", "listdir", "scandir", "urandom", "umask", "nice", *SYSTEM_CALLS, *_TRANSFERS),
    "csv": ("writerow", "writerows"),
    "pickle": ("dump", "load"),
    "os": ("makedirs", "walk"),
}
_WITH_SETTERS = ("sys", "gc", "posix", "locale", "resource", "decimal")
"""Their functions whose names begin with `set` change the whole process."""
_BUILT_IN = (open, input)
_CURRENT = ("current_thread", "active_count", "current_process", "current_task", "getcontext")
_ASKING = ("get", "is_", "isEnabledFor", "initial_seed")


def is_changing(function: Any, name: str, module: str) -> bool:
    """Whether it deals with files, clocks, other threads and processes, or other frameworks."""
    package = module.lstrip("_").partition(".")[0]
    owner = getattr(function, "__self__", None)
    if isinstance(owner, pathlib.Path):
        return not hasattr(pathlib.PurePath, name)
    if package != "torch" and _is_extensions_method(function, owner):
        return True
    is_named = name in _CHANGING_NAMES.get(package, ())
    is_named |= module.startswith("torch.utils.tensorboard")
    is_named |= package in _WITH_SETTERS and name.startswith("set")
    return is_named or package in _CHANGING or function in _BUILT_IN


def _is_extensions_method(function: Any, owner: Any) -> bool:
    """Whether it is compiled code that works on an object of its own, as a database's driver is."""
    is_python = isinstance(getattr(function, "__func__", function), types.FunctionType)
    if is_python or isinstance(owner, type | types.ModuleType | None):
        return False
    return not places.kinds_of(type(owner)) and classes.is_extensions(type(owner))


def is_current(name: str, module: str) -> bool:
    """Whether a function of Python's own library hands out something of the caller's."""
    return name in _CURRENT and module.partition(".")[0] in sys.stdlib_module_names


def is_question(heap: Heap, function: Any, name: str) -> bool:
    """Whether a library's function reads state that is out of sight, and may be called again."""
    owner = getattr(function, "__self__", None)
    is_closed = heap.is_old(owner) and not places.kinds_of(type(owner))
    return name.startswith(_ASKING) and (is_closed or isinstance(owner, types.ModuleType | None))


def ask(heap: Heap, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls it, and has later calls see that a plain answer to a plain question still holds."""
    answer = function(*args, **kwargs)
    if not kwargs and all(atoms.atom(each) is not None for each in (answer, *args)):
        heap.questions[function, args] = None
    return answer


def note_name(heap: Heap, owner: Any, name: Any) -> None:
    """`getattr` and `hasattr` can reach a name in a module that the code does not spell."""
    if isinstance(name, str):
        heap.read(owner, name)


def use_attribute(heap: Heap, method: Any, /, *args: Any) -> Any:
    """Calls `object.__getattribute__` or its like, which pass by the class's own."""
    owner, name = ((method.__self__, *args) if hasattr(method, "__self__") else args)[:2]
    if method.__name__ == "__setattr__":
        heap.write(owner, name)
    else:
        heap.read_whole(owner) if name == "__dict__" else heap.read(owner, name)
    return method(*args)


def use_lock(heap: Heap, method: Any, /, *args: Any, **kwargs: Any) -> bool | None:
    """Notes that it is acquired or released. Each call holds it in the function's place."""
    lock, is_taken = method.__self__, method.__name__ in ("acquire", "__enter__")
    held = heap.locks[lock] = heap.locks.get(lock, 0) + (1 if is_taken else -1)
    if held < 0:
        refuse("the function releases a lock of its caller's", "Release it after the call.")
    if held > 1 and isinstance(lock, _thread.LockType):
        refuse("the function acquires a lock that it holds", "Make it a `threading.RLock`.")
    return is_taken or None


def is_users_doing() -> bool:
    """Whether the user's code has led here, through no library and no reading of a place."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__")
        is_ours = file.startswith(PACKAGE) and module != places.__name__
        if not is_ours and module not in ("os", Mapping.__module__):
            return not is_library_frame(frame)
    return False
