"""Times graphloop beside what each framework offers by itself."""

import argparse
import contextlib
import importlib
import importlib.util
import json
import math
import statistics
import sys
from typing import Any

import graphloop as gl
from graphloop import _frameworks
from graphloop._frameworks import streams

from . import race

CASES = {
    "torch-cg": ("torch", "conjugate_gradient"),
    "torch-decode": ("torch", "greedy_decoder"),
    "warp-chain-3": ("warp", "chain"),
}
# Unchanged Warp programs: the package that each needs, its function, and that one's arguments.
PROGRAMS: dict[str, tuple[str, str, tuple[object, ...]]] = {
    "mjwarp-1": ("mujoco_warp", "humanoid", (1, "newton")),
    "mjwarp-256": ("mujoco_warp", "humanoid", (256, "newton")),
    "mjwarp-4096": ("mujoco_warp", "humanoid", (4096, "newton")),
    "mjwarp-cg-1": ("mujoco_warp", "humanoid", (1, "cg")),
    "mjwarp-cg-1024": ("mujoco_warp", "humanoid", (1024, "cg")),
    "warp-cg": ("warp", "poisson", ()),
}
# Warp programs that capture by themselves, with the packages that each needs.
SCENES: dict[str, tuple[str, ...]] = {
    "newton-quadrupeds": ("newton",),
    "newton-cloth": ("newton",),
    "newton-mpm": ("newton",),
    "newton-mpm-fixed": ("newton",),
    "newton-ik": ("newton",),
    "warp-taylor-green": (),
    "mjwarp-learning": ("mujoco_warp", "torch"),
    "mjwarp-learning-4": ("mujoco_warp", "torch"),
    "warp-tiny-40": (),
    "warp-tiny-40-again": (),
    "mjwarp-1-again": ("mujoco_warp",),
}
JIT = ["jit-cg-dense", "jit-cg-stencil", "jit-sinkhorn", "jit-kmeans", "jit-dopri5", "jit-lstm"]
JIT += ["jit-gmm", "jit-hmc", "jit-bellman-ford", "jit-viterbi", "jit-gru-sampler"]
JIT += ["jit-multigrid", "jit-fuzzy-means"]
JIT += ["jit-pagerank", "jit-kalman", "jit-lasso", "jit-newton-logistic", "jit-value-iteration"]
JIT += ["jit-nmf", "jit-n-body", "jit-burgers", "jit-components", "jit-ising"]
JIT += ["vmap-lorenz", "vmap-escape"]
JIT += ["grad-sinkhorn", "grad-equilibrium", "grad-dopri5", "grad-odeint"]
JIT += ["grad-cg", "grad-rope", "grad-ponder", "grad-soft-means", "grad-planning"]
# Calls into other people's libraries, which run only when named, with the package that each needs.
LIBRARIES = {
    "lib-dopri5": "torchdiffeq",
    "lib-tsit5": "torchode",
    "lib-linear-cg": "linear_operator",
    "lib-sinkhorn": "ot",
    "lib-fista": "deepinv",
    "lib-fixed-point": "torchdeq",
    "lib-broyden": "torchdeq",
    "lib-lbfgs": "torch",
    "lib-adaptive-sampler": "k_diffusion",
    "lib-ddim": "diffusers",
    "lib-generate": "transformers",
    "lib-parakeet": "transformers",
    "lib-appnp": "torch_geometric",
    "lib-griffin-lim": "torchaudio",
}
BASELINE = (
    "a CUDAGraph for each pass (torch), Warp's own graph (warp, mjwarp, newton), or the fastest "
    "of three forms of the loop in JAX (jit, vmap), with Equinox's loop for gradients (grad)"
)


def _why_not(framework: str, *packages: str) -> str | None:
    if not gl.has_gpu():
        return "there is no GPU"
    for package in (framework, *packages):
        if importlib.util.find_spec(package) is None:
            return f"{package} is not installed"
    importlib.import_module(framework)
    has_gpu = any(known.name == framework for known in _frameworks.active())
    return None if has_gpu else f"{framework} cannot use the GPU"


