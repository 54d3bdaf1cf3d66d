"""Fault injection and resource counts on the cpu backend, for testing code that uses graphs."""

from ._native import Faults, instrumented_stream

__all__ = ["Faults", "instrumented_stream"]
