"""Setting a model's metadata, and stripping what only describes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto

from onnxlink._report import Edit, Report
from onnxlink._text import counted
from onnxlink.graph.edit import remove_where
from onnxlink.graph.metadata import SHARED_BY
from onnxlink.graph.walk import all_nodes, declarations, default_graphs, owners, subgraphs, tensors


def set_metadata(model: ModelProto, entries: Mapping[str, str], report: Report) -> None:
    """A key that the model has keeps its place."""
    seen: set[str] = set()

    def is_repeated(entry: Any) -> bool:
        was_seen = entry.key in seen
        seen.add(entry.key)
        return was_seen and entry.key in entries

    remove_where(model.metadata_props, is_repeated)
    present = {entry.key: entry for entry in model.metadata_props}
    for key, value in entries.items():
        entry = present[key] if key in present else model.metadata_props.add(key=key)
        entry.value = value
        report.edited.append(Edit("metadata", f"{key} = {value}"))


def strip_descriptions(model: ModelProto, report: Report) -> None:
    """Remove all doc strings, and all metadata but the model's own."""
    texts = entries = 0
    for proto in (model, *_described(model), *tensors(model)):
        texts += bool(proto.doc_string)
        proto.ClearField("doc_string")
        if proto is not model and getattr(proto, "metadata_props", None):
            entries += remove_where(proto.metadata_props, lambda entry: entry.key != SHARED_BY)
    what = f"{counted(texts, 'doc string')} and {counted(entries, 'metadata key')}"
    report.edited.append(Edit("stripped", what))


def _described(model: ModelProto) -> Iterator[Any]:
    """All below the model that has a doc string, tensors aside."""
    for owner in owners(model):
        graphs = [owner] if isinstance(owner, GraphProto) else default_graphs(owner)
        if isinstance(owner, FunctionProto):
            yield from (owner, *owner.value_info, *owner.attribute_proto)
        for node in all_nodes(owner):
            yield from (node, *node.attribute[:])
            graphs += subgraphs(node)
        for graph in graphs:
            yield from (graph, *declarations(graph))
