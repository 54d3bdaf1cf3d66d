"""The IR: its text, its verifiers, and that each pass keeps what the interpreter makes of it.

GRAPHLOOP_SNAPSHOTS=update renews the snapshots.
"""

import os
import pathlib
import re
import sys

import pytest

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_array_programs import SMALL, ArrayProgram  # noqa: E402
from jit_programs import Program  # noqa: E402
from jit_support import assert_same, check, define, seeds, strictly  # noqa: E402

from graphloop._jit import ir, lowering, passes  # noqa: E402
from graphloop._jit.backend import parts, schedule  # noqa: E402
from graphloop._jit.ir import operators  # noqa: E402
from graphloop._jit.passes.buffers import assign_buffers  # noqa: E402
from graphloop._jit.passes.verify_buffers import verify_buffers  # noqa: E402

pytestmark = pytest.mark.usefixtures("graphs_run_as_they_are")
SNAPSHOTS = pathlib.Path(__file__).with_name("snapshots")


def conjugate_gradient(A, b):
    x, r, p, rs = b * 0, b, b, b @ b
    while rs > 1e-10:
        Ap = A @ p
        a = rs / (p @ Ap)
        x, r = x + a * p, r - a * Ap
        old, rs = rs, r @ r
        p = r + rs / old * p
    return x


def shared_and_invariant(A, b):
    while b.sum() > 1:
        b = (A.exp() @ b).sin() * (A.exp() @ b)
    return b


def fills_rows(A, b):
    k = 0
    while k < 4 and b.sum() < 99:
        A[k] = b
        b, k = b * 2, k + 1


def branches(A, b):
    if b[0] > 0:
        b = A @ b
    return b if b[1] > 0 else -b


def swaps(A, b):
    one, other = A * 2, A * 3
    while one.sum() < 99:
        other[1:] = one[:-1] + 9
        one, other = other, one
    return one


def arguments():
    return torch.eye(4) * 0.5, torch.ones(4)


@pytest.mark.parametrize(
    "function", [conjugate_gradient, shared_and_invariant, fills_rows, branches, swaps]
)
def test_its_text_is_as_it_was(function):
    jitted, snapshot = strictly(function), SNAPSHOTS / f"{function.__name__}.txt"
    jitted(*arguments())
    text = re.sub(r"  # test_jit_ir.py:\d+", "", jitted.ir()) + "\n"
    if os.environ.get("GRAPHLOOP_SNAPSHOTS") == "update":
        snapshot.write_text(text)
    assert text == snapshot.read_text()


def steps_of(function, *args, **options):
    recording = check(function, args, **{"compile": True} | options)._latest
    return recording.program.compiled


def names_in(steps):
    ops = (op for part in parts.parts_of(steps) for op in part.ops)
    return [operators.name_of(op) or op.function.__name__ for op in ops]


def body_of(compiled):
    (loop,) = (step for step in compiled.schedule.steps if isinstance(step, parts.Repeat))
    return loop.body


def test_a_pass_computes_nothing_twice_and_nothing_that_stays_the_same():
    names = names_in(body_of(steps_of(shared_and_invariant, *arguments())))
    assert (names.count("exp"), names.count("mv")) == (0, 1)


@pytest.mark.parametrize(
    ("loop", "is_proved"),
    [
        ("while k < 8 and x.sum() < 99:", True),
        ("while 7 >= k and x.sum() < 99:", True),
        ("while not (k > 7 or x.sum() > 99):", True),
        ("while k < 9 and x.sum() < 99:", False),
        ("while k < 2 or x.sum() < 99:", False),
        ("while x.sum() < 99:", False),
    ],
)
@pytest.mark.parametrize("work", ["x = x * 2", "x = x.cumsum(0) * 2"])
def test_an_index_is_checked_unless_its_range_proves_it(loop, is_proved, work):
    lines = ["def main(x, out):", "k = 0", loop, "    out[k] = x[0]", f"    {work}", "    k += 1"]
    function = define("\n    ".join(lines) + "\n")
    assert steps_of(function, torch.ones(2), torch.zeros(8)).may_fail != is_proved
    if not is_proved:
        with pytest.raises(IndexError):
            strictly(function)(torch.full((2,), 1e-9), torch.zeros(8))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_row_is_written_without_a_copy_of_its_matrix(is_compiled):
    def search(out, x, n):
        for k in range(n):
            out[k] = x
            if x.sum() > 9:
                out[0, 1:] += 1
                break
            x = x + out[k - 1]

    compiled = steps_of(
        search, torch.zeros(50, 4), torch.ones(4), torch.tensor(9), compile=is_compiled
    )
    ops = [op for part in parts.parts_of(compiled.schedule.steps) for op in part.ops]
    assert not [value for op in ops for value in op.made if value.type.shape == (50, 4)]


