"""Turning expressions into calls of the runtime, which is `control_flow.py`."""

import ast
from collections.abc import Callable
from typing import Any

from .nodes import at, call, in_scope, lazy, named, parsed, suspends
from .source import RUNTIME, Function

_BY_COMPILER = ("__debug__", "__class__")
_ITEMS = f"{RUNTIME}_items"
_TAKING_ITEMS = ("zip", "enumerate", "reversed", "pairwise", "product", "tqdm")
_USING_UP = ("sum", "min", "max", "list", "tuple", "sorted", "join", "extend")
_OPERATORS = {"Mult": "mul", "MatMult": "matmul", "Div": "truediv"}


def _operator(node: ast.operator) -> str:
    name = type(node).__name__
    return _OPERATORS.get(name) or name.lower().removeprefix("bit")


class Expressions(ast.NodeTransformer):
    """It leaves Python's own statements, but for `match`, which becomes `if`."""

    def __init__(self, first: list[str], rewrite: Callable[[Function], Function]) -> None:
        self._first, self._rewrite = first, rewrite
        """The first parameter, if there is one, and what rewrites an inner function."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and suspends(node):
            return self.generic_visit(node)
        return super().visit(node)

    def statements(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        done = [self.visit(statement) for statement in statements]
        return [each for some in done for each in (some if isinstance(some, list) else [some])]

    def test(self, node: ast.expr) -> Any:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node, [self.test(value) for value in node.values])
        if isinstance(node, ast.Compare) and len(node.ops) > 1:
            return self._chain(node, True)
        return call(node, "truth", self.visit(node))

    def _short_circuit(self, node: ast.BoolOp, values: list[Any]) -> Any:
        result, kind = values[-1], "both" if isinstance(node.op, ast.And) else "either"
        for value in reversed(values[:-1]):
            result = call(node, kind, value, lazy(result))
        return result

    def _chain(self, node: ast.Compare, is_test: bool) -> Any:
        links: list[Any] = []
        for operator, operand in zip(node.ops, node.comparators, strict=True):
            links += [ast.Constant(type(operator).__name__), lazy(self.visit(operand))]
        return call(node, "chain", ast.Constant(is_test), self.visit(node.left), *links)

    def visit_Name(self, node: ast.Name) -> Any:
        if not isinstance(node.ctx, ast.Load) or _is_runtime(node) or node.id in _BY_COMPILER:
            return node
        return call(node, "loaded", node, ast.Constant(node.id))

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if not _is_runtime(node):
            node.value = call(node.value, "Fields", self.visit(node.value))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        node.value = call(node.value, "Items", node.value)
        return node

    def visit_Starred(self, node: ast.Starred) -> Any:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = call(node, "iterated", node.value)
        return node

    def visit_keyword(self, node: ast.keyword) -> Any:
        self.generic_visit(node)
        node.value = node.value if node.arg else call(node.value, "whole", node.value)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> Any:
        self.generic_visit(node)
        depth = ast.Constant(_unpacking_depth(node.target))
        node.iter = node.iter if node.is_async else call(node.iter, "iterated", node.iter, depth)
        return node

    def items(self, node: ast.expr, maker: str) -> Any:
        """What a loop goes over. `maker` takes the place of `callee` in it."""
        if not isinstance(node, ast.Call) or suspends(node) or ast.unparse(node.func) == "super":
            return self.visit(node)
        takes_items = ast.unparse(node.func).rpartition(".")[2] in _TAKING_ITEMS
        inner = "counting_inside" if maker == "counting" else maker
        visit = (lambda arg: self.items(arg, inner)) if takes_items else self.visit
        node.func = call(node.func, maker, self.visit(node.func))
        node.args, node.keywords = [*map(visit, node.args)], [*map(self.visit, node.keywords)]
        return node

    def _argument(self, node: ast.expr) -> Any:
        """That of a function which uses up a generator expression at once."""
        is_spent = isinstance(node, ast.GeneratorExp) and not suspends(node)
        return self.visit_ListComp(node) if is_spent else self.visit(node)

    def visit_ListComp(self, node: Any) -> Any:
        first = node.generators[0]
        if first.is_async:
            return self.generic_visit(node)
        items, first.iter = self.items(first.iter, "counting_if_unknown"), at(node, named(_ITEMS))
        function = parsed(node, f"lambda {_ITEMS}: None")[0].value
        function.body = self.generic_visit(node)
        return call(node, "comprehend", items, function)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return call(node, "negate", self.test(node.operand))
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        name = ast.Constant(_operator(node.op))
        return call(node, "binary", name, self.visit(node.left), self.visit(node.right))

    def visit_Assign(self, node: ast.Assign) -> Any:
        depth = max(map(_unpacking_depth, node.targets))
        self.generic_visit(node)
        if depth:
            node.value = call(node.value, "whole", node.value, ast.Constant(depth - 1))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Name):
            self.generic_visit(node)
            holder: Any = node.target
            holder.value = call(holder.value, "Updating", holder.value)
            return node
        name, old = ast.Constant(f"i{_operator(node.op)}"), at(node, named(node.target.id))
        new = call(node, "binary", name, self.visit(old), self.visit(node.value))
        return at(node, ast.Assign([node.target], new))

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            return self._chain(node, False)
        name, sides = ast.Constant(type(node.ops[0]).__name__), (node.left, *node.comparators)
        left, right = map(self.visit, sides)
        return call(node, "compare", left, name, right)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        arms = (lazy(self.visit(arm)) for arm in (node.body, node.orelse))
        return call(node, "choose", self.test(node.test), *arms)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> Any:
        # Inside one of our lambdas, the operator would bind a name of the lambda's own.
        variable = lazy(at(node, named(node.target.id)))
        return call(node, "assign", variable, self.visit(node.value))

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        return call(node, "joined", *map(self.visit, node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> Any:
        spec = self.visit(node.format_spec) if node.format_spec else ast.Constant("")
        return call(node, "formatted", self.visit(node.value), ast.Constant(node.conversion), spec)

    def visit_Call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args:
            node.args = [at(node, named(name)) for name in ["__class__", *self._first]]
            return node
        is_ours = _is_runtime(node.func)
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        visit = self._argument if name in _USING_UP else self.visit
        node.func, node.args = self.visit(node.func), [*map(visit, node.args)]
        node.keywords = [*map(self.visit, node.keywords)]
        node.func = node.func if is_ours else call(node.func, "callee", node.func)
        return node

    def visit_Raise(self, node: ast.Raise) -> Any:
        self.generic_visit(node)
        node.exc = node.exc and call(node, "raised", node.exc)
        return node

    def visit_FunctionDef(self, node: Function) -> Any:
        return self._rewrite(node)

    def visit_ClassDef(self, node: ast.AST) -> Any:
        return node

    visit_Lambda = visit_FunctionDef
    visit_AsyncFunctionDef = visit_TemplateStr = visit_ClassDef

    def temporaries(self, node: ast.Match) -> tuple[str, str]:
        """The variables for the subject of a `match`, and for how it fits a pattern."""
        place = f"{node.lineno}_{node.col_offset}"
        return f"{RUNTIME}_subject{place}", f"{RUNTIME}_match{place}"

    def visit_Match(self, node: ast.Match) -> Any:
        subject, match = self.temporaries(node)
        rest: list[ast.stmt] = []
        for case in reversed(node.cases):
            place, names = case.pattern, _captured_by(case.pattern)
            start, fits = parsed(place, f"{match} = None({subject})", f"if {match}.test: pass")
            start.value.func = _pattern(place)
            binds = [f"({name} := {match}.captured[{name!r}])" for name in names]
            fits.body, fits.orelse = case.body, rest
            if case.guard is not None:
                # The captures are set for the guard, and stay set if it fails.
                guard: Any = parsed(place, f"[{', '.join([*binds, 'None'])}][-1]")[0].value
                guard.value.elts[-1] = case.guard
                fits.test = at(place, ast.BoolOp(ast.And(), [fits.test, guard]))
            if not case.guard or not any(
                isinstance(n, ast.NamedExpr) for n in in_scope(case.guard)
            ):
                fits.body = [
                    *parsed(place, *(each[1:-1].replace(":=", "=") for each in binds)),
                    *case.body,
                ]
            rest = [start, fits]
        first = parsed(node, f"{subject} = None")[0]
        first.value = node.subject
        return self.statements([first, *rest])


def _unpacking_depth(target: ast.expr) -> int:
    if isinstance(target, ast.Tuple | ast.List):
        return 1 + max(map(_unpacking_depth, target.elts), default=0)
    return 0


def _is_runtime(node: Any) -> bool:
    while isinstance(node, ast.Attribute | ast.Call):
        node = node.value if isinstance(node, ast.Attribute) else node.func
    return isinstance(node, ast.Name) and f"{node.id}_".startswith(f"{RUNTIME}_")


def _captured_by(pattern: ast.pattern) -> list[str]:
    names = (getattr(n, "name", None) or getattr(n, "rest", None) for n in ast.walk(pattern))
    return [name for name in dict.fromkeys(names) if name]


def _pattern(node: Any) -> Any:
    """The expression that makes a pattern's function."""

    def made(kind: str, *args: Any, parts: Any = ()) -> Any:
        given: list[Any] = [arg if isinstance(arg, ast.AST) else ast.Constant(arg) for arg in args]
        function = parsed(node, f"{RUNTIME}.patterns.{kind}")[0].value
        return at(node, ast.Call(function, [*given, *map(_pattern, parts)], []))

    if isinstance(node, ast.MatchValue):
        return made("value", lazy(node.value))
    if isinstance(node, ast.MatchSingleton):
        return made("singleton", node.value)
    if isinstance(node, ast.MatchAs | ast.MatchStar):
        return made("capture", node.name, parts=filter(None, [getattr(node, "pattern", None)]))
    if isinstance(node, ast.MatchOr):
        return made("either", parts=node.patterns)
    if isinstance(node, ast.MatchSequence):
        stars = (i for i, part in enumerate(node.patterns) if isinstance(part, ast.MatchStar))
        return made("sequence", next(stars, None), parts=node.patterns)
    if isinstance(node, ast.MatchMapping):
        keys = lazy(at(node, ast.List(node.keys, ast.Load())))
        return made("mapping", node.rest, keys, parts=node.patterns)
    parts = node.patterns + node.kwd_patterns
    return made("instance", lazy(node.cls), tuple(node.kwd_attrs), parts=parts)
