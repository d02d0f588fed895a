"""The values of a model that match a glob: the names that one can cut at."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnxlink._patterns import matching
from onnxlink._text import counted
from onnxlink.analysis.lookup import Lookup
from onnxlink.analysis.regions import Regions
from onnxlink.graph.calls import callee_id, display_name
from onnxlink.graph.walk import defined_names, describe_node
from onnxlink.infer.facts import Facts
from onnxlink.infer.known import Known
from onnxlink.showing.table import table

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
    for name in matching(glob, defined_names(index.graph)):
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


def _remarks(row: Row) -> str:
    remarks = ["weight"] * row["is_weight"] + ["output"] * row["is_output"]
    if row["inside"] is not None:
        remarks.append(f"inside {row['inside']}")
    return ", ".join(remarks)


def _describe(facts: Facts, name: str) -> str:
    known = facts.known(name)
    return (known if known.has_type else Known(facts.element_type(name))).describe()
