"""`gl.jit` with generated kernels. A GPU uses them by default, and the CPU imitates them."""

import functools
import os
import subprocess
import sys
import time
from unittest import mock

import pytest

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

from jit_array_programs import SMALL, ArrayProgram  # noqa: E402
from jit_support import DEVICES, assert_same, check, define, on_gpu, seeds, strictly  # noqa: E402

import graphloop as gl  # noqa: E402
from graphloop._jit.backend.generated import compilers, kernel  # noqa: E402
from graphloop._jit.backend.parts import parts_of  # noqa: E402
from graphloop.bench import jit_programs, textbook_programs  # noqa: E402

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
# Blocks, threads, the size up to which each block computes all of a tensor, and groups of rows.
LAYOUTS = {"chosen": None, "block": (1, 64, 0, 1), "cluster": (3, 32, 16, 1), "grid": (9, 32, 1, 2)}


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setenv("GRAPHLOOP_KERNELS", "always")
    return request.param


@pytest.fixture(params=list(LAYOUTS))
def layout(request, monkeypatch):
    """All but the chosen one also pause in every pass."""
    if forced := LAYOUTS[request.param]:
        monkeypatch.setenv("GRAPHLOOP_KERNELS", "always")
        init = functools.partialmethod(kernel.Kernel.__init__, layout=forced, pause_cycles=1)
        monkeypatch.setattr(kernel.Kernel, "__init__", init)


def is_fused(entry):
    return entry.form.startswith(("one block", "cluster", "grid"))


def check_fused(function, *calls, tolerance=CLOSE, **options):
    jitted = check(function, *calls, tolerance=tolerance, compile=True, **options)
    entries = jitted.explain().entries
    assert entries and all(map(is_fused, entries)), jitted.explain()
    return jitted


def small_arguments(name, device):
    torch.manual_seed(0)
    normal = functools.partial(torch.randn, dtype=torch.float64)
    points, tails = (
        normal(61, 3) + 4 * normal(3, 3)[torch.arange(61) % 3],
        torch.arange(37).repeat(6),
    )
    made = {
        "cg_dense": lambda: [torch.eye(21) + (a := normal(21, 21)) @ a.T / 40, normal(21)],
        "cg_stencil": lambda: [normal(7, 9)],
        "sinkhorn": lambda: [normal(13, 13)],
        "kmeans": lambda: [points.float(), points[:3].float()],
        "dopri5": lambda: [normal(5, 3), normal(3, 7) / 3, normal(7, 7) / 3, normal(7, 3) / 3],
        "gmm": lambda: [points, points[:3]],
        "bellman_ford": lambda: [tails, torch.randint(37, tails.shape), torch.rand(len(tails))],
        "viterbi": lambda: [normal(40, 5).float(), normal(5, 5).float()],
        "multigrid": lambda: [normal(16, 16)],
        "fuzzy_means": lambda: [points, points[:3]],
    }
    return tuple(tensor.to(device) for tensor in made[name]())


TEXTBOOK = ["cg_dense", "cg_stencil", "sinkhorn", "kmeans", "dopri5"]
TEXTBOOK += ["gmm", "bellman_ford", "viterbi", "multigrid", "fuzzy_means"]


@pytest.mark.parametrize("name", TEXTBOOK)
def test_textbook_loops_are_one_kernel_each(device, layout, name):
    function = getattr(jit_programs, name, None) or getattr(textbook_programs, name)
    check_fused(function, small_arguments(name, device))


@pytest.mark.parametrize("seed", seeds(3))
def test_random_loops_over_matrices_give_eagers_bits(device, layout, seed, request):
    own = list(LAYOUTS).index(request.node.callspec.params["layout"])
    program = ArrayProgram(seed * len(LAYOUTS) + own, SMALL, statements=7)
    print(program.text, program.size, program.dtype)
    jitted = strictly(function := define(program.text))
    for arguments in program.calls(device):
        ours, theirs = arguments(), arguments()
        assert_same(jitted(*ours), function(*theirs))
        assert_same(ours, theirs, "the arguments")


