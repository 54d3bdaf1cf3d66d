"""The rule of reuse, on the cpu backend, with the allocator that CuPy and Warp get."""

from contextlib import nullcontext

import numpy as np
import pytest
import temporaries
from with_numpy import Lib

import graphloop as gl
from graphloop import _native
from graphloop._capture import scopes
from graphloop._memory import reuse
from graphloop._memory.blocks import Blocks

MIB = 1 << 20


@pytest.fixture
def lib():
    return Lib()


@pytest.mark.parametrize("slack", [1, 1000, reuse.SLACK])
@pytest.mark.parametrize("lowering", ["native", "host"])
def test_random_programs_match_the_direct_run(lib, lowering, slack, monkeypatch):
    monkeypatch.setattr(reuse, "SLACK", slack)
    for seed in temporaries.seeds(25):
        temporaries.check(lib, seed, [1, 1, 64, 100], lambda: lib.capture(lowering=lowering))


def test_the_random_programs_need_the_shelters(lib, monkeypatch):
    monkeypatch.setattr(reuse, "SLACK", 1)
    monkeypatch.setattr(reuse, "_within", lambda spans, area: [])
    with pytest.raises(AssertionError, match="launch"):
        for seed in range(25):
            temporaries.check(lib, seed, [1, 1, 64, 100], lib.capture)


def test_an_array_freed_in_a_loop_lasts_for_all_its_passes(lib):
    total, always = lib.ints(1, 0), lib.ints(1, 1)

    def body():
        lib.kernel(lambda total, step: np.add(total, step, out=total), total, steps.pop())
        lib.ints(1, 1000)

    with lib.capture(check=False) as launch:
        steps = [lib.ints(1, 2)]
        gl.capture_while(always, body, max_iterations=4)
    launch()
    assert total[0] == 8


def repeat(body, passes=4):
    gl.capture_while(gl.less(k := np.zeros(1, np.int64), passes), body, pass_counter=k)


@pytest.mark.parametrize("leaves_a_result", [False, True])
def test_the_check_takes_no_second_copy_of_the_temporaries(lib, leaves_a_result):
    named, calls = {}, []

    def body():
        calls.append(None)
        lib.ints(5 * MIB, 1)
        named.update({"result": lib.ints(1, 7)} if leaves_a_result else {})

    with lib.capture() as launch:
        repeat(lambda: repeat(body))
    launch()
    assert 20 * MIB < lib.held < 21 * MIB and len(calls) == 3
    assert [lib.values(result) for result in named.values()] == [{7}] * leaves_a_result


def test_what_a_checked_loop_leaves_in_shared_memory_is_sheltered(lib):
    always, limit, k, named = lib.ints(1, 1), lib.ints(1, 2), np.zeros(1, np.int64), {}
    with lib.capture() as launch:
        gl.capture_if(always, lambda: [lib.ints(5 * MIB, -1) for _ in range(2)])
        body = lambda: named.update(result=lib.ints(5 * MIB, 7))  # noqa: E731
        gl.capture_while(gl.less(k, limit), body, pass_counter=k)
    launch()
    lib.fill(limit, 0)
    launch()
    assert lib.held < 41 * MIB and lib.values(named["result"][:9]) == {7}


@pytest.mark.parametrize("nodes", ["read it", "only write", "name it once", "cannot be read"])
def test_a_rebound_name_is_refused_if_the_nodes_point_into_its_last_array(lib, nodes):
    named, calls = {}, []

    def body():
        # The cpu backend's kernels have no addresses, so these stand for those of a GPU's.
        calls.append(None)
        earlier, new = named.get("x"), lib.ints(4, 1)
        is_named = nodes == "read it" or (nodes == "name it once" and len(calls) == 2)
        arrays = [new, earlier] if is_named and earlier is not None else [new]
        addresses = [array.ctypes.data + 4 for array in arrays]
        scopes.innermost().used.append(None if nodes == "cannot be read" else (addresses, []))
        named["x"] = new

    is_wrong = nodes in ("read it", "cannot be read")
    refusal = pytest.raises(gl.CaptureError, match=r"rebinds `named\['x'\]`.*read the same")
    with refusal if is_wrong else nullcontext(), lib.capture():
        repeat(body)
    assert len(calls) == (2 if nodes == "only write" else 3)


def test_a_first_value_of_the_recordings_own_cannot_be_rebound_by_a_loop_that_may_not_run(lib):
    named = {}
    with pytest.raises(gl.CaptureError, match="skips the body"), lib.capture():
        named["r"] = lib.ints(1, 1)
        gl.capture_while(np.ones(1, bool), lambda: named.update(r=lib.ints(1, 2)), max_iterations=4)


@pytest.mark.parametrize("leaves_a_result", [False, True])
def test_forty_branches_hold_one_temporary(lib, leaves_a_result):
    flag, results = lib.ints(1, 0), []

    def arm():
        lib.empty(5 * MIB)
        results.extend([lib.ints(1, 7)] if leaves_a_result else [])

    with lib.capture():
        for _ in range(40):
            gl.capture_if(flag, arm, arm)
    assert 20 * MIB < lib.held < 21 * MIB


def test_graphs_of_one_pool_share_their_scratch(lib):
    flag, addresses, graphs = lib.ints(1, 1), [], []
    for pool in ["shared", "shared", "other", None]:
        with lib.capture(pool=pool):
            gl.capture_if(flag, lambda: addresses.append(lib.empty(100).ctypes.data))
        graphs.append(lib.graph)
    assert addresses[0] == addresses[1] and len(set(addresses)) == 3


def test_a_pool_does_not_give_away_an_array_that_exists(lib):
    flag, results, graphs = lib.ints(1, 1), [], []
    for value in range(3):
        with lib.capture(pool="shared") as launch:
            gl.capture_if(flag, lambda value=value: results.append(lib.ints(100, value)))
        graphs.append(lib.graph)
        launch()
    assert [lib.values(result) for result in results] == [{0}, {1}, {2}]


@pytest.mark.parametrize("pool", [[], {}])
def test_a_pool_needs_a_name_that_can_be_a_key(stream, pool):
    with pytest.raises(gl.ArgumentError, match="a pool is named by"), gl.capture(stream, pool=pool):
        pass


def addresses_in_turn(blocks, sizes, lane=0):
    return [blocks.allocate(size, lane).block.address for size in sizes]


def test_a_freed_block_waits_until_enough_lies_idle(stream):
    assert len(set(addresses_in_turn(Blocks(stream, patience=0), [1000] * 9))) == 1
    assert len(set(addresses_in_turn(Blocks(stream, patience=4000), [1000] * 9))) == 4


def test_a_freed_block_goes_to_another_stream_only_after_a_control_call(stream):
    blocks = Blocks(stream, patience=0)
    first = [addresses_in_turn(blocks, [1000], lane)[0] for lane in (1, 2, None, None)]
    blocks.settle()
    assert len(set(first)) == 4 and addresses_in_turn(blocks, [1000], 3)[0] in first


def test_a_capture_shows_the_addresses_that_its_nodes_were_given(stream):
    to, source = stream._allocate(64), stream._allocate(64)
    with gl.capture(stream):
        assert _native.addresses_in_capture(stream) == ([], [])
        _native.copy(stream, to.address, source.address + 8, 16, False)
        device, pinned = _native.addresses_in_capture(stream)
    assert (set(device), pinned) == ({to.address, source.address + 8}, [])
