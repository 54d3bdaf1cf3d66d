"""The sizes of a benchmark's problem at other scales."""

from typing import NamedTuple


class Scale(NamedTuple):
    """How many times the usual work a pass has. The sizes are odd, unless that is 1."""

    times: float = 1

    def of(self, size: int, dims: int = 1) -> int:
        """A size that counts in so many dimensions of the work."""
        return size if self.times == 1 else max(round(size * self.times ** (1 / dims)), 2) | 1


USUAL = Scale()
