"""A seeded generator of Python functions on tensors, each of which ends and is well defined."""

import random

import torch

VECTORS = ["a", "b", "c", "pair[0]", "pair[1]", "named['v']"]
SCALARS = ["s", "t"]
INTEGERS = ["i", "j"]
RESULT = "a, b, c, s, t, i, j, u, flag, pair, named"
START = """\
c, t, i, j, u, flag = a * 0.5, b.sum(), 0, 1, 0.25, False
pair, named = [b, c + 1], {'v': a - b}"""


class Program:
    """`text` defines `main(a, b, s, out, matrix)`, which may change all but the last in place."""

    def __init__(self, seed, size=14, draws=True):
        self.random, self.size, self.draws = random.Random(seed), size, draws
        self.seed = seed
        self.names, self.counters, self.helpers = 0, [], []
        lines = ["import math", "import torch"]
        for _ in range(self.random.randrange(3)):
            name = self.fresh("helper")
            lines += self.function(name, size // 3, "a + c, t, i")
            self.helpers.append(name)
        self.text = "\n".join(lines + self.function("main", size, RESULT)) + "\n"

    def calls(self, device, dtype=torch.float32):
        source = torch.Generator().manual_seed(self.seed)
        shapes = [(4,), (4,), (), (5, 4), (4, 4)]
        return [
            tuple(torch.randn(shape, generator=source, dtype=dtype).to(device) for shape in shapes)
            for _ in range(6)
        ]

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def function(self, name, size, result):
        self.left, self.result = size, result
        body = START.splitlines()
        while self.left > 0:
            body += self.statement(0, False)
        return [f"def {name}(a, b, s, out, matrix):", *indent([*body, f"return {result}"])]

    def vector(self, depth=2):
        if depth == 0:
            return self.pick(*VECTORS)
        v = lambda: self.vector(self.random.randrange(depth))  # noqa: E731
        return self.pick(
            lambda: f"({v()} + {v()}).sin()",
            lambda: f"({v()} * {self.scalar(0)}).tanh()",
            lambda: f"({v()} {self.pick('+', '-', '*')} {self.number()}).cos()",
            lambda: f"({v()} / (abs({self.integer(0)}) + 3))",
            lambda: f"(matrix @ {v()}).tanh()",
            lambda: f"({v()} if {self.test(depth - 1)} else {v()})",
            lambda: f"(out[{self.integer(0)} % 5] + 0.5).sin()",
            lambda: f"torch.rand_like({v()})" if self.draws else f"(-{v()})",
        )

    def scalar(self, depth=1):
        if depth == 0:
            return self.pick(*SCALARS)
        return self.pick(
            lambda: f"{self.vector(0)}.sum().sin()",
            lambda: f"({self.vector(0)} @ {self.vector(0)}).cos()",
            lambda: f"({self.scalar(0)} + {self.number()}).sin()",
            lambda: f"{self.pick('min', 'max')}({self.scalar(0)}, {self.scalar(0)}) * 0.9",
            lambda: f"{self.vector(0)}[{self.integer(0)} % 4] * 0.7",
        )

    def integer(self, depth=1):
        if depth == 0:
            return self.pick(*INTEGERS, *self.counters)
        n = lambda: self.integer(0)  # noqa: E731
        return self.pick(
            lambda: f"({n()} + {self.random.randrange(1, 4)}) % 11",
            lambda: f"({n()} - {n()}) // 2",
            lambda: f"({n()} * {n()} + flag) % 7",
            lambda: f"max({n()}, {n()}) - 1",
            lambda: str(self.random.randrange(4)),
        )

    def number(self):
        return self.pick("u", lambda: self.integer(0), "0.3")

    def test(self, depth=2):
        bound = lambda: round(self.random.uniform(-0.6, 0.6), 2)  # noqa: E731
        simple = [
            lambda: f"{self.scalar(self.random.randrange(2))} {self.pick('<', '>')} {bound()}",
            lambda: f"{self.vector(0)}[{self.random.randrange(4)}] > {bound()}",
            lambda: f"-0.5 < {self.scalar()} < {self.scalar(0)}",
            lambda: f"{self.integer(0)} % {self.pick(2, 3)} == {self.pick(0, 1)}",
            "flag",
        ]
        if depth == 0:
            return self.pick(*simple)
        t = lambda: self.test(depth - 1)  # noqa: E731
        return self.pick(
            *simple,
            lambda: f"({t()} {self.pick('and', 'or')} {t()})",
            lambda: f"(not {t()})",
            lambda: f"({t()} {self.pick('and', 'or')} {self.vector(0)}.mul_(-0.9)[0] > 0)",
        )

    def simple(self):
        one, other = self.random.sample(VECTORS[:3], 2)
        choices = [
            lambda: f"{self.pick(*VECTORS)} = {self.vector()}",
            lambda: f"{one} = {self.vector()}",
            lambda: f"{self.pick(*SCALARS)} = {self.scalar()}",
            lambda: f"{self.pick(*INTEGERS)} = {self.integer()}",
            lambda: f"u = {self.pick('u * 0.5 + 0.1', 'u / 3 - i', '(u + j) % 1.5', '-u')}",
            lambda: f"flag = bool({self.test(1)})",
            lambda: f"{one}, {other} = {other}, {one}",
            lambda: f"{self.pick(*VECTORS)} = {self.vector(0)}",
            lambda: f"{self.pick(*VECTORS)} {self.pick('*=', '-=')} {self.vector(1)}.cos()",
            lambda: f"{self.vector(0)}[{self.random.randrange(4)}] = {self.scalar()}",
            lambda: f"out[{self.integer(0)} % 5] = {self.vector(1)}",
            lambda: f"out[{self.integer(0)} % 5, 1:].add_({self.scalar(0)})",
            "pair.reverse()",
        ]
        if self.helpers:
            call = f"{self.pick(*self.helpers)}({one}, {other}, t, out, matrix)"
            choices += [f"{self.pick(*VECTORS)}, s, j = {call}"] * 2
        return self.pick(*choices)

    def block(self, depth, in_loop, may_jump=False):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(depth + 1, in_loop)
        if may_jump and self.random.random() < (0.55 if in_loop else 0.15):
            jumps = ["break", "break", "continue"] * 2 if in_loop else []
            lines.append(self.pick(*jumps, f"return {self.result}"))
        return indent(lines)

    def statement(self, depth, in_loop):
        self.left -= 1
        chance = self.random.random() if self.left > 0 and depth < 4 else 1
        if chance < 0.27:
            lines = [f"if {self.test()}:", *self.block(depth, in_loop, True)]
            if self.random.random() < 0.2:
                lines += [f"elif {self.test()}:", *self.block(depth, in_loop, True)]
            if self.random.random() < 0.4:
                lines += ["else:", *self.block(depth, in_loop, True)]
            return lines
        return (
            self.loop(depth, in_loop)
            if chance < 0.45 and len(self.counters) < 2
            else [self.simple()]
        )

    def loop(self, depth, in_loop):
        k = self.fresh("k")
        lines = self.pick(
            lambda: [f"for {k} in range({self.pick('2', '1, 6, 2', '3, 0, -1', '19')}):"],
            lambda: [f"for {k} in range({self.integer(0)} % 4):"],
            lambda: [f"for {k} in (2, 0):"],
            lambda: [f"{k} = 0", f"while {k} < 4 and {self.test(1)}:", f"    {k} += 1"],
            lambda: [f"{k} = 0", "while True:", f"    {k} += 1", f"    if {k} > 3: break"],
        )
        self.counters.append(k)
        lines += self.block(depth, True)
        self.counters.pop()
        if self.random.random() < 0.2:
            lines += ["else:", *self.block(depth, in_loop, True)]
        return lines


class PartlyInPython(Program):
    """Some of its statements cannot be traced, and each of those leaves a mark in `out`."""

    IN_PYTHON = "out[0, 0] += __import__('random').Random(0).random()"

    def function(self, name, size, result):
        head, *body = super().function(name, size, result)
        return [head, *indent([self.IN_PYTHON]), *body]

    def statement(self, *where):
        return [self.IN_PYTHON] * (self.random.random() < 0.08) + super().statement(*where)


class WithGradients(Program):
    """It also stops gradients, and takes roots on paths where they are real."""

    def simple(self):
        name = self.pick(*VECTORS)
        return self.pick(
            *[super().simple] * 8,
            lambda: f"{name} = {self.vector(1)} + {self.vector(0)}.detach().cos()",
            lambda: f"with torch.no_grad(): {name} = {self.vector(1)} / 2",
            lambda: f"{name} = {name}.sqrt() if {name}.min() > 0.01 else {name}.exp() / 3",
            lambda: f"u = float({self.scalar(0)}.detach())",
        )


def indent(lines):
    return ["    " + line for line in lines]
