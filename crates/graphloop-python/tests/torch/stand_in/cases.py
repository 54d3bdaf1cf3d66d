"""PyTorch's real allocators over the stand-in runtime, while the cpu backend records and runs.

`test_stand_in.py` runs this in a process of its own. PyTorch's stream is one that the stand-in
takes to be captured for as long as the recording lasts.
"""

import ctypes
import gc
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import temporaries
import torch
from with_numpy import Lib

import graphloop as gl
from graphloop import _frameworks, _native
from graphloop._memory import reuse
from graphloop._memory.keeping import Keeping
from graphloop._torch import arenas as torch_arenas
from graphloop._torch import snapshots as torch_snapshots
from graphloop._torch import workspaces as torch_workspaces
from graphloop._torch.framework import Torch

MIB = 1 << 20
runtime = ctypes.CDLL("libcuda.so.1")


def begin(stream):
    assert runtime.cudaStreamBeginCapture(ctypes.c_void_p(stream._handle), 2) == 0


def end(stream):
    graph = ctypes.byref(ctypes.c_void_p())
    assert runtime.cudaStreamEndCapture(ctypes.c_void_p(stream._handle), graph) == 0


class Stream(SimpleNamespace):
    is_idle = True

    def __init__(self, device=0):
        super().__init__(_handle=torch.cuda.Stream().cuda_stream, _ordinal=device)

    def _if_idle(self, work):
        return self.is_idle and (work(), True)[1]


class TorchLib(Lib):
    framework, own = Torch(), Stream()

    @contextmanager
    def allocating(self, kept):
        # The cpu backend takes the stand-in's device memory for the host's.
        _native.allow_pageable_uploads(self.graph._stream)
        with self.framework.using(self.own), self.framework.recording(self.own, kept, False) as it:
            begin(self.own)
            try:
                yield it
            finally:
                end(self.own)

    def allocate(self, size):
        tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
        return tensor.data_ptr(), tensor


@pytest.fixture
def lib(monkeypatch):
    for name, value in {"gpu_stream": Stream, "begin_decoy": begin, "end_decoy": end}.items():
        monkeypatch.setattr(_native, name, value)
    monkeypatch.setattr(_frameworks, "active", lambda first=None: [])
    yield TorchLib()
    assert ctypes.c_int.in_dll(runtime, "forbidden_calls").value == 0


def reserved():
    gc.collect()
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved()