@pytest.mark.parametrize("seed", seeds(2))
def test_ordinary_kernels_in_random_loops_give_eagers_bits(device, layout, seed, request):
    own = list(LAYOUTS).index(request.node.callspec.params["layout"])
    program = ArrayProgram(100 + seed * len(LAYOUTS) + own, SMALL, statements=5)
    print(program.text, program.size, program.dtype)
    jitted = strictly(function := define(program.text), lowering="native")
    for arguments in program.calls(device):
        ours, theirs = arguments(), arguments()
        assert_same(jitted(*ours), function(*theirs))
        assert_same(ours, theirs, "the arguments")
    assert not any(
        part.is_fused for part in parts_of(jitted._latest.program.compiled.schedule.steps)
    )


def test_a_gpu_that_the_generator_cannot_serve_is_left_to_inductor(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: mock.Mock(major=6, minor=1))
    assert not kernel.is_on(torch.device("cuda", 99))


def test_a_kernel_reads_a_view_of_the_tensor_that_it_updates(device, monkeypatch):
    def shift(u):
        # The view is made before an operator that is not covered, and so outside the kernel.
        largest = torch.fft.fft(u[2:, 1:-1]).real.amax()
        u[1:-1, 1:-1] = u[2:, 1:-1] + (largest > 0)

    monkeypatch.setenv("GRAPHLOOP_KERNELS", "always")
    check(shift, torch.rand(200, 200, device=device), compile=True)


@pytest.mark.parametrize("is_passed", [False, True])
def test_a_column_of_a_wide_matrix_is_updated_where_it_lies(device, is_passed):
    def grow(column):
        while column.sum() < 9999:
            column[1:] += column[:-1] + 1

    matrix = torch.rand(50, 300, device=device)
    want, column = matrix.clone(), matrix[:, 7]
    grow(want[:, 7])
    strictly(grow)(column) if is_passed else strictly(lambda: grow(column))()
    assert_same(matrix, want)


def collatz_sums(starts):
    total = torch.zeros_like(starts)
    for at in range(len(starts)):
        n = starts[at]
        while n != 1:
            if n % 2 == 0:
                n = n // 2
            else:
                n = 3 * n + 1
                while total.sum() % 3:
                    total = total + (torch.arange(len(starts), device=n.device) == at)
            total = total + 1
    return total


def test_the_report_has_the_counts_of_the_graphs_own_loops(device, layout, monkeypatch):
    calls = [(torch.arange(start, start + 20, device=device) % 7 + 1,) for start in (1, 3)]
    fused = check_fused(collatz_sums, *calls, tolerance=None)
    monkeypatch.setenv("GRAPHLOOP_KERNELS", "never")
    plain = check(collatz_sums, *calls)
    assert len(plain.report.loops) == 3 and plain.report.branches
    assert fused.report == plain.report
    outlines = ([(e.label, e.depth) for e in f.explain().entries] for f in (fused, plain))
    assert next(outlines) == next(outlines)


def halvings(x):
    k = 0
    while x.abs().max() > 1:
        x, k = x / 2, k + 1
    return k


def test_max_iterations_counts_passes_and_not_launches(device, layout):
    x = torch.full((40,), 32.0, device=device)
    jitted = check_fused(halvings, x, max_iterations=5)
    with pytest.raises(gl.LimitError, match="max_iterations=5"):
        jitted(x * 2)
    assert (jitted.report.loops[0].stop, jitted.report.loops[0].iterations) == ("cap", 5)
    assert jitted(x / 2) == 4


def test_the_report_tells_of_a_nan(device):
    jitted = check_fused(halvings, torch.full((40,), torch.nan, device=device))
    assert jitted.report.loops[0].stop == "nan"


def test_a_timeout_ends_an_endless_inner_loop_and_the_next_call_starts_afresh(device, layout):
    def nested(x):
        k = 0
        while k < 3 + x.sum() * 0 or k < 2:
            k += 1 + halvings(x)
        return k

    jitted = check_fused(nested, finite := torch.full((40,), 32.0, device=device), timeout=0.5)
    began = time.monotonic()
    with pytest.raises(gl.LimitError, match="timeout"):
        jitted(finite * torch.inf)
    assert time.monotonic() - began < 20
    assert [loop.stop for loop in jitted.report.loops] == ["cancelled"] * 2
    assert jitted(finite) == 6 and jitted.report.converged