def test_loops_one_after_another_share_their_buffers():
    def phases(x):
        for limit in (2, 4, 8, 16, 32, 64):
            y = x.cos().repeat(25)
            while y.abs().max() < limit:
                y = y * 1.5
            x = y.view(25, 4).amax(0)
        return x

    fixed = steps_of(phases, torch.ones(4)).schedule.fixed
    assert sum(buffer.type.shape == (100,) for buffer in fixed) == 1


def test_no_part_overwrites_what_it_reads_at_another_index():
    def diffuse(u):
        while u.max() > 1:
            u = (u.roll(1) + u.roll(-1) + u) * 0.25
        return u

    body = body_of(steps_of(diffuse, torch.arange(64.0)))
    (reader,) = (part for part in body if "roll" in names_in([part]))
    assert len(body) == 2 and all(buffer.type.numel == 1 for buffer in reader.written)


@pytest.fixture
def with_the_interpreter(monkeypatch):
    """Has the interpreter run the program after lowering and after each pass."""
    lower, run, seen = lowering.lower, passes.run, {}

    def lower_and_note(*args):
        lowered = lower(*args)
        seen["inputs"] = [tensor.detach().clone() for tensor, *_ in lowered.tensors.values()]
        seen["expected"] = ir.interpret(lowered.program, seen["inputs"])
        return lowered

    def run_and_compare(program, each_pass):
        for each in each_pass:
            run(program, [each])
            seen["passes"] = seen.get("passes", 0) + 1
            assert_same(ir.interpret(program, seen["inputs"]), seen["expected"], each.__name__)

    def assign_and_compare(program, line):
        buffers = assign_buffers(program, line)
        assert_same(ir.interpret(program, seen["inputs"]), seen["expected"], "assign_buffers")
        return buffers

    monkeypatch.setattr(lowering, "lower", lower_and_note)
    monkeypatch.setattr(passes, "run", run_and_compare)
    monkeypatch.setattr(schedule, "assign_buffers", assign_and_compare)
    yield
    assert seen["passes"]


@pytest.mark.parametrize("seed", seeds(25))
def test_each_pass_keeps_the_meaning_of_control_flow(seed, with_the_interpreter):
    program = Program(seed, draws=False)
    check(define(program.text), program.calls("cpu")[0], compile=True)


@pytest.mark.parametrize("seed", seeds(25))
def test_each_pass_keeps_the_meaning_of_writes(seed, with_the_interpreter):
    program = ArrayProgram(seed, SMALL, statements=7, may_overlap=False)
    check(define(program.text), program.calls("cpu")[0](), compile=True)


def program_of(function, monkeypatch):
    found, run = [], passes.run
    with monkeypatch.context() as patch:
        patch.setattr(
            passes, "run", lambda program, each: (run(program, each), found.append(program))
        )
        patch.setattr("graphloop._jit.execution.compiler.schedule", lambda *_, **__: sys.exit())
        with pytest.raises(SystemExit):
            strictly(function)(*arguments())
    return found[0]


def loop_of(program):
    return next(node for node in program.body.nodes if isinstance(node, ir.While))


def update_of(program):
    return next(node for node in ir.walk(program.body.nodes) if getattr(node, "bases", None))


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda p: p.body.nodes.reverse(), "cannot see"),
        (lambda p: p.body.yields.append(loop_of(p).body.yields[1]), "cannot see"),
        (lambda p: p.body.nodes.append(p.body.nodes[0]), "defined twice"),
        (lambda p: loop_of(p).body.yields.reverse(), "changes its type"),
        (lambda p: loop_of(p).keep([1, 2]), "no test"),
        (lambda p: update_of(p).bases.append(p.body.params[0]), "another type than its base"),
    ],
)
def test_the_verifier_finds_a_damaged_program(damage, fault, monkeypatch):
    program = program_of(swaps, monkeypatch)
    damage(program)
    with pytest.raises(ir.InvalidProgram, match=fault):
        ir.verify(program, after="damage")


def test_the_verifier_of_buffers_finds_a_swap_without_a_spare(monkeypatch):
    program = program_of(swaps, monkeypatch)
    buffers = assign_buffers(program, None)
    verify_buffers(program, buffers)
    loop = loop_of(program)
    carried = [buffers[value] for value in loop.results if value.type.shape]
    in_body = [buffers.get(value) for node in loop.body.nodes for value in node.results]
    spare = next(b for b in in_body if b and b.type.shape == (4, 4) and b not in carried)
    for other in carried:
        with pytest.raises(ir.InvalidProgram, match="overwritten"):
            verify_buffers(program, {v: other if b is spare else b for v, b in buffers.items()})
