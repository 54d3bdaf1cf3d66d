"""Outlining: one loop of a function, as a function of its own that can be traced.

An arm that ends the loop is left to Python. The outlined loop only notes its number:

    while test:                     _gl_exit = 0
        x = step(x)                 while test:
        if x.isnan().any():             x = step(x)
            repair(x)                   if x.isnan().any():
            break                           _gl_exit = 1
                                            break
"""

import ast
import copy
import types
from dataclasses import dataclass
from typing import Any

from ..frontend.nodes import SCOPES, in_scope, parsed, suspends
from ..refusal import Line
from .liveness import Loop, Names, bound, live_before, used

EXIT, RESULTS, KEEP, _VALUE = "_gl_exit", "_gl_results", "_gl_keep", "_gl_value"
_PROTECTED = (ast.With, ast.Try)


@dataclass(eq=False)
class Region:
    """Its function takes a dict for its results, the function that fills it, and its inputs."""

    line: Line
    node: ast.FunctionDef
    inputs: list[str]
    """The variables that are passed by value. The dict stands for one that has no value."""
    outputs: list[str]
    shared: list[str]
    """The variables that other functions see too, whose cells it closes over."""
    arms: list[list[ast.stmt]]
    """What Python must still run for each exit, counting from 1."""
    carried: list[str] | None
    """If it loops over items, it is of use only if one of these variables holds tensors."""
    items: str | None
    """The variable that it loops over, if that is all."""
    ends_by_data: bool
    """Whether more than a count decides when it ends."""
    yields: bool
    """Such a loop is only watched, so that it can be explained."""
    code: types.CodeType | None = None


def outline(function: ast.FunctionDef, code: types.CodeType, loop: Loop, live: Names) -> Region:
    """`live` are the variables that may be read after the loop's last pass."""
    exits, inner = _Exits(has_else=bool(loop.orelse)), copy.deepcopy(loop)
    inner.body, inner.orelse = exits.block(inner.body), []
    _spell_out_super(inner, function)
    declarations = [each for each in in_scope(*function.body) if isinstance(each, ast.Global)]
    parameters = (each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg))
    own = {*parameters, *bound(*function.body), _VALUE}.difference(*(d.names for d in declarations))
    seen_elsewhere = _captured(function, loop) & {*code.co_cellvars} | {*code.co_freevars}
    named = used(inner) | bound(inner)
    arms = [statement for arm in exits.arms for statement in arm]
    outputs = bound(inner) & own - seen_elsewhere & (live | used(*arms))
    inputs = sorted(live_before([inner], outputs) & own - seen_elsewhere - {_VALUE})
    shared = sorted(named & seen_elsewhere)
    node = parsed(loop, f"def {function.name}({', '.join([RESULTS, KEEP, *inputs])}): pass")[0]
    node.body = parsed(
        loop,
        *map(ast.unparse, declarations),
        *(f"nonlocal {name}" for name in shared),
        *(f"if {name} is {RESULTS}: del {name}" for name in inputs),
        f"{EXIT} = 0",
    )
    kept = ", ".join([EXIT, *sorted(outputs)])
    node.body += [inner, *parsed(loop, f"{KEEP}({RESULTS}, lambda: ({kept},))")]
    return Region(
        line=Line(code.co_filename, loop.lineno),
        node=node,
        inputs=inputs,
        outputs=sorted(outputs),
        shared=shared,
        arms=exits.arms,
        carried=None if _counts(loop) else sorted(bound(inner) & {*inputs, *shared}),
        items=loop.iter.id
        if isinstance(loop, ast.For) and isinstance(loop.iter, ast.Name)
        else None,
        ends_by_data=_ends_by_data(loop),
        yields=suspends(loop),
    )


class _Exits:
    """Takes out of a loop's body the arms that end it."""

    def __init__(self, *, has_else: bool) -> None:
        self.arms: list[list[ast.stmt]] = []
        self._has_else = has_else

    def _leave(self, arm: list[ast.stmt]) -> list[ast.stmt]:
        self.arms.append(arm)
        return parsed(arm[-1], f"{EXIT} = {len(self.arms)}", "break")

    def block(
        self, block: list[ast.stmt], depth: int = 0, is_protected: bool = False
    ) -> list[ast.stmt]:
        """`depth` counts the inner loops around it. A `with` or a `try` protects it."""
        return [new for node in block for new in self._statement(node, depth, is_protected)]

    def _statement(self, node: Any, depth: int, is_protected: bool) -> list[ast.stmt]:
        if isinstance(node, ast.Return) and is_protected and node.value:
            keep = parsed(node, f"{_VALUE} = None")
            keep[0].value = node.value
            return keep + self._leave(parsed(node, f"return {_VALUE}"))
        if isinstance(node, ast.Return) or (
            isinstance(node, ast.Break) and self._has_else and not depth
        ):
            return self._leave([node])
        if isinstance(node, ast.Global | ast.Nonlocal):
            return parsed(node, "pass")
        if type(node) in SCOPES:
            return [node]
        count, is_loop = len(self.arms), isinstance(node, Loop)
        is_protected |= isinstance(node, _PROTECTED)
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if block := getattr(holder, field, None):
                    inner = depth + (is_loop and field == "body")
                    if isinstance(node, ast.If) and not is_protected and _is_exit(block, depth):
                        setattr(holder, field, self._leave(block))
                    else:
                        setattr(holder, field, self.block(block, inner, is_protected))
        has_left = is_loop and len(self.arms) > count
        return [node, *parsed(node, f"if {EXIT} > 0: break")] if has_left else [node]