def test_an_error_in_a_loop_is_raised(device, layout):
    def shrink(x):
        while x.sum() > 1:
            x = x - 1
            if x.min() < -2:
                raise ValueError("too low")
        return x

    jitted = check_fused(shrink, torch.full((9,), 2.0, device=device))
    with pytest.raises(ValueError, match="too low"):
        jitted(torch.arange(9.0, device=device))


def test_writes_through_views_and_to_a_large_argument(device, layout):
    def fill(log, x, count):
        k, x = 0, x.clone()
        while k < count:
            x[1:, ::2] += x[:-1, ::2].clone()
            x.T[0].mul_(0.5)
            x.diagonal().sub_(1)
            x.view(-1)[3:5] = 7
            log[k] = x.sum(0)
            k += 1
        return x

    calls = [(torch.zeros(5000, 6), torch.arange(24.0).view(4, 6), torch.tensor(n)) for n in (5, 0)]
    check_fused(fill, *(tuple(t.to(device) for t in call) for call in calls), tolerance=None)


def test_a_tensor_with_gaps_is_read_and_written_where_it_lies(device):
    wide = torch.arange(60.0, device=device).view(6, 10)
    part, want = wide[:, 2:5], wide.clone()

    def halve():
        while part.sum() > 10:
            part.div_(2)

    (jitted := gl.jit(halve))()
    assert is_fused(jitted.explain().entries[0])
    want[:, 2:5] /= 64
    assert torch.equal(wide, want)


def test_an_inner_loop_is_fused_beside_an_operator_that_is_not_covered(device):
    def outer(x, rounds):
        total, k = 0, 0
        while k < rounds:
            x = x.flip(0).cummax(0).values.flip(0) * 3
            total, k = total + halvings(x), k + 1
        return total

    jitted = check(
        outer, (torch.arange(9.0, device=device), torch.tensor(4, device=device)), compile=True
    )
    assert [(entry.depth, is_fused(entry)) for entry in jitted.explain().entries] == [
        (0, False),
        (1, True),
    ]
    assert [(loop.entries, loop.iterations) for loop in jitted.report.loops] == [(1, 4), (4, 30)]


def test_small_solves_run_inside_the_kernel_and_a_singular_one_raises(device, layout):
    def newton(matrix, x):
        while (residual := matrix @ x + x**3 - 1).norm() > 1e-9:
            x = x - torch.linalg.solve(matrix + torch.diag(3 * x**2), residual)
        return x

    torch.manual_seed(0)
    matrix = (torch.rand(6, 6).double() + 3 * torch.eye(6)).to(device)
    jitted = check_fused(newton, (matrix, matrix[0] * 0))
    with pytest.raises(torch.linalg.LinAlgError):
        jitted(matrix * 0, matrix[0] * 0)


def test_changes_in_place_keep_their_own_meaning(device):
    def change(x, y, count):
        for _ in range(count):
            x.add_(y).logical_and_(y).add_(y).ge_(2).add_(2).logical_xor_(y).mul_(6)
            y.add_(x).logical_not_().add_(x).remainder_(4)
        return x

    x, y = (torch.tensor(row, device=device) for row in ([0, 1, 2, 4, -2], [2, 0, 4, 1, 2]))
    check_fused(change, (x, y, torch.tensor(3, device=device)), tolerance=None)


