"""Opset imports, and the IR version that they call for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    ValueInfoProto,
    helper,
)

from onnxlink.fast import NameScan, NodeTable
from onnxlink.graph.edit import remove_at
from onnxlink.graph.walk import all_graphs, initializer_names, model_nodes

Versions = dict[str, int]

FIRST_IR_WITH_CONSTANT_INITIALIZERS = 4
FIRST_OPSET_WITH_INTEGER_CONSTANTS = 9
ANY_DEFAULT_OPSET = 13  # for nodes of our own, in a model that imports no default opset

DEFAULT_DOMAIN_ALIAS = "ai.onnx"
ML = "ai.onnx.ml"


def canonical(domain: str) -> str:
    return "" if domain == DEFAULT_DOMAIN_ALIAS else domain


def versions_of(owner: ModelProto | FunctionProto) -> Versions:
    """The imports by domain. Of repeated ones the last counts, as in onnx and onnxruntime."""
    return {canonical(entry.domain): entry.version for entry in owner.opset_import[:]}


def as_imports(versions: Mapping[str, int]) -> list[OperatorSetIdProto]:
    return [helper.make_opsetid(domain, version) for domain, version in versions.items()]


def set_versions(owner: ModelProto | FunctionProto, versions: Mapping[str, int]) -> None:
    if [(entry.domain, entry.version) for entry in owner.opset_import] != list(versions.items()):
        del owner.opset_import[:]
        owner.opset_import.extend(as_imports(versions))


def used_domains(holders: Iterable[GraphProto | FunctionProto]) -> set[str]:
    return {canonical(domain) for owner in holders for domain in NameScan(owner).written_domains()}


def written_domains(graph: GraphProto, table: NodeTable) -> set[str]:
    """The domains of the nodes as they are spelt, given a table of them that is at hand."""
    return NameScan(graph).written_domains() if table.has_subgraphs else table.domains()


def respell_default_domain(model: ModelProto) -> None:
    """Write the domain `ai.onnx` as "", the one spelling that the checker takes everywhere."""
    importers: list[ModelProto | FunctionProto] = [model, *model.functions]
    for importer in importers:
        if any(entry.domain == DEFAULT_DOMAIN_ALIAS for entry in importer.opset_import[:]):
            set_versions(importer, versions_of(importer))
    users: list[NodeProto | FunctionProto] = [*model_nodes(model), *model.functions]
    for user in users:
        if user.domain == DEFAULT_DOMAIN_ALIAS:
            user.domain = ""


def released_with(versions: Mapping[str, int]) -> int:
    """The IR version that the newest of these opsets came with. Zero if onnx knows none."""
    keys = [(domain or "ai.onnx", version) for domain, version in versions.items()]
    return max((helper.OP_SET_ID_VERSION_MAP.get(key, 0) for key in keys), default=0)


def raise_ir_version(model: ModelProto, at_least: int = 0) -> None:
    """Raise the IR version to `at_least`, and to what the imports came with."""
    require_ir_version(model, max(at_least, released_with(versions_of(model))))


def require_ir_version(model: ModelProto, least: int = FIRST_IR_WITH_CONSTANT_INITIALIZERS) -> None:
    set_ir_version(model, max(model.ir_version, least))


def set_ir_version(model: ModelProto, version: int) -> None:
    if model.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS <= version:
        # IR 3 lists its weights as inputs. Later, that would let callers override them, and a
        # runtime would no longer fold or pack them.
        for graph in all_graphs(model.graph):
            weights = set(initializer_names(graph))
            remove_at(graph.input, [at for at, v in enumerate(graph.input) if v.name in weights])
    model.ir_version = version


def feedable_inputs(model: ModelProto) -> dict[str, ValueInfoProto]:
    """The inputs, without the weights that IR 3 lists among them."""
    is_old = model.ir_version < FIRST_IR_WITH_CONSTANT_INITIALIZERS
    weights = set(initializer_names(model.graph)) if is_old else set()
    return {value.name: value for value in model.graph.input[:] if value.name not in weights}


def versions_with_functions(model: ModelProto) -> Versions:
    """The model's imports. For a domain that it leaves to its functions, the newest of theirs."""
    pairs = (pair for function in model.functions for pair in versions_of(function).items())
    return dict(sorted(pairs)) | versions_of(model)


def default_opset(model: ModelProto) -> int:
    """For nodes of our own."""
    return versions_with_functions(model).get("", ANY_DEFAULT_OPSET)


def require_default_opset(model: ModelProto, at_least: int = 0) -> None:
    if "" not in (versions := versions_of(model)):
        set_versions(model, {"": max(at_least, default_opset(model)), **versions})
