"""Fails if a public name or signature of the package in OLD is gone from the one in NEW."""

import sys

import griffe  # type: ignore[import-not-found]

# The changelog has the upgrade step for each.
NEW_DEFAULTS = {("capture", "check"), ("capture_begin", "check")}


def load(folder: str) -> "griffe.Module":
    return griffe.load("graphloop", search_paths=[folder], allow_inspection=False)


def is_promised(found: "griffe.Breakage", old: "griffe.Module") -> bool:
    """The benchmark's modules are a program, and a class of private fields is not made by users."""
    path = found.obj.path.removeprefix("graphloop.")
    if path.startswith("bench."):
        return False
    if found.kind == griffe.BreakageKind.PARAMETER_CHANGED_DEFAULT:
        return (found.obj.name, found.old_value.name) not in NEW_DEFAULTS
    if path.endswith(".__init__") and found.kind != griffe.BreakageKind.OBJECT_REMOVED:
        # A class may have moved between private modules, so its public name is what counts.
        kind = path.split(".")[-2] if path.startswith("_") else path.removesuffix(".__init__")
        names = [parameter.name for parameter in old[kind]["__init__"].parameters][1:]
        return not names or not all(name.startswith("_") for name in names)
    return path != "__version__"


def main(old_folder: str, new_folder: str) -> int:
    old = load(old_folder)
    found = griffe.find_breaking_changes(old, load(new_folder))
    breaks = [each for each in found if is_promised(each, old)]
    for each in breaks:
        print(each.explain())
    return 1 if breaks else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
