"""What is proved of the frameworks' kernels and memory, as `explain` tells it."""

import itertools
import re

import numpy as np
import pytest

import graphloop as gl


def has_all_footprints(plan):
    """With an empty cache, Warp's PTX is compiled in the background."""
    return " deep" in plan and "still being compiled" not in plan


def settled(graph):
    """The freed depth, and the whole plan, as soon as tuning has looked at all footprints."""
    graph.launch().wait()
    while graph.is_tuning and not has_all_footprints(str(graph.explain())):
        graph.launch().wait()
    plan = str(graph.explain())
    return int(re.search(r"; (\d+) deep", plan)[1]), plan


def settled_in_warp(step):
    wp = pytest.importorskip("warp", reason="warp is not installed")
    import graphloop.warp

    step()
    graphloop.warp.install()
    try:
        with wp.ScopedCapture() as capture:
            step()
    finally:
        graphloop.warp.uninstall()
    return settled(graphloop.warp.graph_of(capture.graph))


@pytest.mark.parametrize(
    ("allocator", "depth", "words"),
    [("Memory", 1, "3 wide"), ("ManagedMemory", 3, "touches managed memory")],
)
def test_cupy_kernels_on_managed_memory_keep_their_order(allocator, depth, words):
    cp = pytest.importorskip("cupy", reason="cupy is not installed")
    kernel = cp.RawKernel('extern "C" __global__ void bump(int* x) { ++*x; }', "bump")
    pointers = [cp.cuda.MemoryPointer(getattr(cp.cuda, allocator)(4), 0) for _ in range(3)]
    arrays = [cp.ndarray(1, cp.int32, pointer) for pointer in pointers]
    kernel((1,), (1,), (arrays[0],))
    gl.make_guardable(kernel)
    with gl.capture() as graph:
        for array in arrays:
            kernel((1,), (1,), (array,))
    found, plan = settled(graph)
    assert found == depth and words in plan, plan


@pytest.mark.parametrize(("index", "depth"), [("threadIdx.x", 1), ("-1 - (int)threadIdx.x", 6)])
def test_earlier_cupy_arrays_are_apart_unless_a_pointer_may_be_an_end(index, depth):
    cp = pytest.importorskip("cupy", reason="cupy is not installed")
    kernel = cp.RawKernel(f'extern "C" __global__ void bump(int* x) {{ ++x[{index}]; }}', "bump")
    with cp.cuda.using_allocator(cp.cuda.MemoryPool().malloc):
        cp.empty(7 * 128, cp.int32)
        arrays = [cp.zeros(128, cp.int32) for _ in range(7)]
    assert all(a.data.ptr + a.nbytes == b.data.ptr for a, b in itertools.pairwise(arrays))
    gl.make_guardable(kernel)
    with gl.capture() as graph:
        for array in arrays[1:]:
            kernel((1,), (128,), (array,))
    found, plan = settled(graph)
    assert found == depth, plan


def test_small_tensors_that_warp_arrays_wrap_are_apart():
    wp = pytest.importorskip("warp", reason="warp is not installed")
    torch = pytest.importorskip("torch", reason="torch is not installed")
    from graphloop.bench.warp_cases import SIZE, shift

    wp.init()
    source, *targets = (wp.from_torch(torch.zeros(SIZE, device="cuda")) for _ in range(7))
    torch.cuda.synchronize()
    depth, plan = settled_in_warp(lambda: [wp.launch(shift, SIZE, [source, to]) for to in targets])
    assert depth == 1, plan


def test_warp_arrays_that_lie_end_to_end_are_apart_and_fills_are_known():
    wp = pytest.importorskip("warp", reason="warp is not installed")
    from graphloop.bench.warp_cases import SIZE, shift

    source, *targets = (wp.zeros(SIZE, dtype=float) for _ in range(7))
    assert any(a.ptr + a.capacity == b.ptr for a in targets for b in targets)
    values = {wp.int16: -3, wp.float32: 1.5, wp.int64: 1 << 40 | 7, wp.vec2: (1.0, 2.0)}
    filled = [(wp.zeros(5, dtype=dtype), value) for dtype, value in values.items()]

    def step():
        for target in targets:
            wp.launch(shift, SIZE, [source, target])
        for array, value in filled:
            array.zero_()
            array[1:4].fill_(value)

    depth, plan = settled_in_warp(step)
    assert depth == 2 and " order, since" not in plan, plan
    for array, value in filled:
        assert np.all(array.numpy()[1:4] == value) and not array.numpy()[::4].any()


@pytest.mark.parametrize("solver", ["newton", "cg"])
def test_every_kernel_of_mujoco_warp_is_proved(solver):
    pytest.importorskip("mujoco_warp", reason="mujoco_warp is not installed")
    from graphloop.bench.warp_programs import _humanoid

    depth, plan = settled_in_warp(_humanoid(2, solver).step)
    assert depth < 30 and " order, since" not in plan, plan


def test_triton_kernels_on_tensors_of_one_segment_are_apart_but_not_on_views():
    torch = pytest.importorskip("torch", reason="torch is not installed")
    pytest.importorskip("triton", reason="triton is not installed")
    import triton_kernel

    grow, (a, b, c) = triton_kernel.make(), (torch.ones(96, device="cuda") for _ in range(3))
    grow[(1,)](a, 32)
    with gl.capture() as graph:
        for x in (a, b, c[:32], c[64:]):
            grow[(1,)](x, 32)
    depth, plan = settled(graph)
    assert depth == 2 and "3 wide" in plan, plan
