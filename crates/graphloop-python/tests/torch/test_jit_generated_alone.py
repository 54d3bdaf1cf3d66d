"""Whole programs as generated kernels, against the IR's interpreter.

No graph is made, and each tensor has memory of its own, which is how compute-sanitizer sees most.
"""

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from jit_array_programs import SMALL, ArrayProgram  # noqa: E402
from jit_support import assert_same, define, seeds, strictly  # noqa: E402
from test_jit_generated import CLOSE, device, layout, small_arguments  # noqa: E402, F401

from graphloop._jit import ir, passes  # noqa: E402
from graphloop._jit.backend.generated.fused import Fused  # noqa: E402
from graphloop._jit.backend.generated.text import NotCovered  # noqa: E402
from graphloop._jit.ir import primitives  # noqa: E402
from graphloop.bench import jit_programs, textbook_programs  # noqa: E402


class Lowered(BaseException):
    """It holds a program and its inputs."""


def compare(function, args, monkeypatch, **tolerance):
    def stop(program, inputs, *_, **__):
        raise Lowered(program, {each.value: each.first() for each in inputs.all})

    monkeypatch.setattr("graphloop._jit.execution.compiler.compile_program", stop)
    with pytest.raises(Lowered) as caught:
        strictly(function)(*args)
    program, tensors = caught.value.args
    passes.run(program, passes.pipeline(is_fused=True))
    held = {value: primitives.copy(tensors[value], value.type) for value in program.body.params}
    wanted = dict(zip(program.body.yields, ir.interpret(program, [*held.values()]), strict=True))
    outputs = [value for value in wanted if value not in held]
    fused = Fused(program.body.nodes, outputs, program.device, None)
    op, kernel = fused.nodes()[-1], fused.kernel
    kernel.compile()
    made = [held[v] if v in held else v.type.empty(program.device) for v in op.bases]
    scratch = kernel.new_scratch()
    words = torch.zeros(kernel.words, dtype=torch.int64, device=program.device)
    while True:
        kernel.launch(scratch, words, [held[value] for value in op.reads] + made)
        if not kernel.pause_words(words)[0]:
            break
    assert_same(made, [wanted[value] for value in outputs], **tolerance)


@pytest.mark.parametrize("name", ["cg_stencil", "kmeans", "gmm", "bellman_ford", "viterbi"])
def test_textbook_loops(device, layout, name, monkeypatch):  # noqa: F811
    function = getattr(jit_programs, name, None) or getattr(textbook_programs, name)
    compare(function, small_arguments(name, device), monkeypatch, **CLOSE)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_products(device, dtype, monkeypatch):  # noqa: F811
    def recur(x, weights, count):
        for _ in range(count):
            x = (x @ weights).sign()
        return x

    x, weights = (torch.randint(-2, 3, (n, 201), device=device).to(dtype) for n in (37, 201))
    compare(recur, (x, weights, torch.tensor(2, device=device)), monkeypatch)


@pytest.mark.parametrize("seed", seeds(2))
def test_random_programs(device, layout, seed, monkeypatch):  # noqa: F811
    for own in range(100 * seed, 100 * seed + 100):
        if (program := ArrayProgram(own, SMALL, statements=5)).layout != "overlapping":
            try:
                return compare(define(program.text), program.calls(device)[0](), monkeypatch)
            except NotCovered:
                continue
    pytest.fail("the generator covers none of a hundred programs")