@pytest.mark.parametrize("slack", [1, reuse.SLACK])
def test_random_programs_match_the_direct_run(lib, slack, monkeypatch):
    monkeypatch.setattr(reuse, "SLACK", slack)
    for seed in temporaries.seeds(12):
        temporaries.check(lib, seed, [1, 100, 100, MIB // 2], lib.capture)


@pytest.mark.parametrize("leaves_a_result", [False, True])
def test_forty_branches_hold_one_temporary(lib, leaves_a_result):
    flag, results = lib.ints(1, 0), []

    def arm():
        lib.empty(16 * MIB)
        results.extend([lib.empty(1)] if leaves_a_result else [])

    with lib.capture():
        for _ in range(40):
            gl.capture_if(flag, arm, arm)
    assert lib.held == (66 if leaves_a_result else 64) * MIB


def test_a_tensor_that_cannot_be_found_keeps_its_arena(lib):
    flag, addresses = lib.ints(1, 0), []

    def arm():
        lib.empty(16 * MIB)
        addresses.append(torch.cuda.caching_allocator_alloc(4))

    with lib.capture():
        gl.capture_if(flag, arm, arm)
    assert lib.held == 2 * 66 * MIB
    for address in addresses:
        torch.cuda.caching_allocator_delete(address)


def test_the_allocator_knows_of_the_capture(lib):
    torch.empty(MIB, device="cuda")
    early = torch.empty(8, device="cuda")
    with lib.capture():
        early.record_stream(torch.cuda.current_stream())
        del early
        torch.empty(8, device="cuda")
        torch.cuda.empty_cache()


def test_the_pinned_allocator_knows_of_it_too(lib):
    with lib.capture():
        source = torch.empty(8, pin_memory=True)
        source.to("cuda", non_blocking=True)
        address = source.data_ptr()
        del source
    assert address not in [torch.empty(8, pin_memory=True).data_ptr() for _ in range(4)]


@pytest.mark.parametrize("is_idle", [True, False])
def test_recording_again_reuses_memory(lib, is_idle, monkeypatch):
    flag, before, most = lib.ints(1, 1), reserved(), 0
    monkeypatch.setattr(Stream, "is_idle", is_idle)
    for size in range(30):
        with lib.capture():
            gl.capture_if(flag, lib.empty, size=16 * MIB + is_idle * size * 4096)
        most = max(most, torch.cuda.memory_reserved() - before)
    assert 64 * MIB <= most <= 2 * 66 * MIB + 34 * MIB


def test_memory_returns_when_the_graph_is_gone(lib):
    with lib.capture():
        pass
    before = reserved()
    with lib.capture():
        lib.empty(16 * MIB)
    assert reserved() == before + 64 * MIB
    del lib.graph
    assert reserved() == before


def test_memory_that_waited_for_a_launch_returns_when_the_gpu_is_idle(lib, monkeypatch):
    with lib.capture():
        lib.empty(16 * MIB)
    held = reserved()
    monkeypatch.setattr(Stream, "is_idle", False)
    del lib.graph
    assert reserved() == held
    monkeypatch.setattr(Stream, "is_idle", True)
    deadline = time.monotonic() + 20
    while reserved() == held and time.monotonic() < deadline:
        time.sleep(0.01)
    assert reserved() == held - 64 * MIB


def test_a_recording_neither_uses_nor_frees_an_earlier_workspace(lib):
    def workspace():
        torch.cuda.current_blas_handle()
        return torch_workspaces.addresses()

    with lib.framework.using(lib.own):
        earlier = workspace()
    assert earlier, "the test asks newer releases to keep their workspaces"
    with lib.capture():
        own = workspace()
        assert not own & earlier
        assert any(span.address in own for span in lib.scratch.owned())
        assert not any(layout.live for layout in lib.scratch._layouts())
    assert torch_workspaces.addresses() == earlier


def test_bounds_are_of_lasting_tensors_and_of_whole_segments_of_temporaries(lib):
    lasting = [torch.empty(size, dtype=torch.uint8, device="cuda") for size in (5, 700)]
    with lib.capture():
        temporaries = [lib.allocate(size)[0] for size in (8, 4000)]
        bounds = lib.allocator.bounds()
    assert {(tensor.data_ptr(), tensor.numel()) for tensor in lasting} <= set(bounds)
    for address in temporaries:
        assert [span.size for span in bounds if span.address <= address < span.end] == [2 * MIB]


def test_the_pool_of_its_own_graph_is_found():
    graph, pool, stream = torch.cuda.CUDAGraph(True), torch.cuda.graph_pool_handle(), Stream()
    assert torch_arenas.pool_of_capture(torch, stream) is None
    with Torch().using(stream):
        graph.capture_begin(pool)
        found = torch_arenas.pool_of_capture(torch, stream)
        graph.capture_end()
    assert found == tuple(pool)


def test_an_old_release_cannot_record(monkeypatch):
    monkeypatch.setattr(_frameworks, "_has_gpu", {})
    monkeypatch.setattr(Torch, "has_gpu", lambda _: True)
    monkeypatch.setattr(torch, "__version__", "2.10.0")
    with pytest.raises(gl.UnsupportedError, match=r"needs torch 2\.11 or later"):
        _frameworks.active()


def on_device(size=512, **options):
    return torch.empty(size, device="cuda", **options)


def with_gradient():
    weight = on_device(requires_grad=True)
    weight.grad = on_device()
    return weight, weight.grad.data_ptr()


def with_saved():
    class Saving(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(saved := on_device())
            addresses.append(saved.data_ptr())
            return on_device()

    addresses = []
    return Saving.apply(on_device(requires_grad=True)), addresses[0]


HOLDERS = {
    "tensor": lambda: (tensor := on_device(), tensor.data_ptr() + 8),
    "view": lambda: (view := on_device()[500:], view.data_ptr()),
    "gradient": with_gradient,
    "saved": with_saved,
}


@pytest.mark.parametrize("age", ["young", "old", "frozen"])
@pytest.mark.parametrize("holder", HOLDERS)
def test_a_recording_keeps_just_the_tensors_that_it_uses(holder, age):
    def is_allocated(address):
        blocks = torch_snapshots.live_blocks(torch_snapshots.segments())
        return any(0 <= address - block["address"] < block["size"] for block in blocks)

    (held, address), unused = HOLDERS[holder](), on_device()
    others = unused.data_ptr()
    if age != "young":
        gc.collect()
    if age == "frozen":
        gc.freeze()
    keeping = Keeping(Torch().censuses, 0, is_embedded=False)
    gc.unfreeze()
    del held, unused
    kept = keeping.close([([address], [])], [])
    del keeping
    assert is_allocated(address) and not is_allocated(others)
    kept.clear()
    assert not is_allocated(address)


@pytest.mark.parametrize("age", ["young", "old"])
def test_a_tensor_is_kept_that_lies_where_one_without_an_owner_did(age):
    censuses, address = Torch().censuses, torch.cuda.caching_allocator_alloc(3 * MIB)
    Keeping(censuses, 0, False)
    torch.cuda.caching_allocator_delete(address)
    tensor = torch.empty(3 * MIB, dtype=torch.uint8, device="cuda")
    assert tensor.data_ptr() == address
    if age == "old":
        gc.collect()
    keeping = Keeping(censuses, 0, False)
    del tensor
    assert [kept.data_ptr() for kept in keeping.close([([address], [])], [])] == [address]


def test_the_fft_plans_of_this_build_can_be_kept():
    assert _native.FftPlans().are_kept


def test_a_recording_keeps_a_pinned_tensor_that_is_freed_meanwhile():
    pinned, keeping = torch.empty(8, pin_memory=True), Keeping(Torch().censuses, 0, False)
    address = pinned.data_ptr()
    del pinned
    assert [kept.data_ptr() for kept in keeping.close([([], [address])], [])] == [address]


def test_a_recording_whose_nodes_cannot_be_read_keeps_every_tensor():
    tensor, keeping = on_device(), Keeping(Torch().censuses, 0, False)
    assert tensor.untyped_storage() in keeping.close([None], [])


def test_the_heap_is_gone_through_only_for_tensors_that_are_new(monkeypatch):
    generations, tensor, censuses = [], on_device(), Torch().censuses
    gc.collect()
    Keeping(censuses, 0, False)
    gc.collect()
    monkeypatch.setattr(gc, "get_objects", lambda age: generations.append(age) or [])
    kept = Keeping(censuses, 0, False).close([([tensor.data_ptr()], [])], [])
    assert (kept, generations) == ([tensor.untyped_storage()], [])
