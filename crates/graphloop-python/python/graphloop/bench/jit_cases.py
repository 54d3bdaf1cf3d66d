"""`gl.jit` on textbook loops. The baseline is the fastest of three forms of the loop in JAX."""

import functools
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

import graphloop as gl

from . import assorted_programs, jit_peers, jit_programs, lane_programs, textbook_programs
from .gradient_cases import GradientCase
from .race import RUNS, median_us, seconds, settle, waited
from .sizes import USUAL, Scale

TUNING_SECONDS = 15
# How far the result may be from JAX's, as a share of its size.
TOLERANCES = {
    "cg_dense": 1e-7,
    "cg_stencil": 1e-3,
    "sinkhorn": 1e-3,
    "kmeans": 1e-3,
    "dopri5": 1e-3,
    "lstm": 1e-2,
    "gmm": 1e-2,
    "bellman_ford": 1e-6,
    "viterbi": 0,
    "multigrid": 1e-6,
    "fuzzy_means": 1e-3,
    "pagerank": 1e-8,
    "kalman": 1e-4,
    "lasso": 1e-3,
    "newton_logistic": 1e-6,
    "value_iteration": 1e-3,
    "nmf": 1e-3,
    "n_body": 1e-4,
    "burgers": 1e-3,
    "components": 0,
}
# An orbit near the edge of the set escapes earlier or later after one rounding.
LANES_TOLERANCE = 1e-2
# JAX draws other numbers, so these are compared with the undecorated function.
TOLERANCES_FROM_EAGER = {
    "hmc": 1e-3,
    "gru_sampler": 0,
    "ising": 0,
}
# Its atomic sums come in any order, so that two runs agree only to this share of each element.
TOLERANCES_BETWEEN_RUNS = {"pagerank": 1e-12}


def _data(name: str, scale: Scale) -> list[Any]:
    random = np.random.default_rng(0)

    def normal(*shape: int, spread: float = 1, dtype: str = "float32") -> Any:
        return (random.standard_normal(shape) * spread).astype(dtype)

    if name == "cg_dense":
        factor = normal(n := scale.of(1024, 2), n, dtype="float64")
        return [factor @ factor.T / n + 0.01 * np.eye(n), normal(n, dtype="float64")]
    if name == "cg_stencil":
        return [random.standard_normal([scale.of(128, 2)] * 2, "float32")]
    if name == "sinkhorn":
        n = scale.of(512, 2)
        sources, sinks = random.random((n, 1, 2), "float32"), random.random((n, 2), "float32")
        return [-((sources - sinks) ** 2).sum(2) / np.float32(0.01)]
    if name == "kmeans":
        points = random.standard_normal((scale.of(16384), 16), "float32")
        return [points, points[:32]]
    if name == "dopri5":
        layers = [normal(a, b, spread=1.5 / a**0.5) for a, b in ((16, 64), (64, 64), (64, 16))]
        return [normal(scale.of(256), 16), *layers]
    words, n = scale.of(1024, 2), scale.of(640, 2)
    gates = (n, 4 * n), 0.04 * (640 / n) ** 0.5
    shapes = [((words, n), 1), gates, gates, ((n, words), 1)]
    weights = [normal(*shape, spread=spread, dtype="float16") for shape, spread in shapes]
    return [np.arange(32), np.array(203), *weights]


def _seeded(function: Callable[..., Any], *args: Any) -> Any:
    torch.manual_seed(0)
    return function(*args)


def _jax_ways(peer: Any, arrays: list[Any]) -> dict[str, Callable[[], Any]]:
    jax = jit_peers.import_jax()
    forms = {way: jax.jit(peer, compiler_options=each) for way, each in jit_peers.JAX_FORMS.items()}
    return {
        way: functools.partial(lambda form: jax.block_until_ready(form(*arrays)), form)
        for way, form in forms.items()
    }


