"""Timing several ways to run one loop, in turns, and comparing what they leave bit for bit."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import graphloop as gl

RUNS = 15
MOST_TUNING_SECONDS = 60


@dataclass
class Case:
    """One loop, and three ways to run it."""

    graph: gl.Graph
    baseline: Callable[[], object]
    eager: Callable[[], object]
    reset: Callable[[], object]
    synchronize: Callable[[], object]
    outcome: Callable[[], bytes]
    """The state after a run, its count of passes included."""


def settle(
    graph: gl.Graph, run: Callable[[], object], seconds: float = MOST_TUNING_SECONDS
) -> None:
    """Calls `run`, which launches the graph, until its tuning has ended or the time is up."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        run()
        if not graph.is_tuning:
            break


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def median_us(run: Callable[[], object], runs: int = RUNS) -> float:
    """After two runs that are not counted."""
    return 1e6 * statistics.median([seconds(run) for _ in range(runs + 2)][2:])


def waited(run: Callable[[], object]) -> Callable[[], None]:
    """The same, until PyTorch's GPU is idle."""
    synchronize = sys.modules["torch"].cuda.synchronize

    def whole() -> None:
        run()
        synchronize()

    return whole


def row(name: str, case: Case) -> dict[str, Any]:
    """The median time of a whole run each way, from its start until the GPU is idle."""
    outcomes = set()

    def timed(run: Callable[[], object]) -> float:
        case.reset()
        case.synchronize()
        start = time.perf_counter()
        run()
        case.synchronize()
        elapsed = time.perf_counter() - start
        outcomes.add(case.outcome())
        return elapsed * 1e6

    settle(case.graph, lambda: timed(lambda: case.graph.launch().wait()))
    ways = (case.eager, case.baseline, case.graph.launch)
    turns = [[timed(run) for run in ways] for _ in range(RUNS + 1)]
    eager, baseline, graphloop = map(statistics.median, zip(*turns[1:], strict=True))
    plan, report = case.graph.explain(), case.graph.last_report
    return {
        "case": name,
        "lowering": plan.entries[0].form,
        "baseline_us": baseline,
        "graphloop_us": graphloop,
        "speedup": baseline / graphloop,
        "identical": len(outcomes) == 1,
        "eager_us": eager,
        "iterations": [loop.iterations for loop in report.loops] if report else [],
        "runs": RUNS,
        "tuning": plan.tuning,
    }
