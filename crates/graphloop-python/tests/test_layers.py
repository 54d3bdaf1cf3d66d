"""The package's imports run one way, between its folders and between its modules."""

import ast
import graphlib
from pathlib import Path

import graphloop as gl

ROOT = Path(gl.__file__).parent

# Each may import only from earlier rows, and from itself.
LAYERS = [
    ["_native", "_user_code", "_heap", "_patches"],
    ["_errors", "_signals"],
    ["_warnings"],
    ["_memory"],
    ["_frameworks"],
    ["_adoption"],
    ["_capture"],
    ["_torch", "_cupy", "_triton", "_warp"],
    ["_integrations", "_jit"],
    [""],
    ["__main__", "testing", "warp"],
    ["bench"],
]

# What each folder of `_jit` may import. The files beside these folders are the base.
JIT = {
    "base": set(),
    "ir": {"base"},
    "passes": {"base", "ir"},
    "backend": {"base", "ir", "passes"},
    "state": {"base"},
    "tracing": {"base", "state"},
    "frontend": {"base", "state", "tracing"},
    "lowering": {"base", "state", "tracing", "frontend", "ir"},
    "gradients": {"base", "state", "tracing", "lowering", "ir", "passes"},
    "regions": {"base", "frontend"},
    "execution": {
        "base",
        "state",
        "tracing",
        "frontend",
        "regions",
        "lowering",
        "gradients",
        "ir",
        "passes",
        "backend",
    },
}


def name_of(path):
    return (
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix("__init__").strip(".")
    )


FILES = {name_of(path): path for path in ROOT.rglob("*.py")}


def imports_of(module):
    """Those inside functions and under `TYPE_CHECKING` count too."""
    package = FILES[module].relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            names = (alias.name.partition(".") for alias in node.names)
            yield from (inner for top, _, inner in names if top == "graphloop")
        elif isinstance(node, ast.ImportFrom):
            parts = node.module.split(".") if node.module else []
            if node.level:
                parts = [*package[: len(package) - node.level + 1], *parts]
            elif parts.pop(0) != "graphloop":
                continue
            for alias in node.names:
                whole = ".".join([*parts, alias.name])
                yield whole if whole in FILES or whole == "_native" else ".".join(parts)


IMPORTS = {module: set(imports_of(module)) for module in FILES}


def crossings(part_of):
    """Each import from one part into another, with the two parts."""
    pairs = ((module, other) for module, others in IMPORTS.items() for other in others)
    found = [(pair, *map(part_of, pair)) for pair in sorted(pairs)]
    return [(pair, one, other) for pair, one, other in found if one != other]


def test_each_folder_imports_only_from_those_below_it():
    rank = {name: index for index, row in enumerate(LAYERS) for name in row}
    found = crossings(lambda module: module.partition(".")[0])
    assert (("_capture.control", "_native"), "_capture", "_native") in found
    assert [pair for pair, one, other in found if rank[other] >= rank[one]] == []


def test_each_stage_of_the_compiler_imports_only_from_earlier_ones():
    def stage_of(module):
        folders = FILES[module].relative_to(ROOT).parts[:-1] if module in FILES else ()
        if module == "_jit" or folders[:1] != ("_jit",):
            return None
        return folders[1] if folders[1:] else "base"

    found = [each for each in crossings(stage_of) if None not in each]
    assert {one for _, one, _ in found} == JIT.keys() - {"base"}
    assert [pair for pair, one, other in found if other not in JIT[one]] == []


def test_no_modules_import_each_other():
    graphlib.TopologicalSorter(IMPORTS).prepare()
