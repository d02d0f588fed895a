"""The values of a model that match a glob: the names that one can cut at."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from onnxlink._patterns import matching
from onnxlink._text import counted
from onnxlink.analysis.lookup import Lookup
from onnxlink.analysis.regions import Regions
from onnxlink.analysis.scopes import Scopes
from onnxlink.graph.calls import callee_id, display_name
from onnxlink.graph.walk import defined_names, describe_node, initializer_names
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import Known
from onnxlink.showing.aligned import table

Row = dict[str, Any]


def matching_values(regions: Regions, glob: str) -> list[Row]:
    """Activations come before weights, and the main graph before the subgraphs."""
    rows = list(_rows(regions, glob, None))
    if not rows:
        raise Lookup(regions).not_found(glob)
    return sorted(rows, key=lambda row: (row["inside"] is not None, row["is_weight"]))


def as_text(rows: list[Row]) -> str:
    cells = [(row["name"], row["type"], row["made_by"], _remarks(row)) for row in rows]
    return "\n".join([counted(len(rows), "value"), *table(cells)])


def _rows(regions: Regions, glob: str, inside: str | None) -> Iterator[Row]:
    index = regions.index
    names = defined_names(index.graph)
    found = {*matching(glob, names), *_weights_of_scopes(regions, glob)}
    for name in filter(found.__contains__, names):
        node = index.producer(name)
        stored = "input" if name in index.inputs else "initializer"
        yield {
            "name": name,
            "type": _describe(regions.facts, name),
            "made_by": stored if node is None else display_name(callee_id(node)),
            "is_weight": regions.is_weight(name),
            "is_output": inside is None and name in index.outputs,
            "inside": inside,
        }
    for node in index.nodes:
        for facts in regions.facts.inner(node):
            yield from _rows(Regions(facts, regions), glob, inside or describe_node(node))


def _weights_of_scopes(regions: Regions, glob: str) -> Iterator[str]:
    """Exporters number their weights, so those are also found by the nodes that read them."""
    index, scopes = regions.index, Scopes(regions.index)
    positions = {at for scope in scopes.matching(glob) for at in scope.positions()}
    positions.update(at for at, n in enumerate(index.nodes) if n.name and fnmatchcase(n.name, glob))
    stored = set(initializer_names(index.graph))
    readers = (at for at in positions if not regions.makes_weights(at))
    read = [name for at in readers for name in index.reads[at] if regions.is_weight(name)]
    return (name for name in index.needed(read) if name in stored)


def _remarks(row: Row) -> str:
    remarks = ["weight"] * row["is_weight"] + ["output"] * row["is_output"]
    if row["inside"] is not None:
        remarks.append(f"inside {row['inside']}")
    return ", ".join(remarks)


def _describe(facts: Facts, name: str) -> str:
    known = facts.known(name)
    return (known if known.has_type else Known(facts.element_type(name))).describe()
