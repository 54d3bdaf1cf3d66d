"""Functions that decide on the host, written in Python so that they can be rewritten too."""

import math
from collections.abc import Callable, Iterable
from typing import Any


def cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    return true_fn(*operands) if pred else false_fn(*operands)


def while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any) -> Any:
    carried = tuple(carried_inputs)
    while cond_fn(*carried):
        carried = tuple(body_fn(*carried))
    return carried


def scripted(function: Any, conversions: dict[str, Any], args: Any, kwargs: Any) -> Any:
    """A function that TorchScript has compiled, which converts its numbers."""
    given = dict(zip(conversions, args, strict=False)) | kwargs
    for name, value in given.items():
        if conversions[name]:
            given[name] = conversions[name](value)
    try:
        return function(**given)
    except Exception:
        # Catching it leaves such a call to the compiled function, which has errors of its own.
        raise


def extreme(is_better: Callable[[Any, Any], Any], first: Any, others: Any) -> Any:
    best = first
    for item in others:
        if is_better(item, best):
            best = item
    return best


def plain_sum(items: Any, total: Any) -> Any:
    for item in items:
        total = total + item
    return total


def compensated_sum(items: Any, start: Any) -> Any:
    total, error = float(start), 0.0
    for item in items:
        new = total + item
        error += (total - new) + item if abs(total) >= abs(item) else (item - new) + total
        total = new
    return total + error if error and math.isfinite(error) else total


def any_of(items: Iterable[Any]) -> Any:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_of(items: Iterable[Any]) -> Any:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def gather(comprehension: Callable[[Any], Any], items: Any) -> list[Any]:
    gathered: list[Any] = []
    for item in items:
        gathered.extend([*comprehension((item,))])
    return gathered