def _is_exit(arm: list[ast.stmt], depth: int) -> bool:
    """Whether an arm does some work, and is sure to end the outlined loop."""
    jumps = {type(node) for node in _jumps(arm)}
    allowed = {ast.Return} if depth else {ast.Return, ast.Break}
    has_declaration = any(isinstance(node, ast.Global | ast.Nonlocal) for node in in_scope(*arm))
    return len(arm) > 1 and type(arm[-1]) in allowed and jumps <= allowed and not has_declaration


def _jumps(block: list[ast.stmt]) -> list[ast.AST]:
    """Those that leave a block."""
    nodes = list(in_scope(*block))
    inner = {id(n) for loop in nodes if isinstance(loop, Loop) for n in in_scope(*loop.body)}
    return [
        node
        for node in nodes
        if isinstance(node, ast.Return)
        or (isinstance(node, ast.Break | ast.Continue) and id(node) not in inner)
    ]


def deciding_tests(loop: Loop) -> list[ast.If | ast.While]:
    """The statements whose tests decide when a loop ends."""
    exits = {id(node) for node in _jumps(loop.body) if not isinstance(node, ast.Continue)}
    branches = (node for node in in_scope(*loop.body) if isinstance(node, ast.If))
    found = [each for each in branches if any(id(node) in exits for node in in_scope(each))]
    return [loop, *found] if isinstance(loop, ast.While) else [*found]


def _ends_by_data(loop: Loop) -> bool:
    """Whether its tests call anything, or read a variable that is more than a counter."""
    sources: list[tuple[Names, ast.AST]] = []
    for node in in_scope(*loop.body):
        if isinstance(node, ast.Assign | ast.AugAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            targets, values = (getattr(each, "elts", [each]) for each in (target, node.value))
            pairs = zip(targets, values, strict=True) if len(targets) == len(values) else ()
            sources += [(bound(each), value) for each, value in pairs]
    counters = {name for names, _ in sources for name in names}
    others = bound(*loop.body) - counters

    def is_data(value: ast.AST) -> bool:
        calls = (node.func for node in in_scope(value) if isinstance(node, ast.Call))
        return bool(used(value) & others) or any(ast.unparse(each) != "len" for each in calls)

    while new := [names for names, value in sources if names - others and is_data(value)]:
        others = others.union(*new)
    return any(is_data(each.test) for each in deciding_tests(loop))


def _counts(loop: Loop) -> bool:
    """Whether the device could run it as a loop, whatever it works on."""
    text = ast.unparse(loop.iter) if isinstance(loop, ast.For) else "range("
    is_call = isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call)
    is_generator = is_call and _ends_by_data(loop) and not text.startswith(("enumerate", "zip"))
    return "range(" in text or "count(" in text or is_generator


def _captured(function: ast.FunctionDef, loop: Loop) -> Names:
    """The names used by the function's inner functions and generators, outside the loop."""
    nodes = list(in_scope(*function.body))
    spent = {id(arg) for node in nodes if isinstance(node, ast.Call) for arg in node.args}
    inside = set(map(id, in_scope(loop)))
    scopes = (node for node in nodes if isinstance(node, (*SCOPES, ast.GeneratorExp)))
    return used(
        *(
            scope
            for scope in scopes
            if id(scope) not in inside
            and not (isinstance(scope, ast.GeneratorExp) and id(scope) in spent)
        )
    )


def _spell_out_super(loop: Loop, function: ast.FunctionDef) -> None:
    first = [*function.args.posonlyargs, *function.args.args][:1]
    for node in in_scope(loop):
        if first and isinstance(node, ast.Call) and ast.unparse(node) == "super()":
            node.args = parsed(node, f"__class__, {first[0].arg}")[0].value.elts