def _times(ways: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """The median time of a whole call each way, from its start until the GPU is idle."""
    times = {way: median_us(run, 1 if way == "eager_us" else RUNS) for way, run in ways.items()}
    baseline = min(times[way] for way in jit_peers.JAX_FORMS)
    return {**times, "baseline_us": baseline, "speedup": baseline / times["graphloop_us"]}


class Case:
    """Making one compiles every way, and checks the results."""

    def __init__(self, name: str, lowering: str, scale: Scale) -> None:
        jax = jit_peers.import_jax()
        if loop := getattr(jit_peers, name, None):
            function, peer, data = (
                getattr(jit_programs, name),
                jit_peers.with_jax(loop),
                _data(name, scale),
            )
        else:
            from . import assorted_peers, textbook_peers

            pairs = (textbook_programs, textbook_peers), (assorted_programs, assorted_peers)
            programs, peers = next(pair for pair in pairs if hasattr(pair[0], name))
            function, peer, data = (
                getattr(programs, name),
                getattr(peers, name),
                programs.data(name, scale),
            )
        self.name, self._data, self._function = name, data, function
        self._args = args = [torch.tensor(array, device="cuda") for array in data]
        self._jitted = jitted = gl.jit(function, lowering=lowering, strict=True)
        self._first_call = seconds(waited(lambda: jitted(*args)))
        self._arrays = arrays = [jax.numpy.asarray(array) for array in data]
        self.ways = {"graphloop_us": waited(lambda: jitted(*args))}
        if scale == USUAL:
            self.ways["eager_us"] = waited(lambda: function(*args))
        if loop and scale == USUAL:
            self.ways["graph_a_pass_us"] = waited(jit_peers.with_a_graph_a_pass(loop, *args))
        self.ways |= _jax_ways(peer, arrays)
        self._peer = jax.jit(peer)
        self._jax_first_call, *_ = [seconds(self.ways[way]) for way in jit_peers.JAX_FORMS]
        # These start the tuner's building of other plans, which goes on in the background.
        for _ in range(5):
            self.ways["graphloop_us"]()

    def _distance_from_jax(self) -> float:
        """One rounding can change a choice, so it compares a decoder's first step, and inertia."""
        args, arrays = list(self._args), list(self._arrays)
        if self.name == "lstm":
            args[1], arrays[1] = args[1] * 0 + 1, arrays[1] * 0 + 1
        ours = self._jitted(*args)[0].cpu().numpy().astype("float64")
        theirs = np.asarray(self._peer(*arrays)[0], "float64")
        if self.name == "kmeans":
            points = self._data[0][:, None]
            ours, theirs = (((points - c) ** 2).sum(2).min(1).sum() for c in (ours, theirs))
        return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))

    def _agreement(self) -> dict[str, Any]:
        if self.name in TOLERANCES:
            distance = self._distance_from_jax()
            return {
                "distance_from_jax": distance,
                "agrees_with_jax": distance <= TOLERANCES[self.name],
            }
        ours, eager = (_seeded(f, *self._args)[0].double() for f in (self._jitted, self._function))
        distance = float((ours - eager).norm() / eager.norm())
        return {
            "distance_from_eager": distance,
            "agrees_with_eager": distance <= TOLERANCES_FROM_EAGER[self.name],
        }

    def row(self) -> dict[str, Any]:
        jitted, args = self._jitted, self._args
        settle(jitted._latest.graph, self.ways["graphloop_us"], TUNING_SECONDS)
        times = _times(self.ways)
        ours, direct = _seeded(jitted, *args), _seeded(jitted._recordings.call_directly, args)
        plan = jitted.explain()
        return {
            "lowering": plan.entries[0].form,
            **times,
            "identical": all(
                torch.allclose(
                    *map(torch.as_tensor, pair), TOLERANCES_BETWEEN_RUNS.get(self.name, 0), 0
                )
                for pair in zip(ours, direct, strict=True)
            ),
            "iterations": [int(ours[-1])],
            "jax_iterations": int(self._peer(*self._arrays)[1]),
            **self._agreement(),
            "first_call_s": self._first_call,
            "jax_first_call_s": self._jax_first_call,
            "runs": RUNS,
            "tuning": plan.tuning,
        }


class LanesCase:
    """`torch.vmap` of a decorated function, beside `jax.vmap`. Eager PyTorch refuses it.

    JAX has its `jit` around its `vmap`, and `decorated_outside_us` is for that order.
    """

    def __init__(self, name: str, lowering: str, scale: Scale) -> None:
        jax, data = jit_peers.import_jax(), lane_programs.data(name, scale)
        self._jitted = gl.jit(getattr(lane_programs, name), lowering=lowering)
        args = [torch.tensor(array, device="cuda") for array in data]
        self._run = functools.partial(torch.vmap(self._jitted), *args)
        self._first_call = seconds(waited(self._run))
        peer = jax.vmap(getattr(lane_programs, f"jax_{name}"))
        self.ways = _jax_ways(peer, [jax.numpy.asarray(array) for array in data])
        self._theirs, *_ = [run() for run in self.ways.values()]
        self.ways["graphloop_us"] = waited(self._run)
        outside = gl.jit(torch.vmap(getattr(lane_programs, name)), lowering=lowering, strict=True)
        self._outside, self._run_outside = outside, functools.partial(outside, *args)
        self.ways["decorated_outside_us"] = waited(self._run_outside)
        # These start the tuner's building of other plans, which goes on in the background.
        for _ in range(5):
            self.ways["decorated_outside_us"]()

    def row(self) -> dict[str, Any]:
        settle(self._outside._latest.graph, self.ways["decorated_outside_us"], TUNING_SECONDS)
        times, ours, again = _times(self.ways), self._run(), self._run_outside()
        own, theirs = ours[0].double().cpu().numpy(), np.asarray(self._theirs[0], "float64")
        distance = float(np.linalg.norm(own - theirs) / np.linalg.norm(theirs))
        return {
            "lowering": self._jitted.explain().entries[0].form,
            **times,
            "identical": all(map(torch.equal, ours, again)),
            "iterations": [int(ours[-1].max())],
            "jax_iterations": int(self._theirs[-1].max()),
            "distance_from_jax": distance,
            "agrees_with_jax": distance <= LANES_TOLERANCE,
            "first_call_s": self._first_call,
            "runs": RUNS,
        }


_cases: dict[float, Case | LanesCase | GradientCase] = {}


def _prepare(name: str, lowering: str, scales: list[float]) -> None:
    # There is a process for each case already, and a pool of compilers is slow to start.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    kind, _, program = name.partition("-")
    program, make = program.replace("-", "_"), LanesCase if kind == "vmap" else Case
    if kind == "grad":
        _cases[1] = GradientCase(program, lowering)
    else:
        _cases.update({times: make(program, lowering, Scale(times)) for times in scales})


def _rows() -> list[dict[str, Any]]:
    return [{"scale": scale, **case.row()} for scale, case in _cases.items()]


def rows(
    names: list[str], lowering: str, scales: list[float]
) -> dict[str, list[dict[str, Any]] | gl.Error]:
    """Each case has a process. They compile side by side, and are then timed one at a time."""
    found: dict[str, list[dict[str, Any]] | gl.Error] = {}
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        prepared = {name: workers[name].submit(_prepare, name, lowering, scales) for name in names}
        wait(prepared.values())
        for name in names:
            try:
                prepared[name].result()
                found[name] = workers[name].submit(_rows).result()
            except gl.Error as error:
                found[name] = error
        for worker in workers.values():
            worker.shutdown(wait=False)
    return found
