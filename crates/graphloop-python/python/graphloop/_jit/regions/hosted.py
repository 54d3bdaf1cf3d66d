"""The twin of a function that runs as Python, but offers each of its loops to the device first.

Its `_gl` is a `host_call.Frame`. It adds no frames, so warnings and tracebacks stay as they were.
"""

import ast
import copy
import sys
import types
import weakref
from typing import Any, NamedTuple

from ..frontend import source
from ..frontend.nodes import in_scope, parsed
from ..frontend.source import RUNTIME
from .liveness import Loop, Names, live_before
from .outline import EXIT, RESULTS, Region, deciding_tests, outline


class Twin(NamedTuple):
    code: types.CodeType
    regions: list[Region]
    owner: str | None


# By identity, since two files may hold equal code. An entry goes when its code does.
twins: dict[int, Twin | None] = {}


def twin_of(function: types.FunctionType) -> Twin | None:
    """`None` if it has no source, or must stay as it is."""
    code = function.__code__
    if id(code) not in twins:
        twins[id(code)] = _make(function)
        weakref.finalize(code, twins.pop, id(code), None)
    return twins[id(code)]


def region_function(
    twin: Twin, region: Region, like: types.FunctionType, shared: Any
) -> types.FunctionType:
    """`shared` is a lambda that closes over the variables which the region shares."""
    if region.code is None:
        found = source.Source(region.node, twin.owner)
        code = source.build(found, like.__code__, region.shared)
        region.code = code.replace(co_name=like.__code__.co_name)
        source.remember(region.code, found)
    cells = shared and dict(zip(shared.__code__.co_freevars, shared.__closure__, strict=True))
    closure = tuple(cells[name] for name in region.code.co_freevars)
    return types.FunctionType(region.code, like.__globals__, None, None, closure)


def _make(function: types.FunctionType) -> Twin | None:
    code, found = function.__code__, source.find(function)
    if found is None:
        return None
    node, regions = found.node, {}
    nodes = list(in_scope(*node.body) if isinstance(node.body, list) else in_scope(node.body))
    if any(map(_must_stay, nodes)):
        return None
    if isinstance(node, ast.FunctionDef) and not any(map(_hides_a_variable, nodes)):
        live: dict[Loop, Names] = {}
        live_before(node.body, frozenset(), loops=live)
        regions = {loop: outline(node, code, loop, names) for loop, names in live.items()}
    is_constructor = code.co_name == "__init__" and isinstance(node, ast.FunctionDef)
    if is_constructor:
        node.body += parsed(node, "return None")  # type: ignore[operator]
    rewriter = _Rewriter(regions, is_constructor)
    node.body = (
        rewriter.block(node.body) if isinstance(node.body, list) else rewriter.visit(node.body)
    )  # type: ignore[assignment]
    try:
        twin = source.build(found, code)
    except SyntaxError:
        # Python allows only so many blocks in one another, and the twin has more.
        return None
    twin = twin.replace(co_name=code.co_name, co_consts=_with_inner_functions(twin, code))
    return Twin(twin, [*regions.values()], found.owner)


def _must_stay(node: ast.AST) -> bool:
    """Whether it could tell the twin's variables from the function's."""
    is_listing = isinstance(node, ast.Call) and ast.unparse(node) in ("vars()", "dir()")
    is_exec = isinstance(node, ast.Name) and node.id == "exec"
    return is_listing or is_exec


def _hides_a_variable(node: ast.AST) -> bool:
    """Whether it uses a variable by another name than the text shows."""
    name = node.id if isinstance(node, ast.Name) else ""
    return name in ("locals", "eval") or (name.startswith("__") and not name.endswith("__"))


def own_variables() -> dict[str, Any]:
    """What stands for `locals` in a twin."""
    variables = sys._getframe(1).f_locals
    return {name: value for name, value in variables.items() if not name.startswith(RUNTIME)}


