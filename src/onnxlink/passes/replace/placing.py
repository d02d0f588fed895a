"""Putting the parts' nodes where the placeholders are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from onnx import GraphProto, NodeProto

from onnxlink._report import Report
from onnxlink.graph import types
from onnxlink.graph.edit import remove_where
from onnxlink.graph.index import Index
from onnxlink.graph.metadata import pass_on_annotations
from onnxlink.graph.names import Names
from onnxlink.graph.walk import declarations, model_nodes, subgraphs, with_inner_nodes
from onnxlink.passes.host import Graft, Host
from onnxlink.passes.replace.marking import PLACEHOLDER, Variant
from onnxlink.passes.replace.weights import lift_weights
from onnxlink.storage.skeleton import Skeleton


class Placer:
    """The parts' weights gather in `store`, once each, and are read from there by name."""

    def __init__(self, skeleton: Skeleton, variants: Sequence[Variant], report: Report) -> None:
        self._variants = variants
        self.store = GraphProto()
        self.counts: Counter[str] = Counter()
        nodes = list(model_nodes(skeleton.proto))
        self._node_names = Names(node.name for node in nodes if node.domain != PLACEHOLDER)
        self._grafts: dict[int, Graft] = {}
        host, reported = Host(skeleton, report), set()
        for number in sorted({int(node.op_type) for node in nodes if node.domain == PLACEHOLDER}):
            variant = variants[number]
            lift_weights(variant.skeleton)
            self._grafts[number] = host.take(variant.name, variant.skeleton)
            if variant.name not in reported:
                report.add(variant.report, variant.name)
                reported.add(variant.name)

    def fill(self, graph: GraphProto, *, in_function: bool) -> bool:
        """Says if there was a placeholder, at any level."""
        index = Index(graph)
        inner = [self.fill(g, in_function=in_function) for n in index.nodes for g in subgraphs(n)]
        declared = {value.name for value in declarations(graph) if types.is_known(value.type)}
        found = {}
        for position, node in enumerate(index.nodes):
            if node.domain == PLACEHOLDER:
                found[position] = self._nodes_for(node, graph)
                _declare_outputs(node, graph, declared, in_function=in_function)
        if found:
            index.splice(found)
            present = {*index.defined, *index.readers}
            remove_where(graph.value_info, lambda value: value.name not in present)
            remove_where(graph.quantization_annotation, lambda n: n.tensor_name not in present)
        return bool(found) or any(inner)

    def _nodes_for(self, placeholder: NodeProto, graph: GraphProto) -> list[NodeProto]:
        number, store = int(placeholder.op_type), self.store
        self.counts[self._variants[number].target] += 1
        nodes = self._grafts[number].place(placeholder.input, placeholder.output, store)
        for field in ("value_info", "quantization_annotation"):
            getattr(graph, field).extend(getattr(store, field))
            store.ClearField(field)
        # With no folder of their own, the new nodes are in the scope of what they replace.
        stem = placeholder.name or self._variants[number].name
        for node in nodes:
            for each in with_inner_nodes(node):
                is_only = each is node and len(nodes) == 1
                each.name = self._node_names.fresh(stem if is_only else f"{stem}_{each.op_type}")
        pass_on_annotations(placeholder, nodes)
        return nodes


def _declare_outputs(
    placeholder: NodeProto, graph: GraphProto, declared: set[str], *, in_function: bool
) -> None:
    """Nothing can infer what a custom operator makes, so the types of the site are written down."""
    for attribute in placeholder.attribute:
        for name, type_ in zip(placeholder.output, attribute.type_protos, strict=True):
            if name and name not in declared and types.is_known(type_):
                graph.value_info.add(
                    name=name, type=types.without_symbols(type_) if in_function else type_
                )
