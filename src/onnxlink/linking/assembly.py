"""All that parts have besides their graphs, brought into one model."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import GraphProto, ModelProto

from onnxlink._report import Report
from onnxlink.graph.imports import (
    Versions,
    raise_ir_version,
    require_default_opset,
    set_ir_version,
    set_versions,
    versions_of,
)
from onnxlink.linking.parts import WiredPart
from onnxlink.linking.versions import Reconciler
from onnxlink.passes.descriptions import Descriptions, require_no_training_info
from onnxlink.passes.functions import follow_imports, gather_functions
from onnxlink.storage.encoding import unknown_fields
from onnxlink.storage.skeleton import Skeleton


class Assembly:
    """The model that the parts' graphs go into. Making one brings the parts to the same opsets."""

    def __init__(
        self,
        parts: Sequence[WiredPart],
        report: Report,
        *,
        pinned: Versions | None = None,
        at_least: int = 0,
        are_reconciled: bool = False,
    ) -> None:
        self.skeleton, self.report = Skeleton(), report
        self.model, self.graph = self.skeleton.proto, self.skeleton.proto.graph
        for part in parts:
            require_no_training_info(part.skeleton.proto, "the linked model", part.name)
            self.skeleton.take_weights_of(part.skeleton)
        if are_reconciled:
            set_versions(self.model, _imports(parts, {}))
            self.model.ir_version = parts[0].skeleton.proto.ir_version
        else:
            self._reconcile(parts, pinned or {}, at_least)
        if at_least:
            self.require_default_domain(at_least)
        descriptions = Descriptions(self.model, report)
        for part in parts:
            descriptions.add(part.name, part.skeleton.proto)
            self.model.MergeFromString(unknown_fields(part.skeleton.proto))
        if text := joined_doc_strings([(part.name, part.skeleton.proto) for part in parts]):
            self.model.doc_string = text
        gather_functions({part.name: part.skeleton for part in parts}, self.skeleton, report)
        self._graph_descriptions = Descriptions(self.graph, report)

    def require_default_domain(self, at_least: int = 0) -> None:
        """For nodes of the linker's own, among parts that may have none of that domain."""
        if "" not in versions_of(self.model):
            require_default_opset(self.model, at_least)
            raise_ir_version(self.model)

    def absorb(self, part: WiredPart) -> None:
        """Append the part's graph, without its inputs and outputs, to the main graph."""
        graph = part.graph
        self._graph_descriptions.add(part.name, graph)
        for field in ("input", "output", "name", "doc_string", "metadata_props"):
            graph.ClearField(field)
        self.graph.MergeFrom(graph)

    def _reconcile(self, parts: Sequence[WiredPart], pinned: Versions, at_least: int) -> None:
        agreed = Reconciler(parts, self.report).run(pinned, at_least)
        versions = _imports(parts, agreed)
        if "" in versions and "" not in agreed:
            versions[""] = max(versions[""], at_least)
        set_versions(self.model, versions)
        self.model.ir_version = max(part.skeleton.proto.ir_version for part in parts)
        for part in parts:
            follow_imports(part.skeleton.proto, versions)
            set_ir_version(part.skeleton.proto, self.model.ir_version)


def joined_doc_strings(owners: Sequence[tuple[str, ModelProto | GraphProto]]) -> str:
    return "\n\n".join(f"{name}: {owner.doc_string}" for name, owner in owners if owner.doc_string)


def _imports(parts: Sequence[WiredPart], agreed: Versions) -> Versions:
    """Every domain that a part imports. One that no operator uses keeps its first version."""
    versions: Versions = {}
    for part in parts:
        for domain, version in versions_of(part.skeleton.proto).items():
            versions.setdefault(domain, version)
    return versions | agreed
