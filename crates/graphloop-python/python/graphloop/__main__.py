"""The `graphloop` program."""

import sys

from . import _native


def main() -> int:
    """Runs the program on this process's arguments, and returns its exit code."""
    return _native.program(["graphloop", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
