"""Warp's calls whose native code allocates, anywhere in a capture under `install()`.

Each case is a step that changes its own input, and the arrays to compare with its direct run.
"""

import numpy as np
import pytest

import graphloop.warp

wp = pytest.importorskip("warp", reason="warp is not installed")
sparse = pytest.importorskip("warp.sparse")

pytestmark = pytest.mark.filterwarnings("error::graphloop.CaptureWarning")
SIZE, PASSES = 3000, 3


@pytest.fixture(autouse=True)
def installed():
    graphloop.warp.install()
    yield
    graphloop.warp.uninstall()


@wp.kernel
def stir(keys: wp.array(dtype=int), modulus: int):
    keys[wp.tid()] = (5 * keys[wp.tid()] + wp.tid() // 7 + 1) % modulus


@wp.kernel
def place(keys: wp.array(dtype=int), points: wp.array(dtype=wp.vec3)):
    key = keys[wp.tid()]
    points[wp.tid()] = wp.vec3(float(key % 7), float(key % 11), float(key % 13))


@wp.kernel
def count_in_grid(grid: wp.uint64, points: wp.array(dtype=wp.vec3), found: wp.array(dtype=int)):
    for index in wp.hash_grid_query(grid, points[wp.tid()], 1.0):
        found[wp.tid()] += index


@wp.kernel
def count_in_tree(tree: wp.uint64, points: wp.array(dtype=wp.vec3), found: wp.array(dtype=int)):
    query = wp.bvh_query_aabb(tree, points[wp.tid()] - wp.vec3(0.5), points[wp.tid()])
    index = wp.int32(0)
    while wp.bvh_query_next(query, index):
        found[wp.tid()] += index


@wp.kernel
def count_down(left: wp.array(dtype=int)):
    left[0] -= 1


def keys(modulus):
    array = wp.array(np.arange(SIZE) // 5 % modulus, dtype=int)
    return array, lambda: wp.launch(stir, SIZE, [array, modulus])


def moving_points():
    (cells, stir_cells), points = keys(1001), wp.zeros(SIZE, dtype=wp.vec3)
    return points, lambda: (stir_cells(), wp.launch(place, SIZE, [cells, points]))


def hash_grid():
    (points, move), grid, found = moving_points(), wp.HashGrid(8, 8, 8), wp.zeros(SIZE, dtype=int)

    def step():
        move()
        grid.build(points, 1.0)
        wp.launch(count_in_grid, SIZE, [grid.id, points, found])

    return step, [found]


def tree(renew):
    (points, move), found = moving_points(), wp.zeros(SIZE, dtype=int)
    move()
    bvh = wp.Bvh(points, points)

    def step():
        move()
        renew(bvh)
        wp.launch(count_in_tree, SIZE, [bvh.id, points, found])

    return step, [found]


def runs():
    values, stir_values = keys(3)
    out = [wp.zeros(size, dtype=int) for size in (SIZE, SIZE, 1)]
    return lambda: (stir_values(), wp.utils.runlength_encode(values, *out)), out


def sums():
    (points, move), out = moving_points(), [wp.zeros(1, dtype=wp.vec3), wp.zeros(1)]

    def step():
        move()
        wp.utils.array_sum(points, out[0])
        wp.utils.array_inner(points, points, out[1])

    return step, out


def sparse_matrices():
    (rows, stir_rows), (columns, stir_columns) = keys(101), keys(89)
    values, x, y = wp.ones(SIZE), wp.array(np.arange(101), dtype=float), wp.zeros(101)
    a, b, c = (sparse.bsr_zeros(101, 101, float) for _ in range(3))

    def step():
        stir_rows(), stir_columns()
        sparse.bsr_set_from_triplets(a, rows, columns, values)
        sparse.bsr_set_transpose(b, a)
        sparse.bsr_axpy(a, b)
        sparse.bsr_mm(a, b, c, max_new_nnz=100 * SIZE)
        sparse.bsr_mv(c, x, y, beta=1.0)

    return step, [y]


CASES = {
    "HashGrid.build": hash_grid,
    "Bvh.refit": lambda: tree(wp.Bvh.refit),
    "Bvh.rebuild": lambda: tree(wp.Bvh.rebuild),
    "runlength_encode": runs,
    "array_sum": sums,
    "sparse": sparse_matrices,
}


@pytest.mark.parametrize("where", ["top", "loop", "branch in a loop"])
@pytest.mark.parametrize("case", CASES)
def test_a_call_that_allocates_runs_on_the_device_and_is_tuned(case, where):
    # This loads the modules. What is recorded has never run, so it must also grow its buffers.
    CASES[case]()[0]()
    (directly, expected), (step, results) = CASES[case](), CASES[case]()
    left = wp.zeros(1, dtype=int)

    def body():
        wp.capture_if(left, step) if where == "branch in a loop" else step()
        wp.launch(count_down, 1, [left])

    with wp.ScopedCapture() as capture:
        left.fill_(PASSES)
        if where == "top":
            for _ in range(PASSES):
                body()
        else:
            wp.capture_while(left, body)
    graph = graphloop.warp.graph_of(capture.graph)
    launches = 0
    while launches < 2 or graph.is_tuning:
        wp.capture_launch(capture.graph)
        for _ in range(PASSES):
            directly()
        for result, array in zip(results, expected, strict=True):
            assert np.array_equal(result.numpy(), array.numpy()), graph.explain()
        launches += 1
    plan = graph.explain()
    assert all(entry.lowering != "host" for entry in plan.entries), plan
    assert "nodes" in plan.order and plan.tuning.startswith("tuned"), plan
    assert all(array.numpy().any() for array in expected)
