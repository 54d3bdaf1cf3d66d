"""Other people's Warp programs, unchanged, with and without `graphloop.warp.install()`."""

import ctypes
import functools
import gc
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import warp as wp

import graphloop.warp
from graphloop import _patches
from graphloop._errors import UnsupportedError, fail

RUNS = 7
GRID_SIDE = 128
# Each begins by precompiling Warp's headers.
MOST_COMPILERS = 10
# The first time, tuning waits for compilers.
MOST_TUNING_SECONDS = 300
# graphloop releases the plans that lost on a thread of its own.
RELEASE_SECONDS = 0.1


@dataclass
class Program:
    """Work on Warp's current stream."""

    step: Callable[[], object]
    steps: int
    """How many make one run."""
    state: Sequence[Any]
    """The arrays that carry over from one step to the next."""


def _load_side_by_side(step: Callable[[], object]) -> None:
    """Compiles the modules that a step would launch. One after another they take two minutes."""
    modules = set()

    def note(kernel: Any, *_: object, block_dim: int = 256, **__: object) -> None:
        modules.add((kernel.module, block_dim))

    with ExitStack() as until:
        _patches.replace(wp, "launch", note, until)
        _patches.replace(wp, "launch_tiled", note, until)
        _patches.replace(wp, "capture_while", lambda _, while_body, **k: while_body(**k), until)
        step()
    device, largest_first = wp.get_device(), sorted(modules, key=lambda m: -len(m[0].kernels))
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_COMPILERS)) as pool:
        list(pool.map(lambda one: one[0].load(device, one[1]), largest_first))


def humanoid_fixture(worlds: int, solver: str) -> tuple[Any, Any]:
    """The model and the data of MuJoCo Warp's humanoid, with the kernels of its step loaded."""
    import mujoco_warp
    from mujoco_warp import test_data

    *_, model, data = test_data.fixture(
        "humanoid/humanoid.xml",
        keyframe=0,
        nworld=worlds,
        nconmax=24,
        njmax=64,
        overrides=[f"opt.solver={solver}"],
    )
    # Otherwise its `printf` is timed too.
    model.opt.warn_overflow = 0
    _load_side_by_side(functools.partial(mujoco_warp.step, model, data))
    return model, data


def _humanoid(worlds: int, solver: str) -> Program:
    import mujoco_warp

    model, data = humanoid_fixture(worlds, solver)
    state = (data.qpos, data.qvel, data.qacc_warmstart, data.time, data.act)
    step = functools.partial(mujoco_warp.step, model, data)
    return Program(step, 40, [array for array in state if array.size])


def _poisson() -> Program:
    from warp.optim.linear import cg
    from warp.sparse import bsr_from_triplets

    cells = np.arange(GRID_SIDE**2).reshape(GRID_SIDE, GRID_SIDE)
    near = np.concatenate([cells[1:], cells[:, 1:]], axis=None)
    far = np.concatenate([cells[:-1], cells[:, :-1]], axis=None)
    rows = np.concatenate([cells, near, far], axis=None)
    columns = np.concatenate([cells, far, near], axis=None)
    matrix = bsr_from_triplets(
        cells.size,
        cells.size,
        wp.array(rows, dtype=int),
        wp.array(columns, dtype=int),
        wp.array(np.where(rows == columns, 4.0, -1.0), dtype=float),
    )
    load = wp.array(np.random.default_rng(0).random(cells.size), dtype=float)
    x = wp.zeros_like(load)
    return Program(lambda: cg(matrix, load, x, tol=1e-5, check_every=0), 1, [x])


class _Race:
    """One program, and runs of it that all start from the same state."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.start = [wp.clone(array) for array in program.state]
        self.outcomes: set[bytes] = set()
        # This loads its kernels, which then count for neither graph's memory.
        self.timed(program.step, 1)
        self.outcomes.clear()

    def timed(self, step: Callable[[], object], steps: int) -> float:
        """The microseconds of one step."""
        for array, start in zip(self.program.state, self.start, strict=True):
            wp.copy(array, start)
        wp.synchronize_device()
        began = time.perf_counter()
        for _ in range(steps):
            step()
        wp.synchronize_device()
        elapsed = time.perf_counter() - began
        self.outcomes.add(b"".join(array.numpy().tobytes() for array in self.program.state))
        return elapsed * 1e6 / steps

    def run(self, graph: Any) -> float:
        return self.timed(lambda: wp.capture_launch(graph), self.program.steps)

    def record(self) -> tuple[Any, int]:
        """A graph that has settled, and the bytes of device memory that it has taken."""
        free, deadline = _free_memory(), time.monotonic() + MOST_TUNING_SECONDS
        with wp.ScopedCapture() as capture:
            self.program.step()
        self.run(capture.graph)
        ours = graphloop.warp.graph_of(capture.graph)
        while ours and ours.is_tuning and time.monotonic() < deadline:
            self.run(capture.graph)
        return capture.graph, free - _free_memory()


def _free_memory() -> int:
    """The free bytes of the device, once all that no graph uses has been given back."""
    gc.collect()
    wp.synchronize_device()
    time.sleep(RELEASE_SECONDS)
    return int(wp.get_device().free_memory)


def _trim_graph_memory() -> None:
    """The driver keeps what earlier graphs allocated, and the next would seem to take nothing."""
    gc.collect()
    wp.synchronize_device()
    if code := ctypes.CDLL("libcuda.so.1").cuDeviceGraphMemTrim(wp.get_device().ordinal):
        fail(UnsupportedError, f"cuDeviceGraphMemTrim failed with code {code}")


def _measure(program: Program, lowering: str) -> dict[str, Any]:
    race = _Race(program)
    eager = race.timed(program.step, program.steps)
    _trim_graph_memory()
    own, own_bytes = race.record()
    graphloop.warp.install(lowering)
    try:
        served, our_bytes = race.record()
    finally:
        graphloop.warp.uninstall()
    turns = [(race.run(own), race.run(served)) for _ in range(RUNS + 1)]
    baseline, ours = map(statistics.median, zip(*turns[1:], strict=True))
    graph = graphloop.warp.graph_of(served)
    if graph is None:
        fail(UnsupportedError, "install() left the capture to Warp")
    plan, report = graph.explain(), graph.last_report
    return {
        "lowering": plan.entries[0].form if plan.entries else "plain",
        "baseline_us": baseline,
        "graphloop_us": ours,
        "speedup": baseline / ours,
        "identical": len(race.outcomes) == 1,
        "eager_us": eager,
        "iterations": [loop.iterations for loop in report.loops] if report else [],
        "runs": RUNS,
        "tuning": plan.tuning,
        "plan": str(plan),
        "baseline_bytes": own_bytes,
        "graphloop_bytes": our_bytes,
    }


@functools.cache
def _one_world(solver: str, lowering: str) -> dict[str, Any]:
    return _measure(_humanoid(1, solver), lowering)


def humanoid(worlds: int, solver: str, lowering: str) -> dict[str, Any]:
    """A step of MuJoCo Warp's humanoid.

    With several worlds its atomics differ from run to run under Warp's own graph too, so the bits
    are judged on a run with one.
    """
    if worlds == 1:
        return _one_world(solver, lowering)
    row = _measure(_humanoid(worlds, solver), lowering)
    return row | {"identical": _one_world(solver, lowering)["identical"]}


def poisson(lowering: str) -> dict[str, Any]:
    """A whole solve by Warp's conjugate gradients, on the five-point Laplacian of a square."""
    return _measure(_poisson(), lowering)
