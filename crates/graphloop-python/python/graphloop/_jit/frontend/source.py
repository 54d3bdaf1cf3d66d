"""Finding a function's syntax tree, and being sure that it is the code that runs."""

import __future__

import ast
import copy
import dis
import functools
import inspect
import linecache
import weakref
from collections.abc import Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias

Function: TypeAlias = ast.FunctionDef | ast.Lambda

RUNTIME = "_gl"
"""The name by which rewritten code reaches the runtime."""
_PLACEHOLDER = "_gl_function"
_NAMING = {*dis.hasname, *dis.haslocal, *dis.hasfree}
_OPERATORS = ("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP", "IS_OP", "CONTAINS_OP")


class Source(NamedTuple):
    node: Function
    owner: str | None
    """The class around it, whose name is part of its private names."""


_remembered: dict[int, Source] = {}


def remember(code: CodeType, source: Source) -> None:
    """Gives the tree of some code that stands in no file."""
    _remembered[id(code)] = source
    weakref.finalize(code, _remembered.pop, id(code), None)


def find(function: FunctionType) -> Source | None:
    """A tree that the caller may change, or `None` if the text is missing or has been edited."""
    code = function.__code__
    if id(code) in _remembered:
        return copy.deepcopy(_remembered[id(code)])
    lines = linecache.getlines(code.co_filename, function.__globals__)
    candidates = _functions("".join(lines)).get(
        (code.co_firstlineno, code.co_name == "<lambda>"), []
    )
    # pytest compiles other code for each `assert`.
    is_rewritten = any(name.startswith("@py") for name in code.co_names)
    # The function around it has been checked.
    is_rewritten |= RUNTIME in code.co_freevars
    for node, owner in candidates:
        if is_rewritten or _fingerprint(build(Source(node, owner), code)) == _fingerprint(code):
            return Source(copy.deepcopy(node), owner)
    return None


def function_of(twin: CodeType, like: FunctionType, runtime: CellType) -> FunctionType:
    """A function of the built code, with the globals, defaults and closure of its original."""
    code = like.__code__
    cells = dict(zip(code.co_freevars, like.__closure__ or (), strict=True)) | {RUNTIME: runtime}
    closure = tuple(cells.get(name, CellType()) for name in twin.co_freevars)
    new = FunctionType(twin, like.__globals__, code.co_name, like.__defaults__, closure)
    new.__kwdefaults__, new.__qualname__ = like.__kwdefaults__, like.__qualname__
    return new


def build(source: Source, like: CodeType, free: Sequence[str] | None = None) -> CodeType:
    """Compiles a function where it sees the runtime, and the free names of `like` or these."""
    free = like.co_freevars if free is None else free
    node = copy.copy(source.node)
    node.args = copy.copy(node.args)
    # The new function takes its defaults from the old one, and its definition is never run.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    if isinstance(node, ast.FunctionDef):
        node.name, node.decorator_list = _PLACEHOLDER, []
    text = f"def _gl_scope({', '.join({*free, RUNTIME})}):\n"
    if source.owner and source.owner not in free:
        text += f" global {source.owner}\n"
    module: Any = ast.parse(text + (f" class {source.owner}: pass" if source.owner else " pass"))
    around = module.body[0].body[-1] if source.owner else module.body[0]
    statement = ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node
    around.body = [statement]
    flags = like.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.fix_missing_locations(module), like.co_filename, "exec", flags, True)
    while code.co_name not in (_PLACEHOLDER, "<lambda>"):
        code = [inner for inner in code.co_consts if isinstance(inner, CodeType)][-1]
    return code


def may_suppress(code: CodeType) -> bool:
    """Whether an `__exit__` returns a value, or a context manager's generator has a handler."""
    text = "".join(linecache.getlines(code.co_filename))
    for function, _ in _functions(text).get((code.co_firstlineno, False), []):
        for node in ast.walk(function):
            value = node.value if isinstance(node, ast.Return) else None
            if code.co_flags & inspect.CO_GENERATOR:
                if isinstance(node, ast.ExceptHandler) and not raises_again(node):
                    return True
            elif value and not (isinstance(value, ast.Constant) and not value.value):
                return True
    return False


def returns_nothing(function: FunctionType) -> bool:
    """Whether its source shows that it is called only for its effects."""
    found, gives = find(function), (ast.Return, ast.Yield, ast.YieldFrom)
    if found is None or isinstance(found.node, ast.Lambda):
        return False
    return not any(isinstance(node, gives) and node.value for node in ast.walk(found.node))


def raises_again(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    jumps = (ast.Return, ast.Break, ast.Continue)
    leaves = any(isinstance(node, jumps) for node in ast.walk(handler))
    return isinstance(last, ast.Raise) and last.exc is None and not leaves


@functools.lru_cache(maxsize=128)
def _functions(text: str) -> dict[tuple[int, bool], list[Source]]:
    """A file's functions, by their first line and whether they are lambdas. Code can be renamed."""
    try:
        pending: list[tuple[ast.AST, str | None]] = [(ast.parse(text), None)]
    except (SyntaxError, ValueError):
        return {}
    found: dict[tuple[int, bool], list[Source]] = {}
    while pending:
        node, owner = pending.pop()
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found.setdefault((first, False), []).append(Source(node, owner))
        elif isinstance(node, ast.Lambda):
            found.setdefault((node.lineno, True), []).append(Source(node, owner))
        owner = node.name if isinstance(node, ast.ClassDef) else owner
        pending += [(child, owner) for child in ast.iter_child_nodes(node)]
    return found


def _fingerprint(code: CodeType) -> list[object]:
    """The names, constants and operators in order, which do not depend on the code around it."""
    parts: list[object] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in dis.get_instructions(code):
        value = step.argval
        if isinstance(value, CodeType):
            parts.append(_fingerprint(value))
        elif step.opcode in _NAMING:
            parts += value if isinstance(value, tuple) else [value]
        elif step.opname.startswith(_OPERATORS):
            parts.append((step.opname, step.arg))
        elif isinstance(value, str) and "<locals>" in value:
            continue
        elif step.opcode in dis.hasconst or step.opname == "LOAD_SMALL_INT":
            parts.append(value if isinstance(value, frozenset) else repr(value))
    return parts
