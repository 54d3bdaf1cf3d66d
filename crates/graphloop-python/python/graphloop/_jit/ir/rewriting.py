"""Copying nodes, and changing what they read at any depth."""

import copy
from collections.abc import Callable, Sequence

from .cond import Cond
from .loop import While
from .program import Program
from .values import Node, Region, Value, walk


def free_values(nodes: Sequence[Node]) -> list[Value]:
    """Those that the nodes read, at any depth, and do not define."""
    read, defined = dict[Value, None](), set[Value]()
    for node in walk(nodes):
        read |= dict.fromkeys(node.operands)
        defined.update(node.results)
        for region in node.regions:
            read |= dict.fromkeys(region.yields)
            defined.update(region.params)
    return [value for value in read if value not in defined]


def read_from_around(region: Region) -> list[Value]:
    own = {*region.params, *(value for node in region.nodes for value in node.results)}
    read = dict.fromkeys(free_values(region.nodes) + region.yields)
    return [value for value in read if value not in own]


def substitute(region: Region, change: Callable[[Value], Value]) -> None:
    """Replaces every operand and every yield."""
    region.yields = [*map(change, region.yields)]
    for node in walk(region.nodes):
        node.substitute(change)
        for inner in node.regions:
            inner.yields = [*map(change, inner.yields)]


def _fresh(values: list[Value], copies: dict[Value, Value]) -> list[Value]:
    copies.update({value: Value(value.type) for value in values})
    return [copies[value] for value in values]


def clone_nodes(nodes: Sequence[Node], copies: dict[Value, Value]) -> list[Node]:
    """They read what `copies` gives for a value, if anything. Their own values are added to it."""
    made = [*map(copy.copy, nodes)]
    for node in made:
        node.substitute(lambda value: copies.get(value, value))
        if isinstance(node, While):
            node.body = clone_region(node.body, copies)
        elif isinstance(node, Cond):
            node.then, node.otherwise = (clone_region(arm, copies) for arm in node.regions)
        node.results = _fresh(node.results, copies)
    return made


def clone_region(region: Region, copies: dict[Value, Value]) -> Region:
    params, nodes = _fresh(region.params, copies), clone_nodes(region.nodes, copies)
    return Region(params, nodes, [copies.get(value, value) for value in region.yields])


def clone(program: Program) -> Program:
    """With the same values as its inputs."""
    body, copies = program.body, dict[Value, Value]()
    nodes = clone_nodes(body.nodes, copies)
    region = Region([*body.params], nodes, [copies.get(value, value) for value in body.yields])
    return Program(program.device, region, [*program.written], dict(program.constants))
