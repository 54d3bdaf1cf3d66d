"""A graph owns what PyTorch's libraries and caches give it."""

import copy
import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import graphloop as gl
from graphloop import _native

torch = pytest.importorskip("torch", reason="torch is not installed")

# Most loops here run to their cap.
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*never writes its condition")

MIB = 1 << 20


@contextmanager
def ours(**options):
    with gl.capture(**options) as graph:
        yield graph.launch


@contextmanager
def its_own(**options):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), **options):
        yield graph.replay


@pytest.fixture(params=[ours, its_own])
def capturing(request):
    return request.param


def repeat(times, body, **kwargs):
    always = torch.ones((), dtype=torch.bool, device="cuda")
    gl.capture_while(always, body, max_iterations=times, **kwargs)


def reserved():
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


class Product:
    """A matrix product that is split along its long side, and so uses cuBLAS's workspace."""

    def __init__(self):
        self.a, self.b = (
            torch.randn(32, 65536, device="cuda"),
            torch.randn(65536, 32, device="cuda"),
        )
        self.want, self.wrong = self.a @ self.b, torch.zeros((), device="cuda")

    def __call__(self):
        self.wrong.add_((self.a @ self.b != self.want).any())


@pytest.mark.parametrize("stream", ["default", "given"])
def test_two_graphs_multiply_side_by_side(capturing, stream):
    options = {"stream": torch.cuda.Stream()} if stream == "given" else {}
    products, launches = [Product(), Product()], []
    for product in products:
        gl.warm_up(product, **options)
        with capturing(**options) as launch:
            repeat(300, product)
        launches.append(launch)
    torch.cuda.synchronize()
    for launch in launches:
        with torch.cuda.stream(torch.cuda.Stream()):
            launch()
    torch.cuda.synchronize()
    assert [product.wrong.item() for product in products] == [0, 0]


def overwritten_by(launch, stream):
    """How many elements of new tensors a launch changes."""
    with torch.cuda.stream(stream):
        victims = [torch.zeros(8 * MIB, device="cuda") for _ in range(4)]
    torch.cuda.synchronize()
    launch()
    return sum(int(victim.count_nonzero()) for victim in victims)


def test_a_graph_outlives_the_workspaces_that_torch_compile_frees(capturing):
    product, stream = Product(), torch.cuda.Stream()
    gl.warm_up(product, stream)
    with capturing(stream=stream) as launch:
        repeat(3, product)
    torch._C._cuda_clearCublasWorkspaces()
    assert (overwritten_by(launch, stream), product.wrong.item()) == (0, 0)


def test_recording_leaves_the_workspace_of_its_own_graphs_alone():
    product, stream = Product(), torch.cuda.Stream()
    gl.warm_up(product, stream)
    with its_own(stream=stream) as launch:
        product()
    with ours(stream=stream):
        repeat(3, product)
    assert (overwritten_by(launch, stream), product.wrong.item()) == (0, 0)


