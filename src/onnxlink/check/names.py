"""Names that are read before they are defined, or are defined twice."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from onnx import FunctionProto, GraphProto, NodeProto

from onnxlink.graph.walk import initializer_names, subgraphs

_TWICE = "The value {!r} is defined twice, against single static assignment (SSA). Rename one."


class NameFault(NamedTuple):
    message: str
    name: str
    node: NodeProto | None = None
    choices: Collection[str] | None = None  # for a name that is not defined, those that are


def name_faults(owner: GraphProto | FunctionProto, *outer: dict[str, int]) -> Iterator[NameFault]:
    if isinstance(owner, FunctionProto):
        own, outputs = Counter(owner.input), owner.output[:]
    else:
        own = Counter(value.name for value in owner.input) | Counter(initializer_names(owner))
        outputs = [value.name for value in owner.output]
    yield from (NameFault(_TWICE.format(name), name) for name in own if own[name] > 1)
    visible = ChainMap(defined := dict(own), *outer)
    for node in owner.node:
        for name in node.input:
            if name and name not in visible:
                yield NameFault(
                    f"The value {name!r} is not defined before it is read.", name, node, visible
                )
        for inner in subgraphs(node):
            yield from name_faults(inner, defined, *outer)
        for name in filter(None, node.output):
            if name in visible:
                yield NameFault(_TWICE.format(name), name, node)
            defined[name] = 1
    for name in outputs:
        if name not in defined:
            yield NameFault(
                f"No node makes the output {name!r} of {owner.name!r}.", name, None, visible
            )