def _needs(name: str) -> tuple[str, ...]:
    if name == "grad-odeint":
        return "torch", "torchdiffeq", "diffrax"
    if name in JIT:
        return "torch", "equinox" if name.startswith("grad-") else "jax"
    if name in LIBRARIES:
        return "torch", LIBRARIES[name]
    if name in SCENES:
        return "warp", *SCENES[name]
    return ("warp", PROGRAMS[name][0]) if name in PROGRAMS else CASES[name][:1]


def _row(name: str, lowering: str) -> dict[str, Any]:
    if name in SCENES:
        from . import warp_examples, warp_scenes

        return {"case": name, **warp_scenes.measure(warp_examples.SCENES[name], lowering)}
    if name in PROGRAMS:
        _, function, arguments = PROGRAMS[name]
        measure = getattr(importlib.import_module("graphloop.bench.warp_programs"), function)
        return {"case": name, **measure(*arguments, lowering)}
    framework, function = CASES[name]
    make = getattr(importlib.import_module(f"graphloop.bench.{framework}_cases"), function)
    return race.row(name, make(lowering))


def _library_rows(names: list[str], patience: float, results: dict[str, list[Any]]) -> None:
    programs = [name.removeprefix("lib-").replace("-", "_") for name in names]
    rows = importlib.import_module("graphloop.bench.library_cases").rows(programs, patience)
    for name, row in zip(names, rows.values(), strict=True):
        if reason := row.get("graphloop_error"):
            results["failed"].append({"case": name, "reason": reason})
        else:
            results.setdefault("libraries", []).append({"case": name, **row})


def _measure(
    names: list[str], lowering: str, patience: float, scales: list[float]
) -> dict[str, Any]:
    stream, results = streams.default(), dict[str, list[Any]](rows=[], skipped=[], failed=[])
    jit, libraries = list[str](), list[str]()
    for name in names:
        if reason := _why_not(*_needs(name)):
            results["skipped"].append({"case": name, "reason": reason})
            continue
        if name in JIT or name in LIBRARIES:
            (jit if name in JIT else libraries).append(name)
            continue
        try:
            results["rows"].append(_row(name, lowering))
        except gl.Error as error:
            results["failed"].append({"case": name, "reason": str(error)})
    if jit:
        cases = importlib.import_module("graphloop.bench.jit_cases")
        for name, rows in cases.rows(jit, lowering, scales).items():
            if isinstance(rows, gl.Error):
                results["failed"].append({"case": name, "reason": str(rows)})
            else:
                results["rows"] += [{"case": name, **row} for row in rows]
    if libraries:
        _library_rows(libraries, patience, results)
    machine = {"backend": stream.backend, "device": stream._device_name}
    return {**machine, "baseline": BASELINE, **results}


def _library_table(rows: list[dict[str, Any]]) -> list[str]:
    line = "{:<22}{:>11}{:>18}{:>15}{:>9}{:>8}".format
    lines = ["", line("case", "eager µs", "torch.compile µs", "graphloop µs", "speedup", "graphs")]
    for row in rows:
        ways = ("eager_us", "torch_compile_us", "graphloop_us")
        times = (f"{row[way]:.1f}" if way in row else "-" for way in ways)
        lines.append(line(row["case"], *times, f"{row['speedup']:.2f}", row["graphs"]))
    mean = statistics.geometric_mean(row["speedup"] for row in rows)
    lines.append(f"Geometric mean of the speedups over eager: {mean:.2f}")
    failed = (row for row in rows if "torch_compile_error" in row)
    return lines + [
        f"torch.compile of {row['case']}: {row['torch_compile_error']}" for row in failed
    ]