def test_early_stopping_restores_the_best_model():
    torch.manual_seed(0)
    train, held_out = ([torch.randn(64, n, device="cuda") for n in (8, 1)] for _ in range(2))
    layers = torch.nn.Linear(8, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
    start = torch.nn.Sequential(*layers).cuda()

    def best_model(run):
        net, best = copy.deepcopy(start), {}
        optimizer = torch.optim.SGD(net.parameters(), 0.05)
        lowest, stale = torch.full((), 1e9, device="cuda"), torch.zeros((), device="cuda")

        def epoch():
            def save():
                best.update(copy.deepcopy(net.state_dict()))
                lowest.copy_(loss)
                stale.zero_()

            optimizer.zero_grad()
            (net(train[0]) - train[1]).square().mean().backward()
            optimizer.step()
            stale.add_(1)
            loss = (net(held_out[0]) - held_out[1]).square().mean().detach()
            gl.capture_if(loss < lowest, save)

        run(lambda: gl.capture_while(gl.less(stale, 10), epoch, max_iterations=999))
        return [value.tolist() for value in best.values()]

    def recorded(loop):
        with gl.capture() as graph:
            loop()
        graph.launch().wait()

    assert best_model(lambda loop: loop()) == best_model(recorded)


@pytest.mark.parametrize("first_use", ["warm-up", "skipped branch"])
def test_autocast_casts_are_the_graphs_own(capturing, first_use):
    net, start = torch.nn.Linear(256, 256, device="cuda"), torch.randn(8, 256, device="cuda")
    x, never = start.clone(), torch.zeros((), dtype=torch.bool, device="cuda")

    def work():
        x.copy_(start)
        repeat(5, lambda: x.copy_(net(x).detach().tanh()))

    with torch.autocast("cuda", torch.bfloat16):
        work()
        want = x.clone()
        if first_use == "skipped branch":
            torch.clear_autocast_cache()
        with capturing() as launch:
            gl.capture_if(never, lambda: net(start))
            work()
    others = []
    for _ in range(2):
        launch()
        assert torch.equal(x, want)
        others += [torch.full((256, 256), 9, device="cuda", dtype=torch.bfloat16) for _ in range(9)]


def test_a_pinned_temporary_is_the_graphs_own(capturing):
    total = torch.zeros(2, device="cuda")

    def body():
        total.add_(torch.tensor([1.0, 2.0], pin_memory=True).to("cuda", non_blocking=True))

    gl.warm_up(body)
    with capturing() as launch:
        repeat(3, body)
    later = [torch.full((2,), -100.0, pin_memory=True) for _ in range(16)]
    total.zero_()
    launch()
    assert (total.tolist(), len(later)) == ([3, 6], 16)


def test_an_earlier_pinned_tensor_and_a_sparse_one_are_kept():
    source, total = torch.full((4,), 3.0, pin_memory=True), torch.zeros(4, device="cuda")
    matrix = (2 * torch.eye(4, device="cuda")).to_sparse_csr()
    matrix @ total
    with ours() as launch:
        total.copy_(matrix @ source.to("cuda", non_blocking=True))
    del source, matrix
    later = [torch.zeros(4, pin_memory=True) for _ in range(8)]
    later += [torch.zeros(4, device="cuda") for _ in range(64)]
    launch()
    assert total.tolist() == [6] * 4


def test_a_branch_leaves_the_temporaries_of_pytorchs_own_capture_to_it():
    x, addresses = torch.ones(4 * MIB, device="cuda"), set()
    always = torch.ones((), dtype=torch.bool, device="cuda")
    with its_own() as launch:
        for _ in range(4):
            addresses.add((temporary := x + 1).data_ptr())
            gl.capture_if(always, lambda source: x.copy_(source), source=temporary)
            del temporary
    launch()
    assert (x[0].item(), len(addresses)) == (5, 1)


@pytest.mark.parametrize("how", ["by hand", "jit"])
@pytest.mark.parametrize("loss", ["cleared", "evicted"])
def test_a_graph_keeps_its_fft_plans(how, loss):
    def damp(x):
        return torch.fft.ifft(torch.fft.fft(x) * 0.5).real.contiguous()

    x, cache = torch.randn(3000, device="cuda"), torch.backends.cuda.cufft_plan_cache
    want, most, jitted = damp(x), cache.max_size, gl.jit(damp, compile=False)
    with ours() as launch:
        result = damp(x) if how == "by hand" else x + 0
    run = (lambda: (launch(), result)[1]) if how == "by hand" else lambda: jitted(x)
    torch.testing.assert_close(run(), want)
    try:
        if loss == "cleared":
            cache.clear()
        else:
            cache.max_size = 2
        for size in range(2990, 3000):
            torch.fft.fft(torch.ones(size, device="cuda", dtype=torch.complex64))
    finally:
        cache.max_size = most
    torch.testing.assert_close(run(), want)


def test_a_build_whose_fft_plans_cannot_be_kept_is_refused_once_it_has_one(monkeypatch):
    monkeypatch.setattr(_native, "FftPlans", lambda: SimpleNamespace(are_kept=False, close=int))
    x = torch.ones(64, device="cuda")
    torch.fft.fft(x)
    with pytest.raises(gl.CaptureError, match="FFT plan"), gl.capture():
        torch.fft.fft(x)
    torch.backends.cuda.cufft_plan_cache.clear()
    with gl.capture() as graph:
        x += 1
    graph.launch().wait()
    assert x[0].item() == 2


def test_a_tensor_may_be_recorded_on_a_fork(capturing):
    x, side = torch.ones(64, device="cuda"), torch.cuda.Stream()

    def body():
        own, doubled = torch.cuda.current_stream(), x * 2
        side.wait_stream(own)
        with torch.cuda.stream(side):
            x.copy_(doubled + 1)
        doubled.record_stream(side)
        del doubled
        torch.full_like(x, -1)
        own.wait_stream(side)

    with capturing() as launch:
        repeat(3, body)
    launch()
    assert set(x.tolist()) == {15}


def test_gradients_on_a_fork_are_the_graphs_own():
    x, side = torch.ones(1024, device="cuda"), torch.cuda.Stream()

    def descend():
        own, point = torch.cuda.current_stream(), x.detach().requires_grad_()
        side.wait_stream(own)
        with torch.cuda.stream(side):
            x.add_(torch.autograd.grad((point * point).sum(), point)[0])
        own.wait_stream(side)

    descend()
    with ours() as launch:
        repeat(2, descend)
    with torch.cuda.stream(side):
        others = [torch.zeros(1024, device="cuda") for _ in range(16)]
    torch.cuda.synchronize()
    launch()
    assert (x[0].item(), torch.stack(others).count_nonzero().item()) == (27, 0)


def test_random_numbers_that_a_branch_leaves_outlast_other_draws():
    saves, left, addresses = torch.ones((), dtype=torch.bool, device="cuda"), [], set()
    with ours() as launch:
        torch.rand(64, device="cuda")
        gl.capture_if(saves, lambda: left.append(torch.rand(64, device="cuda")))
        for _ in range(4):
            gl.capture_if(
                saves, lambda: addresses.add(torch.rand(8 * MIB, device="cuda").data_ptr())
            )
    launch()
    drawn = left[0].tolist()
    saves.zero_()
    launch()
    assert (left[0].tolist(), len(addresses)) == (drawn, 1)


def test_a_synchronize_in_a_body_leaves_the_allocators_whole(capturing):
    x = torch.ones(8, device="cuda")
    with pytest.raises(gl.CaptureError), ours():
        repeat(2, lambda: (x + 1, torch.cuda.synchronize()))
    with capturing() as launch:
        repeat(2, lambda: x.copy_(x * 2))
    launch()
    before = reserved()
    torch.empty(16 * MIB, device="cuda")
    assert (x[0].item(), reserved() <= before) == (4, True)


def test_threads_record_products_at_the_same_time():
    products, graphs = [Product() for _ in range(4)], []
    torch.cuda.synchronize()

    def record(product):
        for _ in range(5):
            with gl.capture(tuning=False) as graph:
                repeat(20, product)
        graphs.append(graph)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(record, products))
    for run in [graph.launch(stream=torch.cuda.Stream()) for graph in graphs]:
        assert run.wait().loops[0].iterations == 20
    assert [product.wrong.item() for product in products] == [0] * 4


