"""A kernel's source to machine code: by PyTorch's NVRTC for a GPU, or by `c++` for the host."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

import torch

from .... import _native
from .text import NotCovered

QUIET_SECONDS = 2


@contextlib.contextmanager
def _showing_progress() -> Iterator[None]:
    """Counts the seconds of a long compilation, on a terminal."""
    terminal, done = sys.stderr, threading.Event()

    def count() -> None:
        seconds = 0
        while not done.wait(1 if seconds else QUIET_SECONDS):
            seconds += 1 if seconds else QUIET_SECONDS
            print(
                f"\rgraphloop: compiling a kernel, {seconds:.0f} s",
                end="",
                file=terminal,
                flush=True,
            )
        print("\r\x1b[K" * bool(seconds), end="", file=terminal, flush=True)

    with contextlib.ExitStack() as stack:
        if terminal and terminal.isatty():
            (counter := threading.Thread(target=count)).start()
            stack.callback(counter.join)
            stack.callback(done.set)
        yield


def for_gpu(source: str, capability: tuple[int, int]) -> tuple[bytes, bytes]:
    """A cubin, and its PTX."""
    cuda = int((torch.version.cuda or "0").partition(".")[0])
    try:
        with _showing_progress():
            return _native.compile_for_gpu(source, 10 * capability[0] + capability[1], cuda)
    except ValueError as error:
        raise NotCovered(f"what NVRTC did not compile: {error}") from error


def for_host(source: str) -> Callable[[Sequence[int], int], int]:
    """A function of the arguments and a seed for the threads' order. It returns a failure or 0."""
    return _native.ImitatedKernel(source)