def _table(results: dict[str, Any]) -> str:
    line = "{:<21}{:>11}{:>14}{:>15}{:>9}  {:<11}{}".format
    lines = [results["device"], f"Baseline: {BASELINE}", ""]
    lines.append(
        line("case", "eager µs", "baseline µs", "graphloop µs", "speedup", "identical", "lowering")
    )
    for row in results["rows"]:
        times = (
            f"{row[way]:.1f}"
            if way in row
            else "-"
            if row["case"] in (*SCENES, *JIT)
            else "refused"
            for way in ("eager_us", "baseline_us", "graphloop_us")
        )
        verdict = "yes" if row["identical"] else "as Warp" if row.get("agrees_with_warp") else "NO"
        name = row["case"] + f" x{(scale := row.get('scale', 1)):g}" * (scale != 1)
        lines.append(line(name, *times, f"{row['speedup']:.2f}", verdict, row["lowering"]))
    lines += [
        f"Device memory of {row['case']}: {row['baseline_bytes'] / 2**20:.0f} MiB for the "
        f"baseline's graph, {row['graphloop_bytes'] / 2**20:.0f} MiB for graphloop's"
        + (f", {row['eager_bytes'] / 2**20:.0f} MiB for eager" if "eager_bytes" in row else "")
        for row in results["rows"]
        if "baseline_bytes" in row
    ]
    lines += [
        f"Also for {row['case']}: {row['jax_default_us']:.1f} µs for JAX's default, "
        + (
            f"{each:.1f} µs for torch.compile with a CUDAGraph a pass, "
            if (each := row.get("graph_a_pass_us"))
            else ""
        )
        + f"and {row['first_call_s']:.1f} s for the first call"
        for row in results["rows"]
        if row["case"] in JIT
    ]
    lines += _library_table(results["libraries"]) if "libraries" in results else []
    lines += [f"Skipped {left['case']}: {left['reason']}" for left in results["skipped"]]
    return "\n".join(lines)


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def main() -> int:
    """Returns 1 if a case failed or differed from its baseline, or a named one cannot run."""
    parser = argparse.ArgumentParser("python -m graphloop.bench", description=__doc__)
    parser.add_argument(
        "--case",
        action="append",
        choices=[*CASES, *PROGRAMS, *SCENES, *JIT, *LIBRARIES],
        help="run only these",
    )
    parser.add_argument("--libraries", action="store_true", help="run only the lib- cases")
    parser.add_argument(
        "--patience", type=float, default=600, help="the seconds that lib- cases get to compile"
    )
    parser.add_argument(
        "--lowering", default="auto", choices=["auto", "native", "guarded", "switched", "host"]
    )
    parser.add_argument(
        "--scale",
        action="append",
        type=_positive,
        help="run the jit- and vmap- cases with so many times the work in a pass, at odd sizes",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments = parser.parse_args()

    # Warp prints a greeting.
    with contextlib.redirect_stdout(sys.stderr):
        usual = [*LIBRARIES] if arguments.libraries else [*CASES, *PROGRAMS, *SCENES, *JIT]
        results = _measure(
            arguments.case or usual, arguments.lowering, arguments.patience, arguments.scale or [1]
        )
    print(json.dumps(results, indent=2) if arguments.json else _table(results))

    problems = results["failed"] + (results["skipped"] if arguments.case else [])
    for row in [*results["rows"], *results.get("libraries", ())]:
        if "agrees_with_warp" in row:
            if not row["agrees_with_warp"]:
                problems.append(
                    {**row, "reason": "the result is further from Warp's than Warp's own"}
                )
        elif not row.get("identical", True):
            problems.append({**row, "reason": "the bits or the counts differ between the runs"})
        if not row.get("agrees_with_jax", True):
            problems.append({**row, "reason": "the result is not close to JAX's"})
        if not row.get("agrees_with_eager", True):
            problems.append({**row, "reason": "the result is not close to eager PyTorch's"})
    for problem in problems:
        print(f"error: {problem['case']}: {problem['reason']}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
