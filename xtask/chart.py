"""Sums up all rows of the benchmarks for the README's chart, each beside its fastest peer.

It prints them in the form that `graphloop bench --from` reads. CONTRIBUTING.md has the command.
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

CORE = "Rust loops, over hand-written CUDA graphs"
# By the first word of a case's name.
FAMILIES = {
    "jit": "PyTorch loops, over JAX",
    "grad": "Gradients, over JAX",
    "vmap": "vmap of loops, over JAX",
    "lib": "PyTorch libraries, over eager or torch.compile",
    "torch": "PyTorch by hand, over a graph for each pass",
    **dict.fromkeys(("warp", "mjwarp", "newton"), "Warp programs, over Warp's graphs"),
}
PEERS = ("baseline_us", "graph_a_pass_us", "torch_compile_us", "eager_us")


def speedup(row: dict[str, Any]) -> float:
    return float(min(row[peer] for peer in PEERS if peer in row) / row["graphloop_us"])


def bar(name: str, value: float) -> dict[str, Any]:
    times = {"baseline_us": value, "graphloop_us": 1, "speedup": value}
    return {"case": name, "lowering": "", "identical": True, **times}


def summary(name: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    worst = min(rows, key=speedup)
    verb = "loses" if speedup(worst) < 1 else "worst"
    return [
        bar(f"{name}: mean of {len(rows)}", statistics.geometric_mean(map(speedup, rows))),
        bar(f"{verb}: {worst['case']}", speedup(worst)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("core", type=Path, help="what `graphloop bench --json` printed")
    parser.add_argument(
        "python", type=Path, nargs="+", help="what `python -m graphloop.bench --json` printed"
    )
    arguments = parser.parse_args()
    core, *others = (json.loads(path.read_bytes()) for path in (arguments.core, *arguments.python))
    families: dict[str, list[Any]] = {name: [] for name in FAMILIES.values()} | {CORE: core["rows"]}
    for result in (core, *others):
        if result["device"] != core["device"]:
            parser.error(f"the results are from {core['device']} and from {result['device']}")
        if left := [each["case"] for each in result.get("failed", []) + result.get("skipped", [])]:
            parser.error(f"the results have no row for {', '.join(left)}")
    for row in (row for result in others for row in result["rows"] + result.get("libraries", [])):
        families[FAMILIES[row["case"].split("-")[0]]].append(row)
    if missing := [name for name, rows in families.items() if not rows]:
        parser.error(f"the results have no row for: {'; '.join(missing)}")
    families = {"All": [row for rows in families.values() for row in rows], **families}
    bars = [each for name, rows in families.items() for each in summary(name, rows)]
    machine = {field: core[field] for field in ("backend", "device", "driver")}
    print(json.dumps(machine | {"baseline": "the fastest peer, as geometric means", "rows": bars}))


if __name__ == "__main__":
    main()