def _with_inner_functions(twin: types.CodeType, code: types.CodeType) -> tuple[Any, ...]:
    """The twin's constants, with the very code that the function has for its own functions."""

    def key(inner: Any) -> object:
        is_code = isinstance(inner, types.CodeType)
        return is_code and (inner.co_name, inner.co_firstlineno, inner.co_freevars, inner.co_code)

    keys = [key(each) for each in code.co_consts]
    return tuple(
        code.co_consts[keys.index(key(each))] if key(each) and keys.count(key(each)) == 1 else each
        for each in twin.co_consts
    )


class _Rewriter(ast.NodeTransformer):
    def __init__(self, regions: dict[Loop, Region], is_constructor: bool) -> None:
        self._is_constructor = is_constructor
        self._regions, self._numbers = regions, {loop: at for at, loop in enumerate(regions)}
        self._decided: dict[ast.AST, list[int]] = {}
        for loop, number in self._numbers.items():
            for statement in deciding_tests(loop):
                self._decided.setdefault(statement, []).append(number)
        self._by_position = {(loop.lineno, loop.col_offset): loop for loop in regions}

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return self.generic_visit(ast.Module(statements, [])).body  # type: ignore[attr-defined]

    def _wrapped(self, node: ast.expr, method: str, *more: object) -> ast.expr:
        call = parsed(node, f"{RUNTIME}.{method}(None, {', '.join(map(repr, more))})")[0].value
        call.args[0] = node
        return call

    def _test(self, node: ast.expr, loops: tuple[int, ...]) -> ast.expr:
        if isinstance(node, ast.BoolOp):
            node.values = [self._test(value, loops) for value in node.values]
            return node
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            node.operand = self._test(node.operand, loops)
            return node
        is_identity = isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot)
        is_plain = is_identity or isinstance(node, ast.Constant)
        return self.visit(node) if is_plain else self._wrapped(self.visit(node), "test", loops)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = self._wrapped(node.func, "callee")
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult):
            node.left = self._wrapped(node.left, "factor")
        return node

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        self.generic_visit(node)
        if self._is_constructor:
            node.value = self._wrapped(node.value or parsed(node, "None")[0].value, "constructed")
        return node

    def visit_If(self, node: Any) -> Any:
        node.test = self._test(node.test, tuple(self._decided.get(node, ())))
        node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        return node

    def visit_While(self, node: Any) -> list[Any]:
        if not self._regions:
            return [self.generic_visit(node)]
        # A loop in an arm that ends another stands there a second time.
        original = self._by_position[node.lineno, node.col_offset]
        region, number = self._regions[original], self._numbers[original]
        if isinstance(node, ast.While):
            self.visit_If(node)
        else:
            self.generic_visit(node)
        cells = f"lambda: ({', '.join(region.shared)},)" if region.shared else "None"
        start, choice = parsed(
            node,
            f"{RESULTS} = {RUNTIME}.enter({number}, {cells})",
            f"if {RESULTS}: pass",
            "else:",
            f" with {RUNTIME}.on_host({number}): pass",
        )
        choice.body, choice.orelse[0].body = self._after(region, node), [node]
        return [start, choice]

    visit_For = visit_While

    def _after(self, region: Region, loop: Loop) -> list[ast.stmt]:
        """Takes the region's results, and goes on from where it has ended."""
        lines = [f"{EXIT} = {RESULTS}[{EXIT!r}]"]
        for name in region.outputs:
            lines += [
                f"{name} = {RESULTS}.get({name!r})",
                f"if {name!r} not in {RESULTS}: del {name}",
            ]
        # An arm's `break` leaves this loop of one pass, and so skips the `else`.
        *taking, once = parsed(loop, *lines, f"{RESULTS} = None", f"for {EXIT} in ({EXIT},): pass")
        for number, arm in enumerate(region.arms, 1):
            branch = parsed(loop, f"if {EXIT} == {number}: pass")[0]
            branch.body = self.block(copy.deepcopy(arm))
            once.body.append(branch)
        once.orelse = loop.orelse
        return [*taking, once]

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        """An inner function gets a twin of its own when it is called."""
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = visit_GeneratorExp = visit_FunctionDef
