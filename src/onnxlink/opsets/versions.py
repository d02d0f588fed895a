"""The versions that a user asks for, and those that a model is at."""

from __future__ import annotations

from collections.abc import Mapping

from onnxlink._errors import LinkError, is_whole_number
from onnxlink.graph import schemas
from onnxlink.graph.calls import CallGraph
from onnxlink.graph.imports import ML, Versions, canonical, versions_of
from onnxlink.graph.walk import node_count
from onnxlink.rewrite.refusal import opset_name
from onnxlink.storage.skeleton import Skeleton

Opset = int | Mapping[str, int]

# The opsets whose steps have been read for `steps.py`, text and all.
JUDGED = {"": range(8, 30), ML: range(2, 6)}
_NODE_WORTH = 100  # bytes, so that models without weights compare by their nodes


def requested_versions(opset: Opset | None) -> Versions:
    """The versions that an `opset=` argument asks for."""
    if opset is None:
        return {}
    asked = opset.items() if isinstance(opset, Mapping) else [("", opset)]
    versions = {}
    for domain, version in asked:
        domain = canonical(domain)
        if domain not in JUDGED:
            raise LinkError(f"Only the default domain and {ML} can be converted, not {domain!r}.")
        span = convertible(domain)
        if not is_whole_number(version) or version not in span:
            raise LinkError(
                f"Cannot convert to {opset_name(domain, version)}: choose a whole number from "
                f"{span[0]} to {span[-1]}, the newest that the installed onnx knows."
            )
        versions[domain] = int(version)
    return versions


def convertible(domain: str) -> range:
    return range(JUDGED[domain].start - 1, (schemas.newest_version(domain) or 0) + 1)


def operator_versions(skeleton: Skeleton, calls: CallGraph) -> Versions:
    """The version of each domain that some operator is really taken from.

    That is the model's if its own graph uses the domain, and otherwise the newest that a function
    does. The default domain follows the model whenever the model imports it.
    """
    model = versions_of(skeleton.proto)
    versions: Versions = {}
    for id_, uses in calls.uses.items():
        own = model | versions_of(calls.functions[id_])
        for domain in {use[0] for use in uses if use not in calls.functions} & own.keys():
            versions[domain] = max(versions.get(domain, 0), own[domain])
    in_graph = {use[0] for use in calls.root_uses if use not in calls.functions}
    follows_model = in_graph | ({""} & versions.keys())
    versions |= {domain: version for domain, version in model.items() if domain in follows_model}
    return dict(sorted(versions.items()))


def rough_size(skeleton: Skeleton) -> int:
    """Roughly the bytes of a model, to find the biggest part of a link."""
    model = skeleton.proto
    # Classical models keep their weights in attributes.
    tables = sum(node.ByteSize() for node in model.graph.node if node.domain == ML)
    return skeleton.weight_bytes() + tables + _NODE_WORTH * node_count(model)
