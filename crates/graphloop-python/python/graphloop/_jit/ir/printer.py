"""A program as text."""

from collections.abc import Iterator

import torch

from .program import Program
from .values import Region, Type, Value

_PLAIN = (bool, int, float, complex, str, torch.dtype, torch.layout, torch.memory_format)


def literal(leaf: object) -> str:
    """An argument that is no value. The text is the same in every process."""
    if isinstance(leaf, Type):
        return _type(leaf)
    if isinstance(leaf, torch.Tensor):
        return f"host({leaf.tolist()!r}, {leaf.dtype})"
    if isinstance(leaf, torch.device):
        return leaf.type
    return repr(leaf) if leaf is None or isinstance(leaf, _PLAIN) else f"<{type(leaf).__name__}>"


def _type(of: Type) -> str:
    text = f"{str(of.dtype).removeprefix('torch.')}[{','.join(map(str, of.shape))}]"
    is_plain = of.empty("meta").is_contiguous()
    return text if is_plain else f"{text}{{{','.join(map(str, of.stride))}}}"


class _Printer:
    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}

    def name(self, leaf: object) -> str:
        if isinstance(leaf, Value):
            return f"%{self._numbers.setdefault(leaf, len(self._numbers))}"
        return literal(leaf)

    def typed(self, values: list[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {_type(value.type)}" for value in values)

    def region(self, region: Region, indent: str) -> Iterator[str]:
        for node in region.nodes:
            results = self.typed(node.results)
            text = indent + f"{results} = " * bool(results) + node.text(self.name)
            if not node.regions:
                yield text
                continue
            yield f"{text} {{  # {node.line}"
            for at, inner in enumerate(node.regions):
                yield from [f"{indent}}} else {{"] * bool(at)
                yield from self.region(inner, indent + "  ")
            yield f"{indent}}}"
        yield f"{indent}yield {', '.join(map(self.name, region.yields))}".rstrip()


def show(program: Program) -> str:
    printer = _Printer()
    head = f"{program.device.type} program({printer.typed(program.body.params)})"
    for word, values in (("constant", program.constants), ("writes", program.written)):
        head += f" {word}({', '.join(map(printer.name, values))})" * bool(values)
    return "\n".join([f"{head} {{", *printer.region(program.body, "  "), "}"])
