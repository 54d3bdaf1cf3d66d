"""What an operator's schema tells of a call."""

from collections.abc import Iterator
from typing import Any

import torch

from .. import trees

# Their schemas do not say that they update the running statistics.
_BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")


def named(function: Any, args: Any, kwargs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for at, formal in enumerate(function._schema.arguments):
        yield (
            formal.name,
            args[at] if at < len(args) else kwargs.get(formal.name, formal.default_value),
        )


def written(function: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that an operator writes."""
    is_norm = function.overloadpacket.__name__ in _BATCH_NORMS
    if not function._schema.is_mutable and not is_norm:
        return []
    given = dict(named(function, args, kwargs))
    formals = function._schema.arguments
    found = [given[each.name] for each in formals if each.alias_info and each.alias_info.is_write]
    if is_norm and given["training"]:
        found += [given["running_mean"], given["running_var"]]
    return [leaf for leaf in trees.leaves(found) if isinstance(leaf, torch.Tensor)]