def test_a_type_that_is_not_covered_leaves_the_loop_to_the_graph(device):
    def spiral(x):
        z = torch.full((3,), 1, dtype=torch.complex64, device=x.device)
        while z.abs().sum() < x:
            z = z * 2
        return z

    jitted = strictly(spiral)
    assert jitted(torch.tensor(20.0, device=device)).tolist() == [8] * 3
    assert not is_fused(jitted.explain().entries[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_each_operator_rounds_to_16_bits(device, dtype):
    def logistic(x, count):
        for _ in range(count):
            x = 3.75 * x * (1 - x)
        return x

    x = torch.linspace(0.1, 0.9, 50).to(device, dtype)
    check_fused(logistic, (x, torch.tensor(30, device=device)), tolerance=None)


@pytest.mark.parametrize("lowering", ["auto", "native"])
@pytest.mark.parametrize(
    ("rows", "terms", "columns", "dtype"),
    [(1, 64, 40, torch.float16), (37, 45, 35, torch.bfloat16), (110, 40, 9, torch.float16)],
)
def test_products_of_16_bits_take_the_tensor_cores(
    device, lowering, rows, terms, columns, dtype, monkeypatch
):
    def layers(x, first, second, count):
        for _ in range(count):
            x = torch.nn.functional.linear((x @ first).sign(), second).sign()
        return x

    sources, build = [], kernel.Kernel.build
    monkeypatch.setattr(kernel.Kernel, "build", lambda k: (sources.append(k.code.source), build(k)))
    monkeypatch.setenv("GRAPHLOOP_KERNELS", "always")
    shapes = (rows, terms), (terms, columns), (terms, columns)
    x, first, second = (torch.randint(-2, 3, shape).to(device, dtype) for shape in shapes)
    # This one stays where it is, off the alignment of a wide load.
    shifted = torch.cat([second[0, :1], second.flatten()])[1:].view_as(second)
    for weights in (second, shifted):
        function = functools.partial(layers, second=weights, count=torch.tensor(2, device=device))
        assert_same(strictly(function, lowering=lowering)(x, first), function(x, first))
    assert any("tiled_product<" in source.partition("fused_kernel(")[2] for source in sources)


@pytest.mark.parametrize("rows", [3, 4])
def test_a_few_rows_times_a_wide_matrix(device, layout, rows):
    def recur(x, weights, count):
        for _ in range(count):
            x = (x @ weights).sign()
        return x

    x, weights = (torch.randint(-2, 3, (n, 101), device=device).float() for n in (rows, 101))
    check_fused(recur, (x, weights, torch.tensor(3, device=device)), tolerance=None)


def test_pythons_floats_are_not_contracted(device):
    def chaotic(count):
        x, k = 0.3, 0
        while k < count:
            x, k = 3.9 * x - 3.9 * x * x, k + 1
        return x

    check_fused(chaotic, torch.tensor(200, device=device), tolerance=None)


@on_gpu
def test_draws_in_and_around_a_kernel_are_eagers_on_cuda(layout):
    def walk(x):
        x = x + torch.poisson(x.abs())
        while x.abs().max() < 12:
            if torch.rand((), device=x.device) < 0.5:
                x = x + torch.randn_like(x)
            x = x + torch.multinomial(torch.ones(len(x), 3, device=x.device), 1)[:, 0] - 1
        return x, torch.poisson(x.abs()), torch.randint(9, (3,), device=x.device)

    check_fused(walk, *[torch.ones(50, device="cuda")] * 3, tolerance=None)


@on_gpu
def test_large_products_and_a_chosen_lowering_stay_in_the_graph_on_cuda():
    def power(matrix, x):
        while x.norm() > 1e-3:
            x = matrix @ x
        return x

    small = torch.eye(8, device="cuda") / 2
    large = torch.eye(1024, device="cuda") / 2
    assert is_fused(check(power, (small, small), compile=True).explain().entries[0])
    for args, lowering in (((large, large), "auto"), ((small, small), "native")):
        assert not is_fused(
            check(power, args, compile=True, lowering=lowering).explain().entries[0]
        )


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compilation_shows_progress_on_a_terminal_alone(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(compilers, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    with compilers._showing_progress():
        time.sleep(0.5)
    assert ("compiling a kernel" in capsys.readouterr().err) == is_terminal


IN_A_PROCESS = """
import sys, torch, graphloop as gl
from graphloop.bench.textbook_programs import gmm
torch.manual_seed(0)
points = torch.randn(301, 3).to(sys.argv[1])
for lowering in ("auto", "native"):
    print(gl.jit(gmm, lowering=lowering)(points + 5 * points.sign(), points[:2])[0].tolist())
"""


def test_a_second_process_compiles_nothing_and_gives_the_same_bits(device, tmp_path):
    def run(seed):
        names = os.environ | {"GRAPHLOOP_CACHE_DIR": str(tmp_path), "PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", IN_A_PROCESS, device]
        printed = subprocess.run(command, env=names, stdout=subprocess.PIPE, check=True).stdout
        return printed, {entry.name for entry in (tmp_path / "kernels").iterdir()}

    first = run("1")
    assert first[1] and run("2") == first