@contextmanager
def endless_loop():
    always, cancel = torch.ones(1, dtype=torch.int32, device="cuda"), gl.Cancel()
    with gl.capture(tuning=False) as graph:
        gl.capture_while(always, lambda: always.fill_(1))
    torch.cuda.synchronize()
    run = graph.launch(timeout=15, stream=torch.cuda.Stream(), cancel=cancel)
    try:
        yield
        assert not run.finishes_within(0), "something waited for the loop"
    finally:
        cancel.cancel()
        run.wait()


@pytest.mark.parametrize("gpu_is", ["idle", "busy"])
@pytest.mark.parametrize("way", ["update", "capture", "thread"])
def test_recording_again_reuses_memory(way, gpu_is):
    x, graphs, most = torch.zeros(16 * MIB, device="cuda"), [], 0

    def work():
        repeat(2, lambda: x.copy_(x + 1))

    def capture():
        # Beside an endless loop, the driver has room for only so many conditional nodes.
        with gl.capture(lowering="host" if gpu_is == "busy" else "auto", tuning=False) as graph:
            work()
        graphs[:] = [graph]

    def update():
        with graphs[0].update():
            work()

    def thread():
        (worker := threading.Thread(target=capture)).start()
        worker.join()

    again, before = {"update": update, "capture": capture, "thread": thread}[way], reserved()
    (thread if way == "thread" else capture)()
    graphs[0].launch().wait()
    one = reserved() - before
    with endless_loop() if gpu_is == "busy" else torch.no_grad():
        before = torch.cuda.memory_reserved() - one
        for _ in range(10):
            again()
            graphs[0].launch().wait()
            most = max(most, torch.cuda.memory_reserved() - before)
    assert one >= 64 * MIB and most <= 2 * one + 48 * MIB, (one / MIB, most / MIB)
    assert x[0].item() == 22


def test_a_pool_holds_the_largest_scratch_of_its_graphs(capturing):
    x, pool = torch.zeros(16, MIB, device="cuda"), torch.cuda.graph_pool_handle()
    before, launches = reserved(), []
    for rows in range(16, 0, -1):
        with capturing(pool=pool) as launch:
            repeat(3, lambda rows: x[:rows].copy_(x[:rows] + 1), rows=rows)
        launches.append(launch)
    for launch in launches:
        launch()
    assert x[:, 0].tolist() == [3 * k for k in range(16, 0, -1)]
    assert reserved() - before <= 72 * MIB


ALLOCATORS = """
import torch, graphloop as gl
x, eye = torch.ones(64, 64, device="cuda"), torch.eye(64, device="cuda")
for _ in range(2):
    x.fill_(1)
    with gl.capture() as graph:
        gl.capture_while(gl.less(x[0, 0], 1000), lambda: x.copy_(x @ eye * 2))
    graph.launch()
    print(x.max().item())
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    gl.capture_while(gl.less(x[0, 0], 5000), lambda: x.mul_(2))
graph.replay()
print(x.max().item())
"""


@pytest.mark.parametrize("settings", ["backend:cudaMallocAsync", "expandable_segments:True"])
def test_other_settings_of_the_allocator(settings):
    ran = subprocess.run(
        [sys.executable, "-c", ALLOCATORS],
        env={**os.environ, "PYTORCH_CUDA_ALLOC_CONF": settings},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (ran.returncode, ran.stdout.split()) == (0, ["1024.0", "1024.0", "8192.0"]), ran.stderr
