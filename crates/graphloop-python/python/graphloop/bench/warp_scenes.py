"""Whole Warp programs that capture by themselves, each built with and without `install()`.

Their atomics add in another order in each run, so Warp runs each twice, and graphloop's results
are held to the distance between those two.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import warp as wp

import graphloop.warp
from graphloop import _heap

from .warp_programs import MOST_TUNING_SECONDS, RUNS

# Two samples of one random distance seldom differ by more.
SLACK = 2.0


@dataclass
class Scene:
    """How to build and read a program. It is an object whose `step` is one frame."""

    build: Callable[[], Any]
    frames: int
    """How many make one run."""
    results: Callable[[Any], list[Any]]
    """Its arrays that are compared."""
    rewinds: bool = True
    """Whether each run begins from the same state. Else its arrays change from frame to frame."""


def _arrays(program: object) -> list[Any]:
    """The arrays on the GPU that own their memory, of all that a program's attributes lead to."""
    seen, ahead = {id(program): program}, [program]
    while ahead:
        value = ahead.pop()
        if isinstance(value, dict | list | tuple):
            parts = list(value.values() if isinstance(value, dict) else value)
        elif callable(value) or type(value).__module__ in ("builtins", wp.Device.__module__):
            continue
        else:
            parts = list(_heap.attributes_of(value).values())
        new = {id(part): part for part in parts if id(part) not in seen}
        seen |= new
        ahead += new.values()
    arrays = (each for each in seen.values() if isinstance(each, wp.array))
    return [each for each in arrays if each.deleter and each.size and each.device.is_cuda]


class _Player:
    """One instance of a scene, under `install(lowering)` or, without a lowering, under Warp."""

    def __init__(self, scene: Scene, lowering: str | None = None) -> None:
        self._scene, self._lowering = scene, lowering
        with self._served():
            self.program = scene.build()
            # What a graph of Warp's allocates is not there before its first launch.
            self.program.step()
        arrays = _arrays(self.program) if scene.rewinds else []
        self._start = [(array, wp.clone(array)) for array in arrays]
        self._numbers = {k: v for k, v in vars(self.program).items() if type(v) in (int, float)}

    @contextmanager
    def _served(self) -> Iterator[None]:
        if self._lowering:
            graphloop.warp.install(self._lowering)
        try:
            yield
        finally:
            graphloop.warp.uninstall()

    def run(self) -> tuple[float, Any]:
        """The microseconds of one frame, and the results as one vector."""
        for array, start in self._start:
            wp.copy(array, start)
        vars(self.program).update(self._numbers)
        with self._served():
            wp.synchronize_device()
            began = time.perf_counter()
            for _ in range(self._scene.frames):
                self.program.step()
            wp.synchronize_device()
            elapsed = time.perf_counter() - began
        results = [array.numpy().ravel() for array in self._scene.results(self.program)]
        return elapsed * 1e6 / self._scene.frames, np.concatenate(results, dtype=np.float64)


def _graph_of(program: object) -> graphloop.Graph | None:
    return graphloop.warp.graph_of(getattr(program, "graph", None))


def measure(scene: Scene, lowering: str) -> dict[str, Any]:
    """A row of the benchmark."""
    players = [_Player(scene), _Player(scene), ours := _Player(scene, lowering)]
    graph, deadline = _graph_of(ours.program), time.monotonic() + MOST_TUNING_SECONDS
    while graph and graph.is_tuning and time.monotonic() < deadline:
        ours.run()
        # One that is captured anew in every frame is never tuned.
        graph = graph if graph is _graph_of(ours.program) else None
    turns = [[player.run() for player in players] for _ in range(RUNS + 1)]
    # The work of a scene that does not rewind changes from turn to turn.
    times = sorted(((turn[0][0], turn[2][0]) for turn in turns[1:]), key=lambda t: t[0] / t[1])
    baseline, time_ours = times[RUNS // 2]

    def distance(other: int) -> float:
        pairs = ((turn[0][1], turn[other][1]) for turn in turns)
        return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(a) for a, b in pairs]))

    plan = graph.explain() if graph else None
    return {
        "lowering": plan.entries[0].form if plan and plan.entries else "plain" if plan else "-",
        "baseline_us": baseline,
        "graphloop_us": time_ours,
        "speedup": baseline / time_ours,
        "identical": distance(2) == 0,
        "agrees_with_warp": distance(2) <= SLACK * distance(1),
        "distance": distance(2),
        "baseline_distance": distance(1),
        "runs": RUNS,
        "tuning": plan.tuning if plan else None,
        "plan": str(plan or ""),
    }
