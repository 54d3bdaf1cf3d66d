"""Random functions that also read numbers, say things, grow lists and slice by the data."""

from jit_programs import RESULT, Program, indent

EXTRA = """\
mixed, trail, notes, text = 0, [a + 0], [], b[:1] + 0
box, log = types.SimpleNamespace(why='limit'), {}"""


class PythonProgram(Program):
    def function(self, name, size, result):
        result += ", mixed, trail, notes, text, vars(box), log" * (result is RESULT)
        head, *body = super().function(name, size, result)
        return ["import types", head, *indent(EXTRA.splitlines()), *body]

    def statement(self, depth, in_loop):
        if self.random.random() > 0.06:
            return super().statement(depth, in_loop)
        self.left -= 1
        cases = ["0, _", "1 | 2, True", f"int(), _ if {self.test(0)}"]
        lines = [[f"case {case}:", *self.block(depth + 2, in_loop, True)] for case in cases]
        return [f"match {self.integer(0)}, flag:", *indent([each for arm in lines for each in arm])]

    def simple(self):
        if self.random.random() < 0.4:
            return super().simple()
        v, s, n = self.vector(0), self.scalar(0), self.integer(0)
        one, number = self.pick("a", "b", "c"), self.pick("0.1", "2", "None", "u", f"{s} * 0.5")
        return self.pick(
            f"mixed = {number}",
            f"mixed = {number}",
            f"{s} = (t + mixed).sin() if mixed is not None else t * 0.5",
            "u = u / 2 if mixed is None else float(mixed * 0.1)",
            f"u = {s}.item()",
            f"i = math.floor({s} * 3) % 9",
            f"flag = torch.equal({v}, {one})",
            f'print({n}, f"{{u:.4f}} {{{v}}}", mixed)',
            f"print('%d' % {n}, {s})",
            f"trail.append({v} + 0)",
            f"notes.append(({n}, {s}.item()))",
            f"{one} = trail[{self.pick('-1', f'{n} % len(trail)')}] * 0.5",
            f"{one} = torch.stack(trail).amax(0).sin()",
            "j = len(notes) % 5",
            f"text = torch.cat([text, {s}[None]])",
            f"{s} = text[-1] * 0.9 + text.max().sin() / 9",
            f"out[: {n} % 5] *= -0.5",
            f"{one} = out[{n} % 5 :].amin(0).cos()",
            f"out[{n} % 4 : {n} % 4 + 2] = {v}",
            f"{one}[{v} > 0] *= -0.9",
            f"j = len({v}[{v} > 0])",
            f"box.why = {self.pick('box.why.upper()', repr('small'))}",
            f"box.last = {n}",
            f"log['at'] = {n}",
            "j = log.get('at', -1) + hasattr(box, 'last')",
        )


SEQUENCES = """\
import collections

def counted(start, stop):
    while start < stop:
        yield start
        start += 1
"""


class SequenceProgram(Program):
    """It grows tuples and deques, and loops over those and over a generator."""

    START = "rows, window = (b + 0,), collections.deque([s.item()], maxlen=3)"

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.text = SEQUENCES + self.text

    def function(self, name, size, result):
        result += ", rows, list(window)" * (result is RESULT)
        head, *body = super().function(name, size, result)
        return [head, *indent([self.START]), *body]

    def loop(self, depth, in_loop):
        if self.random.random() < 0.7:
            return super().loop(depth, in_loop)
        k = self.fresh("k")
        head = f"for {k} in counted({self.integer(0)} % 3, 5):"
        return [head, *indent([self.simple(), f"if {self.test(1)}: break", f"j = {k}"])]

    def simple(self):
        if self.random.random() < 0.55:
            return super().simple()
        v, s, one = self.vector(0), self.scalar(0), self.pick("a", "b", "c")
        return self.pick(
            f"rows += ({v} + 0,)",
            f"window.append({s}.item())",
            "u = max(window) - window[0] + len(window) / 9",
            f"{one} = sum((row * k for k, row in enumerate(rows)), {v}).sin()",
            f"{s} = torch.stack([row @ {v} for row in reversed(rows)])[0].cos()",
            f"{one} = rows[-1] * 0.5",
        )
