"""Joining metadata without losing any."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from onnx import NodeProto, StringStringEntryProto, TensorProto

from onnxlink._errors import listing
from onnxlink.graph.edit import remove_where
from onnxlink.graph.names import Names

SHARED_BY = "onnxlink.shared_by"


class Metadata:
    """A `metadata_props` field that takes in the entries of others."""

    def __init__(self, field: Any) -> None:
        self._field = field
        self._values = {entry.key: entry.value for entry in field[:]}
        self._keys = Names(self._values)

    def add(self, entries: Iterable[StringStringEntryProto], owner: str) -> dict[str, str]:
        """Add `entries`. A second value for a key goes under `owner.key`; returns those keys."""
        moved = {}
        for entry in entries:
            key = entry.key
            if self._values.get(key) == entry.value:
                continue
            if key in self._values:
                moved[entry.key] = key = self._keys.fresh(f"{owner}.{key}")
            self._keys.taken.add(key)
            self._values[key] = entry.value
            self._field.add(key=key, value=entry.value)
        return moved


def is_annotated(node: NodeProto) -> bool:
    return bool(node.metadata_props or node.doc_string or node.device_configurations)


def pass_on_annotations(call: NodeProto, nodes: Iterable[NodeProto]) -> None:
    """Put a node's metadata, doc string and device placement on the nodes that replace it."""
    if not is_annotated(call):
        return
    for node in nodes:
        Metadata(node.metadata_props).add(call.metadata_props, call.op_type)
        if call.doc_string:
            node.doc_string = "\n".join(filter(None, [node.doc_string, call.doc_string]))
        own = {configuration.configuration_id for configuration in node.device_configurations}
        for configuration in call.device_configurations:
            if configuration.configuration_id not in own:
                copy = node.device_configurations.add()
                copy.CopyFrom(configuration)
                del copy.sharding_spec[:]
                copy.sharding_spec.extend(
                    spec
                    for spec in configuration.sharding_spec
                    if spec.tensor_name in (*node.input, *node.output)
                )


def note_sharing(tensor: TensorProto, names: Iterable[str]) -> None:
    """Let a weight say that it stands for several, which must not be changed together unasked."""
    remove_where(tensor.metadata_props, lambda entry: entry.key == SHARED_BY)
    tensor.metadata_props.add(key=SHARED_BY, value=listing(names, 3))
