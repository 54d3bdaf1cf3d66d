"""Random functions give the same results, changes and random numbers with `gl.jit` as without.

GRAPHLOOP_JIT_SEEDS=1000:2000 tries others.
"""

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_programs import PartlyInPython, Program, WithGradients  # noqa: E402
from jit_support import DEVICES, check, check_gradients, define, on_gpu, seeds  # noqa: E402

SEEDS = seeds(42)
LOWERINGS = ["auto", "native", "guarded", "switched", "host"]
TARGETS = [(profile, name) for profile in ("cuda-12.4", "cuda-12.8") for name in LOWERINGS]
TARGETS += [(profile, name) for profile in ("cuda-12.2", "hip") for name in ("auto", "host")]


def compare(program, device, dtype=torch.float32, **options):
    print(program.text)
    assert check(define(program.text), *program.calls(device, dtype), **options).recordings == 1


@pytest.mark.parametrize("seed", SEEDS)
def test_on_the_cpu_backend(seed):
    profile, lowering = TARGETS[seed % len(TARGETS)]
    compare(Program(seed), "cpu", stream=gl.cpu_stream(profile), lowering=lowering, compile=False)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_the_graphs_for_the_compiler_on_the_cpu(seed, graphs_run_as_they_are):
    compare(Program(seed), "cpu", compile=True)


@pytest.mark.filterwarnings("ignore::graphloop.CaptureWarning")
@pytest.mark.parametrize("seed", [*SEEDS, 108, 144])
def test_with_python_between_the_loops(seed):
    program = PartlyInPython(seed, size=20)
    print(program.text)
    jitted = check(define(program.text), *program.calls("cpu"), strict=False)
    assert not any("raised" in each.cause for each in jitted.explain().in_python)


@on_gpu
@pytest.mark.parametrize("seed", SEEDS)
def test_on_cuda(seed):
    lowering = ["auto", "native", "switched", "host"][seed % 4]
    compare(Program(seed), "cuda", lowering=lowering, compile=False)


@on_gpu
@pytest.mark.parametrize("seed", SEEDS[:6])
def test_compiled_on_cuda(seed, either_compiler):
    # In 64 bits, other roundings do not change which way a test goes.
    compare(
        Program(seed, size=8),
        "cuda",
        torch.float64,
        compile=True,
        tolerance={"rtol": 1e-7, "atol": 1e-7},
    )


def on_copies(main):
    """The arguments are no leaves, so that they can be written. Their last values count too."""

    def call(*leaves):
        args = [each * 1 for each in leaves]
        # Autograd saves copies, since these programs write tensors that it would need.
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
            return main(*args), args

    return call


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", seeds(24))
def test_gradients(seed, device, request):
    if device == "cpu":
        request.getfixturevalue("graphs_run_as_they_are")
    program = WithGradients(seed, size=10)
    print(program.text)
    calls = [[t.requires_grad_() for t in call] for call in program.calls(device, torch.float64)]
    # Every other one has so little memory that its loops keep checkpoints.
    options = {"tape_bytes": [None, 200][seed % 2], "compile": seed % 3 == 0}
    check_gradients(define(program.text), *calls, around=on_copies, **options)
