"""A loss and its gradient under `gl.jit`. The baseline is the fastest form of Equinox's loop."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import graphloop as gl

from . import gradient_programs, jit_peers
from .race import RUNS, median_us, seconds, settle, waited

TUNING_SECONDS = 5
TOLERANCE = 1e-2
"""A gradient's distance from another's, as a share of its size. The passes may differ by a few."""


def _distance(ours: Any, theirs: Any) -> float:
    def plain(array: Any) -> Any:
        return np.asarray(array.cpu() if torch.is_tensor(array) else array, "float64")

    pairs = zip(map(plain, ours), map(plain, theirs), strict=True)
    return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs)


def _peak_bytes(run: Callable[[], object], before: int) -> int:
    torch.cuda.reset_peak_memory_stats()
    run()
    return torch.cuda.max_memory_allocated() - before


class GradientCase:
    """Making one compiles every way."""

    def __init__(self, name: str, lowering: str) -> None:
        jax = jit_peers.import_jax(is_x64=False)
        from . import gradient_peers

        function, data = getattr(gradient_programs, name), gradient_programs.data(name)
        args = [torch.tensor(array, device="cuda", requires_grad=True) for array in data]
        self._jitted = gl.jit(function, lowering=lowering, strict=name != "odeint")

        def gradient(loss: Any) -> Any:
            value, passes = loss(*args)
            return torch.autograd.grad(value, args), passes

        self._eager, self._ours = (functools.partial(gradient, f) for f in (function, self._jitted))
        self._eager()
        before = torch.cuda.memory_allocated()
        self._bytes = {"eager_bytes": _peak_bytes(self._eager, before)}
        self._first_call = seconds(waited(self._ours))
        for _ in range(5):
            self._ours()
        self._bytes["graphloop_bytes"] = _peak_bytes(self._ours, before)
        self._arrays = [jax.numpy.asarray(array) for array in data]
        self._forms = {}
        for keeps_all in (False, True):
            loss = functools.partial(getattr(gradient_peers, name), keeps_all)
            peer = jax.value_and_grad(loss, tuple(range(len(data))), has_aux=True)
            for way, options in jit_peers.JAX_FORMS.items():
                form = jax.jit(peer, compiler_options=options).lower(*self._arrays).compile()
                self._forms[way.replace("_us", "_all_us") if keeps_all else way] = form
        self._wait = jax.block_until_ready

    def _theirs(self, way: str) -> Any:
        return self._wait(self._forms[way](*self._arrays))

    def row(self) -> dict[str, Any]:
        ours = waited(self._ours)
        for recording in self._jitted._recordings.recordings_used():
            for graph in getattr(recording, "graphs", None) or [recording.graph]:
                settle(graph, ours, TUNING_SECONDS)
        times = {way: median_us(functools.partial(self._theirs, way)) for way in self._forms}
        best = min(times, key=times.__getitem__)
        times |= {"graphloop_us": median_us(ours), "eager_us": median_us(waited(self._eager), 3)}
        (got, passes), (again, _), (want, _) = self._ours(), self._ours(), self._eager()
        (_, jax_passes), theirs = self._theirs(best)
        memory, plan = self._forms[best].memory_analysis(), self._jitted.explain()
        report: Any = self._jitted.report
        return {
            "lowering": ", ".join(dict.fromkeys(entry.form for entry in plan.entries)),
            **times,
            "baseline_us": times[best],
            "speedup": times[best] / times["graphloop_us"],
            "identical": all(map(torch.equal, got, again)),
            "iterations": [int(passes)] if passes else [loop.iterations for loop in report.loops],
            "jax_iterations": int(jax_passes),
            "distance_from_jax": (distance := _distance(got, theirs)),
            "agrees_with_jax": distance <= TOLERANCE,
            "distance_from_eager": (distance := _distance(got, want)),
            "agrees_with_eager": distance <= TOLERANCE,
            "baseline_bytes": memory.temp_size_in_bytes + memory.output_size_in_bytes,
            **self._bytes,
            "first_call_s": self._first_call,
            "runs": RUNS,
        }
