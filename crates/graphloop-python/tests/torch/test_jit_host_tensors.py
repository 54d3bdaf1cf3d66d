"""CPU tensors beside a GPU's program, some of which come to depend on the device.

Without a GPU, the trace takes PyTorch's `meta` device for one, and its program runs on the CPU.
"""

import collections
import copy

import pytest

import graphloop as gl

torch = pytest.importorskip("torch", reason="torch is not installed")

from jit_support import assert_same, on_gpu  # noqa: E402

from graphloop._jit.execution import record  # noqa: E402
from graphloop._jit.tracing import traced, tracer  # noqa: E402


@pytest.fixture(params=["meta", pytest.param("cuda", marks=on_gpu)])
def gpu(request, monkeypatch):
    if request.param == "cuda":
        return "cuda"
    start, constant, lower = tracer.Tracer.__init__, tracer.Tracer.constant, record._lower
    cpu, meta = torch.device("cpu"), torch.device("meta")

    def with_data(self, tensor):
        made = constant(self, tensor)
        self.value_of(made).outside = tensor.detach().clone()
        return made

    def on_the_cpu(trace, *args):
        trace.tracer.device = cpu
        for node in traced.nodes_of(trace.program):
            if getattr(node, "kwargs", {}).get("device"):
                node.kwargs["device"] = cpu
        return lower(trace, *args)

    monkeypatch.setattr(tracer.Tracer, "__init__", lambda self, _, trace: start(self, meta, trace))
    monkeypatch.setattr(tracer.Tracer, "constant", with_data)
    monkeypatch.setattr(record, "_lower", on_the_cpu)
    return "meta"


def reads_on_the_cpu(x, table):
    sizes = []
    while (size := x.abs().sum().cpu()) > 1:
        x = x / 2
        sizes.append(size / 3)
        print(size)
    return x, size, sizes, size.device.type, x.to("cpu", non_blocking=True).tolist()


def steps_a_cpu_scalar(x, table):
    t, end, h = torch.tensor(0.0), table[-1] + 1, 0.1
    while t < end:
        new = torch.minimum(end, t + h)
        x = x - (new - t) * x / (1 + new)
        h = 0.1 + 1 / (1 + x.abs().sum().item())
        if x[0] < 99:
            t = new
    return x, t, torch.tensor(h), torch.full((2,), h).clamp(max=h / 2)


def looks_up_a_table(x, table):
    for t in torch.arange(39, -1, -2):
        rate = table[t - 2] if t >= 2 else torch.tensor(1.0)
        x = rate * x + t / 100 - x / table[t]
    return x * table[0]


def fills_a_cpu_history(x, table):
    history, total, k = torch.zeros(12), torch.tensor(0.0), 0
    while x.abs().sum() > 1:
        x = x / 2
        history[k] = x[0].item()
        total += x[1].cpu()
        table[1:3].add_(1)
        k += 1
    return history, total, history[:k]


def trains_with_steps_on_the_cpu(x, table):
    weight = torch.nn.Parameter(x.clone())
    optimizer = torch.optim.Adam([weight], 0.5, foreach=True)
    for _ in range(30):
        optimizer.zero_grad()
        weight.square().sum().backward()
        optimizer.step()
        if weight.abs().max() < 1:
            break
    return weight.detach(), optimizer.state[weight]["step"]


def waits_for_an_event(x, table):
    while True:
        x = x / 2
        goes_on = (x.abs().sum() > 1).to("cpu", non_blocking=True)
        if x.is_cuda:
            done = torch.cuda.Event()
            done.record(torch.cuda.current_stream(x.device))
            done.synchronize()
        if not goes_on:
            return x


@pytest.mark.parametrize(
    "function",
    [
        reads_on_the_cpu,
        steps_a_cpu_scalar,
        looks_up_a_table,
        fills_a_cpu_history,
        trains_with_steps_on_the_cpu,
        waits_for_an_event,
    ],
)
def test_it_gives_eagers_results(function, gpu, capsys):
    def on(device):
        return lambda scale, table: function(torch.linspace(-1, 2, 4).mul(scale).to(device), table)

    jitted = gl.jit(on(gpu), compile=False, strict=True)
    for scale in (9, 9, 9):
        table = torch.linspace(0.5, 1, 40)
        mine = copy.deepcopy(table)
        want = on("cpu" if gpu == "meta" else gpu)(scale, table), table, capsys.readouterr().out
        got = jitted(scale, mine), mine, capsys.readouterr().out
        assert_same(got, want, rtol=1e-5, atol=1e-6)
    assert jitted.recordings == 1 and len(jitted.report.loops) == 1


def test_lanes_read_a_table_on_the_host(gpu):
    def halve(x, table):
        while x.abs() > table[3]:
            x = x * table[0] * torch.tensor(0.9)
        return x

    jitted = gl.jit(
        lambda table: torch.vmap(halve, (0, None))(torch.linspace(-9, 20, 4).to(gpu), table),
        compile=False,
        strict=True,
    )
    for table in (torch.linspace(0.5, 1, 40), torch.linspace(0.3, 9, 40)):
        want = torch.stack([halve(x, table) for x in torch.linspace(-9, 20, 4)])
        assert_same(jitted(table).cpu(), want, rtol=1e-5, atol=1e-6)


def picks_from_a_table(x, table):
    return x * table[3] + table[1:].detach()[2:6].to(x.device) + table.view(torch.int32)[0] % 7


def writes_part_of_a_table(x, table):
    part = table[2:6]
    while x.abs().sum() > 1:
        x = x / 2
        part += x.cpu()
    return x


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("function", [picks_from_a_table, writes_part_of_a_table])
def test_a_view_is_taken_of_each_calls_own_table(function, mode, gpu):
    def on(device):
        return lambda table: function(torch.linspace(-1, 2, 4).to(device), table)

    jitted = gl.jit(on(gpu), compile=False, strict=True)
    for table in [torch.rand(20)[5:14], torch.rand(20)[2:11], torch.rand(9), torch.rand(9)]:
        other = table.clone()
        with mode():
            assert_same(jitted(table).cpu(), on("cpu")(other), rtol=1e-5, atol=1e-6)
        assert_same(table, other, rtol=1e-5, atol=1e-6)


def test_an_equal_table_needs_no_new_recording(gpu):
    jitted = gl.jit(lambda table: torch.ones(2).to(gpu) * table[3], compile=False, strict=True)
    for table in (torch.arange(9.0), torch.arange(9.0), torch.arange(-2.0, 20)[2:11]):
        assert jitted(table).tolist() == [3, 3]
    assert jitted.recordings == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda k: torch.tensor([k, k]),
        lambda k: torch.tensor(data=[[k], [1]]),
        lambda k: torch.tensor(collections.deque([k, k])),
        lambda k: torch.asarray(obj=(k, 1)),
        lambda k: k.new([k, k]),
        lambda k: k.new_tensor(data=[k]),
        lambda k: torch.arange(9)[None][:, [k, 0]],
    ],
)
class TestATensorInAListIsReadInEachCall:
    def check(self, make, device):
        def total(k):
            return torch.ones(2).to(device) * make(k).sum()

        jitted = gl.jit(total, compile=False, strict=True)
        for k in map(torch.tensor, (2, 5)):
            assert jitted(k).tolist() == [make(k).sum()] * 2

    def test_beside_a_gpu(self, make, gpu):
        self.check(make, gpu)

    def test_on_the_cpu(self, make):
        self.check(make, "cpu")
