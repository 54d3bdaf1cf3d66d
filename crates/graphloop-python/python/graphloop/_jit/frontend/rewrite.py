"""Turning a function's control flow into calls of the runtime, which is `control_flow.py`.

Each block becomes an inner function that shares the variables, so they are all cells, which the
runtime can read and set. A block returns `None` if control falls off its end, and else a jump:

    if new < tol:          def _gl_block1(): return _gl.BREAK
        break              if (_gl_jump := _gl.branch(new < tol, _gl_block1)): return _gl_jump
"""

import ast
import itertools
from typing import Any

from .expressions import Expressions
from .nodes import at, bound_by, call, in_scope, lazy, named, parsed, suspends
from .source import RUNTIME, Function, raises_again

BLOCK = "_gl_block"
CONSUME, _JUMP = "_gl_consume", "_gl_jump"


def rewrite(function: Function) -> Function:
    """The function, changed in place. A generator keeps its own statements."""
    body: list[Any] = function.body if isinstance(function.body, list) else [function.body]
    given = function.args
    first = [arg.arg for arg in given.posonlyargs + given.args][:1]
    if isinstance(function, ast.Lambda):
        binds = any(isinstance(node, ast.NamedExpr) for node in in_scope(function.body))
        if not binds and not suspends(function.body):
            value = Expressions(first, rewrite).visit(function.body)
            function.body = call(function.body, "evaluate", lazy(value))
        return function
    if any(map(suspends, body)):
        walrus = [n for each in body for n in in_scope(each) if isinstance(n, ast.NamedExpr)]
        if not walrus:
            function.body = Expressions(first, rewrite).statements(body)
        return function
    rewriter = _Rewriter(function, first)
    definition, name = rewriter.block(function.body)
    # Never run: it makes the variables this function's own.
    unused = [f"if False: {' = '.join(rewriter.own)} = None"] if rewriter.own else []
    start = parsed(function, *rewriter.inherited, *unused)
    function.body = [*start, definition, at(function, ast.Return(call(function, "run", name)))]
    return function


def pushing(generator: Function) -> Function | None:
    """A function that calls `CONSUME` with each item, and returns whether that has said to stop."""
    if isinstance(generator, ast.Lambda):
        return None
    _Pusher().generic_visit(generator)
    generator.args.kwonlyargs.append(at(generator, ast.arg(CONSUME)))
    generator.args.kw_defaults.append(None)
    generator.body += parsed(generator, "return False")
    return None if any(map(suspends, generator.body)) else rewrite(generator)


class _Pusher(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> Any:
        if isinstance(node.value, ast.YieldFrom):
            loop = parsed(node, "for _gl_each in None:", f" if {CONSUME}(_gl_each): return True")[0]
            loop.iter = node.value.value
            return loop
        if not isinstance(node.value, ast.Yield):
            return node
        test = parsed(node, f"if {CONSUME}(None): return True")[0]
        test.test.args = [node.value.value or test.test.args[0]]
        return test

    def visit_Return(self, node: ast.Return) -> Any:
        value = [at(node, ast.Expr(node.value))] if node.value else []
        return [*value, *parsed(node, "return False")]

    def visit_FunctionDef(self, node: ast.AST) -> Any:
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = visit_FunctionDef


class _Rewriter(Expressions):
    def __init__(self, function: ast.FunctionDef, first: list[str]) -> None:
        super().__init__(first, rewrite)
        nodes = [node for statement in function.body for node in in_scope(statement)]
        given = [node.arg for node in in_scope(function.args) if isinstance(node, ast.arg)]
        outer = [node for node in nodes if isinstance(node, ast.Global | ast.Nonlocal)]
        bound = {name for name in map(bound_by, nodes) if name} | {*given}
        bound |= {name for n in nodes if isinstance(n, ast.Match) for name in self.temporaries(n)}
        self.own = sorted(bound.difference(*(node.names for node in outer)))
        self.inherited = [ast.unparse(node) for node in outer]
        self._numbers = itertools.count()

    def block(self, statements: list[ast.stmt], *parameters: str) -> tuple[Any, ast.Name]:
        """An inner function that runs the statements, and its name."""
        name = f"{BLOCK}{next(self._numbers)}"
        shared = [f"nonlocal {', '.join(self.own)}"] if self.own else []
        definition = parsed(statements[0], f"def {name}({', '.join(parameters)}): pass")[0]
        definition.body = parsed(statements[0], *self.inherited, *shared) + self.statements(
            statements
        )
        return definition, named(name)

    def _construct(self, node: Any, kind: str, head: Any, *blocks: Any) -> list[ast.stmt]:
        blocks += (self.block(node.orelse),) if node.orelse else ()
        statement = parsed(node, f"if ({_JUMP} := None): return {_JUMP}")[0]
        statement.test.value = call(node, kind, head, *(name for _, name in blocks))
        return [*(definition for definition, _ in blocks), statement]

    def _watched(self, node: Any, body: list[ast.stmt], manager: str, *args: Any) -> ast.stmt:
        statement: ast.With = parsed(node, "with None: pass")[0]
        statement.items[0].context_expr, statement.body = call(node, manager, *args), body
        return statement

    def visit_If(self, node: ast.If) -> Any:
        return self._construct(node, "branch", self.test(node.test), self.block(node.body))

    def visit_While(self, node: ast.While) -> Any:
        return self._construct(node, "repeat", lazy(self.test(node.test)), self.block(node.body))

    def visit_For(self, node: ast.For) -> Any:
        items = self.items(node.iter, "counting")
        bind = at(node, ast.Assign([node.target], named("_gl_item")))
        return self._construct(node, "iterate", items, self.block([bind, *node.body], "_gl_item"))

    def visit_Break(self, node: ast.Break) -> Any:
        return parsed(node, f"return {RUNTIME}.BREAK")

    def visit_Continue(self, node: ast.Continue) -> Any:
        return parsed(node, f"return {RUNTIME}.CONTINUE")

    def visit_Return(self, node: ast.Return) -> Any:
        node.value = call(node, "leave", self.visit(node.value or ast.Constant(None)))
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        error = ast.Call(named("AssertionError"), [node.msg] if node.msg else [], [])
        fails = ast.BoolOp(ast.And(), [named("__debug__"), ast.UnaryOp(ast.Not(), node.test)])
        return self.visit(at(node, ast.If(fails, [ast.Raise(error, None)], [])))

    def visit_With(self, node: ast.With) -> Any:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = call(node, "managed", item.context_expr)
        return node

    def visit_Try(self, node: ast.Try) -> Any:
        ending = [each for each in node.handlers if not raises_again(each)]
        self.generic_visit(node)
        if node.handlers:
            kinds = [each.type or named("BaseException") for each in ending]
            caught = lazy(at(node, ast.Tuple(kinds, ast.Load())))
            node.body = [self._watched(node, node.body, "catching", caught)]
        return self._watched(node, [node], "finishing") if node.finalbody else node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        # A name that is shared with an outer function cannot be annotated.
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.visit(at(node, plain))

    def visit_Global(self, node: ast.stmt) -> Any:
        return at(node, ast.Pass())

    visit_Nonlocal = visit_Global
