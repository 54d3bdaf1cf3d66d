"""Prints docs/api.md, from the docstrings of the `graphloop` package that Python finds.

It imports the package, since the native module's docstrings are in no Python file.
"""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

import graphloop
import graphloop.testing
import graphloop.warp
from graphloop._jit import JitFunction

HEAD = """\
# Python API reference

Made from the docstrings by `python xtask/api_reference.py > docs/api.md`. The guides are
[PyTorch](pytorch.md), [Warp](warp.md) and [Recording by hand](python.md)."""
SECTIONS = {
    "PyTorch functions": "jit JitFunction",
    "Recording": "capture capture_begin capture_end warm_up unchecked checkpoint keep_alive "
    "make_guardable",
    "Loops and branches": "capture_if capture_switch capture_while capture_do_while "
    "capture_insert_if_else capture_insert_while insert",
    "Conditions": "greater greater_equal less less_equal equal not_equal all_of any_of Comparison",
    "Graphs and launches": "Graph Update Run Cancel Report LoopReport BranchReport Plan PlanEntry "
    "Diagram",
    "Devices": "has_gpu cpu_stream call Stream",
    "Exceptions and warnings": "Error ArgumentError CancelledError CaptureError ContextLostError "
    "DriverError LimitError ModuleError OutOfMemoryError UnavailableError UnsupportedError "
    "CaptureWarning",
}


def public() -> dict[str, dict[str, Any]]:
    """What each section describes, by name."""
    known = {name: getattr(graphloop, name) for name in graphloop.__all__}
    known["JitFunction"] = JitFunction
    found = {title: {n: known.pop(n) for n in names.split()} for title, names in SECTIONS.items()}
    if known:
        sys.exit(f"no section of xtask/api_reference.py has {', '.join(known)}")
    for module in (graphloop.warp, graphloop.testing):
        found[f"`{module.__name__}`"] = {name: getattr(module, name) for name in module.__all__}
    return found


def parameters(function: Any) -> list[inspect.Parameter]:
    given = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in given if each.name != "self"]


def call_of(name: str, function: Any) -> str:
    return f"{name}{inspect.Signature(parameters(function))}".replace("'", '"')


def members(kind: type) -> Iterator[tuple[str, Any, str]]:
    """The name, the method if it is one, and the docstring of each public member."""
    described = _attributes(kind)
    names = [name for name in vars(kind) if not name.startswith("_")]
    # A native class has them in no fixed order.
    for name in sorted(names):
        held = vars(kind)[name]
        method = held if inspect.isroutine(held) else None
        has_own = method or inspect.isdatadescriptor(held)
        yield name, method, (inspect.getdoc(held) if has_own else described.get(name)) or ""


def _attributes(kind: type) -> dict[str, str]:
    """The text that follows each annotated attribute in a class's source."""
    if not getattr(kind, "__annotations__", None):
        return {}
    modules = (module for name, module in sys.modules.items() if name.startswith("graphloop._"))
    for module in modules:
        if vars(module).get(kind.__name__) is kind and str(module.__file__).endswith(".py"):
            for node in ast.parse(inspect.getsource(module)).body:
                if isinstance(node, ast.ClassDef) and node.name == kind.__name__:
                    pairs: Any = zip(node.body, node.body[1:], strict=False)
                    return {
                        one.target.id: inspect.cleandoc(text.value.value)  # type: ignore[union-attr, attr-defined, arg-type]
                        for one, text in pairs
                        if isinstance(one, ast.AnnAssign) and isinstance(text, ast.Expr)
                    }
    return {}


def markdown(docstring: str) -> str:
    """Sections such as `Args:` become lists."""
    blocks = []
    for block in docstring.split("\n\n"):
        title, _, rest = block.partition("\n")
        if title in ("Args:", "Raises:"):
            items = re.split(r"\n(?=\S)", textwrap.dedent(rest))
            lead = "Raises " if title == "Raises:" else ""
            pairs = (" ".join(item.split()).split(": ", 1) for item in items)
            blocks.append("\n".join(f"- {lead}`{name}`: {text}" for name, text in pairs))
        elif block.startswith("    "):
            blocks.append(f"```python\n{textwrap.dedent(block)}\n```")
        else:
            blocks.append(block)
    return "\n\n".join(blocks)


def blocks_of(name: str, thing: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if not isinstance(thing, type):
        yield (
            "```python\n"
            + textwrap.fill(call_of(name, thing), 100, subsequent_indent="    ")
            + "\n```"
        )
    yield markdown(inspect.getdoc(thing) or "")
    if isinstance(thing, type):
        if issubclass(thing, BaseException):
            yield f"It derives from {', '.join(f'`{base.__name__}`' for base in thing.__bases__)}."
        items = []
        for member, method, docstring in members(thing):
            text = textwrap.indent(markdown(docstring), "  ").lstrip()
            items.append(f"- `{call_of(member, method) if method else member}`: {text}")
        yield from ["\n".join(items)] if items else []


def page() -> str:
    blocks = [HEAD]
    for title, things in public().items():
        blocks += [f"## {title}", *(b for each in things.items() for b in blocks_of(*each))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    sys.stdout.write(page())
