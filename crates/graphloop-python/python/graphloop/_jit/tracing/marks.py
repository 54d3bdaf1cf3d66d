"""Operators that tell differentiation what autograd would do. None of them ever runs."""

from typing import Any, NoReturn


def in_backward() -> NoReturn:
    """False, except where the nodes from here to its `attach` run as a backward pass."""
    raise NotImplementedError


def incoming(marker: Any, at: int) -> NoReturn:
    """The gradient of one of the outputs of that `attach`."""
    raise NotImplementedError


def attach(marker: Any, outputs: Any, inputs: Any, gradients: Any, is_once: bool) -> NoReturn:
    """The outputs, whose inputs get these gradients. Each is a value, `False` for none, or the
    reason why it could not be traced.
    """
    raise NotImplementedError


def as_before(new: Any, old: Any) -> NoReturn:
    """What a write behind autograd's back has made of `old`, which still gets the gradient."""
    raise NotImplementedError
